"""Separate inliers from gross outliers.

Concentration steps find a core of rows, as in the minimum covariance determinant. Reweighting then
readmits every row that no gap in the distances separates from the rest. A heavy tail has no gap,
so on clean data nearly all rows are inliers and the estimate is the ordinary one.
"""

import numpy as np

from anomcli.stats.arrays import Bools, Floats
from anomcli.stats.covariance import (
    compute_median_and_scale,
    compute_noise_floor,
    estimate_shrinkage,
    regularize_covariance,
)
from anomcli.stats.gaussian import Gaussians
from anomcli.stats.missing_values import compute_expected_moments
from anomcli.stats.sampling import subsample_rows
from anomcli.stats.threshold import compute_distance_quantile

_CORE_FRACTION = 0.75
_MAX_TRIM_RATE = 1e-4
_MAX_OUTLIER_FRACTION = 0.22  # A fifth, plus sampling error. A larger cluster is a normal mode.
_MAX_SAMPLE_ROWS = 5_000
_MAX_STEPS = 30
_MAX_GAP_RATIO = 0.15  # rows inside a gap, per row beyond it


def find_inliers(x: Floats, false_alarm_rate: float) -> Bools:
    """Return a mask (n,) of inliers. Clean rows are excluded far below `false_alarm_rate`."""
    if len(x) < 4:
        return np.ones(len(x), dtype=bool)
    sample = subsample_rows(x, max(_MAX_SAMPLE_ROWS, 3 * x.shape[1]))
    median, scale, is_tied = compute_median_and_scale(sample)
    for column in np.flatnonzero(is_tied & (scale > 0)):
        scale[column] = _compute_tied_scale(sample[:, column], median[column])
    # A core may hold only a column's tied value, or lie on a plane that other normal rows narrowly
    # miss, as with principal components. The ridge keeps those rows inliers.
    ridge = np.diag(np.where(is_tied, 1, 1e-3) * scale**2)
    diagonal = Gaussians(median[None], regularize_covariance(median, np.diag(scale**2))[None])
    starts = diagonal, _refit_gaussian(diagonal, sample, ridge)[0]
    cores = [_find_core(start, sample, ridge) for start in starts]
    gaussian, shrinkage = max(cores, key=lambda core: _score_core(core[0], sample))

    rate, d = min(_MAX_TRIM_RATE, false_alarm_rate / 10), int(np.count_nonzero(scale))
    inlier_mask, row_count = np.zeros(len(x), dtype=bool), round(_CORE_FRACTION * len(sample))
    for _ in range(_MAX_STEPS):
        distances = gaussian.compute_squared_distances(0, x)
        limit = max(compute_distance_quantile(rate, d, row_count, shrinkage), _find_gap(distances))
        previous_mask, inlier_mask = inlier_mask, distances <= limit
        if np.count_nonzero(inlier_mask != previous_mask) <= len(x) // 5_000:
            break
        row_count = int(inlier_mask.sum())
        gaussian, shrinkage = _refit_gaussian(gaussian, x[inlier_mask], ridge)
    return inlier_mask


def _score_core(gaussian: Gaussians, x: Floats) -> tuple[int, float]:
    """Rank by outliers exposed, then by tightness: the tightest core may be an outlier cluster."""
    distances = gaussian.compute_squared_distances(0, x)
    return int(20 * np.mean(distances > _find_gap(distances))), gaussian.log_peaks[0].round(6)


def _find_gap(squared_distances: Floats) -> float:
    """Return the squared distance at which the first gap starts.

    Even a Cauchy tail has as many rows within twice a distance as beyond. A gap has far fewer.
    """
    distances = np.sqrt(np.sort(squared_distances))
    n, median = len(distances), distances[len(distances) // 2]
    starts = np.arange(int((1 - _MAX_OUTLIER_FRACTION) * n) - 1, n)
    ends = np.searchsorted(distances, median + 2 * (distances[starts] - median), side="right")
    ratios = (ends - starts - 1) / np.maximum(n - ends, 1e-9)
    first = np.argmax(is_gap := ratios <= _MAX_GAP_RATIO)
    stop = first + np.argmin(np.append(is_gap[first:], False))
    return float(distances[starts[first + ratios[first:stop].argmin()]] ** 2 * (1 + 1e-9))


def _compute_tied_scale(values: Floats, tied_value: float) -> float:
    """Return the median nonzero deviation from `tied_value`, ignoring gross ones.

    For the error counts 0, 0, 1, 0, 480, 520 it is 1. Without the 1, it is 0.
    """
    deviations = np.abs(values[~np.isnan(values)] - tied_value)
    is_nonzero = deviations > compute_noise_floor(np.array(tied_value))
    levels = np.append(0, np.unique(deviations[is_nonzero]))
    if len(levels) == 2:  # A flag's scale is its step, unless it was set for one contiguous run.
        rows = np.flatnonzero(is_nonzero)
        return 0.0 if 2 < len(rows) == rows[-1] - rows[0] + 1 else levels[1]
    spans = levels[np.minimum(np.arange(len(levels) - 1) + 6, len(levels) - 1)] - levels[1:]
    is_gross = np.diff(levels) > np.maximum(3 * spans, 9 * levels[:-1])
    inliers = deviations[is_nonzero & (deviations < levels[1:][is_gross].min(initial=np.inf))]
    return float(np.median(inliers)) if len(inliers) else 0.0


def _find_core(gaussian: Gaussians, x: Floats, ridge: Floats) -> tuple[Gaussians, float]:
    """Refit to the nearest rows until the determinant converges. Also return the shrinkage."""
    peak = -np.inf
    for _ in range(_MAX_STEPS):
        distances = gaussian.compute_squared_distances(0, x)
        core_mask = distances <= np.quantile(distances, _CORE_FRACTION) * (1 + 1e-9)
        gaussian, shrinkage = _refit_gaussian(gaussian, x[core_mask], ridge)
        previous_peak, peak = peak, gaussian.log_peaks[0]
        if abs(peak - previous_peak) < 1e-3 * x.shape[1]:
            break
    return gaussian, shrinkage


def _refit_gaussian(gaussian: Gaussians, x: Floats, ridge: Floats) -> tuple[Gaussians, float]:
    moments = compute_expected_moments(gaussian, 0, x)
    means, covariances = moments.means, moments.covariances + ridge
    # With few rows per column and no shrinkage, every row outside the core would seem distant.
    shrinkage = estimate_shrinkage(means, covariances, np.array(len(x) / 2))[0]
    return Gaussians(means, regularize_covariance(means, covariances, shrinkage)), shrinkage
