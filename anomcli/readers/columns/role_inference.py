"""Infer each column's role from its name and the table's first rows."""

import re
from itertools import chain

import numpy as np
import polars as pl

from anomcli.readers.columns import numeric_times
from anomcli.readers.columns.categories import factorize_cells, is_label_value
from anomcli.readers.columns.label_rules import normalize_label
from anomcli.readers.columns.names import normalize_name
from anomcli.readers.columns.numbers import NULL_TOKENS, parse_numbers
from anomcli.readers.columns.schema import Role
from anomcli.readers.columns.times import BASIC_DATETIME_PATTERN, DATE_PATTERN, TIME_OF_DAY_PATTERN
from anomcli.readers.table import MIN_INFERENCE_ROWS, Table

_TIME_CELL = (
    f"^({DATE_PATTERN}|{TIME_OF_DAY_PATTERN}|{BASIC_DATETIME_PATTERN})|[ T]({TIME_OF_DAY_PATTERN})"
)
_LABEL_NAME = re.compile(
    r"(is[ _.-]?)?(anomal(y|ous)|outlier|fraud|attack)([ _.-]?(label|flag))?"
    r"|labels?|class|target|y|yval|y_true|ground[ _]truth"
)
_FAILURE_NAME = re.compile(r"(is[ _.-]?)?failure")  # A label only if there is no other.
_TIMESTAMP_NAME = re.compile(r"(.*[ _.@-])?(time_?stamp|date_?time|epoch|date|unix_?time)\b.*|ts")
_ELAPSED_NAME = re.compile(r"(time|t|elapsed|seconds)([ _]*[(\[]?(m?s|sec|seconds|min|h)[)\]]?)?")
_INDEX_NAME = re.compile(r"#|id|idx|index|no\.?|nr|row|seq|unnamed: 0|.*[ _.-]id|row[ _]?n\w*")
_TIME_LIKE_NAME = re.compile(r"(^|[ _.@-])time(stamp)?($|[ _.-])|_at$|^(when|created|updated)$")
_AMOUNT_NAME = re.compile(r"bytes|octets|packets|total|count|size|used")
# An `ambiguous` name is an index only if its values vary: a constant `frame` may count errors.
_SECTION_NAME = re.compile(r"table|series|section|(?P<ambiguous>block|run|trial|record|scan|frame)")


def infer_roles(table: Table, searches_times: bool = True) -> list[Role]:
    """If no column is evidently a time and `searches_times` is set, find one by its values."""
    units = {index: t.unit for index, t in enumerate(table.column_types) if t.kind == "number"}
    values = dict(
        zip(units, parse_numbers(table.head, units, table.number_format)[0].T, strict=True)
    )
    roles = []
    for index, column_type in enumerate(table.column_types):
        if _is_label_column(table, index):
            roles.append(Role.LABEL)
        elif column_type.kind == "text":
            roles.append(Role.TIME if _matches_majority(table, index, _TIME_CELL) else Role.TEXT)
        elif column_type.kind == "empty":
            roles.append(Role.EMPTY)
        else:
            roles.append(_infer_numeric_role(table, index, values[index]))
    if searches_times and Role.TIME not in roles:
        candidates = {i: values[i] for i in values if roles[i] != Role.LABEL}
        for index in _search_time_columns(table, candidates):
            roles[index] = Role.TIME
    return roles


def _search_time_columns(table: Table, values: dict[int, np.ndarray]) -> list[int]:
    """Return the indices of calendar fields, or of a column of day serials or epochs."""
    names = list(map(normalize_name, table.names))
    if calendar := numeric_times.find_calendar_columns(names, values):
        return calendar
    for index, column in values.items() if table.head.height >= MIN_INFERENCE_ROWS else ():
        if not column[0] > 3e4 or _AMOUNT_NAME.search(names[index]):
            continue
        if _is_in_epoch_range(column):
            others = (cells for cells in table.head[:, :32] if 2 * cells.n_unique() <= len(cells))
            keys = chain([np.zeros(len(column))], (factorize_cells(cells)[0] for cells in others))
            if numeric_times.has_epoch_steps(column, keys):
                return [index]
        elif numeric_times.is_mostly_sorted(column) and numeric_times.has_serial_steps(column):
            return [index]
    return []


def infer_label_column(table: Table) -> int | None:
    """Return the index of the only column that looks like a label, else `table.label_column`."""
    indices = [index for index in range(len(table.names)) if _is_label_column(table, index)]
    return indices[0] if len(indices) == 1 else table.label_column


def infer_time_columns(table: Table, roles: list[Role]) -> list[int]:
    """Return the indices of no column, one time column, a date and a time, or calendar fields."""
    indices = [index for index, role in enumerate(roles) if role == Role.TIME]
    names = list(map(normalize_name, table.names))
    if indices and all(numeric_times.is_calendar_name(names[index]) for index in indices):
        fields = {i: "" for i, name in enumerate(names) if numeric_times.is_calendar_name(name)}
        values = parse_numbers(table.head, fields, table.number_format)[0].T
        calendar = numeric_times.find_calendar_columns(
            names, dict(zip(fields, values, strict=True))
        )
        if calendar:  # Under `--by hour`, the date alone is the time of each series.
            is_by_hour = [roles[i] for i in calendar] == [Role.TIME] * 3 + [Role.GROUP]
            return calendar[: len(indices)] if is_by_hour or {*calendar} == {*indices} else []
    if len(indices) < 2:
        return indices
    dates = [i for i in indices if _matches_majority(table, i, f"^({DATE_PATTERN})$")]
    times_of_day = [i for i in indices if _matches_majority(table, i, f"^({TIME_OF_DAY_PATTERN})")]
    if dates and times_of_day:
        return [dates[0], times_of_day[0]]
    # Skip nearly constant times, such as the start and the end of an export's period.
    unique_counts = {index: table.head.to_series(index).n_unique() for index in indices}
    return [next(i for i in indices if 2 * unique_counts[i] > max(unique_counts.values()))]


def is_identifier_column(table: Table, index: int) -> bool:
    """Return whether a numeric column holds IDs or row numbers, regardless of its later rows."""
    name, cells = normalize_name(table.names[index]), table.head.to_series(index)
    if table.has_names and index in table.unnamed_indices:  # The row index of R or pandas.
        return index in (0, len(table.names) - 1) and _matches_majority(table, index, r"^\d+$")
    if _INDEX_NAME.fullmatch(name):
        return cells.n_unique() == len(cells) and _matches_majority(table, index, r"^\d+(\.0)?$")
    if match := _SECTION_NAME.fullmatch(name):
        is_measured = match["ambiguous"] and cells.n_unique() == 1
        return not is_measured and _is_sequential(cells.cast(pl.Float64, strict=False).to_numpy())
    first = str(cells[0])  # A trace ID has more digits than any measurement.
    return len(first) >= 17 and "." not in first and _matches_majority(table, index, r"^\d{17,}$")


def is_label_name(name: str) -> bool:
    return bool(_LABEL_NAME.fullmatch(normalize_name(name)))


def may_be_category(name: str) -> bool:
    """Return whether a text column's `name` is not that of a label, an ID or a time."""
    name = normalize_name(name)
    is_label_or_id = _LABEL_NAME.fullmatch(name) or _INDEX_NAME.fullmatch(name)
    return not (is_label_or_id or _TIMESTAMP_NAME.fullmatch(name) or _TIME_LIKE_NAME.search(name))


def _is_label_column(table: Table, index: int) -> bool:
    name = normalize_name(table.names[index])
    if table.label_column is None and _FAILURE_NAME.fullmatch(name):
        is_binary = all(map(is_label_value, factorize_cells(table.head.to_series(index))[1]))
        return is_binary and not any(map(is_label_name, table.names))
    if table.label_column is not None or not _LABEL_NAME.fullmatch(name):
        return index == table.label_column
    categories = set(map(normalize_label, factorize_cells(table.head.to_series(index))[1]))
    categories -= {*NULL_TOKENS, *map(normalize_label, table.number_format.na)}
    if table.column_types[index].kind == "text" and not all(map(is_label_value, categories)):
        return False  # Only --label COL=VALUE can say which of these words marks an anomaly.
    if name == "y" and "x" in map(normalize_name, table.names):  # It may be a coordinate.
        return categories == {"0", "1"} or table.column_types[index].kind == "text"
    return len(categories) <= 2


def _infer_numeric_role(table: Table, index: int, values: np.ndarray) -> Role:
    values = values[np.isfinite(values)]
    if _is_numeric_time(normalize_name(table.names[index]), values):
        return Role.TIME
    is_row_number = _is_sequential(values) and values[-1] - values[0] >= 0.9 * (len(values) - 1)
    if is_identifier_column(table, index) or (is_row_number and len(values) >= MIN_INFERENCE_ROWS):
        return Role.INDEX
    return Role.FEATURE


def _is_sequential(values: np.ndarray) -> bool:
    """Return whether `values` are integers whose consecutive differences are all 0 or 1."""
    if not len(values) or values[0] % 1 or values[-1] < values[0]:
        return False
    steps = np.diff(values)
    return bool(((steps == 0) | (steps == 1)).all())


def _is_numeric_time(name: str, values: np.ndarray) -> bool:
    """Return whether the column is named as a timestamp, or holds elapsed or Unix times."""
    if _TIMESTAMP_NAME.fullmatch(name):
        return True
    is_elapsed = _ELAPSED_NAME.fullmatch(name)
    if not len(values) or not (is_elapsed or values[0] >= 1e9):
        return False
    steps, has_enough_rows = np.diff(values), len(values) >= MIN_INFERENCE_ROWS
    is_monotonic = steps.any() and ((steps >= 0).all() or (steps <= 0).all())
    if is_elapsed and is_monotonic and (has_enough_rows or name == "time"):
        return True
    if not _is_in_epoch_range(values):
        return False
    if not _TIME_LIKE_NAME.search(name):
        return has_enough_rows and _has_regular_steps(steps) and not _AMOUNT_NAME.search(name)
    # A shuffled `start_time` spans months. A `response_time_ns` of about 2e9 would span decades.
    is_sorted = numeric_times.is_mostly_sorted(values)
    return bool(is_sorted or name.endswith("_at") or np.ptp(values) < 0.02 * values[0])


def _is_in_epoch_range(values: np.ndarray) -> bool:
    """Return whether all `values` are in 2001 to 2096, in s, ms, µs or ns."""
    return bool(1e9 <= values.min() <= values.max() < 1e19 and (np.log10(values) % 3 < 0.6).all())


def _has_regular_steps(steps: np.ndarray) -> bool:
    """Return whether no step is negative, and most positive ones are within 10% of their median."""
    increments = steps[steps > 0]
    if (steps < 0).any() or len(increments) < 2:
        return False
    return bool(np.mean(np.abs(increments / np.median(increments) - 1) < 0.1) > 0.5)


def _matches_majority(table: Table, index: int, pattern: str) -> bool:
    """Return whether `pattern` matches over half of the non-empty cells of column `index`."""
    cells = table.head.to_series(index).cast(pl.String).str.strip_chars().replace("", None)
    return 2 * cells.str.contains(pattern).sum() > cells.count()
