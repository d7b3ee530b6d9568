"""Operations on rows that are grouped by series.

Each `state` array is indexed by series and carries values between batches. It is updated in place,
so that results do not depend on the batch boundaries.
"""

from collections.abc import Iterable

import numpy as np

from anomcli.frozen import Frozen
from anomcli.stats.arrays import Bools, Floats, Ints, argsort_groups


class Segments(Frozen):
    """n rows (at least one), in one contiguous segment for each of p series."""

    series_indices: Ints  # (n,)
    starts: Ints  # (p,)
    ends: Ints  # (p,), inclusive
    unique_series: Ints  # (p,)

    @classmethod
    def from_sorted(cls, series: Ints) -> Segments:
        ends = np.append(np.flatnonzero(series[1:] != series[:-1]), len(series) - 1)
        return cls(series, np.append(0, ends[:-1] + 1), ends, series[ends])

    @property
    def sizes(self) -> Ints:
        return self.ends - self.starts + 1

    def compute_positions(self, state: Ints) -> Ints:
        """Return the number of earlier rows (n,) in each row's series."""
        offsets = np.repeat(state[self.unique_series] - self.starts, self.sizes)
        state[self.unique_series] += self.sizes
        return offsets + np.arange(len(self.series_indices))

    def shift_values(self, values: Floats, state: Floats) -> Floats:
        """Return the `values` (n, ...) of the previous row in each row's series."""
        shifted = np.empty_like(values)
        shifted[1:] = values[:-1]
        shifted[self.starts] = state[self.unique_series]
        state[self.unique_series] = values[self.ends]
        return shifted

    def shift_valid_values(self, values: Floats, state: Floats) -> Floats:
        """Forward-fill the NaNs of `values` (n, d), then apply `shift_values`."""
        if np.isnan(values).any():
            values, first_rows = values.copy(), values[self.starts]
            previous = state[self.unique_series]
            values[self.starts] = np.where(np.isnan(first_rows), previous, first_rows)
            source_rows = np.where(np.isnan(values), 0, np.arange(len(values))[:, None])
            source_rows[self.starts] = self.starts[:, None]
            values = np.take_along_axis(values, np.maximum.accumulate(source_rows), axis=0)
        return self.shift_values(values, state)

    def compute_valid_lags(self, values: Floats, states: Iterable[Floats]) -> list[Floats]:
        """Return the previous non-NaN `values` (n, d) at lags 1 to k, given a state for each."""
        lags, is_missing = [values], np.isnan(values)
        for state in states:
            lags.append(self.shift_valid_values(np.where(is_missing, np.nan, lags[-1]), state))
        return lags[1:]

    def compute_rolling_maximum(self, values: Floats, state: Floats) -> Floats:
        """Return the maximum (n,) of the k previous `values`. `state` is (s, k), k a power of 2."""
        k, segment_indices = state.shape[1], np.arange(len(self.unique_series))
        slots = np.arange(len(values)) + k * np.repeat(segment_indices + 1, self.sizes)
        padded = np.empty(len(values) + k * len(segment_indices))
        padded[slots] = values
        padded[slots[self.starts, None] + np.arange(-k, 0)] = state[self.unique_series]
        state[self.unique_series] = padded[slots[self.ends, None] + np.arange(1 - k, 1)]
        for power in range(k.bit_length() - 1):
            padded = np.fmax(padded[: -(1 << power)], padded[1 << power :])
        return padded[slots - k]

    def compute_run_lengths(self, mask: Bools, state: Ints) -> tuple[Ints, Ints, Ints]:
        """Return the row index, column index and run length of each true cell of `mask` (n, d)."""
        cells = np.flatnonzero(mask.T)
        columns, rows = np.divmod(cells, len(mask))
        series, ranks = self.series_indices[rows], np.arange(len(cells))
        segment = self.ends.searchsorted(rows)
        is_first, is_last = rows == self.starts[segment], rows == self.ends[segment]
        run_starts = np.maximum.accumulate(ranks * (is_first | (np.diff(cells, prepend=-2) != 1)))
        lengths = ranks - run_starts + 1 + is_first[run_starts] * state[series, columns]
        state[self.unique_series] = 0
        state[series[is_last], columns[is_last]] = lengths[is_last]
        return rows, columns, lengths


class SeriesIndex(Frozen):
    """A batch's rows, grouped by series. A row's index in `order` is its position."""

    order: Ints  # (n,): row indices, series by series, and otherwise in input order
    segments: Segments  # of the rows in `order`

    @classmethod
    def from_codes(cls, codes: Ints) -> SeriesIndex:
        order = argsort_groups(codes)
        return cls(order, Segments.from_sorted(codes[order]))

    def map_series(self, indices: Ints) -> SeriesIndex:
        """Replace each series' code by its entry in `indices`, which are distinct."""
        series, ends = indices[self.segments.series_indices], self.segments.ends
        return SeriesIndex(self.order, Segments(series, self.segments.starts, ends, series[ends]))

    def select_positions(self, position_mask: Bools) -> SeriesIndex:
        """Return the index of some of the rows (at least one)."""
        if position_mask.all():
            return self
        series = self.segments.series_indices[position_mask]
        return SeriesIndex(self.order[position_mask], Segments.from_sorted(series))
