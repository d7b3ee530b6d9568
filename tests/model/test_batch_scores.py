"""Severity, one-sided columns, and what is said of rows that go unjudged."""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import mahalanobis
from scipy.stats import multivariate_normal

import anomcli
from tests.series import generate_fleet, replace_cells, write_frame
from tests.support import generate_correlated_rows, run_process, write_csv, write_file


def test_severity_is_the_distance_over_the_distance_at_epsilon():
    model, x = (
        anomcli.fit(generate_correlated_rows(500, 3)),
        generate_correlated_rows(50, 3, seed=1) * 1.2,
    )
    peak = multivariate_normal(model.mu, model.sigma).logpdf(model.mu)
    distances = [mahalanobis(row, model.mu, np.linalg.inv(model.sigma)) for row in x]
    expected = distances / np.sqrt(2 * (peak - model.log_epsilon))
    np.testing.assert_allclose(model.score(x)["severity"], expected, rtol=1e-9)


@pytest.mark.parametrize("epsilon", [None, 1e-14, 1e30])
@pytest.mark.parametrize(
    "options", [{}, {"transform": True, "components": 2}, {"smooth": 3}, {"adaptive": True}]
)
def test_a_row_is_flagged_when_its_severity_is_above_1(options, epsilon):
    model = anomcli.fit(generate_fleet(200), by="host", **options)
    new = replace_cells(
        generate_fleet(50, first=200), range(10, 90, 9), "lat", np.linspace(30, 90, 100)
    )
    scores = model.score(new, epsilon=epsilon)
    assert scores["flagged"].any()
    assert scores["flagged"].to_list() == (scores["severity"] > 1).to_list()


def test_severities_compare_across_groups_and_rank_the_table(fit, score, cli):
    x = generate_correlated_rows(300, 2) - 10
    fit([[h, *row] for h, k in (("a", 1e-9), ("b", 1e9)) for row in (x * k).tolist()], "--by c1")
    rows = [["b", 0, 0], ["a", 9e-9, 0], ["b", 18e9, 0]]
    result = score(rows)
    assert result.scores[1] > result.scores[0] and result.flags == [0, 1, 1]
    severities = result.column("severity", float)
    assert severities[2] / severities[1] == pytest.approx(2, rel=0.05)
    assert [line.split()[0] for line in cli("score new.csv --format table").out.splitlines()[2:]][
        :2
    ] == ["3", "2"]


@pytest.mark.parametrize("options", [{}, {"smooth": 5}, {"adaptive": True}])
def test_a_column_that_matters_in_one_direction(options):
    model = anomcli.fit(generate_fleet(600, "a"), only_high="lat", only_low="thr", **options)
    better = replace_cells(
        replace_cells(generate_fleet(90, "a", 600), range(20, 50), "lat", 5), [60], "thr", 900
    )
    assert not model.score(better)["flagged"].any()
    worse = replace_cells(replace_cells(better, [30], "thr", 100), [80], "lat", 60)
    reasons = model.score(worse)["reason"]
    assert reasons[30].startswith("thr=100") and "lat" not in reasons[30]
    assert reasons[80].startswith("lat=60")


def test_two_related_columns_may_both_improve():
    p50 = np.random.default_rng(0).normal(30, 2, (500, 1))
    model = anomcli.fit(p50 * [1, 3] + generate_correlated_rows(500, 2) / 10, only_high="x*")
    assert model.score([[10, 50], [10, 20], [30, 140]])["flagged"].to_list() == [False, False, True]


def test_a_host_in_other_letters_is_the_same_host(cli):
    cli(f"fit {write_frame(generate_fleet(100, ['web-1', 'db']), 'a.csv')} --by host")
    first, second = (
        cli(f"score {write_frame(generate_fleet(9, [name], 100), 'b.csv')} --all -q")
        for name in ("web-1", "WEB-1")
    )
    assert (second.scores.tolist(), second.err) == (first.scores.tolist(), "")


def test_quiet_keeps_the_warnings(cli):
    cli(f"fit {write_frame(generate_fleet(100), 'a.csv')} --by host --ignore sent_total")
    new = generate_fleet(100, "a", 100)
    for frame, words in (
        (generate_fleet(3, "z", 100), "3 rows of z"),
        (replace_cells(new, range(100), "lat", None), "lat: no value in the last 100 rows"),
        (new.with_columns(lat=None, thr=None), "100 rows had no value"),
    ):
        assert words in cli(f"score {write_frame(frame, 'b.csv')} -q").err
    assert not cli(f"score {write_frame(replace_cells(new, [5, 99], 'lat', None), 'b.csv')} -q").err


def test_by_file_groups_by_name_wherever_the_file_is(cli):
    Path("later").mkdir()
    for name, level in (("web", 0), ("db", 100)):
        write_csv(f"{name}.csv.1", generate_correlated_rows(100, 2) + level)
        write_csv(f"later/{name}.csv", [[10, 10], [110, 110]])
    assert cli("fit web.csv.1 db.csv.1 --by file --format json").json["groups"] == 2
    result = cli("score later/web.csv later/db.csv --incidents -q")
    assert [(row["file"], row["first_row"]) for row in result.rows] == [
        ("web.csv", "2"),
        ("db.csv", "1"),
    ]


def test_writing_to_dev_stdout_keeps_what_was_there(square):
    with Path(write_file("history", "earlier\n")).open("ab") as history:
        run_process("score", write_csv("a.csv", [[9, 0]]), "-o", "/dev/stdout", stdout=history)
    assert Path("history").read_text().startswith("earlier\nrow,c1")
