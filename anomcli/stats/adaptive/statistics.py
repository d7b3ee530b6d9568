"""Compute each statistic for some blocks of several series. Nothing here changes the state."""

import numpy as np

from anomcli.frozen import Frozen
from anomcli.stats.adaptive.arrays import (
    Array,
    build_filter,
    compute_medians,
    compute_rolling_medians,
    fill_forward,
    fill_zeros,
)
from anomcli.stats.adaptive.settings import MEAN, RESIDUAL, Settings
from anomcli.stats.adaptive.state import State


class Statistics(Frozen):
    """Row arrays are (s, d, b, l), and block arrays (s, d, b). None has the seasonal part."""

    adjusted: Array  # rows: the values
    forecasts: Array  # rows
    residuals: Array  # rows: from the forecast
    means: Array  # rows: the exponentially weighted mean deviation from the level
    relation_inputs: Array  # rows: the clipped residuals, in prior scales
    relations: Array  # rows: the residual, less what the other columns' predict of it
    noise_ratios: Array  # blocks: ln of the noise of the two blocks before, over the typical one
    levels: Array  # blocks
    has_level: Array  # blocks: whether the column had a value in an earlier one
    # For the state. The first two begin with the state's own entries.
    medians: Array
    noise_levels: Array
    filter_ends: Array  # (s, d, b, 2)


def compute_statistics(
    state: State,
    series: Array,
    adjusted: Array,
    learned: Array,
    allowances: Array,
    settings: Settings,
) -> Statistics:
    """Score `adjusted` (s, d, b, l). In `learned`, the values that must not be learned are NaN.

    `allowances` (s, d, sign, b, l) is None if all are 0.
    """
    constants, block_count = settings.constants, adjusted.shape[2]
    is_missing = np.isnan(learned)
    has_missing = is_missing.any()
    medians = fill_forward(np.concatenate([state["medians"][series], compute_medians(learned)], -1))
    references, levels = (
        compute_rolling_medians(medians[..., :-1], width, block_count)
        for width in (constants.reference_blocks, constants.level_blocks)
    )
    has_level, references, levels = ~np.isnan(levels), fill_zeros(references), fill_zeros(levels)
    scales = state["scales"][series].max(axis=-1, keepdims=True)
    limits = constants.clip_scales * scales[:, :, RESIDUAL]
    mean_scales = np.where(np.isinf(scales[:, :, MEAN]), 0, scales[:, :, MEAN])
    mean_limits = limits + constants.clip_scales * mean_scales

    def remove_allowances(deviations: Array) -> Array:
        if allowances is not None:
            deviations -= np.clip(deviations, -allowances[:, :, 1], allowances[:, :, 0])
        return deviations

    def clip_deviations(centres: Array, bounds: Array) -> Array:
        deviations = remove_allowances(learned - centres[..., None])
        np.clip(deviations, -bounds[..., None], bounds[..., None], out=deviations)
        if has_missing:
            deviations[is_missing] = 0
        return deviations

    previous_ends = state["filter_ends"][series]
    clipped = clip_deviations(references, limits)
    forecasts, forecast_ends = _filter_blocks(
        clipped, references, previous_ends[..., :1], mean_limits, slice(-1), settings
    )
    if settings.signs.any():  # A return from the side that does not count is no deviation.
        is_ignored = settings.signs[:, None, None] * (forecasts - levels[..., None]) < 0
        np.copyto(forecasts, levels[..., None], where=is_ignored)
    residuals = remove_allowances(adjusted - forecasts)
    deviations, zeros = clip_deviations(levels, mean_limits), np.zeros_like(levels)
    means, mean_ends = _filter_blocks(
        deviations, zeros, previous_ends[..., 1:], mean_limits, slice(1, None), settings
    )
    differences = np.minimum(np.abs(learned[..., 1:] - learned[..., :-1]), limits[..., None])
    if has_missing:
        differences = np.where(
            np.isnan(differences),
            fill_zeros(state["typical_noise"][series])[..., None, None],
            differences,
        )
    noise = differences @ np.full(differences.shape[-1], 1 / differences.shape[-1], np.float32)
    noise[~has_level] = np.nan
    if allowances is not None:
        noise[allowances.any(axis=(2, 4))] = np.nan
    if has_missing:
        means[is_missing] = np.nan
        noise[is_missing.mean(axis=-1) > 0.25] = np.nan
    noise_levels = np.concatenate([state["noise_levels"][series], noise], -1)
    return Statistics(
        adjusted,
        forecasts,
        residuals,
        means,
        *_compute_relations(state["coefficients"][series], residuals, limits, settings),
        _compare_noise(noise_levels[..., :-1], state["typical_noise"][series], settings),
        levels,
        has_level,
        medians,
        noise_levels,
        np.stack([forecast_ends, mean_ends], axis=-1),
    )


def _filter_blocks(
    deviations: Array,
    centres: Array,
    previous_end: Array,
    limits: Array,
    rows: slice,
    settings: Settings,
) -> tuple[Array, Array]:
    """Return `centres` plus the running mean of `deviations`, and its value at each block's end.

    `rows` selects the mean before each row or after it. A block starts from what the previous one
    reaches by itself, so no recursion spans the blocks.
    """
    length = deviations.shape[-1]
    weights, start_weights = build_filter(settings.constants.half_life, length)
    ends = np.einsum("...l,l->...", deviations, weights[:, -1]) + centres
    starts = np.clip(np.concatenate([previous_end, ends[..., :-1]], -1) - centres, -limits, limits)
    means = deviations.reshape(-1, length) @ weights[:, rows]
    inputs = np.stack([starts.ravel(), centres.ravel()], axis=1)
    means += inputs @ np.stack([start_weights[rows], np.ones(length, np.float32)])
    return means.reshape(deviations.shape), ends


def _compare_noise(noise_levels: Array, typical: Array, settings: Settings) -> Array:
    """Return the milder of each two consecutive log ratios, or 0 if they differ in sign."""
    floor = (0.1 * typical + settings.priors.resolutions.astype(np.float32))[..., None]
    ratios = np.log((noise_levels + floor) / (typical[..., None] + floor))
    earlier, later = ratios[..., :-1], ratios[..., 1:]
    return np.clip(later, np.minimum(earlier, 0), np.maximum(earlier, 0))


def _compute_relations(
    coefficients: Array, residuals: Array, limits: Array, settings: Settings
) -> tuple[Array, Array]:
    """Regress each column's residual on the others'. Return the inputs, and the errors."""
    s, d = residuals.shape[:2]
    units = settings.priors.scales.astype(np.float32)[:, None]
    inputs = np.clip(residuals.reshape(s, d, -1), -limits, limits)
    if settings.signs.any():  # A deviation on the side that does not count breaks no relation.
        inputs[inputs * settings.signs[:, None] < -limits / 2] = np.nan
    inputs /= units
    is_missing = np.isnan(inputs)
    if has_missing := is_missing.any():
        inputs[is_missing] = 0
    errors = ((np.eye(d, dtype=np.float32) - coefficients) * units) @ inputs
    if has_missing:  # A prediction that depends on a missing column does not count.
        influences = np.abs(coefficients) * units * (limits / units).swapaxes(1, 2)
        errors[is_missing | (influences @ is_missing.astype(np.float32) > limits / 10)] = np.nan
    return inputs.reshape(residuals.shape), errors.reshape(residuals.shape)
