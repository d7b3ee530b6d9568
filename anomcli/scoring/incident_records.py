"""The records of `--alerts` and `--incidents`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import takewhile

import polars as pl

from anomcli.alerting.events import Alert, Incident
from anomcli.alerting.options import AlertOptions
from anomcli.alerting.saved import SavedTracker
from anomcli.alerting.tracker import IncidentTracker
from anomcli.frozen import replace
from anomcli.model.fitted import FittedModel
from anomcli.pipeline.inputs import Inputs, iter_scored_batches
from anomcli.pipeline.reading import Pipeline
from anomcli.pipeline.scored_batch import ScoredBatch
from anomcli.readers.columns.names import deduplicate_names
from anomcli.readers.columns.schema import Schema
from anomcli.scoring.logs.follow import get_state_key
from anomcli.scoring.records import Records, RecordWriter, repeat_text
from anomcli.scoring.state import State


def build_alert_records(schema: Schema, alerts: Sequence[Alert]) -> Records:
    incidents = [alert.incident for alert in alerts]
    severities = pl.Series([alert.detail.severity for alert in alerts], dtype=pl.Float64)
    leading = {
        "id": pl.Series([incident.id for incident in incidents], dtype=pl.String),
        "event": pl.Series([alert.event for alert in alerts], dtype=pl.String),
        "kind": pl.Series([incident.kind for incident in incidents], dtype=pl.String),
    }
    trailing = {
        "row": pl.Series([alert.location.row_number for alert in alerts], dtype=pl.Int64),
        "time": pl.Series([alert.location.time_text for alert in alerts], dtype=pl.String),
        # The last digits of a running mean depend on batch boundaries, and a record must not.
        "severity": severities.round_sig_figs(10),
        "reason": pl.Series([alert.detail.reason for alert in alerts], dtype=pl.String),
        "series_count": pl.Series([alert.series_count for alert in alerts], dtype=pl.Int64),
        "resolution": pl.Series([alert.resolution for alert in alerts], dtype=pl.String),
    }
    return _insert_key_columns(schema, incidents, leading, trailing)


def _build_incident_records(schema: Schema, incidents: list[Incident], name: str | None) -> Records:
    """Return one record for each incident. `name` fills a `file` column, unless it is None."""
    leading = {} if name is None or schema.by_file else {"file": repeat_text(name, len(incidents))}
    details = [incident.worst_detail for incident in incidents]
    trailing = {
        "first_row": pl.Series([i.first.row_number for i in incidents], dtype=pl.Int64),
        "last_row": pl.Series([i.last.row_number for i in incidents], dtype=pl.Int64),
        "first_time": pl.Series([i.first.time_text for i in incidents], dtype=pl.String),
        "last_time": pl.Series([i.last.time_text for i in incidents], dtype=pl.String),
        "count": pl.Series([i.flagged_count for i in incidents], dtype=pl.Int64),
        "worst_row": pl.Series([i.worst_row_number for i in incidents], dtype=pl.Int64),
        "log_density": pl.Series([detail.log_density for detail in details], dtype=pl.Float64),
        "reason": pl.Series([detail.reason for detail in details], dtype=pl.String),
        "severity": pl.Series([detail.severity for detail in details], dtype=pl.Float64),
    }
    return _insert_key_columns(schema, incidents, leading, trailing)


def _insert_key_columns(
    schema: Schema,
    incidents: Sequence[Incident],
    leading: Mapping[str, pl.Series],
    trailing: Mapping[str, pl.Series],
) -> Records:
    """Put the `--by` columns between the others. They are null for a group or a whole log."""
    key_columns = [
        pl.Series([i.key[index] if i.key else None for i in incidents], dtype=pl.String)
        for index in range(len(schema.by))
    ]
    names = [*leading, *deduplicate_names(schema.by, reserved=[*leading, *trailing]), *trailing]
    return Records.from_columns(names, [*leading.values(), *key_columns, *trailing.values()])


def write_incidents(
    model: FittedModel,
    pipeline: Pipeline,
    inputs: Inputs,
    gap: int,
    state: State | None,
    on_batch: Callable[[ScoredBatch], None],
    write: RecordWriter,
) -> int:
    """Write each file's incidents that opened or worsened in this run, and return their count."""
    incident_count, paths = 0, set[str]()

    def write_batch(incidents: list[Incident], name: str) -> None:
        nonlocal incident_count
        incident_count += len(incidents)
        write(
            _build_incident_records(
                model.schema, incidents, name if inputs.has_several_inputs else None
            )
        )

    write_batch([], "")
    for mapped_input in inputs.mapped_inputs:
        name, path = str(mapped_input.source), get_state_key(mapped_input.source)
        paths.add(path)
        saved = state.incident_trackers.get(path, SavedTracker()) if state else None
        tracker = IncidentTracker(model, AlertOptions(gap), saved, anomalies_only=True)
        queue = _IncidentQueue(is_ordered=not mapped_input.is_live)
        try:
            for scored in iter_scored_batches(model, pipeline, mapped_input):
                on_batch(scored)
                write_batch(queue.add_alerts(tracker.add_batch(scored)), name)
        except BaseException:
            if mapped_input.is_live:  # A signal usually ends a live pipe, which cannot be reread.
                write_batch(queue.pop_all(), name)
            raise
        write_batch(queue.pop_all(), name)
        if state:
            state.incident_trackers[path] = tracker.to_saved()
    if state:
        for path in state.incident_trackers.keys() - paths - state.checkpoints.keys():
            del state.incident_trackers[path]
    return incident_count


class _IncidentQueue:
    """Buffers an incident until it is resolved and, if `is_ordered`, all earlier ones are too."""

    def __init__(self, is_ordered: bool) -> None:
        self._is_ordered = is_ordered
        self._latest_alerts: dict[int, Alert] = {}  # by id() of the incident
        self._resolved: dict[int, None] = {}  # an ordered set of such keys

    def add_alerts(self, alerts: Iterable[Alert]) -> list[Incident]:
        """Add `alerts`, and pop the incidents that are ready to be written."""
        for alert in alerts:
            if alert.event != "resolved":
                self._latest_alerts[id(alert.incident)] = alert
            elif id(alert.incident) in self._latest_alerts:
                self._resolved[id(alert.incident)] = None
        resolved_prefix = takewhile(self._resolved.__contains__, self._latest_alerts)
        keys = list(resolved_prefix if self._is_ordered else self._resolved)
        return [self._pop_incident(key) for key in keys]

    def pop_all(self) -> list[Incident]:
        return [self._pop_incident(key) for key in list(self._latest_alerts)]

    def _pop_incident(self, key: int) -> Incident:
        self._resolved.pop(key, None)
        alert = self._latest_alerts.pop(key)
        incident, detail = alert.incident, alert.detail
        worst_features = incident.worst_detail.feature_indices
        if alert.event == "opened" or set(detail.feature_indices[:1]) <= set(worst_features):
            return incident
        # A fault in another feature is shown as the worst row, or a persistent one would hide it.
        return replace(incident, worst_row_number=alert.location.row_number, worst_detail=detail)
