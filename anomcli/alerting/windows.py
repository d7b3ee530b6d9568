"""Read a table of incidents or muted periods, each with a start, an end and optionally a series."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import compress
from typing import Literal, Self

import numpy as np
import polars as pl

from anomcli.alerting.events import SECONDS_PER_DAY
from anomcli.errors import Error, format_list, quote_text
from anomcli.frozen import Frozen, replace
from anomcli.model.series_arrays import Key
from anomcli.pipeline.cursor import Cursor
from anomcli.pipeline.feature_batch import MappedInput
from anomcli.readers.columns.names import locate_names, normalize_name
from anomcli.readers.columns.schema import Schema
from anomcli.readers.columns.times import TimeParser, infer_time_parser
from anomcli.readers.opening import open_table
from anomcli.readers.options import ExpectedSchema, ReadOptions, Source
from anomcli.readers.table import ColumnRequest
from anomcli.readers.text.delimited import EmptyInputError
from anomcli.stats.arrays import Bools, Floats

WindowScale = Literal["rows", "utc", "local"]

ZONED_TIME = r"(:|\dT\d).*(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)$|^[\d.]+$"
_COMMENT_COLUMN = re.compile(
    r"comment|note|reason|description|summary|title|why|cause|fault|incident|event|ticket|author"
)
"""A column whose name contains one of these words describes a window, and names no series."""


class IncidentWindows(Frozen):
    name: str  # of their table
    starts: Sequence[str] = ()  # as written
    ends: Sequence[str] = ()  # "" if the window has no end
    keys: Sequence[Key] = ()  # a pattern for each `--by` column; "" matches any value
    # Set if an ignored column may name series, so that the windows match more than was meant.
    column_problem: str | None = None

    def select_windows(self, mask: Iterable[bool]) -> Self:
        mask = list(mask)
        starts, ends = list(compress(self.starts, mask)), list(compress(self.ends, mask))
        return replace(self, starts=starts, ends=ends, keys=list(compress(self.keys, mask)))

    def match_key(self, key: Key) -> Bools:
        """Return the mask (w,) of the windows that apply to `key`; if it is (), to every series."""
        matches = {
            patterns: all(map(_match_pattern, key, patterns)) if key else _is_universal(patterns)
            for patterns in set(self.keys)
        }
        return np.array([matches[patterns] for patterns in self.keys], bool)

    def parse_bounds(
        self, data: MappedInput, allows_row_numbers: bool = True
    ) -> tuple[Floats, WindowScale]:
        """Return the inclusive bounds (w, 2), and the scale on which they compare with `data`.

        Data with no sortable times takes row numbers, whatever `allows_row_numbers` is.
        """
        parser, cells = data.grouper.time_parser, self._get_cells()
        are_row_numbers = cells.str.contains(r"^\d{1,7}(\.0)?$").all() and cells.count()
        is_by_row = allows_row_numbers and are_row_numbers
        if parser and parser.is_sortable and (parser.is_elapsed or not is_by_row):
            example = data.table.head[0, data.grouper.time_columns[0]]
            hint = f"Write it as {data.table.name} does, such as {example}"
            return self.parse_time_bounds(parser, data.column_mapping.schema.timezone, hint)
        values = cells.cast(pl.Float64, strict=False).to_numpy()
        expected = f"a row number, and {data.table.name} has no dates"
        return self._validate_bounds(values, expected), "rows"

    def parse_time_bounds(
        self, data_parser: TimeParser, zone: str | None, hint: str
    ) -> tuple[Floats, WindowScale]:
        """A time with no UTC offset is compared with the data's local times."""
        cells = self._get_cells()
        is_local = bool(cells.count()) and not cells.str.contains(ZONED_TIME).any()
        values = self._parse_times(cells, data_parser, zone, is_local)
        return self._validate_bounds(
            values, f"a clear time. {hint}"
        ), "local" if is_local else "utc"

    def _get_cells(self) -> pl.Series:
        """Return the starts, then the ends, with null for a missing end."""
        return pl.Series([cell or None for cell in (*self.starts, *self.ends)], dtype=pl.String)

    def _validate_bounds(self, values: Floats, expected: str) -> Floats:
        cells = self._get_cells()
        values = np.where(cells.is_null().to_numpy(), np.inf, values)
        for index in np.flatnonzero(np.isnan(values)).tolist():
            raise Error(f"{self.name}: {quote_text(cells[index])} is not {expected}.")
        bounds = values.reshape(2, -1).T.copy()
        for index in np.flatnonzero(bounds[:, 1] < bounds[:, 0]).tolist():
            raise Error(f"{self.name}: the window at {self.starts[index]} ends before it starts.")
        return bounds

    def _parse_times(
        self, cells: pl.Series, data_parser: TimeParser, zone: str | None, is_local: bool
    ) -> Floats:
        """Parse each precision (day, minute, second) separately, as a table may mix them."""
        is_present, cells = cells.is_not_null().to_numpy(), cells.fill_null("")
        seconds, colon_counts = np.full(len(cells), np.nan), cells.str.count_matches(":").to_numpy()
        for mask in is_present & (colon_counts == np.unique(colon_counts[is_present])[:, None]):
            with suppress(Error):
                subset = cells.filter(mask)
                parser = infer_time_parser(subset, self.name, None, data_parser.formats[0])
                if parser.is_sortable and parser.is_elapsed == data_parser.is_elapsed:
                    times = parser.parse_times(subset, zone)
                    seconds[mask] = times.local if is_local else times.timestamps
        # An end that is only a date includes that whole day.
        is_date = ~cells.str.contains(r":|\dT\d|^-?\d+(\.\d*)?$").to_numpy()
        is_end = np.arange(len(cells)) >= len(self.starts)
        return seconds + is_end * is_date * (SECONDS_PER_DAY - 1e-3)


def _match_pattern(value: str, pattern: str) -> bool:
    """Ignore case. Only `*` and `?` are wildcards, and an empty `pattern` matches any value."""
    return fnmatchcase(normalize_name(value), normalize_name(pattern).replace("[", "[[]") or "*")


def _is_universal(patterns: Key) -> bool:
    """Return whether `patterns` match every series."""
    return not "".join(patterns).strip("*")


def read_windows(source: Source, schema: Schema, requires_end: bool = True) -> IncidentWindows:
    """A table that is empty, or has only a header, has no windows."""
    names = ("start", "end", *schema.by)
    options = ReadOptions(expected_schema=ExpectedSchema(names, {}, schema.decimal))
    try:
        with open_table(source, options) as table:
            column_indices = locate_names(names, table.names)
            if None in column_indices[:2]:
                raise Error(
                    f"{table.name} needs the columns start and end, for the times of each "
                    f"window. Its columns are: {format_list(table.names)}."
                )
            rows, as_text = [], pl.all().cast(pl.String).str.strip_chars().fill_null("")
            for result in Cursor(table).map_batches(ColumnRequest({}), len):
                result.raise_first_problem(result.batch.problems)
                rows += result.batch.get_cells(None).select(as_text).rows()
    except EmptyInputError:
        return IncidentWindows(str(source))
    ignored_names = [
        name
        for index, name in enumerate(table.names)
        if index not in column_indices and any(row[index] for row in rows)
    ]
    has_by_columns = bool(schema.by) and None not in column_indices
    problem = _describe_ignored_columns(table.name, ignored_names, schema, has_by_columns)
    rows = [tuple("" if i is None else row[i] for i in column_indices) for row in rows if any(row)]
    starts, ends = [row[0] for row in rows], [row[1] for row in rows]
    if not all(starts) or (requires_end and not all(ends)):
        required = "both a start and an end" if requires_end else "a start"
        raise Error(f"{table.name}: every window needs {required}.")
    return IncidentWindows(table.name, starts, ends, [row[2:] for row in rows], problem)


def _describe_ignored_columns(
    table_name: str, names: Sequence[str], schema: Schema, has_by_columns: bool
) -> str | None:
    """Describe those of `names` that may identify series, or return None if there are none.

    If the table has every `--by` column, only another column of the data may.
    """
    data_names = {normalize_name(c.name) for c in schema.columns if c.name != schema.label}
    names = [
        name
        for name in names
        if not _COMMENT_COLUMN.search(normalize_name(name))
        and (not has_by_columns or normalize_name(name) in data_names)
    ]
    if not names:
        return None
    by = f"--by {','.join(schema.by)}" if schema.by else "no --by"
    return (
        f"{table_name}: {format_list(names)} cannot select series, as the model has {by}. "
        "Name a column of series as in --by, and a column of remarks comment."
    )
