"""The runtime data of alerting: incidents, updates to them, alerts and log clocks."""

import hashlib
from typing import Literal, NamedTuple

from msgspec import Struct

from anomcli.model.series_arrays import Key

IncidentKind = Literal["anomaly", "frozen", "empty", "silent", "new"]
AlertEvent = Literal["opened", "worsened", "reminder", "resolved"]
Resolution = Literal["recovered", "new_baseline", "accepted", "retired"]

WHOLE_LOG_KEY: Key = ()
SECONDS_PER_DAY = 86_400


class RowLocation(Struct, frozen=True):
    row_number: int | None = None
    time_text: str | None = None  # as written in the input
    timestamp: float | None = None


class AlertDetail(Struct, frozen=True):
    """Why an alert was raised. Only an anomaly has a severity and a log density."""

    reason: str = ""
    feature_indices: tuple[int, ...] = ()  # of the features that `reason` names
    severity: float | None = None
    log_density: float | None = None
    view_index: int = 0  # of the view that `reason` comes from
    # For each column at fault, worst first: 1 + its index, negated if it is too low.
    symptoms: tuple[int, ...] = ()
    major_count: int = 1  # of the first `symptoms`, which a group must share to cover the alert


class Incident(Struct):
    key: Key  # the values of the `--by` columns
    kind: IncidentKind = "anomaly"
    id: str = ""
    first: RowLocation = RowLocation()
    last: RowLocation = RowLocation()
    flagged_count: int = 0
    worst_row_number: int | None = None
    worst_detail: AlertDetail = AlertDetail()
    last_tick: int = 0  # of its last flagged row; see `SeriesBatch.ticks`
    muted_event: AlertEvent | None = None  # an alert that waits for the end of a muted window
    muted_detail: AlertDetail = AlertDetail()
    # The rest is the pager's.
    has_record: bool = False  # whether an `opened` record has its id
    recorded_at: float | None = None  # the timestamp of its latest record
    paged_at: float | None = None  # that of its latest page, if a group may still form with it
    paged_detail: AlertDetail = AlertDetail()


class IncidentUpdate(NamedTuple):
    """The effect of one row on one series' incident of one kind."""

    row_index: int  # in the batch
    key: Key
    kind: IncidentKind
    event: AlertEvent | None  # None if the incident only continues
    detail: AlertDetail = AlertDetail()
    start_token: str = ""  # hashed into a new incident's id; by default, this row's token
    location: RowLocation | None = None  # by default, this row's
    run: Incident | None = None  # flagged rows to add to the incident
    resolution: Resolution = "recovered"  # "retired" resolves the series' incidents of all kinds
    is_muted: bool = False
    ends_mute: bool = False  # whether it only raises the incident's `muted_event`


class Alert(Struct):
    event: AlertEvent
    incident: Incident
    location: RowLocation
    detail: AlertDetail
    row_index: int  # in the batch, of the row that triggered it
    resolution: Resolution | None = None
    series_count: int = 1
    # If a series' alert has no record of its own, the latest page of the group that covers it.
    group_page: Alert | None = None


class LogClock(Struct):
    """The progress of a log: inputs that hold the same series, such as a file's rotations."""

    log_id: int
    last: RowLocation = RowLocation()  # its last row, with the latest timestamp of any row
    idle_seconds: float = 0  # how long another log has advanced since then
    is_stopped: bool = False  # whether it was reported as silent by the wall clock


def compute_incident_id(kind: IncidentKind, key: Key, start_token: str) -> str:
    return hashlib.blake2s(ascii((kind, *key, start_token)).encode(), digest_size=6).hexdigest()
