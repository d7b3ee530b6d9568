"""The output of a view for a batch, and the severity scale on which all views are compared."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anomcli.frozen import Frozen, replace
from anomcli.stats.arrays import Bools, Floats, Ints, StackIndex, multiply_rows, select_indices
from anomcli.stats.density import Density

MIN_LOG_DENSITY_DROP = 1e-6  # Keeps severities finite and ordered at a threshold above the peak.
CONTEXTS = ("", " at this time of day", " at this time of week")
"""What a reason may add after its expected value."""


def keep_units(_rows: Ints, _columns: Ints, values: Floats) -> Floats:
    return values


class CategoryClauses(NamedTuple):
    """The part of r rows' reasons that names rare values of categorical columns."""

    texts: np.ndarray  # (r,) strings, which may be empty
    is_first: Bools  # whether it goes before the numeric part
    is_only: Bools  # whether it replaces that


class ViewOutput(Frozen):
    values: Floats  # (n, d)
    log_density: Floats  # (n,); NaN for a row that this view cannot score
    log_peak: Floats | float  # the maximum ln p of each row's density
    log_threshold: Floats | float
    # Maps row indices to a density over `values` and the mixture index of each of those rows.
    get_density: Callable[[Ints], tuple[Density, StackIndex]]
    # A reason's clause for one column. It may use {name}, {value} and {expected}, in that order.
    reason_template: str = "{name}={value} (expected {expected})"
    # Maps row indices (r, 1), column indices (r, k) and values (r, k) to values in input units.
    to_input_units: Callable[[Ints, Ints, Floats], Floats] = keep_units
    # Maps the same indices to indices (r, k) into `CONTEXTS`.
    get_contexts: Callable[[Ints, Ints], Ints] | None = None
    category_drops: Floats | None = None  # (n, c): in ln p, from each column's commonest value
    explain_categories: Callable[[Ints], CategoryClauses] | None = None  # takes row indices


class Forecasts(Frozen):
    """What an adaptive detector expected of r rows. The arrays (r, d) are after any transform."""

    values: Floats
    seasonal: Floats  # to be added to `forecasts` and `levels`
    forecasts: Floats
    levels: Floats
    widths: Floats  # (r, d, 2): the distance above and below the forecast that is flagged
    level_scales: Floats  # of the mean deviation from the level; 0 if it is not known yet


def compute_severity(
    log_density: Floats, log_peak: Floats | float, log_threshold: Floats | float
) -> Floats:
    """Return each row's Mahalanobis distance (n,) as a multiple of the threshold's."""
    excess = log_threshold - log_density
    threshold_drop = np.maximum(log_peak - log_threshold, MIN_LOG_DENSITY_DROP)
    ratio = np.sqrt(np.maximum(1 + excess / threshold_drop, 0))
    return np.maximum(ratio, np.nextafter(1, 2), out=ratio, where=excess > 0)


def apply_one_sided(output: ViewOutput, signs: Ints, row_mask: Bools | None = None) -> ViewOutput:
    """Rescore the rows of `row_mask`, counting a column only in the direction of `signs` (d,).

    A value on the other side of its conditional mean is treated as missing. That changes the other
    columns' conditional means, so it is repeated until no such value remains.
    """
    row_mask = ~np.isnan(output.log_density) if row_mask is None else row_mask
    if not len(rows := np.flatnonzero(row_mask)):
        return output
    values, log_density = output.values.copy(), output.log_density.copy()
    density, groups = output.get_density(rows)
    is_changed, active = np.zeros(len(rows), dtype=bool), np.arange(len(rows))
    for _ in range(np.count_nonzero(signs)):
        x, active_groups = values[rows[active]], select_indices(groups, active)
        y = density.apply_transform(x)
        gaussians, indices = density.gaussians, density.find_nearest_components(y, active_groups)
        z = gaussians.impute_z_scores(indices, y - density.compute_kernel_offsets(y, active_groups))
        precision_residual = multiply_rows(gaussians.precisions, indices, z)
        positions, columns = np.nonzero((precision_residual * signs < 0) & ~np.isnan(x))
        if not len(positions):
            break
        values[rows[active[positions]], columns] = np.nan
        active = active[np.unique(positions)]
        is_changed[active] = True
    if is_changed.any():
        rows, groups = rows[is_changed], select_indices(groups, is_changed)
        # A missing value is scored as a typical one, which must not lower the row's ln p.
        masked_log_density = density.compute_log_density(values[rows], groups)
        log_density[rows] = np.fmax(masked_log_density, log_density[rows])
    return replace(output, values=values, log_density=log_density)
