"""Rescore the rows of a fixed view without the deviations that `--tolerance` covers."""

from collections.abc import Callable

import numpy as np

from anomcli.frozen import replace
from anomcli.stats.arrays import Bools, Floats, Ints, StackIndex, select_indices
from anomcli.stats.density import Density, Mixture, compute_logsumexp
from anomcli.stats.view_output import ViewOutput


def apply_tolerances(
    output: ViewOutput,
    compute_tolerances: Callable[[Floats], Floats],
    signs: Ints,
    row_mask: Bools | None = None,
) -> ViewOutput:
    """Rescore the rows of `row_mask` with each tolerated cell at its expected value.

    That is its mean in the row's nearest component, given the cells that count. Tolerated cells
    become NaN in `values`, so no reason names them. `signs` (d,) marks the one-sided columns.
    """
    rows = np.flatnonzero(~np.isnan(output.log_density) if row_mask is None else row_mask)
    if not len(rows):
        return output
    (density, groups), x = output.get_density(rows), output.values[rows]
    is_tolerated, expected = _find_tolerated_cells(density, groups, x, compute_tolerances, signs)
    values, log_density = output.values.copy(), output.log_density.copy()
    values[rows] = np.where(is_tolerated, np.nan, x)
    rescored = density.compute_log_density(np.where(is_tolerated, expected, x), groups)
    if density.is_kernel:
        marginal = _marginalize_kernels(density, groups, x, is_tolerated, compute_tolerances)
        rescored = np.fmax(rescored, marginal)
    is_empty = np.isnan(values[rows]).all(axis=1) & ~np.isnan(log_density[rows])
    rescored[is_empty] = np.broadcast_to(output.log_peak, len(values))[rows[is_empty]]
    log_density[rows] = np.maximum(rescored, log_density[rows])

    def get_density(indices: Ints) -> tuple[Density, StackIndex]:
        return _select_nearest_components(*output.get_density(indices), output.values[indices])

    return replace(output, values=values, log_density=log_density, get_density=get_density)


def _find_tolerated_cells(
    density: Density,
    groups: StackIndex,
    x: Floats,
    compute_tolerances: Callable[[Floats], Floats],
    signs: Ints,
) -> tuple[Bools, Floats]:
    """Return a mask of the tolerated cells of `x` (n, d), and their expected values (n, d).

    Every eligible cell starts as tolerated, and each pass removes the one in each row that most
    exceeds its tolerance. Testing each cell given all others would miss correlated deviations.
    """
    y = density.apply_transform(x)
    components = density.find_nearest_components(y, groups)
    offsets = density.compute_kernel_offsets(y, groups)
    is_eligible = (compute_tolerances(np.ones(len(signs))) > 0) | (signs != 0)
    is_tolerated, expected, active = is_eligible & ~np.isnan(x), x.copy(), np.arange(len(x))
    while len(active := active[is_tolerated[active].any(axis=1)]):
        masked = np.where(is_tolerated[active], np.nan, y[active] - offsets[active])
        with np.errstate(all="ignore"):
            means = density.gaussians.impute_rows(select_indices(components, active), masked)
            means += offsets[active]
            means = density.transform.invert_values(means) if density.transform else means
            deviations = x[active] - means
            ratios = np.abs(deviations) / compute_tolerances(means)
            ratios[~is_tolerated[active] | (deviations * signs < 0) | (deviations == 0)] = 0
        expected[active], exceeds = means, ~(ratios.max(axis=1) < 1)
        active = active[exceeds]
        is_tolerated[active, ratios[exceeds].argmax(axis=1)] = False
    return is_tolerated, expected


def _marginalize_kernels(
    density: Density,
    groups: StackIndex,
    x: Floats,
    is_tolerated: Bools,
    compute_tolerances: Callable[[Floats], Floats],
) -> Floats:
    """Return ln p (n,) without the tolerated cells, over the centres that tolerate those cells.

    The nearest centre to a row outside the training range is itself an outlier, with a low ln p.
    """
    masked, transform = np.where(is_tolerated, np.nan, x), density.transform
    y, result, groups = density.apply_transform(masked), np.empty(len(x)), np.full(len(x), groups)
    for group in np.unique(groups).tolist():
        rows, centres = np.flatnonzero(groups == group), density.mixtures[group].means
        means = transform.invert_values(centres) if transform else centres
        tolerances = compute_tolerances(means)
        for tile, log_p in density.gaussians.iter_kernel_log_densities(group, centres, y[rows]):
            for j in np.flatnonzero(is_tolerated[rows[tile]].any(axis=0)):
                exceeds = np.abs(x[rows[tile], j, None] - means[:, j]) >= tolerances[:, j]
                log_p[exceeds & is_tolerated[rows[tile], j, None]] = -1e300
            result[rows[tile]] = compute_logsumexp(log_p) - np.log(len(centres))
    return result + transform.compute_log_jacobian(masked) if transform else result


def _select_nearest_components(
    density: Density, groups: StackIndex, x: Floats
) -> tuple[Density, StackIndex]:
    """Return the nearest components of the rows `x`, as mixtures of one, and each row's index.

    Without its tolerated cells, a row could be nearest to a component that does not explain it.
    """
    if density.component_table[0].shape[1] == 1 or not len(x):
        return density, groups
    y, gaussians = density.apply_transform(x), density.gaussians
    components = np.broadcast_to(density.find_nearest_components(y, groups), len(x))
    means = gaussians.means[components] + density.compute_kernel_offsets(y, groups)
    keys, indices = np.unique(np.c_[components, means], axis=0, return_inverse=True)
    mixtures = [Mixture.from_gaussian(key[1:], gaussians.covariances[int(key[0])]) for key in keys]
    return Density(mixtures, density.transform), indices
