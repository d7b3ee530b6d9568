"""Estimate the moments of rows with missing values, by expectation-maximization (EM)."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from anomcli.parallel import run_in_order
from anomcli.stats.arrays import Bools, Floats, Ints, StackIndex, select_indices
from anomcli.stats.covariance import regularize_covariance
from anomcli.stats.gaussian import Gaussians
from anomcli.stats.moments import Moments
from anomcli.stats.sampling import subsample_rows

_MAX_STEPS = 200
_MAX_INVERSION_COST = 2e7  # Σ (missing values in a row)³. Beyond it, rows are subsampled.


def find_incomplete_rows(x: Floats) -> Bools:
    return np.asarray(np.isnan(x).any(axis=1))


def estimate_moments(x: Floats, groups: Ints, group_count: int) -> Moments:
    is_complete = ~find_incomplete_rows(x)
    moments = Moments.from_rows(x[is_complete], groups[is_complete], group_count)
    return run_em(moments, x[~is_complete], groups[~is_complete], np.ones(group_count))


def compute_expected_moments(
    gaussians: Gaussians, indices: StackIndex, x: Floats, weights: Floats | None = None
) -> Moments:
    """Return the expected moments of `x` (n, d), if its missing values follow `gaussians`.

    The result has a group for each Gaussian, or one group if `indices` is an integer.
    """
    indices = 0 if len(gaussians.means) == 1 else indices
    is_single = isinstance(indices, int)
    groups, g, d = 0 if is_single else indices, 1 if is_single else len(gaussians.means), x.shape[1]
    if not (missing_mask := np.isnan(x)).any():
        return Moments.from_rows(x, groups, g, weights)
    moments = Moments.from_rows(gaussians.impute_rows(indices, x), groups, g, weights)

    # Add the conditional covariance of the imputed values.
    row_cost = np.power(missing_mask.sum(axis=1), 3.0).mean()
    sample = subsample_rows(np.arange(len(x)), max(int(_MAX_INVERSION_COST / row_cost), 200 * g))
    weights = (np.ones(len(x)) if weights is None else weights)[sample] * len(x) / len(sample)
    indices, z_scatters = select_indices(indices, sample), np.zeros(g * d * d)
    for rows, columns, precision in gaussians.iter_missing_precisions(
        indices, missing_mask[sample]
    ):
        row_groups = 0 if is_single else np.reshape(select_indices(indices, rows), (-1, 1, 1))
        cells = (row_groups * d + columns[:, :, None]) * d + columns[:, None, :]
        covariance = np.linalg.inv(precision) * weights[rows, None, None]
        np.add.at(z_scatters, cells.ravel(), covariance.ravel())
    stds = gaussians.stds[indices][None] if is_single else gaussians.stds
    scatters = z_scatters.reshape(g, d, d) * stds[:, :, None] * stds[:, None, :]
    return Moments(moments.counts, moments.means, moments.scatters + scatters)


def run_em(
    complete_moments: Moments,
    x: Floats,
    groups: Ints,
    weights: Floats,
    blocks: Iterable[tuple[Floats, Ints]] | None = None,
) -> Moments:
    """Return the maximum-likelihood moments of the complete rows and the incomplete rows `x`.

    Each row of `x` (n, d) represents `weights` (g,) rows of its group. If `x` is a sample,
    `blocks` yields all incomplete rows and their groups, for one final step.
    """
    if not len(x) and blocks is None:
        return complete_moments
    moments = _estimate_diagonal_moments(complete_moments, x, groups)
    # Well below the sampling error, but relaxed for wide tables, whose steps are slow.
    tolerance = 0.003 / np.sqrt(np.maximum(moments.counts, 1)) + min(x.shape[1] / 5_000, 0.25) ** 2
    iterates = [_fit_gaussians(moments, complete_moments.counts)]
    for step in range(_MAX_STEPS):
        if len(iterates) == 3:
            iterates = [_extrapolate_iterates(iterates, max_step=2.0 ** min(step // 2, 14))]
        expected = compute_expected_moments(iterates[-1], groups, x)
        moments = complete_moments + expected.scale_counts(weights)
        iterates.append(_fit_gaussians(moments, complete_moments.counts))
        if (_measure_change(*iterates[-2:]) < tolerance)[moments.counts > 0].all():
            break
    if blocks is None:
        return moments
    jobs = (partial(compute_expected_moments, iterates[-1], groups, x) for x, groups in blocks)
    return sum(run_in_order(jobs), start=complete_moments)


def _extrapolate_iterates(iterates: list[Gaussians], max_step: float) -> Gaussians:
    """Extrapolate three successive EM iterates, as in Varadhan and Roland's SQUAREM.

    If a column is present in 1% of the rows, a plain EM step removes only 1% of the error.
    """
    origin, scale = iterates[-1].means, iterates[-1].stds[:, :, None]
    a, b, c = (
        np.dstack([fit.means - origin, fit.cholesky_factors * fit.stds[:, :, None]]) / scale
        for fit in iterates
    )
    slope, curvature = b - a, c - 2 * b + a
    norms = [np.linalg.norm(term, axis=(1, 2), keepdims=True) for term in (slope, curvature)]
    step = np.clip(norms[0] / np.maximum(norms[1], 1e-30), 1, max_step)
    parameters = (a + 2 * step * slope + step**2 * curvature) * scale
    means, factors = origin + parameters[:, :, 0], parameters[:, :, 1:]
    return Gaussians(means, regularize_covariance(means, factors @ factors.swapaxes(1, 2)))


def _estimate_diagonal_moments(complete_moments: Moments, x: Floats, groups: Ints) -> Moments:
    """Return each column's mean and variance, or the pooled ones where a group has no value."""
    group_count, d = complete_moments.means.shape
    result = Moments.create_empty(group_count, d)
    result.counts[:] = complete_moments.counts + np.bincount(groups, minlength=group_count)
    for j, values in enumerate(x.T.copy()):
        is_present = ~np.isnan(values)
        column = complete_moments.select_columns(np.array([j]))
        column += Moments.from_rows(values[is_present, None], groups[is_present], group_count)
        pooled = column.pool_groups()
        result.means[:, j] = np.where(column.counts > 0, column.means[:, 0], pooled.means[0, 0])
        variance = np.where(column.counts > 1, column.covariances.T, pooled.covariances)[0, 0]
        result.scatters[:, j, j] = variance * result.counts
    return result


def _fit_gaussians(moments: Moments, complete_counts: Floats) -> Gaussians:
    # With too few complete rows the likelihood is unbounded, unless Σ is shrunk.
    means = moments.means
    shrinkage = np.where(complete_counts > means.shape[1], 0, 1 / (moments.counts + 1))
    return Gaussians(means, regularize_covariance(means, moments.covariances, shrinkage))


def _measure_change(before: Gaussians, after: Gaussians) -> Floats:
    """Return the largest dimensionless change (g,) in each Gaussian's parameters."""
    mean_change = np.abs((after.means - before.means) / after.stds).max(axis=1)
    factor_change = np.abs(after.cholesky_factors - before.cholesky_factors).max(axis=(1, 2))
    volume_change = np.abs(after.log_peaks - before.log_peaks) / after.means.shape[1]
    return np.max([mean_change, factor_change, volume_change], axis=0)
