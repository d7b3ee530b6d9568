"""Sort rows by time, and detect misdated rows and daylight saving (DST) gaps."""

import time
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from anomcli.errors import Error
from anomcli.frozen import replace
from anomcli.limits import MAX_SORTED_CELLS
from anomcli.model.series_arrays import SeriesStore
from anomcli.pipeline.feature_batch import FeatureBatch
from anomcli.pipeline.grouping import EncodedKeys
from anomcli.readers.columns.times import Times
from anomcli.readers.columns.zones import get_timestamp_offsets
from anomcli.stats.arrays import Bools, Floats, argsort_groups, iter_slices

_BATCH_CELLS = 500_000
_LOG_CHUNK_CELLS = 2_000_000
_FIRST_SUNDAY_HOUR = 72  # since the epoch
_DAY_SECONDS, _MISDATED_STEPS = 86_400, 100


def is_in_time_order(batches: Iterable[FeatureBatch], across_series: bool) -> bool:
    """Return whether time never decreases within a series or, if `across_series`, at all."""
    store = SeriesStore(lambda count: {"time": np.full((count, 1), np.nan)}, is_limited=False)
    for batch in filter(None, batches):
        series = EncodedKeys.from_columns([], len(batch)) if across_series else batch.series
        index = series.index.map_series(store.get_indices(series.values))
        times = batch.timestamps[index.order, None]
        if (times < index.segments.shift_valid_values(times, store["time"])).any():
            return False
    return True


def sort_by_time(batches: Iterable[FeatureBatch], across_series: bool) -> Iterator[FeatureBatch]:
    """Buffer all `batches`, and sort them if they are out of order. A log is sorted in chunks."""
    buffered, cell_count = list[FeatureBatch](), 0
    for batch in filter(None, batches):
        buffered.append(batch)
        cell_count += len(batch) * len(batch.input.table.names)
        if cell_count > MAX_SORTED_CELLS:
            raise Error(
                f"{batch.input.table.name} is not in time order, and has more than the "
                f"{MAX_SORTED_CELLS:,} cells that anomcli will sort. Sort it by time, or split it."
            )
        if batch.input.is_log and cell_count > _LOG_CHUNK_CELLS:
            yield from _sort_batches(buffered, across_series)
            buffered, cell_count = [], 0
    yield from _sort_batches(buffered, across_series)


def _sort_batches(batches: list[FeatureBatch], across_series: bool) -> Iterator[FeatureBatch]:
    """Sort stably. A row with no time stays after its predecessor."""
    is_log = bool(batches) and batches[0].input.is_log
    if is_in_time_order(batches, across_series and not is_log):
        while batches:  # Popping frees each batch once it is consumed.
            yield batches.pop(0)
        return
    merged = replace(FeatureBatch.concatenate(batches), is_reordered=True)
    filled_times = pl.Series(merged.timestamps, nan_to_null=True).forward_fill()
    times = filled_times.fill_null(-np.inf).to_numpy()
    order = np.argsort(times, kind="stable")
    if is_log and (np.diff(times[np.isfinite(times)]) < -_DAY_SECONDS).any():
        order = np.arange(len(times))  # A clock was wrong, so the write order is the true one.
    elif is_log:  # Hosts' clocks may differ, so each series is sorted within its positions.
        order[merged.series.index.order] = order[argsort_groups(merged.series.codes[order])]
    elif not (times[1:] > times[:-1]).any():  # Newest first, so ties are reversed too.
        order = np.arange(len(times))[::-1]
    for part in iter_slices(len(order), _BATCH_CELLS // len(merged.input.table.names)):
        yield merged.take_rows(order[part])


def compute_max_lead(step: float | None) -> float:
    """Return the seconds by which a row must be ahead of its neighbours to count as misdated."""
    return max(_DAY_SECONDS, _MISDATED_STEPS * (step or 0))


def clear_misdated_times(batch: FeatureBatch, max_lead: float) -> FeatureBatch:
    """Set the time of each isolated row that is over `max_lead` seconds ahead to NaN."""
    if not (batch.times and batch.input.has_dates and len(batch) > 2):
        return batch
    times = batch.times.timestamps
    if not np.fmax.reduce(np.abs(steps := np.diff(times))) > max_lead:
        return batch
    is_ascending = (steps >= 0).sum() > (steps < 0).sum()
    # The last row has no successor, so it is compared with the wall clock.
    is_ahead_of_next = np.append(steps < -max_lead, times[-1] > time.time() + _DAY_SECONDS)
    is_misdated = np.append(True, steps > max_lead) & is_ahead_of_next & is_ascending
    is_misdated &= times > np.fmax.reduce(times[~is_misdated]) + max_lead
    if not is_misdated.any():
        return batch
    cleared = Times(*np.where(is_misdated, np.nan, [times, batch.times.local]))
    return replace(batch, times=cleared, misdated_times=np.where(is_misdated, times, np.nan))


def find_dst_gaps(batch: FeatureBatch, gaps: Floats, steps: Floats | float) -> Bools:
    """Return the mask of `gaps` (n, ...) that exceed `steps` by an hour because of a DST change.

    That needs a time with no UTC offset. With no `--timezone`, it must be early on a Sunday.
    """
    mask: Bools = np.abs(gaps - 3600 - steps) < np.minimum(steps, 3600) / 2
    rows, parser = np.nonzero(mask)[0], batch.input.grouper.time_parser
    if not (len(rows) and batch.times and parser):
        return np.zeros_like(mask)
    if zone := batch.input.grouper.schema.timezone:
        ends = batch.timestamps[rows]
        offsets = get_timestamp_offsets(ends, zone)
        is_change = offsets != get_timestamp_offsets(ends - gaps[mask], zone)
    else:
        is_change = (batch.times.local[rows] / 3600 - _FIRST_SUNDAY_HOUR) % (7 * 24) < 5
    if is_change.any():  # Only a time with no offset depends on the zone in which it is parsed.
        cells = batch.get_time_text(rows)
        utc, shifted = (parser.parse_times(cells, name).timestamps for name in ("UTC", "Etc/GMT-1"))
        is_change &= utc > shifted
    mask[mask] = is_change
    return mask
