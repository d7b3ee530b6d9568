"""Alerts for monitored hosts: repeated outages, counts, counters and new series."""

import numpy as np
import polars as pl
import pytest

import anomcli
from tests.series import replace_cells
from tests.stats.adaptive.support import (
    DAY,
    HOUR,
    TRAINING_ROWS,
    WEEK,
    build_times,
    generate_hosts,
    get_flagged_indices,
)


def fit_hosts(frame):
    return anomcli.fit(frame, by="host", adaptive=True)


def find_opened_indices(model, frame):
    """Return the index of each row that opens an anomaly incident."""
    alerts = model.score(frame, alerts=True).filter(event="opened", kind="anomaly")
    return (alerts["row"] - 1).to_list()


@pytest.fixture(scope="module")
def fleet_model():
    return fit_hosts(generate_hosts(range(5), TRAINING_ROWS, error_rate=0.05))


def test_daily_outage_alerts_each_day():
    model = fit_hosts(generate_hosts([0], TRAINING_ROWS))
    starts = [day * DAY + 9 * HOUR for day in range(6)]
    outages = [start + offset for start in starts for offset in range(5)]
    new = replace_cells(generate_hosts([0], 6 * DAY, TRAINING_ROWS), outages, "latency", 400)
    assert find_opened_indices(model, new) == starts


@pytest.mark.parametrize("index", [0, 150, DAY + 10, TRAINING_ROWS - 1])
def test_huge_training_value_masks_no_outage_and_causes_no_alert(index):
    model = fit_hosts(replace_cells(generate_hosts([0], TRAINING_ROWS), [index], "latency", 1e9))
    new = generate_hosts([0], WEEK, TRAINING_ROWS)
    new = replace_cells(new, range(100, 100 + 2 * HOUR), "latency", 90)
    assert find_opened_indices(model, new) == [100]


def test_rare_errors_are_normal_but_a_burst_alerts():
    model = fit_hosts(generate_hosts(range(20), TRAINING_ROWS, error_rate=0.05))
    new = generate_hosts(range(20), WEEK, TRAINING_ROWS, error_rate=0.05)
    opened = find_opened_indices(model, replace_cells(new, [20_000], "errors", 25))
    assert 20_000 in opened and len(opened) <= 4


def test_first_error_of_new_host_does_not_alert(fleet_model):
    new = replace_cells(generate_hosts([9], DAY, TRAINING_ROWS, error_rate=0), [60], "errors", 1)
    scores = fleet_model.score(new)
    assert scores["severity"].null_count() == 0 and get_flagged_indices(scores) == []


def test_new_host_that_is_faulty_from_its_first_row_alerts(fleet_model):
    new = generate_hosts([9], DAY, TRAINING_ROWS, error_rate=0.05).with_columns(latency=400.0)
    assert find_opened_indices(fleet_model, new)[0] < HOUR
    assert fleet_model.score(new)["reason"][0].startswith("latency=400 (expected ")


def test_new_host_learns_a_separate_baseline(fleet_model):
    new = generate_hosts([9], 7 * DAY, TRAINING_ROWS, error_rate=0.05)
    new = replace_cells(new.with_columns(pl.col("memory") + 900), [6 * DAY], "memory", 970)
    flagged = get_flagged_indices(fleet_model.score(new))
    assert flagged[0] == 0 and [index for index in flagged if index >= 4 * DAY] == [6 * DAY]


def test_first_daily_peak_of_new_host_is_not_flagged():
    frame = generate_hosts([0], WEEK + 2 * DAY)
    peak = 20 * np.exp(-(((np.arange(len(frame)) % DAY / HOUR - 14) / 4) ** 2))
    frame = frame.with_columns(pl.col("latency", "memory") + peak)
    new = frame[WEEK:].with_columns(host=pl.lit("new"))
    assert get_flagged_indices(fit_hosts(frame[:WEEK]).score(new)) == []


def test_too_many_series_and_features_are_refused():
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(15_000, 100)))
    frame = frame.with_columns(host=pl.format("h{}", pl.int_range(pl.len()) % 1_500))
    with pytest.raises(anomcli.Error, match=r"at most [\d,]+ series × features, not 1,500 × 100"):
        fit_hosts(frame)


def test_drop_to_zero_is_flagged_under_transform():
    counts = np.random.default_rng(0).lognormal(7, 0.35, 140).round()
    counts[130] = 0
    frame = pl.DataFrame({"time": build_times(np.arange(140), 86_400), "row_count": counts})
    scores = anomcli.fit(frame[:120], adaptive=True, transform=True).score(frame[120:])
    assert get_flagged_indices(scores) == [10]


def test_burst_in_constant_counter_alerts():
    steps = np.arange(260)
    totals = 7 + (steps >= 145) + 500 * (steps >= 200)
    frame = pl.DataFrame(
        {"time": build_times(steps, 60), "cpu": 18 + steps * 3 % 5, "errors_total": totals}
    )
    opened = find_opened_indices(anomcli.fit(frame[:140], adaptive=True), frame[140:])
    assert opened in ([60], [5, 60])
