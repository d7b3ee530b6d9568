"""Counts, means and scatter matrices that merge without loss of precision."""

from typing import Self

import numpy as np

from anomcli.frozen import Frozen
from anomcli.stats.arrays import Floats, Ints, StackIndex, argsort_groups, split_by_group
from anomcli.stats.covariance import get_variances


class Moments(Frozen):
    """The moments of g groups of complete rows."""

    counts: Floats  # (g,)
    means: Floats  # (g, d)
    scatters: Floats  # (g, d, d): sums of products of deviations from the mean

    @classmethod
    def create_empty(cls, g: int, d: int) -> Self:
        return cls(np.zeros(g), np.zeros((g, d)), np.zeros((g, d, d)))

    @classmethod
    def from_rows(
        cls, x: Floats, groups: StackIndex = 0, group_count: int = 1, weights: Floats | None = None
    ) -> Self:
        moments = cls.create_empty(group_count, x.shape[1])
        if isinstance(groups, int) or group_count <= 1:
            moments._fill_groups(groups if isinstance(groups, int) else 0, x, weights)
            return moments
        # Groups of similar size are padded with rows of weight 0, and computed in one call.
        order, sizes = argsort_groups(groups), np.bincount(groups, minlength=group_count)
        starts, size_classes = np.cumsum(sizes) - sizes, np.frexp(np.square(sizes))[1]
        for bucket in filter(len, split_by_group(size_classes.astype(np.int64), 0)[1:]):
            ranks = np.arange(sizes[bucket].max())
            is_valid = ranks < sizes[bucket, None]
            rows = order[starts[bucket, None] + ranks * is_valid]
            row_weights = is_valid * (1.0 if weights is None else weights[rows])
            moments._fill_groups(bucket, x.take(rows, axis=0), row_weights)
        return moments

    def _fill_groups(self, indices: StackIndex, x: Floats, weights: Floats | None) -> None:
        """Set the moments of one group from `x` (n, d), or of several from `x` (g, n, d)."""
        if not x.size:
            return
        # Subtracting the first row keeps the mean of a constant column exact.
        deviations = x - x[..., :1, :]
        row_weights = np.ones(len(x)) if weights is None else weights
        counts = row_weights.sum(axis=-1)
        shift = row_weights[..., None, :] @ deviations / counts[..., None, None]
        deviations -= shift
        if weights is not None:
            deviations *= np.sqrt(weights)[..., None]
        self.counts[indices] = counts
        self.means[indices] = (x[..., :1, :] + shift)[..., 0, :]
        self.scatters[indices] = deviations.swapaxes(-1, -2) @ deviations

    @property
    def covariances(self) -> Floats:
        """The maximum-likelihood covariances (g, d, d); 0 for an empty group."""
        return self.scatters / np.where(self.counts > 0, self.counts, 1)[:, None, None]

    def __add__(self, other: Moments) -> Moments:
        """Merge group by group, with the update of Chan, Golub and LeVeque."""
        counts = self.counts + other.counts
        fraction = (other.counts / np.where(counts > 0, counts, 1))[:, None]
        delta = other.means - self.means
        between = delta * np.sqrt(self.counts[:, None] * fraction)
        scatters = self.scatters + other.scatters + between[:, :, None] * between[:, None, :]
        return Moments(counts, self.means + fraction * delta, scatters)

    def __sub__(self, other: Moments) -> Moments:
        """Undo a merge. Each variance is increased by the possible cancellation error."""
        counts = np.maximum(self.counts - other.counts, 0)
        has_rows = counts > 0.5
        ratios = self.counts / np.where(has_rows, counts, np.inf)
        delta = (self.means - other.means) * ratios[:, None]
        between = delta * np.sqrt(counts * other.counts / np.maximum(self.counts, 1))[:, None]
        scatters = self.scatters - other.scatters - between[:, :, None] * between[:, None, :]
        norms = np.sqrt(abs(get_variances(scatters)) + 1e-14 * get_variances(self.scatters))
        bounds = norms[:, :, None] * norms[:, None, :]
        scatters = scatters.clip(-bounds, bounds)
        get_variances(scatters)[:] = get_variances(bounds)
        return Moments(counts, other.means + delta, scatters).scale_counts(has_rows.astype(float))

    def scale_counts(self, factors: Floats) -> Moments:
        """Multiply the weight of each group's rows by `factors` (g,)."""
        return Moments(self.counts * factors, self.means, self.scatters * factors[:, None, None])

    def add_covariance(self, covariances: Floats | None) -> Moments:
        if covariances is None:
            return self
        scatters = self.scatters + covariances * self.counts[:, None, None]
        return Moments(self.counts, self.means, scatters)

    def reindex_groups(self, indices: Ints, group_count: int) -> Moments:
        """Return `group_count` groups: these at `indices` (g,), and the others empty."""
        moments = Moments.create_empty(group_count, self.means.shape[1])
        moments.counts[indices] = self.counts
        moments.means[indices] = self.means
        moments.scatters[indices] = self.scatters
        return moments

    def select_columns(self, columns: Ints) -> Moments:
        scatters = self.scatters[:, columns[:, None], columns]
        return Moments(self.counts, self.means[:, columns], scatters)

    def pool_groups(self) -> Moments:
        has_rows = self.counts > 0
        between = Moments.from_rows(self.means[has_rows], weights=self.counts[has_rows])
        return Moments(between.counts, between.means, between.scatters + self.scatters.sum(axis=0))
