"""The tracker's part of the state file. Field names are its keys, which docs/alerts.md lists."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Self

from msgspec import Meta, field

from anomcli.alerting.events import (
    AlertDetail,
    AlertEvent,
    Incident,
    IncidentKind,
    LogClock,
    Resolution,
    RowLocation,
)
from anomcli.alerting.groups import Fault, Group
from anomcli.alerting.lifecycle import Lifecycle
from anomcli.json_file import Count, Saved
from anomcli.model.file_schema import SavedSeries


class SavedLocation(Saved):
    row: Count | None = None
    time: str | None = None
    instant: float | None = None

    @classmethod
    def from_location(cls, location: RowLocation) -> Self:
        return cls(row=location.row_number, time=location.time_text, instant=location.timestamp)

    def to_location(self) -> RowLocation:
        return RowLocation(row_number=self.row, time_text=self.time, timestamp=self.instant)


class SavedDetail(Saved):
    reason: str = ""
    columns: tuple[int, ...] = ()  # indices into `SavedTracker.features`
    severity: float | None = None
    log_density: float | None = None
    view: int = 0
    symptoms: tuple[int, ...] = ()
    major_count: Count = 1

    @classmethod
    def from_detail(cls, detail: AlertDetail) -> Self:
        return cls(
            reason=detail.reason,
            columns=detail.feature_indices,
            severity=detail.severity,
            log_density=detail.log_density,
            view=detail.view_index,
            symptoms=detail.symptoms,
            major_count=detail.major_count,
        )

    def to_detail(self, index_map: dict[int, int]) -> AlertDetail:
        """`index_map` maps saved feature indices to the model's, which a refit may have changed."""
        return AlertDetail(
            reason=self.reason,
            feature_indices=tuple(index_map[index] for index in self.columns if index in index_map),
            severity=self.severity,
            log_density=self.log_density,
            view_index=self.view,
            symptoms=_map_symptoms(self.symptoms, index_map),
            major_count=self.major_count,
        )


class SavedIncident(Saved):
    key: tuple[str, ...]
    kind: IncidentKind = "anomaly"
    id: str = ""
    first: SavedLocation = SavedLocation()
    last: SavedLocation = SavedLocation()
    count: Count = 0
    worst_row: Count | None = None
    worst: SavedDetail = SavedDetail()
    tick: Annotated[int, Meta(ge=-(1 << 62), le=1 << 62)] = 0
    muted_event: AlertEvent | None = None
    muted: SavedDetail | None = None
    has_record: bool = True
    recorded_at: float | None = None
    paged_at: float | None = None
    paged: SavedDetail = SavedDetail()

    @classmethod
    def from_incident(cls, incident: Incident) -> Self:
        return cls(
            key=incident.key,
            kind=incident.kind,
            id=incident.id,
            first=SavedLocation.from_location(incident.first),
            last=SavedLocation.from_location(incident.last),
            count=incident.flagged_count,
            worst_row=incident.worst_row_number,
            worst=SavedDetail.from_detail(incident.worst_detail),
            tick=incident.last_tick,
            muted_event=incident.muted_event,
            muted=SavedDetail.from_detail(incident.muted_detail) if incident.muted_event else None,
            has_record=incident.has_record,
            recorded_at=incident.recorded_at,
            paged_at=incident.paged_at,
            paged=SavedDetail.from_detail(incident.paged_detail),
        )

    def to_incident(self, index_map: dict[int, int]) -> Incident:
        return Incident(
            key=self.key,
            kind=self.kind,
            id=self.id,
            first=self.first.to_location(),
            last=self.last.to_location(),
            flagged_count=self.count,
            worst_row_number=self.worst_row,
            worst_detail=self.worst.to_detail(index_map),
            last_tick=self.tick,
            muted_event=self.muted_event,
            muted_detail=(self.muted or SavedDetail()).to_detail(index_map),
            has_record=self.has_record,
            recorded_at=self.recorded_at,
            paged_at=self.paged_at,
            paged_detail=self.paged.to_detail(index_map),
        )


class SavedGroup(Saved):
    incident: SavedIncident
    symptoms: tuple[int, ...]
    severity: float
    members: dict[str, SavedDetail]  # by incident id
    resolutions: dict[Resolution, Count]
    resolved_ids: tuple[str, ...]
    closes_at: float | None
    last_reason: str

    @classmethod
    def from_group(cls, group: Group) -> Self:
        return cls(
            incident=SavedIncident.from_incident(group.incident),
            symptoms=tuple(sorted(group.symptoms)),
            severity=group.severity,
            members={id_: SavedDetail.from_detail(f.detail) for id_, f in group.members.items()},
            resolutions=group.resolutions,
            resolved_ids=tuple(group.resolved_ids),
            closes_at=group.closes_at,
            last_reason=group.last_reason,
        )

    def to_group(self, incidents: Mapping[str, Incident], index_map: dict[int, int]) -> Group:
        """`incidents` holds the series' open incidents, by id."""
        return Group(
            incident=self.incident.to_incident(index_map),
            symptoms=set(_map_symptoms(self.symptoms, index_map)),
            severity=self.severity,
            members={
                id_: Fault(incidents[id_], detail.to_detail(index_map))
                for id_, detail in self.members.items()
                if id_ in incidents
            },
            resolutions=dict(self.resolutions),
            resolved_ids=list(self.resolved_ids),
            closes_at=self.closes_at,
            last_reason=self.last_reason,
        )


class SavedLogClock(Saved):
    number: Count
    last: SavedLocation = SavedLocation()
    idle: float = 0
    stopped: bool = False

    @classmethod
    def from_clock(cls, log: LogClock) -> Self:
        last = SavedLocation.from_location(log.last)
        return cls(number=log.log_id, last=last, idle=log.idle_seconds, stopped=log.is_stopped)

    def to_clock(self) -> LogClock:
        last, idle = self.last.to_location(), self.idle
        return LogClock(log_id=self.number, last=last, idle_seconds=idle, is_stopped=self.stopped)


class SavedClocks(Saved):
    logs: tuple[SavedLogClock, ...] = ()
    arrived: float | None = None  # the wall-clock time at which a run last had rows
    delivery: float = 0  # the seconds between arrivals, if rows arrive in bulk


class SavedTracker(Saved):
    open_incidents: tuple[SavedIncident, ...] = ()
    features: tuple[str, ...] = ()
    series: SavedSeries | None = None
    clocks: SavedClocks = SavedClocks()
    model: int | None = None  # changes with each refit
    lifecycles: tuple[tuple[tuple[str, ...], Lifecycle], ...] = ()  # each with its series' key
    groups: tuple[SavedGroup, ...] = ()
    resolved_groups: dict[str, list[str]] = field(default_factory=dict)  # their members' ids


def _map_symptoms(symptoms: Iterable[int], index_map: dict[int, int]) -> tuple[int, ...]:
    mapping = {
        sign * (1 + old): sign * (1 + new) for old, new in index_map.items() for sign in (1, -1)
    }
    return tuple(mapping.get(symptom, 0) for symptom in symptoms)
