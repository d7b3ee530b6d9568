"""A group: one incident for a fault that several series share."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from anomcli.alerting.events import Alert, AlertDetail, Incident, IncidentKind, Resolution
from anomcli.errors import format_list
from anomcli.frozen import replace

_FAR_WORSE_FACTOR = 4  # times the group's median severity
_NAMED_SERIES = 3


class SpreadAlert(Alert):
    """A further column at fault. It pages only if a group's record would otherwise hide it."""


class Fault(NamedTuple):
    """A series' `opened` or `worsened` alert. `alert` is None if an earlier step paged it."""

    incident: Incident
    detail: AlertDetail
    alert: Alert | None = None

    @property
    def symptoms(self) -> tuple[int, ...]:
        """Kinds other than `anomaly` have no direction, and some have no column."""
        return self.detail.symptoms or tuple(1 + i for i in self.detail.feature_indices) or (0,)


class Group(Struct):
    incident: Incident
    symptoms: set[int]
    severity: float
    members: dict[str, Fault] = {}  # by incident id; those that have not resolved
    resolutions: dict[Resolution, int] = {}  # of the others
    resolved_ids: list[str] = []
    closes_at: float | None = None  # set once most members have resolved
    last_reason: str = ""  # of the latest member to resolve
    page: Alert | None = None  # its latest in this run

    @property
    def size(self) -> int:
        return len(self.members) + len(self.resolved_ids)

    def covers(self, fault: Fault) -> bool:
        """Return whether `fault` is of this group's kind and columns, and is not far worse."""
        major_count = fault.detail.major_count if fault.detail.symptoms else None
        return (
            self.closes_at is None
            and fault.incident.kind == self.incident.kind
            and self.symptoms.issuperset(fault.symptoms[:major_count])
            and (fault.detail.severity or 0) <= _FAR_WORSE_FACTOR * self.severity
        )

    def add_member(self, fault: Fault) -> None:
        self.members[fault.incident.id] = Fault(fault.incident, fault.detail)
        fault.incident.paged_at = None
        if fault.alert:
            fault.alert.group_page = self.page or fault.alert

    def resolve_member(self, alert: Alert) -> None:
        del self.members[alert.incident.id]
        resolution = alert.resolution or "recovered"
        self.resolutions[resolution] = self.resolutions.get(resolution, 0) + 1
        self.resolved_ids.append(alert.incident.id)
        self.last_reason = _describe_fault(Fault(alert.incident, alert.detail))

    def choose_resolution(self) -> Resolution:
        """It is `recovered` only if no member stayed at another level."""
        kinds = sorted(
            self.resolutions,
            key=lambda r: (r in ("accepted", "new_baseline"), self.resolutions[r], r),
        )
        return kinds[-1]


def find_shared_fault(faults: Sequence[Fault], min_size: int) -> tuple[Group, list[Fault]] | None:
    """Return a group with no members yet, and the `faults` that it covers, if any are new."""
    counts = _count_symptoms(faults)
    for (kind, symptom), count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        if count < min_size:
            break
        sharing = [f for f in faults if f.incident.kind == kind and symptom in f.symptoms]
        symptoms = {s for (_, s), count in _count_symptoms(sharing).items() if count >= min_size}
        severity = statistics.median(fault.detail.severity or 0 for fault in sharing)
        group = Group(Incident((), kind), symptoms, severity)
        covered = list(filter(group.covers, sharing))
        if len({f.incident.key for f in covered}) >= min_size and any(f.alert for f in covered):
            return group, covered
    return None


def describe_group(faults: Iterable[Fault], size: int) -> AlertDetail:
    """Name the worst series. The severity and the columns are those of the worst one."""
    worst = sorted(faults, key=lambda f: (-round(f.detail.severity or 0, 4), f.incident.key))
    reason = f"{size:,} series. " + ". ".join(map(_describe_fault, worst[:_NAMED_SERIES]))
    return AlertDetail(reason, worst[0].detail.feature_indices, worst[0].detail.severity)


def name_symptoms(detail: AlertDetail, names: Sequence[str]) -> AlertDetail:
    """Append the major columns that the reason omits, which may set it apart from a group."""
    columns = [abs(symptom) - 1 for symptom in detail.symptoms[: detail.major_count] if symptom]
    omitted = [names[column] for column in columns if column not in detail.feature_indices]
    return (
        replace(detail, reason=f"{detail.reason}; also {format_list(omitted)}")
        if omitted
        else detail
    )


def _count_symptoms(faults: Iterable[Fault]) -> Counter[tuple[IncidentKind, int]]:
    triples = {(f.incident.kind, symptom, f.incident.key) for f in faults for symptom in f.symptoms}
    return Counter((kind, symptom) for kind, symptom, _ in triples)


def _describe_fault(fault: Fault) -> str:
    return f"{'/'.join(fault.incident.key)}: {fault.detail.reason}"
