"""The samples of a long table: each is the value of one metric of one series at one time."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from anomcli.frozen import Frozen, replace
from anomcli.model.series_arrays import Key
from anomcli.pipeline.grouping import EncodedKeys
from anomcli.pipeline.pivot.row_assignment import assign_rows, compute_row_starts
from anomcli.stats.arrays import Bools, Floats, Ints


class Samples(Frozen):
    series: EncodedKeys
    metrics: EncodedKeys
    labels: EncodedKeys  # keys from `flatten_labels`
    timestamps: Floats
    values: Floats
    cells: pl.DataFrame  # the copied columns, named by their indices in the wide table
    is_scored: Bools  # whether the sample's row has been emitted

    def __len__(self) -> int:
        return len(self.values)

    def filter_rows(self, mask: Bools) -> Samples:
        indices = np.flatnonzero(mask)
        series, metrics, labels = self.series, self.metrics, self.labels
        keys = series.take_rows(indices), metrics.take_rows(indices), labels.take_rows(indices)
        arrays = self.timestamps[indices], self.values[indices]
        return Samples(*keys, *arrays, self.cells[indices], self.is_scored[indices])

    @classmethod
    def concatenate(cls, parts: Sequence[Samples]) -> Samples:
        parts = [part for part in parts if len(part)] or parts[:1]
        return cls(
            EncodedKeys.concatenate([part.series for part in parts]),
            EncodedKeys.concatenate([part.metrics for part in parts]),
            EncodedKeys.concatenate([part.labels for part in parts]),
            np.concatenate([part.timestamps for part in parts]),
            np.concatenate([part.values for part in parts]),
            pl.concat([part.cells for part in parts], how="vertical_relaxed"),
            np.concatenate([part.is_scored for part in parts]),
        )

    def rename_metrics(self, names: list[str]) -> Samples:
        """Replace `metrics.values` by `names`, merging the metrics that get the same name."""
        metrics = EncodedKeys.from_columns([(self.metrics.codes, names)], len(self))
        return replace(self, metrics=metrics)

    def compute_median_step(self) -> float:
        """Return the median seconds between a series' samples of a metric; 0 if none has two."""
        series, metrics = self.series.codes, self.metrics.codes
        order = np.lexsort((self.timestamps, metrics, series))
        gaps = np.diff(self.timestamps[order])
        gaps = gaps[(gaps > 0) & (np.diff(series[order]) == 0) & (np.diff(metrics[order]) == 0)]
        return round(float(np.median(gaps)), 6) if len(gaps) else 0.0

    def assign_rows(self, step: float) -> tuple[Ints, Bools]:
        if not len(self):
            return np.zeros(0, np.intp), np.zeros(0, bool)
        series, metrics = self.series.codes, self.metrics.codes
        return assign_rows(series, metrics, self.timestamps, self.values, step)

    def is_in_time_order(self, step: float, metric_count: int) -> bool:
        """One sorted metric out of `metric_count` does not count, as the next may start over."""
        lag = np.maximum.accumulate(self.timestamps) - self.timestamps
        return bool(lag.max() <= step) and len(self.metrics.values) >= min(metric_count, 2)

    def find_complete_rows(
        self, row_indices: Ints, metric_count: int, timeout: float, may_grow: bool
    ) -> tuple[Bools, Bools]:
        """Return the masks of samples in complete rows, and of those that the next call needs.

        A row is complete once every metric of its series has reached or passed it. A metric or
        series with no sample for `timeout` seconds is ignored. If the input `may_grow`, a new
        series waits that long for all `metric_count` metrics.
        """
        series, starts = self.series.codes, compute_row_starts(row_indices, self.timestamps)
        last_rows = np.full((len(self.series.values), metric_count), -1)
        np.maximum.at(last_rows, (series, self.metrics.codes), row_indices)
        last_times = starts[last_rows.max(axis=1)]
        is_new = may_grow & (np.bincount(series, self.is_scored) == 0)
        is_new &= last_times - compute_row_starts(series, self.timestamps) <= timeout
        is_recent = starts[last_rows] >= last_times[:, None] - timeout
        is_awaited = np.where(last_rows < 0, is_new[:, None], is_recent)
        watermarks = np.where(is_awaited, last_rows, len(starts)).min(axis=1)
        # A series far ahead has a wrong timestamp, which must not remain its latest forever.
        watermarks[np.abs(last_times - self.timestamps[-1]) > timeout] = len(starts)
        return row_indices <= watermarks[series], row_indices >= watermarks[series]


def flatten_labels(pairs: Iterable[tuple[str, str]]) -> Key:
    """Return (name, value, name, value, ...) sorted by name, without the empty values."""
    return tuple(text for pair in sorted(pairs) if pair[1] for text in pair)


def unflatten_labels(labels: Key) -> dict[str, str]:
    return dict(zip(labels[::2], labels[1::2], strict=True))
