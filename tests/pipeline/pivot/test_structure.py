"""Long tables and numeric times are recognized by structure, and wide tables are left alone."""

import re
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from anomcli.readers.columns.times import TimeParser
from tests.support import write_csv

START = 1_772_409_600
NOISE = np.random.default_rng(0).normal(20, 2, 400).round(3).tolist()


def make_items(offsets=(0, 1, 6)):
    return [
        [700 + 3 * item, START + 60 * step + offset, NOISE[3 * step + item], 7919 * step + item]
        for step in range(40)
        for item, offset in enumerate(offsets)
    ]


def make_calendar_rows(first_hour=0):
    times = [datetime(2025, 12, 30) + timedelta(hours=hour) for hour in range(120)]
    return [[t.year, t.month, t.day, t.hour + first_hour, NOISE[i]] for i, t in enumerate(times)]


@pytest.mark.parametrize("options", ["", "--pivot itemid"])
@pytest.mark.parametrize("is_sorted_by_key", [False, True])
def test_numeric_id_with_staggered_epochs_is_pivoted(fit, score, options, is_sorted_by_key):
    rows, header = sorted(make_items()) if is_sorted_by_key else make_items(), "itemid,at,value,ns"
    assert fit(rows, options, header)["features"] == ["700", "703", "706"]
    assert len(score(rows, "--format csv", header).out.splitlines()) == 41


def test_numeric_key_with_any_name_is_pivoted_if_times_repeat(fit):
    rows, header = [row[:3] for row in make_items((0, 0, 0))], "register,time,value"
    assert fit(rows, "", header)["features"] == ["700", "703", "706"]
    assert fit(rows, "--pivot none", header)["features"] == ["register", "value"]
    assert fit(rows, "--by register", header)["features"] == ["value"]


def test_status_code_does_not_prevent_a_pivot(cli):
    rows = [[f"m{key}", t, x, 200 + 300 * (x > 23)] for key, t, x, _ in make_items()]
    result = cli(f"fit {write_csv('d.csv', rows, 'metric,time,value,status')}")
    text = " ".join((result.out + result.err).split())
    assert "40 wide rows of 3 metrics" in text and "status are not modelled" in text


def test_metric_column_needs_no_value_name(fit):
    rows = [[t, f"k{key}", x] for key, t, x, _ in make_items((0, 0, 0))]
    assert fit(rows, "", "time,parameter,result")["features"] == ["k700", "k703", "k706"]
    assert fit(rows, "", "time,field,yield")["features"] == ["yield"]


def test_several_samples_at_one_time_keep_the_metric_names(fit):
    rows = [[START + i // 6, f"m{i % 2}", "GET", 200, NOISE[i]] for i in range(240)]
    assert fit(rows, "", "time,metric,method,status,value")["features"] == ["m0", "m1"]


def test_hourly_minimum_is_not_a_minute(fit):
    rows = [[*row, int(row[-1] * 997) % 50] for row in make_calendar_rows()]
    assert fit(rows, "", "year,month,day,hour,temp,min")["features"] == ["temp", "min"]


def test_ambiguous_table_names_options_that_work(cli):
    name = write_csv("d.csv", [[t, f"k{k}", x] for k, t, x, _ in make_items((0, 0, 0))], "ts,kpi,n")
    result = cli(f"fit {name}")
    pivot, by = re.findall(r"(--\w+\s+kpi)\s+for", result.out + result.err)
    assert cli(f"fit {name} {pivot} --format json").json["features"] == ["k700", "k703", "k706"]
    assert cli(f"fit {name} {by} --format json").json["features"] == ["n"]


@pytest.mark.parametrize(
    ("header", "make_row"),
    [
        ("time,hour,value", lambda i: [START + 3600 * i, i % 24]),
        ("time,host,errors,value", lambda i: [START + i // 2, f"h{i % 2}", i % 5]),
        ("time,host,cores,value", lambda i: [START + i // 2, f"h{i % 2}", 4 + i % 2 * 4]),
        ("time,name,errors,value", lambda i: [START + i // 2, f"h{i % 2}", 0]),
        ("run time,value", lambda i: [45_000 + i / 12]),
        ("meter,value", lambda i: [45_000 + i / 4]),
        ("level,value", lambda i: [45_000 + i / 100]),
        ("requests,value", lambda i: [START + int(sum(x**3 for x in NOISE[:i]) / 130)]),
    ],
)
def test_wide_table_keeps_its_features(fit, header, make_row):
    summary = fit([[*make_row(i), NOISE[i]] for i in range(96)], "", header)
    assert summary["features"] == header.split(",")[-2:]


@pytest.mark.parametrize("first_hour", [0, 1])
@pytest.mark.parametrize(
    "options", ["--by hour,weekday", "--by weekday", "--time year,month,day,hour --adaptive"]
)
def test_calendar_columns_are_one_time(fit, options, first_hour):
    summary = fit(make_calendar_rows(first_hour), options, "year,month,day,hour,temp")
    assert summary["features"] == ["temp"]


@pytest.mark.parametrize("name", ["Date", "Sample Time", "Zeit"])
def test_day_serials_give_the_hour(fit, name):
    rows = [[f"{45_321 + i / 24:.5f}", NOISE[i]] for i in range(120)]
    assert fit(rows, "--by hour", f"{name},flow")["features"] == ["flow"]


@pytest.mark.parametrize(
    ("time_format", "cell"),
    [
        ("serial", "45321.08333"),
        ("serial", "45321,0833"),
        ("serial", "45321.083333333336"),
        ("%Y %m %d %H", "2024 1 30 2"),
    ],
)
def test_numeric_time_is_parsed_exactly(time_format, cell):
    times = TimeParser((time_format,)).parse_naive(pl.Series([cell, None, "x"]))
    assert times.to_list() == [datetime(2024, 1, 30, 2), None, None]


def test_serial_hint_works(cli, error):
    name = write_csv("d.csv", [[45_321 + i * 0.37, NOISE[i]] for i in range(200)], "time,flow")
    option = re.search(r"--time-format\s+serial", error(f"fit {name} --by weekend"))[0]
    assert cli(f"fit {name} --by weekend {option} --format json").json["features"] == ["flow"]


def test_failure_is_a_label_only_if_binary_and_alone(fit):
    rows = [[NOISE[i], int(i % 20 == 0), int(i == 7)] for i in range(60)]
    assert fit([row[:2] for row in rows], "", "x,failure")["features"] == ["x"]
    assert fit(rows, "", "x,failure,label")["features"] == ["x", "failure"]
    assert fit([[NOISE[i], i % 3] for i in range(60)], "", "x,failure")["features"][1] == "failure"
