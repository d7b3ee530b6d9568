"""Row-to-row statistics of the training series: time steps, gaps, run lengths and counters.

For each series, a model keeps `rows`, `first_time`, `last_time` and `longest_gap` (in seconds), and
for each feature the longest run of repeated values (`repeats`) and of empty cells (`empties`).
The runs skip rows that are labelled as anomalies.
"""

import re
from collections.abc import Sequence

import numpy as np

from anomcli.model.series_arrays import Arrays, SeriesArrays, SeriesStore
from anomcli.pipeline.feature_batch import FeatureBatch
from anomcli.pipeline.rates import compute_increases, find_wraps
from anomcli.readers.columns.categories import ANOMALY
from anomcli.stats.arrays import Bools, Floats, Ints
from anomcli.stats.series import Segments

_BINS_PER_DOUBLING, _STEP_BINS = 8, 512
_MIN_INCREASES = 9  # Fewer consecutive increases may occur by chance.
_MIN_INCREASES_PER_RESET = 20  # A gauge such as a heap size also drops, but far more often.
_MIN_STEPS_PER_DECREASE = (
    4  # of a `_total`. Amounts such as `order_total` decrease every other row.
)
# Prometheus's suffix for a counter, which label values may follow.
_DECLARED_COUNTER = re.compile(r"(?i)_total\b")
# Names of gauges: the level of a `disk_pct` matters even if it rose throughout training.
_GAUGE = re.compile(r"(?i)(?!.*_total)(%|(?<![a-z])(pct|percent|ratio|temp(erature)?)(?![a-z]))")


class SeriesStatistics:
    def __init__(self, names: Sequence[str]) -> None:
        self.is_in_time_order = True  # within each series
        self._names, self._d = names, len(names)
        self._store = SeriesStore(self._create_state)
        self._step_histogram = np.zeros((2, _STEP_BINS))  # counts and sums
        # A reset is a decrease to less than half, a dip any other, and a repeat is of a value > 0.
        self._change_counts = np.zeros((4, self._d), np.intp)  # increases, repeats, resets, dips
        self._is_declared = np.array([bool(_DECLARED_COUNTER.search(n)) for n in names], bool)
        self._may_be_counter = np.ones(self._d, dtype=bool)
        self._has_consecutive_values = np.zeros(self._d, dtype=bool)

    def add_batch(self, batch: FeatureBatch, detect_counters: bool) -> None:
        store, x, timestamps = self._store, batch.x, batch.timestamps
        index = batch.series.index.map_series(store.get_indices(batch.series.values))
        segments, present = index.segments, index.segments.unique_series
        if len(batch.series.values) > 1:
            x, timestamps = x.T.take(index.order, axis=1).T, timestamps[index.order]
        store["rows"][present] += segments.sizes
        if batch.labels is None:
            self._add_run_lengths(segments, x)
        elif (is_normal := batch.labels[index.order] != ANOMALY).any():
            self._add_run_lengths(index.select_positions(is_normal).segments, x[is_normal])
        if batch.times:
            self._add_timestamps(segments, timestamps)
        if detect_counters and len(candidates := np.flatnonzero(self._may_be_counter)):
            self._count_changes(segments, x[:, candidates], candidates)

    def compute_median_step(self) -> float | None:
        """Return the median seconds between the rows of a series, if they have times."""
        counts, sums = self._step_histogram
        middle = np.searchsorted(np.cumsum(counts), counts.sum() / 2)
        return float(f"{sums[middle] / counts[middle]:.6g}") if counts.any() else None

    def find_counters(self, feature_indices: Ints) -> Bools:
        """Return which features only increase apart from resets, or are declared by `_total`."""
        increases, repeats, resets, dips = self._change_counts
        minimums = np.where(["_total" in name.lower() for name in self._names], 1, _MIN_INCREASES)
        minimums = np.where([bool(_GAUGE.search(name)) for name in self._names], np.inf, minimums)
        max_resets = np.maximum(increases // _MIN_INCREASES_PER_RESET, 1)
        is_inferred = (increases >= minimums) & (resets <= max_resets) & (dips == 0)
        is_declared = self._is_declared & self._has_consecutive_values
        is_declared &= _MIN_STEPS_PER_DECREASE * (resets + dips) <= increases + repeats
        is_declared &= _MIN_STEPS_PER_DECREASE * dips <= increases
        is_counter: Bools = self._may_be_counter & (is_inferred | is_declared)
        return is_counter[feature_indices]

    def to_saved(self, feature_indices: Ints) -> SeriesArrays:
        saved = self._store.to_saved()
        arrays = {name: saved.arrays[name][:, feature_indices] for name in ("repeats", "empties")}
        for name in ("rows", "first_time", "last_time", "longest_gap"):
            arrays[name] = saved.arrays[name].reshape(-1)
        return SeriesArrays(saved.keys, arrays)

    def _add_run_lengths(self, segments: Segments, x: Floats) -> None:
        store, present = self._store, segments.unique_series
        is_repeat = np.empty(x.shape, dtype=bool, order="F")
        np.equal(x[1:], x[:-1], out=is_repeat[1:])
        is_repeat[segments.starts] = x[segments.starts] == store["last_row"][present]
        store["last_row"][present] = x[segments.ends]
        for name, mask in (("repeats", is_repeat), ("empties", np.isnan(x))):
            rows, columns, lengths = segments.compute_run_lengths(mask, store[f"current_{name}"])
            cell_indices = segments.series_indices[rows] * self._d + columns
            np.maximum.at(store[name].reshape(-1), cell_indices, lengths)

    def _add_timestamps(self, segments: Segments, times: Floats) -> None:
        store, present, starts = self._store, segments.unique_series, segments.starts
        gaps = times - segments.shift_valid_values(times[:, None], store["last_time"])[:, 0]
        self.is_in_time_order &= not (gaps < 0).any()
        np.fmin.at(store["first_time"], present, np.fmin.reduceat(times, starts))
        np.fmax.at(store["longest_gap"], present, np.fmax.reduceat(gaps, starts))
        gaps = gaps[gaps > 0]
        bins = (np.log2(gaps) * _BINS_PER_DOUBLING + _STEP_BINS / 2).clip(0, _STEP_BINS - 1)
        self._step_histogram += [np.bincount(bins.astype(int), w, _STEP_BINS) for w in (None, gaps)]

    def _count_changes(self, segments: Segments, x: Floats, columns: Ints) -> None:
        states = self._store["last_valid"][:, :, columns]
        previous, earlier = segments.compute_valid_lags(x, states.swapaxes(0, 1))
        self._store["last_valid"][:, :, columns] = states
        is_decrease = x < previous
        is_halved = is_decrease & (x < previous / 2)
        with np.errstate(all="ignore"):
            expected = compute_increases(previous[is_halved], earlier[is_halved])
            is_decrease[is_halved] = ~find_wraps(x[is_halved], previous[is_halved], expected)
        is_reset, is_dip = is_decrease & is_halved, is_decrease & ~is_halved
        masks = (x > previous, (x == previous) & (x > 0), is_reset, is_dip)
        self._change_counts[:, columns] += [mask.sum(axis=0) for mask in masks]
        self._has_consecutive_values[columns] |= (x >= previous).any(axis=0)
        self._may_be_counter[columns] &= ~(x < 0).any(axis=0)
        self._may_be_counter[columns] &= self._is_declared[columns] | ~is_dip.any(axis=0)

    def _create_state(self, count: int) -> Arrays:
        run_length_names = ("repeats", "empties", "current_repeats", "current_empties")
        return {
            **{name: np.zeros((count, self._d), np.int64) for name in run_length_names},
            "last_row": np.full((count, self._d), np.nan),
            "last_valid": np.full((count, 2, self._d), np.nan),  # at lags 1 and 2
            **{name: np.full(count, np.nan) for name in ("first_time", "longest_gap")},
            "last_time": np.full((count, 1), np.nan),
            "rows": np.zeros(count, np.int64),
        }
