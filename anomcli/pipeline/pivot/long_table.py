"""Locate the columns of a long table, parse its rows as samples, and build wide frames."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from anomcli.errors import quote_text
from anomcli.frozen import Frozen, field, replace
from anomcli.pipeline.cursor import Cursor, ProblemHandler
from anomcli.pipeline.grouping import EncodedKeys, build_spelling, create_time_parser
from anomcli.pipeline.pivot.expressions import is_prometheus_response
from anomcli.pipeline.pivot.row_assignment import compute_row_starts
from anomcli.pipeline.pivot.samples import Samples, flatten_labels
from anomcli.readers.columns.categories import ANOMALY, factorize_cells, parse_labels
from anomcli.readers.columns.label_rules import LabelRule
from anomcli.readers.columns.names import (
    deduplicate_names,
    locate_names,
    normalize_name,
    select_columns,
)
from anomcli.readers.columns.numbers import BadCells, parse_numbers
from anomcli.readers.columns.role_inference import (
    infer_label_column,
    infer_roles,
    infer_time_columns,
)
from anomcli.readers.columns.schema import Pivot, Schema
from anomcli.readers.columns.times import TimeParser, join_time_columns
from anomcli.readers.table import MIN_INFERENCE_ROWS, Batch, ColumnRequest, Table
from anomcli.stats.arrays import Bools, Floats, Ints


class LongTable(Frozen):
    """A long table and the indices of its columns."""

    table: Table
    pivot: Pivot
    time_columns: list[int]
    by_columns: list[int]
    class_column: int | None  # of normal/anomaly labels, as opposed to a series' labels
    copied_columns: list[int]  # those above, and any others that are copied to the wide table
    time_format: str | None  # tried first
    metric_units: Mapping[str, str] = field(default_factory=dict)  # the other wide columns
    label_columns: Sequence[int] = ()  # they identify a series, but are not in a metric's name
    class_rule: LabelRule | None = None  # for the values of `class_column`

    @property
    def copied_names(self) -> list[str]:
        return [self.table.names[index] for index in self.copied_columns]

    @property
    def label_names(self) -> list[str]:
        return [self.table.names[index] for index in self.label_columns]

    @cached_property
    def value_column(self) -> int:
        return _locate_columns([self.pivot.value], self.table)[0]

    @cached_property
    def _time_parser(self) -> TimeParser:
        return create_time_parser(self.table, self.time_columns, None, self.time_format)

    @cached_property
    def _metric_spelling(self) -> Mapping[str, str]:
        return build_spelling(sorted(self.metric_units))

    def read_samples(self, cursor: Cursor, handle_problems: ProblemHandler) -> Iterator[Samples]:
        request = ColumnRequest({self.value_column: self.pivot.unit})
        for parsed in cursor.map_batches(request, self._parse_samples):
            samples, problems = parsed.result
            handle_problems(parsed, problems)
            yield samples

    def read_head_samples(self) -> Samples:
        head = self.table.head
        values = parse_numbers(
            head, {self.value_column: self.pivot.unit}, self.table.number_format
        )[0]
        return self._parse_samples(Batch(values, head.to_series, lambda _: head))[0]

    def encode_metrics(self, batch: Batch) -> EncodedKeys:
        return _encode_keys(batch, _locate_columns(self.pivot.columns, self.table))

    def _parse_samples(self, batch: Batch) -> tuple[Samples, list[BadCells]]:
        series, metrics = _encode_keys(batch, self.by_columns), self.encode_metrics(batch)
        values, problems = self._parse_values(batch, metrics)
        time_cells = join_time_columns([batch.get_column(index) for index in self.time_columns])
        timestamps = self._parse_timestamps(time_cells.cast(pl.String).fill_null(""))
        columns = map(batch.get_column, self.copied_columns)
        cells = pl.DataFrame([column.alias(str(index)) for index, column in enumerate(columns)])
        labels, names = _encode_keys(batch, self.label_columns), self.label_names
        label_keys = [flatten_labels(zip(names, key, strict=True)) for key in labels.values]
        labels, is_scored = EncodedKeys(label_keys, labels.codes), np.zeros(len(batch), bool)
        samples = Samples(series, metrics, labels, timestamps, values, cells, is_scored)
        if not (is_untimed := np.isnan(timestamps)).any():
            return samples, problems

        def format_message(index: int) -> str:
            cell = quote_text(str(time_cells[int(dropped_rows[index])] or ""))
            return f"{cell} is not a time like the others, so the value has no row. Correct it."

        if len(dropped_rows := np.flatnonzero(is_untimed & ~np.isnan(values))):
            problems.append(BadCells(dropped_rows, self.time_columns[0], format_message))
        return samples.filter_rows(~is_untimed), problems

    def _parse_values(self, batch: Batch, metrics: EncodedKeys) -> tuple[Floats, list[BadCells]]:
        """Parse each value in its metric's unit, as one column may hold `30%` and `41 ms`."""
        values, column = batch.values[:, 0], self.value_column
        problems = [problem for problem in batch.problems if problem.column_index != column]
        has_one_unit = {*self.metric_units.values()} <= {self.pivot.unit}
        if has_one_unit and len(problems) == len(batch.problems):
            return values, problems
        names = map(self._get_canonical_name, self.format_metric_names(metrics.values))
        units = [self.metric_units.get(name) for name in names]
        cells, values = batch.get_cells(None), values.copy()
        for unit in {unit for unit in units if unit is not None}:
            rows = np.flatnonzero(np.array([other == unit for other in units])[metrics.codes])
            numbers, bad_cells = parse_numbers(
                cells[rows], {column: unit}, self.table.number_format
            )
            values[rows] = numbers[:, 0]
            problems += [replace(bad, row_indices=rows[bad.row_indices]) for bad in bad_cells]
        return values, problems

    def _parse_timestamps(self, cells: pl.Series) -> Floats:
        """Parse each distinct time once, as many samples share it."""
        runs = cells.rle().struct
        unique_cells = runs.field("value").unique()
        codes = runs.field("value").cast(pl.Enum(unique_cells)).to_physical().to_numpy()
        times = self._time_parser.parse_times(unique_cells)
        timestamps = times.timestamps if self._time_parser.is_sortable else times.local
        return timestamps[codes].repeat(runs.field("len").to_numpy())

    def format_metric_names(self, keys: Iterable[Sequence[str]]) -> list[str]:
        """Join each key, the cells in `pivot.columns`, into a name such as `cpu.0.idle`."""
        names = (".".join(filter(None, key)) or self.pivot.value for key in keys)
        reserved = self.pivot.names if self.pivot.columns else ()
        return [deduplicate_names([name], reserved)[0] for name in names]

    def _get_canonical_name(self, name: str) -> str:
        spelling = self._metric_spelling
        return spelling.get(name) or spelling.get(normalize_name(name), name)

    def select_known_metrics(
        self, samples: Samples, names: Iterable[str] | None = None
    ) -> tuple[Samples, list[str]]:
        """Return the samples in `metric_units`, under those names, and the unknown names.

        `names` has an entry for each metric code. By default it is built from the metrics' keys.
        """
        names = self.format_metric_names(samples.metrics.values) if names is None else names
        samples = samples.rename_metrics(list(map(self._get_canonical_name, names)))
        is_known = np.array([name in self.metric_units for (name,) in samples.metrics.values], bool)
        unknown = [name for (name,) in samples.metrics.values if name not in self.metric_units]
        return samples.filter_rows(is_known[samples.metrics.codes]) if unknown else samples, unknown

    def build_wide_frame(self, samples: Samples, row_indices: Ints, mask: Bools) -> pl.DataFrame:
        """Return the rows of the samples in `mask`, by time: copied columns, then metrics."""
        starts = compute_row_starts(row_indices, samples.timestamps)
        earliest = np.flatnonzero(samples.timestamps == starts[row_indices])
        first_samples = np.full(len(starts), len(samples))
        np.minimum.at(first_samples, row_indices[earliest], earliest)
        rows = np.flatnonzero(np.bincount(row_indices[mask]))
        rows = rows[np.lexsort((first_samples[rows], starts[rows]))]
        frame = samples.cells[first_samples[rows]]
        if self.class_column is not None:  # A row is an anomaly if any of its samples is.
            classes = samples.cells.to_series(self.copied_columns.index(self.class_column))
            labels, _ = parse_labels(
                classes, 0, rule=self.class_rule, na=self.table.number_format.na
            )
            anomalies = np.flatnonzero(labels == ANOMALY)
            first_samples[row_indices[anomalies]] = anomalies
            frame = frame.with_columns(classes.gather(first_samples[rows]))
        names = (name for (name,) in samples.metrics.values)
        columns = np.array(locate_names(names, [*self.metric_units]), int)[samples.metrics.codes]
        x = np.full((len(self.metric_units), len(starts)), np.nan)
        x[columns, row_indices] = np.where(samples.is_scored, np.nan, samples.values)
        numbered = enumerate(x[:, rows], frame.width)
        return frame.hstack([pl.Series(str(i), values, nan_to_null=True) for i, values in numbered])


def match_long_table(schema: Schema, table: Table, time_format: str | None) -> LongTable | None:
    """Locate the columns of `schema.pivot` in `table`. Return None if it needs no pivoting."""
    if (pivot := schema.pivot) is None:
        return None
    if not table.has_names and len(table.names) == len(pivot.names):
        table = replace(table, names=list(pivot.names), unnamed_indices=frozenset())
    names = table.names
    value_column, *name_columns = locate_names([pivot.value, *pivot.columns], names)
    if name_columns:
        is_long = set(name_columns) != {None} and None in locate_names(schema.feature_names, names)
    else:
        is_long = is_prometheus_response(table)
    if value_column is None or not is_long:
        return None
    time_columns = _locate_columns(schema.time, table)
    if len(time_columns) < len(schema.time):
        inferred = infer_time_columns(table, infer_roles(table))
        time_columns = inferred or select_columns(schema.time, names, table.name)
    by_columns = _locate_columns(schema.by[schema.by_file :], table)
    classes = locate_names([schema.label], names)[0] if schema.label else infer_class_column(table)
    classes = None if classes in (value_column, *name_columns) else classes
    long_names = {*pivot.names} - {pivot.value}
    copied = _locate_columns([c.name for c in schema.columns if c.name in long_names], table)
    copied = sorted({index for index in (*time_columns, *copied, classes) if index is not None})
    units = {column.name: column.unit for column in schema.columns if column.name not in long_names}
    used = {value_column, *name_columns, *copied, *locate_names(pivot.ignored_columns, names)}
    labels = [index for index in range(len(names)) if index not in used]
    if pivot.label_sets is None:  # In an older model, only the dtype distinguishes label columns.
        labels = [index for index in labels if table.head.dtypes[index] == pl.Categorical]
    else:
        trained = locate_names(pivot.names, names)
        labels = [i for i in labels if i in trained or not is_row_id(table, i, time_columns[0])]
    columns = time_columns, by_columns, classes, copied
    return LongTable(table, pivot, *columns, time_format, units, labels, schema.label_rule)


def infer_class_column(table: Table) -> int | None:
    """Return the normal/anomaly column. A `Label` column of `cpu` and `load` is not one."""
    if (index := infer_label_column(table)) is None:
        return None
    problems = parse_labels(table.head.to_series(index), index)[1]
    return None if any(len(bad.row_indices) == table.head.height for bad in problems) else index


def is_row_id(table: Table, column: int, time_column: int) -> bool:
    """Return whether `column` identifies each row, as `request_id` does, and not its series."""
    cells, times = table.head.to_series(column), table.head.to_series(time_column)
    return cells.n_unique() > max(len(cells) / 2, MIN_INFERENCE_ROWS) and times.n_unique() > 3


def _locate_columns(names: Sequence[str], table: Table) -> list[int]:
    return [index for index in locate_names(names, table.names) if index is not None]


def _encode_keys(batch: Batch, column_indices: Sequence[int]) -> EncodedKeys:
    columns = [factorize_cells(batch.get_column(index)) for index in column_indices]
    return EncodedKeys.from_columns(columns, len(batch))
