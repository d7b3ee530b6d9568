"""Seed the state from the arrays of format 2, which held a Gaussian for each of seven views."""

from statistics import NormalDist

import numpy as np

from anomcli.stats.adaptive.arrays import compute_medians, encode_magnitudes, fill_zeros
from anomcli.stats.adaptive.seasonal import average_half_hours
from anomcli.stats.adaptive.settings import MEAN, RESIDUAL, Settings
from anomcli.stats.adaptive.state import DAY_SLOTS, HISTORY_ENTRIES, State, create_state
from anomcli.stats.adaptive.training import ALLOWANCE_MARGIN, finish_training

_ROW, _AVERAGE, _DAILY, _DAILY_AVERAGE, _WEEKLY = 0, 1, 4, 5, 6  # the views of format 2
_SEEDED_ENTRIES = HISTORY_ENTRIES // 2


def migrate_state(old: State, settings: Settings) -> State:
    """Keep the levels, profiles and recurring excesses. The spreads become a synthetic history."""
    state = create_state(len(old["age"]), settings)
    series = np.flatnonzero(old["used"][:, _ROW].any(axis=1))
    old = {name: array[series] for name, array in old.items()}
    stds = np.where(old["used"], old["spreads"], np.nan)
    row_stds, mean_stds = stds[:, _ROW], stds[:, _AVERAGE]
    has_level = ~np.isnan(row_stds)
    state["anchor"][series] = np.where(has_level, old["means"][:, _ROW], settings.priors.levels)
    state["medians"][series] = np.where(has_level, 0, np.nan)[..., None]
    state["stds"][series] = fill_zeros(row_stds)
    if settings.has_profiles:
        profiles, visits = old["profiles"].swapaxes(1, 2), old["visits"]
        daily, weekly = profiles[..., :DAY_SLOTS], profiles[..., DAY_SLOTS:]
        daily = fill_zeros(daily - np.ma.masked_invalid(daily).mean(-1, keepdims=True).filled(0))
        weekly = weekly - np.tile(average_half_hours(daily, visits), 7)
        weekly = fill_zeros(weekly - compute_medians(weekly)[..., None])
        state["profiles"][series] = np.concatenate([daily, weekly], axis=-1)
        state["visit_counts"][series] = visits
        state["profile_errors"][series] = stds[:, [_ROW, _DAILY, _WEEKLY]].swapaxes(1, 2)
        row_stds = np.fmin.reduce(stds[:, [_ROW, _DAILY, _WEEKLY]], axis=1)
        mean_stds = np.fmin(mean_stds, stds[:, _DAILY_AVERAGE])
        # An excess was a distance in σ, of no particular column or sign.
        excesses = old["excesses"][:, None, None, :, 0, 1:].min(axis=-1) * row_stds[..., None, None]
        excesses = np.where(excesses > 0, ALLOWANCE_MARGIN * excesses, np.nan)
        state["allowances"][series] = encode_magnitudes(excesses)

    # The quantiles of a block's maximum under Gaussian noise, widened as the old threshold was.
    tails = np.maximum(old["cuts"][:, _ROW] / old["knees"][:, _ROW], 1)[:, None, None]
    probabilities = (np.arange(_SEEDED_ENTRIES) + 0.5) / _SEEDED_ENTRIES
    maxima = np.array([NormalDist().inv_cdf(p ** (1 / settings.block_rows)) for p in probabilities])
    d = row_stds.shape[1]
    maxima = np.random.default_rng(0).permuted(np.tile(maxima, (d, 1)), axis=1)
    for index, statistic_stds in ((RESIDUAL, row_stds), (MEAN, mean_stds)):
        codes = encode_magnitudes(statistic_stds[..., None] * tails * maxima)
        state["maxima"][series, :, index, :, :_SEEDED_ENTRIES] = codes[:, :, None]
    state["block_count"][series], state["epoch_end"][series] = _SEEDED_ENTRIES, _SEEDED_ENTRIES + 1
    finish_training(state, settings)
    return state
