"""Series that a fixed model's training lacked, which are scored against its pooled baseline."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from anomcli.alerting.events import AlertDetail, IncidentUpdate
from anomcli.alerting.series_batch import SeriesBatch
from anomcli.model.series_arrays import Key, SeriesStore
from anomcli.stats.arrays import Ints

_DETAIL = AlertDetail(
    "training had no such series, so its rows are scored against the pooled baseline. Fit again"
)
_REOPEN_SEVERITY = 2


def detect_openings(
    batch: SeriesBatch, retirements: Mapping[Key, Sequence[int]], store: SeriesStore
) -> Iterator[IncidentUpdate]:
    """Open `new` at a series' first row, and at its first after each row index in `retirements`."""
    segments = batch.segments
    is_new = store["new"][segments.unique_series]
    starts, ends = segments.starts[is_new], segments.ends[is_new]
    for key, start, end in zip(batch.get_keys(starts), starts, ends, strict=True):
        rows = batch.order[start : end + 1]
        for first_row in (0, *retirements.get(key, ())):
            for row_index in rows[rows >= first_row][:1].tolist():
                yield IncidentUpdate(row_index, key, "new", "opened", _DETAIL)


def debounce_flags(
    batch: SeriesBatch, flagged_positions: Ints, gap: int, store: SeriesStore
) -> Ints:
    """Return `flagged_positions` without those that would reopen a new series' mild anomaly.

    A series whose normal level is near the pooled threshold would otherwise flap.
    """
    series_indices = batch.segments.series_indices[flagged_positions]
    indices = np.flatnonzero(store["new"][series_indices])
    positions, series_indices = flagged_positions[indices], series_indices[indices]
    is_severe = batch.scored.scores.severity[batch.order[positions]] >= _REOPEN_SEVERITY
    stored_ticks = store["out_at"][series_indices, 0]  # negative if never flagged
    last_ticks = dict(zip(series_indices.tolist(), stored_ticks.tolist(), strict=True))
    fields, dropped = (indices, series_indices, batch.ticks[positions], is_severe), []
    for index, series, tick, can_reopen in zip(*(a.tolist() for a in fields), strict=True):
        if can_reopen or last_ticks[series] < 0 or tick - last_ticks[series] <= gap:
            last_ticks[series] = tick
        else:
            dropped.append(index)
    return np.delete(flagged_positions, dropped)
