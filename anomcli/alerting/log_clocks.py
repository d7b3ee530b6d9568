"""The clock of each log, and the wall-clock times at which rows arrive."""

import time

import numpy as np

from anomcli.alerting.events import SECONDS_PER_DAY, LogClock, RowLocation
from anomcli.alerting.saved import SavedClocks, SavedLogClock
from anomcli.alerting.series_batch import SeriesBatch
from anomcli.pipeline.feature_batch import MappedInput
from anomcli.stats.arrays import Bools, Floats, Ints

NO_LOG = -1
_LATE_DELIVERY_FACTOR = 1.5


class LogClocks:
    def __init__(self, saved: SavedClocks, step: float, has_several_inputs: bool) -> None:
        self.logs = {log.number: log.to_clock() for log in saved.logs}
        self.input: MappedInput | None = None  # of the latest batch
        self.current = LogClock(NO_LOG)  # the log of `input`
        self._step, self._has_several_inputs = step, has_several_inputs
        self._last_arrival, self._delivery_interval = saved.arrived, saved.delivery
        self._was_stopped = any(log.stopped for log in saved.logs)
        self._elapsed: dict[int, float] = {}  # by log id: the seconds it has advanced in this run

    @property
    def delivery_timeout(self) -> float:
        """The wall-clock seconds after which rows that arrive in bulk are late."""
        return _LATE_DELIVERY_FACTOR * self._delivery_interval

    def start_batch(self, batch: SeriesBatch, log_ids: Ints) -> tuple[Floats, Floats]:
        """Select the log of `batch`, given each series' `log_ids`.

        Return its clock (n + 1,), and the milliseconds (n,) that it has advanced by each row. A
        pause adds only one step to those.
        """
        rows = batch.scored.batch
        if rows.input is not self.input:  # A new input continues the log of its first row's series.
            log_id = int(log_ids[batch.segments.series_indices[batch.order.argmin()]])
            if log_id == NO_LOG:
                log_id = max(self.logs, default=0) + self._has_several_inputs
            self.input, self.current = rows.input, self.logs.setdefault(log_id, LogClock(log_id))
        is_reset = batch.restore_row_order(batch.gaps) < -SECONDS_PER_DAY
        clock = _compute_clock(self.current.last.timestamp, rows.timestamps, is_reset)
        return clock, np.cumsum(np.round(1000 * np.nan_to_num(np.diff(clock)).clip(0, self._step)))

    def finish_batch(self, batch: SeriesBatch, clock: Floats, elapsed_ms: Floats) -> None:
        """Advance the current log by the results of `start_batch`."""
        log = self.current
        self._elapsed[log.log_id] = self._elapsed.get(log.log_id, 0) + elapsed_ms[-1].item() / 1000
        (last,) = batch.get_locations(batch.order.max(keepdims=True))
        timestamp = None if np.isnan(clock[-1]) else clock[-1].item()
        log.last = RowLocation(last.row_number, last.time_text, timestamp)
        log.idle_seconds, log.is_stopped = 0, False

    def record_arrival(self) -> float:
        """Add idle time to lagging logs. Return the wall-clock seconds since a run had rows."""
        now = time.time()
        wait_seconds = 0 if self._last_arrival is None else now - self._last_arrival
        if self.input is None:
            return wait_seconds
        end_times = {log_id: log.last.timestamp or 0 for log_id, log in self.logs.items()}
        leader_id, elapsed = max(self._elapsed.items(), key=lambda item: item[1])
        for log_id, log in self.logs.items():
            if log_id not in self._elapsed:
                log.idle_seconds += elapsed
            elif 0 < (lag := end_times[leader_id] - end_times[log_id]) < elapsed:
                log.idle_seconds = min(lag, elapsed - self._elapsed[log_id])  # It stopped midway.
        # An export that delivers an hour's rows every hour is reported as stopped only once.
        if self._was_stopped or self._delivery_interval:
            self._delivery_interval = max(min(wait_seconds, elapsed), self._delivery_interval // 2)
        self._last_arrival = now if self.input.has_dates else None
        return 0

    def get_idle_seconds(self, log_ids: Ints) -> Floats:
        idle_seconds = {log_id: log.idle_seconds for log_id, log in self.logs.items()}
        return np.array([idle_seconds.get(log_id, 0) for log_id in log_ids.tolist()], float)

    def to_saved(self, log_ids: Ints) -> SavedClocks:
        """Save the logs in `log_ids`. With none, save the last, as a state with no log is new."""
        retained = sorted(set(log_ids.tolist()) - {NO_LOG}) or sorted(self.logs)[-1:]
        logs = tuple(SavedLogClock.from_clock(self.logs[log_id]) for log_id in retained)
        return SavedClocks(logs=logs, arrived=self._last_arrival, delivery=self._delivery_interval)


def _compute_clock(start: float | None, timestamps: Floats, is_reset: Bools) -> Floats:
    """Return the running maximum (n + 1,) of `start` and `timestamps`, restarting at `is_reset`."""
    pairs = np.zeros(len(timestamps) + 1, complex)  # NumPy compares the real parts first.
    pairs.real[1:] = np.cumsum(is_reset)
    pairs.imag = np.fmax(np.append(np.nan if start is None else start, timestamps), -np.inf)
    clock = np.maximum.accumulate(pairs).imag
    return np.where(np.isfinite(clock), clock, np.nan)
