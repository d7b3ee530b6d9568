"""Find each row's time, series (the `--by` columns) and group (the series and time parts)."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from anomcli.errors import Error
from anomcli.frozen import Frozen
from anomcli.model.series_arrays import Key
from anomcli.readers.columns.categories import factorize_cells
from anomcli.readers.columns.names import normalize_name
from anomcli.readers.columns.numbers import NULL_TOKENS, BadCells
from anomcli.readers.columns.schema import Schema
from anomcli.readers.columns.times import (
    SERIAL_FORMAT,
    TimeParser,
    Times,
    describe_invalid_time,
    infer_time_parser,
    join_time_columns,
)
from anomcli.readers.table import Batch, Table
from anomcli.stats.arrays import Floats, Ints
from anomcli.stats.series import SeriesIndex

_WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]

EncodedColumn = tuple[Ints, list[str]]
"""Each row's code (n,), and the value of each code."""

CanonicalSpellings = Sequence[Mapping[str, str]]
"""For each `--by` column: the model's spelling of a value, by its exact or normalized form."""


def factorize_integers(values: Ints) -> tuple[Ints, Ints]:
    """Return `np.unique` of non-negative `values` and its inverse, with no sort if dense."""
    if (size := values.max(initial=0) + 1) > 8 * len(values):
        return np.unique(values, return_inverse=True)
    is_used = np.zeros(size, bool)
    is_used[values] = True
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[values]


class EncodedKeys(Frozen):
    """The distinct keys in a batch, and each row's index into them."""

    values: list[Key]
    codes: Ints

    @classmethod
    def from_keys(cls, keys: Iterable[Key]) -> EncodedKeys:
        code_by_key: dict[Key, int] = {}
        codes = [code_by_key.setdefault(key, len(code_by_key)) for key in keys]
        return cls(list(code_by_key), np.array(codes, np.intp))

    @classmethod
    def from_columns(cls, columns: Iterable[EncodedColumn], row_count: int) -> EncodedKeys:
        """Combine `columns` into keys. Codes of one column that have equal values are merged."""
        keys = cls([()], np.zeros(row_count, np.intp))
        for codes, values in columns:
            size = len(values)
            pairs, pair_codes = factorize_integers(keys.codes * size + codes)
            merged = cls.from_keys(
                [(*keys.values[pair // size], values[pair % size]) for pair in pairs.tolist()]
            )
            keys = cls(merged.values, merged.codes[pair_codes])
        return keys

    @classmethod
    def concatenate(cls, parts: Sequence[EncodedKeys]) -> EncodedKeys:
        merged = cls.from_keys(key for part in parts for key in part.values)
        new_codes = np.split(merged.codes, np.cumsum([len(part.values) for part in parts])[:-1])
        codes = [mapping[part.codes] for mapping, part in zip(new_codes, parts, strict=True)]
        return cls(merged.values, np.concatenate(codes))

    @cached_property
    def index(self) -> SeriesIndex:
        """Computed once for a batch, and shared by every stage."""
        return SeriesIndex.from_codes(self.codes)

    def take_rows(self, row_indices: Ints) -> EncodedKeys:
        used_codes, codes = factorize_integers(self.codes[row_indices])
        return EncodedKeys([self.values[code] for code in used_codes.tolist()], codes)


def build_spellings(keys: Iterable[Key], column_count: int) -> CanonicalSpellings:
    """Map `WEB-1` to the model's `web-1`, unless `keys` has both spellings."""
    columns = zip(*(key[:column_count] for key in keys), strict=True)
    return [build_spelling(sorted(set(values))) for values in columns]


def build_spelling(values: Sequence[str]) -> dict[str, str]:
    return {normalize_name(value): value for value in values} | {value: value for value in values}


def create_time_parser(
    table: Table,
    time_columns: Sequence[int],
    time_format: str | None,
    training_format: str | None,
    time_parts: tuple[str, ...] = (),
) -> TimeParser:
    """Infer a parser from the head of `table`, and check that it can supply `time_parts`."""
    location = f"{table.name}, column {table.names[time_columns[0]]}"
    cells = join_time_columns([table.head.to_series(index) for index in time_columns])
    has_date_name = "date" in normalize_name(table.names[time_columns[0]]).replace("update", "")
    parser = infer_time_parser(cells, location, time_format, training_format, has_date_name)
    if time_parts and parser.is_elapsed:
        raise Error(
            f"{location}: plain numbers do not tell the hour or the day. "
            f"If they are a spreadsheet's day serials, pass --time-format {SERIAL_FORMAT}."
        )
    if time_parts not in ((), ("hour",)) and not parser.has_date:
        require_date_order(parser, location)
        raise Error(f"{location}: the times have no full date, so the weekday is unknown.")
    return parser


def require_date_order(parser: TimeParser, location: str) -> None:
    if len(parser.formats) > 1:
        raise Error(
            f"{location}: day and month could be either way round. "
            f"Pass --time-format '{parser.formats[0]}' or '{parser.formats[1]}'."
        )


class RowGrouper(Frozen):
    schema: Schema
    file_key: str | None  # the first part of every key, with `--by file`
    by_columns: list[int]
    spellings: CanonicalSpellings
    time_columns: list[int]
    time_parser: TimeParser | None

    def group_rows(self, batch: Batch) -> tuple[EncodedKeys, EncodedKeys, Times | None]:
        """Return the rows' series, groups and, if there is a `time_parser`, times."""
        columns = [factorize_cells(batch.get_column(index)) for index in self.by_columns]
        if self.file_key is not None:
            columns.insert(0, (np.zeros(len(batch), np.intp), [self.file_key]))
        for (_, values), spelling in zip(columns, self.spellings, strict=False):
            values[:] = [spelling.get(v) or spelling.get(normalize_name(v), v) for v in values]
        series = groups = EncodedKeys.from_columns(columns, len(batch))
        if self.time_parser is None:
            return series, groups, None
        times = self.time_parser.parse_times(self.get_time_text(batch), self.schema.timezone)
        if self.schema.time_parts:
            columns += [encode_time_part(times.local, part) for part in self.schema.time_parts]
            groups = EncodedKeys.from_columns(columns, len(batch))
        return series, groups, times

    def get_time_text(self, batch: Batch, row_indices: Ints | None = None) -> pl.Series:
        """Return the unparsed times of `row_indices` (default: all); nulls if there are none."""
        if not self.time_columns:
            row_count = len(batch if row_indices is None else row_indices)
            return pl.Series(dtype=pl.String).clear(row_count)
        columns = [batch.get_column(index) for index in self.time_columns]
        if row_indices is not None:
            columns = [column.gather(row_indices) for column in columns]
        return join_time_columns(columns).cast(pl.String).str.strip_chars()

    def find_invalid_times(self, batch: Batch, times: Times) -> list[BadCells]:
        indices = np.flatnonzero(np.isnan(times.local) & np.isnan(times.timestamps))
        if not len(indices):
            return []
        cells = self.get_time_text(batch, indices)
        is_invalid = ~cells.str.to_lowercase().is_in(NULL_TOKENS).fill_null(True)
        indices, cells = indices[is_invalid.to_numpy()], cells.filter(is_invalid)
        problem = BadCells(indices, self.time_columns[0], lambda i: describe_invalid_time(cells[i]))
        return [problem] if len(indices) else []


def encode_time_part(local_times: Floats, part: str) -> EncodedColumn:
    """Encode the hour, weekday or weekend `part` of `local_times` (n,). NaN becomes ""."""
    hours = (np.nan_to_num(local_times) // 3600).astype(np.intp)
    weekdays = (hours // 24 + 3) % 7  # 1970 began on a Thursday.
    codes, values = {
        "hour": (hours % 24, [f"{hour:02}" for hour in range(24)]),
        "weekday": (weekdays, _WEEKDAYS),
        "weekend": (weekdays // 5, ["weekday", "weekend"]),
    }[part]
    return np.where(np.isnan(local_times), len(values), codes), [*values, ""]
