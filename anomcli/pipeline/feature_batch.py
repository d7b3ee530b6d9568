"""An input whose columns are mapped to a model, and a batch of its rows as features."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from anomcli.frozen import Frozen, field, replace
from anomcli.model.detectors.protocol import TemporalFeatures
from anomcli.pipeline.column_mapping import ColumnMapping
from anomcli.pipeline.cursor import Cursor
from anomcli.pipeline.grouping import EncodedKeys, RowGrouper
from anomcli.readers.columns.label_rules import LabelRule
from anomcli.readers.columns.numbers import BadCells
from anomcli.readers.columns.times import Times
from anomcli.readers.options import Source
from anomcli.readers.table import Batch, Table
from anomcli.stats.arrays import Bools, Floats, Ints

Labels = NDArray[np.int8]


class MappedInput(Frozen):
    source: Source
    cursor: Cursor
    column_mapping: ColumnMapping
    grouper: RowGrouper
    label_column: int | None = None  # set to have labels parsed
    is_log: bool = False
    is_live: bool = False  # a pipe on which a read may block indefinitely
    is_sorted: bool = False  # whether the rows are known to be in time order
    label_rule: LabelRule | None = None
    expected_labels: tuple[str, ...] = ()  # the rule's values that warn if they match no row

    @property
    def table(self) -> Table:
        return self.column_mapping.table

    @property
    def has_timestamps(self) -> bool:
        return self.grouper.time_parser is not None and self.grouper.time_parser.is_sortable

    @property
    def has_dates(self) -> bool:
        return self.grouper.time_parser is not None and self.grouper.time_parser.has_date


class FeatureBatch(Frozen):
    """n rows of one input."""

    input: MappedInput
    raw: Batch  # `raw.values` (n, d) has the features as parsed
    x: Floats  # (n, d): the features, with counters converted to rates
    series: EncodedKeys
    groups: EncodedKeys
    times: Times | None
    labels: Labels | None
    problems: list[BadCells]  # with row indices as parsed
    # 1-based, in the input. They are not yet set in the job that parses the batch.
    row_numbers: Ints = field(default_factory=lambda: np.zeros(0, np.intp))
    temporal_features: TemporalFeatures = field(default_factory=TemporalFeatures)
    is_reordered: bool = False  # whether the input had to be sorted by time
    misdated_times: Floats | None = None  # (n,): the timestamps cleared from `times`, else NaN
    is_revision: Bools | None = None  # (n,): whether a row changes one that an earlier run scored
    is_muted: Bools | None = None  # (n,): whether a row is in a `--mute` window of its series
    # The counters' previous values and timestamps (k, n, c), if the rows may be backfilled.
    previous_counts: tuple[Floats, Floats] | None = None
    evicted_count: int = 0  # series whose state was evicted for those of this batch
    categories: Mapping[str, np.ndarray] = field(default_factory=dict)  # strings (n,), by column

    def __len__(self) -> int:
        return len(self.x)

    @property
    def timestamps(self) -> Floats:
        return self.times.timestamps if self.times else np.full(len(self), np.nan)

    def get_misdated_times(self) -> Floats:
        return np.full(len(self), np.nan) if self.misdated_times is None else self.misdated_times

    def find_empty_rows(self) -> Bools:
        """Return the mask (n,) of rows that have no value in any feature."""
        values = self.raw.values
        is_empty: Bools = np.isnan(values[:, 0])
        is_empty[is_empty] = np.isnan(values[is_empty]).all(axis=1)
        return is_empty

    def get_time_text(self, row_indices: Ints | None = None) -> pl.Series:
        return self.input.grouper.get_time_text(self.raw, row_indices)

    def take_rows(self, indices: Ints) -> FeatureBatch:
        """Select rows, in any order, after they are numbered and before the state stage."""
        raw, x = self.raw, self.x[indices]

        def get_cells(subset: Ints | None) -> pl.DataFrame:
            raw_indices = indices if subset is None else indices[subset]
            unique_indices, inverse = np.unique(raw_indices, return_inverse=True)
            return raw.get_cells(unique_indices)[inverse]

        return replace(
            self,
            raw=Batch(x, lambda column: raw.get_column(column).gather(indices), get_cells),
            x=x,
            series=self.series.take_rows(indices),
            groups=self.groups.take_rows(indices),
            times=self.times and Times(self.times.timestamps[indices], self.times.local[indices]),
            labels=None if self.labels is None else self.labels[indices],
            row_numbers=self.row_numbers[indices],
            categories={name: values[indices] for name, values in self.categories.items()},
            misdated_times=None if self.misdated_times is None else self.misdated_times[indices],
            is_muted=None if self.is_muted is None else self.is_muted[indices],
        )

    @staticmethod
    def concatenate(batches: Sequence[FeatureBatch]) -> FeatureBatch:
        """Raw cells are concatenated lazily, and only batches of one input support that."""

        @cache
        def get_column(index: int) -> pl.Series:
            columns = [batch.raw.get_column(index).cast(pl.String) for batch in batches]
            return pl.concat(columns, rechunk=True)

        @cache
        def get_cells() -> pl.DataFrame:
            return pl.concat([b.raw.get_cells(None) for b in batches], how="vertical_relaxed")

        x = np.concatenate([b.x for b in batches])
        times = [(b.timestamps, b.times.local if b.times else b.timestamps) for b in batches]
        labels = [np.zeros(len(b), np.int8) if b.labels is None else b.labels for b in batches]
        return replace(
            batches[0],
            raw=Batch(x, get_column, lambda i: get_cells() if i is None else get_cells()[i]),
            x=x,
            series=EncodedKeys.concatenate([b.series for b in batches]),
            groups=EncodedKeys.concatenate([b.groups for b in batches]),
            times=Times(*np.concatenate(times, axis=1)),
            labels=np.concatenate(labels) if any(b.labels is not None for b in batches) else None,
            problems=[problem for b in batches for problem in b.problems],
            row_numbers=np.concatenate([b.row_numbers for b in batches]),
            categories={
                name: np.concatenate([b.categories[name] for b in batches])
                for name in batches[0].categories
            },
            misdated_times=np.concatenate([b.get_misdated_times() for b in batches]),
        )


def filter_rows(batch: FeatureBatch, mask: Bools) -> FeatureBatch:
    """Return the rows in `mask`, with their raw values and temporal features."""
    subset = batch.take_rows(np.flatnonzero(mask))
    raw = replace(subset.raw, values=batch.raw.values[mask])
    return replace(subset, raw=raw, temporal_features=batch.temporal_features.select_rows(mask))
