"""`fit --tolerance`: a deviation that is smaller than the amount never counts."""

import numpy as np
import polars as pl
import pytest

import anomcli

COLUMNS = ["latency", "cpu"]


def create_frame(rows):
    return pl.DataFrame(np.array(rows, float), schema=COLUMNS, orient="row")


def create_normal_rows(row_count=600, correlation=0.0):
    covariance = [[1, correlation], [correlation, 1]]
    return np.random.default_rng(0).multivariate_normal([100, 50], covariance, row_count)


def create_series(rows):
    return create_frame(rows).with_columns(
        time=pl.datetime(2026, 1, 1) + pl.duration(minutes=30 * pl.int_range(pl.len()))
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"covariance": "diag"},
        {"transform": True},
        {"components": 2},
        {"components": "kernel"},
        {"components": "kernel", "by": "host", "transform": True},
        {"by": "host"},
        {"smooth": 3},
        {"adaptive": True},
        {"adaptive": True, "transform": True},
        {"only_high": "cpu"},
    ],
    ids=str,
)
def test_only_deviations_beyond_the_tolerance_count(options):
    rows = create_normal_rows(700)
    rows[:, 0] = 99 + np.exp((rows[:, 0] - 100) / 2)
    rows[[620, 650, 680]] = [115, 50], [115, 65], [160, 50]
    frame = create_frame(rows).with_columns(host=pl.Series(["a", "b"] * 350))
    model = anomcli.fit(frame[:600], tolerance="latency=20", **options)
    scores = model.score(frame[600:])[[20, 50, 80]]
    assert anomcli.fit(frame[:600], **options).score(frame[600:])["flagged"][20]
    assert scores["flagged"].to_list() == [False, True, True]
    assert scores["severity"][0] < 1
    assert scores["reason"][1].startswith("cpu=65")
    assert "latency" not in scores["reason"][1]
    assert scores["reason"][2].startswith("latency=160")


def test_percentage_is_of_the_expected_value_and_the_larger_amount_applies():
    model = anomcli.fit(create_frame(create_normal_rows()), tolerance={"*": "10%", "cpu": 8})
    rows = [[109, 57], [91, 43], [111, 50], [100, 59], [np.nan, 57]]
    assert model.score(create_frame(rows))["flagged"].to_list() == [False, False, True, True, False]
    assert model.score(create_frame(rows[:1]), top=1)["reason"].to_list() == [""]


def test_correlated_columns_do_not_hide_each_other():
    model = anomcli.fit(create_frame(create_normal_rows(correlation=0.99)), tolerance="*=10")
    scores = model.score(create_frame([[130, 80], [108, 58], [108, 42], [1e300, 50]]))
    assert scores["flagged"].to_list() == [True, False, False, True]


@pytest.mark.parametrize("components", [2, "kernel"])
def test_tolerated_cell_still_selects_the_component(components):
    rows = create_normal_rows()
    rows[::2] += [200, 30]
    model = anomcli.fit(create_frame(rows), components=components, tolerance="latency=20")
    scores = model.score(create_frame([[110, 80], [310, 80]]))
    assert scores["flagged"].to_list() == [True, False]
    assert scores["reason"][0].startswith("cpu=80 (expected 5")


@pytest.mark.parametrize(
    "offsets",
    [
        np.full(400, 8),
        np.tile([8, -8], 200),
        np.linspace(0, 30, 400),
        4.0 * (np.arange(400) % 50 == 0),
    ],
    ids=["step", "noise", "trend", "relation"],
)
def test_adaptive_statistics_ignore_small_changes(offsets):
    rows = create_normal_rows(1_900, correlation=0.995)
    rows[1_500:, 0] += offsets
    frame = create_series(rows)
    strict, tolerant = (
        anomcli.fit(frame[:1_500], adaptive=True, tolerance=tolerance).score(frame[1_500:])
        for tolerance in (None, "latency=40")
    )
    assert strict["flagged"].any()
    assert not tolerant["flagged"].any()


def test_counter_tolerance_is_of_its_rate():
    rows = create_normal_rows()
    rows[[550, 580], 0] = 115, 130
    rows[:, 0] = np.cumsum(rows[:, 0] * 1_800)
    frame = create_series(rows)
    model = anomcli.fit(frame[:500], counters="latency", tolerance="latency=20")
    assert model.score(frame[500:])["flagged"].gather([50, 80]).to_list() == [False, True]


@pytest.mark.parametrize("search", [False, True])
def test_tune_and_report_use_the_tolerance(cli, search):
    rows = create_normal_rows(300)
    create_frame(rows).write_csv("train.csv")
    rows[:20, 0] += 15
    rows[20:40, 1] += 10
    create_frame(rows).with_columns(label=np.arange(300) // 20 == 1).write_csv("labelled.csv")
    assert "from 20 in latency" in cli("fit train.csv --tolerance 'lat*=20' --format json").out
    assert cli(f"tune labelled.csv --format json {'--search' * search}").json["f1"] == 1
    assert anomcli.load("model.json").score("labelled.csv")["flagged"].sum() == 20
    report = cli("report labelled.csv --format json").json
    assert report["model"]["tolerances"] == [{"column": "latency", "absolute": 20, "relative": 0}]
    assert "--tolerance" in cli("score --sql metrics --dialect duckdb", status=2).err


@pytest.mark.parametrize("argument", ["cpu", "=1", "cpu=", "cpu=-1", "cpu=2ms", "cpu=nan", "*=%"])
def test_invalid_amount_is_an_error(error, argument):
    create_frame(create_normal_rows(20)).write_csv("train.csv")
    assert "--tolerance takes COL=AMOUNT" in error(f"fit train.csv --tolerance '{argument}'")


def test_unknown_column_is_an_error():
    with pytest.raises(anomcli.Error, match="no column named disk"):
        anomcli.fit(create_frame(create_normal_rows(20)), tolerance=["cpu=1", "disk=1"])
