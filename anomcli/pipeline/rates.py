"""Convert the readings of counters to rates.

A rate depends only on a window: a counter's reading and its `PREVIOUS_READINGS` earlier ones. The
series state supplies these for rows in time order, and the sample history for backfilled rows.
"""

import numpy as np

from anomcli.frozen import Frozen
from anomcli.model.fitted import FittedModel
from anomcli.model.series_arrays import Arrays
from anomcli.pipeline.feature_batch import FeatureBatch
from anomcli.pipeline.scored_batch import get_baseline_indices
from anomcli.pipeline.time_order import find_dst_gaps
from anomcli.stats.arrays import Bools, Floats
from anomcli.stats.series import SeriesIndex

PREVIOUS_READINGS = 3
"""This many consecutive decreases are a crash loop. Two may be a deployment and its rollback."""
_OUTAGE_STEPS = 10
_WRAP_MODULUS = 2.0**32
_MAX_RATE_RATIO = 2
"""A rate up to this multiple of the previous one is plausible for a wrap, and is no burst."""
_MIN_RESET_DROP = 0.1
"""A relative decrease below this, such as 520000 to 519999, may be a stale reading."""
_BURST_STDS = 3


def find_wraps(
    counts: Floats, previous_counts: Floats, expected_increases: Floats | float
) -> Bools:
    """Return the mask of decreases that the overflow of a 32-bit counter explains."""
    max_increases = np.minimum(_MAX_RATE_RATIO * expected_increases, _WRAP_MODULUS / 2)
    is_plausible = counts + _WRAP_MODULUS - previous_counts <= max_increases
    return is_plausible & (counts > 0) & (previous_counts < _WRAP_MODULUS)


def compute_increases(counts: Floats, previous_counts: Floats) -> Floats:
    """Return the increases. A decrease counts as a wrap if it can be one, and is otherwise NaN."""
    is_wrap = find_wraps(counts, previous_counts, np.inf)
    increases = counts - previous_counts + is_wrap * _WRAP_MODULUS
    return np.where(increases >= 0, increases, np.nan)


class RateConverter(Frozen):
    counter_indices: list[int]
    is_timed: bool  # whether a rate is per second, or per row
    step: float | None  # the median seconds between the rows of a series
    model: FittedModel | None  # None in training, where a lower bound would bias the baseline

    def create_state(self, series_count: int) -> Arrays:
        """Return the last and earlier readings. The names are part of the file format."""
        last = (series_count, len(self.counter_indices))
        earlier = (series_count, PREVIOUS_READINGS - 1, len(self.counter_indices))
        return {
            **{name: np.full(last, np.nan) for name in ("counts", "counted_at")},
            **{name: np.full(earlier, np.nan) for name in ("earlier_counts", "earlier_counted_at")},
        }

    def compute_rates(
        self, batch: FeatureBatch, index: SeriesIndex | None, ticks: Floats, state: Arrays
    ) -> Floats:
        """Return the rates (n, c) of `batch`, with NaN where one is unknown.

        `index` has the rows that are not late, which update `state`. `ticks` has their times, or
        their positions if not `is_timed`.
        """
        # The windows (k + 1, n, c): the row's own reading, then the earlier ones, latest first.
        shape = (PREVIOUS_READINGS + 1, len(batch), len(self.counter_indices))
        counts, times = np.full((2, *shape), np.nan)
        counts[0], times[0] = batch.x[:, self.counter_indices], batch.timestamps[:, None]
        if index is not None:
            times[0, index.order] = ticks[:, None]
            is_missing = np.isnan(counts[0, index.order] + ticks[:, None])
            for window, name in ((counts, "counts"), (times, "counted_at")):
                values = np.where(is_missing, np.nan, window[0, index.order])
                states = [state[name], *state[f"earlier_{name}"].swapaxes(0, 1)]
                window[1:, index.order] = index.segments.compute_valid_lags(values, states)
        if batch.previous_counts and self.is_timed:
            _merge_history(counts, times, *batch.previous_counts)
        with np.errstate(all="ignore"):
            _skip_missing_samples(counts, times)
            elapsed = times[0] - times[1]
            rates = (counts[0] - counts[1]) / elapsed
            rows, columns = cells = np.nonzero(counts[0] < counts[1])
            if len(rows):
                rates[cells] = self._compute_decrease_rates(
                    batch, cells, counts[:, rows, columns], times[:, rows, columns]
                )
            rates[~(elapsed > 0) | self._find_gaps(batch, elapsed, times[1] - times[2])] = np.nan
        return rates

    def _compute_decrease_rates(
        self, batch: FeatureBatch, cells: tuple[np.ndarray, ...], counts: Floats, times: Floats
    ) -> Floats:
        """Return the rates (m,) of `cells`, whose windows (k + 1, m) end in a decrease."""
        elapsed, previous_rates = times[0] - times[1], _compute_previous_rates(counts, times)
        is_wrap = find_wraps(counts[0], counts[1], previous_rates * elapsed)
        rates = np.where(is_wrap, compute_increases(counts[0], counts[1]) / elapsed, np.nan)
        if not (model := self.model):
            return rates
        # The reading after a reset is a lower bound on the increase, so it can only show a burst.
        bounds = counts[0] / elapsed
        baselines = np.broadcast_to(get_baseline_indices(model, batch.groups), len(batch))[cells[0]]
        features = np.take(self.counter_indices, cells[1])
        means, stds = (array[baselines, features] for array in model.means_and_stds)
        limits = means + _BURST_STDS * stds
        if model.detector.is_adaptive:  # Its baseline may have moved since training.
            limits = np.where(np.isnan(previous_rates), limits, _MAX_RATE_RATIO * previous_rates)
        is_burst = (bounds > limits) & ~_find_dips(counts[0], counts[1])
        is_crash_loop = (counts[:-1] < counts[1:]).all(axis=0)
        return np.where(~is_wrap & (is_burst | is_crash_loop), bounds, rates)

    def _find_gaps(self, batch: FeatureBatch, elapsed: Floats, previous_elapsed: Floats) -> Bools:
        """Return the mask (n, c) of rates that would span an outage or a DST change."""
        if not (batch.times and self.is_timed):
            return np.zeros(elapsed.shape, bool)
        steps = np.fmax(previous_elapsed, self.step or np.nan)
        is_outage: Bools = elapsed > _OUTAGE_STEPS * steps
        return is_outage | find_dst_gaps(batch, elapsed, steps)


def _compute_previous_rates(counts: Floats, times: Floats) -> Floats:
    """Return the rate at lag 1 of each window; NaN if it starts at 0, which may be no reading."""
    elapsed = times[1] - times[2]
    rates = compute_increases(counts[1], counts[2]) / elapsed
    return np.where((elapsed > 0) & (counts[2] > 0), rates, np.nan)


def _find_dips(counts: Floats, previous_counts: Floats) -> Bools:
    """Return the mask of decreases that are too small to be evidence of a reset."""
    return (counts < previous_counts) & (counts >= (1 - _MIN_RESET_DROP) * previous_counts)


def _skip_missing_samples(counts: Floats, times: Floats) -> None:
    """Remove, in place, a 0 or a dip at lag 1 if the counter continues from lag 2."""
    rows, columns = np.nonzero(counts[1] < counts[2])
    old_counts, old_times = counts[:, rows, columns], times[:, rows, columns]
    new_counts, new_times = (
        np.vstack([np.delete(window, 1, axis=0), np.full(len(rows), np.nan)])
        for window in (old_counts, old_times)
    )
    previous_rates = _compute_previous_rates(new_counts, new_times)
    expected = previous_rates * (new_times[0] - new_times[1])
    continues = (new_counts[0] >= new_counts[1]) | find_wraps(
        new_counts[0], new_counts[1], expected
    )
    # A counter may also continue from the dip itself, so the previous rate decides.
    old_errors, new_errors = (
        np.abs((values[0] - values[1]) / (ticks[0] - ticks[1]) - previous_rates)
        for values, ticks in ((old_counts, old_times), (new_counts, new_times))
    )
    is_stale = _find_dips(old_counts[1], old_counts[2]) & (new_errors < old_errors)
    is_missing = continues & ((old_counts[1] == 0) | is_stale)
    for window, new_window in ((counts, new_counts), (times, new_times)):
        window[:, rows[is_missing], columns[is_missing]] = new_window[:, is_missing]


def _merge_history(
    counts: Floats, times: Floats, history_counts: Floats, history_times: Floats
) -> None:
    """Overwrite the windows with the history's readings (k, n, c), which include revisions.

    A reading from the series state remains if the history lacks it, as for a training row.
    """
    for lag in range(1, len(counts)):
        is_earlier = times[lag] < times[lag - 1]
        is_retained = is_earlier & ~(history_times[lag - 1] >= times[lag])
        counts[lag] = np.where(is_retained, counts[lag], history_counts[lag - 1])
        times[lag] = np.where(is_retained, times[lag], history_times[lag - 1])
