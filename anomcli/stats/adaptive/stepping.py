"""Score a batch's rows step by step, and advance the state. A step lies within one epoch."""

from collections.abc import Iterator

import numpy as np

from anomcli.frozen import Frozen
from anomcli.stats.adaptive import calibration, seasonal
from anomcli.stats.adaptive.arrays import Array
from anomcli.stats.adaptive.learning import LearningMode, commit_blocks, end_epoch
from anomcli.stats.adaptive.settings import MEAN, RELATION, RESIDUAL, TREND, Settings
from anomcli.stats.adaptive.state import State
from anomcli.stats.adaptive.statistics import Statistics, compute_statistics
from anomcli.stats.arrays import iter_slices
from anomcli.stats.series import Segments

_MAX_VALUE = 1e30
"""A greater value, such as an infinity or an error code, is scored as this one."""
_STEP_CELLS = 1 << 17


class Rows(Frozen):
    """t rows of each of s series: the pending ones, then the new ones, then padding."""

    series: Array  # (s,)
    positions: Array  # (s, t): in the batch; -1 for a row that is not in it
    values: Array  # (s, d, t): offsets from the anchor
    learned: Array  # the same, with NaN in rows that must not be learned
    half_hours: Array  # (s, t)
    complete_count: int  # of blocks


class Step(Frozen):
    """The scores of some `Rows`, and what it takes to explain them."""

    positions: Array
    z: list[Array]  # for each statistic (s, d, t or b or 1), in scales
    distances: Array  # (statistic, s, t)
    thresholds: Array  # (s, statistic)
    scales: Array  # (s, d, statistic, sign)
    anchors: Array  # (s, d)
    seasonal: Array  # (s, d, t)
    forecasts: Array  # (s, d, t), without the anchor and the seasonal part
    levels: Array  # (s, d, b), likewise
    weights: Array  # (s, d, 2): of the daily and weekly profile
    typical_noise: Array  # (s, d)
    typical_trend: Array  # (s, d)


def iter_steps(
    state: State,
    segments: Segments,
    columns: Array,
    local_times: Array,
    is_learned: Array,
    settings: Settings,
    mode: LearningMode,
) -> Iterator[Step]:
    """Process `columns` (d, n), whose rows are grouped by `segments` and in time order."""
    length, half_hours = settings.block_rows, seasonal.to_half_hours(local_times)
    cursors, stops = segments.starts.copy(), segments.ends + 1
    while len(active := np.flatnonzero(cursors < stops)):
        series = segments.unique_series[active]
        pending = state["pending_count"][series]
        capacities = (state["epoch_end"][series] - state["block_count"][series]) * length
        totals = np.minimum(pending + (stops - cursors)[active], capacities)
        # Series share a step if they have as many complete blocks, and as many in all.
        shapes = totals // length + -(-totals // length)
        for shape in np.unique(shapes).tolist():
            members, ranks = np.flatnonzero(shapes == shape), np.arange(-(-shape // 2) * length)
            for part in iter_slices(len(members), _STEP_CELLS // (len(ranks) * len(columns))):
                chosen = members[part]
                is_new = (ranks >= pending[chosen, None]) & (ranks < totals[chosen, None])
                positions = np.where(is_new, (cursors[active] - pending)[chosen, None] + ranks, -1)
                with np.errstate(all="ignore"):
                    arrays = _gather_rows(
                        state, series[chosen], positions, columns, half_hours, is_learned
                    )
                    step = _run_step(
                        state, Rows(series[chosen], positions, *arrays, shape // 2), settings, mode
                    )
                state["pending_count"][series[chosen]] = totals[chosen] % length
                yield step
        cursors[active] += totals - pending


def _gather_rows(
    state: State,
    series: Array,
    positions: Array,
    columns: Array,
    half_hours: Array,
    is_learned: Array,
) -> tuple[Array, Array, Array]:
    values = np.empty((len(series), len(columns), positions.shape[1]), np.float32)
    np.subtract(columns.take(positions, 1).swapaxes(0, 1), state["anchor"][series, :, None], values)
    np.clip(values, -_MAX_VALUE, _MAX_VALUE, out=values)
    slots, is_new = half_hours[positions], positions >= 0
    if not is_new.all():
        np.copyto(values, np.nan, where=~is_new[:, None])
        length = state["pending_slots"].shape[1]
        is_pending = np.arange(length) < state["pending_count"][series, None]
        np.copyto(values[..., :length], state["pending_values"][series], where=is_pending[:, None])
        np.copyto(slots[:, :length], state["pending_slots"][series], where=is_pending)
    is_excluded = is_new & ~is_learned[positions]
    learned = np.where(is_excluded[:, None], np.nan, values) if is_excluded.any() else values
    return values, learned, slots


def _run_step(state: State, rows: Rows, settings: Settings, mode: LearningMode) -> Step:
    series, (s, d, t), length = rows.series, rows.values.shape, settings.block_rows
    shape, learns_all = (s, d, t // length, length), rows.learned is rows.values
    weights = seasonal.compute_weights(state["profile_errors"][series], settings)
    runs, profile, allowances = None, np.broadcast_to(np.float32(0), (s, d, t)), None
    if settings.has_profiles:
        runs = seasonal.SlotRuns(series, rows.half_hours)
        profile = seasonal.lookup_seasonal(state, runs, weights)
        if (allowances := seasonal.lookup_allowances(state, runs)) is not None:
            allowances = allowances.reshape(s, d, 2, *shape[2:])
    adjusted = np.subtract(rows.values, profile, order="C").reshape(shape)
    learned = adjusted if learns_all else (rows.learned - profile).reshape(shape)
    statistics = compute_statistics(state, series, adjusted, learned, allowances, settings)

    trend_scales = settings.constants.trend_margin * seasonal.get_trend_deviations(state, series)
    scales = np.concatenate([state["scales"][series], np.tile(trend_scales[..., None, None], 2)], 2)
    thresholds = np.column_stack([state["thresholds"][series], np.ones(s, np.float32)])
    step = Step(
        rows.positions,
        *_compute_distances(statistics, state["trend"][series], scales, thresholds, settings),
        thresholds,
        scales,
        state["anchor"][series],
        profile,
        statistics.forecasts.reshape(s, d, t),
        statistics.levels,
        weights,
        state["typical_noise"][series],
        state["typical_trend"][series, :, 0],
    )

    has_pending = rows.complete_count < shape[2]
    state["pending_values"][series] = rows.learned[..., -length:] if has_pending else 0
    state["pending_slots"][series] = rows.half_hours[:, -length:] if has_pending else 0
    if not rows.complete_count:
        return step
    is_used = np.broadcast_to(np.arange(t) < rows.complete_count * length, (s, t))
    if runs and mode.excesses:
        residuals = np.where(is_used[:, None], statistics.residuals.reshape(s, d, t), np.nan)
        mode.excesses.add_residuals(runs, residuals, scales[:, :, RESIDUAL])
    if runs and mode.updates_profiles:
        is_flagged = (step.distances[: MEAN + 1] > thresholds.T[: MEAN + 1, :, None]).any(axis=0)
        is_used = is_used & (mode.is_training | ~is_flagged)
        seasonal.add_slot_sums(state, series, runs, rows.learned, is_used)
    is_excluded = None if learns_all else np.isnan(learned)
    commit_blocks(state, series, statistics, is_excluded, rows.complete_count)
    if len(ended := series[state["block_count"][series] == state["epoch_end"][series]]):
        end_epoch(state, ended, settings, mode)
    return step


def _compute_distances(
    statistics: Statistics, trend: Array, scales: Array, thresholds: Array, settings: Settings
) -> tuple[list[Array], Array]:
    """Return each statistic in scales, and its distance across the columns."""
    s, d, block_count, length = statistics.residuals.shape
    inverse_scales = 1 / calibration.apply_signs(scales, settings)
    arrays = statistics.residuals, statistics.means, statistics.relations, statistics.noise_ratios
    z, distances = [], np.zeros((TREND + 1, s, block_count * length), np.float32)
    for index, array in enumerate((*arrays, trend)):
        array, inverse = array.reshape(s, d, -1), inverse_scales[:, :, index, :, None]
        if not inverse.any():
            z.append(np.zeros((s, d, 1), np.float32))
            continue
        magnitudes = array * inverse[:, :, 0]
        np.maximum(magnitudes, array * -inverse[:, :, 1], out=magnitudes)
        combined = calibration.combine_columns(magnitudes, settings)
        distances[index] = combined.repeat(distances.shape[-1] // array.shape[-1], axis=-1)
        z.append(np.copysign(magnitudes, array, out=magnitudes))

    # The mean lags behind the rows. It does not count in a column that is back at its level.
    owners, positions = np.nonzero(distances[MEAN] > thresholds[:, MEAN, None] / 2)
    if len(owners):
        cells = owners, slice(None), *np.divmod(positions, length)
        deviations = statistics.adjusted[cells] - statistics.levels[cells[:3]]
        still_deviates = deviations / statistics.means[cells] > 0.5
        statistics.means[cells] *= still_deviates
        z[MEAN][owners, :, positions] *= still_deviates
        magnitudes = np.abs(z[MEAN][owners, :, positions])
        distances[MEAN, owners, positions] = calibration.combine_columns(magnitudes, settings)
    # A column that is flagged by itself would also put its related columns at fault.
    distances[RELATION][distances[RESIDUAL] > thresholds[:, RESIDUAL, None]] = 0
    distances[:, np.isnan(distances[RESIDUAL])] = np.nan
    return z, np.minimum(distances, _MAX_VALUE)
