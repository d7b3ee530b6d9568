"""The value, expected and bound gauges of `--prometheus`."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.series import generate_fleet, replace_cells, write_frame
from tests.support import append_text, write_csv

GAUGES = ("value", "lower_bound", "expected", "upper_bound")
MONITOR_COMMAND = "score log.csv --state seen.json --alerts -q --prometheus web.prom"


def read_band(**labels):
    """Return the sample of each of GAUGES that has `labels`, or None."""
    pairs = {"monitor": "web", **labels}.items()
    selector = ",".join(f'{name}="{value}"' for name, value in pairs)
    samples = dict(re.findall(r"^(anomcli\S+) (\S+)$", Path("web.prom").read_text(), re.MULTILINE))
    texts = [samples.get(f"anomcli_{gauge}{{{selector}}}") for gauge in GAUGES]
    return [text and float(text) for text in texts]


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--covariance diag",
        "--components 2",
        "--components kernel",
        "--smooth 10",
        "--adaptive",
    ],
)
def test_band_is_in_input_units_and_persists_after_a_run_with_no_rows(cli, options):
    cli(f"fit {write_frame(generate_fleet(400), 'train.csv')} --by host {options}")
    write_frame(replace_cells(generate_fleet(20, first=400), [39], "lat", 90), "log.csv")
    for _ in range(2):
        cli(MONITOR_COMMAND)
        value, lower, expected, upper = read_band(host="b", column="lat")
        assert value == 90 and 10 < lower < expected < upper < 50 and 25 < expected < 38
        rate, lower, _, upper = read_band(host="a", column="sent_total")
        assert 150 < lower < rate < upper < 250


@pytest.mark.parametrize("options", ["", "--transform", "--adaptive"])
@pytest.mark.parametrize("side", [1, 3])
def test_a_row_is_flagged_just_outside_a_bound(fit, score, options, side):
    random = np.random.default_rng(0)
    rows = (
        random.lognormal(3, 0.4, (600, 1)) if "transform" in options else random.normal(50, 2, 600)
    )
    fit(rows.reshape(-1, 1).tolist(), options)
    score([[float(np.median(rows))]], "--prometheus web.prom")
    band = read_band(column="c1")
    for ratio in (0.98, 1.02):
        value = band[2] + ratio * (band[side] - band[2])
        assert (float(score([[value]]).column("severity")[0]) > 1) == (ratio > 1)


@pytest.mark.parametrize("first_value", [103, 1e90])
@pytest.mark.parametrize("third_value", [101, ""])
def test_band_is_conditional_on_the_other_cells(fit, score, first_value, third_value):
    covariance = np.full((3, 3), 0.9) + 0.1 * np.eye(3)
    rows = np.random.default_rng(0).multivariate_normal([100] * 3, covariance, 2_000)
    fit(rows.tolist())
    score([[first_value, 101, third_value]], "--prometheus web.prom")
    _, _, expected, upper = read_band(column="c1")
    given = np.c_[np.ones(len(rows)), rows[:, 1 : 3 if third_value else 2] - 101]
    coefficients, (squared_error,), *_ = np.linalg.lstsq(given, rows[:, 0])
    assert expected == pytest.approx(coefficients[0], abs=0.01)
    assert (upper - expected) / np.sqrt(squared_error / len(rows)) == pytest.approx(4.1, abs=0.25)


@pytest.mark.parametrize("options", ["", "--adaptive"])
def test_band_respects_one_sided_columns_and_evident_bounds(fit, score, options):
    rows = np.random.default_rng(0).normal([50, 50, 1, 99], 2, (500, 4)).clip(0, 100)
    fit(rows.tolist(), f"--only-high c1 --only-low c2 {options}")
    score([[40, 60, 1, 99]], "--prometheus web.prom")
    high, low, positive, percentage = (read_band(column=f"c{i}") for i in range(1, 5))
    assert high[:2] == [40, None] and 53 < high[3] < 70
    assert (low[0], low[3]) == (60, None) and 30 < low[1] < 47
    assert (positive[1], percentage[3]) == (0, 100)


@pytest.mark.parametrize("options", ["", "--adaptive"])
def test_tolerance_widens_the_band(fit, score, options):
    rows = np.random.default_rng(0).normal(50, 1, (500, 3))
    fit(rows.tolist(), f"--tolerance c1=20 --tolerance c2=50% --tolerance c3=0.1 {options}")
    score([[50, 50, 50]], "--prometheus web.prom")
    bands = np.array([read_band(column=f"c{i}") for i in range(1, 4)])
    absolute, relative, unchanged = np.diff(bands[:, 1:]).tolist()
    assert absolute == pytest.approx([20, 20]) and relative == pytest.approx([bands[1, 2] / 2] * 2)
    assert min(unchanged) > 3


def test_an_empty_cell_keeps_the_previous_value(square, cli):
    write_csv("log.csv", [[0.5, 0.25], [0.75, ""]])
    cli(MONITOR_COMMAND)
    append_text("log.csv", "1,\n")
    cli(MONITOR_COMMAND)
    assert (read_band(column="c1")[0], read_band(column="c2")[0]) == (1, 0.25)


def test_values_follow_their_columns_after_a_refit(cli):
    cli(f"fit {write_frame(generate_fleet(100), 'train.csv')} --by host")
    write_frame(generate_fleet(5, first=100), "log.csv")
    cli(MONITOR_COMMAND)
    band = read_band(host="a", column="thr")
    cli("fit train.csv --by host --ignore lat")
    cli(MONITOR_COMMAND)
    assert read_band(host="a", column="thr") == band and None not in band
    assert read_band(host="a", column="lat") == [None] * 4


def test_a_by_column_named_column_keeps_its_label(cli):
    cli(f"fit {write_frame(generate_fleet(50).rename({'host': 'column'}), 'log.csv')} --by column")
    cli(MONITOR_COMMAND)
    assert None not in read_band(column="a", column_2="lat")
