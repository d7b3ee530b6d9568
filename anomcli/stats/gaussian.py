"""Distances, log densities and imputation under a stack of Gaussians."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from anomcli.frozen import Frozen
from anomcli.stats.arrays import (
    TILE_ROWS,
    Bools,
    Floats,
    Ints,
    StackIndex,
    iter_slices,
    multiply_rows,
    select_indices,
    sum_rows,
)
from anomcli.stats.covariance import compute_correlation, get_variances, is_constant

_MAX_Z = 1e100  # Clipping z-scores to this keeps every score finite.
_CACHE_CELLS = 1 << 17
_KERNEL_TILE_ROWS = 48


class Gaussians(Frozen):
    """s Gaussians, of which `indices` selects one per row. Derived matrices apply to z-scores."""

    means: Floats  # (s, d)
    covariances: Floats  # (s, d, d), positive definite

    @cached_property
    def stds(self) -> Floats:
        return np.sqrt(get_variances(self.covariances))

    @cached_property
    def cholesky_factors(self) -> Floats:
        return np.asarray(np.linalg.cholesky(compute_correlation(self.covariances)), np.float64)

    @cached_property
    def whitening_matrices(self) -> Floats:
        return np.tril(np.linalg.inv(self.cholesky_factors))

    @cached_property
    def precisions(self) -> Floats:
        return self.whitening_matrices.swapaxes(1, 2) @ self.whitening_matrices

    @cached_property
    def symmetric_whitening_matrices(self) -> Floats:
        """ZCA whitening, which keeps each whitened column closest to its original."""
        values, vectors = np.linalg.eigh(compute_correlation(self.covariances))
        return vectors / np.sqrt(np.maximum(values, 1e-16))[:, None] @ vectors.swapaxes(1, 2)

    @cached_property
    def constant_mask(self) -> Bools:
        return is_constant(self.means, self.stds**2)

    @cached_property
    def log_peaks(self) -> Floats:
        """ln p (s,) at each mean."""
        pivots = np.diagonal(self.cholesky_factors, axis1=1, axis2=2)
        return -np.log(pivots * self.stds * np.sqrt(2 * np.pi)).sum(axis=1)

    def compute_log_density(self, indices: StackIndex, x: Floats) -> Floats:
        """Return ln p (n,) of `x` (n, d), or its conditional expectation for incomplete rows."""
        return self.log_peaks[indices] - self.compute_squared_distances(indices, x) / 2

    def compute_squared_distances(self, indices: StackIndex, x: Floats) -> Floats:
        """Return squared Mahalanobis distances (n,), or their expectation for incomplete rows."""
        n, d = x.shape
        distances = np.empty(n)
        tile_count = max(_CACHE_CELLS // (TILE_ROWS * d), 1)
        chunk_size = TILE_ROWS * tile_count if isinstance(indices, int) else n
        with np.errstate(over="ignore", invalid="ignore"):
            for chunk in iter_slices(n, chunk_size):
                chunk_indices = select_indices(indices, chunk)
                z = self._standardize_rows(chunk_indices, x[chunk])
                distances[chunk] = self._compute_squared_norms(chunk_indices, z)
        invalid_rows = np.flatnonzero(~(distances < _MAX_Z**2))  # NaN or overflow
        for chunk in iter_slices(len(invalid_rows), chunk_size):
            rows = invalid_rows[chunk]
            chunk_indices, values = select_indices(indices, rows), x[rows]
            z = self.impute_z_scores(chunk_indices, values)
            norms = self._compute_squared_norms(chunk_indices, z)
            # A missing value adds 1 in expectation, unless its column is constant.
            missing_counts = (np.isnan(values) & ~self.constant_mask[chunk_indices]).sum(axis=1)
            distances[rows] = np.minimum(norms + missing_counts, _MAX_Z**2)
        return distances

    def iter_kernel_log_densities(
        self, index: int, centres: Floats, x: Floats
    ) -> Iterator[tuple[slice, Floats]]:
        """Yield tiles of `x` and their ln p (r, k) with the mean at each of `centres` (k, d)."""
        z_rows, z_centres = self.impute_z_scores(index, x), self._standardize_rows(index, centres)
        a, b = (multiply_rows(self.whitening_matrices, index, z) for z in (z_rows, z_centres))
        missing_mask = np.isnan(x)
        norms = sum_rows(a**2) + (missing_mask & ~self.constant_mask[index]).sum(axis=1)
        # −|a − b|² / 2 is the product of (a, −|a|² / 2, 1) and (b, 1, −|b|² / 2).
        log_p_at_mean = self.log_peaks[index] - np.minimum(norms, _MAX_Z**2) / 2
        left = np.column_stack([a, log_p_at_mean, np.ones(len(x))])
        left = np.pad(left, ((0, -len(x) % _KERNEL_TILE_ROWS), (0, 0)))
        right = np.vstack([b.T, np.ones(len(b)), -sum_rows(b**2) / 2])
        residuals = self.precisions[index] @ z_centres.T if missing_mask.any() else z_centres.T
        for tile in iter_slices(len(x), _KERNEL_TILE_ROWS):
            log_p = (np.ascontiguousarray(left[tile]) @ right)[: len(x[tile])]
            # Missing values were imputed for the mean. Correct that to each centre's imputation.
            for rows, columns, precision in self.iter_missing_precisions(index, missing_mask[tile]):
                correction = np.linalg.inv(np.linalg.cholesky(precision)) @ residuals[columns]
                log_p[rows] += np.square(correction).sum(axis=1) / 2
            yield tile, log_p

    def impute_rows(self, indices: StackIndex, x: Floats) -> Floats:
        """Return `x` (n, d) with each missing value replaced by its conditional mean."""
        z = self.impute_z_scores(indices, x)
        return np.where(np.isnan(x), self.means[indices] + self.stds[indices] * z, x)

    def impute_z_scores(self, indices: StackIndex, x: Floats) -> Floats:
        """Return the z-scores (n, d) of `x`, with conditional means for missing values."""
        z = self._standardize_rows(indices, x)
        np.clip(z, -_MAX_Z, _MAX_Z, out=z)
        if not (missing_mask := np.isnan(z)).any():
            return z
        z[missing_mask] = 0
        precision_residual = multiply_rows(self.precisions, indices, z)
        for rows, columns, precision in self.iter_missing_precisions(indices, missing_mask):
            cells = rows[:, None], columns
            if columns.shape[1] == 1:
                z[cells] = -precision_residual[cells] / precision[:, 0]
            else:
                z[cells] = -np.linalg.solve(precision, precision_residual[cells][..., None])[..., 0]
        return z

    def iter_missing_precisions(
        self, indices: StackIndex, missing_mask: Bools
    ) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Yield rows (r,) with k missing values, their columns (r, k) and precisions (r, k, k)."""
        cell_rows, cell_columns = np.divmod(np.flatnonzero(missing_mask), missing_mask.shape[1])
        counts = np.bincount(cell_rows, minlength=len(missing_mask))
        starts = np.cumsum(counts) - counts
        for k in np.flatnonzero(np.bincount(counts)[1:]) + 1:
            matching_rows = np.flatnonzero(counts == k)
            for chunk in iter_slices(len(matching_rows), int(4 * _CACHE_CELLS // k**2)):
                rows = matching_rows[chunk]
                columns = cell_columns[starts[rows, None] + np.arange(k)]
                matrices = np.reshape(select_indices(indices, rows), (-1, 1, 1))
                yield rows, columns, self.precisions[matrices, columns[..., None], columns[:, None]]

    def _standardize_rows(self, indices: StackIndex, x: Floats) -> Floats:
        with np.errstate(over="ignore"):
            z = x - self.means.take(indices, axis=0)
            z /= self.stds.take(indices, axis=0)
        return z

    def _compute_squared_norms(self, indices: StackIndex, z: Floats) -> Floats:
        whitened = multiply_rows(self.whitening_matrices, indices, z, is_lower_triangular=True)
        return sum_rows(np.square(whitened, out=whitened))
