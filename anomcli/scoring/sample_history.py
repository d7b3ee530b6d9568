"""The samples that earlier runs scored, which deduplicate the rows of overlapping exports."""

import time
from collections import Counter
from collections.abc import Set
from datetime import UTC, datetime
from itertools import compress

import numpy as np

from anomcli.alerting.events import SECONDS_PER_DAY
from anomcli.alerting.lifetimes import SeriesLifetimes
from anomcli.alerting.silence import RETIRED_RETENTION_SECONDS, STATE_RETENTION_DAYS
from anomcli.errors import Error, format_count
from anomcli.frozen import field, replace
from anomcli.json_file import Saved
from anomcli.limits import MAX_HISTORY_CELLS, MAX_UNTRAINED_SERIES
from anomcli.listener import Listener
from anomcli.model.file import pack_series, unpack_series
from anomcli.model.file_schema import SavedSeries
from anomcli.model.fitted import FittedModel
from anomcli.model.series_arrays import Arrays, Key, SeriesArrays, SeriesStore
from anomcli.pipeline.counts import describe_misdated_row
from anomcli.pipeline.feature_batch import FeatureBatch, MappedInput
from anomcli.pipeline.rates import PREVIOUS_READINGS
from anomcli.pipeline.scored_batch import ScoredBatch, get_trained_series
from anomcli.pipeline.time_order import compute_max_lead
from anomcli.scoring.samples import SampleArrays, SampleMatcher
from anomcli.stats.arrays import Bools, Floats
from anomcli.stats.series import Segments

_SHARED_CELLS, _MIN_CAPACITY_RANGE = 1 << 17, (8, 2_000)
"""A series' minimum capacity is its fraction of these cells, clipped to this range of samples."""
_MAX_LOG_CELLS = 1 << 20
"""The limit for a log, whose samples matter only if an overlapping export replaces it."""
_CAPACITY_DECAY = 0.9
"""Applied in each run, so that one incomplete export does not reset the capacity."""

_SERIES_FIELDS = (
    "time",  # rows up to this time count as scored, though no samples of them were stored
    "arrived",  # the latest time of a row, or the wall clock's if rows have no dates
    "evicted_until",  # the latest time of a sample that is no longer stored
    "capacity",  # in samples
    "misdated_time",  # of the last row that was reported as misdated
)


class SavedHistory(Saved):
    series: SavedSeries | None = None  # the arrays of `_SERIES_FIELDS`
    feature_names: tuple[str, ...] = field(default=(), name="features")
    samples: SavedSeries | None = None  # packed as one series, to share the checksum


class SampleHistory:
    """Stores each series' latest samples: at least twice as many as an export has held."""

    def __init__(self, model: FittedModel, saved: SavedHistory, listener: Listener) -> None:
        self._model, self._listener = model, listener
        series, samples = unpack_series(saved.series), unpack_series(saved.samples).arrays
        series = replace(series, arrays=_create_arrays(len(series.keys)) | dict(series.arrays))
        self._store = SeriesStore(_create_arrays, series, is_limited=False)
        self._feature_names = tuple(model.schema.feature_names)
        no_values = np.zeros((0, len(self._feature_names)))
        self._stored = SampleArrays(np.zeros(0, np.intp), np.zeros(0), no_values)
        self._is_flagged = np.zeros(0, bool)
        if samples and saved.feature_names == self._feature_names:
            indices = samples["series"][0].astype(np.intp)
            self._stored = SampleArrays(indices, samples["time"][0], samples["values"][0])
            self._is_flagged = samples["flagged"][0]
        elif samples:  # A refit changed the features, so no stored sample can be compared.
            np.fmax.at(self._store["time"], samples["series"][0], samples["time"][0])
        self._store["time"][:] = np.minimum(self._store["time"], time.time())
        np.fmax.at(self._store["latest_time"], self._stored.series_indices, self._stored.timestamps)
        self._previous_arrival = np.fmax.reduce(self._store["arrived"], initial=-np.inf)
        self._earliest_arrival = np.inf
        self._parts, self._cell_count = [self._stored], self._stored.values.size
        self._max_cells = _MAX_LOG_CELLS
        self._flagged_hashes = [self._stored.take_rows(self._is_flagged).hashes]
        self._matcher: tuple[MappedInput, SampleMatcher] | None = None
        self._expired_counts = Counter[str]()  # by input name

    def drop_scored_rows(self, batch: FeatureBatch) -> FeatureBatch:
        """Store a batch's samples, and return its new and changed rows. This stage is ordered."""
        source = batch.input
        if not (source.has_timestamps or source.is_log):
            raise Error(
                f"--state cannot resume {source.source}: it is not an append-only text file, "
                "and it has no timestamps that identify its new rows."
            )
        indices = self._store.get_indices(batch.series.values)[batch.series.codes]
        timestamps = np.fmax(batch.timestamps, batch.get_misdated_times())
        samples = SampleArrays(indices, timestamps, batch.x)
        self._record_arrival(batch, samples)
        if not source.has_timestamps:
            return batch
        if source.is_log and not source.cursor.may_overlap:
            self._add_samples(samples, batch, np.ones(len(batch), bool))
            return batch

        self._max_cells = MAX_HISTORY_CELLS
        if self._matcher is None or self._matcher[0] is not source:
            self._matcher = source, SampleMatcher(self._stored, self._is_flagged)
        # A row with no time is never stored, so it matches nothing.
        match = self._matcher[1].match_samples(samples)
        is_new = ~match.is_duplicate
        is_appended = self._is_appended(batch, samples)
        self._add_samples(samples, batch, is_new)
        is_new &= match.is_revision | ~(timestamps <= self._store["time"][indices])
        is_expired = is_new & (timestamps <= self._store["evicted_until"][indices])
        if expired_count := int(is_expired.sum()):
            self._expired_counts[source.table.name] += expired_count
        selected = np.flatnonzero(is_new & ~is_expired)
        if is_appended and len(selected) == len(batch):
            return batch
        batch = batch.take_rows(selected)
        return replace(
            batch,
            x=np.where(match.reported_cells[selected], np.nan, batch.x),
            is_revision=match.is_revision[selected],
            previous_counts=self._find_previous_counts(samples.take_rows(selected)),
        )

    def record_flags(self, scored: ScoredBatch) -> None:
        """Record the flagged samples, so that a revision that completes one is not reported."""
        batch, flagged = scored.batch, np.flatnonzero(scored.scores.flagged)
        if len(flagged):
            keys = batch.series.take_rows(flagged)
            indices = np.array([self._store.index[key] for key in keys.values])[keys.codes]
            samples = SampleArrays(indices, batch.timestamps[flagged], batch.raw.values[flagged])
            self._flagged_hashes.append(samples.hashes)

    def finish_run(self, tracked_keys: Set[Key] | None = None) -> tuple[SavedHistory, set[Key]]:
        """Report unscored rows. Return the history to save, and the series keys that it omits.

        `tracked_keys` are the series that this run's alert tracker retains, if it has one.
        """
        for name, row_count in self._expired_counts.items():
            self._listener.problem(
                f"{name}: {format_count(row_count, 'row')} not scored: older than the history in "
                "--state. Rows may have been lost. Score them without --state."
            )
        samples, store = self._evict_samples(), self._store
        if len(samples):
            self._warn_of_misdated_rows(samples)
        store["capacity"][:] = self._compute_capacities()

        omitted = self._find_omitted_series(tracked_keys)
        series = store.to_saved(excluded_keys=omitted)
        saved_indices = np.full(len(store.index), -1)
        saved_indices[store.get_indices(series.keys)] = np.arange(len(series.keys))
        is_flagged = np.isin(samples.hashes, np.concatenate(self._flagged_hashes))
        indices = saved_indices[samples.series_indices]
        order = np.argsort(indices, kind="stable")[np.count_nonzero(indices < 0) :]
        arrays = {
            "series": indices.astype(np.int32),
            "time": samples.timestamps,
            "values": samples.values,
            "flagged": is_flagged,
        }
        packed = SeriesArrays([()], {name: array[order][None] for name, array in arrays.items()})
        series = replace(series, arrays={name: series.arrays[name] for name in _SERIES_FIELDS})
        return SavedHistory(pack_series(series), self._feature_names, pack_series(packed)), omitted

    def _record_arrival(self, batch: FeatureBatch, samples: SampleArrays) -> None:
        times = batch.timestamps if batch.input.has_dates else np.full(len(batch), time.time())
        self._earliest_arrival = float(np.fmin.reduce(times, initial=self._earliest_arrival))
        indices, has_values = samples.series_indices, ~batch.find_empty_rows()
        # A row with no value, such as a truncated line, creates no series.
        is_known = has_values | ~np.isnan(self._store["arrived"])[indices]
        np.fmax.at(self._store["arrived"], indices[is_known], np.fmin(times, time.time())[is_known])
        self._store["row_count"][:] += np.bincount(indices, minlength=len(self._store["row_count"]))

    def _is_appended(self, batch: FeatureBatch, samples: SampleArrays) -> bool:
        """Return whether each sample is later than all previous samples of its series."""
        order = batch.series.index.order
        segments = Segments.from_sorted(samples.series_indices[order])
        times = samples.timestamps[order]
        return not (times <= segments.shift_values(times, self._store["latest_time"])).any()

    def _add_samples(self, samples: SampleArrays, batch: FeatureBatch, is_new: Bools) -> None:
        indices, order = samples.series_indices, np.flatnonzero(is_new)
        order = order[np.argsort(batch.row_numbers[order], kind="stable")]
        self._store["last_input_time"][indices[order]] = samples.timestamps[order]
        if batch.misdated_times is not None:  # The summary of this run reports these.
            np.fmax.at(self._store["misdated_time"], indices[order], batch.misdated_times[order])
        if self._cell_count > 2 * self._max_cells:
            self._evict_samples()
        is_stored = is_new & ~np.isnan(samples.timestamps)
        self._parts.append(samples if is_stored.all() else samples.take_rows(is_stored))
        self._cell_count += self._parts[-1].values.size

    def _compute_capacities(self) -> Floats:
        """Return each series' capacity in samples. The old one counts only for an export."""
        row_counts, previous = self._store["row_count"], self._store["capacity"]
        decay = _CAPACITY_DECAY * (self._matcher is not None)
        return np.where(row_counts, np.fmax(2 * row_counts, np.floor(decay * previous)), previous)

    def _evict_samples(self) -> SampleArrays:
        """Drop each series' oldest samples beyond its capacity. Return the rest, sorted."""
        store, samples = self._store, SampleArrays.concatenate(self._parts)
        feature_count, order = len(self._feature_names), samples.compute_order()
        if len(samples):
            segments = Segments.from_sorted(samples.series_indices[order])
            capacity = self._compute_capacities()[segments.unique_series]
            minimum = np.clip(
                _SHARED_CELLS // (len(capacity) * feature_count), *_MIN_CAPACITY_RANGE
            )
            capacity = np.minimum(np.fmax(capacity, minimum), segments.sizes)
            max_cells = max(self._max_cells, self._stored.values.size)
            capacity *= min(max_cells / (capacity.sum() * feature_count), 1)
            first_retained = np.repeat(segments.ends + 1 - np.ceil(capacity), segments.sizes)
            is_evicted = np.arange(len(order)) < first_retained
            evicted, order = order[is_evicted], order[~is_evicted]
            indices, timestamps = samples.series_indices[evicted], samples.timestamps[evicted]
            np.fmax.at(store["evicted_until"], indices, timestamps)
        samples = samples.take_rows(order)
        self._parts, self._cell_count = [samples], samples.values.size
        return samples

    def _find_previous_counts(self, samples: SampleArrays) -> tuple[Floats, Floats] | None:
        """Return the counters' readings before `samples`, which may be backfilled or revised."""
        if not (counters := list(self._model.schema.counter_indices)) or not len(samples):
            return None
        history = SampleArrays.concatenate([*self._parts, samples])
        return history.find_previous_values(
            len(history) - len(samples), counters, PREVIOUS_READINGS
        )

    def _warn_of_misdated_rows(self, samples: SampleArrays) -> None:
        """Warn, once, of a row that ended an export and is far ahead of the rows that followed."""
        store, segments = self._store, Segments.from_sorted(samples.series_indices)
        latest = samples.timestamps[segments.ends]
        lead = latest - samples.timestamps[np.maximum(segments.ends - 1, segments.starts)]
        is_misdated = lead > compute_max_lead(self._model.training.step)
        is_misdated &= store["last_input_time"][segments.unique_series] < latest
        is_misdated &= store["misdated_time"][segments.unique_series] != latest
        keys = list(store.index)
        for position in np.flatnonzero(is_misdated):
            index = segments.unique_series[position]
            store["misdated_time"][index] = latest[position]
            date = datetime.fromtimestamp(latest[position], UTC).date()
            self._listener.warning(describe_misdated_row("/".join(keys[index]), str(date)))

    def _find_omitted_series(self, tracked_keys: Set[Key] | None) -> set[Key]:
        """Return the keys of expired series, and of untrained series beyond the limit."""
        store, trained = self._store, get_trained_series(self._model)
        longest_gaps = self._model.series_statistics.arrays.get("longest_gap", ())
        retention = STATE_RETENTION_DAYS * np.fmax.reduce(longest_gaps, initial=SECONDS_PER_DAY)
        # Both this run and the last must have had later rows, so one wrong date omits nothing.
        arrival = min(self._earliest_arrival, self._previous_arrival)
        retired_expiry_time = arrival - RETIRED_RETENTION_SECONDS
        expiry_time = arrival - retention if tracked_keys is None else retired_expiry_time
        expired = store.select_keys(store["arrived"] < expiry_time)
        # The detector's state also has the short-lived training series that have had no row since.
        lifetimes = SeriesLifetimes.from_model(self._model)
        has_ended = lifetimes.is_short_lived & (lifetimes.end_times < retired_expiry_time)
        ended = set(compress(self._model.series_statistics.keys, has_ended))
        expired |= ended - store.select_keys(~np.isnan(store["arrived"]))
        omitted = store.select_keys(np.isnan(store["arrived"])) - trained
        omitted |= expired.difference(tracked_keys or ())
        untrained = [key for key in store.index if key not in trained and key not in omitted]
        untrained.sort(key=lambda key: store["arrived"][store.index[key]])
        return omitted | set(untrained[:-MAX_UNTRAINED_SERIES])


def _create_arrays(series_count: int) -> Arrays:
    """Return the saved per-series arrays, and those that last for one run."""
    names = (*_SERIES_FIELDS, "last_input_time", "latest_time")
    arrays = {name: np.full(series_count, np.nan) for name in names}
    return arrays | {"row_count": np.zeros(series_count)}
