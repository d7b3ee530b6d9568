"""Turn the series' alerts into records: one for each fault, however many series share it.

Alerts are taken a timestamp at a time, so the records do not depend on the batch boundaries, or on
which file holds which series.
"""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Literal, NamedTuple

from anomcli.alerting.clock import DataClock
from anomcli.alerting.events import (
    Alert,
    AlertDetail,
    AlertEvent,
    Incident,
    RowLocation,
    compute_incident_id,
)
from anomcli.alerting.groups import (
    Fault,
    Group,
    SpreadAlert,
    describe_group,
    find_shared_fault,
    name_symptoms,
)
from anomcli.alerting.mute import MuteSchedule
from anomcli.alerting.options import AlertOptions
from anomcli.alerting.silence import format_duration
from anomcli.errors import Error
from anomcli.frozen import replace
from anomcli.model.fitted import FittedModel
from anomcli.model.series_arrays import Key
from anomcli.pipeline.feature_batch import FeatureBatch

_GROUP_WINDOW_STEPS = 10
_MAX_RESOLVED_GROUPS = 20


class _Timer(NamedTuple):
    action: Literal["close", "remind"]
    incident_id: str
    row: RowLocation  # at which it fires


class Pager:
    def __init__(
        self,
        model: FittedModel,
        options: AlertOptions,
        incidents: Iterable[Incident],
        groups: Iterable[Group],
        resolved_groups: dict[str, list[str]],
        mute: MuteSchedule | None,
    ) -> None:
        """`incidents` and `groups` are open. `resolved_groups` maps ids to their members' ids."""
        self._options, self._step = options, model.training.step or 0
        self._names = model.schema.feature_names
        self._can_group = bool(options.min_group_size and model.schema.by and self._step)
        self.groups, self.resolved_groups = (
            {g.incident.id: g for g in groups},
            dict(resolved_groups),
        )
        incidents = [*incidents, *(group.incident for group in self.groups.values())]
        self._recorded = {incident.id: incident for incident in incidents if incident.has_record}
        self._recent = {i.id: i for i in self._recorded.values() if i.paged_at is not None}
        self._clock, self._has_dates = DataClock(mute), True
        self._queue: list[tuple[float, int, Alert]] = []
        self._counter, self._queued_times = count(), dict[Key, float]()
        self._records: list[Alert] = []

    @property
    def open_count(self) -> int:
        """The number of incidents that have an `opened` record and no `resolved` one."""
        return len(self._recorded)

    def take_records(self) -> list[Alert]:
        records, self._records = self._records, []
        return records

    def add_batch(self, batch: FeatureBatch, alerts: Sequence[Alert], is_only_input: bool) -> None:
        """Records wait for the rest of their timestamp's rows, unless the input is a live pipe."""
        self._has_dates = batch.input.has_dates
        if self._options.reminder_seconds and not self._has_dates:
            raise Error(f"--remind needs dates, and {batch.input.table.name} has none.")
        if not (
            self._has_dates and (self._can_group or self._options.reminder_seconds or self.groups)
        ):
            self.add_step(alerts)
            return
        times = self._clock.add_batch(batch)
        for alert in alerts:  # A series' alerts keep their order, even if its files overlap.
            key = alert.incident.key
            time = max(times[alert.row_index].item(), self._queued_times.get(key, -math.inf))
            self._queued_times[key] = time
            heapq.heappush(self._queue, (time, next(self._counter), alert))
        if is_only_input or batch.input.is_live:
            self.flush_queue(math.inf if batch.input.is_live else self._clock.latest)

    def flush_queue(self, until: float = math.inf) -> None:
        """Process the alerts and the timers of the timestamps before `until`."""
        queue = self._queue
        while True:
            timer_time = min((t.row.timestamp or 0 for t in self._list_timers()), default=math.inf)
            if (time := min(queue[0][0] if queue else math.inf, timer_time)) >= until:
                break
            alerts = []
            while queue and queue[0][0] == time:
                alerts.append(heapq.heappop(queue)[-1])
            self._clock.discard_rows(time)
            self.add_step(alerts, time)
            if time == timer_time:
                self._fire_timers(time)
        self._clock.discard_rows(until)

    def add_step(self, alerts: Sequence[Alert], time: float | None = None) -> None:
        """Process simultaneous `alerts`. By default, the time is the latest that is known."""
        if time is None or time == -math.inf:
            time = max([self._clock.latest, *(alert.location.timestamp or 0 for alert in alerts)])
        alerts = [a for a in alerts if not (isinstance(a, SpreadAlert) and a.incident.has_record)]
        faults = [Fault(a.incident, a.detail, a) for a in alerts if a.event != "resolved"]
        self._assign_groups([fault for fault in faults if fault.incident.key], time)
        for alert in alerts:
            incident = alert.incident
            if alert.event == "resolved":
                self._resolve_incident(alert, time)
            elif not alert.group_page:
                event: AlertEvent = "worsened" if incident.has_record else "opened"
                detail = name_symptoms(alert.detail, self._names) if self.groups else alert.detail
                self._write_record(replace(alert, event=event, detail=detail), time)
                if self._can_group and incident.key:
                    incident.paged_at, self._recent[incident.id] = time, incident

    def _assign_groups(self, faults: list[Fault], time: float) -> None:
        """Add `faults` to the open groups that cover them, and form groups of the others."""
        for group in self.groups.values():
            for fault in filter(group.covers, faults):
                group.add_member(fault)
            faults = [fault for fault in faults if not group.covers(fault)]
        if not (faults and self._can_group and self._has_dates):
            return
        start = time - _GROUP_WINDOW_STEPS * self._step
        self._recent = {
            i.id: i for i in self._recent.values() if start <= (i.paged_at or -math.inf)
        }
        faults += [Fault(incident, incident.paged_detail) for incident in self._recent.values()]
        while result := find_shared_fault(faults, self._options.min_group_size):
            self._page_group(*result, time)
            covered_ids = {fault.incident.id for fault in result[1]}
            faults = [fault for fault in faults if fault.incident.id not in covered_ids]

    def _page_group(self, group: Group, faults: list[Fault], time: float) -> None:
        """Open `group`, or worsen an open one that has most of these series or the same symptom."""
        alert = next(fault.alert for fault in faults if fault.alert)
        event: AlertEvent = "opened"
        for other in self.groups.values():
            has_most = 2 * sum(fault.incident.id in other.members for fault in faults) > len(faults)
            has_same_symptoms = (
                other.incident.kind == group.incident.kind and other.symptoms >= group.symptoms
            )
            if other.closes_at is None and (has_most or has_same_symptoms):
                other.symptoms |= group.symptoms
                other.severity, group, event = (
                    max(other.severity, group.severity),
                    other,
                    "worsened",
                )
                break
        else:
            incident = group.incident
            incident.id = compute_incident_id(incident.kind, (), f"{alert.incident.id} {time}")
            incident.first, self.groups[incident.id] = alert.location, group
        size = len(group.members.keys() | {f.incident.id for f in faults}) + len(group.resolved_ids)
        detail = describe_group(faults, size)
        group.page = Alert(
            event, group.incident, alert.location, detail, alert.row_index, None, size
        )
        for fault in faults:
            group.add_member(fault)
        is_spread = all(isinstance(fault.alert, SpreadAlert | None) for fault in faults)
        if event == "opened" or not is_spread:
            self._write_record(group.page, time)

    def _resolve_incident(self, alert: Alert, time: float) -> None:
        if alert.incident.has_record:
            self._write_record(alert, time)
        for group in [
            group for group in self.groups.values() if alert.incident.id in group.members
        ]:
            group.resolve_member(alert)
            if not group.members:
                self._close_group(group, alert.location, time)
            elif group.closes_at is None and 2 * len(group.members) < group.size:
                # The others may only be a few rows behind, so they get as long again.
                delay_steps = max(self._options.gap, _GROUP_WINDOW_STEPS)
                group.closes_at = time + delay_steps * self._step

    def _list_stragglers(self, group: Group) -> list[Fault]:
        """Return the open members of `group` that no other open record covers."""
        others = [other for other in self.groups.values() if other is not group]
        return [
            fault
            for id_, fault in group.members.items()
            if not (fault.incident.has_record or any(id_ in other.members for other in others))
        ]

    def _close_group(self, group: Group, location: RowLocation, time: float) -> None:
        """Page the members that are still anomalous. Resolve `group`, unless some are muted."""
        alerts = []
        for incident, detail, _ in self._list_stragglers(group):
            if (row := self._clock.find_row(time, [incident.key])) and row.timestamp == time:
                reason = f"outlasts its group: {detail.reason}"
                alerts.append(
                    Alert("opened", incident, location, replace(detail, reason=reason), 0)
                )
        self.add_step(alerts, time)
        if self._list_stragglers(group):
            return
        del self.groups[group.incident.id]
        count_text = f"{len(group.resolved_ids):,} of " * bool(group.members)
        detail = AlertDetail(f"{count_text}{group.size:,} series. The last, {group.last_reason}")
        resolution = group.choose_resolution()
        self._write_record(
            Alert("resolved", group.incident, location, detail, 0, resolution, group.size), time
        )
        self.resolved_groups[group.incident.id] = group.resolved_ids
        self.resolved_groups = dict(list(self.resolved_groups.items())[-_MAX_RESOLVED_GROUPS:])

    def _list_timers(self) -> Iterator[_Timer]:
        """Yield the timers that are due by the latest row. One waits while its series are muted."""
        clock, interval = self._clock, self._options.reminder_seconds
        for id_, group in self.groups.items():
            if group.closes_at is not None and group.closes_at <= clock.latest:
                keys = [fault.incident.key for fault in self._list_stragglers(group)]
                if row := clock.find_row(group.closes_at, keys):
                    yield _Timer("close", id_, row)
        for id_, incident in self._recorded.items() if interval else ():
            due_time = (incident.recorded_at or incident.first.timestamp or 0) + (interval or 0)
            if due_time <= clock.latest:
                members = self.groups[id_].members.values() if id_ in self.groups else ()
                keys = [fault.incident.key for fault in members] or [incident.key]
                if row := clock.find_row(due_time, keys):
                    yield _Timer("remind", id_, row)

    def _fire_timers(self, time: float) -> None:
        for action, id_, location in sorted(self._list_timers()):
            if location.timestamp != time or not (incident := self._recorded.get(id_)):
                continue
            if action == "close":
                self._close_group(self.groups[id_], location, time)
                continue
            age = format_duration(time - (incident.first.timestamp or time))
            reason = incident.paged_detail.reason or incident.worst_detail.reason
            size = self.groups[id_].size if id_ in self.groups else 1
            detail = AlertDetail(f"open for {age}: {reason}")
            self._write_record(Alert("reminder", incident, location, detail, 0, None, size), time)

    def _write_record(self, record: Alert, time: float) -> None:
        incident = record.incident
        self._records.append(record)
        incident.has_record, incident.recorded_at, self._recorded[incident.id] = (
            True,
            time,
            incident,
        )
        if record.event == "resolved":
            del self._recorded[incident.id]
            incident.paged_at = None
        elif record.event != "reminder":
            incident.paged_detail = record.detail
