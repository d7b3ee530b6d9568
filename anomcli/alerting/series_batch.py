"""A scored batch sorted by series, with each row's tick and its distance from earlier rows."""

from typing import Self

import numpy as np
import polars as pl

from anomcli.alerting.events import RowLocation
from anomcli.frozen import Frozen
from anomcli.model.series_arrays import Arrays, Key, SeriesStore
from anomcli.pipeline.scored_batch import ScoredBatch
from anomcli.stats.arrays import Floats, Ints
from anomcli.stats.series import Segments

_RECENT_ROWS = 4


def create_state(series_count: int) -> Arrays:
    return {
        "ticks": np.zeros(series_count, np.int64),
        "ties": np.zeros((series_count, 1), np.int64),
        "recent_times": np.full((series_count, _RECENT_ROWS), np.nan),
        "recent_gaps": np.full((series_count, _RECENT_ROWS), np.nan),
    }


class SeriesBatch(Frozen):
    """The arrays (n,) are sorted by series. An index into them is called a position."""

    scored: ScoredBatch
    order: Ints  # the row index at each position
    segments: Segments  # its series are indices into the tracker's store
    ticks: Ints  # a count of the series' rows
    tie_counts: Ints  # how many preceding rows have the same timestamp
    previous_timestamps: Floats  # the maximum over the preceding _RECENT_ROWS rows
    gaps: Floats  # the seconds since `previous_timestamps`
    max_recent_gaps: Floats  # the maximum of `gaps` over the preceding _RECENT_ROWS rows

    @classmethod
    def from_scored_batch(
        cls, scored: ScoredBatch, series_indices: Ints, store: SeriesStore
    ) -> Self:
        """Update `store`. Omit rows whose series index is -1."""
        order = scored.batch.series.index.order
        order = order[series_indices[order] >= 0]
        segments = Segments.from_sorted(series_indices[order])
        timestamps = scored.batch.timestamps[order]
        previous = segments.compute_rolling_maximum(timestamps, store["recent_times"])
        gaps, tie_counts = timestamps - previous, np.zeros(len(order), np.intp)
        max_recent_gaps = segments.compute_rolling_maximum(gaps, store["recent_gaps"])
        tied, _, run_lengths = segments.compute_run_lengths(gaps[:, None] == 0, store["ties"])
        tie_counts[tied] = run_lengths
        offsets = store["ticks"][segments.unique_series] - segments.starts
        ticks = np.arange(1, len(order) + 1) + np.repeat(offsets, segments.sizes)
        store["ticks"][segments.unique_series] = ticks[segments.ends]
        return cls(scored, order, segments, ticks, tie_counts, previous, gaps, max_recent_gaps)

    @property
    def first_row_indices(self) -> Ints:
        return self.order[self.segments.starts]

    def get_first_rows(self) -> list[tuple[int, Key]]:
        """Return the index of each series' first row, with the series' key."""
        keys = self.get_keys(self.segments.starts)
        return list(zip(self.first_row_indices.tolist(), keys, strict=True))

    def restore_row_order(self, values: np.ndarray, default: float = np.nan) -> np.ndarray:
        """Reorder `values` (n,) from positions to row indices. An omitted row gets `default`."""
        result = np.full(len(self.scored.batch), default, values.dtype)
        result[self.order] = values
        return result

    def get_keys(self, positions: Ints) -> list[Key]:
        series = self.scored.batch.series
        return [series.values[code] for code in series.codes[self.order[positions]].tolist()]

    def get_locations(self, row_indices: Ints) -> list[RowLocation]:
        if not len(row_indices):
            return []
        rows = self.scored.batch
        texts = rows.get_time_text(row_indices).to_list()
        timestamps = pl.Series(rows.timestamps[row_indices], nan_to_null=True).to_list()
        return list(map(RowLocation, rows.row_numbers[row_indices].tolist(), texts, timestamps))

    def build_row_tokens(self, row_indices: Ints) -> list[str]:
        """Return row identifiers that survive log rotation: their timestamps, or else ticks."""
        positions = self.restore_row_order(np.arange(len(self.order)), 0)[row_indices]
        timestamps = self.scored.batch.timestamps[row_indices].tolist()
        tie_counts, ticks = self.tie_counts[positions].tolist(), self.ticks[positions].tolist()
        return [
            f"{timestamp} {tie_count}" if timestamp == timestamp else str(tick)
            for timestamp, tie_count, tick in zip(timestamps, tie_counts, ticks, strict=True)
        ]
