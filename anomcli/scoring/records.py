"""Batches of output records with fixed columns, for the writers and the Python API."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from anomcli.frozen import Frozen, field, replace
from anomcli.readers.columns.numbers import NumberFormat, parse_numbers
from anomcli.stats.arrays import Floats, Ints

CONTRIBUTION_PREFIX = "contribution_"
IDENTIFIER_PATTERN = r"^(0[0-9]+|\+[0-9]{7,}|[0-9]{16,})$"
"""Digit strings that do not survive a round trip through a number, such as 007."""


class Records(Frozen):
    """A batch of output. The first batch of a run may be empty, and only give the `names`."""

    names: list[str]
    frame: pl.DataFrame  # its columns are named by index: "0", "1", ...
    units: Mapping[int, str] = field(default_factory=dict)  # of the input's numeric columns
    feature_indices: frozenset[int] = frozenset()
    is_valid: bool = True  # whether every feature cell is a number or empty
    number_format: NumberFormat = field(default_factory=NumberFormat)
    ranking_columns: tuple[str, ...] = ("severity",)  # each breaks the ties of the previous one

    @classmethod
    def from_columns(cls, names: list[str], columns: Iterable[pl.Series]) -> Records:
        return cls(names, pl.DataFrame([column.alias(str(i)) for i, column in enumerate(columns)]))

    @property
    def layout(self) -> object:
        """Equal for batches whose frames can be concatenated."""
        return self.frame.dtypes, self.units, self.feature_indices, self.number_format

    def get_column(self, name: str) -> pl.Series:
        return self.frame.to_series(self.names.index(name))


RecordWriter = Callable[[Records], None]


def repeat_text(text: str | None, row_count: int) -> pl.Series:
    valid_text = text and text.encode(errors="replace").decode()  # A file name may be any bytes.
    return pl.repeat(valid_text, row_count, dtype=pl.String, eager=True)


def concatenate_records(batches: Sequence[Records]) -> pl.DataFrame:
    """Return one frame with named columns, in which numeric text is parsed."""
    if not batches:
        return pl.DataFrame()
    frames, unparsed_names = [], set[str]()
    for records in [batch for batch in batches if len(batch.frame)] or batches[:1]:
        text_indices = [i for i in records.units if records.frame.dtypes[i] == pl.String]
        units = {i: records.units[i] for i in text_indices if i in records.feature_indices}
        values = parse_numbers(records.frame, units, records.number_format)[0]
        parsed = [pl.Series(str(i), values[:, j], nan_to_null=True) for j, i in enumerate(units)]
        frames.append(records.frame.with_columns(parsed))
        unparsed_names |= {str(i) for i in text_indices if i not in units}
    frame = pl.concat(frames, how="vertical_relaxed")
    frame = frame.with_columns(_try_cast(frame[name].cast(pl.String)) for name in unparsed_names)
    frame.columns = batches[0].names
    return frame


def _try_cast(cells: pl.Series) -> pl.Series:
    """Return `cells` as integers or floats if that is lossless, and otherwise unchanged."""
    for dtype in () if cells.str.contains(IDENTIFIER_PATTERN).any() else (pl.Int64, pl.Float64):
        if (numbers := cells.cast(dtype, strict=False)).null_count() == cells.null_count():
            return numbers
    return cells


def argsort_descending(keys: Sequence[Floats]) -> Ints:
    """Return the stable order by `keys`, of which the first is primary. NaN counts as 0."""
    return np.lexsort([-np.nan_to_num(key) for key in reversed(keys)])


class RecordRanking:
    """Sorts records stably: worst first, or `by_row` number. A `limit` bounds the memory."""

    def __init__(self, limit: int | None, by_row: bool = False) -> None:
        self.min_value = -np.inf  # of the first ranking column, for a record to be within `limit`
        self._limit, self._by_row = limit, by_row
        self._batches: list[Records] = []  # adjacent ones differ in layout

    def add_records(self, records: Records) -> None:
        if self._batches and self._batches[-1].layout == records.layout:
            last = self._batches.pop()
            frame = pl.concat([last.frame, records.frame])
            records = replace(records, frame=frame, is_valid=last.is_valid and records.is_valid)
        self._batches.append(records)
        row_count = sum(batch.frame.height for batch in self._batches)
        if self._limit is not None and row_count > 2 * self._limit:
            batch_indices, row_indices = self._compute_order()
            values = self._batches[batch_indices[-1]].get_column(records.ranking_columns[0])
            self.min_value = values[int(row_indices[-1])] or -np.inf
            for index, batch in enumerate(self._batches):
                frame = batch.frame[np.sort(row_indices[batch_indices == index])]
                self._batches[index] = replace(batch, frame=frame.rechunk())

    def iter_ranked(self) -> Iterator[Records]:
        if self._batches:
            batch_indices, row_indices = self._compute_order()
            bounds = np.flatnonzero(np.diff(batch_indices, prepend=-1, append=-1))
            for start, stop in pairwise(bounds):
                batch = self._batches[batch_indices[start]]
                yield replace(batch, frame=batch.frame[row_indices[start:stop]])

    def _compute_order(self) -> tuple[Ints, Ints]:
        """Return the batch index and row index of each record within `limit`, in rank order."""
        names, sign = (("row",), -1) if self._by_row else (self._batches[0].ranking_columns, 1)
        columns = [[b.get_column(name).cast(pl.Float64) for b in self._batches] for name in names]
        keys = [sign * pl.concat(parts).to_numpy() for parts in columns]
        order = argsort_descending(keys)[: self._limit]
        starts = np.cumsum([0, *map(len, columns[0])])
        batch_indices = np.searchsorted(starts, order, side="right") - 1
        return batch_indices, order - starts[batch_indices]
