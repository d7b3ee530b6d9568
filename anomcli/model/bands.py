"""The range of values that a model expects of each feature in a row."""

import numpy as np

from anomcli.model.batch_scores import BatchScores
from anomcli.model.detectors.protocol import TemporalFeatures
from anomcli.model.fitted import FittedModel
from anomcli.model.view_scores import ViewScores, get_signs
from anomcli.stats.arrays import Floats, Ints, StackIndex, multiply_rows
from anomcli.stats.gaussian import Gaussians

_ITERATIONS = 6


def compute_row_bands(
    model: FittedModel, scores: BatchScores, features: TemporalFeatures, row_indices: Ints
) -> Floats:
    """Return the lower bound, expected value and upper bound (r, d, 3), in input units.

    They are NaN for a row or feature that is not scored, as is the open side of a one-sided column.
    """
    bands = np.full((len(row_indices), len(model.mean), 3), np.nan)
    if features.get_forecasts:
        forecasts = features.get_forecasts(row_indices)
        expected = forecasts.forecasts + forecasts.seasonal
        widths = np.where(np.isfinite(forecasts.widths), forecasts.widths, np.nan)
        bands = np.stack([expected - widths[..., 1], expected, expected + widths[..., 0]], axis=-1)
        if transform := model.first_view.transform:
            bands = transform.invert_values(bands, np.arange(len(model.mean))[:, None])
    else:
        # The first view takes precedence over a guard, which also covers the unselected features.
        for view in reversed(scores.views):
            if view.is_primary or view.is_guard:
                bands[:, view.columns] = compute_view_bands(view, row_indices)
    tolerances = model.compute_tolerances(expected := bands[..., 1])
    bands[..., 0] = np.minimum(bands[..., 0], expected - tolerances)
    bands[..., 2] = np.maximum(bands[..., 2], expected + tolerances)
    lows, highs = model.evident_bounds
    bands, signs = bands.clip(lows[:, None], highs[:, None]), get_signs(model)
    bands[:, signs > 0, 0] = bands[:, signs < 0, 2] = np.nan
    bands[np.isnan(scores.scores[row_indices])] = np.nan
    return bands


def compute_view_bands(view: ViewScores, positions: Ints) -> Floats:
    """Return the low, mean and high (r, k, 3) of the view's columns, in the units of its values.

    The mean is conditional on the row's other cells, like a reason's expected value. At either end,
    this cell alone would put the row at the threshold. A mixture uses its nearest component.
    """
    density, groups = view.output.get_density(positions)
    y = density.apply_transform(view.output.values[positions]).astype(float)
    gaussians, components = density.gaussians, density.find_nearest_components(y, groups)
    offsets = density.compute_kernel_offsets(y, groups)
    z, variances = _compute_conditional_moments(gaussians, components, y - offsets)
    max_drop = np.broadcast_to(view.max_drop, len(view.scores))[positions, None].clip(0)
    stds = gaussians.stds[components]
    means, variances = gaussians.means[components] + offsets + stds * z, stds**2 * variances
    half_widths = np.multiply.outer([-1, 0, 1], np.sqrt(2 * max_drop * variances))
    bands = means + half_widths
    if transform := density.transform:
        ends = _solve_transformed_ends(means, variances, half_widths[::2], max_drop)
        bands[::2] = np.where(transform.widths > 0, ends, bands[::2])
        bands = transform.invert_values(bands)
    return np.moveaxis(bands, 0, 2)


def _solve_transformed_ends(
    means: Floats, variances: Floats, half_widths: Floats, max_drop: Floats
) -> Floats:
    """Return the y (2, r, k) where ln p, with the Jacobian of arcsinh, has fallen by `max_drop`."""

    def compute_cost(y: Floats) -> Floats:
        return (y - means) ** 2 / (2 * variances) + np.logaddexp(y, -y)

    def compute_slope(y: Floats) -> Floats:
        return (y - means) / variances + np.tanh(y)

    modes = means
    for _ in range(_ITERATIONS):
        modes = modes - compute_slope(modes) / (1 / variances + 1)
    # The cost is convex, so Newton's method converges from outside the band.
    ends, target = modes + half_widths, compute_cost(modes) + max_drop
    for _ in range(_ITERATIONS):
        slopes = compute_slope(ends)
        ends -= (compute_cost(ends) - target) / np.where(slopes == 0, np.inf, slopes)
    return ends


def _compute_conditional_moments(
    gaussians: Gaussians, components: StackIndex, y: Floats
) -> tuple[Floats, Floats]:
    """Return the mean and variance (r, k) of each z-score, given the row's other non-NaN cells."""
    z, is_missing = gaussians.impute_z_scores(components, y), np.isnan(y)
    indices = np.broadcast_to(components, len(y))
    precisions = np.diagonal(gaussians.precisions, axis1=1, axis2=2)[indices]
    for rows, columns, block in gaussians.iter_missing_precisions(components, is_missing):
        # The Schur complement marginalizes the missing cells.
        covariance, cross = np.linalg.inv(block), gaussians.precisions[indices[rows, None], columns]
        precisions[rows] -= (cross * (covariance @ cross)).sum(axis=1)
        precisions[rows[:, None], columns] = 1 / np.diagonal(covariance, axis1=1, axis2=2)
    means = z - multiply_rows(gaussians.precisions, components, z) / precisions
    # That subtraction loses all precision for an extreme value, so impute each row's largest.
    largest, masked = (np.arange(len(y)), np.abs(z).argmax(axis=1)), y.copy()
    masked[largest] = np.nan
    means[largest] = gaussians.impute_z_scores(components, masked)[largest]
    return means, 1 / precisions
