"""Assign the samples of a long table to rows of the wide one. Arrays have an entry per sample."""

import numpy as np

from anomcli.pipeline.grouping import factorize_integers
from anomcli.stats.arrays import Bools, Floats, Ints

TIMEOUT_STEPS = 10
"""A row no longer waits for a metric that has had no sample for this many steps."""


def assign_rows(
    series: Ints, metrics: Ints, timestamps: Floats, values: Floats, step: float
) -> tuple[Ints, Bools]:
    """Return each sample's row index, ordered by series and time, and the mask of duplicates.

    If a metric has several samples at one time, the k-th goes to a k-th row: an export with
    one-second resolution may have five rows per second.
    """
    run_starts = np.flatnonzero(np.diff(timestamps, prepend=np.nan))
    times, time_codes = np.unique(timestamps[run_starts], return_inverse=True)
    time_codes = time_codes.repeat(np.diff(run_starts, append=len(series)))
    # A slot is a distinct pair of series and time. Slots within half a step may share a row.
    slots, rows = factorize_integers(series * len(times) + time_codes)
    slot_times = slots % len(times)
    time_ends = np.maximum(np.searchsorted(times, times + step / 2), np.arange(len(times)) + 1)
    slot_ends = np.searchsorted(slots, slots - slot_times + time_ends[slot_times])
    if (slot_ends > np.arange(len(slots)) + 1).any():
        rows = _merge_slots(rows, metrics, slot_ends)[rows]

    cells, is_duplicate = rows * (metrics.max() + 1) + metrics, np.zeros(len(rows), bool)
    if len(factorize_integers(cells)[0]) == len(cells):
        return rows, is_duplicate
    order, positions = np.argsort(cells, kind="stable"), np.arange(len(cells))
    is_first, values = np.diff(cells[order], prepend=-1) > 0, values[order]
    is_duplicate[order] = ~is_first & np.isclose(values, np.roll(values, 1), 0, 0, equal_nan=True)
    occurrences = np.empty_like(rows)
    occurrences[order] = positions - np.maximum.accumulate(positions * is_first)
    return factorize_integers(rows * (occurrences.max() + 1) + occurrences)[1], is_duplicate


def _merge_slots(slot_codes: Ints, metrics: Ints, ends: Ints) -> Ints:
    """Return each slot's row index. A row that starts at slot i spans at most [i, `ends[i]`).

    It ends before a metric repeats, so `cpu` at 0 s, `load` at 1 s and `cpu` at 2 s are two rows.
    """
    count = len(ends)
    pair_metrics, pair_slots = np.divmod(factorize_integers(metrics * count + slot_codes)[0], count)
    repeats = np.flatnonzero(np.diff(pair_metrics) == 0)
    np.minimum.at(ends, pair_slots[repeats], pair_slots[repeats + 1])
    ends = np.minimum.accumulate(ends[::-1])[::-1].copy()
    is_start, slot = np.zeros(count, bool), 0
    while slot < count:
        is_start[slot], slot = True, ends.item(slot)
    return np.cumsum(is_start) - 1


def compute_row_starts(row_indices: Ints, timestamps: Floats) -> Floats:
    """Return the timestamp of each row's earliest sample."""
    starts = np.full(row_indices.max(initial=-1) + 1, np.inf)
    np.minimum.at(starts, row_indices, timestamps)
    return starts
