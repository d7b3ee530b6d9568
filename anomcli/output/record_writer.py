"""Write records as CSV with spreadsheet formulas escaped, or as strict JSON Lines."""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import BinaryIO

import polars as pl

from anomcli.output.formatting import escape_control_characters
from anomcli.readers.columns.numbers import parse_numbers
from anomcli.scoring.records import IDENTIFIER_PATTERN, Records, RecordWriter

_FORMULA_PATTERN = r"^[=+\-@\t\r]"
_SIGNED_NUMBER_PATTERN = r"^(-|[+-]([0-9][0-9., ]*|[.,][0-9]+)([eE][+-]?[0-9]+)?%?)$"
_JSON_NUMBER_PATTERN = r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?$"


@contextmanager
def open_record_sink(
    target: AbstractContextManager[BinaryIO],
    output_format: str,
    force_header: bool,
    clear_progress: Callable[[], None],
) -> Iterator[RecordWriter]:
    """Write and flush each batch. With no records, write a CSV header only if `force_header`."""
    encode_rows = _encode_csv_rows if output_format == "csv" else _encode_json_lines
    pending_header: bytes | None = None

    def write_bytes(data: bytes) -> None:
        if data and stream.isatty():
            clear_progress()
            data = "\n".join(map(escape_control_characters, data.decode().split("\n"))).encode()
        stream.write(data)
        stream.flush()

    def write_records(records: Records) -> None:
        nonlocal pending_header
        if pending_header is None:
            pending_header = _encode_csv_header(records.names) if output_format == "csv" else b""
        if len(records.frame):
            write_bytes(pending_header + encode_rows(records))
            pending_header = b""

    with target as stream:
        yield write_records
        write_bytes(pending_header if pending_header and force_header else b"")


def _encode_csv_header(names: list[str]) -> bytes:
    frame = _escape_formulas(pl.Series(names)).to_frame()
    return frame.write_csv(include_header=False, line_terminator=",")[:-1].encode() + b"\n"


def _encode_csv_rows(records: Records) -> bytes:
    columns = records.frame.get_columns()
    for index, cells in enumerate(columns):
        is_valid_feature = records.is_valid and index in records.feature_indices
        if cells.dtype == pl.Boolean:
            columns[index] = cells.cast(pl.UInt8)
        elif cells.dtype == pl.String and (not is_valid_feature or records.units[index]):
            columns[index] = _escape_formulas(cells)
    buffer = io.BytesIO()
    pl.DataFrame(columns).write_csv(buffer, include_header=False)
    return buffer.getvalue()


def _escape_formulas(cells: pl.Series) -> pl.Series:
    formula_mask = cells.str.contains(_FORMULA_PATTERN)
    if not formula_mask.any():
        return cells
    formula_mask &= ~cells.str.contains(_SIGNED_NUMBER_PATTERN)
    return ("'" + cells).zip_with(formula_mask, cells).alias(cells.name)


def _encode_json_lines(records: Records) -> bytes:
    parts = []
    for index, (name, cells) in enumerate(zip(records.names, records.frame, strict=True)):
        key = ("," if index else "{") + json.dumps(name, ensure_ascii=False) + ":"
        parts += [pl.lit(key), _encode_json_column(cells, index, records).fill_null("null")]
    lines = records.frame.select(pl.concat_str(*parts, pl.lit("}")))
    buffer = io.BytesIO()
    lines.write_csv(buffer, include_header=False, quote_style="never")
    return buffer.getvalue()


def _encode_json_column(cells: pl.Series, column_index: int, records: Records) -> pl.Expr:
    """Return each cell's JSON text. A numeric column's non-numeric cells become strings."""
    cell = pl.nth(column_index)
    if cells.dtype.is_float():
        text = cell.cast(pl.String)
        return pl.when(cell.is_finite()).then(text).when(cell.is_infinite()).then(_quote_json(text))
    if cells.dtype != pl.String:
        return cell.cast(pl.String)
    if column_index not in records.units:
        return _quote_json(cell)
    is_literal = cells.str.contains(_JSON_NUMBER_PATTERN)
    if records.number_format.decimal == ",":
        is_literal &= ~cells.str.contains(".", literal=True)
    if is_literal.all():
        return cell

    units = {0: records.units[column_index]}
    values, problems = parse_numbers(cells.to_frame(), units, records.number_format)
    numbers = pl.Series(values[:, 0], nan_to_null=True)
    is_text = numbers.is_infinite().fill_null(False)
    for problem in problems:
        is_text.scatter(problem.row_indices, True)
    if column_index not in records.feature_indices:
        is_text |= cells.str.contains(IDENTIFIER_PATTERN)
    parsed = pl.lit(numbers.cast(pl.String))
    return pl.when(is_literal).then(cell).when(is_text).then(_quote_json(cell)).otherwise(parsed)


def _quote_json(cell: pl.Expr) -> pl.Expr:
    encoded = pl.struct(cell.alias("")).struct.json_encode()
    return encoded.str.strip_prefix('{"":').str.strip_suffix("}")
