"""The daily and weekly profiles and the trend, which are updated after each cycle of a day."""

import numpy as np

from anomcli.stats.adaptive.arrays import (
    Array,
    compute_medians,
    decode_magnitudes,
    fill_zeros,
    round_mantissas,
)
from anomcli.stats.adaptive.settings import RESIDUAL, SECONDS_PER_DAY, Settings
from anomcli.stats.adaptive.state import DAY_SLOTS, TREND_CYCLES, State

HALF_HOURS = 7 * DAY_SLOTS
_MAX_ERRORS = 6
"""A slot moves by at most this many of its profile's mean errors."""
_TREND_MEMORY_CYCLES = 30


def to_half_hours(local_times: Array) -> Array:
    """Return each time's half-hour of the week, or -1 if it is unknown."""
    half_hours = np.floor(local_times / (SECONDS_PER_DAY / DAY_SLOTS))
    return np.where(np.isnan(half_hours), -1, half_hours % HALF_HOURS).astype(np.int16)


class SlotRuns:
    """The runs of consecutive rows, in `half_hours` (s, t), that are in one half-hour."""

    def __init__(self, series: Array, half_hours: Array) -> None:
        is_start = np.ones(half_hours.shape, bool)
        is_start[:, 1:] = half_hours[:, 1:] != half_hours[:, :-1]
        self.shape, self.starts = half_hours.shape, np.flatnonzero(is_start)
        self.lengths = np.diff(self.starts, append=half_hours.size)
        self.owners = self.starts // half_hours.shape[1]
        self.series, first = series[self.owners], half_hours.take(self.starts)
        self.has_time = first >= 0
        self.slots = first % DAY_SLOTS, DAY_SLOTS + first % HALF_HOURS // 2

    def expand_rows(self, values: Array) -> Array:
        """Repeat `values` (runs, ...) for each row, giving (s, ..., t)."""
        rows = np.repeat(np.moveaxis(values, 0, -1), self.lengths, axis=-1)
        return np.moveaxis(rows.reshape(*rows.shape[:-1], *self.shape), -2, 0)

    def reduce_rows(self, ufunc: np.ufunc, values: Array) -> Array:
        """Reduce `values` (s, d, t) over each run, giving (runs, d)."""
        return ufunc.reduceat(values.swapaxes(0, 1).reshape(values.shape[1], -1), self.starts, 1).T


def compute_weights(errors: Array, settings: Settings) -> Array:
    """Return the weights (..., 2) of the daily and weekly profile, from their `errors` (..., 3)."""
    errors = errors + np.float32(1e-30)
    weights = fill_zeros(
        (np.fmin.reduce(errors, -1, keepdims=True) / errors) ** settings.constants.weight_exponent
    )
    weights /= np.maximum(weights.sum(axis=-1, keepdims=True), 1)
    return np.stack([weights[..., 1] + weights[..., 2], weights[..., 2]], axis=-1)


def lookup_seasonal(state: State, runs: SlotRuns, weights: Array) -> Array:
    """Return the seasonal part (s, d, t) of the forecast."""
    daily, weekly = (state["profiles"][runs.series, :, slots] for slots in runs.slots)
    weights = weights[runs.owners] * runs.has_time[:, None, None]
    return runs.expand_rows(daily * weights[..., 0] + weekly * weights[..., 1])


def lookup_allowances(state: State, runs: SlotRuns) -> Array | None:
    """Return the excess (s, d, sign, t) that is normal at each row's time, if there is any."""
    codes = np.maximum(*(state["allowances"][runs.series, ..., slots] for slots in runs.slots))
    return runs.expand_rows(decode_magnitudes(codes, 0)) if codes.any() else None


def add_slot_sums(
    state: State, series: Array, runs: SlotRuns, values: Array, is_used: Array
) -> None:
    """Add `values` (s, d, t) to their slots, in the rows that `is_used` (s, t) selects."""
    # Multiples of a power of two add exactly, so the sums do not depend on the batch boundaries.
    quanta = np.exp2(np.floor(np.log2(state["scales"][series, :, RESIDUAL].min(axis=-1))) - 5)
    multiples = np.rint(values / quanta[..., None])
    is_present = np.isfinite(multiples) & is_used[:, None]
    multiples[~is_present] = 0
    has_time = runs.has_time[:, None]
    sums = runs.reduce_rows(np.add, multiples) * quanta[runs.owners] * has_time
    counts = (runs.reduce_rows(np.add, is_present) * has_time).astype(np.uint16)
    for slots in runs.slots:
        np.add.at(state["slot_sums"], (runs.series, slice(None), slots), sums)
        np.add.at(state["slot_counts"], (runs.series, slice(None), slots), counts)


def update_profiles(state: State, series: Array, settings: Settings) -> None:
    """Rate the profiles on the slot means of the cycle that has ended, then learn those."""
    counts, profiles = state["slot_counts"][series], state["profiles"][series]
    means = np.where(counts, state["slot_sums"][series] / np.maximum(counts, 1), np.nan)
    state["slot_sums"][series], state["slot_counts"][series] = 0, 0
    # A column's first cycle has no errors to clip an outlier by, so the training range does.
    is_first = np.isnan(state["profile_errors"][series, :, :1])
    centres, widths = compute_medians(means)[..., None], 2 * settings.priors.scales[:, None]
    np.copyto(means, means.clip(centres - widths, centres + widths), where=is_first)
    visits, is_visited = state["visit_counts"][series], counts.any(axis=1)
    if not len(hours := np.flatnonzero(is_visited[:, DAY_SLOTS:].any(axis=0))):
        return
    slots, daily = DAY_SLOTS + hours, profiles[..., :DAY_SLOTS]
    # The weekly profile holds what the daily one leaves. Each day's own level is no part of either.
    remainders = means[..., slots] - average_half_hours(daily, visits)[..., hours % 24]
    deviations = np.stack([means[..., slots], remainders, remainders - profiles[..., slots]], 2)
    deviations -= compute_medians(deviations)[..., None]
    errors = _update_errors(state, series, deviations, is_visited, settings)[..., 1:2]

    visits = np.minimum(visits + is_visited, settings.constants.profile_visits)
    state["visit_counts"][series] = visits
    gains, limits = 1 / np.maximum(visits[:, None], np.float32(1)), _MAX_ERRORS * errors
    profiles[..., slots] += fill_zeros(
        gains[..., slots] * deviations[:, :, 2].clip(-limits, limits)
    )
    changes, limits = means[..., :DAY_SLOTS] - daily, np.where(np.isnan(limits), np.inf, limits)
    changes -= compute_medians(changes)[..., None]
    # A slot that is far beyond its new value has learned an outlier, and drops it quickly.
    is_outlier = (np.abs(changes) > limits) & (np.abs(daily + changes) < np.abs(daily) / 2)
    clipped = gains[..., :DAY_SLOTS] * changes.clip(-limits, limits)
    daily += fill_zeros(np.where(is_outlier, changes / 2, clipped))
    state["profiles"][series] = round_mantissas(profiles, 8)


def average_half_hours(daily: Array, visits: Array) -> Array:
    """Return the daily profile (s, d, 24) by hour, from the half-hours that have `visits`."""
    is_known = (visits[:, None, :DAY_SLOTS] > 0).astype(np.float32)
    sums, counts = (a[..., ::2] + a[..., 1::2] for a in (daily * is_known, is_known))
    return sums / np.maximum(counts, 1)


def _update_errors(
    state: State, series: Array, deviations: Array, is_visited: Array, settings: Settings
) -> Array:
    """Update and return the mean absolute errors (s, d, 3), given `deviations` (s, d, 3, hours)."""
    counts = np.count_nonzero(~np.isnan(deviations), axis=-1)
    errors = np.nansum(np.abs(deviations), axis=-1) / np.where(counts > 2, counts, np.nan)
    # A profile is rated only if it has seen most of the slots before.
    is_first_visit = is_visited & (state["visit_counts"][series] == 0)
    for index, part in ((1, slice(DAY_SLOTS)), (2, slice(DAY_SLOTS, None))):
        is_new = 2 * is_first_visit[:, part].sum(axis=1) > is_visited[:, part].sum(axis=1)
        errors[is_new, :, index] = np.nan
    previous = state["profile_errors"][series]
    limits = _MAX_ERRORS * np.fmax.reduce(previous, axis=-1, keepdims=True)
    changes = np.where(limits > 0, np.minimum(errors, limits), errors) - previous
    updated = previous + fill_zeros(changes) / settings.constants.profile_visits
    state["profile_errors"][series] = np.where(np.isnan(previous), errors, updated)
    return state["profile_errors"][series]


def update_trend(state: State, series: Array, settings: Settings) -> None:
    """Set the trend to the least excess change of the level in each of the last few cycles.

    A step changes the level in one cycle only, so it is no trend.
    """
    level = compute_medians(state["medians"][series, :, -settings.cycle_blocks :])
    levels = np.concatenate([state["cycle_levels"][series, :, 1:], level[..., None]], axis=-1)
    state["cycle_levels"][series] = levels
    typical, deviation = np.moveaxis(state["typical_trend"][series], -1, 0)
    excesses = np.diff(levels) - typical[..., None]
    counts = state["trend_count"][series] + ~np.isnan(excesses[..., -1]).all(axis=1)
    state["trend_count"][series] = counts
    least = np.clip(0, excesses.min(axis=-1), excesses.max(axis=-1))
    state["trend"][series] = fill_zeros(least) * (counts > TREND_CYCLES + 1)[:, None]
    limits = np.where(
        (counts > TREND_CYCLES)[:, None], 2 * get_trend_deviations(state, series), np.inf
    )
    excess, gains = (
        fill_zeros(excesses[..., -1]).clip(-limits, limits),
        1 / counts.clip(1, _TREND_MEMORY_CYCLES)[:, None],
    )
    # A leak must not widen its own threshold.
    is_learned = (counts > 1)[:, None] & (np.abs(state["trend"][series]) <= limits)
    deviation += (np.abs(excess) - deviation) * gains * is_learned
    state["typical_trend"][series] = np.stack([typical + excess * gains, deviation], axis=-1)


def get_trend_deviations(state: State, series: Array) -> Array:
    floor = state["scales"][series, :, RESIDUAL].max(axis=-1) / 20
    return np.maximum(state["typical_trend"][series, :, 1], floor)
