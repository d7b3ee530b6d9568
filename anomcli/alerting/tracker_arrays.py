"""The arrays that the tracker keeps for each series."""

import numpy as np

from anomcli.alerting import escalation, latest_values, series_batch, silence, stale_columns
from anomcli.alerting.saved import SavedTracker
from anomcli.model.file import unpack_series
from anomcli.model.series_arrays import Arrays, SeriesArrays
from anomcli.readers.columns.schema import Schema


def create_state(series_count: int, d: int) -> Arrays:
    """The array names are part of the state file's format."""
    return {
        "habit": np.full(series_count, -1),  # its index in `model.series_statistics`
        "new": np.zeros(series_count, bool),  # whether a fixed model has no baseline for it
        "is_accepted": np.zeros(series_count, bool),  # whether its being new was accepted
        "heard": np.zeros(series_count, bool),  # whether it has had a row
        "severity": np.full(series_count, np.nan),
        **series_batch.create_state(series_count),
        **silence.create_state(series_count),
        **escalation.create_state(series_count, d),
        **stale_columns.create_state(series_count, d),
        **latest_values.create_state(series_count, d),
    }


def restore_arrays(saved: SavedTracker, schema: Schema, index_map: dict[int, int]) -> SeriesArrays:
    """Unpack the saved arrays. `index_map` maps saved feature indices to the model's."""
    series, d = unpack_series(saved.series), len(schema.feature_names)
    if not series.keys or len(series.keys[0]) != len(schema.by):
        return SeriesArrays()
    initial = create_state(len(series.keys), len(saved.features))  # Older formats lack some arrays.
    series = SeriesArrays(series.keys, initial | dict(series.arrays))
    if list(saved.features) == schema.feature_names:
        return series
    arrays, featureless = create_state(len(series.keys), d), create_state(0, 0)
    for name, array in series.arrays.items():
        if featureless[name].shape[1:] == array.shape[1:]:
            arrays[name] = array
            continue
        offset = featureless[name].shape[1]  # of the first per-feature column
        arrays[name][:, :offset] = array[:, :offset]
        for old_index, new_index in index_map.items():
            arrays[name][:, offset + new_index] = array[:, offset + old_index]
    return SeriesArrays(series.keys, arrays)
