"""Partial pooling of the moments and thresholds of small groups."""

import numpy as np

from anomcli.stats.arrays import Floats, Ints, split_by_group
from anomcli.stats.moments import Moments
from anomcli.stats.sampling import interleave_groups
from anomcli.stats.threshold import estimate_threshold, find_bursts

_MIN_GROUP_THRESHOLD_ROWS = 5_000


def compute_min_group_rows(d: int) -> int:
    """Return the row count from which a group with `d` columns needs no pooling."""
    return max(30, 5 * d)


def shrink_small_groups(moments: Moments) -> Moments:
    """Add prior rows with the within-group covariance to each small group.

    Its mean shrinks toward the pooled mean only as far as the groups resemble each other.
    """
    counts, d = moments.counts, moments.means.shape[1]
    pooled = moments.pool_groups()
    dof = counts.sum() - np.count_nonzero(counts)  # degrees of freedom
    within = moments.scatters.sum(axis=0) / dof if dof > d else pooled.covariances[0]
    prior_counts = np.clip(compute_min_group_rows(d) - counts, 0, d + 10)

    offsets = moments.means - pooled.means
    noise = np.diag(within) / np.maximum(counts, 1)[:, None]
    between = np.maximum((offsets**2 - noise)[counts > 0].mean(axis=0), 0)
    shrinkage = np.divide(noise, noise + between, out=np.zeros_like(noise), where=noise > 0)
    # A mean moves by at most its standard error, so that an outlying group stays distinct.
    shifts = (shrinkage * offsets).clip(-np.sqrt(noise), np.sqrt(noise))
    means = moments.means - shifts * (prior_counts > 0)[:, None]
    scatters = moments.scatters + prior_counts[:, None, None] * within
    return Moments(counts + prior_counts, means, scatters)


def estimate_group_thresholds(
    scores: Floats, groups: Ints, group_count: int, rate: float
) -> Floats:
    """Return thresholds (g,) on held-out `scores` (n,), whose theoretical threshold is -1.

    Small groups share one, because rare normal events look like outliers within a single group.
    """
    if group_count == 1:
        return np.array([estimate_threshold(scores, rate, predicted=-1)])
    is_scored = ~np.isnan(scores)
    scores, groups = scores[is_scored], groups[is_scored]
    group_rows, pooled = split_by_group(groups, group_count), scores.copy()
    # Remove bursts group by group: one incident in each of many groups would seem to recur.
    for group in np.flatnonzero(np.bincount(groups[scores < -1]) > 1).tolist():
        rows = group_rows[group]
        pooled[rows[find_bursts(scores[rows])]] = np.nan
    pooled = pooled[interleave_groups(groups, scores)]
    thresholds = np.full(group_count, estimate_threshold(pooled, rate, predicted=-1), float)
    for group, rows in enumerate(group_rows):
        if len(rows) >= _MIN_GROUP_THRESHOLD_ROWS:
            thresholds[group] = estimate_threshold(scores[rows], rate, predicted=-1)
    return thresholds
