"""Exponentially weighted means of many series at once, with state carried between batches."""

import numpy as np

from anomcli.limits import MAX_VALUE
from anomcli.stats.arrays import Floats, Ints
from anomcli.stats.threshold import assign_time_folds

_TILE_ROWS = 16
_TIME_BIN_COUNT = 8
_MIN_BIN_ROWS = 12
_DRIFT_FACTOR = 3
_MIN_DEGREES_OF_FREEDOM = 8


def create_state(series_count: int, d: int) -> dict[str, Floats]:
    """Return the state of new series, which is all zeros. The keys are part of the file format."""
    return {name: np.zeros((series_count, d)) for name in ("sums", "weights", "squared_weights")}


def compute_exponential_means(
    values: Floats, series: Ints, state: dict[str, Floats], half_life: float
) -> tuple[Floats, Floats]:
    """Return each row's running mean (n, d), and the ratio (n, d) of its σ to the steady-state σ.

    Rows are grouped by `series` (n,), which indexes `state`, and in time order. `state` is updated
    in place. `half_life` is in rows. Both results are NaN at a missing value.
    """
    decay = 0.5 ** (1 / half_life)
    missing_mask = np.isnan(values)
    values = np.where(missing_mask, 0, values.clip(-MAX_VALUE, MAX_VALUE))
    row_weights = 1.0 - missing_mask
    sums = compute_decayed_sums(values, series, state["sums"], decay)
    weights = compute_decayed_sums(row_weights, series, state["weights"], decay)
    squares = compute_decayed_sums(row_weights, series, state["squared_weights"], decay**2)
    weights[missing_mask] = np.nan
    return sums / weights, np.sqrt(squares * (1 + decay) / (1 - decay)) / weights


def compute_required_row_count(d: int, half_life: float) -> float:
    """Return the row count from which running means determine their own covariance (d, d)."""
    squared_decay = 0.25 ** (1 / half_life)
    return (d + _MIN_DEGREES_OF_FREEDOM) * (1 + squared_decay) / (1 - squared_decay)


def compute_min_covariance_ratios(
    row_counts: Floats, autocorrelations: Floats, half_life: float
) -> Floats:
    """Return lower bounds (g, d, d) on a running mean's covariance, as multiples of a row's.

    Running means overlap, so a short series has few independent ones. They understate the
    covariance, and held-out folds do not reveal it, as they overlap the other folds too. The bound
    is the value for an AR(1) process, and it decays once the effective sample size is sufficient.
    """
    decay, row_counts = 0.5 ** (1 / half_life), np.maximum(row_counts, 1)
    required_count = compute_required_row_count(len(autocorrelations), half_life)
    weights = np.minimum(required_count / row_counts, 1)
    ratios = (1 - decay) / (1 + decay) + 1 / row_counts  # The baseline's mean has an error too.
    inflation = np.sqrt((1 + decay * autocorrelations) / (1 - decay * autocorrelations))
    return (weights * ratios)[:, None, None] * np.outer(inflation, inflation)


def estimate_autocorrelations(x: Floats, groups: Ints, means: Floats) -> Floats:
    """Return the lag-1 autocorrelation (d,) within groups with `means` (g, d), clipped to 0..1."""
    order = np.argsort(groups, kind="stable")
    offsets, groups = np.nan_to_num(x - means[groups])[order], groups[order]
    products = (offsets[1:] * offsets[:-1])[groups[1:] == groups[:-1]]
    return (products.sum(axis=0) / np.maximum(np.square(offsets).sum(axis=0), 1e-300)).clip(0, 1)


def estimate_drift_variance(x: Floats, groups: Ints, group_count: int) -> Floats:
    """Return the variance (g, d) to add to columns whose mean was not stationary in training.

    It grows with the fraction of a column's variance that lies between time bins. That is near 0
    for noise, and for a cycle that repeats many times.
    """
    is_present = ~np.isnan(x)
    bins = groups * _TIME_BIN_COUNT + assign_time_folds(groups, _TIME_BIN_COUNT)

    def compute_means(values: Floats, indices: Ints = groups, size: int = group_count) -> Floats:
        sums, counts = np.zeros((2, size, x.shape[1]))
        np.add.at(sums, indices, np.where(is_present, values, 0))
        np.add.at(counts, indices, is_present)
        return sums / np.maximum(counts, 1)

    centred = x - compute_means(x)[groups]
    bin_means = compute_means(centred, bins, group_count * _TIME_BIN_COUNT)[bins]
    between, total = compute_means(bin_means**2), compute_means(centred**2)
    fraction = np.minimum(between / np.maximum(total, 1e-300), 0.99)
    has_enough_rows = np.bincount(groups, minlength=group_count) >= _TIME_BIN_COUNT * _MIN_BIN_ROWS
    return _DRIFT_FACTOR * between * fraction / (1 - fraction) * has_enough_rows[:, None]


def compute_decayed_sums(values: Floats, series: Ints, last_sums: Floats, decay: float) -> Floats:
    """Return sum = `decay` × previous sum + value (n, d) per series. Update `last_sums` in place.

    Each tile of rows is one matrix product. The tiles' last sums obey the same recurrence.
    """
    n, d = values.shape
    if n == 0:
        return np.zeros((0, d))
    starts = np.flatnonzero(np.diff(series, prepend=-1))
    unique_series, counts = series[starts], np.diff(starts, append=n)
    tile_size = min(_TILE_ROWS, int(counts.max()))
    tile_counts = -(-counts // tile_size)
    first_tiles = np.cumsum(tile_counts) - tile_counts
    slots = np.arange(n) + np.repeat(first_tiles * tile_size - starts, counts)
    tiles = np.zeros((tile_counts.sum(), tile_size, d))
    tiles.reshape(-1, d)[slots] = values
    tiles[first_tiles, 0] += decay * last_sums[unique_series]

    kernel = build_decay_matrix(decay, tile_size)
    if len(tiles) > len(starts):
        tile_series = np.repeat(np.arange(len(starts)), tile_counts)
        zeros = np.zeros((len(starts), d))
        tile_sums = compute_decayed_sums(kernel[-1] @ tiles, tile_series, zeros, decay**tile_size)
        tile_sums[first_tiles - 1] = 0
        tiles[1:, 0] += decay * tile_sums[:-1]
    sums = (kernel @ tiles).reshape(-1, d).take(slots, axis=0)
    last_sums[unique_series] = sums[starts + counts - 1]
    return sums


def build_decay_matrix(decay: float, size: int) -> Floats:
    """Return the matrix (size, size) that maps consecutive values to their decayed sums."""
    lags = np.subtract.outer(np.arange(size), np.arange(size))
    return np.tril(decay ** np.abs(lags))
