"""Estimate column scales, and make covariances positive definite without an absolute ridge."""

import numpy as np

from anomcli.stats.arrays import Bools, Floats, Ints

_ROUNDING_ERROR = 1e-13  # Smaller relative differences come from arithmetic and printing.
_ZERO_COLUMN_STD = 1e-30  # An all-zero column has no scale, so any real value must be an outlier.
_MAD_TO_STD = 1.4826


def compute_noise_floor(mean: Floats) -> Floats:
    """Return the minimum σ (..., d) of columns with this `mean`: their rounding noise."""
    return np.where(mean == 0, _ZERO_COLUMN_STD, np.maximum(_ROUNDING_ERROR * np.abs(mean), 1e-150))


def _compute_constant_std(value: Floats) -> Floats:
    """Return σ (d,) for constant columns. It spans the 32- and 64-bit roundings of a decimal."""
    with np.errstate(over="ignore", invalid="ignore"):
        single = value.astype(np.float32)
        double = single.astype(str).astype(np.float64)
        is_decimal = ((value == single) | (value == double)) & (value != np.round(value))
        return np.maximum(compute_noise_floor(value), np.where(is_decimal, abs(double - single), 0))


def is_constant(mean: Floats, variance: Floats) -> Bools:
    """Return a mask (..., d) of the columns that vary by no more than rounding noise."""
    std = np.sqrt(variance)
    mask = (std <= 1e-7 * np.abs(mean)) | (std <= 2 * _ZERO_COLUMN_STD)
    if mask.any():
        mask[mask] = std[mask] <= 1.001 * _compute_constant_std(mean[mask])
    return mask


def get_variances(covariance: Floats) -> Floats:
    """Return a writable view of the diagonals (..., d) of `covariance` (..., d, d)."""
    return np.einsum("...ii->...i", covariance)


def compute_correlation(covariance: Floats) -> Floats:
    std = np.sqrt(get_variances(covariance))
    return covariance / std[..., :, None] / std[..., None, :]


def regularize_covariance(
    mean: Floats, covariance: Floats, shrinkage: Floats | float = 0.0
) -> Floats:
    """Make `covariance` (..., d, d) positive definite. A well-conditioned one is unchanged.

    Constant columns and null directions get the variance of rounding noise, so that deviations
    in them are still flagged. Every correlation is multiplied by 1 − `shrinkage` (...).
    """
    variance = get_variances(covariance).copy()
    constant_mask = is_constant(mean, variance)
    result = covariance * (1 - np.asarray(shrinkage, float))[..., None, None]
    if constant_mask.any():
        variance[constant_mask] = _compute_constant_std(mean[constant_mask]) ** 2
        result[constant_mask[..., None] | constant_mask[..., None, :]] = 0
    get_variances(result)[:] = variance
    if np.min(shrinkage) < 1e-6:
        directions, deficits = find_null_directions(result)
        if deficits.any():
            directions *= np.sqrt(variance)[..., None]
            result += (directions * deficits[..., None, :]) @ directions.swapaxes(-1, -2)
    return (result + result.swapaxes(-1, -2)) / 2


def find_null_directions(covariance: Floats, margin: float = 1.0) -> tuple[Floats, Floats]:
    """Return the correlation's null vectors (..., d, r) and their variance deficits (..., r).

    Matrices with fewer than r are padded with zeros. A `margin` above 1 also finds the directions
    that `regularize_covariance` has already corrected.
    """
    matrix = compute_correlation(covariance)
    get_variances(matrix)[:] -= margin * _ROUNDING_ERROR * max(covariance.shape[-1], 10)
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(matrix)
        r = (values < 0).sum(axis=-1).max()
        return (vectors * (values < 0)[..., None, :])[..., :r], np.maximum(-values[..., :r], 0)
    return matrix[..., :0], matrix[..., 0, :0]


def compute_rank(mean: Floats, covariance: Floats) -> Ints:
    """Return the rank (g,) that regularized covariances (g, d, d) had before regularization."""
    nullity = np.count_nonzero(find_null_directions(covariance, margin=2)[1], axis=-1)
    return (~is_constant(mean, get_variances(covariance))).sum(axis=-1) - nullity


def estimate_shrinkage(mean: Floats, covariance: Floats, row_counts: Floats) -> Floats:
    """Return the oracle approximating shrinkage (g,) of Chen et al., or 0 if `row_counts` > d."""
    is_varying = ~is_constant(mean, get_variances(covariance))
    d = is_varying.sum(axis=-1)
    if not (needs_shrinkage := (row_counts <= d) & (d > 1)).any():
        return np.zeros(len(d))
    std = np.where(is_varying, np.sqrt(get_variances(covariance)), np.inf)
    squared_norm = np.square(covariance / std[:, :, None] / std[:, None, :]).sum(axis=(1, 2))
    shrinkage = (squared_norm + d**2) / np.maximum(row_counts * (squared_norm - d), _ROUNDING_ERROR)
    return np.where(needs_shrinkage, np.minimum(shrinkage, 1), 0)


def compute_median_and_scale(x: Floats) -> tuple[Floats, Floats, Bools]:
    """Return each column's median, its robust σ, and whether most of its values are tied (d,).

    A tied column takes its scale from the values that differ. A constant or empty one gets 0.
    """
    d = x.shape[1]
    median, scale, is_tied = np.zeros(d), np.zeros(d), np.zeros(d, dtype=bool)
    for j, column in enumerate(x.T):
        values = column[~np.isnan(column)]
        if not len(values):
            continue
        median[j] = np.median(values)
        deviations = np.abs(values - median[j])
        nonzero = deviations[deviations > compute_noise_floor(median[j : j + 1])]
        is_tied[j] = 2 * len(nonzero) <= len(values)
        if len(nonzero):
            scale[j] = np.median(nonzero) if is_tied[j] else _MAD_TO_STD * np.median(deviations)
    return median, scale, is_tied
