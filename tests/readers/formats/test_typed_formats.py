"""Typed formats: preserved dtypes, isolation of unreadable variables, and size limits."""

import io
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from numpy.lib import format as npy

from anomcli.errors import Error
from anomcli.readers.columns.role_inference import infer_roles
from anomcli.readers.formats import matlab
from anomcli.readers.opening import open_table
from anomcli.readers.options import ReadOptions, Source
from tests.readers.writers import WRITERS, create_zip, requires_matio
from tests.support import ROOT, SQUARE, run_process, write_file

FIXTURES = ROOT / "tests" / "fixtures" / "formats"


def read_head(name):
    """Return two dicts by column name: the first cells, and the inferred role."""
    path = name if Path(name.partition(":")[0]).exists() else FIXTURES / name
    with open_table(Source.from_argument(str(path)), ReadOptions()) as table:
        cells = (column.to_list() for column in table.head)
        roles = dict(zip(table.names, infer_roles(table), strict=True))
        return dict(zip(table.names, cells, strict=True)), roles


def save_workbook(columns, has_hidden_sheet=False):
    """Write `columns`, a dict from name to (number format, values), and return the path."""
    with xlsxwriter.Workbook("d.xlsx") as workbook:
        sheet = workbook.add_worksheet("data")
        for index, (name, (number_format, values)) in enumerate(columns.items()):
            sheet.write_column(
                0, index, [name, *values], workbook.add_format({"num_format": number_format})
            )
        if has_hidden_sheet:
            hidden_sheet = workbook.add_worksheet("lists")
            hidden_sheet.write_column(0, 0, [1, 2, 3])
            hidden_sheet.hide()
    return "d.xlsx"


def replace_sheet_xml(name, old, new):
    with zipfile.ZipFile(name) as archive:
        parts = {part: archive.read(part) for part in archive.namelist()}
    assert old in parts["xl/worksheets/sheet1.xml"]
    parts["xl/worksheets/sheet1.xml"] = parts["xl/worksheets/sheet1.xml"].replace(old, new)
    return write_file(name, create_zip(parts))


@pytest.mark.parametrize(
    ("name", "features", "time_column_count"),
    [
        ("fread-int64.rds", ["a", "b", "bytes"], 0),
        ("dupnames.rds", ["a", "a_2"], 0),
        ("scaledcol.rds", ["a", "b", "m"], 0),
        ("posixlt.rds", ["a", "b"], 1),
        ("ws-fn.RData", ["a", "b"], 0),
        pytest.param("string-scalar.mat", ["x1", "x2"], 0, marks=requires_matio),
        pytest.param("durtable.mat", ["a", "lat"], 0, marks=requires_matio),
        ("multiidx.parquet", ["a", "b"], 0),
        ("period.parquet", ["a", "b"], 1),
        ("old.xls", ["a", "b"], 0),
    ],
)
def test_inferred_roles(name, features, time_column_count):
    roles = read_head(name)[1]
    assert [name for name, role in roles.items() if role == "feature"] == features
    assert list(roles.values()).count("time") == time_column_count


def test_r_types():
    cells, roles = read_head("types.rds")
    expected = {
        "f": ["1", "2", None],
        "s": ["é", None, "b"],
        "l": ["true", None, "false"],
        "i": [1, None, 3],
        "day": ["2024-01-01", None, "2024-01-03"],
        "took": [90, 120, None],
        "big": [2**53 + 1, None, -5],
        "paris": ["2024-07-01 09:00:00+02:00", None, "2024-07-01 09:00:00.250000+02:00"],
        "m.2": [13, 14, 15],
    }
    assert {name: cells[name][:3] for name in expected} == expected
    assert roles["f"] == "text"


def test_r_times_without_a_zone_are_local(cli, monkeypatch):
    monkeypatch.setenv("TZ", "America/New_York")
    cli(f"fit {FIXTURES}/posix-local.rds")
    result = run_process("score", FIXTURES / "posix-local.rds", "--all")
    assert result.column("t")[0] == "2024-01-01 09:00:00-05:00"


def test_variables_captured_by_a_function_handle_are_ignored():
    top_level, captured = (WRITERS["octave"](x, None).decode() for x in (SQUARE, SQUARE + 9))
    handle = "# name: h\n# type: function handle\n@<anonymous>\n@() X\n# length: 1\n"
    write_file("d.mat", top_level + handle + captured.partition("\n")[2])
    assert read_head("d.mat")[0] == {"x1": [1, 1, -1, -1], "x2": [1, -1, 1, -1]}


def test_durations_are_seconds_at_full_precision():
    pl.DataFrame({"lat": pl.Series([481, 10**18]).cast(pl.Duration("ns"))}).write_parquet("d")
    assert read_head("d")[0]["lat"] == [4.81e-7, 1e9]
    cells, roles = read_head(save_workbook({"took": ("[h]:mm:ss", [0.5, 1.25, 0.104 / 86_400])}))
    assert (list(map(float, cells["took"])), roles["took"]) == ([43_200, 108_000, 0.104], "feature")


@requires_matio
def test_matlab_durations_are_seconds():
    assert read_head("durtable.mat")[0]["lat"][:3] == [0.099, 0.101, 0.104]


@pytest.mark.parametrize("name", ["big.mat", "durtable.mat"])
@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ((3, 14, 0), "pip install '.[formats]'"),
        ((3, 15, 0), "h5py, which has no build for Python 3.15"),
    ],
)
def test_missing_matio_error_names_the_cause(error, monkeypatch, name, version, expected):
    monkeypatch.setitem(sys.modules, "matio", None)
    monkeypatch.setattr(matlab, "sys", SimpleNamespace(version_info=version))
    assert expected in error(f"fit {FIXTURES / name}")


def test_a_sheet_with_a_date_and_a_time_of_day(cli):
    hours = np.arange(240)
    columns = {
        "Date": ("yyyy-mm-dd", 45_292 + hours // 24),
        "Time": ("hh:mm", hours % 24 / 24),
        "a": ("General", np.sin(hours)),
    }
    cells = read_head(save_workbook(columns))[0]
    assert (cells["Date"][25], cells["Time"][25]) == ("2024-01-02", "01:00:00")
    assert cli("fit d.xlsx --by hour --format json").json["groups"] == 24


def test_hidden_sheet_is_skipped():
    assert list(
        read_head(save_workbook({"a": ("0", [1, 5]), "b": ("0", [2, 3])}, has_hidden_sheet=True))[0]
    ) == ["a", "b"]


def test_spill_error_cell_is_null(cli):
    name = save_workbook({"a": ("0", [1, 5, 3]), "b": ("0", [2, 777, 4])})
    replace_sheet_xml(name, b"><v>777</v>", b' t="e"><v>#SPILL!</v>')
    assert read_head(name)[0]["b"] == ["2", None, "4"]


def test_fixed_offset_zone(monkeypatch, capfd):
    monkeypatch.delenv("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", raising=False)
    with pytest.raises(Error, match=r"\+05:30, which is unsupported"):
        read_head("tz-pandas.parquet")
    monkeypatch.setenv("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    assert read_head("tz-pandas.parquet")[0]["t"][0] == "2024-01-01 00:00:00+05:30"
    assert not capfd.readouterr().err


def test_arff_nominal_attributes_and_sparse_rows(error):
    header = "%\n" * 5000 + "@RELATION r\n@ATTRIBUTE 'a b' real\n"
    cells, roles = read_head(write_file("d", header + "@attribute k {1,2}\n@data\n1.5,1\n?,?\n"))
    assert (cells, roles["k"]) == ({"a b": ["1.5", None], "k": ["1", None]}, "text")
    message = error("fit " + write_file("d", header + "@data\n{0 1.5}\n"))
    assert "sparse" in message and "corrupt" not in message


@pytest.mark.parametrize(
    "name", [pytest.param("big.mat", marks=requires_matio), "far.xlsx", "seq.rds"]
)
def test_limits_are_checked_before_allocation(error, name):
    assert "limit" in error(f"fit {FIXTURES / name}")


def test_oversized_or_pickled_variable_does_not_affect_others(cli, error):
    oversized, objects = io.BytesIO(), io.BytesIO()
    npy.write_array_header_1_0(
        oversized, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 2)}
    )
    np.save(objects, np.array([{}, {}]))
    parts = {"A.npy": oversized.getvalue(), "o.npy": objects.getvalue()}
    write_file("d.npz", create_zip({**parts, "B.npy": WRITERS["npy"](SQUARE, None)}))
    assert "one of: A, o, B" in error("fit d.npz")
    assert "d.npz: A has 2,000,000,000 cells" in error("fit d.npz:A")
    assert cli("fit d.npz:B --format json").json["rows"] == 4


@requires_matio
def test_unreadable_hdf5_variables_do_not_affect_others(cli, error):
    import h5py
    import matio

    matio.save_to_mat("d.mat", {"X": SQUARE, "s": {"a": SQUARE}}, version="v7.3")
    with h5py.File("d.mat", "a") as file:
        file["s"].create_dataset("b", (2, 10**9), "f8", chunks=True)
        file["odd"] = [1.0, 2]
    assert cli("fit d.mat --format json").json["rows"] == 4
    assert "limit" in error("fit d.mat:s")
    assert "unsupported" in error("fit d.mat:odd")
