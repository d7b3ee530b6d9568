"""Estimate a threshold from a false-alarm rate, by extrapolating the tail of held-out scores."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from anomcli.stats.arrays import Bools, Floats, Ints
from anomcli.stats.sampling import compute_relative_positions, interpolate_quantiles

FOLD_COUNT = 10
MIN_TAIL_ROWS = 20  # Enough for the tail's median to ignore a few outliers.
_TIME_BIN_COUNT = 30
_MAX_BURST_BINS = 3  # Low scores in more time bins than this are recurring behaviour.


def assign_time_folds(groups: Ints, fold_count: int = FOLD_COUNT) -> Ints:
    """Return each row's fold (n,). Folds are contiguous within a group, so they expose drift."""
    return (compute_relative_positions(groups) * fold_count).astype(np.intp)


def score_held_out(folds: Ints, score_fold: Callable[[int, Ints], Floats]) -> Floats:
    """Return each row's score (n,) from `score_fold(fold, rows)`, or NaN where `folds` is -1."""
    scores = np.full(len(folds), np.nan)
    for fold in np.flatnonzero(np.bincount(folds + 1)[1:]).tolist():
        rows = np.flatnonzero(folds == fold)
        scores[rows] = score_fold(fold, rows)
    return scores


def estimate_threshold(scores: Floats, rate: float, predicted: float = np.inf) -> float:
    """Return the score that new rows fall below at `rate`, from held-out `scores` in time order.

    The theoretical threshold `predicted` is returned unless `scores` clearly need a lower one.
    """
    scores = scores[~np.isnan(scores)]
    if len(scores) < MIN_TAIL_ROWS:
        return predicted if predicted < np.inf else float(2 * scores.min() - scores.max())
    is_low = scores <= np.sort(scores)[len(scores) // 10]
    # Smoothed rows score low in runs, which reduces the effective sample size.
    run_length = is_low.sum() / (np.count_nonzero(is_low[1:] > is_low[:-1]) + is_low[0])
    scores = np.sort(scores[~find_bursts(scores)])
    n = len(scores)
    k = max(int(rate * n), min(int(MIN_TAIL_ROWS * np.sqrt(run_length)), n // 3))
    scale = (scores[k] - interpolate_quantiles(scores[:k], 0.5)[0]) / np.log(2)
    log_ratio = np.log((k + 1) / (n + 1) / rate)
    estimate, standard_error = scores[k] - scale * log_ratio, scale / np.sqrt(k)
    threshold = estimate - 2 * standard_error * max(log_ratio, 0)  # Err toward fewer alarms.
    if predicted < np.inf and run_length < 1.5:  # The theory assumes independent rows.
        expected_count, flagged_count = rate * n, np.count_nonzero(scores < predicted)
        if expected_count >= 0.5 and flagged_count <= expected_count + np.sqrt(expected_count):
            return predicted
        # Depart from `predicted` continuously, and only beyond one standard error.
        excess = predicted - estimate - standard_error * np.hypot(1, log_ratio)
        threshold = max(threshold, predicted - 4 * excess)
    if threshold >= predicted:
        return predicted
    # Many rows may tie at the threshold. A margin keeps rounding errors from flagging them.
    return float(threshold - max(0.01 * (scores[n // 2] - threshold), 1e-9 * abs(threshold)))


def find_bursts(scores: Floats) -> Bools:
    """Return a mask (n,) of the `scores` that cluster in time, far below the recurring minimum."""
    bins = np.arange(len(scores)) * _TIME_BIN_COUNT // len(scores)
    bin_minima = np.minimum.reduceat(scores, np.flatnonzero(np.diff(bins, prepend=-1)))
    recurring_min = np.sort(bin_minima)[: _MAX_BURST_BINS + 1][-1]
    is_outlier = scores < recurring_min - 2 * (np.sort(scores)[len(scores) // 2] - recurring_min)
    return is_outlier & (np.bincount(bins, is_outlier)[bins] > 1)


@lru_cache(maxsize=4096)
def compute_distance_quantile(rate: float, d: int, n: float, shrinkage: float = 0.0) -> float:
    """Return the squared distance that a new Gaussian row exceeds with probability `rate`.

    It is an F quantile, because μ and Σ were estimated from `n` rows.
    """
    d = max(d, 1)
    if shrinkage == 0:
        dof = max(n - d, 1)  # degrees of freedom
        scale = (n + 1) / dof
    else:
        # Approximate a sum of d squared t variables by an F variable with the same mean and
        # similar tails. Partial shrinkage inflates a distance by at most 1 / shrinkage.
        t_dof = max(n - 1, 1)
        dof = d * (t_dof - 4) + 4 if t_dof > 4 else t_dof
        mean_ratio = t_dof / (t_dof - 2) * (dof - 2) / dof if t_dof > 4 else 1
        scale = (n + 1) / t_dof * mean_ratio / shrinkage
    return scale * dof * _compute_beta_prime_quantile(rate, d / 2, dof / 2)


def _compute_beta_prime_quantile(rate: float, a: float, b: float) -> float:
    """Return the value exceeded with probability `rate`, by quadrature: SciPy imports slowly."""
    grid, step = np.linspace(7, -4, 2_000, retstep=True)
    log_x = np.log(a / b) + np.sqrt(1 / a + 1 / b) * np.sinh([grid, grid + step / 2])
    log_masses = a * log_x[0] - (a + b) * np.logaddexp(0, log_x[0]) + np.log(np.cosh(grid))
    log_tails = np.logaddexp.accumulate(log_masses)
    return float(np.exp(min(np.interp(np.log(rate), log_tails - log_tails[-1], log_x[1]), 230)))
