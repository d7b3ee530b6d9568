"""Restrict a report to some groups and a period."""

import re
from collections.abc import Iterable
from functools import cache

import numpy as np
import polars as pl

from anomcli.errors import Error, format_list, quote_text
from anomcli.frozen import Frozen
from anomcli.model.series_arrays import Key
from anomcli.pipeline.feature_batch import FeatureBatch, MappedInput
from anomcli.pipeline.grouping import require_date_order
from anomcli.readers.columns.names import normalize_name
from anomcli.readers.columns.times import DATE_PATTERN, TimeParser, Times, infer_time_parser
from anomcli.stats.arrays import Bools

_SECONDS_PER_DAY = 86_400


class Scope(Frozen):
    """The values of `--group`, `--from` and `--to`."""

    group: str | None = None
    from_: str | None = None
    to: str | None = None

    def __bool__(self) -> bool:
        return self != Scope()

    def __str__(self) -> str:
        options = {"group": self.group, "from": self.from_, "to": self.to}
        return " ".join(f"{name} {value}" for name, value in options.items() if value is not None)

    def match_rows(self, batch: FeatureBatch) -> Bools:
        """Return the mask (n,) of the rows in scope."""
        in_group = np.array(list(map(self.matches_group, batch.groups.values)))[batch.groups.codes]
        return in_group & self.match_period(batch.input, batch.times)

    def matches_group(self, key: Key) -> bool:
        """Return whether `--group` is a value of `key`, or a comma-separated list of its values."""
        if self.group is None:
            return True
        values = set(map(normalize_name, key))
        requested = set(map(normalize_name, self.group.split(",")))
        return normalize_name(self.group) in values or requested <= values

    def check_group(self, keys: Iterable[Key]) -> None:
        """Raise an error if `--group` matches none of `keys`, the groups in the data."""
        if (keys := sorted(keys)) and not any(map(self.matches_group, keys)):
            values = dict.fromkeys(value for column in zip(*keys, strict=True) for value in column)
            group = quote_text(str(self.group))
            raise Error(f"there is no group {group}. The data has: {format_list(values, 40)}.")

    def match_period(
        self, source: MappedInput, starts: Times | None, ends: Times | None = None
    ) -> Bools | bool:
        """Return the mask of intervals that overlap the period. `ends` defaults to `starts`."""
        if not (self.from_ or self.to):
            return True
        if parser := source.grouper.time_parser:
            require_date_order(parser, source.table.name)
        if not (parser and parser.is_sortable and starts):
            raise Error(f"{source.table.name} has no dates, which --from and --to need.")
        low, low_is_local = _parse_bound("--from", self.from_, parser, -np.inf)
        high, high_is_local = _parse_bound("--to", self.to, parser, np.inf)
        if low_is_local == high_is_local and low > high:
            raise Error(f"--from {self.from_} is later than --to {self.to}.")
        ends = ends or starts
        ends_after_low = (ends.local if low_is_local else ends.timestamps) >= low
        return ends_after_low & ((starts.local if high_is_local else starts.timestamps) <= high)


@cache
def _parse_bound(
    option: str, text: str | None, data_parser: TimeParser, default: float
) -> tuple[float, bool]:
    """Return `text` in seconds, and whether that is local time because it has no UTC offset."""
    if not text:
        return default, False
    cell = pl.Series([text])
    example = "a plain number" if data_parser.is_elapsed else "'2026-01-31 14:30' or 2026-01-31"
    message = f"{option} {quote_text(text)} is not a time like the data's, such as {example}."
    try:
        parser = infer_time_parser(cell, option, None, data_parser.formats[0])
    except Error as error:
        raise Error(message) from error
    times = parser.parse_times(cell)
    if np.isnan(times.timestamps[0]) or parser.is_elapsed != data_parser.is_elapsed:
        raise Error(message)
    # A time with a UTC offset has the same timestamp in every time zone.
    is_local = times.timestamps[0] != parser.parse_times(cell, "Etc/GMT-1").timestamps[0]
    seconds = times.local[0] if is_local else times.timestamps[0]
    if option == "--to" and re.fullmatch(DATE_PATTERN, text.strip()):
        seconds += _SECONDS_PER_DAY - 1e-3
    return seconds, is_local
