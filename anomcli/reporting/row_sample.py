"""A bounded sample of scored rows that includes the most severe, for tables and plots."""

import numpy as np

from anomcli.frozen import Frozen
from anomcli.model.reasons import explain_rows
from anomcli.model.series_arrays import Key
from anomcli.pipeline.feature_batch import Labels
from anomcli.pipeline.scored_batch import ScoredBatch
from anomcli.readers.columns.categories import ANOMALY, UNLABELLED
from anomcli.stats.arrays import Bools, Floats, Ints
from anomcli.stats.contributions import MAX_TOP_FEATURES

_SAMPLE_SIZES = (12_000, 1_000, 2_000, 1_000)
"""The capacity of each reservoir: all rows, most severe, flagged, and missed anomalies."""
_MAX_CELLS = 2_000_000


class RowSample(Frozen):
    """n rows, in the order in which they were scored."""

    row_numbers: Ints  # continuing across inputs
    x: Floats  # (n, d)
    series_indices: Ints  # into `series_keys`
    baseline_indices: Ints
    timestamps: Floats
    local_times: Floats
    severity: Floats
    flagged: Bools
    labels: Labels
    top_features: Ints  # (n, MAX_TOP_FEATURES): those in a flagged row's reason, padded with -1
    uniform_mask: Bools  # the rows that form a uniform sample of the input
    series_keys: list[Key]

    def to_local_times(self, timestamps: Floats) -> Floats:
        """Shift each of `timestamps` by the UTC offset of the next sampled row."""
        order = np.argsort(self.timestamps)[: np.count_nonzero(~np.isnan(self.timestamps))]
        offsets = (self.local_times - self.timestamps)[order]
        return timestamps + offsets[np.searchsorted(self.timestamps[order][:-1], timestamps)]


class RowSampler:
    """Each reservoir retains the rows with the smallest sort keys; the earliest win ties."""

    def __init__(self, feature_count: int) -> None:
        scale = min(_MAX_CELLS / (feature_count * _SAMPLE_SIZES[0]), 1)
        self._capacities = [round(size * scale) for size in _SAMPLE_SIZES]
        self._rng = np.random.default_rng(0)
        self._key_limits = np.full(len(_SAMPLE_SIZES), np.inf)  # a full reservoir's largest key
        self._series: dict[Key, int] = {}
        self._arrays: dict[str, np.ndarray] = {}  # fields of `RowSample`, and "sort_keys"

    def add_batch(self, scored: ScoredBatch, row_offset: int) -> None:
        batch, severity, flagged = scored.batch, scored.scores.severity, scored.scores.flagged
        labels = np.full(len(batch), UNLABELLED, np.int8) if batch.labels is None else batch.labels
        draws = np.where(np.isnan(severity), np.nan, self._rng.random(len(batch)))
        is_missed = (labels == ANOMALY) & ~flagged
        sort_keys = np.array([draws, -severity, *np.where([flagged, is_missed], draws, np.nan)])
        indices = np.unique(np.concatenate(self._select_smallest(sort_keys, self._key_limits)))
        explanations = explain_rows(scored.scores, indices[flagged[indices]])
        top_features = np.full((len(indices), MAX_TOP_FEATURES), -1)
        top_features[flagged[indices]] = np.where(explanations.is_named, explanations.columns, -1)
        series = [self._series.setdefault(key, len(self._series)) for key in batch.series.values]
        arrays = {
            "row_numbers": batch.row_numbers[indices] + row_offset,
            "x": batch.x[indices],
            "series_indices": np.array(series)[batch.series.codes[indices]],
            "baseline_indices": np.broadcast_to(scored.baseline_indices, len(batch))[indices],
            "timestamps": batch.timestamps[indices],
            "local_times": (batch.times.local if batch.times else batch.timestamps)[indices],
            "severity": severity[indices],
            "flagged": flagged[indices],
            "labels": labels[indices],
            "top_features": top_features,
            "sort_keys": sort_keys.T[indices],
        }
        for name, previous in self._arrays.items():
            arrays[name] = np.concatenate([previous, arrays[name]])
        sort_keys = arrays["sort_keys"].T
        reservoirs = self._select_smallest(sort_keys, np.full(len(_SAMPLE_SIZES), np.inf))
        for index, members in enumerate(reservoirs):
            if len(members) == self._capacities[index]:
                self._key_limits[index] = sort_keys[index, members].max()
        retained = np.unique(np.concatenate(reservoirs))
        self._arrays = {name: array[retained] for name, array in arrays.items()}

    def build_sample(self) -> RowSample | None:
        """Return None if no row was scored."""
        if not len(self._arrays.get("x", ())):
            return None
        uniform_mask = self._arrays.pop("sort_keys")[:, 0] <= self._key_limits[0]
        return RowSample(**self._arrays, uniform_mask=uniform_mask, series_keys=list(self._series))

    def _select_smallest(self, sort_keys: Floats, limits: Floats) -> list[Ints]:
        """Return each reservoir's row indices, given `sort_keys` (4, n) and `limits` (4,)."""
        reservoirs = []
        for keys, limit, capacity in zip(sort_keys, limits, self._capacities, strict=True):
            indices = np.flatnonzero(keys < limit)
            reservoirs.append(indices[np.argsort(keys[indices], kind="stable")[:capacity]])
        return reservoirs
