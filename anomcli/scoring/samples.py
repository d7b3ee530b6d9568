"""Arrays of samples, and their comparison. A sample is a row's series, time and values."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from anomcli.frozen import Frozen
from anomcli.stats.arrays import Bools, Floats, Ints, argsort_groups
from anomcli.stats.series import Segments

_MAX_REVISIONS = 8
"""The most stored samples of one series and time that are compared with a new one."""


class SampleMatch(Frozen):
    """How n incoming samples relate to stored ones."""

    is_duplicate: Bools  # (n,): a stored sample has each of its values
    is_revision: Bools  # (n,): it changes or completes a stored sample
    reported_cells: Bools  # (n, d): the cells that equal those of a flagged, stored sample


class SampleArrays(Frozen):
    series_indices: Ints  # (n,)
    timestamps: Floats  # (n,), in seconds
    values: Floats  # (n, d); NaN for an empty cell

    def __len__(self) -> int:
        return len(self.timestamps)

    def take_rows(self, index: Ints | Bools) -> SampleArrays:
        return SampleArrays(self.series_indices[index], self.timestamps[index], self.values[index])

    @classmethod
    def concatenate(cls, parts: Sequence[SampleArrays]) -> Self:
        return cls(
            np.concatenate([part.series_indices for part in parts]),
            np.concatenate([part.timestamps for part in parts]),
            np.concatenate([part.values for part in parts]),
        )

    @cached_property
    def sort_keys(self) -> np.ndarray:
        """Series and time as complex numbers (n,), which NumPy orders by the real part first."""
        return self.series_indices + 1j * self.timestamps

    @cached_property
    def hashes(self) -> np.ndarray:
        """A 64-bit hash (n,) of each sample."""
        hashes = np.zeros(len(self), np.uint64)
        for column in (self.series_indices, self.timestamps, *self.values.T):
            # NaN and zero each have several bit patterns.
            hashes ^= np.where(np.isnan(column), np.nan, column + 0.0).view(np.uint64)
            for multiplier in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
                hashes ^= hashes >> np.uint64(33)
                hashes *= np.uint64(multiplier)
        return hashes

    def compute_order(self) -> Ints:
        """Return the indices that sort the samples by series and then time, stably."""
        order = argsort_groups(self.series_indices)
        keys = self.sort_keys[order]
        return order[np.argsort(keys, kind="stable")] if (keys[1:] < keys[:-1]).any() else order

    def find_previous_values(
        self, start: int, columns: list[int], lag_count: int
    ) -> tuple[Floats, Floats]:
        """Return the preceding values and times (lag_count, r, c) of `columns`, latest first.

        They are those of the r rows from `start`. A revision replaces the value that it revises.
        """
        order = self.compute_order()
        segments, keys = Segments.from_sorted(self.series_indices[order]), self.sort_keys[order]
        values = self.values[order][:, columns]
        values[:-1][(keys[:-1] == keys[1:])[:, None] & ~np.isnan(values[1:])] = np.nan
        timestamps = np.where(np.isnan(values), np.nan, self.timestamps[order, None])
        first_at_time = keys.searchsorted(self.sort_keys[start:])
        shape = (lag_count, segments.unique_series[-1] + 1, len(columns))
        value_lags, time_lags = (
            np.array(segments.compute_valid_lags(array, np.full(shape, np.nan)))[:, first_at_time]
            for array in (values, timestamps)
        )
        return value_lags, time_lags


class SampleMatcher:
    """Matches one input against stored samples, which are sorted by series and time.

    A stored sample matches one identical row of the input. Rows that share a time, as in the
    repeated hour when DST ends, therefore stay distinct.
    """

    def __init__(self, stored: SampleArrays, is_flagged: Bools) -> None:
        self._stored, self._is_flagged = stored, is_flagged
        self._hash_order = np.argsort(stored.hashes, kind="stable")
        self._sorted_hashes = stored.hashes[self._hash_order]
        self._match_counts = np.zeros(len(stored) + 1, np.intp)  # by first index of each hash
        self._is_unmatched = np.ones(len(stored), bool)

    def match_samples(self, samples: SampleArrays) -> SampleMatch:
        is_duplicate = self._match_identical(samples.hashes)
        is_revision = np.zeros(len(samples), bool)
        reported_cells = np.zeros(samples.values.shape, bool)
        unmatched = np.flatnonzero(~is_duplicate)
        starts, stops = (
            self._stored.sort_keys.searchsorted(samples.sort_keys[unmatched], side)
            for side in ("left", "right")
        )
        for offset in range(1, min((stops - starts).max(initial=0), _MAX_REVISIONS) + 1):
            indices = np.maximum(stops - offset, 0)
            is_candidate = (stops - offset >= starts) & self._is_unmatched[indices]
            candidates, indices = unmatched[is_candidate], indices[is_candidate]
            values = samples.values[candidates]
            is_equal = values == self._stored.values[indices]
            is_duplicate[candidates] |= (is_equal | np.isnan(values)).all(axis=1)
            is_revision[candidates] = True
            reported_cells[candidates] |= is_equal & self._is_flagged[indices, None]
        is_duplicate |= is_revision & (reported_cells | np.isnan(samples.values)).all(axis=1)
        return SampleMatch(is_duplicate, is_revision, reported_cells)

    def _match_identical(self, hashes: np.ndarray) -> Bools:
        """Pair the k-th row that has a hash with the k-th stored sample that has it."""
        order = np.argsort(hashes, kind="stable")
        hashes = hashes[order]
        starts, stops = (self._sorted_hashes.searchsorted(hashes, s) for s in ("left", "right"))
        occurrences = np.arange(len(hashes)) - hashes.searchsorted(hashes)
        indices = starts + self._match_counts[starts] + occurrences
        is_matched = indices < stops
        np.add.at(self._match_counts, starts[is_matched], 1)
        self._is_unmatched[self._hash_order[indices[is_matched]]] = False
        is_duplicate = np.empty(len(hashes), bool)
        is_duplicate[order] = is_matched
        return is_duplicate
