"""Histograms and diagnostics of each column's distribution."""

import re
from collections.abc import Iterator

import numpy as np

from anomcli.frozen import Frozen
from anomcli.limits import MAX_VALUE
from anomcli.stats.arrays import Floats, Ints
from anomcli.stats.sampling import interpolate_quantiles, subsample_rows

BIN_COUNT = 24
MAX_PROFILE_ROWS = 20_000
_MAX_DIAGNOSTIC_COLUMNS = 200
_MIN_ZERO_FRACTION = 0.3  # of a zero-inflated column


class Profile(Frozen):
    skew: float
    low: float
    high: float
    fractions: Floats  # (BIN_COUNT,): of the valid values, in equal bins from `low` to `high`


def compute_profiles(x: Floats) -> tuple[Profile, ...]:
    columns = subsample_rows(x, MAX_PROFILE_ROWS).T.copy()
    return tuple(_compute_profile(_drop_invalid(column)) for column in columns)


def compute_histogram_range(values: Floats) -> tuple[float, float]:
    """Return the range of `values` (n,) without extreme outliers."""
    values, n = np.sort(values), len(values)
    low, high = (values[max(round(fraction * n) - 1, 0)] for fraction in (0.01, 0.99))
    q1, q3 = interpolate_quantiles(values, 0.25, 0.75)
    if (fence := 15 * (q3 - q1)) > 0:
        low, high = max(low, q1 - fence), min(high, q3 + fence)
    margin = (high - low) / 2 or np.inf
    inliers = values[(values >= low - margin) & (values <= high + margin)]
    return float(inliers.min()), float(inliers.max())


def find_non_gaussian_columns(x: Floats) -> dict[str, int]:
    """Map "zeros", "modes", "skew" and "outliers" to the first column of `x` that has each."""
    columns: dict[str, int] = {}
    for column, values in enumerate(_iter_sorted_samples(x)):
        if len(values) < 100 or np.count_nonzero(np.diff(values)) < 19:
            continue
        if np.mean(values == 0) >= _MIN_ZERO_FRACTION:  # A count, which no outlier distorts.
            columns.setdefault("zeros", column)
        low, q1, median, q3, high = interpolate_quantiles(values, 0.025, 0.25, 0.5, 0.75, 0.975)
        # Winsorized, so that a few anomalies do not affect the shape.
        skew, kurtosis = _compute_skew_and_kurtosis(values.clip(low, high))
        scale = (q3 - q1) / 1.349
        # With a milder skew, a Gaussian may still extend far beyond the end of the short tail.
        short_tail = values.mean() - values[0] if skew > 0 else values[-1] - values.mean()
        if kurtosis - skew**2 < 1.5:  # 1 for two points, 1.8 for a uniform distribution.
            columns.setdefault("modes", column)
        elif abs(skew) > (0.6 if short_tail < 2 * values.std() else 1):
            columns.setdefault("skew", column)
        elif values.std() > 1.25 * scale > 0 and abs(values - median).max() > 8 * scale:
            columns.setdefault("outliers", column)
    return columns


def find_sentinel_value(x: Floats) -> tuple[float, int] | None:
    """Return a repeated, isolated extreme such as -200 or 9999, and the index of its column."""
    for column, values in enumerate(_iter_sorted_samples(x)):
        for value in values[:: max(len(values) - 1, 1)]:
            others = values[values != value]
            if len(values) - len(others) < 3 or np.count_nonzero(np.diff(others)) < 10:
                continue
            q1, q3 = interpolate_quantiles(others, 0.25, 0.75)
            distance = abs(others - value).min()
            is_isolated = distance > 3 * (q3 - q1) or (distance > 1 and value < 0 <= others[0])
            is_typical = value < 0 or re.fullmatch(r"99+(\.9+)?|255|32767|65535", f"{value:.9g}")
            if is_isolated and is_typical:
                return float(value), column
    return None


def compute_within_variance(x: Floats, codes: Ints) -> Floats:
    """Return the variance (d,) of `x` within the categories `codes` (n,); inf if too many."""
    variances = np.full(x.shape[1], np.inf)
    for j, column in enumerate(x.T[:_MAX_DIAGNOSTIC_COLUMNS]):
        is_finite = np.isfinite(column)
        values, groups = column[is_finite], codes[is_finite] - codes.min(initial=0)
        counts = np.bincount(groups)
        group_count = int(np.count_nonzero(counts))
        if group_count > 1 and len(values) >= max(30, 5 * group_count):
            means = np.bincount(groups, values) / np.maximum(counts, 1)
            variances[j] = np.square(values - means[groups]).sum() / (len(values) - group_count)
    return variances


def measure_drift(x: Floats, groups: Ints) -> Floats:
    """Return the shift (d,) of each column's median from the first third of the rows to the last.

    It is in units of σ within a third, and is the median over a sample of the groups.
    """
    drifts = []
    for group in subsample_rows(np.flatnonzero(np.bincount(groups) >= 90), 15):
        rows = subsample_rows(np.flatnonzero(groups == group), 600)
        thirds = x[rows[len(rows) % 3 :]].reshape(3, -1, x.shape[1])
        thirds = np.where(np.isnan(thirds).all(axis=1).any(axis=0), 0, thirds)
        first, _, last = _compute_upper_medians(thirds.swapaxes(0, 1))
        std = np.sqrt(np.nanvar(thirds, axis=1).mean(axis=0))
        drifts.append(abs(last - first) / np.maximum(std, 1e-3 * abs(last - first) + 1e-300))
    return _compute_upper_medians(np.array(drifts)) if drifts else np.zeros(x.shape[1])


def _compute_upper_medians(x: Floats) -> Floats:
    """Reduce along the first axis, ignoring NaN."""
    indices = np.count_nonzero(~np.isnan(x), axis=0, keepdims=True) // 2
    return np.take_along_axis(np.sort(x, axis=0), indices, axis=0)[0]


def _iter_sorted_samples(x: Floats) -> Iterator[Floats]:
    for column in subsample_rows(x[:, :_MAX_DIAGNOSTIC_COLUMNS], 2_000).T:
        yield np.sort(_drop_invalid(column))


def _drop_invalid(values: Floats) -> Floats:
    return values[np.abs(values) < MAX_VALUE]


def _compute_profile(values: Floats) -> Profile:
    if not len(values):
        return Profile(0.0, 0.0, 0.0, np.zeros(BIN_COUNT))
    low, high = compute_histogram_range(values)
    inliers = values[(values >= low) & (values <= high)]
    positions = (inliers - low) / (high - low) if high > low else np.full(len(inliers), 0.5)
    bins = np.minimum(positions * BIN_COUNT, BIN_COUNT - 1).astype(int)
    fractions = np.bincount(bins, minlength=BIN_COUNT) / len(values)
    return Profile(round(_compute_skew_and_kurtosis(values)[0], 3), low, high, fractions.round(4))


def _compute_skew_and_kurtosis(values: Floats) -> tuple[float, float]:
    offsets = values - values[0]
    if not (std := offsets.std()):
        return 0.0, 3.0
    z = (offsets - offsets.mean()) / std
    squares = z * z
    return float(np.mean(squares * z)), float(np.mean(squares * squares))
