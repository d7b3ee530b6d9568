"""Advance the state by complete blocks, and at the end of an epoch update what was fixed."""

import numpy as np

from anomcli.frozen import Frozen
from anomcli.stats.adaptive import calibration, seasonal
from anomcli.stats.adaptive.arrays import Array, compute_medians, fill_zeros
from anomcli.stats.adaptive.settings import NOISE, TREND, Settings
from anomcli.stats.adaptive.state import State
from anomcli.stats.adaptive.statistics import Statistics
from anomcli.stats.adaptive.training import RecurringExcesses

_EPOCHS_PER_AGE, _MAX_EPOCH_BLOCKS = 8, 64
"""An epoch lasts an eighth of the series' age, and ends with its cycle at the latest."""
_MEMORY_EPOCHS = 30
"""Of the typical noise and the regression."""


class LearningMode(Frozen):
    is_training: bool = False  # whether flagged rows train the profiles
    updates_profiles: bool = True
    excesses: RecurringExcesses | None = None


def commit_blocks(
    state: State, series: Array, statistics: Statistics, is_excluded: Array, count: int
) -> None:
    """Learn the first `count` blocks. `is_excluded` marks cells, or is None."""
    maxima = np.empty((*statistics.levels.shape[:2], TREND, 2, count), np.float32)
    for index, rows in enumerate((statistics.residuals, statistics.means, statistics.relations)):
        rows = rows if is_excluded is None else np.where(is_excluded, np.nan, rows)
        # NumPy reduces a leading axis several times faster than a short last one.
        rows = np.ascontiguousarray(np.moveaxis(rows[:, :, :count], -1, 0))
        maxima[:, :, index, 0], maxima[:, :, index, 1] = np.fmax.reduce(rows), -np.fmin.reduce(rows)
    ratios, has_level = statistics.noise_ratios[..., :count], statistics.has_level[..., :count]
    maxima[:, :, NOISE, 0], maxima[:, :, NOISE, 1] = ratios, -ratios
    inputs = statistics.relation_inputs[:, :, :count].astype(np.float64)
    if (is_skipped := ~has_level).any():
        np.copyto(maxima, np.nan, where=is_skipped[:, :, None, None])
        inputs[is_skipped] = 0
    if is_excluded is not None:
        inputs[is_excluded[:, :, :count]] = 0
    calibration.record_maxima(state, series, maxima)
    for name, array in (("medians", statistics.medians), ("noise_levels", statistics.noise_levels)):
        state[name][series] = array[..., count : count + state[name].shape[-1]]
    state["filter_ends"][series] = statistics.filter_ends[:, :, count - 1]
    inputs = inputs.reshape(*inputs.shape[:2], -1)
    state["products"][series] += inputs @ inputs.swapaxes(1, 2)
    state["block_count"][series] += count


def end_epoch(state: State, series: Array, settings: Settings, mode: LearningMode) -> None:
    ages, cycle_blocks = state["block_count"][series], settings.cycle_blocks
    if len(ended := series[ages % cycle_blocks == 0]):
        _end_cycle(state, ended, settings, mode)
    lengths = np.clip(ages // _EPOCHS_PER_AGE, 1, _MAX_EPOCH_BLOCKS)
    lengths = np.minimum(lengths, cycle_blocks - ages % cycle_blocks)
    noise, typical = compute_medians(state["noise_levels"][series]), state["typical_noise"][series]
    changes = np.minimum(fill_zeros(noise - typical), 2 * typical + settings.priors.resolutions)
    gains = np.maximum(lengths / (ages + lengths), 1 / _MEMORY_EPOCHS)[:, None]
    state["typical_noise"][series] = np.where(np.isnan(typical), noise, typical + gains * changes)
    _update_regression(state, series, settings)
    calibration.update_calibration(state, series, settings)
    state["epoch_end"][series] = ages + lengths
    calibration.reserve_entries(state, series, settings)


def _end_cycle(state: State, series: Array, settings: Settings, mode: LearningMode) -> None:
    if settings.has_profiles:
        if mode.updates_profiles:
            seasonal.update_profiles(state, series, settings)
        if mode.excesses:
            mode.excesses.end_cycle(series)
        seasonal.update_trend(state, series, settings)
    state["prior_weight"][series] /= 2
    # The anchor follows the level, which keeps the float32 offsets precise.
    shifts = fill_zeros(compute_medians(state["medians"][series]))
    state["anchor"][series] += shifts
    state["filter_ends"][series, :, 0] -= shifts
    for name in ("medians", "cycle_levels"):
        state[name][series] -= shifts[..., None]


def _update_regression(state: State, series: Array, settings: Settings) -> None:
    products = state["products"][series]
    identity = np.eye(d := products.shape[-1])
    stds = np.sqrt(np.diagonal(products, axis1=1, axis2=2))[..., None] + 1e-15
    # The ridge keeps a regression on few rows from fitting their noise.
    ridge = 1e-3 + d / (state["block_count"][series, None, None] * settings.block_rows)
    correlations = products / stds / stds.swapaxes(1, 2) * (1 - identity) + (1 + ridge) * identity
    precisions = np.linalg.inv(correlations)
    coefficients = identity - precisions / np.diagonal(precisions, axis1=1, axis2=2)[..., None]
    state["coefficients"][series] = coefficients * stds / stds.swapaxes(1, 2)
    state["products"][series] = products * (1 - 1 / _MEMORY_EPOCHS)
