"""Fit one Gaussian per group, and cross-validate it over folds of time."""

from typing import Self

import numpy as np

from anomcli.config import ModelConfig
from anomcli.frozen import Frozen
from anomcli.stats.arrays import Floats, Ints, select_indices, split_by_group
from anomcli.stats.covariance import compute_rank, estimate_shrinkage, regularize_covariance
from anomcli.stats.gaussian import Gaussians
from anomcli.stats.missing_values import compute_expected_moments
from anomcli.stats.moments import Moments
from anomcli.stats.pooling import shrink_small_groups
from anomcli.stats.threshold import (
    FOLD_COUNT,
    assign_time_folds,
    compute_distance_quantile,
    score_held_out,
)

# If groups × features³ × folds exceeds this cost, only the first, middle and last folds are held
# out, with a limited number of rows each.
_MAX_REFIT_COST = 2e9
_MAX_WIDE_FOLD_ROWS = 1_000


class GaussianFit(Frozen):
    gaussians: Gaussians
    row_counts: Floats  # (g,), including the prior rows of small groups
    shrinkage: Floats  # (g,)

    @classmethod
    def from_moments(cls, moments: Moments, is_diagonal: bool) -> Self:
        moments = shrink_small_groups(moments) if len(moments.counts) > 1 else moments
        means, covariances, counts = moments.means, moments.covariances, moments.counts
        shrinkage = np.ones(len(counts))
        if not is_diagonal:
            shrinkage = estimate_shrinkage(means, covariances, counts.round())
        covariances = regularize_covariance(means, covariances, shrinkage)
        return cls(Gaussians(means, covariances), counts, shrinkage)

    def predict_threshold_drops(self, rate: float, ranks: Ints, present_fraction: float) -> Floats:
        """Return the drop (g,) that a new Gaussian row exceeds with probability `rate`."""
        # A covariance is estimated only from the rows that have both of its columns.
        counts = (self.row_counts * present_fraction**2).round()
        parameters = zip(ranks, counts, self.shrinkage, strict=True)
        return np.array([compute_distance_quantile(rate, *values) / 2 for values in parameters])


def compute_held_out_drops(
    fit: GaussianFit,
    moments: Moments,
    x: Floats,
    groups: Ints,
    config: ModelConfig,
    added_covariance: Floats | None = None,
) -> tuple[Floats, Floats]:
    """Return the held-out drops (n,) of a sample `x`, and the theoretical threshold drops (g,).

    A refit has fewer rows than `fit`, so its drops are rescaled as Gaussian theory predicts.
    """
    group_count, d = moments.means.shape
    indices, rate = groups if group_count > 1 else 0, config.false_alarm_rate
    ranks = compute_rank(fit.gaussians.means, fit.gaussians.covariances)
    present_fraction = 1 - np.count_nonzero(np.isnan(x)) / x.size
    threshold_drops = fit.predict_threshold_drops(rate, ranks, present_fraction)

    folds = _assign_folds(groups, moments.counts, d)
    fold_moments = {
        fold: compute_expected_moments(fit.gaussians, select_indices(indices, rows), x[rows])
        for fold, rows in enumerate(split_by_group(folds + 1, FOLD_COUNT + 1), -1)
        if len(rows) and (fold >= 0 or len(x) > moments.counts.sum() - 1)
    }
    # Summing the other folds, unlike subtracting this one, keeps a constant column exact.
    unsampled = moments - sum(fold_moments.values(), Moments.create_empty(group_count, d))

    def score_fold(fold: int, rows: Ints) -> Floats:
        training = sum((fold_moments[other] for other in fold_moments if other != fold), unsampled)
        refit = GaussianFit.from_moments(
            training.add_covariance(added_covariance), config.is_diagonal
        )
        scale = threshold_drops / refit.predict_threshold_drops(rate, ranks, present_fraction)
        row_groups = select_indices(indices, rows)
        distances = refit.gaussians.compute_squared_distances(row_groups, x[rows])
        return distances / 2 * scale[row_groups]

    return score_held_out(folds, score_fold), threshold_drops


def _assign_folds(groups: Ints, row_counts: Floats, d: int) -> Ints:
    """Return each row's fold (n,), or -1. A fold is about a tenth of the input, not the sample."""
    sampled_fractions = np.bincount(groups, minlength=len(row_counts)) / np.maximum(row_counts, 1)
    fold_count = int(np.clip(FOLD_COUNT * sampled_fractions.max() + 0.01, 1, FOLD_COUNT))
    folds = assign_time_folds(groups, fold_count)
    if len(row_counts) * d**3 * FOLD_COUNT > _MAX_REFIT_COST:
        folds[~np.isin(folds, [0, fold_count // 2, fold_count - 1])] = -1
        folds[: -_MAX_WIDE_FOLD_ROWS * fold_count] = -1
    return np.where(row_counts[groups] >= FOLD_COUNT, folds, -1)
