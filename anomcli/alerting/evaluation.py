"""Evaluate alerts against known incidents: detections, their delays, and false alerts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from anomcli.alerting.events import SECONDS_PER_DAY, Alert
from anomcli.alerting.windows import IncidentWindows, WindowScale
from anomcli.frozen import Frozen
from anomcli.model.series_arrays import Key, SeriesStore
from anomcli.pipeline.feature_batch import FeatureBatch, MappedInput
from anomcli.stats.arrays import Bools, Floats, Ints

TOLERANCE_ROWS = 10  # An alert this many rows of its series outside a window still detects it.

_PAGE_EVENTS = ("opened", "worsened")


class _AlertEntry(NamedTuple):
    alert: Alert  # The tracker may set its `group_page` until the run ends.
    series: int  # its index in the store; for the whole log, that of the triggering row
    rank: int  # the number of earlier rows of `series`
    time: float
    log_series: set[int] | None  # for the whole log, the series of its input


class WindowResult(Frozen):
    start: str
    end: str
    key: Key
    delay: float | None  # from its start to its first alert; None if it was missed


class AlertMetrics(Frozen):
    source_name: str  # of the table of incidents
    windows: Sequence[WindowResult]  # those that the data covers
    uncovered_count: int
    false_alert_count: int
    row_count: int
    duration_days: float | None  # of the data, if it has dates
    is_delay_in_seconds: bool  # otherwise in rows, or in the data's own time unit

    @property
    def detected_count(self) -> int:
        return sum(window.delay is not None for window in self.windows)

    @property
    def false_alerts_per_day(self) -> float | None:
        return self.false_alert_count / self.duration_days if self.duration_days else None

    def compute_f_score(self, beta: float = 1) -> float:
        """Alert F1 is 2 × detected ÷ (detected + incidents + false alerts)."""
        denominator = self.detected_count + beta**2 * len(self.windows) + self.false_alert_count
        return (1 + beta**2) * self.detected_count / denominator if self.detected_count else 0.0


class AlertEvaluator:
    """Takes batches in order, with one list of alerts for each of `tracker_count` trackers."""

    def __init__(
        self,
        windows: IncidentWindows,
        tracker_count: int = 1,
        is_selected: Callable[[Key], bool] | None = None,
    ) -> None:
        """With `is_selected`, ignore the alerts and windows of the series that it rejects."""
        self._is_selected = is_selected
        self._input: MappedInput | None = None
        self._input_series, self._last_series = set[int](), 0
        self._windows, self._row_count, self._has_dates = windows, 0, False
        self._scale: WindowScale | None = None  # A "time" here is on this scale.
        self._bounds = self._edges = np.zeros((0, 2))
        self._time_range, self._timestamp_range = np.full((2, 2), np.nan)  # of the data
        # A histogram of each series' rows, whose bin edges are the windows' bounds.
        bin_count = 2 * len(windows.starts) + 1
        self._store = SeriesStore(lambda count: {"rows": np.zeros((count, bin_count), np.int64)})
        self._entries: list[list[_AlertEntry]] = [[] for _ in range(tracker_count)]

    def add_batch(
        self, batch: FeatureBatch, *alert_lists: Sequence[Alert], row_mask: Bools | None = None
    ) -> None:
        """With `row_mask` (n,), ignore the other rows and the alerts that they triggered."""
        row_mask = np.ones(len(batch), bool) if row_mask is None else row_mask
        new_rows = np.cumsum(row_mask) - 1
        batch = batch if row_mask.all() else batch.take_rows(np.flatnonzero(row_mask))
        if self._scale is None:
            self._bounds, self._scale = self._windows.parse_bounds(batch.input)
            self._bounds[:, 1] = np.nextafter(self._bounds[:, 1], np.inf)
            self._edges, self._has_dates = np.sort(self._bounds.ravel()), batch.input.has_dates
        times = batch.row_numbers.astype(float) if self._scale == "rows" else batch.timestamps
        if self._scale == "local" and batch.times:
            times = batch.times.local
        _extend_range(self._time_range, times)
        _extend_range(self._timestamp_range, batch.timestamps)
        store, n, index = self._store, len(batch), batch.series.index
        series_indices = store.get_indices(batch.series.values)[batch.series.codes]
        if batch.input is not self._input:
            self._input, self._input_series = batch.input, set()
        self._input_series.update(np.unique(series_indices).tolist())
        self._last_series = int(series_indices[-1])
        ranks = np.empty(n, np.intp)  # of each row among those of its series in this batch
        ranks[index.order] = np.arange(n) - np.repeat(index.segments.starts, index.segments.sizes)
        for entries, alerts in zip(self._entries, alert_lists, strict=True):
            for alert in (a for a in alerts if self._is_counted(a) and row_mask[a.row_index]):
                key, row = alert.incident.key, new_rows[alert.row_index]
                series, rank = series_indices[row], ranks[row]
                if key and (series := store.get_indices([key])[0]) != series_indices[row]:
                    rank = np.count_nonzero(series_indices[:row] == series)
                entries.append(self._create_entry(alert, series, int(rank), times[row]))
        # A row with no time takes that of the row above it.
        times = times[np.maximum.accumulate(np.arange(n) * ~np.isnan(times))]
        np.add.at(store["rows"], (series_indices, self._edges.searchsorted(times, "right")), 1)
        self._row_count += n

    def compute_metrics(self, *final_alert_lists: Sequence[Alert]) -> list[AlertMetrics]:
        """Return each tracker's metrics, given the alerts from its `finish_run`."""
        store, windows, (first_time, last_time) = self._store, self._windows, self._time_range
        for entries, alerts in zip(self._entries, final_alert_lists, strict=True):
            for alert in filter(self._is_counted, alerts if self._row_count else ()):
                key = alert.incident.key
                series = store.get_indices([key])[0] if key else self._last_series
                entries.append(self._create_entry(alert, series, 0, last_time))
        series_mask, (starts, ends) = self._match_series(), self._bounds.T
        rank_bounds = store["rows"].cumsum(axis=1)[:, self._edges.searchsorted(self._bounds)]
        is_covered = series_mask.any(axis=0) & (starts <= last_time) & (ends > first_time)
        covered = np.flatnonzero(is_covered)
        window_count = int(series_mask.any(0).sum()) if self._is_selected else len(windows.starts)
        days = float(np.ptp(self._timestamp_range)) / SECONDS_PER_DAY if self._has_dates else None
        is_in_seconds = self._has_dates and self._scale != "rows"
        metrics = []
        for entries in self._entries:
            times, false_count = _match_alerts(entries, series_mask, rank_bounds, covered)
            delays = [None if t == np.inf else t for t in (times - starts[covered]).tolist()]
            results = [
                WindowResult(windows.starts[index], windows.ends[index], windows.keys[index], delay)
                for index, delay in zip(covered.tolist(), delays, strict=True)
            ]
            counts = window_count - len(covered), false_count, self._row_count
            metrics.append(AlertMetrics(windows.name, results, *counts, days, is_in_seconds))
        return metrics

    def _is_counted(self, alert: Alert) -> bool:
        key, is_selected = alert.incident.key, self._is_selected
        return alert.event in _PAGE_EVENTS and (not key or not is_selected or is_selected(key))

    def _create_entry(self, alert: Alert, series: int, batch_rank: int, time: float) -> _AlertEntry:
        rank = self._store["rows"][series].sum() + batch_rank
        log_series = None if alert.incident.key else self._input_series
        return _AlertEntry(alert, series, rank, time, log_series)

    def _match_series(self) -> Bools:
        """Return whether each window applies to each series (s, w)."""
        mask = np.zeros((len(self._store.index), len(self._bounds)), bool)
        for index, key in enumerate(self._store.index):
            if not self._is_selected or self._is_selected(key):
                mask[index] = self._windows.match_key(key)
        return mask


def _extend_range(bounds: Floats, values: Floats) -> None:
    bounds[:] = np.fmin.reduce(values, initial=bounds[0]), np.fmax.reduce(values, initial=bounds[1])


def _match_alerts(
    entries: Sequence[_AlertEntry], series_mask: Bools, rank_bounds: Ints, window_indices: Ints
) -> tuple[Floats, int]:
    """Return the time of each window's first alert (infinity if none), and the false alert count.

    `rank_bounds` (s, w, 2) counts each series' rows before each window's start and end.
    The alerts that share a group's page count once, and only if none of them matches a window.
    """
    series = np.array([entry.series for entry in entries], np.intp)
    ranks, times = np.array([(entry.rank, entry.time) for entry in entries]).reshape(-1, 2).T
    # The alert of a whole log applies to the windows of any series in that log.
    logs = {id(entry.log_series): entry.log_series for entry in entries if entry.log_series}
    log_rows = {log_id: len(series_mask) + index for index, log_id in enumerate(logs)}
    mask = np.vstack([series_mask, *(series_mask[list(log)].any(axis=0) for log in logs.values())])
    mask_rows = np.array([log_rows.get(id(e.log_series), e.series) for e in entries], np.intp)
    first_times, is_matched = [], np.zeros(len(entries), bool)
    for window in window_indices:
        start, end = rank_bounds[series, window].T
        is_match = (start - TOLERANCE_ROWS <= ranks) & (ranks < end + TOLERANCE_ROWS)
        is_match &= mask[mask_rows, window]
        first_times.append(np.fmin.reduce(times[is_match], initial=np.inf))
        is_matched |= is_match
    page_ids = np.array([id(entry.alert.group_page or entry.alert) for entry in entries])
    return np.array(first_times), len(np.setdiff1d(page_ids, page_ids[is_matched]))
