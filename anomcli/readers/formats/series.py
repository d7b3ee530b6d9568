"""Find the time series in a JSON document, label them by their paths, and build a table."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from anomcli.errors import Error
from anomcli.frozen import Frozen, replace
from anomcli.limits import MAX_JSON_DEPTH
from anomcli.readers.columns.names import deduplicate_names
from anomcli.readers.formats import points
from anomcli.readers.formats.frames import create_column_table
from anomcli.readers.formats.response_status import is_status_field
from anomcli.readers.options import ReadOptions
from anomcli.readers.table import MIN_INFERENCE_ROWS, Table

type Labels = dict[str, str]


class Series(Frozen):
    labels: Labels
    columns: points.Columns
    path: str = ""  # the dotted keys that lead to the points
    parents: tuple[dict[str, Any], ...] = ()  # the enclosing records, which can report a failure
    is_records: bool = False  # whether each point is an object


def find_series(
    node: Any, keys: tuple[str, ...] = (), parents: tuple[dict[str, Any], ...] = ()
) -> Iterator[Series]:
    """Yield the series in `node`, except for an outermost array of records, which is a table."""
    if not isinstance(node, dict | list) or len(keys) > MAX_JSON_DEPTH:
        return
    if columns := points.parse_points(node, is_root=not keys and not parents):
        yield Series({}, columns, ".".join(keys), parents)
    elif isinstance(node, dict):
        for key, child in node.items():
            if isinstance(child, dict | list):
                yield from find_series(child, (*keys, key), parents)
    elif points.is_array_of(node, dict):
        nested = [s for record in node for s in find_series(record, keys, (*parents, record))]
        if not nested and not parents:
            return
        columns = points.transpose_records(node)
        times = [columns[name] for name in points.find_time_names(columns)]
        longest = max((len(cells) for s in nested for cells in s.columns.values()), default=0)
        has_numbers = any(map(points.is_numeric, columns.values()))
        has_measurements = any(float in map(type, c) and len({*c}) > 1 for c in columns.values())
        if not times and has_measurements and longest < min(len(node), MIN_INFERENCE_ROWS):
            return  # The records are rows, each with a short array of events.
        if not (times and has_numbers) or (nested and len(set(times[0])) <= longest):
            yield from nested
        elif parents:
            yield Series({}, columns, ".".join(keys), parents, is_records=True)


def create_series_table(name: str, all_series: list[Series], options: ReadOptions) -> Table:
    """Return a wide table for one series with no labels or no times, and else a long table."""
    first, paths = all_series[0], {series.path for series in all_series}
    has_path_label = len(paths) > 1 or (not first.parents and "series" in options.expected_names)
    time_names = points.find_time_names(first.columns)
    if len(all_series) == 1 and not (time_names and (first.parents or has_path_label)):
        columns = [
            _convert_times(key, cells) if key in time_names else _convert_cells(key, cells)
            for key, cells in first.columns.items()
        ]
        return create_column_table(name, columns, options)
    labelled: list[Series] = []
    for series, labels in zip(all_series, _collect_labels(all_series), strict=True):
        labels = {"series": series.path} | labels if has_path_label else labels
        labelled += _split_fields(name, replace(series, labels=labels))
    seen_times: dict[object, set[Any]] = {}
    for series in labelled:
        times = seen_times.setdefault(frozenset(series.labels.items()), set())
        if len(times.intersection(series.columns["time"])) > 1:
            raise Error(f"{name} has several series with the same times and the same labels.")
        times.update(series.columns["time"])
    cells = [time for series in labelled for time in series.columns["time"]]
    return create_long_table(name, _convert_times(time_names[0], cells), labelled, options)


def create_long_table(
    name: str, times: pl.Series, all_series: list[Series], options: ReadOptions
) -> Table:
    """Return the table of `times`, a categorical column for each label, and `value`."""
    values = [series.columns["value"] for series in all_series]
    indices = np.repeat(np.arange(len(values)), list(map(len, values))).astype(np.intp)
    keys = list(dict.fromkeys(key for series in all_series for key in series.labels))
    reserved = times.name, "value"
    if not all_series:
        keys = [key for key in options.expected_names if key not in reserved]
    labels = [
        _convert_cells(label, [s.labels.get(key) for s in all_series]).cast(pl.Categorical)[indices]
        for key, label in zip(keys, deduplicate_names(keys, reserved), strict=True)
    ]
    value_column = _convert_cells("value", [value for cells in values for value in cells])
    return create_column_table(name, [times, *labels, value_column], options)


def convert_epoch_times(ticks: pl.Series, scale: float = 1) -> pl.Series:
    milliseconds = (ticks * (1000 / scale)).round().cast(pl.Int64, strict=False)
    return milliseconds.cast(pl.Datetime("ms", "UTC"))


def _convert_times(name: str, cells: Sequence[Any]) -> pl.Series:
    if not cells or (scale := points.infer_epoch_scale(cells[0])) is None:
        return _convert_cells(name, cells)
    return convert_epoch_times(pl.Series(name, map(points.parse_number, cells), pl.Float64), scale)


def _convert_cells(name: str, cells: Sequence[Any]) -> pl.Series:
    strings = [cell if isinstance(cell, str | None) else json.dumps(cell) for cell in cells]
    try:
        return pl.Series(name, strings, pl.String)
    except (UnicodeError, TypeError) as error:
        raise Error(f"column {name!a} has a string that is not valid Unicode.") from error


def _split_fields(name: str, series: Series) -> Iterator[Series]:
    """Yield a series of `time` and `value` for each numeric field and each set of text cells."""
    if not (time_names := points.find_time_names(series.columns)):
        raise Error(f"{name} has several tables, and one at {series.path or '.'} has no times.")
    fields = {k: v for k, v in series.columns.items() if k not in time_names}
    numeric = [key for key in fields if key == "value" or points.is_numeric(fields[key])]
    texts = {k: v for k, v in fields.items() if k not in numeric and any(v)}
    times, groups = series.columns[time_names[0]], dict[tuple[str, ...], list[int]]()
    for index in range(len(times)):
        groups.setdefault(tuple(str(v[index] or "") for v in texts.values()), []).append(index)
    is_named = len(numeric) > 1 or not (series.is_records or numeric == ["value"])
    for text_cells, indices in groups.items():
        labels = series.labels | dict(zip(texts, text_cells, strict=True))
        for key in numeric:
            cells = [times[i] for i in indices], [fields[key][i] for i in indices]
            columns: points.Columns = {"time": cells[0], "value": cells[1]}
            yield Series(labels | {"field": key} if is_named else labels, columns)


def _collect_labels(all_series: list[Series]) -> list[Labels]:
    """Return the labels of each series. `tags.host` is shortened to `host` if that is unique."""
    label_sets = [
        {key: text for record in series.parents for key, text in _iter_labels(record, series)}
        for series in all_series
    ]
    names = {key: key.rpartition(".")[2] for labels in label_sets for key in labels}
    counts = Counter([*names.values(), "time", "value"])
    return [
        {names[key] if counts[names[key]] == 1 else key: text for key, text in labels.items()}
        for labels in label_sets
    ]


def _iter_labels(record: dict[str, Any], series: Series) -> Iterator[tuple[str, str]]:
    """Yield the strings and IDs in `record`. Other numbers, and times, describe the response."""
    for key, value in points.flatten_object(record):
        last_key = key.rpartition(".")[2]
        if is_status_field(last_key, value) or points.is_date(last_key) or last_key.isdecimal():
            continue
        if isinstance(value, str) and not points.is_date(value):
            yield key.removesuffix(".value"), value
        elif type(value) is int and key.lower().endswith("id"):
            yield key, str(value)
        elif isinstance(value, list) and last_key not in (*series.path.split("."), *series.columns):
            yield from _iter_tags(key, value, series)


def _iter_tags(key: str, items: list[Any], series: Series) -> Iterator[tuple[str, str]]:
    """Yield the labels in an array such as `["host:a"]` or `[{"name": "host", "value": "a"}]`."""
    for index, item in enumerate(items):
        match item:
            case str() if item not in series.columns and not points.is_date(item):
                tag, separator, text = item.partition(":")
                yield (f"{key}.{tag}", text) if separator else (f"{key}_{index + 1}", item)
            case dict() if len(item) == 2:
                item = dict(sorted(item.items(), key=lambda pair: pair[0].lower() == "value"))
                texts = [v for _, v in points.flatten_object(item) if isinstance(v, str)]
                if len(texts) > 1 and not any(map(points.is_date, texts)):
                    yield f"{key}.{texts[0]}", texts[-1]
