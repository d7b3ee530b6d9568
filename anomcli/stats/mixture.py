"""Fit regularized Gaussian mixtures by EM with a fixed seed, for many groups at once."""

from collections.abc import Iterator
from functools import reduce
from operator import add
from typing import Self

import numpy as np

from anomcli.config import ModelConfig
from anomcli.frozen import Frozen
from anomcli.stats.arrays import Floats, Ints, StackIndex, select_indices, split_by_group
from anomcli.stats.covariance import find_null_directions, get_variances, regularize_covariance
from anomcli.stats.density import Density, Mixture, compute_logsumexp
from anomcli.stats.gaussian import Gaussians
from anomcli.stats.gaussian_fit import GaussianFit
from anomcli.stats.missing_values import compute_expected_moments
from anomcli.stats.moments import Moments
from anomcli.stats.pooling import compute_min_group_rows
from anomcli.stats.sampling import interpolate_quantiles, subsample_rows
from anomcli.stats.threshold import assign_time_folds, score_held_out

_CANDIDATE_SIZES = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_MIN_COMPONENT_ROWS = 10
_MAX_SAMPLE_ROWS = 20_000
_MAX_PARAMETERS = 2_000_000
_MAX_STEPS = 8
_FOLD_COUNT = 5
_EARLY_STOP_GROUPS = 50
_EMPTY_WEIGHT = 1e-300  # Empty components stay during EM, so that all groups have the same shape.
_MIN_LOG_RESPONSIBILITY = -12
_PRIOR_CORRELATION = 0.1  # The fraction of the pooled correlations in a component's prior.


def compute_max_components(row_count: int, d: int, group_count: int = 1) -> int:
    """Return the most components per group that `row_count` and the model size limit allow."""
    return max(min(row_count // _MIN_COMPONENT_ROWS, _MAX_PARAMETERS // d**2) // group_count, 1)


class _Prior(Frozen):
    """The per-group quantities that regularize the components of g mixtures."""

    gaussians: Gaussians  # one for each whole group
    projections: Floats  # (g, d, d): remove the null directions and constant columns
    resolutions: Floats  # (g, d): the median step between a column's distinct values
    is_diagonal: bool

    @classmethod
    def from_gaussians(cls, gaussians: Gaussians, resolutions: Floats, is_diagonal: bool) -> Self:
        null_directions = find_null_directions(gaussians.covariances, margin=2)[0]
        projections = -null_directions @ null_directions.swapaxes(1, 2)
        get_variances(projections)[:] += ~gaussians.constant_mask
        return cls(gaussians, projections, resolutions, is_diagonal)

    def select_groups(self, groups: Ints) -> _Prior:
        stack = Gaussians(self.gaussians.means[groups], self.gaussians.covariances[groups])
        return _Prior(stack, self.projections[groups], self.resolutions[groups], self.is_diagonal)

    def build_ridge(self, stds: Floats) -> Floats:
        """Return diagonal covariances with `stds` (g, d), projected off the null directions."""
        scale = self.gaussians.stds[:, None]
        ratios = np.minimum(stds[:, None] / scale, 1e50)
        return self.projections * ratios**2 @ self.projections * scale * scale.swapaxes(1, 2)


def fit_mixtures(
    x: Floats, groups: Ints, group_gaussians: Gaussians, config: ModelConfig
) -> Iterator[tuple[int, Mixture, float, Floats]]:
    """Yield (group, mixture, typical peak, held-out drops) for groups with several components."""
    group_count, d = group_gaussians.means.shape
    group_x = [x[rows] for rows in split_by_group(groups, group_count)]
    samples = [subsample_rows(rows, _MAX_SAMPLE_ROWS) for rows in group_x]
    resolutions = np.array([_compute_resolutions(sample) for sample in samples])
    full_prior = _Prior.from_gaussians(group_gaussians, resolutions, config.is_diagonal)
    row_counts = np.array([len(rows) for rows in group_x])
    row_counts[(row_counts < compute_min_group_rows(d)) & (group_count > 1)] = 0
    if isinstance(config.components, str):
        sizes = _select_sizes(samples, full_prior, row_counts)
    else:
        sizes = np.minimum(config.components, row_counts // 2)
    for size in np.unique(sizes[sizes > 1]):
        selected = np.flatnonzero(sizes == size)
        prior = full_prior.select_groups(selected)
        density = _fit_density([samples[group] for group in selected], prior, int(size))
        rows, indices = _concatenate_groups([group_x[group] for group in selected])
        if row_counts[selected].max() > _MAX_SAMPLE_ROWS:
            density = _run_em(density, rows, indices, prior, max_steps=2)
        drops = _compute_held_out_drops(density, rows, indices, prior)
        group_drops = np.split(drops, row_counts[selected].cumsum()[:-1])
        mixtures = map(_remove_empty_components, density.mixtures)
        yield from zip(selected, mixtures, _compute_mean_peaks(density), group_drops, strict=True)


def _concatenate_groups(samples: list[Floats]) -> tuple[Floats, StackIndex]:
    if len(samples) == 1:
        return np.asfortranarray(samples[0]), 0
    return np.concatenate(samples), np.repeat(np.arange(len(samples)), list(map(len, samples)))


def _remove_empty_components(mixture: Mixture) -> Mixture:
    mask = mixture.weights > _EMPTY_WEIGHT
    return Mixture(mixture.weights[mask], mixture.means[mask], mixture.covariances[mask])


def _compute_mean_peaks(density: Density) -> Floats:
    """Return the weighted mean (g,) of each component's ln p at its own centre."""
    weights = np.array([mixture.weights for mixture in density.mixtures])
    peaks = density.gaussians.log_peaks.reshape(weights.shape)
    return (weights * (np.log(weights) + peaks)).sum(axis=1)


def _compute_held_out_drops(
    density: Density, x: Floats, groups: StackIndex, prior: _Prior
) -> Floats:
    """Return each row's drop (n,) after one EM step from `density` without the row's fold."""
    folds = assign_time_folds(np.broadcast_to(groups, len(x)), _FOLD_COUNT)
    fold_moments = [
        _run_e_step(density, x[rows], select_indices(groups, rows))[0]
        for rows in split_by_group(folds, _FOLD_COUNT)
    ]

    def score_fold(fold: int, rows: Ints) -> Floats:
        other_folds = fold_moments[:fold] + fold_moments[fold + 1 :]
        components = [reduce(add, moments) for moments in zip(*other_folds, strict=True)]
        gaussians = GaussianFit.from_moments(reduce(add, components), prior.is_diagonal).gaussians
        fold_prior = _Prior.from_gaussians(gaussians, prior.resolutions, prior.is_diagonal)
        refit, indices = _run_m_step(components, fold_prior), select_indices(groups, rows)
        return _compute_mean_peaks(refit)[indices] - refit.compute_log_density(x[rows], indices)

    return score_held_out(folds, score_fold)


def _compute_resolutions(x: Floats) -> Floats:
    """Return the median step (d,) between the distinct values in each column of `x` (n, d)."""
    sorted_x = np.vstack([np.sort(x, axis=0), np.full((2, x.shape[1]), np.nan)])
    steps = np.fmax(np.diff(sorted_x, axis=0), 0)
    counts = (steps > 1e-9 * steps.max(axis=0)).sum(axis=0)
    return np.sort(steps, axis=0)[-1 - counts // 2, np.arange(x.shape[1])]


def _select_sizes(samples: list[Floats], prior: _Prior, row_counts: Ints) -> Ints:
    """Return component counts (g,), increased while held-out ln p improves significantly."""
    d = samples[0].shape[1]
    shuffled = (np.random.default_rng(0).permutation(x) for x in samples)
    held_out, training = zip(*(np.split(x, [len(x) // 4]) for x in shuffled), strict=True)
    max_sizes = np.array([compute_max_components(len(x), d) for x in training]) * (row_counts > 0)
    sizes, failures = np.ones(len(samples), np.intp), np.zeros(len(samples))

    def score_size(groups: Ints, size: int) -> dict[int, Floats]:
        density = _fit_density([training[g] for g in groups], prior.select_groups(groups), size)
        log_p = density.compute_log_density(*_concatenate_groups([held_out[g] for g in groups]))
        ends = np.cumsum([len(held_out[g]) for g in groups])
        return dict(zip(groups, np.split(log_p, ends[:-1]), strict=True))

    best_log_p: dict[int, Floats] = {}
    for size in _CANDIDATE_SIZES:
        if not len(active := np.flatnonzero((size <= max_sizes) & (failures < 3))):
            break
        best_log_p = best_log_p or score_size(active, 1)
        failures += 1
        for group, log_p in score_size(active, size).items():
            gains = log_p - best_log_p[group]
            gains = gains.clip(*interpolate_quantiles(np.sort(gains), 0.01, 0.99))  # Winsorize.
            if gains.mean() > 2 * gains.std() / np.sqrt(len(gains)):
                sizes[group], best_log_p[group], failures[group] = size, log_p, 0
        # If this size improved almost none of many groups, they skip the next two sizes.
        if len(active) > _EARLY_STOP_GROUPS and np.mean(sizes[active] == size) < 0.05:
            failures *= 3
    return sizes


def _fit_density(samples: list[Floats], prior: _Prior, size: int) -> Density:
    """Fit a mixture of `size` components to each of `samples`, starting from k-means."""
    x, groups = _concatenate_groups(samples)
    clusters = np.zeros(len(x), np.intp)
    if size > 1:
        ends = np.cumsum(list(map(len, samples)))
        group_z = np.split(prior.gaussians.impute_z_scores(groups, x), ends[:-1])
        clusters = np.concatenate([_run_k_means(z, size) for z in group_z])
    components = [
        compute_expected_moments(prior.gaussians, select_indices(groups, rows), x[rows])
        for rows in split_by_group(clusters, size)
    ]
    max_steps = _MAX_STEPS if size > 1 or np.isnan(x).any() else 0
    return _run_em(_run_m_step(components, prior), x, groups, prior, max_steps)


def _run_em(
    density: Density, x: Floats, groups: StackIndex, prior: _Prior, max_steps: int
) -> Density:
    previous_log_p = -np.inf
    for _ in range(max_steps):
        components, mean_log_p = _run_e_step(density, x, groups)
        if abs(mean_log_p - previous_log_p) < 1e-3:
            break
        density, previous_log_p = _run_m_step(components, prior), mean_log_p
    return density


def _run_e_step(density: Density, x: Floats, groups: StackIndex) -> tuple[list[Moments], float]:
    """Return each component's responsibility-weighted moments, and the mean ln p of `x`."""
    component_log_p, stack = density.compute_component_log_densities(x, groups), density.gaussians
    log_p, size, components = compute_logsumexp(component_log_p), component_log_p.shape[1], []
    for k, log_responsibilities in enumerate((component_log_p - log_p[:, None]).T):
        rows = np.flatnonzero(log_responsibilities > _MIN_LOG_RESPONSIBILITY)
        gaussians = Gaussians(stack.means[k::size], stack.covariances[k::size])
        indices, weights = select_indices(groups, rows), np.exp(log_responsibilities[rows])
        components.append(compute_expected_moments(gaussians, indices, x[rows], weights))
    return components, log_p.sum() / max(len(x), 1)


def _run_m_step(components: list[Moments], prior: _Prior) -> Density:
    """Return mixtures whose covariances include a pooled prior, which prevents collapse."""
    counts = np.stack([moments.counts for moments in components], axis=1)
    means = np.stack([moments.means for moments in components], axis=1)
    scatters = np.stack([moments.scatters for moments in components], axis=1)
    counts[counts < 0.5] = 0
    totals = counts.sum(axis=1, keepdims=True)
    within = scatters.sum(axis=1) / totals[..., None]
    uncorrelated = prior.build_ridge(np.sqrt(get_variances(within)))
    pooled = _PRIOR_CORRELATION * within + (1 - _PRIOR_CORRELATION) * uncorrelated
    prior_scatter = means.shape[2] * pooled + prior.build_ridge(prior.resolutions)
    covariances = (scatters + prior_scatter[:, None]) / (counts[..., None, None] + 1)
    covariances = regularize_covariance(means, covariances, prior.is_diagonal)
    weights = np.maximum(counts / totals, _EMPTY_WEIGHT)
    return Density(list(map(Mixture, weights, means, covariances)))


def _run_k_means(z: Floats, k: int) -> Ints:
    """Return the cluster (n,) of each row of `z` (n, d), from greedy k-means++ seeds."""
    rng = np.random.default_rng(0)
    norms = (z**2).sum(axis=1)

    def compute_distances(centres: Floats) -> Floats:
        squares = norms - 2 * centres @ z.T + (centres**2).sum(axis=1)[:, None]
        return np.maximum(squares, 0).round(8)  # Rounded, so that units cannot break a tie.

    centres = z[rng.integers(len(z), size=1)]
    distances = compute_distances(centres)[0]
    while len(centres) < k and distances.any():
        candidates = z[rng.choice(len(z), 4 + int(np.log(k)), p=distances / distances.sum())]
        new_distances = np.minimum(distances, compute_distances(candidates))
        best = new_distances.sum(axis=1).argmin()
        centres, distances = np.vstack([centres, candidates[best]]), new_distances[best]
    for _ in range(8):
        clusters = compute_distances(centres).argmin(axis=0)
        membership = (clusters == np.unique(clusters)[:, None]).astype(float)
        centres = membership @ z / membership.sum(axis=1, keepdims=True)
    return clusters
