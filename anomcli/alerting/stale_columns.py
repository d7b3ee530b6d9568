"""Detect columns that repeat one value, or are empty, for far longer than they did in training."""

from collections.abc import Iterator

import numpy as np

from anomcli.alerting.events import AlertDetail, AlertEvent, IncidentKind, IncidentUpdate
from anomcli.alerting.series_batch import SeriesBatch
from anomcli.errors import format_list
from anomcli.model.fitted import FittedModel
from anomcli.model.series_arrays import Arrays, SeriesStore
from anomcli.stats.arrays import Bools, Floats, Ints

# A run is stale at this multiple of the longest in training, and no fewer rows than the minimum.
_RUN_LENGTH_FACTOR, _MIN_RUN_LENGTH = 10, 20
# A column is exempt if one run exceeded this fraction of training, as an error count of 0 does.
_MAX_RUN_FRACTION = 1 / 20
_STATISTIC_NAMES: dict[IncidentKind, str] = {"frozen": "repeats", "empty": "empties"}


def create_state(series_count: int, d: int) -> Arrays:
    return {
        "values": np.full((series_count, d), np.nan),
        **{f"{kind}_rows": np.zeros((series_count, d), np.int64) for kind in _STATISTIC_NAMES},
        **{kind: np.zeros((series_count, d), bool) for kind in _STATISTIC_NAMES},
    }


def compute_run_length_limits(model: FittedModel) -> dict[IncidentKind, Floats]:
    """Return the run length (s + 1, d) that is stale in each training series, then in any other."""
    limits, arrays = {}, model.series_statistics.arrays
    for kind, name in _STATISTIC_NAMES.items() if arrays else ():
        is_exempt = arrays[name] > _MAX_RUN_FRACTION * arrays["rows"][:, None]
        limit = np.maximum(_RUN_LENGTH_FACTOR * arrays[name], _MIN_RUN_LENGTH)
        limit = np.where(is_exempt, np.inf, limit)
        limits[kind] = np.vstack([limit, limit.max(axis=0)])
    return limits


def detect_stale_columns(
    batch: SeriesBatch, limits: dict[IncidentKind, Floats], store: SeriesStore
) -> Iterator[IncidentUpdate]:
    """A series' stale columns of one kind are one incident, which lasts until all recover."""
    segments, x = batch.segments, batch.scored.batch.raw.values.T.take(batch.order, axis=1).T
    masks = {"frozen": x == segments.shift_values(x, store["values"]), "empty": np.isnan(x)}
    for kind, limit in limits.items():
        was_stale, mask = store[kind], masks[kind]
        mask[:, np.isinf(limit).all(axis=0) & ~was_stale.any(axis=0)] = False
        positions, columns, lengths = segments.compute_run_lengths(mask, store[f"{kind}_rows"])
        series_indices = segments.series_indices[positions]
        is_stale = lengths >= limit[store["habit"][series_indices], columns]
        # A stale run that continues from an earlier batch stays so, even if a refit raised `limit`.
        offsets = positions - segments.starts[segments.ends.searchsorted(positions)]
        is_stale |= was_stale[series_indices, columns] & (lengths > offsets + 1)
        if is_stale.any() or was_stale[segments.unique_series].any():
            stale_lengths: np.ndarray = np.zeros(x.shape, np.intp)
            stale_lengths[positions[is_stale], columns[is_stale]] = lengths[is_stale]
            previous_mask = segments.shift_values(stale_lengths, was_stale) > 0
            yield from _build_updates(batch, kind, x, stale_lengths, previous_mask)


def _build_updates(
    batch: SeriesBatch, kind: IncidentKind, x: Floats, stale_lengths: Ints, previous_mask: Bools
) -> Iterator[IncidentUpdate]:
    """`stale_lengths` (n, d) is 0 unless stale; `previous_mask` is staleness one row earlier."""
    names = batch.scored.batch.input.column_mapping.feature_names
    positions = np.flatnonzero(((stale_lengths > 0) != previous_mask).any(axis=1))
    for position, key in zip(positions.tolist(), batch.get_keys(positions), strict=True):
        lengths, was_stale = stale_lengths[position], previous_mask[position]
        row_index, old_lengths = int(batch.order[position]), lengths[was_stale]
        added = np.flatnonzero((lengths > 0) & ~was_stale).tolist()
        if not lengths.any():
            reason = "changing again" if kind == "frozen" else "values are coming again"
            yield IncidentUpdate(row_index, key, kind, "resolved", AlertDetail(reason))
        # A run that began at about the same row as the others is part of the reported fault.
        elif added and (not old_lengths.any() or old_lengths.min() > 2 * lengths[added].min()):
            if kind == "frozen":
                cells = format_list([f"{names[i]}={x[position, i]:.15g}" for i in added], 5)
                reason = f"{cells} {'has' if len(added) == 1 else 'have'} not changed"
            else:
                reason = f"no value in {format_list([names[i] for i in added], 5)}"
            detail = AlertDetail(f"{reason} for {lengths[added].min()} rows", tuple(added))
            event: AlertEvent = "worsened" if was_stale.any() else "opened"
            yield IncidentUpdate(row_index, key, kind, event, detail)
