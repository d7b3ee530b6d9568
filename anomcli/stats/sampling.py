"""Bounded, reproducible samples of rows, and order statistics."""

import numpy as np

from anomcli.stats.arrays import Bools, Floats, Ints, argsort_groups, split_by_group

_MAX_ROWS = 200_000
_MAX_CELLS = 2_500_000


def compute_sample_size(d: int) -> int:
    return min(_MAX_ROWS, max(_MAX_CELLS // d, 3 * d))


class ReservoirSampler:
    """Keeps each group's rows with the smallest random keys. Small groups keep all their rows."""

    def __init__(self, d: int, max_rows: int) -> None:
        self._max_rows = max_rows
        self._rng: np.random.Generator | None = None  # No keys are drawn while all rows fit.
        capacity = max_rows + max_rows // 2 + 1
        self._x = np.empty((capacity, d))
        self._groups = np.empty(capacity, np.intp)
        self._keys = np.zeros(capacity)
        self._row_count = 0
        self._key_limits = np.ones(1)  # (g,)

    def add_rows(self, x: Floats, groups: Ints) -> None:
        if (new_group_count := int(groups.max(initial=0)) + 1 - len(self._key_limits)) > 0:
            self._key_limits = np.append(self._key_limits, np.ones(new_group_count))
        if self._rng is None and self._row_count + len(x) > self._max_rows:
            self._rng = np.random.default_rng(0)
            self._keys[: self._row_count] = self._rng.random(self._row_count)
        keys = self._rng.random(len(x)) if self._rng else np.zeros(len(x))
        pending = np.flatnonzero(keys < self._key_limits[groups])
        while len(pending):
            rows, pending = np.split(pending, [len(self._x) - self._row_count])
            slots = slice(self._row_count, self._row_count + len(rows))
            self._x[slots], self._groups[slots] = x[rows], groups[rows]
            self._keys[slots] = keys[rows]
            self._row_count += len(rows)
            if self._row_count == len(self._x):
                self._drop_excess_rows()
                pending = pending[keys[pending] < self._key_limits[groups[pending]]]

    def get_sample(self) -> tuple[Floats, Ints, Bools]:
        """Return the rows (n, d) in input order, their groups, and a mask of a uniform sample."""
        if self._row_count > self._max_rows:
            self._drop_excess_rows()
        rows = slice(self._row_count)
        return self._x[rows], self._groups[rows], self._keys[rows] < self._key_limits.min()

    def _drop_excess_rows(self) -> None:
        groups, keys = self._groups[: self._row_count], self._keys[: self._row_count]
        group_rows = split_by_group(groups, len(self._key_limits))
        quota = _compute_quota(np.array([len(rows) for rows in group_rows]), self._max_rows)
        for group, rows in enumerate(group_rows):
            if len(rows) > quota:
                self._key_limits[group] = np.partition(keys[rows], quota)[quota]
        selected = np.flatnonzero(keys < self._key_limits[groups])
        self._row_count = len(selected)
        for array in (self._x, self._groups, self._keys):
            array[: self._row_count] = array[selected]


def _compute_quota(row_counts: Ints, max_total: int) -> int:
    """Return the largest cap on `row_counts` (g,) that limits their sum to `max_total`."""
    row_counts = np.sort(row_counts)
    smaller_totals = np.cumsum(row_counts) - row_counts
    return int(((max_total - smaller_totals) // np.arange(len(row_counts), 0, -1)).max())


def subsample_rows(x: np.ndarray, max_rows: int) -> np.ndarray:
    """Return at most `max_rows` rows of `x`, in order, drawn with a fixed seed."""
    if len(x) <= max_rows:
        return x
    return x[np.sort(np.random.default_rng(0).choice(len(x), max_rows, replace=False))]


def compute_relative_positions(groups: Ints) -> Floats:
    """Return each row's position (n,) among the rows of its group, between 0 and 1."""
    counts, n = np.bincount(groups), len(groups)
    if len(counts) <= 1:
        return (np.arange(n) + 0.5) / n
    ranks = np.empty(n)
    ranks[argsort_groups(groups)] = np.arange(n) - np.repeat(np.cumsum(counts) - counts, counts)
    return (ranks + 0.5) / counts[groups]


def interleave_groups(groups: Ints, tie_breakers: Floats) -> Ints:
    """Return a row order (n,) by relative position, independent of how groups were interleaved."""
    return np.lexsort((tie_breakers, compute_relative_positions(groups)))


def interpolate_quantiles(sorted_values: Floats, *fractions: float) -> Floats:
    """Return quantiles. `np.quantile` is too slow to call for a thousand columns."""
    n = len(sorted_values)
    return np.interp(np.multiply(fractions, n - 1), np.arange(n), sorted_values)
