"""What only training learns: the priors, each series' σ, and excesses that recur at one time."""

import numpy as np

from anomcli.stats.adaptive.arrays import (
    Array,
    compute_medians,
    compute_quantiles,
    decode_magnitudes,
    encode_magnitudes,
)
from anomcli.stats.adaptive.calibration import update_calibration
from anomcli.stats.adaptive.seasonal import SlotRuns
from anomcli.stats.adaptive.settings import Priors, Settings
from anomcli.stats.adaptive.state import DAY_SLOTS, State, create_state
from anomcli.stats.arrays import Floats, Ints, split_by_group
from anomcli.stats.profile import compute_profiles

ALLOWANCE_MARGIN = 1.25
_RETAINED_ARRAYS = ("profiles", "visit_counts", "profile_errors", "allowances", "stds")
_MIN_TRAINED_BLOCKS = 4
_RECURRING_VISITS, _MIN_RECURRING_VISITS = 4, 3  # The second applies if training has no more.
_MIN_JOB_FRACTION, _MAX_BRIEF_COLUMNS = 1 / 4, 2


def estimate_priors(y: Floats, stds: Floats, known_resolutions: Floats) -> Priors:
    """Use a sample y (n, d), the series' `stds` (g, d), and resolutions (d,) that may be NaN."""
    levels, ranked = np.nanmedian(y, axis=0), np.sort(y, axis=0)
    differences = np.diff(ranked, axis=0)
    resolutions = np.fmin.reduce(np.where(differences > 0, differences, np.nan), axis=0)
    resolutions = np.where(np.isnan(known_resolutions), resolutions, known_resolutions)
    # A constant column has no unit to go by, so any change in its first four digits counts.
    resolutions = np.where(
        np.isnan(resolutions), 1e-4 * np.abs(levels + (levels == 0)), resolutions
    )
    resolutions = np.clip(resolutions, 1e-12 * np.abs(levels) + 1e-30, 1e25)
    bounds = np.array([(profile.low, profile.high) for profile in compute_profiles(y)])
    scales = np.clip(np.abs(bounds - levels[:, None]).max(axis=1), 3 * resolutions, 1e26)
    return Priors(levels, scales, np.nan_to_num(compute_medians(stds.T)).astype(float), resolutions)


def estimate_stds(y: Floats, groups: Ints, group_count: int) -> Floats:
    """Return each group's σ (g, d), with values that are far outside its range clipped."""
    stds = np.zeros((group_count, y.shape[1]))
    for group, rows in enumerate(split_by_group(groups, group_count)):
        if len(rows):
            values = (y[rows] - np.fmin.reduce(y[rows[: len(rows) // 2 + 1]])).T.clip(-1e30, 1e30)
            low, first, third, high = compute_quantiles(
                values[None], [[0.01], [0.25], [0.75], [0.99]]
            )
            reach = np.where(third > first, 15 * (third - first), np.inf)
            low, high = np.maximum(low, first - reach), np.minimum(high, third + reach)
            margin = np.where(high > low, 4 * (high - low), np.inf)
            clipped = np.ma.masked_invalid(values.T.clip(low - margin, high + margin))
            stds[group] = clipped.std(axis=0).filled(0)
    return stds


def restart_state(state: State, settings: Settings) -> None:
    """Prepare `state` for another pass over the same rows, with the profiles that it has."""
    for name, initial in create_state(1, settings).items():
        if name not in _RETAINED_ARRAYS:
            state[name][:] = initial


def finish_training(state: State, settings: Settings) -> None:
    """Drop the prior of each series that has a history of its own."""
    series = np.flatnonzero(state["block_count"] >= _MIN_TRAINED_BLOCKS)
    state["prior_weight"][series] = 0
    for part in np.array_split(series, len(series) // 256 + 1) if len(series) else ():
        update_calibration(state, part, settings)


class RecurringExcesses:
    """Finds the largest residual that each slot had on several consecutive visits."""

    def __init__(self, state: State) -> None:
        """The arrays hold encoded magnitudes, in which 0 means none."""
        self._current, self._largest = np.zeros((2, *state["allowances"].shape), np.uint16)
        self._recent = np.zeros((_RECURRING_VISITS, *self._current.shape), np.uint16)

    def add_residuals(self, runs: SlotRuns, residuals: Array, scales: Array) -> None:
        """Add `residuals` (s, d, t), given their `scales` (s, d, sign)."""
        sides, scales = (np.fmax(residuals, 0), np.fmax(-residuals, 0)), scales[runs.owners]
        maxima, sums = (
            np.stack([runs.reduce_rows(ufunc, side) for side in sides], axis=-1)
            for ufunc in (np.maximum, np.add)
        )
        # A brief burst in several columns at once stays an anomaly, even if it comes nightly.
        is_brief = sums < _MIN_JOB_FRACTION * maxima * runs.lengths[:, None, None]
        is_burst = ((maxima > scales) & is_brief).sum(axis=(1, 2)) > _MAX_BRIEF_COLUMNS
        maxima[is_burst] = np.minimum(maxima, scales)[is_burst]
        for slots in runs.slots:
            np.maximum.at(self._current, (runs.series, ..., slots), encode_magnitudes(maxima))

    def end_cycle(self, series: Array) -> None:
        current, recent = self._current[series], self._recent[:, series]
        is_visited, daily = current > 0, current[..., :DAY_SLOTS]
        # A job may start a little early or late.
        daily[:] = np.maximum.reduce([np.roll(daily, shift, axis=-1) for shift in (-1, 0, 1)])
        recent = np.where(is_visited, np.concatenate([recent[1:], current[None]]), recent)
        self._largest[series] = np.maximum(self._largest[series], recent.min(axis=0))
        self._recent[:, series], self._current[series] = recent, 0

    def store_allowances(self, state: State, settings: Settings) -> bool:
        """Keep the excesses that stand out from the other slots'. Return whether there are any."""
        for index, recent in enumerate(self._recent.swapaxes(0, 1)):
            codes = np.where(
                recent[0], self._largest[index], recent[-_MIN_RECURRING_VISITS:].min(0)
            )
            largest = decode_magnitudes(codes)
            typical = compute_medians(largest[..., :DAY_SLOTS].max(axis=1))
            limits = settings.constants.recurring_ratio * np.fmax(
                typical, settings.priors.resolutions
            )
            largest[~(largest > limits[:, None, None])] = np.nan
            state["allowances"][index] = encode_magnitudes(ALLOWANCE_MARGIN * largest)
        return bool(state["allowances"].any())
