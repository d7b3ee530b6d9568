"""Detect whether a training table is long, and which columns name its metrics."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from anomcli.errors import Error, format_count, format_list
from anomcli.frozen import replace
from anomcli.limits import MAX_COLUMNS
from anomcli.listener import Listener
from anomcli.model.series_arrays import Key
from anomcli.pipeline.cursor import BatchResult, Cursor
from anomcli.pipeline.grouping import EncodedColumn, EncodedKeys
from anomcli.pipeline.pivot.expressions import is_prometheus_response
from anomcli.pipeline.pivot.keys import find_metric_key, find_numeric_keys, is_attribute
from anomcli.pipeline.pivot.labels import Stream
from anomcli.pipeline.pivot.long_table import LongTable, infer_class_column, is_row_id
from anomcli.pipeline.pivot.samples import Samples, unflatten_labels
from anomcli.pipeline.pivot.wide_table import PivotReader
from anomcli.readers.columns.column_types import infer_column_types
from anomcli.readers.columns.label_rules import split_label_option
from anomcli.readers.columns.names import normalize_name, select_columns
from anomcli.readers.columns.role_inference import infer_roles, infer_time_columns
from anomcli.readers.columns.schema import ColumnOptions, Pivot, Role
from anomcli.readers.opening import open_table
from anomcli.readers.options import ReadOptions, Source
from anomcli.readers.table import HEAD_ROWS, MIN_INFERENCE_ROWS, Table
from anomcli.stats.arrays import Ints

_VALUE_COLUMN = re.compile(r"(.*[ _.])?(val(ues?)?|reading)")
_NAME_COLUMN = re.compile(r"_*(metric|series|field|variable|sensor|tag|key|name)[ _]?(name)?_*")
_REQUIRED_NAME_COLUMN = re.compile(r"_*(metric|field)[ _]?(name)?|__name__")
"""Such a column names the feature even if it is constant, as the next file may differ."""
_TEXT_ROLES = (Role.TEXT, Role.EMPTY, Role.LABEL)
_INFERENCE_SAMPLES = 200_000
_MAX_METRICS = 10 * MAX_COLUMNS


def is_value_column(name: str) -> bool:
    return bool(_VALUE_COLUMN.fullmatch(normalize_name(name)))


def is_metric_name_column(name: str) -> bool:
    return bool(_NAME_COLUMN.fullmatch(normalize_name(name)))


def pivot_training_table(
    cursor: Cursor,
    source: Source,
    read_options: ReadOptions,
    column_options: ColumnOptions,
    listener: Listener,
    accepted_streams: set[Stream],
) -> tuple[Cursor, Pivot | None]:
    """Pivot the first training table if it is long. Reading the cursor fills `accepted_streams`."""
    table, is_explicit = cursor.table, bool(column_options.pivot)
    if (long := _infer_long_table(table, column_options, read_options, listener)) is None:
        return cursor, None
    samples, units = _read_earliest_samples(long, source, read_options)
    name_indices = list(range(len(long.pivot.columns)))
    if not is_explicit:
        if len(units) > _MAX_METRICS or not len(samples):
            return cursor, None
        row_indices = samples.assign_rows(samples.compute_median_step())[0]
        name_indices = _select_name_columns(long, samples, row_indices)
        # An expression's single series is pivoted too, so that the model records its labels.
        empty_names = [""] * len(samples.metrics.values)
        if not name_indices and not (
            _has_prometheus_labels(table) and _has_unique_cells(samples, row_indices, empty_names)
        ):
            return cursor, None

    columns = tuple(long.pivot.columns[index] for index in name_indices)
    renamed = samples.rename_metrics(_format_names(long, samples.metrics.values, name_indices))
    step = renamed.compute_median_step()
    metric_names = _format_names(long, units, name_indices)
    metrics = dict(sorted(zip(metric_names, units.values(), strict=True)))
    normalized_names = [normalize_name(name) for (name,) in renamed.metrics.values]
    if _has_unique_cells(renamed, renamed.assign_rows(step)[0], normalized_names):
        spellings = {normalize_name(name): name for name in metrics}
        metrics = {name: metrics[name] for name in spellings.values()}
    labels = _select_label_columns(long, samples, renamed, columns)
    used_names = {*labels, *columns, *long.copied_names, long.pivot.value}
    ignored = tuple(name for name in table.names if name not in used_names)
    pivot = replace(long.pivot, columns=columns, step=step, ignored_columns=ignored)
    label_columns = [table.names.index(name) for name in labels]
    long = replace(long, pivot=pivot, metric_units=metrics, label_columns=label_columns)
    if {*metrics.values()} != {pivot.unit}:  # Only now can each value be parsed in its unit.
        samples = _read_earliest_samples(long, source, read_options)[0]
        renamed = samples.rename_metrics(long.format_metric_names(samples.metrics.values))

    def report_pivot(row_count: int) -> None:
        hint = " Name columns with --by for a baseline each, or pass --pivot none."
        kinds = dict(zip(table.names, (t.kind for t in table.column_types), strict=True))
        if numeric := [name for name in ignored if kinds[name] == "number"]:
            hint = f" The numbers in {format_list(numeric)} are not modelled.{hint}"
        is_ambiguous = not is_explicit and (len(metrics) > 1 or numeric)
        if columns:
            listener.note(
                f"Pivoted {format_count(cursor.position.row_count, 'long row')} into "
                f"{format_count(row_count, 'wide row')} of {format_count(len(metrics), 'metric')}, "
                f"named by {format_list(columns)}.{hint if is_ambiguous else ''}"
            )

    handle_problems = BatchResult.raise_first_problem
    reader = PivotReader(long, listener, handle_problems, accepted_streams, report_pivot)
    return reader.create_wide_cursor(cursor, renamed), pivot


def _infer_long_table(
    table: Table, options: ColumnOptions, read_options: ReadOptions, listener: Listener
) -> LongTable | None:
    """Return a candidate in which, without --pivot, every possible key names the metrics."""
    names, requested = table.names, options.pivot
    value_like = [index for index, name in enumerate(names) if is_value_column(name)]
    if table.head.is_empty() or requested == ():
        return None
    if not (requested or value_like) and sum(t.kind == "number" for t in table.column_types) > 3:
        return None  # A long table without a `value` column has at most a time, a key and a value.
    roles = infer_roles(table)
    name_columns = select_columns(requested or (), names, table.name)
    by, ignored = _match_patterns(options.by, table), _match_patterns(options.ignore, table)
    label, label_rule = split_label_option(options.label or "", names)
    class_candidates = [*_match_patterns([label], table), infer_class_column(table)]
    times = _match_patterns(options.time, table) or infer_time_columns(table, roles)
    times = times or _match_patterns(["time"], table)
    if conflicts := [names[index] for index in name_columns if index in by]:
        raise Error(f"{format_list(conflicts)} cannot be in both --pivot and --by.")
    classes = next((index for index in class_candidates if index not in name_columns + by), None)
    copied = sorted(
        {i for i in (*times, *by, *ignored, classes) if i is not None} - {*name_columns}
    )
    unused = [index for index in range(len(names)) if index not in copied + name_columns]
    values = [index for index in unused if roles[index] == Role.FEATURE or index in value_like]
    if requested and len(matches := [index for index in values if index in value_like]) == 1:
        values = matches  # `itemid,clock,value,ns`
    if requested and not times:
        raise Error(f"--pivot needs times. Name their column in {table.name} with --time.")
    if requested and len(values) != 1:
        raise Error(
            f"--pivot needs one column of values, and {table.name} has "
            f"{format_list(names[i] for i in values) or 'none'}. Leave others out with --ignore."
        )
    if not times or not values:
        return None
    texts = [index for index in unused if roles[index] in _TEXT_ROLES and index not in value_like]
    texts = [
        i for i in texts if is_metric_name_column(names[i]) or not is_row_id(table, i, times[0])
    ]
    value = next((index for index in values if index in value_like), values[-1])
    if not requested:
        selected = _match_patterns((*options.features, *options.given), table)
        is_wide = {*values} & {*selected} or len({*values} & {*value_like}) > 1
        if is_wide or roles[value] == Role.TEXT:
            return None
        others = [index for index in values if index != value]
        if value in value_like:
            name_columns = _find_keys(table, times, by, texts, others)
        else:
            name_columns = [] if others else find_metric_key(table, times, by, texts, listener)
        is_one_series = not others and value in value_like and _has_prometheus_labels(table)
        if not (name_columns or is_one_series):
            return None
        texts = []
    unit = table.column_types[value].unit
    pivot = Pivot(tuple(names[i] for i in name_columns), names[value], 0.0, tuple(names), unit)
    columns = times, by, classes, copied
    return LongTable(table, pivot, *columns, read_options.time_format, {}, texts, label_rule)


def _find_keys(
    table: Table, times: list[int], by: list[int], texts: list[int], numbers: list[int]
) -> list[int]:
    """Return the columns that may name metrics; none if one of `numbers` is a measurement."""
    keys = sorted(texts + find_numeric_keys(table, times, by + texts, numbers))
    has_metric_key = keys != texts or any(is_metric_name_column(table.names[i]) for i in keys)
    others = (index for index in numbers if index not in keys)
    return keys if all(has_metric_key and is_attribute(table, i, by + keys) for i in others) else []


def _has_prometheus_labels(table: Table) -> bool:
    return is_prometheus_response(table) and len(table.names) > 2


def _match_patterns(patterns: Sequence[str], table: Table) -> list[int]:
    """Return the matching column indices. A pattern with no match may be for the wide table."""
    indices = []
    for pattern in patterns:
        with suppress(Error):
            indices += select_columns([pattern], table.names, table.name)
    return indices


def _select_label_columns(
    long: LongTable, samples: Samples, renamed: Samples, name_columns: Sequence[str]
) -> list[str]:
    """Return the text columns outside `name_columns` that are stable in each series and metric.

    `renamed` is `samples` with the final metric names. A column that changes often, or has two
    values at one time, describes a sample rather than a series.
    """
    candidates = {
        name: (samples.metrics.codes, [key[index] for key in samples.metrics.values])
        for index, name in enumerate(long.pivot.columns)
        if name not in name_columns
    }
    label_sets = list(map(unflatten_labels, samples.labels.values))
    for name in long.label_names:
        candidates[name] = samples.labels.codes, [labels.get(name, "") for labels in label_sets]
    if not candidates:
        return []
    pair_codes = renamed.series.codes * len(renamed.metrics.values) + renamed.metrics.codes
    order = np.lexsort((samples.timestamps, pair_codes))
    is_same_pair = np.diff(pair_codes[order]) == 0
    is_same_time = np.diff(samples.timestamps[order]) == 0

    def is_stable(column: EncodedColumn) -> bool:
        codes = EncodedKeys.from_columns([column], len(samples)).codes
        changes = is_same_pair & (np.diff(codes[order]) != 0)
        return bool(changes.sum() <= is_same_pair.sum() / 4) and not changes[is_same_time].any()

    return [name for name, column in candidates.items() if is_stable(column)]


def _read_earliest_samples(
    long: LongTable, source: Source, options: ReadOptions
) -> tuple[Samples, dict[Key, str]]:
    """Return the earliest samples, whatever the row order, and each numeric metric's unit."""
    parts, units, text_metrics, max_time = [], dict[Key, str](), set[Key](), np.inf

    def record_units(parsed: BatchResult[Any], _: object) -> None:
        batch, keys, column = parsed.batch, long.encode_metrics(parsed.batch), long.value_column
        has_mixed_values = any(problem.column_index == column for problem in batch.problems)
        for code, key in enumerate(keys.values):
            if key not in units and has_mixed_values and len(keys.values) <= MAX_COLUMNS:
                cells = batch.get_cells(np.flatnonzero(keys.codes == code)[:HEAD_ROWS])
                column_type = infer_column_types(cells[:, [column]], long.table.number_format)[0]
                units[key] = column_type.unit
                if column_type.kind == "text" and cells.height >= MIN_INFERENCE_ROWS:
                    text_metrics.add(key)
            units.setdefault(key, long.pivot.unit)

    with open_table(source, options) as table:
        cursor = Cursor(replace(table, names=long.table.names))
        for samples in long.read_samples(cursor, record_units):
            parts.append(samples.filter_rows(samples.timestamps <= max_time))
            if len(parts[-1]) and sum(map(len, parts)) > _INFERENCE_SAMPLES:
                merged = Samples.concatenate(parts)
                max_time = np.partition(merged.timestamps, _INFERENCE_SAMPLES)[_INFERENCE_SAMPLES]
                parts = [merged.filter_rows(merged.timestamps <= max_time)]
            if len(units) > _MAX_METRICS:
                break
    return Samples.concatenate(parts), {key: units[key] for key in units if key not in text_metrics}


def _format_names(long: LongTable, keys: Iterable[Key], indices: list[int]) -> list[str]:
    """Return the metric names of `keys` if only `indices` of `pivot.columns` are used."""
    pivot = replace(long.pivot, columns=tuple(long.pivot.columns[index] for index in indices))
    return replace(long, pivot=pivot).format_metric_names([key[i] for i in indices] for key in keys)


def _select_name_columns(long: LongTable, samples: Samples, row_indices: Ints) -> list[int]:
    """Return the fewest indices into `pivot.columns` that distinguish the samples of a row.

    That includes `metric` but not `unit`. The list is empty if the table is not long.
    """
    columns, keys = long.pivot.columns, samples.metrics.values
    selected = list(range(len(columns)))
    kinds = dict(zip(long.table.names, (t.kind for t in long.table.column_types), strict=True))
    ranks = [(is_metric_name_column(name), kinds[name] != "number") for name in columns]
    for candidate in sorted(selected, key=lambda i: (ranks[i], -i)):
        remaining = [index for index in selected if index != candidate]
        if _has_unique_cells(samples, row_indices, _format_names(long, keys, remaining)):
            selected = remaining
    if selected and not any(is_metric_name_column(columns[index]) for index in selected):
        renamed = samples.rename_metrics(_format_names(long, keys, selected))
        if not _has_dense_rows(renamed):
            return []
    is_required = [_REQUIRED_NAME_COLUMN.fullmatch(normalize_name(name)) for name in columns]
    return [index for index in range(len(columns)) if index in selected or is_required[index]]


def _has_unique_cells(samples: Samples, row_indices: Ints, metric_names: list[str]) -> bool:
    """Return whether no row would have a metric twice under `metric_names`."""
    metrics = samples.rename_metrics(metric_names).metrics
    return bool(np.diff(np.sort(row_indices * len(metrics.values) + metrics.codes)).all())


def _has_dense_rows(samples: Samples) -> bool:
    """Return whether metrics are sampled together, unlike the events in `time,customer,value`."""
    row_indices, is_duplicate = samples.assign_rows(samples.compute_median_step())
    series, metrics, row_indices = samples.series, samples.metrics, row_indices[~is_duplicate]
    pair_count = len(np.unique(series.codes * len(metrics.values) + metrics.codes))
    samples_per_row = len(row_indices) / len(np.unique(row_indices))
    return samples_per_row >= max(1.5, pair_count / len(series.values) / 2)
