"""Recognize numeric time columns by their values: epochs, day serials and calendar fields."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from anomcli.readers.table import MIN_INFERENCE_ROWS

_SERIAL_RANGE = (32_874, 55_153)  # 1990 to 2050, in days since 1899-12-30
_INTERVALS = np.array([1, 2, 5, 10, 15, 20, 30, 60, 120, 180, 300, 600, 900, 1200, 1800, 3600])
_INTERVALS = np.append(_INTERVALS, 3600 * np.array([2, 3, 4, 6, 8, 12, 24]))
"""The usual sampling intervals, in seconds."""
_CALENDAR_FIELDS = (
    (r"year|yr|yyyy|yy", 1800, 2200),
    (r"month|mon?|mm", 1, 12),
    (r"day([ _]?of[ _]?month)?|dy|dd", 1, 31),
    (r"hour|hr|hh", 0, 24),
    (r"minute|min|mi|mn", 0, 59),
    (r"second|sec|ss", 0, 59),
)


def is_in_serial_range(values: np.ndarray) -> bool:
    return bool(len(values) and _SERIAL_RANGE[0] <= values.min() <= values.max() < _SERIAL_RANGE[1])


def has_serial_steps(values: np.ndarray) -> bool:
    """Return whether `values`, read as days, mostly step by a usual interval of up to an hour.

    A longer step, such as 0.25 or 1, is as likely that of a counter.
    """
    steps = np.diff(np.unique(values)) * 86_400
    if not is_in_serial_range(values) or len(steps) < MIN_INFERENCE_ROWS - 1:
        return False
    interval = _find_nearest_intervals(np.median(steps, keepdims=True))[0]
    matches = steps[np.abs(steps - interval) < max(0.9, 0.003 * interval)]  # 5 decimals: 0.86 s
    is_regular = len(matches) >= 0.8 * len(steps) and abs(matches.mean() / interval - 1) < 0.002
    return bool(is_regular and interval <= 3600)


def has_epoch_steps(values: np.ndarray, keys: Iterable[np.ndarray]) -> bool:
    """Return whether the epochs `values` keep a usual interval in each group of one of `keys`."""
    seconds = values / 1000 ** ((np.log10(values) - 8) // 3)
    for codes in keys:
        order = np.argsort(codes, kind="stable")
        steps = np.diff(seconds[order])[np.diff(codes[order]) == 0]
        if len(steps) >= MIN_INFERENCE_ROWS:
            steps = steps * np.sign(np.median(steps))
            intervals = _find_nearest_intervals(steps)
            is_regular = np.abs(steps - intervals) <= np.minimum(0.05 * intervals, 3)
            if np.mean(is_regular[1:] & (np.diff(intervals) == 0)) >= 0.8:
                return True
    return False


def is_calendar_name(name: str) -> bool:
    return any(re.fullmatch(pattern, name) for pattern, _, _ in _CALENDAR_FIELDS)


def find_calendar_columns(names: list[str], values: Mapping[int, np.ndarray]) -> list[int]:
    """Return the indices of the year, month, day and any finer fields, if they are in order."""
    indices: list[int] = []
    ordinals = np.zeros(1)
    for pattern, minimum, maximum in _CALENDAR_FIELDS:
        index = next((i for i in values if re.fullmatch(pattern, names[i])), None)
        if index is None or not np.isin(values[index], np.arange(minimum, maximum + 1)).all():
            break
        refined = ordinals * 100 + values[index]
        is_redundant = np.diff(ordinals).all() and np.diff(values[index]).any()
        if len(indices) > 3 and (is_redundant or not is_mostly_sorted(refined)):
            break  # In an hourly table, `min` is a minimum.
        indices.append(index)
        ordinals = refined
    return indices if len(indices) >= 3 and is_mostly_sorted(ordinals) else []


def is_mostly_sorted(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool(max((steps >= 0).sum(), (steps <= 0).sum()) >= 0.8 * len(steps))


def _find_nearest_intervals(steps: np.ndarray) -> np.ndarray:
    return np.asarray(_INTERVALS[np.abs(steps[:, None] - _INTERVALS).argmin(axis=1)])
