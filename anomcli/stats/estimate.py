"""Estimate densities and thresholds from training statistics: one pooled, and one per group."""

import numpy as np

from anomcli.config import ModelConfig
from anomcli.frozen import Frozen, replace
from anomcli.stats.arrays import Bools, Floats, Ints, split_by_group
from anomcli.stats.density import Baseline, Calibration, Density, Mixture
from anomcli.stats.gaussian import Gaussians
from anomcli.stats.gaussian_fit import GaussianFit, compute_held_out_drops
from anomcli.stats.kernel import fit_kernels
from anomcli.stats.missing_values import estimate_moments
from anomcli.stats.mixture import fit_mixtures
from anomcli.stats.moments import Moments
from anomcli.stats.pooling import estimate_group_thresholds
from anomcli.stats.profile import measure_drift
from anomcli.stats.rank import fit_ranks
from anomcli.stats.robust import find_inliers
from anomcli.stats.sampling import interleave_groups
from anomcli.stats.transform import Transform, fit_transform


class TrainingStatistics(Frozen):
    moments: Moments  # of all rows, by group
    x: Floats  # (n, d): a sample, or all rows if they are few
    groups: Ints  # (n,)
    uniform_mask: Bools  # (n,): the rows of `x` that form a uniform sample across groups
    drift_variance: Floats | None = None  # (g, d): added to the observed variance
    min_covariance: Floats | None = None  # (g, d, d): a lower bound in every direction
    extra_drops: Floats | None = None  # (n,): in ln p, from what is not in `x`

    @classmethod
    def from_rows(
        cls, x: Floats, groups: Ints | None = None, group_count: int = 1
    ) -> TrainingStatistics:
        groups = np.zeros(len(x), np.intp) if groups is None else groups
        return cls(estimate_moments(x, groups, group_count), x, groups, np.ones(len(x), dtype=bool))

    @property
    def uniform_rows(self) -> Ints | slice:
        """The rows of `uniform_mask`, in an order independent of how groups were interleaved."""
        rows = np.flatnonzero(self.uniform_mask)
        if (groups := self.groups[rows]).any():
            return rows[interleave_groups(groups, self.x[rows, 0])]
        return slice(None) if len(rows) == len(self.x) else rows

    @property
    def uniform_sample(self) -> Floats:
        return self.x[self.uniform_rows]

    def select_columns(self, columns: Ints) -> TrainingStatistics:
        """Return the statistics of `columns`, without the rows that then have no value."""
        rows = np.flatnonzero(~np.isnan(self.x[:, columns]).all(axis=1))
        moments, x = self.moments.select_columns(columns), self.x[np.ix_(rows, columns)]
        return TrainingStatistics(moments, x, self.groups[rows], self.uniform_mask[rows])


class Estimate(Frozen):
    mean: Floats  # (d,), in input units
    covariance: Floats  # (d, d), in input units
    transform: Transform | None
    pooled: Baseline
    groups: list[Baseline]  # empty if there is one group
    trimmed_fraction: float  # of rows that a robust fit excluded
    calibration: Calibration


def estimate_baselines(statistics: TrainingStatistics, config: ModelConfig) -> Estimate:
    x, groups, row_counts = statistics.x, statistics.groups, statistics.moments.counts
    group_count, input_moments, trimmed_fraction = len(row_counts), statistics.moments, 0.0
    transform = fit_transform(statistics.uniform_sample) if config.transform else None
    transform = fit_ranks(statistics.uniform_sample) if config.rank else transform
    y, extra = transform.transform_rows(x) if transform else x, statistics.extra_drops
    if config.robust:
        is_inlier = np.ones(len(x), dtype=bool)
        for rows in split_by_group(groups, group_count):
            is_inlier[rows] = find_inliers(y[rows], config.false_alarm_rate)
        trimmed_fraction = float(1 - is_inlier[statistics.uniform_mask].mean())
        x, y, groups = x[is_inlier], y[is_inlier], groups[is_inlier]
        input_moments = estimate_moments(x, groups, group_count)
        uniform_mask, extra = (
            statistics.uniform_mask[is_inlier],
            None if extra is None else extra[is_inlier],
        )
        statistics = replace(statistics, x=x, groups=groups, uniform_mask=uniform_mask)
    moments = estimate_moments(y, groups, group_count) if transform else input_moments

    added_covariance = _compute_added_covariance(statistics, moments, transform, config)
    tie_covariance = None
    if (
        config.rank
    ):  # Ties shrink the scores' variance. Fitting that would make rare values enormous.
        variances = _pool_moments(moments, row_counts).covariances[0].diagonal()
        added_covariance = tie_covariance = np.diag((1 - variances).clip(0))[None]
    baselines, calibration = _fit_baselines(
        moments, x, groups, row_counts, transform, config, added_covariance, extra
    )
    if group_count > 1:
        x, moments = statistics.uniform_sample, _pool_moments(moments, row_counts)
        groups, total = np.zeros(len(x), np.intp), row_counts.sum(keepdims=True)
        extra = None if extra is None else extra[statistics.uniform_rows]
        (pooled,), _ = _fit_baselines(
            moments, x, groups, total, transform, config, tie_covariance, extra
        )
    else:
        pooled = baselines.pop()
    gaussian: Mixture | Gaussians = pooled.mixture
    if transform or config.components != 1:
        input_moments = _pool_moments(input_moments, row_counts)
        gaussian = GaussianFit.from_moments(input_moments, config.is_diagonal).gaussians
    mean, covariance = gaussian.means[0], gaussian.covariances[0]
    return Estimate(mean, covariance, transform, pooled, baselines, trimmed_fraction, calibration)


def _compute_added_covariance(
    statistics: TrainingStatistics,
    moments: Moments,
    transform: Transform | None,
    config: ModelConfig,
) -> Floats | None:
    """Return what to add (g, d, d) to the transformed `moments` for drift and `min_covariance`."""
    added, identity = None, np.eye(moments.means.shape[1])
    if statistics.drift_variance is not None and not transform:
        added = statistics.drift_variance[:, None] * identity
    if (minimum := statistics.min_covariance) is None:
        return added
    if transform:
        minimum = minimum * transform.compute_covariance_factors(moments.means)
    covariances = moments.add_covariance(added).covariances
    if config.is_diagonal:
        covariances = covariances * identity
    # In coordinates where `minimum` is the identity, raise each eigenvalue to at least 1.
    factors = np.linalg.cholesky(minimum)
    inverses = np.linalg.inv(factors)
    eigenvalues, eigenvectors = np.linalg.eigh(inverses @ covariances @ inverses.mT)
    deficits = factors @ (eigenvectors * np.sqrt(1 - eigenvalues.clip(0, 1))[:, None])
    return deficits @ deficits.mT + (0 if added is None else added)


def _pool_moments(moments: Moments, row_counts: Floats) -> Moments:
    """Pool the groups in proportion to `row_counts` (g,), which a sample does not preserve."""
    if len(row_counts) == 1:
        return moments
    target_counts = row_counts * moments.counts.sum() / row_counts.sum()
    return moments.scale_counts(target_counts / np.maximum(moments.counts, 1)).pool_groups()


def _fit_baselines(
    moments: Moments,
    x: Floats,
    groups: Ints,
    row_counts: Floats,
    transform: Transform | None,
    config: ModelConfig,
    added_covariance: Floats | None,
    extra_drops: Floats | None,
) -> tuple[list[Baseline], Calibration]:
    """Fit each group's baseline from its transformed `moments` and a sample `x` (n, d)."""
    group_count = len(row_counts)
    y = transform.transform_rows(x) if transform else x
    fit = GaussianFit.from_moments(moments.add_covariance(added_covariance), config.is_diagonal)
    drops, threshold_drops = compute_held_out_drops(
        fit, moments, y, groups, config, added_covariance
    )
    peaks = fit.gaussians.log_peaks.copy()
    mixtures = list(map(Mixture.from_gaussian, fit.gaussians.means, fit.gaussians.covariances))
    if config.components != 1:
        group_rows = split_by_group(groups, group_count)
        fit_components = fit_kernels if config.components == "kernel" else fit_mixtures
        for group, mixture, peak, group_drops in fit_components(y, groups, fit.gaussians, config):
            mixtures[group], peaks[group], drops[group_rows[group]] = mixture, peak, group_drops
    if transform:
        log_jacobians = transform.compute_log_jacobian(x)
        sample_counts = np.maximum(np.bincount(groups, minlength=group_count), 1)
        mean_jacobians = np.bincount(groups, log_jacobians, group_count) / sample_counts
        peaks, drops = peaks + mean_jacobians, drops + mean_jacobians[groups] - log_jacobians
    if extra_drops is not None:
        drops, threshold_drops = drops + extra_drops, threshold_drops + extra_drops.mean()

    # Relative to the theoretical drop at the threshold, drops are comparable across groups.
    scores = -drops / threshold_drops[groups]
    thresholds = estimate_group_thresholds(scores, groups, group_count, config.false_alarm_rate)
    log_thresholds = (peaks + thresholds * threshold_drops).tolist()
    if not config.is_textbook:
        peaks = np.maximum(_find_log_peaks(Density(mixtures, transform), x, groups), peaks)
    baselines = map(Baseline, mixtures, map(round, row_counts), log_thresholds, peaks.tolist())
    held_out_count = int(np.count_nonzero(~np.isnan(scores)))
    flagged_fraction = float(np.count_nonzero(scores < thresholds[groups]) / max(held_out_count, 1))
    drift = float(measure_drift(x, groups).max())
    return list(baselines), Calibration(held_out_count, flagged_fraction, drift)


def _find_log_peaks(density: Density, x: Floats, groups: Ints) -> Floats:
    """Return each group's maximum ln p (g,) over its component means and its rows of `x`."""
    g = len(density.mixtures)
    means = np.concatenate([mixture.means for mixture in density.mixtures])
    means = density.transform.invert_values(means) if density.transform else means
    mean_groups = np.repeat(np.arange(g), [len(mixture.weights) for mixture in density.mixtures])
    peaks = np.full(g, -np.inf)
    np.maximum.at(
        peaks, mean_groups, density.compute_log_density(means, mean_groups if g > 1 else 0)
    )
    if not density.is_kernel:  # A kernel density's means are rows already.
        np.maximum.at(peaks, groups, density.compute_log_density(x, groups if g > 1 else 0))
    return peaks
