"""Detect that an open incident has worsened: its severity tripled, or another column is anomalous.

The row's severity and each column's own are tracked alike, as channels. A channel's episode lasts
while its severity keeps exceeding 1, and its reference level only rises within an episode. So
oscillation raises no alert, and a column that stays anomalous masks no other.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from anomcli.alerting.flags import FlaggedRows
from anomcli.alerting.series_batch import SeriesBatch
from anomcli.model.series_arrays import Arrays, SeriesStore
from anomcli.stats.arrays import Ints
from anomcli.stats.series import Segments

_LEVELS_PER_TRIPLING, _LEVEL_COUNT = 16, 1 << 14  # A level is a quantized log severity.
_UNREPORTED_LEVEL = -5  # The initial reference, with which a column alerts at a severity of 2.
_SETTLING_ROWS = 10  # For this long after an alert, a spreading fault counts as reported.
_ROW_CHANNEL = 0  # Feature i has channel 1 + i.


class _Peak(NamedTuple):
    """A channel's highest level so far in an episode."""

    position: int
    series_index: int
    tick: int
    channel: int
    level: int
    starts_episode: bool


def create_state(series_count: int, d: int) -> Arrays:
    return {
        "out_at": np.full((series_count, 1 + d), -(1 << 62)),  # the last tick with severity > 1
        "peak": np.zeros((series_count, 1 + d), np.int16),
        "reference": np.zeros((series_count, 1 + d), np.int16),  # the level taken as reported
        "reported": np.zeros((series_count, 2), np.int64),  # the last alert's tick and level
    }


def detect_escalations(
    batch: SeriesBatch, flags: FlaggedRows, indices: Ints, gap: int, store: SeriesStore
) -> dict[int, int | None]:
    """Return the positions, among those of the flagged rows `indices`, that are worth an alert.

    Each maps to the feature that has worsened, or to None if the whole row has.
    """
    if not len(indices):
        return {}
    peaks = _find_peaks(
        batch, flags.positions[indices], _compute_levels(flags, indices), gap, store
    )
    return {
        peak.position: None if peak.channel == _ROW_CHANNEL else peak.channel - 1
        for peak in peaks
        if _record_peak(peak, store)
    }


def _record_peak(peak: _Peak, store: SeriesStore) -> bool:
    """Update `store`, and return whether `peak` is an escalation. Peaks must come in order."""
    _, series_index, tick, channel, level, starts_episode = peak
    peak_levels, references = store["peak"][series_index], store["reference"][series_index]
    peak_levels[channel] = level
    if starts_episode:
        references[channel] = _UNREPORTED_LEVEL
    reported_tick, reported_level = store["reported"][series_index].tolist()
    is_worse: bool = level >= references.item(channel) + _LEVELS_PER_TRIPLING
    if is_settling := tick - reported_tick <= _SETTLING_ROWS:
        is_worse = is_worse or level >= reported_level + 2 * _LEVELS_PER_TRIPLING
        is_worse &= channel == _ROW_CHANNEL
    is_worse |= starts_episode and channel == _ROW_CHANNEL
    if is_worse:
        references[:] = peak_levels
        store["reported"][series_index] = tick, peak_levels[_ROW_CHANNEL]
    elif is_settling:
        references[channel] = level
    return is_worse


def _find_peaks(
    batch: SeriesBatch, flagged_positions: Ints, level_matrix: Ints, gap: int, store: SeriesStore
) -> Iterator[_Peak]:
    """Return the peaks by position, then highest first. Even a long episode has only a few."""
    channels, flagged_indices = np.nonzero(level_matrix)
    levels, positions = level_matrix[channels, flagged_indices], flagged_positions[flagged_indices]
    series_indices = batch.segments.series_indices[positions]
    ticks: np.ndarray = batch.ticks[positions]
    segments = Segments.from_sorted(series_indices * len(level_matrix) + channels)
    starts_episode = ticks - segments.shift_values(ticks, store["out_at"].reshape(-1)) > gap
    is_start = starts_episode.copy()  # of an episode, or of its part in this batch
    is_start[segments.starts] = True
    episodes = np.cumsum(is_start) - 1
    stored_peaks = np.where(starts_episode, 0, store["peak"][series_indices, channels])[is_start]
    is_rising = np.diff(np.maximum.accumulate(episodes * _LEVEL_COUNT + levels), prepend=-1) > 0
    indices = np.flatnonzero(is_rising & (levels > stored_peaks[episodes]))
    indices = indices[np.lexsort((-levels[indices], positions[indices]))]
    fields = positions, series_indices, ticks, channels, levels, starts_episode
    return map(_Peak, *(values[indices].tolist() for values in fields))


def _compute_levels(flags: FlaggedRows, indices: Ints) -> Ints:
    """Return each channel's level (1 + d, r) in r flagged rows; 0 for a severity of 1 or less."""
    severities = np.vstack([flags.severities[indices], flags.cell_severities[indices].T])
    levels = np.log(np.fmax(severities, 1)) * (_LEVELS_PER_TRIPLING / np.log(3))
    return np.ceil(levels.clip(max=_LEVEL_COUNT - 1)).astype(np.intp)
