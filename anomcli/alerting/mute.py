"""`--mute`: the periods in which a series raises no alerts and does not train the detector."""

import re
import time
from datetime import UTC, datetime
from typing import Self

import numpy as np

from anomcli.alerting.windows import ZONED_TIME, IncidentWindows, WindowScale, read_windows
from anomcli.errors import Error
from anomcli.frozen import Frozen, replace
from anomcli.model.series_arrays import Key
from anomcli.pipeline.feature_batch import FeatureBatch, MappedInput
from anomcli.pipeline.reading import Pipeline
from anomcli.readers.columns.schema import Schema
from anomcli.readers.columns.times import TimeParser
from anomcli.readers.columns.zones import load_zone
from anomcli.readers.options import Source
from anomcli.stats.arrays import Bools, Floats


class _ParsedWindows(Frozen):
    windows: IncidentWindows
    bounds: Floats  # (w, 2), inclusive
    scale: WindowScale

    def match_times(self, key: Key, times: Floats) -> Bools:
        """Return the mask of `times` that lie in a window of `key`. NaN lies in none."""
        starts, ends = np.sort(self.bounds[self.windows.match_key(key)], axis=0).T
        # NaN sorts last, so it follows every start and every end.
        return starts.searchsorted(times, "right") > ends.searchsorted(times, "left")

    def get_times(self, batch: FeatureBatch) -> Floats:
        if self.scale == "rows":
            return batch.row_numbers.astype(float)
        return batch.times.local if self.scale == "local" and batch.times else batch.timestamps


class MuteSchedule:
    """The windows of one run. The whole log, key (), is muted only by a window of all series."""

    def __init__(self, windows: IncidentWindows, zone: str | None = None) -> None:
        # Windows with and without a UTC offset are on different scales, so are parsed separately.
        is_zoned = np.array([bool(re.search(ZONED_TIME, start)) for start in windows.starts], bool)
        self._parts = [windows.select_windows(mask) for mask in (is_zoned, ~is_zoned) if mask.any()]
        self._zone = zone
        self._training_time_format: str | None = None
        self._parsed: dict[TimeParser | None, list[_ParsedWindows]] = {}
        self._latest_timestamp = -np.inf
        self._end_times: list[tuple[_ParsedWindows, Floats]] | None = None  # of the latest row

    @classmethod
    def from_source(cls, source: Source, schema: Schema) -> Self:
        windows = read_windows(source, schema, requires_end=False)
        if windows.column_problem:
            raise Error(windows.column_problem)
        return cls(windows, schema.timezone)

    def attach_to(self, pipeline: Pipeline) -> Pipeline:
        """Prepend the stage that sets `is_muted`. Prepend any stage that drops rows afterwards."""
        self._training_time_format = pipeline.training_time_format
        stages = (self._mark_rows, *pipeline.stages)
        return replace(pipeline, stages=stages, time_mode=pipeline.time_mode or "read")

    def match_series(self, key: Key, batch: FeatureBatch) -> Bools:
        """Return whether series `key` is muted at the time of each row (n,), of whatever series."""
        is_muted = np.zeros(len(batch), bool)
        for part in self._parse_windows(batch.input):
            is_muted |= part.match_times(key, part.get_times(batch))
        return is_muted

    def is_muted_at_end(self, key: Key) -> bool:
        """Return whether `key` is muted at the run's latest row, or now if it had no rows."""
        if self._end_times is None:
            self._end_times = self._get_wall_clock_times()
        return any(part.match_times(key, times)[0] for part, times in self._end_times)

    def _mark_rows(self, batch: FeatureBatch) -> FeatureBatch:
        parts, is_muted = self._parse_windows(batch.input), np.zeros(len(batch), bool)
        index = batch.series.index
        series_rows = np.split(index.order, index.segments.starts[1:])
        for part in parts:
            times = part.get_times(batch)
            for rows in series_rows:
                key = batch.series.values[batch.series.codes[rows[0]]]
                is_muted[rows] |= part.match_times(key, times[rows])
        timestamps = np.nan_to_num(batch.timestamps, nan=-np.inf)
        latest_row = len(batch) - 1 - int(timestamps[::-1].argmax())
        if timestamps[latest_row] >= self._latest_timestamp:
            self._latest_timestamp = timestamps[latest_row]
            self._end_times = [(part, part.get_times(batch)[[latest_row]]) for part in parts]
        return replace(batch, is_muted=is_muted)

    def _parse_windows(self, data: MappedInput) -> list[_ParsedWindows]:
        """Dated rows take no row numbers, since 1400 to 1500 may have been meant as times."""
        if (parser := data.grouper.time_parser) not in self._parsed:
            self._parsed[parser] = [
                _ParsedWindows(part, *part.parse_bounds(data, allows_row_numbers=False))
                for part in self._parts
            ]
        return self._parsed[parser]

    def _get_wall_clock_times(self) -> list[tuple[_ParsedWindows, Floats]]:
        """Local time is that of the model's time zone, or else of this machine."""
        parser = TimeParser((self._training_time_format or "%Y-%m-%d %H:%M:%S",))
        if not parser.has_date:
            return []
        now = time.time()
        local = datetime.fromtimestamp(now, load_zone(self._zone) if self._zone else None)
        times = {"utc": now, "local": local.replace(tzinfo=UTC).timestamp()}
        hint = "Write it like 2026-01-31 14:30"
        parts = [
            _ParsedWindows(part, *part.parse_time_bounds(parser, self._zone, hint))
            for part in self._parts
        ]
        return [(part, np.array([times[part.scale]])) for part in parts]
