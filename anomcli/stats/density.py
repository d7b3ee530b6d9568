"""Evaluate a mixture density for each group. Gaussians and kernel densities are mixtures too."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from anomcli.frozen import Frozen
from anomcli.stats.arrays import Floats, Ints, StackIndex, split_by_group, sum_rows
from anomcli.stats.gaussian import Gaussians
from anomcli.stats.transform import Transform


class Mixture(Frozen):
    """k weighted Gaussians."""

    weights: Floats  # (k,)
    means: Floats  # (k, d)
    covariances: Floats  # (k, d, d); or (1, d, d), shared by a kernel density's equal components

    @classmethod
    def from_gaussian(cls, mean: Floats, covariance: Floats) -> Mixture:
        return cls(np.ones(1), mean[None], covariance[None])

    @property
    def is_kernel(self) -> bool:
        return len(self.covariances) < len(self.weights)

    def compute_means_and_stds(self) -> tuple[Floats, Floats]:
        """Return the mean and σ (d,) of the whole mixture."""
        mean = self.weights @ self.means
        variances = np.diagonal(self.covariances, axis1=1, axis2=2) + (self.means - mean) ** 2
        return mean, np.sqrt(self.weights @ variances)

    def compute_moments(self) -> tuple[Floats, Floats]:
        """Return the mean (d,) and covariance (d, d) of the whole mixture."""
        mean = self.weights @ self.means
        within = self.covariances[0] if self.is_kernel else self.covariances.T @ self.weights
        return mean, within + (self.weights * (self.means - mean).T) @ (self.means - mean)

    def select_columns(self, columns: list[int]) -> Mixture:
        covariances = self.covariances[:, columns][:, :, columns]
        return Mixture(self.weights, self.means[:, columns], covariances)

    def embed_in(self, target: Mixture, columns: list[int]) -> Mixture:
        """Replace `columns` of `target` by this mixture. The others keep only their mean and σ."""
        mean, std = target.compute_means_and_stds()
        means = np.tile(mean, (len(self.means), 1))
        covariances = np.tile(np.diag(std**2), (len(self.covariances), 1, 1))
        means[:, columns] = self.means
        covariances[:, np.array(columns)[:, None], columns] = self.covariances
        return Mixture(self.weights, means, covariances)


class Baseline(Frozen):
    """The fitted density and threshold of one group."""

    mixture: Mixture
    row_count: int  # training rows
    log_threshold: float  # the ln p that gives the false-alarm rate
    log_peak: float  # the maximum ln p


class Calibration(Frozen):
    """Diagnostics of a threshold, measured on held-out training rows."""

    row_count: int = 0  # 0 if there were too few rows to hold any out
    flagged_fraction: float = 0.0
    drift: float = 0.0  # the largest shift of a column's median during training, in σ


class Density(Frozen):
    """p(x) under several mixtures. In each method, `groups` selects the mixture of each row."""

    mixtures: Sequence[Mixture]
    transform: Transform | None = None

    @cached_property
    def is_kernel(self) -> bool:
        return any(mixture.is_kernel for mixture in self.mixtures)

    @cached_property
    def gaussians(self) -> Gaussians:
        """The components of all mixtures, in one stack. Of a kernel density, only the first."""
        means = [mixture.means[: len(mixture.covariances)] for mixture in self.mixtures]
        covariances = [mixture.covariances for mixture in self.mixtures]
        return Gaussians(np.concatenate(means), np.concatenate(covariances))

    @cached_property
    def component_table(self) -> tuple[Ints, Floats]:
        """Each mixture's indices into `gaussians` and its log weights, padded to (g, k)."""
        sizes = np.array([len(mixture.weights) for mixture in self.mixtures])[:, None]
        ranks = np.arange(sizes.max())
        indices = np.cumsum(sizes)[:, None] - sizes + np.minimum(ranks, sizes - 1)
        weights = np.concatenate([mixture.weights for mixture in self.mixtures])
        return indices, np.where(ranks < sizes, np.log(weights[indices]), -np.inf)

    def compute_log_density(self, x: Floats, groups: StackIndex = 0) -> Floats:
        """Return ln p (n,) of rows `x` (n, d) in input units."""
        y, log_p = self.apply_transform(x), np.empty(len(x))
        if self.is_kernel:
            for rows, centres, kernel_log_p in self._iter_kernels(y, groups):
                log_p[rows] = compute_logsumexp(kernel_log_p) - np.log(len(centres))
        else:
            log_p = compute_logsumexp(self.compute_component_log_densities(y, groups))
        return log_p + self.transform.compute_log_jacobian(x) if self.transform else log_p

    def apply_transform(self, x: Floats) -> Floats:
        return self.transform.transform_rows(x) if self.transform else x

    def compute_component_log_densities(self, y: Floats, groups: StackIndex = 0) -> Floats:
        """Return ln(weight × density) (n, k) of transformed rows `y` under each component."""
        log_p = []
        for indices, log_weights in zip(*(table.T for table in self.component_table), strict=True):
            components = int(indices[groups]) if isinstance(groups, int) else indices[groups]
            log_p.append(log_weights[groups] + self.gaussians.compute_log_density(components, y))
        return np.array(log_p).T

    def find_nearest_components(self, y: Floats, groups: StackIndex = 0) -> StackIndex:
        """Return the index into `gaussians` of the most probable component of each row of `y`."""
        indices = self.component_table[0]
        if indices.shape[1] == 1 or self.is_kernel:
            return groups
        return indices[groups, self.compute_component_log_densities(y, groups).argmax(axis=1)]

    def compute_kernel_offsets(self, y: Floats, groups: StackIndex = 0) -> Floats:
        """Return each row's nearest kernel centre minus the first (n, d); 0 without kernels."""
        offsets = np.zeros_like(y)
        if self.is_kernel:
            for rows, centres, log_p in self._iter_kernels(y, groups):
                offsets[rows] = centres[log_p.argmax(axis=1)] - centres[0]
        return offsets

    def select_columns(self, columns: list[int]) -> Density:
        """Return the marginal density of `columns`."""
        transform = self.transform.select_columns(columns) if self.transform else None
        return Density([mixture.select_columns(columns) for mixture in self.mixtures], transform)

    def _iter_kernels(self, y: Floats, groups: StackIndex) -> Iterator[tuple[Ints, Floats, Floats]]:
        """Yield row indices (r,), their group's centres (k, d), and ln p (r, k) at each centre."""
        for group, rows in enumerate(split_by_group(np.broadcast_to(groups, len(y)), 0)):
            if len(rows):
                centres = self.mixtures[group].means
                for tile, log_p in self.gaussians.iter_kernel_log_densities(
                    group, centres, y[rows]
                ):
                    yield rows[tile], centres, log_p


def compute_logsumexp(log_p: Floats) -> Floats:
    """Return ln Σ exp over each row of `log_p` (n, k). SciPy's is slower, and slow to import."""
    if log_p.shape[1] == 1:
        return log_p[:, 0]
    maxima = log_p.max(axis=1)
    return maxima + np.log(sum_rows(np.exp(np.maximum(log_p - maxima[:, None], -100))))
