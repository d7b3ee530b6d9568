"""Parse a block of delimited text into a batch, with the fastest method that is correct for it."""

import re
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import polars as pl

from anomcli.frozen import Frozen
from anomcli.readers.columns.column_types import ColumnType
from anomcli.readers.columns.numbers import NumberFormat, parse_numbers
from anomcli.readers.options import ALIGNED_DELIMITER, WHITESPACE_DELIMITER
from anomcli.readers.table import Batch, ColumnRequest, Header
from anomcli.readers.text.batching import count_in_cells, reparse_rows, strip_cells, take_rows
from anomcli.readers.text.header_matching import map_fields
from anomcli.readers.text.layout import Layout
from anomcli.readers.text.line_parser import parse_lines
from anomcli.readers.text.lines import count_character, strip_escape_codes
from anomcli.readers.text.row_splitting import NUL_RUN

_COMPRESSION_PREFIXES = (b"x", b"(", b"\x1f")  # Polars detects these as zlib, Zstandard and gzip.


class BlockParser(Frozen):
    """A parser for blocks that start under `header`. Its batches have the columns of `layout`."""

    layout: Layout
    header: Header
    number_format: NumberFormat
    request: ColumnRequest
    column_types: Sequence[ColumnType] = ()

    def parse_block(self, block: bytes) -> tuple[Batch, Header]:
        """Return the batch, and the header that applies after it."""
        block = strip_escape_codes(block)
        if self.layout.delimiter == ALIGNED_DELIMITER:
            block = re.sub(rb"(?m)^ +| +(?=\r?$)", b"", block)
            block = re.sub(rb"  +", ALIGNED_DELIMITER.encode(), block)
        block = _normalize_spaces(block) if self.layout.delimiter == WHITESPACE_DELIMITER else block
        if b"\r" in block and _has_cr_newlines(block):
            if b'"' in block:  # A CR in a quoted cell is data.
                return parse_lines(
                    block, self.layout, self.header, self.number_format, self.request
                )
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        # The fast paths detect a header only as text in a numeric field. A plain list has none.
        is_list = not self.request.units and len(self.layout.names) == 1
        if (self._numeric_fields or is_list) and not (b"\0" in block and NUL_RUN.encode() in block):
            batch = self._parse_typed(block) or self._parse_strings(block)
            if batch is not None:
                return batch, self.header
        return parse_lines(block, self.layout, self.header, self.number_format, self.request)

    def _parse_typed(self, block: bytes) -> Batch | None:
        """Parse numbers in Polars. `get_cells` parses the selected rows again as strings."""
        has_comma = self.number_format.decimal == ","
        if self.request.needs_all_cells or any(self.request.units.values()):
            return None
        if has_comma and self.layout.delimiter == ",":
            return None
        if (frame := self._read_regular(block, is_typed=True)) is None:
            return None
        # With decimal commas, Polars would read the thousands separator of 1.234 as a decimal.
        has_points = has_comma and b"." in block
        if has_points and count_character(block, ".") != count_in_cells(frame, "."):
            return None

        def parse_cells(lines: bytes) -> pl.DataFrame:
            return strip_cells(self._reorder_columns(self._read_csv(lines, is_typed=False)), lines)

        values, _ = parse_numbers(frame, self.request.units, self.number_format)
        texts = frame.select(pl.col(pl.String))
        get_cells = partial(reparse_rows, parse_cells, block, frame.height)
        return Batch(values, lambda index: texts.get_column(str(index)), get_cells)

    def _parse_strings(self, block: bytes) -> Batch | None:
        if (frame := self._read_regular(block, is_typed=False)) is None:
            return None
        values, problems = parse_numbers(frame, self.request.units, self.number_format)
        if problems:  # The cause can be a repeated header.
            return None
        return Batch(values, frame.to_series, lambda i: strip_cells(take_rows(frame, i), block))

    def _read_regular(self, block: bytes, is_typed: bool) -> pl.DataFrame | None:
        """Return the block's frame, or None unless every line is one row of the header's width."""
        delimiter, has_quotes = self.layout.delimiter, b'"' in block
        if has_quotes and delimiter != WHITESPACE_DELIMITER and f'{delimiter} "'.encode() in block:
            return None
        try:
            frame = self._read_csv(block, is_typed)
        except pl.exceptions.PolarsError:
            return None
        if has_quotes and frame.height != count_character(block, "\n"):
            return None
        if frame.to_series(-1).has_nulls():  # Polars rejects a long row, but pads a short one.
            quoted_count = count_in_cells(frame, delimiter) if has_quotes else 0
            delimiter_count = count_character(block, delimiter) - quoted_count
            if delimiter_count != frame.height * (frame.width - 1) or self._has_blank_row(frame):
                return None
        if any(frame.to_series(i).count() for i in range(len(self.header.names), frame.width)):
            return None
        return self._reorder_columns(frame)

    def _has_blank_row(self, frame: pl.DataFrame) -> bool:
        if (self.layout.is_all_numeric and frame.width > 1) or not frame.to_series(0).has_nulls():
            return False
        return frame.select(pl.all_horizontal(pl.all().is_null()).any()).item()

    def _read_csv(self, block: bytes, is_typed: bool) -> pl.DataFrame:
        needs_padding = block.startswith(_COMPRESSION_PREFIXES)
        return pl.read_csv(
            b"\n" + block if needs_padding else block,
            skip_lines=int(needs_padding),
            has_header=False,
            separator=self.layout.delimiter,
            quote_char='"' if b'"' in block else None,
            schema=self._schemas[is_typed],
            null_values=self._null_tokens if is_typed else None,
            decimal_comma=is_typed and self.number_format.decimal == ",",
        )

    def _reorder_columns(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the columns of `layout`, in order. Those missing from `header` are null."""
        if self._field_indices == list(range(frame.width)):
            return frame
        nulls = frame.to_series(0).cast(pl.String).clear(frame.height)
        columns = (nulls if i is None else frame.to_series(i) for i in self._field_indices)
        return pl.DataFrame([column.alias(str(index)) for index, column in enumerate(columns)])

    @cached_property
    def _field_indices(self) -> list[int | None]:
        columns, expected = self.layout.columns, self.layout.expected_names
        return map_fields(columns, self.header.names, self.request.units, expected)

    @cached_property
    def _numeric_fields(self) -> dict[str, int]:
        """The index of each requested column, keyed by the name of its field in the frame."""
        fields = self._field_indices
        return {str(fields[i]): i for i in self.request.units if fields[i] is not None}

    @cached_property
    def _schemas(self) -> tuple[pl.Schema, pl.Schema]:
        """The all-string schema, and the schema with the requested columns as floats."""
        width = len(self.header.names) + self.layout.trailing_field_count
        dtypes = {str(index): pl.String() for index in range(width)}
        numeric_dtypes = dict.fromkeys(self._numeric_fields, pl.Float64())
        return pl.Schema(dtypes), pl.Schema(dtypes | numeric_dtypes)

    @cached_property
    def _null_tokens(self) -> dict[str, str] | None:
        """The null token of each numeric field, defaulting to that of another field."""
        tokens = {name: self.column_types[i].null_token for name, i in self._numeric_fields.items()}
        default = next(filter(None, tokens.values()), None)
        return {name: token or default for name, token in tokens.items()} if default else None


def _has_cr_newlines(block: bytes) -> bool:
    data = np.frombuffer(block, np.uint8)
    following = data.take(np.flatnonzero(data == ord("\r")) + 1, mode="clip")
    return bool((following != ord("\n")).any())


def _normalize_spaces(block: bytes) -> bytes:
    """Leave one space between the cells of aligned text, and none at the ends of a line."""
    data = np.frombuffer(block.replace(b"\t", b" "), np.uint8)
    is_space = data == ord(" ")
    if b'"' in block:
        is_space &= ~np.logical_xor.accumulate(data == ord('"'))
    is_redundant = is_space.copy()
    is_redundant[:-1] &= data[1:] <= ord(" ")
    data, is_space = data[~is_redundant], is_space[~is_redundant]
    is_space[1:] &= data[:-1] < ord(" ")
    return (data[~is_space] if is_space.any() else data).tobytes()
