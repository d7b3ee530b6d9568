"""Tell a long table's numeric keys and attributes from its measurements, using its first rows."""

import re
from collections.abc import Sequence
from shlex import quote

import polars as pl

from anomcli.listener import Listener
from anomcli.readers.columns.names import normalize_name
from anomcli.readers.table import MIN_INFERENCE_ROWS, Table

_METRIC_COLUMN = re.compile(r"(metric|measure(ment)?|variable|parameter)[ _]?(name)?")
_ID_NAME = re.compile(
    r"(.*[ _.-]|item|sensor|tag|metric|device|channel|point|series|signal|variable)?(id|key)"
)
_ATTRIBUTE_NAME = re.compile(
    r"(.*[ _.-])?(status|code|type|quality|flags?|port|version)|ns|[nu]sec|nano(second)?s"
)
"""A code, or the fraction of a second in a timestamp, may vary within one metric."""


def find_numeric_keys(
    table: Table, times: list[int], keys: list[int], candidates: list[int]
) -> list[int]:
    """Return the `candidates` that are IDs, or else one that `times` and `keys` need to be unique.

    Only an ID may have times that do not repeat exactly: a cyclic `hour` column looks the same.
    """
    max_count = table.head.height / 2
    repeating = [
        index
        for index in candidates
        if _has_integers(table, index) and _count_distinct(table, [index]) <= max_count
    ]
    ids = [index for index in repeating if _ID_NAME.fullmatch(normalize_name(table.names[index]))]
    return (
        ids or [index for index in repeating if _separates_repeats(table, times + keys, index)][:1]
    )


def find_metric_key(
    table: Table, times: list[int], by: list[int], texts: list[int], listener: Listener
) -> list[int]:
    """Return `texts` if one is named as a metric's, for a table with no `value` column.

    `time,host,cpu` and `time,kpi,amount` have the same structure, so they only get a note.
    """
    if any(_METRIC_COLUMN.fullmatch(normalize_name(table.names[index])) for index in texts):
        has_key = any(_separates_repeats(table, [*times, *by, *{*texts} - {i}], i) for i in texts)
        return texts if has_key else []
    key = next((table.names[i] for i in texts if _separates_repeats(table, times, i)), None)
    if key and not by:
        listener.note(
            f"Each time has one row for each {key}. Pass --pivot {quote(key)} for a feature each, "
            f"or --by {quote(key)} for a baseline each."
        )
    return []


def _separates_repeats(table: Table, columns: list[int], key: int) -> bool:
    """Return whether `columns` have repeats, and recurring `key` values make them unique."""
    row_count, group_count = table.head.height, _count_distinct(table, columns)
    if row_count < MIN_INFERENCE_ROWS or not 1 < group_count <= row_count / 1.5:
        return False
    is_dense = group_count * _count_distinct(table, [key]) <= 1.25 * row_count
    return is_dense and _count_distinct(table, [*columns, key]) >= 0.99 * row_count


def is_attribute(table: Table, index: int, keys: list[int]) -> bool:
    """Return whether column `index` holds integer codes, or integers that depend only on `keys`."""
    if not _has_integers(table, index):
        return False
    if _ATTRIBUTE_NAME.fullmatch(normalize_name(table.names[index])):
        return True
    key_count = _count_distinct(table, keys)
    is_dependent = _count_distinct(table, [*keys, index]) == key_count <= table.head.height / 2
    return is_dependent and _count_distinct(table, [index]) > 1  # A constant 0 may count errors.


def _has_integers(table: Table, index: int) -> bool:
    cells = table.head.to_series(index).cast(pl.String)
    return bool(cells.str.contains(r"^\s*(-?\d+(\.0)?)?\s*$").all())


def _count_distinct(table: Table, columns: Sequence[int]) -> int:
    return table.head[:, sorted(set(columns))].n_unique()
