"""The series' open incidents, to which updates are applied in the order of their rows."""

from collections.abc import Container, Iterator
from typing import get_args

import numpy as np

from anomcli.alerting.descriptions import describe_resolutions
from anomcli.alerting.events import (
    Alert,
    AlertDetail,
    Incident,
    IncidentKind,
    IncidentUpdate,
    RowLocation,
    compute_incident_id,
)
from anomcli.alerting.groups import SpreadAlert
from anomcli.alerting.lifecycle import Lifecycle
from anomcli.alerting.mute import MuteSchedule
from anomcli.alerting.rows import compute_model_token
from anomcli.alerting.runs import extend_incident
from anomcli.alerting.saved import SavedTracker
from anomcli.errors import format_list
from anomcli.frozen import replace
from anomcli.model.fitted import FittedModel
from anomcli.model.series_arrays import Key, SeriesStore
from anomcli.pipeline.feature_batch import FeatureBatch


class OpenIncidents:
    def __init__(self, model: FittedModel) -> None:
        self._model, self._names = model, model.schema.feature_names
        self.lifecycles: dict[Key, Lifecycle] = {}  # of the series that have had an anomaly
        self._incidents = {kind: dict[Key, Incident]() for kind in get_args(IncidentKind)}

    def __getitem__(self, kind: IncidentKind) -> dict[Key, Incident]:
        return self._incidents[kind]

    def __iter__(self) -> Iterator[Incident]:
        return (incident for by_key in self._incidents.values() for incident in by_key.values())

    def restore_saved(
        self, saved: SavedTracker, index_map: dict[int, int], store: SeriesStore
    ) -> None:
        model, key_length = self._model, len(self._model.schema.by)
        self.lifecycles = {key: value for key, value in saved.lifecycles if len(key) == key_length}
        if saved.lifecycles and saved.model != compute_model_token(model):
            for lifecycle in self.lifecycles.values():
                lifecycle.adopt_model(index_map, model.detector.is_adaptive)
        for incident in (entry.to_incident(index_map) for entry in saved.open_incidents):
            kind, key = incident.kind, incident.key
            if len(key) != key_length and (kind != "silent" or key):
                continue
            incident.id = incident.id or compute_incident_id(kind, key, "")
            self._incidents[kind][key] = incident
            if kind == "anomaly" and key not in self.lifecycles:  # Formats 1 and 2 had none.
                tick = int(store["ticks"][store.index[key]]) if key in store.index else 0
                self.lifecycles[key] = Lifecycle(
                    incident_id=incident.id,
                    quiet_count=0
                    if model.detector.is_adaptive
                    else max(tick - incident.last_tick, 0),
                    last_tick=tick,
                    has_no_history=key not in store.index,
                    migrated_columns=incident.worst_detail.feature_indices or (0,),
                )

    def list_latest_anomaly_ids(self) -> list[str]:
        """Return the id of each series' latest anomaly, which may have resolved."""
        return [lifecycle.incident_id for lifecycle in self.lifecycles.values()]

    def accept_incidents(self, ids: Container[str], location: RowLocation | None) -> list[Alert]:
        """Accept these incidents. A silent series is forgotten, with its other incidents."""
        baselines = {
            key: lifecycle.accept_incident()
            for key, lifecycle in self.lifecycles.items()
            if lifecycle.incident_id in ids
        }
        texts = describe_resolutions(
            self._model, self._names, [("accepted", b) for b in baselines.values()]
        )
        details = dict(zip(baselines, texts, strict=True))
        removed_keys = {
            key for key, incident in self["silent"].items() if key and incident.id in ids
        }
        alerts = []
        for incident in [i for i in self if i.id in ids or i.key in removed_keys]:
            key, kind = incident.key, incident.kind
            detail = (kind == "anomaly" and details.get(key)) or AlertDetail("accepted")
            update = IncidentUpdate(0, key, kind, "resolved", detail, resolution="accepted")
            alerts += self._resolve_incident(update, location or incident.last)
        for key in removed_keys:
            self.lifecycles.pop(key, None)
        return alerts

    def defer_muted_updates(
        self, updates: list[IncidentUpdate], rows: FeatureBatch, mute: MuteSchedule | None
    ) -> list[IncidentUpdate]:
        """Defer the alerts in muted windows to their ends. Anomalies are muted by their rows."""
        if not mute:
            return self.build_unmuting_updates() + updates
        deferred = [(0, i.key, i.kind) for i in self if i.muted_event]
        for index, update in enumerate(updates):
            if update.event != "resolved" and mute.match_series(update.key, rows)[update.row_index]:
                updates[index] = update._replace(is_muted=True)
                deferred.append((update.row_index, update.key, update.kind))
        for start, key, kind in deferred:
            for row in (start + np.flatnonzero(~mute.match_series(key, rows)[start:])[:1]).tolist():
                updates.append(IncidentUpdate(row, key, kind, None, ends_mute=True))
        return updates

    def build_unmuting_updates(self) -> list[IncidentUpdate]:
        return [
            IncidentUpdate(0, i.key, i.kind, None, ends_mute=True) for i in self if i.muted_event
        ]

    def apply_update(
        self, update: IncidentUpdate, row_location: RowLocation, row_token: str = ""
    ) -> list[Alert]:
        """Return the alerts of `update`. A redundant or muted one has none."""
        key, kind, event, detail = update.key, update.kind, update.event, update.detail
        incidents, location = self._incidents[kind], update.location or row_location
        if update.resolution == "retired":
            kinds = [kind for kind, by_key in self._incidents.items() if key in by_key]
            return [
                a for k in kinds for a in self._resolve_incident(update._replace(kind=k), location)
            ]
        if event == "resolved":
            return self._resolve_incident(update, location) if key in incidents else []
        if (incident := incidents.get(key)) is None:
            if event is None or update.ends_mute:
                return []
            event, empty = (
                "opened",
                Incident(key, kind, "", location, location, 0, location.row_number, detail),
            )
            incidents[key] = incident = update.run or empty
            incident.id = compute_incident_id(kind, key, update.start_token or row_token)
            if kind == "anomaly" and key in self.lifecycles:
                self.lifecycles[key].incident_id = incident.id
        elif update.ends_mute:
            event, detail, incident.muted_event = incident.muted_event, incident.muted_detail, None
        elif event == "opened":  # An open anomaly opens again if it spreads to another column.
            alert = SpreadAlert("worsened", incident, location, detail, update.row_index)
            return [alert] if kind == "anomaly" else []
        elif update.run:
            extend_incident(incident, update.run)
        elif kind != "anomaly":
            incident.last = location
        if update.is_muted:
            incident.muted_event, incident.muted_detail = incident.muted_event or event, detail
            return []
        return [Alert(event, incident, location, detail, update.row_index)] if event else []

    def _resolve_incident(self, update: IncidentUpdate, location: RowLocation) -> list[Alert]:
        incident, detail = self._incidents[update.kind].pop(update.key), update.detail
        if incident.kind != "anomaly":
            incident.last = location
        if incident.muted_event == "opened":
            return []
        if not detail.feature_indices and (indices := incident.worst_detail.feature_indices):
            names = format_list([self._names[index] for index in indices])
            detail = replace(detail, reason=f"{detail.reason}: {names}", feature_indices=indices)
        return [Alert("resolved", incident, location, detail, update.row_index, update.resolution)]
