"""Fit kernel densities: equal components centred on training rows, with one shared covariance."""

from collections.abc import Iterator

import numpy as np

from anomcli.config import ModelConfig
from anomcli.stats.arrays import Floats, Ints, split_by_group
from anomcli.stats.density import Density, Mixture, compute_logsumexp
from anomcli.stats.gaussian import Gaussians
from anomcli.stats.sampling import subsample_rows
from anomcli.stats.threshold import FOLD_COUNT, assign_time_folds

MAX_CENTRES = 2_000
_MAX_HELD_OUT_ROWS = 20_000
_NEIGHBOUR_COUNT = 5
_MIN_BANDWIDTH = 1e-4


def fit_kernels(
    x: Floats, groups: Ints, group_gaussians: Gaussians, config: ModelConfig
) -> Iterator[tuple[int, Mixture, float, Floats]]:
    """Yield the same as `fit_mixtures`. A kernel is its group's Gaussian times a bandwidth."""
    for group, rows in enumerate(split_by_group(groups, len(group_gaussians.means))):
        if len(rows) < FOLD_COUNT:
            continue
        centre_indices = subsample_rows(np.arange(len(rows)), MAX_CENTRES)
        centres, selection = x[rows[centre_indices]], config.feature_selection
        z = group_gaussians.impute_z_scores(group, centres)
        whitened = z @ group_gaussians.whitening_matrices[group].T
        bandwidth = selection.widths if selection else estimate_bandwidth(whitened)
        widths = np.where(group_gaussians.constant_mask[group], 1, bandwidth)
        covariance = group_gaussians.covariances[group] * np.outer(widths, widths)
        centres = group_gaussians.impute_rows(group, centres)
        mixture = Mixture(np.full(len(centres), 1 / len(centres)), centres, covariance[None])
        density = Density([mixture])
        peak = float(np.median(density.compute_log_density(subsample_rows(centres, 200))))
        yield group, mixture, peak, peak - _score_held_out(density, x[rows], centre_indices)


def estimate_bandwidth(z: Floats) -> float:
    """Return the median distance, per column, from a row of `z` (n, d) to its near neighbours."""
    z = np.unique(z.round(9), axis=0)  # Duplicate rows would make the bandwidth 0.
    sample = subsample_rows(z, 300)
    squares = (sample**2).sum(axis=1)[:, None] - 2 * sample @ z.T + (z**2).sum(axis=1)
    median = np.median(np.sort(squares)[:, min(_NEIGHBOUR_COUNT, len(z) - 1)])
    return float(np.sqrt(max(median / max(z.any(axis=0).sum(), 1), _MIN_BANDWIDTH**2)))


def _score_held_out(density: Density, x: Floats, centre_indices: Ints) -> Floats:
    """Return ln p (n,) of each row of `x` without the centres, `x[centre_indices]`, in its fold."""
    folds, scores = assign_time_folds(np.zeros(len(x), np.intp)), np.full(len(x), np.nan)
    rows, centres = subsample_rows(np.arange(len(x)), _MAX_HELD_OUT_ROWS), density.mixtures[0].means
    for tile, log_p in density.gaussians.iter_kernel_log_densities(0, centres, x[rows]):
        is_other_fold = folds[rows[tile], None] != folds[centre_indices]
        log_sums = compute_logsumexp(np.where(is_other_fold, log_p, -np.inf))
        scores[rows[tile]] = log_sums - np.log(is_other_fold.sum(axis=1))
    return scores
