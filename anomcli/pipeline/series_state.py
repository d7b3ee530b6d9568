"""The stateful stage: convert counters to rates, and update the detector's series state."""

from collections.abc import Iterator, Sequence, Set
from typing import Self

import numpy as np

from anomcli.errors import Error
from anomcli.frozen import replace
from anomcli.model.detectors.protocol import DetectorInput, RowTiming, TrainingSample
from anomcli.model.fitted import FittedModel
from anomcli.model.series_arrays import Arrays, Key, SeriesArrays, SeriesStore
from anomcli.pipeline.feature_batch import FeatureBatch
from anomcli.pipeline.rates import RateConverter
from anomcli.pipeline.scored_batch import get_baseline_indices, get_trained_series
from anomcli.readers.columns.categories import ANOMALY
from anomcli.readers.columns.schema import Schema
from anomcli.stats.arrays import iter_slices
from anomcli.stats.series import SeriesIndex

_LATE_WINDOW_ROWS = 32
"""A row is late if one of this many before it is newer. A longer late run is a clock reset."""
_REPLAY = "replay"
"""The key suffix of the separate state for a series' rows within the training period."""


class SeriesStateStage:
    """Expects rows in time order within each series, except for a few late ones."""

    def __init__(
        self,
        schema: Schema,
        is_timed: bool,
        model: FittedModel | None = None,
        saved: SeriesArrays | None = None,
        is_training: bool = False,
        step: float | None = None,
    ) -> None:
        """Without `model`, only compute rates: per second if `is_timed`, else per row.

        `step` then replaces the model's median seconds between rows, by which gaps are found.
        """
        self._counters, self._feature_count = schema.counter_indices, len(schema.feature_names)
        self._model, self._is_timed, self._is_training = model, is_timed, is_training
        self._trained_keys = None if is_training or not model else get_trained_series(model)
        step = model.training.step if model else step
        self._rates = RateConverter(self._counters, is_timed, step, None if is_training else model)
        saved = saved and self._fill_missing_arrays(saved)
        self._store = SeriesStore(self._create_state, saved, is_limited=self._trained_keys is None)

    @classmethod
    def from_model(cls, model: FittedModel, saved: SeriesArrays | None = None) -> Self:
        """Resume from `saved`, or else from the last training row."""
        return cls(model.schema, model.is_timed, model, saved or model.series_state)

    def iter_training_passes(self, sample: TrainingSample) -> Iterator[None]:
        """Yield before each pass that the detector needs, with this stage's own arrays reset."""
        assert self._model is not None
        detector = self._model.detector
        for _ in detector.iter_training_passes(self._store, sample):
            initial = self._create_state(1)
            for name in initial.keys() - detector.create_state(0).keys():
                self._store[name][:] = initial[name]
            yield

    def to_saved(self, excluded_keys: Set[Key] = frozenset()) -> SeriesArrays:
        if self._is_training:
            self._store["trained_until"][:] = self._store["last_time"][:, 0]
        return self._store.to_saved(excluded_keys | {(*key, _REPLAY) for key in excluded_keys})

    def split_batch(self, batch: FeatureBatch) -> Iterator[FeatureBatch]:
        """Yield consecutive parts of `batch`, each with no more untrained series than fit."""
        max_count, keys = self._store.max_untrained // 2, batch.series.values
        if len(keys) > max_count and self._trained_keys is not None:
            first_rows = np.unique(batch.series.codes, return_index=True)[1]
            first_rows = np.sort(first_rows[[key not in self._trained_keys for key in keys]])
            if len(first_rows) > max_count:
                yield batch.take_rows(np.arange(first_rows[max_count]))
                remaining = np.arange(first_rows[max_count], len(batch))
                for part in iter_slices(len(remaining), max_count):
                    yield batch.take_rows(remaining[part])
                return
        yield batch

    def process_batch(self, batch: FeatureBatch) -> FeatureBatch:
        """Update the state, and return `batch` with its rates and temporal features."""
        if self._counters and self._is_timed and not batch.input.has_timestamps:
            raise Error(f"{batch.input.table.name} has no dates, which the model's counters need.")
        batch = replace(batch, evicted_count=self._evict_series(batch.series.values))
        index, store, model = self._index_series(batch), self._store, self._model
        order = index.order  # `times`, `is_late` and `elapsed` are in this order.
        times = batch.timestamps[order]
        is_late = times < index.segments.compute_rolling_maximum(times, store["recent_times"])
        if batch.is_revision is not None:
            is_late |= batch.is_revision[order]
        x, elapsed = batch.x, np.full(len(batch), np.nan)
        in_order, times = None, times[~is_late]
        if len(times):
            in_order = index.select_positions(~is_late)
            segments = in_order.segments
            previous_times = segments.shift_valid_values(times[:, None], store["last_time"])[:, 0]
            elapsed[~is_late] = times - previous_times
            positions = segments.compute_positions(store["rows"])
            times = times if self._is_timed else positions.astype(float)
        if self._counters:
            x = x.copy(order="K")
            x[:, self._counters] = self._rates.compute_rates(batch, in_order, times, store.arrays)
        batch = replace(batch, x=x)
        if not (model and model.detector.is_stateful):
            return batch
        if self._is_training and batch.labels is not None:
            x = np.where((batch.labels == ANOMALY)[:, None], np.nan, x)
        local_times = batch.times.local[order] if batch.times else np.full(len(x), np.nan)
        if batch.is_muted is not None:  # Like a late row, a muted one is scored but not learned.
            is_late = is_late | batch.is_muted[order]
        timing = RowTiming(index, elapsed, local_times, is_late)
        detector_input = DetectorInput(x, get_baseline_indices(model, batch.groups), timing)
        features = model.detector.update_state(store.arrays, detector_input)
        return replace(batch, temporal_features=features)

    def _evict_series(self, incoming_keys: Sequence[Key]) -> int:
        if (trained_keys := self._trained_keys) is None:
            return 0

        def is_trained(key: Key) -> bool:
            return key in trained_keys or (key[-1:] == (_REPLAY,) and key[:-1] in trained_keys)

        last_times = self._store["last_time"][:, 0]
        return len(self._store.evict_series(incoming_keys, is_trained, last_times))

    def _fill_missing_arrays(self, saved: SeriesArrays) -> SeriesArrays:
        """Give initial values to the arrays that `saved` lacks, as those of version 2 files do."""
        arrays = dict(saved.arrays)
        arrays = self._model.detector.migrate_state(arrays) if self._model else arrays
        if missing := self._create_state(0).keys() - arrays.keys():
            initial = self._create_state(len(saved.keys))
            arrays |= {name: initial[name] for name in missing}
        if "last_gap" in arrays:  # Version 2 stored one interval for all counters of a series.
            last_gaps = arrays.pop("last_gap")[:, None]
            arrays["earlier_counted_at"][:, 0] = arrays["counted_at"] - last_gaps
        return SeriesArrays(saved.keys, arrays)

    def _index_series(self, batch: FeatureBatch) -> SeriesIndex:
        """Group rows by their slot in the store. Replayed training rows get fresh state."""
        store, keys, codes = self._store, batch.series.values, batch.series.codes
        slots = store.get_indices(keys)
        index = batch.series.index.map_series(slots)
        first_rows = index.order[index.segments.starts]
        first_x = batch.x[first_rows]
        if self._is_training:
            is_new = store["rows"][slots] == 0
            store["first_row"][slots[is_new]] = first_x[is_new]
            return index
        if batch.input.has_dates:
            store["met"][slots] = True
            row_slots = slots[codes]
            is_replayed = batch.timestamps <= store["trained_until"][row_slots]
            replayed_codes, inverse = np.unique(codes[is_replayed], return_inverse=True)
            replay_keys = [(*keys[code], _REPLAY) for code in replayed_codes]
            row_slots[is_replayed] = store.get_indices(replay_keys)[inverse]
            return SeriesIndex.from_codes(row_slots) if replay_keys else index
        # Without dates, a series restarts if its first row equals training's or its time goes back.
        trained_x = store["first_row"][slots]
        is_equal = (first_x == trained_x) | (np.isnan(first_x) & np.isnan(trained_x))
        is_earlier = batch.timestamps[first_rows] <= store["trained_until"][slots]
        store.reset_series(slots[~store["met"][slots] & (is_equal.all(axis=1) | is_earlier)])
        store["met"][slots] = True
        return index

    def _create_state(self, count: int) -> Arrays:
        """Return the initial arrays of `count` series. Their names are part of the file format."""
        shapes = {
            "recent_times": (_LATE_WINDOW_ROWS,),
            "last_time": (1,),
            "trained_until": (),
            "first_row": (self._feature_count,),
        }
        arrays = {name: np.full((count, *shape), np.nan) for name, shape in shapes.items()}
        # "met" is whether the series has had a row since training.
        arrays |= {"rows": np.zeros(count, np.int64), "met": np.zeros(count, bool)}
        arrays |= self._rates.create_state(count)
        return arrays | (self._model.detector.create_state(count) if self._model else {})
