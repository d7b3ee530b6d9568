"""Each series' latest value of each feature, with its expected value and band."""

import numpy as np

from anomcli.alerting.series_batch import SeriesBatch
from anomcli.model.bands import compute_row_bands
from anomcli.model.series_arrays import Arrays, SeriesStore


def create_state(series_count: int, d: int) -> Arrays:
    """The last axis is the value, the lower bound, the expected value and the upper bound."""
    return {"latest_values": np.full((series_count, d, 4), np.nan)}


def record_latest_values(batch: SeriesBatch, store: SeriesStore) -> None:
    """Store the last value of each feature in each series. An empty cell changes nothing."""
    scored, segments = batch.scored, batch.segments
    x = scored.batch.x
    positions = np.repeat(segments.ends[:, None], x.shape[1], axis=1)  # (p, d)
    if len(columns := np.flatnonzero(np.isnan(x[batch.order[segments.ends]]).any(axis=0))):
        is_empty = np.isnan(x[:, columns])[batch.order]
        candidates = np.where(is_empty, -1, np.arange(len(batch.order))[:, None])
        positions[:, columns] = np.maximum.reduceat(candidates, segments.starts)
    segment_indices, features = np.nonzero(positions >= 0)
    if not len(features):
        return
    rows, inverse = np.unique(batch.order[positions[positions >= 0]], return_inverse=True)
    temporal_features = scored.batch.temporal_features
    bands = compute_row_bands(scored.model, scored.scores, temporal_features, rows)
    values = np.c_[x[rows[inverse], features], bands[inverse, features]]
    store["latest_values"][segments.unique_series[segment_indices], features] = values
