"""The data's clock: the first row at each new timestamp, at which the pager's timers fire."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from anomcli.alerting.events import RowLocation
from anomcli.alerting.mute import MuteSchedule
from anomcli.model.series_arrays import Key
from anomcli.pipeline.feature_batch import FeatureBatch, MappedInput
from anomcli.stats.arrays import Bools, Floats, Ints


class _Chunk(NamedTuple):
    timestamps: Floats
    row_numbers: Ints
    texts: pl.Series
    rows: FeatureBatch | None  # kept only if there is a mute schedule
    is_muted: dict[Key, Bools]  # a cache


class DataClock:
    def __init__(self, mute: MuteSchedule | None) -> None:
        self._mute = mute
        self.latest = -np.inf  # of all inputs
        self._input: MappedInput | None = None
        self._input_latest = -np.inf
        self._chunks: list[_Chunk] = []
        self._start = -np.inf  # Earlier rows of `_chunks` count as discarded.

    def add_batch(self, batch: FeatureBatch) -> Floats:
        """Return the time (n,) at each row, which never goes back within an input."""
        start = self._input_latest if batch.input is self._input else -np.inf
        times = np.fmax.accumulate(np.append(start, batch.timestamps))[1:]
        self._input, self._input_latest = batch.input, times[-1]
        rows = np.flatnonzero((times > self.latest) & (times > np.append(start, times[:-1])))
        if len(rows):
            fields = times[rows], batch.row_numbers[rows], batch.get_time_text(rows)
            self._chunks.append(_Chunk(*fields, batch.take_rows(rows) if self._mute else None, {}))
            self.latest = times[-1].item()
        return times

    def find_row(self, due_time: float, keys: Sequence[Key]) -> RowLocation | None:
        """Return the first row at or after `due_time` at which not all `keys` are muted, if any."""
        for timestamps, row_numbers, texts, rows, is_muted in self._chunks:
            index = int(timestamps.searchsorted(max(due_time, self._start)))
            if self._mute and rows and keys and index < len(timestamps):
                for key in keys - is_muted.keys():
                    is_muted[key] = self._mute.match_series(key, rows)
                is_blocked = np.all([is_muted[key][index:] for key in keys], axis=0)
                index += int(np.append(is_blocked, False).argmin())
            if index < len(timestamps):
                return RowLocation(int(row_numbers[index]), texts[index], timestamps[index].item())
        return None

    def discard_rows(self, before: float) -> None:
        self._chunks = [chunk for chunk in self._chunks if chunk.timestamps[-1] >= before]
        self._start = before if self._chunks else -np.inf
