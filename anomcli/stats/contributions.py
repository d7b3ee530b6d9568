"""Find the columns that contribute most to a row's distance, and their expected values."""

import numpy as np

from anomcli.frozen import Frozen
from anomcli.stats.arrays import Bools, Floats, Ints, StackIndex, multiply_rows, select_indices
from anomcli.stats.density import Density

MAX_TOP_FEATURES = 3
_MIN_RELATIVE_CONTRIBUTION = 0.2  # to be significant, as a fraction of the largest


class Contributions(Frozen):
    """Each row's top columns, in descending order. Arrays are (n, min(d, MAX_TOP_FEATURES))."""

    columns: Ints
    is_significant: Bools
    expected: Floats  # the column's conditional mean given the row's other values


def compute_contributions(density: Density, x: Floats, groups: StackIndex = 0) -> Contributions:
    """Rank the columns of `x` (n, d) by their term in each row's squared distance.

    The terms are Garthwaite and Koch's, which suit a fault in many columns. But a column ranks
    first if omitting it alone would remove most of the distance.
    """
    n, d = x.shape
    y = density.apply_transform(x)
    offsets = density.compute_kernel_offsets(y, groups)
    gaussians, indices = density.gaussians, density.find_nearest_components(y, groups)
    y = y - offsets
    z = gaussians.impute_z_scores(indices, y)
    terms, precision_residual = _split_distances(density, indices, z, promotes_dominant=True)
    all_rows = np.arange(n)
    missing_mask = np.isnan(x)
    terms[missing_mask] = -np.inf

    columns = np.zeros((n, min(d, MAX_TOP_FEATURES)), np.intp, order="F")
    top_terms = np.zeros(columns.shape, order="F")
    for rank in range(columns.shape[1]):
        columns[:, rank] = terms.argmax(axis=1)
        top_terms[:, rank] = terms[all_rows, columns[:, rank]]
        terms[all_rows, columns[:, rank]] = -np.inf
    is_significant = top_terms > _MIN_RELATIVE_CONTRIBUTION * top_terms[:, :1]
    is_significant[:, 0] = True

    cells, components = (all_rows[:, None], columns), np.reshape(indices, (-1, 1))
    precisions = gaussians.precisions[components, columns, columns]
    expected = z[cells] - precision_residual[cells] / precisions
    # That formula is wrong for incomplete rows, and loses all precision for extreme values.
    needs_imputation = missing_mask.any(axis=1) | (top_terms[:, 0] > 1e12)
    for rank in range(columns.shape[1]):
        rows = np.flatnonzero(needs_imputation & is_significant[:, rank])
        masked, cell = y[rows], (np.arange(len(rows)), columns[rows, rank])
        masked[cell] = np.nan
        imputed = gaussians.impute_z_scores(select_indices(indices, rows), masked)
        expected[rows, rank] = imputed[cell]
    expected = gaussians.means[components, columns] + gaussians.stds[components, columns] * expected
    expected += offsets[cells]
    if density.transform:
        expected = density.transform.invert_values(expected, columns)
    return Contributions(columns, is_significant, expected)


def compute_distance_terms(density: Density, x: Floats, groups: StackIndex = 0) -> Floats:
    """Return each column's term (n, d), which ranks as in `compute_contributions`; 0 for NaN."""
    y = density.apply_transform(x)
    indices = density.find_nearest_components(y, groups)
    z = density.gaussians.impute_z_scores(indices, y - density.compute_kernel_offsets(y, groups))
    return np.where(np.isnan(x), 0, _split_distances(density, indices, z)[0])


def normalize_terms(terms: Floats) -> Floats:
    """Scale each row of `terms` (n, d) to a sum of 1. A row of zeros is unchanged."""
    totals = terms.sum(axis=1, keepdims=True)
    return terms / np.where(totals > 0, totals, 1)


def _split_distances(
    density: Density, indices: StackIndex, z: Floats, promotes_dominant: bool = False
) -> tuple[Floats, Floats]:
    """Return the terms (n, d) of each row's squared distance, and `z` times the precision matrix.

    A column is dominant if omitting it removes most of the distance. Its term is that reduction,
    or with `promotes_dominant` the whole distance, so that fewer other columns are significant.
    """
    gaussians = density.gaussians
    precision_residual = multiply_rows(gaussians.precisions, indices, z)
    terms = np.square(multiply_rows(gaussians.symmetric_whitening_matrices, indices, z), order="C")
    precision_diagonal = np.diagonal(gaussians.precisions, axis1=1, axis2=2)[indices]
    reductions = np.divide(precision_residual**2, precision_diagonal, order="C")
    totals, dominant_columns = np.einsum("ij->i", terms), reductions.argmax(axis=1)
    max_reductions = reductions[np.arange(len(z)), dominant_columns]
    rows = np.flatnonzero(2 * max_reductions > totals)
    terms[rows] = np.minimum(terms[rows], reductions[rows])
    terms[rows, dominant_columns[rows]] = (totals if promotes_dominant else max_reductions)[rows]
    return terms, precision_residual
