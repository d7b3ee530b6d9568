"""Each supported file format, read through the command line."""

import json
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import rdata
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat
from scipy.sparse import csc_array

from tests.readers.writers import FORMAT_PARAMETERS, WRITERS, create_zip
from tests.support import SQUARE, read_model_json, write_file


@pytest.mark.parametrize("format_name", FORMAT_PARAMETERS)
@settings(max_examples=max(settings().max_examples // 20, 3))
@given(seed=st.integers(0, 999), column_count=st.integers(2, 5), has_missing=st.booleans())
def test_every_format_gives_the_same_model_and_scores(
    cli, format_name, seed, column_count, has_missing
):
    random = np.random.default_rng(seed)
    x = (
        random.normal(size=(25, column_count)) * 10.0 ** random.integers(-2, 7, column_count)
    ).round(6)
    if has_missing:
        x[random.integers(25, size=4), random.integers(1, column_count, size=4)] = np.nan
    results = []
    for writer_name in ("csv", format_name):
        cli(f"fit {write_file('data', WRITERS[writer_name](x, list('abcde')[:column_count]))} -q")
        model = read_model_json()
        scores = cli("score data --all").scores
        results.append([*model["mu"], *np.ravel(model["sigma"]), model["log_epsilon"], *scores])
    np.testing.assert_allclose(*results, rtol=1e-9)


@pytest.mark.parametrize("array_type", [np.uint8, np.int16, np.float32, csc_array])
def test_matlab_array_types(cli, array_type):
    savemat("d.mat", {"X": array_type(np.array([[0.0], [200], [250]]))})
    cli("fit d.mat")
    assert read_model_json()["mu"] == [150]
    assert read_model_json()["sigma"] == [[pytest.approx(11666.67, abs=0.01)]]


def test_a_logical_array(cli):
    savemat("d.mat", {"X": SQUARE > 0})
    assert cli("fit d.mat --format json").json["mu"] == [0.5, 0.5]


def test_a_struct_of_columns_and_a_field(cli):
    savemat("d.mat", {"s": {"cpu": [1.0, 3], "disk": [5.0, 9]}, "t": {"inner": SQUARE}})
    assert cli("fit d.mat:s --format json").json["features"] == ["cpu", "disk"]
    assert cli("fit d.mat:t.inner --format json").json["rows"] == 4


def test_several_variables_are_listed(cli, error):
    np.savez("d.npz", first=SQUARE, second=SQUARE + 1)
    assert "first, second" in error("fit d.npz")
    assert "first, second" in error("fit d.npz:third")
    assert cli("fit d.npz:second --format json").json["mu"] == [1, 1]


@pytest.mark.parametrize("name", ["d.npy", "d.npz"])
def test_nothing_is_unpickled(error, name):
    objects = np.array([{"a": 1}, {"a": 2}])
    np.save("d.npy", objects)
    np.savez("d.npz", X=objects)
    assert "object" in error(f"fit {name}").lower()


def test_an_r_list_of_training_and_validation(cli):
    variables = {"X": SQUARE, "Xval": np.array([[0.0, 0], [9, 9]]), "yval": np.array([0, 1])}
    rdata.write_rda("d.RData", {"data": variables})
    cli("fit d.RData")
    assert cli("tune --format json").json["f1"] == 1


def test_an_r_data_frame_with_a_factor(cli):
    frame = pd.DataFrame({"host": pd.Categorical(["a", "b", "a"]), "load": [1.0, 2, 6]})
    rdata.write_rds("d.rds", frame)
    assert cli("fit d.rds --format json").json["features"] == ["load"]
    assert cli("score d.rds --all").column("host") == ["a", "b", "a"]


def test_sheet_with_a_title_an_error_cell_and_a_total_row(cli, error):
    rows = [
        ["Monthly"],
        [],
        ["host", "a", "b"],
        ["x", 1, 2],
        ["y", 3, 6],
        ["z", 2],
        ["Total", 6, 8],
    ]
    with xlsxwriter.Workbook("d.xlsx") as workbook:
        workbook.add_worksheet("Notes").write(0, 0, "hello")
        sheet = workbook.add_worksheet("May")
        for row_index, row in enumerate(rows):
            sheet.write_row(row_index, 0, row)
        sheet.write_formula(5, 2, "=1/0", value="#DIV/0!")
    assert "Notes, May" in error("fit d.xlsx:June")
    summary = cli("fit d.xlsx --format json").json
    assert (summary["rows"], summary["mu"]) == (3, pytest.approx([2, 4]))


def test_json_lines_with_nesting_and_missing_keys(cli, error):
    records = [{"host": "x", "cpu": {"user": 1}, "n": 2}, {"n": 4, "cpu": {"user": 3}}, {"n": 6}]
    text = "".join(json.dumps(record) + "\n" for record in records)
    assert cli(f"fit {write_file('d', text)} --format json").json["features"] == ["cpu.user", "n"]
    assert "line 4" in error(f"fit {write_file('d', text + '{broken')}")


def test_parquet_keeps_ids_and_times(square, cli):
    times = pl.Series(["2024-01-02 03:04:05"]).str.to_datetime()
    pl.DataFrame({"id": [2**62 + 1], "at": times, "c1": [9], "c2": [0.0]}).write_parquet("d")
    (row,) = cli("score d").rows
    assert (row["id"], row["at"]) == (str(2**62 + 1), "2024-01-02 03:04:05")


def test_a_missing_extra_gets_an_install_hint(error, monkeypatch):
    write_file("d.rds", WRITERS["rds"](SQUARE, ["a", "b"]))
    monkeypatch.setitem(sys.modules, "rdata", None)
    assert "pip install '.[formats]'" in error("fit d.rds")


def test_arff_with_strings_dates_quotes_and_weights(cli, error):
    header = (
        "@RELATION r\n@ATTRIBUTE 'a b' INTEGER\n@attribute\tnote string\n"
        "@attribute kind{'no x', é}\n@attribute when date\n@DATA\n"
    )
    rows = "1, 'x, y', é, 2026-01-01T10:00:00\n% note\n\n3,?, 'no x',2026-01-01T11:00:00,{2}\n"
    assert cli(f"fit {write_file('d', header + rows)} --format json").json["features"] == ["a b"]
    scored = cli("score d --all")
    assert (scored.column("note"), scored.column("kind")) == (["x, y", None], ["é", "no x"])
    for invalid_row in ("4,x,é", "4,x,é,?,5", "{0 4, 1 x, 2 é, 3 ?}"):
        assert "row 3" in error(f"fit {write_file('d', header + rows + invalid_row)}")


def test_unknown_zip_member_is_an_error(cli, error):
    write_file("d.zip", create_zip({"a/": "", "a/x.csv": "n\n1\n3\n", "__MACOSX/a/._x.csv": "z"}))
    assert cli("fit d.zip:a/x.csv --format json").json["mu"] == [2]
    assert "no variable y.csv" in error("fit d.zip:y.csv")
