"""Opening arrays, data frames, compressed streams, and logs with a corrupt start."""

import gzip
import warnings
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from anomcli.errors import Error
from anomcli.readers.formats.compression import open_decompressed
from anomcli.readers.opening import open_table
from anomcli.readers.options import ReadOptions, Source
from anomcli.readers.table import ColumnRequest
from tests.readers.writers import WRITERS, create_zip, requires_matio
from tests.support import SQUARE, generate_correlated_rows, run_process, write_file


def read_first_batch(source, column_indices, **options):
    with open_table(source, ReadOptions(**options)) as table:
        request = ColumnRequest(dict.fromkeys(column_indices, ""))
        batches = [job() for job in table.iter_jobs(request)]
        return table, next(batch for batch in batches if len(batch))


@pytest.mark.parametrize(
    "data",
    [
        np.array([[1, 2], [3, np.nan]], ">f4"),
        [[1, 2], [3, None]],
        np.ma.array([[1, 2], [3, 4]], mask=[[0, 0], [0, 1]]),
        pd.DataFrame([[1, 2], [3, None]], dtype="Int64"),
        pd.DataFrame([[1, 2], [3, None]], dtype="Float64", index=[7, 9]),
    ],
)
def test_unnamed_array_gets_generated_names(data):
    table, batch = read_first_batch(Source("-", data=data), [0, 1])
    assert (table.names, table.has_names) == (["x1", "x2"], False)
    np.testing.assert_array_equal(batch.values, [[1, 2], [3, np.nan]])


@pytest.mark.parametrize("container", [list, np.array, pl.Series, pd.Series])
def test_a_vector_is_one_column(container):
    assert read_first_batch(Source("-", data=container([1, 2])), [0])[1].values.tolist() == [
        [1],
        [2],
    ]


def test_frames_keep_their_types():
    times = pd.DatetimeIndex(["2024-01-02 03:00"], tz="Europe/Paris", name="at")
    columns = {"^id$": [2**62 + 1], "took": [timedelta(seconds=1.5)], "up": [True], "host": ["a"]}
    time = pl.Series("at", [datetime(2024, 1, 2, 3)]).dt.replace_time_zone("Europe/Paris")
    polars = pl.DataFrame({"at": time, **columns})
    for data in (pd.DataFrame(columns, index=times), polars, polars.lazy()):
        table, batch = read_first_batch(Source("-", data=data), [2])
        assert table.names == polars.columns
        assert batch.get_cells(None).rows() == polars.rows()
        assert (batch.values[0, 0], batch.get_column(0)[0]) == (1.5, "2024-01-02 03:00:00+01:00")


@pytest.mark.parametrize("data", [3, object(), [[1], [2, 3]], np.ones((2, 2, 2)), [1j]])
def test_non_tabular_object_is_an_error(data):
    with pytest.raises(Error, match="cannot read the data as a table"):
        read_first_batch(Source("-", data=data), [0])


@pytest.mark.parametrize("format", ["gzip", "bzip2", "xz", "zstd", "zip"])
def test_a_decompressed_stream_can_seek(format):
    plain, compressed = (
        WRITERS[name](generate_correlated_rows(900, 2), ["a", "b"]) for name in ("csv", format)
    )
    with Path(write_file("d", compressed)).open("rb") as raw:
        stream = open_decompressed(raw, "d")
        assert stream.read() == plain
        assert (stream.seek(9), stream.read(5), stream.tell()) == (9, plain[9:14], 14)


def test_zip_with_several_members_needs_a_member_name(cli, error):
    text = WRITERS["csv"](SQUARE, ["a", "b"])
    write_file(
        "d.zip", create_zip({"in/a.csv.gz": gzip.compress(text), "b.txt": "", "__MACOSX/._b": ""})
    )
    assert "one of: in/a.csv.gz, b.txt." in error("fit d.zip")
    assert cli("fit d.zip:in/a.csv.gz --format json").json["rows"] == 4


def test_a_zip_archive_through_a_pipe():
    content = WRITERS["zip"](SQUARE, ["a", "b"])
    assert run_process("fit", "-", "--format", "json", input=content).json["rows"] == 4


@pytest.mark.parametrize("nul_count", [4, 19, 100_000])
@pytest.mark.parametrize("text", ["1,2\n3,4\n", '{"a":1,"b":2}\n{"a":3,"b":4}\n'])
def test_leading_nuls_in_log_are_skipped(nul_count, text):
    table, batch = read_first_batch(
        Source(write_file("log", "\0" * nul_count + text)), [0, 1], is_growing=True
    )
    assert batch.values.tolist() == [[1, 2], [3, 4]]
    assert table.reader.offset == nul_count + len(text)


def test_jsonl_is_detected_after_truncated_line():
    assert read_first_batch(Source(write_file("log", '"b":2}\n{"a":3,"b":4}\n')), [0])[0].names == [
        "a",
        "b",
    ]


@pytest.mark.parametrize(
    "format", ["parquet", "gzip", pytest.param("mat table", marks=requires_matio)]
)
def test_reading_preserves_warning_filters(format):
    source = Source(write_file("d", WRITERS[format](SQUARE, ["a", "b"])))
    filters = list(warnings.filters)
    with open_table(source, ReadOptions()) as table:
        for _ in table.iter_jobs(ColumnRequest({})):
            assert warnings.filters == filters
