from datetime import datetime, timedelta

import numpy as np
import pytest

from tests.support import generate_correlated_rows, read_model_json, write_csv

HEADER = "host,a,b"


def make_host_rows(sizes, seed=0):
    """Return `sizes[host]` rows for each host, each host at 10 times the previous scale."""
    return [
        [host, *row]
        for index, (host, size) in enumerate(sizes.items())
        for row in (generate_correlated_rows(size, 2, seed + index) * 10**index).tolist()
    ]


def make_load_rows(time_format, days=28):
    """Return half-hourly rows with a load that is high from 9 to 17 on weekdays."""
    times = [datetime(2024, 1, 1) + timedelta(minutes=30 * index) for index in range(48 * days)]
    noise = np.random.default_rng(0).normal(size=len(times)).tolist()
    is_busy = [9 <= time.hour < 17 and time.weekday() < 5 for time in times]
    return [
        [t.strftime(time_format), 50 * b + z] for t, b, z in zip(times, is_busy, noise, strict=True)
    ]


@pytest.mark.parametrize("fit_options", ["", "--robust --transform --components 2"])
def test_each_group_has_separate_baseline(fit, score, fit_options):
    fit(make_host_rows({"x": 300, "y": 300}), f"--by host {fit_options}", HEADER)
    rows = [["x", 10, 10], ["x", 100, 100], ["y", 100, 100], ["y", 10, 10]]
    assert score(rows, header=HEADER).flags == [0, 1, 0, 1]


def test_a_large_group_is_scored_as_if_fitted_alone(fit, score):
    rows = make_host_rows({"x": 300, "y": 300})
    fit(rows[:300], header=HEADER)
    expected_scores = score(rows[:300], header=HEADER).scores
    fit(rows, "--by host", HEADER)
    np.testing.assert_allclose(score(rows[:300], header=HEADER).scores, expected_scores, rtol=1e-10)


def test_small_group_is_shrunk_towards_pooled_covariance(fit, score):
    rows = [["x", *row] for row in generate_correlated_rows(300, 2).tolist()] + [["y", 50, 50]]
    fit(rows, "--by host", HEADER)
    assert score([["y", 50.5, 49.5], ["y", 10, 10]], header=HEADER).flags == [0, 1]


def test_an_unseen_group_gets_the_pooled_model(fit, score):
    fit(make_host_rows({"x": 300, "y": 300}), "--by host", HEADER)
    result = score([["z", 50, 50], ["z", 900, 900]], header=HEADER)
    assert result.flags == [0, 1]
    assert "pooled model" in result.err and "2 rows of z" in result.err


def test_one_threshold_fits_groups_of_different_scales(fit, cli):
    sizes = {"w": 200, "x": 200, "y": 200, "z": 200}
    fit(make_host_rows(sizes), "--by host", HEADER)
    rows = [
        [h, a * (1.6 if index % 20 == 0 else 1), b, int(index % 20 == 0)]
        for index, (h, a, b) in enumerate(make_host_rows(sizes, seed=9))
    ]
    assert (
        cli(f"tune {write_csv('v.csv', rows, HEADER + ',label')} --format json").json["f1"] > 0.95
    )


@pytest.mark.parametrize(
    "time_format",
    ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S+09:00", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p"],
)
def test_time_parts_use_local_time(fit, score, time_format):
    assert fit(make_load_rows(time_format), "--by hour,weekend", "time,load")["groups"] == 48
    times = [datetime(2024, 2, 5, 10), datetime(2024, 2, 5, 3), datetime(2024, 2, 4, 10)]
    result = score([[time.strftime(time_format), 50] for time in times], header="time,load")
    assert result.flags == [0, 1, 1]
    assert result.column("time")[0] == times[0].strftime(time_format)


def test_ambiguous_date_order_requires_time_format(error, cli):
    write_csv("a.csv", make_load_rows("%d/%m/%Y %H:%M", days=10), "time,load")
    assert "--time-format" in error("fit a.csv --by weekday")
    cli("fit a.csv --by weekday --time-format '%d/%m/%Y %H:%M'")
    rows = {group["key"][0]: group["rows"] for group in read_model_json()["views"][0]["groups"]}
    assert (rows["Mon"], rows["Sun"]) == (96, 48)
    assert "pooled" not in cli("score a.csv").err


def test_group_limit_is_enforced(error):
    rows = [[f"h{index}", index % 7] for index in range(20_001)]
    assert "more than 20,000 groups" in error(f"fit {write_csv('a.csv', rows)} --by c1")


def test_a_group_matches_in_any_letter_case(fit, score):
    fit(
        [[host, level + n % 3] for n in range(60) for host, level in (("WEB-1", 0), ("db", 90))],
        "--by c1",
    )
    assert score([["web-1", 45], ["Web-1", 45], ["WEB-1", 45]]).flags == [1, 1, 1]
