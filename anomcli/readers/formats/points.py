"""Recognize the JSON structures that hold the points of one time series."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from anomcli.limits import MAX_JSON_DEPTH

type Columns = dict[str, Sequence[Any]]

EPOCH_SCALES = (1, 1e3, 1e6, 1e9)  # ticks per second
_MIN_EPOCH_SECONDS, _MAX_EPOCH_SECONDS = 6e8, 4.2e9  # the years 1989 and 2103
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d($|[T ]\d\d)")
_TIME_NAME = re.compile(r"time(stamp)?s?($|[_.]|unix)|date|clock|epoch|^ts?$", re.IGNORECASE)


def parse_number(value: Any) -> float | None:
    try:
        return None if isinstance(value, bool) else float(value)
    except TypeError, ValueError, OverflowError:
        return None


def infer_epoch_scale(value: Any) -> float | None:
    number = parse_number(value) or 0
    scales = (s for s in EPOCH_SCALES if _MIN_EPOCH_SECONDS < number / s < _MAX_EPOCH_SECONDS)
    return next(scales, None)


def is_date(value: Any) -> bool:
    return isinstance(value, str) and bool(_ISO_DATE.match(value))


def is_numeric(cells: Sequence[Any]) -> bool:
    return any(parse_number(cell) is not None for cell in cells)


def is_array_of(value: Any, item_type: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(i, item_type) for i in value)


def flatten_object(node: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, dict) and prefix.count(".") < MAX_JSON_DEPTH:
            yield from flatten_object(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def transpose_records(records: Sequence[dict[str, Any]]) -> Columns:
    """Return the columns of `records` that have a scalar, by dotted name."""
    rows = [dict(flatten_object(record)) for record in records]
    names = (k for row in rows for k, v in row.items() if not isinstance(v, list | None))
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(names)}


def find_time_names(columns: Columns) -> list[str]:
    """Return the columns of times, best first: the most distinct, then an interval's end."""
    names = [
        name
        for name, cells in columns.items()
        if all(map(is_date, cells))
        or (_TIME_NAME.search(name) and all(map(infer_epoch_scale, cells)))
    ]
    # Byte counts can have the magnitude of epoch times, but rarely have a constant step.
    names = names or [name for name, cells in columns.items() if _count_steps(cells) == 1]
    return sorted(names, key=lambda n: (-len(set(columns[n])), "end" not in n.lower()))


def parse_points(node: Any, is_root: bool) -> Columns | None:
    """Return the columns of `node` if it is an array of pairs, a table or a time mapping."""
    match node:
        case [int() | float() as time, str(value)] if infer_epoch_scale(time) and is_numeric(
            [value]
        ):
            return _parse_pairs([node])
        case list() if is_array_of(node, list) and set(map(len, node)) == {2}:
            return _parse_pairs(node)
        case dict() if node:
            return (
                _parse_mapping(node, is_root) or _parse_table(node) or _parse_parallel_arrays(node)
            )
    return None


def _is_time(value: Any) -> bool:
    return is_date(value) or infer_epoch_scale(value) is not None


def _count_steps(cells: Sequence[Any]) -> int:
    """Return the number of distinct steps between monotonic epoch times; 0 for other `cells`."""
    if not all(map(infer_epoch_scale, cells)):
        return 0
    steps = {float(after) - float(before) for before, after in pairwise(cells)}
    return len(steps) if steps and (min(steps) > 0 or max(steps) < 0) else 0


def _parse_pairs(pairs: list[list[Any]]) -> Columns | None:
    first, second = zip(*pairs, strict=True)
    orders = [(t, v) for t, v in ((first, second), (second, first)) if all(map(_is_time, t))]
    if len(orders) == 2:  # The values have the magnitude of epoch times too.
        ranks = [
            (not is_date(t[0]), isinstance(t[0], str), _count_steps(t) or len(t)) for t, _ in orders
        ]
        orders = [] if ranks[0] == ranks[1] else [orders[ranks.index(min(ranks))]]
    if not orders or any(isinstance(value, list | dict) for value in orders[0][1]):
        return None
    return {"time": orders[0][0], "value": orders[0][1]}


def _parse_mapping(node: dict[str, Any], is_root: bool) -> Columns | None:
    """Parse `{time: value}`, `{time: record}` or `{column: {time: value}}`.

    If `is_root`, row numbers can replace the times. In a nested object they number CPUs or disks.
    """
    values = list(node.values())
    if all(map(_is_time, node)):
        records = [value if isinstance(value, dict) else {"value": value} for value in values]
        return {"time": list(node)} | transpose_records(records)
    if is_root and _has_row_numbers(node) and is_array_of(values, dict):
        return transpose_records(values)
    if not is_array_of(values, dict) or any(v.keys() != values[0].keys() for v in values):
        return None
    index = values[0]
    if not index or any(isinstance(cell, dict | list) for cell in index.values()):
        return None
    columns: Columns = {name: [cells[key] for key in index] for name, cells in node.items()}
    if all(map(_is_time, index)):
        return {"time": list(index)} | columns
    return columns if is_root and _has_row_numbers(index) else None


def _has_row_numbers(node: dict[str, Any]) -> bool:
    return len(node) > 1 and "0" in node and all(map(str.isdecimal, node))


def _parse_table(node: dict[str, Any]) -> Columns | None:
    """Parse an array of rows beside an array of column names, and an optional index of times."""
    tables = [value for value in node.values() if is_array_of(value, list)]
    if len(tables) != 1 or len(widths := set(map(len, rows := tables[0]))) != 1:
        return None
    arrays = {k: v for k, v in node.items() if isinstance(v, list) and v and v is not rows}
    headers = [
        [item.get("name", item.get("text")) if isinstance(item, dict) else item for item in array]
        for key, array in arrays.items()
        if len(array) in widths and re.search("col|field|label|name|header", key, re.IGNORECASE)
    ]
    names: list[Any] = headers[0] if headers else []
    if not names or not is_array_of(names, str) or len({*names}) < len(names):
        return None
    columns: Columns = dict(zip(names, zip(*rows, strict=True), strict=True))
    indices = [v for v in arrays.values() if len(v) == len(rows) and all(map(_is_time, v))]
    return {"time": indices[0]} | columns if indices else columns


def _parse_parallel_arrays(node: dict[str, Any]) -> Columns | None:
    arrays: Columns = {k: v for k, v in node.items() if is_array_of(v, str | int | float | None)}
    if not (time_names := find_time_names(arrays)):
        return None
    columns = {k: v for k, v in arrays.items() if len(v) == len(arrays[time_names[0]])}
    return columns if any(is_numeric(columns[k]) for k in columns if k not in time_names) else None
