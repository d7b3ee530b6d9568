"""Track incidents, retain the worst, and evaluate the alerts against known incidents."""

from collections.abc import Iterable
from itertools import compress, groupby
from typing import Self

import numpy as np
import polars as pl

from anomcli.alerting.evaluation import AlertEvaluator, AlertMetrics
from anomcli.alerting.events import Incident, IncidentKind, RowLocation
from anomcli.alerting.options import AlertOptions
from anomcli.alerting.tracker import IncidentTracker
from anomcli.alerting.windows import IncidentWindows
from anomcli.frozen import Frozen, replace
from anomcli.model.fitted import FittedModel
from anomcli.model.series_arrays import Key
from anomcli.pipeline.feature_batch import MappedInput
from anomcli.pipeline.grouping import encode_time_part
from anomcli.pipeline.scored_batch import ScoredBatch
from anomcli.reporting.scope import Scope
from anomcli.stats.contributions import MAX_TOP_FEATURES

_MAX_INCIDENTS = 500
_ANOMALIES_PER_OTHER_KIND = 3


class ReportedIncident(Frozen):
    """An incident whose row numbers continue across inputs."""

    key: Key  # the values of the `--by` columns
    kind: IncidentKind
    is_open: bool  # at the end of the data
    first_row: int
    last_row: int
    first_time: str | None
    last_time: str | None
    first_timestamp: float
    last_timestamp: float
    flagged_count: int
    worst_row: int | None
    log_density: float | None  # of the worst row, as are `reason`, `severity` and `view_index`
    reason: str
    severity: float
    feature_indices: tuple[int, ...]
    view_index: int

    @classmethod
    def from_incident(
        cls, incident: Incident, last: RowLocation | None = None, is_open: bool = False
    ) -> Self:
        first, last, worst = incident.first, last or incident.last, incident.worst_detail
        return cls(
            key=incident.key,
            kind=incident.kind,
            is_open=is_open,
            first_row=first.row_number or 0,
            last_row=last.row_number or 0,
            first_time=first.time_text,
            last_time=last.time_text,
            first_timestamp=np.nan if first.timestamp is None else float(first.timestamp),
            last_timestamp=np.nan if last.timestamp is None else float(last.timestamp),
            flagged_count=incident.flagged_count,
            worst_row=incident.worst_row_number,
            log_density=worst.log_density,
            reason=worst.reason,
            severity=worst.severity or np.nan,
            feature_indices=worst.feature_indices,
            view_index=worst.view_index,
        )


class IncidentCollector:
    """The tracker receives every row, so the scope filters incidents but does not alter them."""

    def __init__(
        self,
        model: FittedModel,
        tracker: IncidentTracker,
        scope: Scope,
        windows: IncidentWindows | None,
    ) -> None:
        step = model.training.step if model.detector.is_adaptive else None
        self._recovery_seconds = (AlertOptions().gap + 1) * (step or np.inf)
        self.incident_count, self.worst_incidents = 0, list[ReportedIncident]()
        self._tracker, self._scope, self._data_end = tracker, scope, RowLocation()
        self._alert_features: dict[str, list[int]] = {}  # by the ID of an open incident
        is_selected = None if scope.group is None else scope.matches_group
        self._evaluator = windows and AlertEvaluator(windows, is_selected=is_selected)

    def add_batch(self, scored: ScoredBatch) -> None:
        batch, alerts = scored.batch, self._tracker.add_batch(scored)
        resolved = []
        for alert in alerts:
            if alert.event == "resolved":
                resolved.append(self._convert_incident(alert.incident, alert.location, False))
            else:
                features = self._alert_features.setdefault(alert.incident.id, [])
                features.extend(alert.detail.feature_indices[:1])
        self._add_incidents(resolved, batch.input)
        timestamp = float(batch.timestamps[-1])
        if not timestamp < (self._data_end.timestamp or -np.inf):
            time_text = batch.get_time_text(np.array([len(batch) - 1]))[0]
            self._data_end = RowLocation(int(batch.row_numbers[-1]), time_text, timestamp)
        if self._evaluator and np.any(mask := self._scope.match_period(batch.input, batch.times)):
            self._evaluator.add_batch(batch, alerts, row_mask=np.broadcast_to(mask, len(batch)))

    def finish_run(self, last_input: MappedInput) -> AlertMetrics | None:
        """Add the open incidents, sort by time, and return the metrics if there are windows."""
        alerts = self._tracker.finish_run()
        unresolved = self._tracker.open_incidents
        converted = [self._convert_incident(i, self._data_end, True) for i in unresolved]
        self._add_incidents(converted, last_input)
        self.worst_incidents.sort(
            key=lambda i: (np.nan_to_num(i.first_timestamp), i.first_row, i.key)
        )
        if not self._evaluator:
            return None
        return self._evaluator.compute_metrics([] if self._scope.to else alerts)[0]

    def _convert_incident(
        self, incident: Incident, end: RowLocation, is_open: bool
    ) -> ReportedIncident:
        """`end` is the row that resolved `incident`, or the last row of the data if `is_open`."""
        if incident.kind == "anomaly":
            # An adaptive detector stops flagging a lasting fault, whose incident stays open.
            unflagged_seconds = (end.timestamp or 0) - (incident.last.timestamp or 0)
            last = end if unflagged_seconds > self._recovery_seconds else incident.last
        else:
            last = end if is_open else incident.last
        # An incident may span several faults, so each alert's top feature is included.
        worst = incident.worst_detail.feature_indices
        features = dict.fromkeys([*worst[:1], *self._alert_features.pop(incident.id, ()), *worst])
        reported = ReportedIncident.from_incident(incident, last, is_open)
        return replace(reported, feature_indices=tuple(features)[:MAX_TOP_FEATURES])

    def _add_incidents(self, incidents: list[ReportedIncident], source: MappedInput) -> None:
        if incidents and self._scope:
            incidents = _filter_incidents(incidents, self._scope, source)
        self.incident_count += len(incidents)
        candidates = self.worst_incidents + incidents
        self.worst_incidents = select_worst_incidents(candidates, _MAX_INCIDENTS)


def _filter_incidents(
    incidents: list[ReportedIncident], scope: Scope, source: MappedInput
) -> list[ReportedIncident]:
    """Return the incidents in `scope`. An incident's hour or weekday is that of its start."""
    schema, keys = source.column_mapping.schema, [incident.key for incident in incidents]
    starts = ends = None
    if parser := source.grouper.time_parser:
        starts = parser.parse_times(pl.Series([i.first_time for i in incidents]), schema.timezone)
        ends = parser.parse_times(pl.Series([i.last_time for i in incidents]), schema.timezone)
        for time_part in schema.time_parts:
            codes, names = encode_time_part(starts.local, time_part)
            keys = [(*key, names[code]) for key, code in zip(keys, codes, strict=True)]
    is_global = np.array([len(incident.key) < len(schema.by) for incident in incidents])
    in_group = is_global | list(map(scope.matches_group, keys))
    return list(compress(incidents, in_group & scope.match_period(source, starts, ends)))


def select_worst_incidents(
    incidents: Iterable[ReportedIncident], max_count: int
) -> list[ReportedIncident]:
    """Rank anomalies by severity and other kinds by duration, then interleave the kinds."""

    def get_sort_key(incident: ReportedIncident) -> tuple[str, float, int, Key]:
        duration = incident.last_timestamp - incident.first_timestamp
        size = incident.severity if incident.kind == "anomaly" else duration
        size = incident.last_row - incident.first_row if np.isnan(size) else size
        return incident.kind, -size, incident.first_row, incident.key

    ranked = [
        (rank * (1 if kind == "anomaly" else _ANOMALIES_PER_OTHER_KIND), incident)
        for kind, group in groupby(sorted(incidents, key=get_sort_key), lambda i: i.kind)
        for rank, incident in enumerate(group)
    ]
    return [incident for _, incident in sorted(ranked, key=lambda pair: pair[0])[:max_count]]
