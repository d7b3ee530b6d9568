"""`report --state`: the open incidents and the checkpoints in a state file."""

import math
from collections.abc import Iterator, Sequence

from anomcli.alerting.descriptions import compute_value_before
from anomcli.alerting.events import IncidentKind, RowLocation, compute_incident_id
from anomcli.alerting.lifecycle import Lifecycle
from anomcli.alerting.rows import compute_model_token
from anomcli.alerting.saved import SavedIncident, SavedTracker
from anomcli.frozen import Frozen, replace
from anomcli.model.fitted import FittedModel
from anomcli.model.series_arrays import Key


class ColumnValues(Frozen):
    """A column at fault, in input units."""

    column: str
    feature_index: int | None  # None if a refit dropped the column
    now: float
    before: float


class OpenIncident(Frozen):
    id: str
    key: Key  # empty for a group, a whole log, or a model without `--by`
    kind: IncidentKind
    first: RowLocation
    reason: str  # of its latest page, or else of its worst row
    severity: float | None
    values: Sequence[ColumnValues]  # worst first
    file: str | None  # set only by `score --incidents`, which tracks each input separately
    series_count: int = 1  # of a group, including the members that have resolved
    members: Sequence[OpenIncident] = ()  # those of a group that are still open, worst first


class LogCheckpoint(Frozen):
    path: str
    row_count: int
    offset: int  # in bytes
    mtime: float


class StateReport(Frozen):
    path: str
    tracks_incidents: bool  # false if no run had `--alerts`, `--incidents` or `--prometheus`
    latest_time: str | None  # of the rows that were scored
    incidents: list[OpenIncident]  # the most recent first
    checkpoints: list[LogCheckpoint]


def build_state_report(
    model: FittedModel,
    path: str,
    trackers: Sequence[tuple[str | None, SavedTracker]],
    checkpoints: list[LogCheckpoint],
) -> StateReport:
    """`trackers` pairs each tracker with its input's path, or None if it covers all inputs."""
    incidents = [
        incident
        for file, tracker in trackers
        for incident in _iter_open_incidents(model, tracker, file)
    ]
    incidents.sort(key=lambda i: (-(i.first.timestamp or i.first.row_number or 0), i.key, i.id))
    last_rows = [log.last for _, tracker in trackers for log in tracker.clocks.logs]
    latest = max(last_rows, key=lambda row: row.instant or -math.inf, default=None)
    return StateReport(
        path, bool(trackers), latest.time if latest else None, incidents, checkpoints
    )


def _iter_open_incidents(
    model: FittedModel, tracker: SavedTracker, file: str | None
) -> Iterator[OpenIncident]:
    """Yield each group, and each incident that is neither muted nor recorded only by a group."""
    lifecycles, is_same_model = (
        dict(tracker.lifecycles),
        tracker.model == compute_model_token(model),
    )

    def convert_incident(saved: SavedIncident) -> OpenIncident:
        lifecycle = lifecycles.get(saved.key) if saved.kind == "anomaly" else None
        detail = saved.paged if saved.paged.reason else saved.worst
        return OpenIncident(
            id=saved.id or compute_incident_id(saved.kind, saved.key, ""),  # Format 1 had no ids.
            key=saved.key,
            kind=saved.kind,
            first=saved.first.to_location(),
            reason=detail.reason,
            severity=detail.severity,
            values=_list_values(model, tracker.features, lifecycle, is_same_model),
            file=file,
        )

    by_id = {saved.id: saved for saved in tracker.open_incidents}
    for group in tracker.groups:
        members = [convert_incident(by_id[id_]) for id_ in group.members if id_ in by_id]
        members.sort(key=lambda member: (-(member.severity or 0), member.key))
        size = len(group.members) + len(group.resolved_ids)
        incident = convert_incident(group.incident)
        yield replace(incident, series_count=size, members=members)
    member_ids = {id_ for group in tracker.groups for id_ in group.members}
    for saved in tracker.open_incidents:
        if saved.muted_event != "opened" and (saved.has_record or saved.id not in member_ids):
            yield convert_incident(saved)


def _list_values(
    model: FittedModel, saved_names: Sequence[str], lifecycle: Lifecycle | None, is_same_model: bool
) -> list[ColumnValues]:
    """After a refit a baseline is in another model's units, so its stored `before` is used."""
    if lifecycle is None:
        return []
    values, names = [], model.schema.feature_names
    faults = [
        (name, lifecycle.faults[i]) for i, name in enumerate(saved_names) if i in lifecycle.faults
    ]
    for name, baseline in sorted(faults, key=lambda f: -abs(f[1].deviation) / (f[1].width or 1)):
        index, before = names.index(name) if name in names else None, baseline.before
        if index is not None and is_same_model and not lifecycle.is_refitted:
            before = compute_value_before(model, index, baseline)
        values.append(ColumnValues(name, index, baseline.value, before))
    return values
