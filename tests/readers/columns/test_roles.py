"""Role inference, and the options that override it."""

import numpy as np
import pytest

from tests.support import format_csv_rows, read_model_json, write_csv, write_file

ROW_COUNT = 30
NOISE = np.random.default_rng(0).normal(size=ROW_COUNT).round(3).tolist()


def get_roles(summary):
    return {column["name"]: column["role"] for column in summary["columns"]}


@pytest.mark.parametrize(
    ("name", "cells", "expected_role"),
    [
        ("host", ["web", "db"] * 15, "text"),
        ("address", [f"10.0.0.{i}" for i in range(ROW_COUNT)], "text"),
        ("when", [f"2024-01-{i + 1:02} 10:00" for i in range(ROW_COUNT)], "time"),
        ("when", [1_700_000_000 + 60 * i for i in range(ROW_COUNT)], "time"),
        ("timestamp", [1_700_000_000_000 + i**2 for i in range(ROW_COUNT)], "time"),
        ("start_time", [1_700_000_000 + 999 * (7 * i % 31) for i in range(ROW_COUNT)], "time"),
        ("response_time_ns", [2_000_000_000 + int(1e8 * z) for z in NOISE], "feature"),
        ("RECORD", [0, 0, *range(ROW_COUNT - 2)], "index"),
        ("table", [0] * 15 + [1] * 15, "index"),
        ("table", [0] * ROW_COUNT, "index"),
        ("frame", [0] * ROW_COUNT, "feature"),
        ("created", [1_700_000_000 + i**3 for i in range(ROW_COUNT)], "time"),
        ("rows_updated", [1_700_000_000 + i**3 for i in range(ROW_COUNT)], "feature"),
        ("rx_bytes", [1_700_000_000 + 60_000 * i + i % 7 for i in range(ROW_COUNT)], "feature"),
        ("errors", [0] * 15 + [1] * 15, "feature"),
        ("bytes", [1_700_000_000 + int(1e6 * z) for z in NOISE], "feature"),
        ("time", [abs(z) for z in NOISE], "feature"),
        ("spare", [None] * ROW_COUNT, "empty"),
        ("UDI", range(1, ROW_COUNT + 1), "index"),
        ("id", [7 * i % 31 for i in range(ROW_COUNT)], "index"),
        ("is_anomaly", [0] * 29 + [1], "label"),
        ("Class", ["no"] * 29 + ["yes"], "label"),
        ("target", NOISE, "feature"),
        ("fan_on", [0, 1] * 15, "feature"),
    ],
)
def test_inferred_role(fit, name, cells, expected_role):
    summary = fit(list(zip(cells, NOISE[::-1], strict=True)), header=f"{name},value")
    assert get_roles(summary) == {name: expected_role, "value": "feature"}


def test_an_unnamed_index(fit):
    assert fit([[0, 1.5], [1, 2.5], [5, 4.5]], header=",a")["features"] == ["a"]


def test_initially_empty_column_is_a_feature(fit):
    rows = [[z, None] for z in NOISE * 50] + [[z, z * z] for z in NOISE]
    assert fit(rows)["features"] == ["c1", "c2"]


def test_options_override_inferred_roles(fit):
    rows = [[i, z, -z * z] for i, z in enumerate(NOISE)]
    assert fit(rows, "--features N,a", "n,a,b")["features"] == ["n", "a"]
    assert fit(rows, "--ignore a", "n,a,b")["features"] == ["b"]


@pytest.mark.parametrize("option", ["--features", "--ignore", "--label", "--time", "--by"])
def test_unknown_column_error_lists_the_valid_names(error, option):
    message = error(f"fit {write_csv('a.csv', [[1, 2], [3, 5]], 'cpu,disk')} {option} cpux")
    assert "cpux" in message and "cpu, disk" in message


def test_a_mostly_numeric_column_is_not_dropped(error):
    rows = [[z, "error" if i % 4 == 1 else z] for i, z in enumerate(NOISE)]
    assert "column c2: 'error'" in error(f"fit {write_csv('a.csv', rows)}")


def test_counter_is_a_feature_without_a_time_column(fit):
    rows = list(zip(np.cumsum(np.abs(NOISE)).tolist(), NOISE, strict=True))
    assert fit(rows, header="sent,load")["features"] == ["sent", "load"]


def test_constant_time_column_is_not_selected(fit):
    rows = [["2024-01-01 00:00", f"2024-01-01 10:{i:02}", z] for i, z in enumerate(NOISE)]
    fit(rows, header="_start,_time,v")
    assert read_model_json()["schema"]["time"] == ["_time"]


def test_feature_glob_selects_only_numeric_columns(fit):
    rows = [[z, "x86", z * z, i % 2, -(z**3)] for i, z in enumerate(NOISE)]
    header = "cpu_user,cpu_model,cpu_sys,cpu_socket,mem"
    summary = fit(rows, "--features 'cpu*' --by cpu_socket", header)
    assert summary["features"] == ["cpu_user", "cpu_sys"]
    assert fit(rows, "--ignore 'cpu*'", header)["features"] == ["mem"]


def test_headerless_file_needs_the_names_option(cli, error):
    write_file("log", format_csv_rows([["web", z] for z in NOISE]))
    assert "--names" in error("fit log --by host")
    assert cli("fit log --by host --names host,lat --format json").json["features"] == ["lat"]


@pytest.mark.parametrize(("start", "end"), [(600, 4500), (3000, 4500), (1200, 4400)])
def test_numbers_after_a_long_text_prefix_are_reported(cli, start, end):
    rows = [[z, z * z if start <= i < end else "warming"] for i, z in enumerate(NOISE * 150)]
    stderr = cli(f"fit {write_csv('a.csv', rows, 'cpu,temp')} -q", status=None).err
    assert "column temp" in stderr and "--na" in stderr
    assert cli("fit a.csv --na warming --format json").json["features"] == ["cpu", "temp"]
