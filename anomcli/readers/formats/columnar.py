"""Stream a Parquet or Arrow (Feather) file."""

import base64
import os
import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from anomcli.errors import Error
from anomcli.readers.formats.frames import (
    build_frame,
    compute_batch_size,
    create_streamed_table,
    flatten_structs,
)
from anomcli.readers.formats.read_errors import wrap_read_errors
from anomcli.readers.options import ReadOptions
from anomcli.readers.table import HEAD_ROWS, Table

_PANDAS_INDEX_PREFIX = "__index_level_"
_IGNORE_ZONE_ENV = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_PERIOD_UNITS = {"Y": "y", "A": "y", "Q": "q", "M": "mo", "D": "d", "h": "h", "min": "m", "s": "s"}


def open_columnar(format_name: str, path: Path, name: str, options: ReadOptions) -> Table:
    if format_name == "Parquet":
        _check_offset_zones(path, name)
        scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
    elif format_name == "Arrow":
        scan = pl.scan_ipc(path.absolute(), glob=False, hive_partitioning=False)
    else:
        scan = pl.read_ipc_stream(path).lazy()
    row_count = scan.select(pl.len()).collect().item()
    scan = _convert_pandas_types(scan)
    columns = list(flatten_structs(scan.head(HEAD_ROWS).collect(), options))
    head = build_frame(columns)

    def iter_frames() -> Iterator[pl.DataFrame]:
        with wrap_read_errors(name, format_name):
            for frame in scan.collect_batches(chunk_size=compute_batch_size(head.width)):
                yield build_frame(flatten_structs(frame, options))

    names = ["" if c.name.startswith(_PANDAS_INDEX_PREFIX) else c.name for c in columns]
    return create_streamed_table(name, names, row_count, head, iter_frames, options)


def _check_offset_zones(path: Path, name: str) -> None:
    """Polars panics on a zone such as +05:30 unless `_IGNORE_ZONE_ENV` is 1, as the CLI sets it."""
    schema = base64.b64decode(pl.read_parquet_metadata(path).get("ARROW:schema", ""))
    zone_match = re.search(rb"\0([+-]\d\d:[1-5]\d)\0", schema)
    if zone_match and os.getenv(_IGNORE_ZONE_ENV) != "1":
        problem = f"{name} has times in the zone {zone_match[1].decode()}, which is unsupported"
        raise Error(f"{problem} unless {_IGNORE_ZONE_ENV}=1 is in the environment.")


def _convert_pandas_types(scan: pl.LazyFrame) -> pl.LazyFrame:
    """Convert periods to datetimes, and join an unnamed MultiIndex into one non-feature column."""
    index_levels = []
    for index, (name, dtype) in enumerate(scan.collect_schema().items()):
        if isinstance(dtype, pl.BaseExtension):
            column = pl.nth(index).ext.storage()
            if frequency := re.search(r'"freq": "([A-Za-z]+)', dtype.ext_metadata() or ""):
                unit = _PERIOD_UNITS.get(frequency[1])
                offset = pl.format("{}" + (unit or f" ({frequency[1]})"), column)
                column = pl.datetime(1970, 1, 1).dt.offset_by(offset) if unit else offset
            scan = scan.with_columns(column.alias(name))
        elif name.startswith(_PANDAS_INDEX_PREFIX) and not dtype.is_temporal():
            index_levels.append(name)
    if len(index_levels) < 2:
        return scan
    return scan.with_columns(pl.concat_str(index_levels, separator=" | ")).drop(index_levels[1:])
