"""Detect series that stop while others continue, and logs that stop altogether.

A series' silence is measured on its own log's clock. That clock does not advance while the whole
log is paused, so an outage of all series is one alert, and logs may be read in any order.
A short-lived series that times out is retired instead of silent.
"""

import time
from collections.abc import Container, Iterator

import numpy as np

from anomcli.alerting.events import (
    SECONDS_PER_DAY,
    WHOLE_LOG_KEY,
    AlertDetail,
    IncidentUpdate,
    RowLocation,
)
from anomcli.alerting.lifetimes import TIMEOUT_FACTOR, SeriesLifetimes
from anomcli.alerting.log_clocks import NO_LOG, LogClocks
from anomcli.alerting.saved import SavedClocks
from anomcli.alerting.series_batch import SeriesBatch
from anomcli.errors import format_count
from anomcli.model.fitted import FittedModel
from anomcli.model.series_arrays import Arrays, Key, SeriesStore
from anomcli.pipeline.time_order import find_dst_gaps
from anomcli.stats.arrays import Bools, Floats, Ints

STATUS_RETENTION_DAYS, STATE_RETENTION_DAYS = 1, 30
RETIRED_RETENTION_SECONDS = SECONDS_PER_DAY  # in the state, in case the series returns
_RESUMED = AlertDetail("rows are coming again")
_RETIRED = AlertDetail("the series has ended, as short-lived series did in training")

type _Retirement = tuple[int, range]
"""A series' index in the store, and the row indices before which it is retired."""


def create_state(series_count: int) -> Arrays:
    return {
        "log": np.full(series_count, NO_LOG),  # the id of the series' log
        # Its silence in whole milliseconds, whose sums do not depend on batch boundaries.
        "unheard": np.zeros(series_count),
        "heard_at": np.full(series_count, np.nan),  # when it was last seen
        "started_at": np.full(series_count, np.nan),  # its first timestamp since it was retired
        "retired": np.zeros(series_count, bool),  # or forgotten; it then has no log
    }


class SilenceDetector:
    """Advances each log's clock over its batches, and finds the series that have timed out."""

    def __init__(
        self, model: FittedModel, store: SeriesStore, saved: SavedClocks, has_several_inputs: bool
    ) -> None:
        self._store, self._step = store, model.training.step or np.nan
        self._lifetimes = SeriesLifetimes.from_model(model)
        self._clocks = LogClocks(saved, self._step, has_several_inputs)
        store["log"][~np.isin(store["log"], list(self._clocks.logs))] = NO_LOG
        # A version 2 state has no start times, so they are estimated from the row counts.
        is_missing = np.isnan(store["started_at"]) & (store["log"] != NO_LOG)
        estimates = np.fmax.reduce(store["recent_times"], axis=1) - store["ticks"] * self._step
        store["started_at"][is_missing] = estimates[is_missing]

    @property
    def timeouts(self) -> Floats:
        """The seconds after which each series in the store is silent; NaN if it never is."""
        return self._lifetimes.timeouts[self._store["habit"]]

    def register_expected_series(self, series_indices: Ints) -> None:
        """Assign series that have had no rows yet to the first log, so that they can time out."""
        self._store["log"][series_indices] = 0

    def forget_series(self, key: Key) -> None:
        """Report no further silence of the series or whole log `key`, until it has a row again."""
        if key == WHOLE_LOG_KEY:
            for log in self._clocks.logs.values():
                log.is_stopped = True
        elif key in self._store.index:
            self._retire_series(self._store.index[key])

    def find_expired_series(self, days: float) -> Bools:
        """Return which series are retired, or cannot time out and have had no row for `days`."""
        store = self._store
        lags = np.fmax.reduce(store["heard_at"], initial=-np.inf) - store["heard_at"]
        is_retired = store["retired"] | (
            self._lifetimes.is_retired[store["habit"]] & ~store["heard"]
        )
        if days > STATUS_RETENTION_DAYS:
            is_retired &= ~(lags < RETIRED_RETENTION_SECONDS)
        # A series with no log (no times, or no training timeouts) is compared with the others.
        max_gaps = np.fmax.reduce(store["recent_gaps"], axis=1)
        is_stale = lags > days * np.fmax(SECONDS_PER_DAY, TIMEOUT_FACTOR * max_gaps)
        is_expired: Bools = is_retired | (is_stale & (store["log"] == NO_LOG))
        return is_expired

    def mark_seen(self, batch: SeriesBatch) -> None:
        rows, last_rows = batch.scored.batch, batch.order[batch.segments.ends]
        timestamps = rows.timestamps[last_rows] if rows.input.has_dates else np.nan
        self._store["retired"][batch.segments.unique_series] &= rows.input.has_timestamps
        self._store["heard"][batch.segments.unique_series] = True
        self._store["heard_at"][batch.segments.unique_series] = np.fmin(timestamps, time.time())

    def to_saved(self, retained_mask: Bools) -> SavedClocks:
        """Save the logs of the series in `retained_mask`."""
        return self._clocks.to_saved(self._store["log"][retained_mask])

    def detect_updates(self, batch: SeriesBatch, open_keys: Container[Key]) -> list[IncidentUpdate]:
        """`open_keys` are those that have an open `silent` incident."""
        store, clocks = self._store, self._clocks
        clock, elapsed_ms = clocks.start_batch(batch, store["log"])
        seen = np.flatnonzero((store["log"] == clocks.current.log_id) & store["heard"])
        timeouts, retirements = self._detect_series_timeouts(batch, elapsed_ms, open_keys)
        updates = [*self._detect_log_pauses(batch, clock, seen, retirements), *timeouts]
        clocks.finish_batch(batch, clock, elapsed_ms)
        return updates

    def detect_final_updates(self) -> Iterator[IncidentUpdate]:
        """Yield the timeouts that only the end of a run reveals."""
        store, timeouts, keys = self._store, self.timeouts, list(self._store.index)
        logs, wait_seconds = self._clocks.logs, self._clocks.record_arrival()
        silences = store["unheard"] / 1000 + self._clocks.get_idle_seconds(store["log"])
        is_overdue = (silences > timeouts) & (store["log"] != NO_LOG)
        # Series whose log has fallen behind another log.
        for index in sorted(
            np.flatnonzero(is_overdue & store["heard"]).tolist(), key=keys.__getitem__
        ):
            last_seen = np.fmax.reduce(store["recent_times"][index])
            location = logs[store["log"][index]].last
            if self._is_short_lived(index, last_seen):
                self._retire_series(index)
                yield _build_retirement(0, keys[index], location)
            else:
                yield self._build_opening(0, keys[index], timeouts[index], last_seen, location)
        # All logs, by the wall clock.
        seen = np.flatnonzero(store["heard"] & (store["log"] != NO_LOG))
        timeout = np.nanmin(timeouts[seen[~is_overdue[seen]]], initial=np.inf)
        timeout = max(timeout, self._lifetimes.idle_timeout)
        is_late = wait_seconds > max(timeout, self._clocks.delivery_timeout)
        if is_late and not all(log.is_stopped for log in logs.values()):
            last = max((log.last for log in logs.values()), key=lambda row: row.timestamp or 0)
            yield self._build_opening(0, self._get_log_key(seen), timeout, last.timestamp, last)
            self.forget_series(WHOLE_LOG_KEY)

    def _detect_log_pauses(
        self, batch: SeriesBatch, clock: Floats, seen: Ints, retirements: list[_Retirement]
    ) -> Iterator[IncidentUpdate]:
        """Detect pauses of the whole log, but not one series' skewed clock or a lower row rate.

        `seen` has the indices of the log's series before `batch`.
        """
        log, timeouts = self._clocks.current, self.timeouts
        jumps, segments = np.diff(clock), batch.segments
        limits = np.fmax(timeouts[segments.series_indices], TIMEOUT_FACTOR * batch.max_recent_gaps)
        limits = np.maximum(limits, np.isnan(batch.gaps) * self._lifetimes.idle_timeout)
        limits[batch.gaps <= limits] = np.inf
        is_dst = find_dst_gaps(batch.scored.batch, batch.restore_row_order(batch.gaps), self._step)
        resume_rows = np.flatnonzero((jumps > batch.restore_row_order(limits)) & ~is_dst)
        if log.is_stopped:
            resume_rows = resume_rows[resume_rows > 0]
            for key in (WHOLE_LOG_KEY, self._get_log_key(seen)):
                yield IncidentUpdate(0, key, "silent", "resolved", _RESUMED)
        previous_locations = batch.get_locations(np.maximum(resume_rows - 1, 0))
        for row, previous in zip(resume_rows.tolist(), previous_locations, strict=True):
            members = np.union1d(seen, segments.unique_series[batch.first_row_indices < row])
            members = np.setdiff1d(members, [i for i, rows in retirements if row in rows])
            key, timeout = self._get_log_key(members), np.nanmin([*timeouts[members], jumps[row]])
            yield self._build_opening(row, key, timeout, clock[row], previous if row else log.last)
            yield IncidentUpdate(row, key, "silent", "resolved", _RESUMED)

    def _detect_series_timeouts(
        self, batch: SeriesBatch, elapsed_ms: Floats, open_keys: Container[Key]
    ) -> tuple[list[IncidentUpdate], list[_Retirement]]:
        """Check the interval before each row, and the unfinished one after each series' last."""
        store, segments = self._store, batch.segments
        n, log_id = len(elapsed_ms), self._clocks.current.log_id
        was_member, timeouts, keys = store["log"] == log_id, self.timeouts, list(store.index)
        joining_rows = np.sort(batch.first_row_indices[~store["heard"][segments.unique_series]])
        unseen_excess = np.sum(was_member & ~store["heard"]) - np.sum(was_member & store["heard"])

        last_seen_ms = np.where(was_member, -store["unheard"], np.nan)  # on the `elapsed_ms` scale
        start_ms = segments.shift_values(elapsed_ms[batch.order], last_seen_ms)
        present, timestamps = segments.unique_series, batch.scored.batch.timestamps
        store["log"][present], store["retired"][present] = log_id, False
        is_first = np.isnan(store["started_at"][present])
        store["started_at"][present[is_first]] = timestamps[batch.first_row_indices[is_first]]
        members = np.flatnonzero(store["log"] == log_id)
        store["unheard"][members] = elapsed_ms[-1] - last_seen_ms[members]

        # One entry for each interval. An unfinished one has the end row n.
        series_indices = np.append(segments.series_indices, members)
        end_rows = np.append(batch.order, np.full(len(members), n))
        deadlines_ms = np.append(start_ms, last_seen_ms[members]) + 1000 * timeouts[series_indices]
        last_timestamps = np.fmax.reduce(store["recent_times"][members], axis=1)
        start_times = np.append(batch.previous_timestamps, last_timestamps)
        resumptions = [(row, key) for row, key in batch.get_first_rows() if key in open_keys]
        overdue = np.flatnonzero((end_rows > 0) & (deadlines_ms < elapsed_ms[end_rows - 1]))
        updates, retirements = list[IncidentUpdate](), list[_Retirement]()
        for interval in sorted(overdue.tolist(), key=lambda i: keys[series_indices[i]]):
            index, start_time = int(series_indices[interval]), start_times[interval]
            row = int(elapsed_ms.searchsorted(deadlines_ms[interval], "right"))
            key, end_row = keys[index], int(end_rows[interval])
            if np.isnan(start_time) and 2 * joining_rows.searchsorted(row) < unseen_excess:
                # Most expected series have never appeared, so they do not belong to this log.
                store["log"][index] = log_id if index in present else NO_LOG
            elif self._is_short_lived(index, start_time):
                updates.append(_build_retirement(row, key, None))
                retirements.append((index, range(row + 1, end_row + 1)))
                if end_row < n:
                    store["started_at"][index] = timestamps[end_row]
                else:
                    self._retire_series(index)
            else:
                updates.append(self._build_opening(row, key, timeouts[index], start_time, None))
                resumptions.append((end_row, key))
        for row, key in resumptions:
            if row < n:
                updates.append(IncidentUpdate(row, key, "silent", "resolved", _RESUMED))
        return updates, retirements

    def _is_short_lived(self, index: int, last_time: float) -> bool:
        """`last_time` is the timestamp of the series' last row; NaN if that was in training."""
        lifetimes, training_index = self._lifetimes, self._store["habit"][index]
        if np.isnan(last_time):
            return bool(lifetimes.is_short_lived[training_index] and training_index >= 0)
        start_time = np.fmin(
            lifetimes.start_times[training_index], self._store["started_at"][index]
        )
        return bool(abs(last_time - start_time) <= lifetimes.max_lifetimes[training_index])

    def _retire_series(self, index: int) -> None:
        store = self._store
        store["retired"][index], store["log"][index] = True, NO_LOG
        store["started_at"][index] = np.nan

    def _build_opening(
        self, row: int, key: Key, timeout: float, start: float | None, location: RowLocation | None
    ) -> IncidentUpdate:
        """`start` is the timestamp at which the silence began."""
        is_in_seconds = self._clocks.input is None or self._clocks.input.has_dates
        duration = format_duration(timeout) if is_in_seconds else f"{timeout:g} units of time"
        detail = AlertDetail(f"no rows {'' if key else 'at all '}for more than {duration}")
        return IncidentUpdate(row, key, "silent", "opened", detail, str(start), location)

    def _get_log_key(self, members: Ints) -> Key:
        """A log of one series is reported under that series' key."""
        return list(self._store.index)[members[0]] if len(members) == 1 else WHOLE_LOG_KEY


def _build_retirement(row: int, key: Key, location: RowLocation | None) -> IncidentUpdate:
    return IncidentUpdate(
        row, key, "silent", "resolved", _RETIRED, location=location, resolution="retired"
    )


def format_duration(seconds: float) -> str:
    """Use the largest unit that gives a count of at least 2, rounded down."""
    for size, unit in ((SECONDS_PER_DAY, "day"), (3600, "hour"), (60, "minute"), (1, "second")):
        if seconds >= 2 * size:
            return format_count(int(seconds // size), unit)
    return f"{seconds:.2g} s"
