"""The incident tracker of `score --alerts`, `score --incidents`, `tune --windows` and `report`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import compress

import numpy as np

from anomcli.alerting import latest_values, new_series, silence, stale_columns
from anomcli.alerting.anomalies import AnomalyScan
from anomcli.alerting.events import (
    Alert,
    AlertDetail,
    Incident,
    IncidentUpdate,
    RowLocation,
)
from anomcli.alerting.groups import SpreadAlert
from anomcli.alerting.mute import MuteSchedule
from anomcli.alerting.open_incidents import OpenIncidents
from anomcli.alerting.options import AlertOptions
from anomcli.alerting.pager import Pager
from anomcli.alerting.rows import compute_model_token
from anomcli.alerting.saved import SavedGroup, SavedIncident, SavedTracker
from anomcli.alerting.series_batch import SeriesBatch
from anomcli.alerting.tracker_arrays import create_state, restore_arrays
from anomcli.frozen import Frozen
from anomcli.model.file import pack_series
from anomcli.model.fitted import FittedModel
from anomcli.model.series_arrays import Key, SeriesStore
from anomcli.pipeline.feature_batch import FeatureBatch
from anomcli.pipeline.scored_batch import ScoredBatch, get_trained_series
from anomcli.stats.arrays import Bools, Floats, Ints

_MAX_GAP, _DEFAULT_OPTIONS = 1 << 32, AlertOptions()
_EVICTED = AlertDetail("evicted, as there are too many untrained series")
_ENDED_BY_REFIT = AlertDetail("ended by a refit")


class SeriesStatus(Frozen):
    key: Key  # if empty, it may stand for the whole log
    severity: float  # of its latest scored row; NaN if there is none
    open_incident_counts: Mapping[str, int]  # by kind
    latest_values: Floats | None = None  # (d, 4): see `latest_values.create_state`


class IncidentTracker:
    """Takes scored batches in order. Its alerts do not depend on the batch boundaries.

    Methods return each series' own alerts. `pager` turns those into records.
    """

    def __init__(
        self,
        model: FittedModel,
        options: AlertOptions = _DEFAULT_OPTIONS,
        saved: SavedTracker | None = None,
        *,
        mute: MuteSchedule | None = None,
        has_several_inputs: bool = False,
        anomalies_only: bool = False,
    ) -> None:
        """With `anomalies_only`, escalation is tracked only if there is a `saved` state."""
        self._model, self._anomalies_only, self._mute = model, anomalies_only, mute
        self._gap, self._has_several_inputs = min(options.gap, _MAX_GAP), has_several_inputs
        self._tracks_escalation = not anomalies_only or saved is not None
        self._statistics_indices = {key: i for i, key in enumerate(model.series_statistics.keys)}
        self._trained_keys = get_trained_series(model)
        self._run_length_limits = stale_columns.compute_run_length_limits(model)
        self.evicted_count = 0  # of untrained series
        self._initialized_count = 0  # of series in the store whose "habit" and "new" are set
        saved, names = saved or SavedTracker(), model.schema.feature_names
        index_map = {i: names.index(name) for i, name in enumerate(saved.features) if name in names}
        arrays = restore_arrays(saved, model.schema, index_map)
        self._store = store = SeriesStore(partial(create_state, d=len(names)), arrays, False)
        self._register_series(())
        self._silence = silence.SilenceDetector(model, store, saved.clocks, has_several_inputs)
        self._is_first_log = not (has_several_inputs or saved.clocks.logs or model.schema.by_file)
        lasts = [log.last.to_location() for log in saved.clocks.logs]
        self._last_location = max(lasts, key=lambda last: last.timestamp or 0, default=None)
        self._incidents = OpenIncidents(model)
        self._incidents.restore_saved(saved, index_map, store)
        by_id = {incident.id: incident for incident in self._incidents}
        groups = [group.to_group(by_id, index_map) for group in saved.groups]
        groups = [group for group in groups if group.members]
        self.pager = Pager(model, options, self._incidents, groups, saved.resolved_groups, mute)

    @property
    def open_incidents(self) -> list[Incident]:
        return [incident for incident in self._incidents if incident.muted_event != "opened"]

    def accept_incidents(self, ids: Sequence[str]) -> list[str]:
        """Accept the incidents or groups with `ids`, or `all` open ones. Return the unknown ids."""
        member_ids = self.pager.resolved_groups | {
            id_: [*group.members, *group.resolved_ids] for id_, group in self.pager.groups.items()
        }
        member_ids["all"] = [incident.id for incident in self.open_incidents]
        accepted = {member for id_ in ids for member in member_ids.get(id_, [id_])}
        known = {*member_ids, *member_ids["all"], *self._incidents.list_latest_anomaly_ids()}
        alerts = self._incidents.accept_incidents(accepted, self._last_location)
        for incident in (alert.incident for alert in alerts):
            if incident.kind == "new":
                index = self._store.index[incident.key]
                self._store["new"][index], self._store["is_accepted"][index] = False, True
            elif incident.kind == "silent":
                self._silence.forget_series(incident.key)
        self.pager.add_step(alerts)
        return [id_ for id_ in ids if id_ not in known]

    def add_batch(self, scored: ScoredBatch) -> list[Alert]:
        """Return the alerts of a batch that has row numbers. A resolved incident is final."""
        store, updates = self._store, list[IncidentUpdate]()
        if ((series_indices := self._register_rows(scored.batch, updates)) < 0).all():
            return []
        batch = SeriesBatch.from_scored_batch(scored, series_indices, store)
        flagged = np.flatnonzero(scored.scores.flagged[batch.order])
        if not self._anomalies_only:
            updates += self._detect_silence(batch)
            updates += self._detect_new_and_stale(batch, _find_retirements(updates))
            updates = self._incidents.defer_muted_updates(updates, scored.batch, self._mute)
            flagged = new_series.debounce_flags(batch, flagged, self._gap, store)
            scored_rows = np.flatnonzero(~np.isnan(severity := scored.scores.severity))
            store["severity"][series_indices[scored_rows]] = severity[scored_rows]
            latest_values.record_latest_values(batch, store)
        self._silence.mark_seen(batch)
        scan = AnomalyScan(batch, flagged, self._gap)
        updates += scan.run(
            self._incidents.lifecycles, store, self._tracks_escalation, _find_retirements(updates)
        )
        updates.sort(key=lambda update: update.row_index)
        row_indices = np.array([update.row_index for update in updates], np.intp)
        fields = updates, batch.get_locations(row_indices), batch.build_row_tokens(row_indices)
        alerts = [
            alert
            for args in zip(*fields, strict=True)
            for alert in self._incidents.apply_update(*args)
        ]
        if self._anomalies_only:  # `--incidents` writes each, and `--alerts` may resume its state.
            for alert in alerts:
                alert.incident.has_record = True
        else:
            self.pager.add_batch(scored.batch, alerts, not self._has_several_inputs)
        return [alert for alert in alerts if not isinstance(alert, SpreadAlert)]

    def finish_run(self) -> list[Alert]:
        """Return the alerts about logs that have stopped, and complete the pager's records."""
        self.pager.flush_queue()
        alerts, mute = [], self._mute
        updates = list(self._silence.detect_final_updates())
        updates += self._incidents.build_unmuting_updates()
        for update in updates:
            is_muted = bool(mute and mute.is_muted_at_end(update.key))
            if update.resolution == "retired":
                self._incidents.lifecycles.pop(update.key, None)
            if not (is_muted and update.ends_mute):
                location = self._last_location if update.ends_mute else None
                alerts += self._incidents.apply_update(
                    update._replace(is_muted=is_muted), location or RowLocation()
                )
        self.pager.add_step(alerts)
        return alerts

    def get_series_statuses(self) -> list[SeriesStatus]:
        """Return the status of each series that has not expired, sorted by key."""
        store, counts = self._store, defaultdict[Key, Counter[str]](Counter)
        for incident in self.open_incidents:
            counts[incident.key][incident.kind] += 1
        is_expired = self._find_expired_series(silence.STATUS_RETENTION_DAYS)
        severities = dict(zip(store.index, store["severity"].tolist(), strict=False))
        keys = sorted(
            (store.select_keys(store["heard"]) | set(counts)) - store.select_keys(is_expired)
        )
        latest = dict(zip(store.index, store["latest_values"], strict=False))
        return [
            SeriesStatus(key, severities.get(key, np.nan), counts.get(key, {}), latest.get(key))
            for key in keys
        ]

    def to_saved(self) -> SavedTracker:
        is_expired = self._find_expired_series(silence.STATE_RETENTION_DAYS)
        expired_keys = self._store.select_keys(is_expired)
        return SavedTracker(
            open_incidents=tuple(map(SavedIncident.from_incident, self._incidents)),
            features=tuple(self._model.schema.feature_names),
            series=pack_series(self._store.to_saved(excluded_keys=expired_keys)),
            clocks=self._silence.to_saved(~is_expired),
            model=compute_model_token(self._model),
            lifecycles=tuple(
                (key, self._incidents.lifecycles[key])
                for key in sorted(self._incidents.lifecycles.keys() - expired_keys)
            ),
            groups=tuple(map(SavedGroup.from_group, self.pager.groups.values())),
            resolved_groups=self.pager.resolved_groups,
        )

    def _find_expired_series(self, days: float) -> Bools:
        """A series with an open incident never expires."""
        is_expired, index = self._silence.find_expired_series(days), self._store.index
        is_expired[[index[i.key] for i in self._incidents if i.key in index]] = False
        return is_expired

    def _detect_silence(self, batch: SeriesBatch) -> list[IncidentUpdate]:
        rows, statistics = batch.scored.batch, self._model.series_statistics
        if not (rows.input.has_timestamps and self._model.is_timed and statistics.keys):
            return []
        end_times = statistics.arrays["last_time"]
        if self._is_first_log and rows.timestamps[0] > end_times.max():
            # A log that follows training should hold the series that were active at its end.
            indices = self._register_series(statistics.keys)
            was_active = end_times.max() - end_times <= self._silence.timeouts[indices]
            self._silence.register_expected_series(indices[was_active])
        self._is_first_log = False
        return self._silence.detect_updates(batch, self._incidents["silent"])

    def _detect_new_and_stale(
        self, batch: SeriesBatch, retirements: Mapping[Key, Sequence[int]]
    ) -> Iterator[IncidentUpdate]:
        store, present = self._store, batch.segments.unique_series
        first_rows = batch.get_first_rows()
        yield from new_series.detect_openings(batch, retirements, store)
        # A refit may have added a new series, or dropped a stale column.
        for kind in ("new", "frozen", "empty"):
            if self._incidents[kind]:
                is_cleared = ~store[kind][present].reshape(len(present), -1).any(axis=1)
                for row_index, key in compress(first_rows, is_cleared):
                    if key in self._incidents[kind]:
                        update = IncidentUpdate(row_index, key, kind, "resolved", _ENDED_BY_REFIT)
                        yield update._replace(resolution="accepted")
        if self._run_length_limits:
            yield from stale_columns.detect_stale_columns(batch, self._run_length_limits, store)

    def _register_rows(self, rows: FeatureBatch, updates: list[IncidentUpdate]) -> Ints:
        """Return each row's index in the store, or -1 until an unknown series has had a value.

        Append the retirement of each evicted series to `updates`.
        """
        store, keys, codes = self._store, rows.series.values, rows.series.codes
        evicted = store.evict_series(keys, self._trained_keys.__contains__, store["heard_at"])
        self.evicted_count += len(evicted)
        self._initialized_count -= len(evicted)
        updates += [
            IncidentUpdate(0, key, "silent", "resolved", _EVICTED, resolution="retired")
            for key in evicted
        ]
        if not (is_empty := rows.find_empty_rows()).any():
            return self._register_series(keys)[codes]
        is_known = [key in store.index or key in self._trained_keys for key in keys]
        first_rows = np.where(is_known, 0, len(rows))
        np.minimum.at(first_rows, codes[~is_empty], np.flatnonzero(~is_empty))
        indices, is_present = np.full(len(keys), -1), first_rows < len(rows)
        indices[is_present] = self._register_series(list(compress(keys, is_present)))
        return np.where(np.arange(len(rows)) < first_rows[codes], -1, indices[codes])

    def _register_series(self, keys: Sequence[Key]) -> Ints:
        """Return the indices of `keys` in the store, and link any added series to the model."""
        store, indices = self._store, self._store.get_indices(keys)
        if (added := slice(self._initialized_count, len(store.index))).start < added.stop:
            keys, self._initialized_count = list(store.index)[added], added.stop
            is_fixed = bool(self._model.groups) and not self._model.detector.is_adaptive
            store["habit"][added] = [self._statistics_indices.get(key, -1) for key in keys]
            store["new"][added] = [is_fixed and key not in self._trained_keys for key in keys]
            store["new"][added] &= ~store["is_accepted"][added]
        return indices


def _find_retirements(updates: Iterable[IncidentUpdate]) -> dict[Key, list[int]]:
    """Return the row indices at which each series retires."""
    rows = defaultdict(list)
    for update in updates:
        if update.resolution == "retired":
            rows[update.key].append(update.row_index)
    return rows
