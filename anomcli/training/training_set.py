"""Read training rows into the statistics from which a model is estimated."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct

from anomcli.errors import Error, format_count, format_list
from anomcli.frozen import Frozen, replace
from anomcli.limits import MAX_FEATURES, MAX_GROUPS, MAX_MODEL_NUMBERS, MAX_VALUE
from anomcli.model.series_arrays import Key
from anomcli.pipeline.cursor import BatchResult
from anomcli.pipeline.feature_batch import FeatureBatch, MappedInput
from anomcli.pipeline.reading import Pipeline
from anomcli.pipeline.validation_checks import attach_labels
from anomcli.readers.columns.categories import ANOMALY
from anomcli.readers.columns.numbers import BadCells
from anomcli.readers.columns.schema import Role, Schema
from anomcli.stats.accumulation import BatchMoments, StatisticsAccumulator
from anomcli.stats.arrays import Bools, Floats, Ints
from anomcli.stats.estimate import TrainingStatistics


class TrainingSet(Frozen):
    schema: Schema  # with every role decided
    feature_indices: Ints  # of its features, among the columns that were read as numbers
    statistics: TrainingStatistics
    group_keys: list[Key]  # of the groups in `statistics`
    anomaly_count: int  # labelled rows that were excluded
    empty_cell_counts: tuple[int, ...]  # for each feature


class _UndecidedColumn(Struct):
    """Counts for a column that was empty, sequential or only partly numeric in the first rows."""

    suspected_role: Role
    number_count: int = 0
    non_integer_count: int = 0
    increment_count: int = 0  # of values that exceed the previous one by exactly 1
    bad_cell_count: int = 0
    first_problem: str | None = None

    def add_values(self, values: Floats) -> None:
        values = values[np.isfinite(values)]
        self.number_count += len(values)
        self.non_integer_count += int(np.count_nonzero(values != np.floor(values)))
        self.increment_count += int(np.count_nonzero(np.diff(values) == 1))

    def infer_role(self) -> Role:
        if not self.number_count and not self.bad_cell_count:
            return Role.EMPTY
        if self.bad_cell_count > self.number_count:
            return Role.TEXT
        is_sequential = not self.non_integer_count and 2 * self.increment_count > self.number_count
        if self.suspected_role == Role.INDEX and is_sequential:
            return Role.INDEX
        if self.first_problem:
            raise Error(self.first_problem)
        return Role.FEATURE


class TrainingReader:
    """Makes one pass over the training rows. `get_values` extracts the values (n, d) to fit."""

    def __init__(
        self,
        pipeline: Pipeline,
        suspected_roles: Mapping[str, Role] | None = None,
        get_values: Callable[[FeatureBatch], Floats] = lambda batch: batch.x,
    ) -> None:
        names = pipeline.schema.feature_names
        if len(names) > MAX_FEATURES:
            raise Error(
                f"there are {len(names):,} numeric columns; the limit is {MAX_FEATURES:,} "
                "features. Choose some with --features, or transpose a table that is on its side."
            )
        pipeline = replace(pipeline, handle_problems=self._check_cells, progress_label="Reading")
        self._pipeline, self._schema, self._get_values = pipeline, pipeline.schema, get_values
        roles = (suspected_roles or {}).items()
        self._undecided = {names.index(name): _UndecidedColumn(role) for name, role in roles}
        self._accumulator = StatisticsAccumulator(len(names))
        self._group_indices: dict[Key, int] = {}
        self._anomaly_count = 0
        self._input_names: list[str] = []

    def read(
        self,
        inputs: Iterable[MappedInput],
        sort: bool,
        on_batch: Callable[[FeatureBatch], object] = len,
    ) -> TrainingSet:
        """Call `on_batch` with each batch, in order. With `sort`, that is time order."""
        inputs, indices = map(self._start_input, inputs), self._group_indices
        results = self._pipeline.map_concatenated_batches(inputs, self._summarize_batch, sort)
        for batch, (moments, keys, anomaly_count) in results:
            on_batch(batch)
            self._anomaly_count += anomaly_count
            if len(moments.x):
                groups = np.array([indices.setdefault(key, len(indices)) for key in keys])
                self._check_group_count(len(indices))
                self._accumulator.add_batch(moments, groups)
        return self._build_training_set()

    def _start_input(self, source: MappedInput) -> MappedInput:
        self._input_names.append(source.table.name)
        if source.table.label_mismatch:
            self._pipeline.listener.note(f"The labels were not used: {source.table.label_mismatch}")
        label_column = source.column_mapping.find_label_column() if self._schema.label else None
        source = attach_labels(source, label_column, None)
        return replace(source, expected_labels=self._schema.label_values)

    def _check_cells(self, result: BatchResult[Any], problems: list[BadCells]) -> None:
        """Raise for any bad cell, unless its column is undecided and so may be text."""
        batch = result.result[0] if isinstance(result.result, tuple) else None
        if not isinstance(batch, FeatureBatch):  # A long table, before its pivot.
            result.raise_first_problem(problems)
            return
        column_indices = list(batch.input.column_mapping.request.units)
        problems = problems + _find_oversized_cells(batch, column_indices)
        undecided = {column_indices[index]: column for index, column in self._undecided.items()}
        result.raise_first_problem([bad for bad in problems if bad.column_index not in undecided])
        for problem in problems:
            assert problem.column_index is not None
            column = undecided[problem.column_index]
            column.bad_cell_count += len(problem.row_indices)
            column.first_problem = column.first_problem or result.describe_problem(problem)
        for index, column in self._undecided.items():
            column.add_values(batch.x[:, index])

    def _summarize_batch(self, batch: FeatureBatch) -> tuple[BatchMoments, list[Key], int]:
        """Return the moments, their group keys and the anomaly count. Runs on a worker thread."""
        x, groups, is_used = self._get_values(batch), batch.groups, _find_normal_rows(batch)
        self._check_group_count(len(groups.values))
        anomaly_count = len(x) - int(is_used.sum())
        if not _is_within_limits(x):
            is_used &= ~(np.isnan(x).all(axis=1) | (np.abs(x) >= MAX_VALUE).any(axis=1))
        if not is_used.all():
            x, groups = x[is_used], groups.take_rows(np.flatnonzero(is_used))
        moments = BatchMoments.from_rows(x, groups.codes, len(groups.values))
        return moments, groups.values, anomaly_count

    def _build_training_set(self) -> TrainingSet:
        accumulator, names = self._accumulator, self._schema.feature_names
        self._check_row_count(accumulator.row_count)
        value_counts = accumulator.row_count - accumulator.missing_counts
        roles = {names[index]: column.infer_role() for index, column in self._undecided.items()}
        roles |= {names[index]: Role.EMPTY for index in np.flatnonzero(value_counts == 0)}
        schema = self._schema.with_roles(roles)
        require_features(schema, format_list(self._input_names))
        indices = np.flatnonzero([roles.get(name, Role.FEATURE) == Role.FEATURE for name in names])
        statistics = accumulator.compute_statistics(indices)
        self._check_row_count(row_count := round(statistics.moments.counts.sum()))
        keys, empty_counts = list(self._group_indices), (row_count - value_counts[indices]).tolist()
        return TrainingSet(
            schema, indices, statistics, keys, self._anomaly_count, tuple(empty_counts)
        )

    def _check_group_count(self, group_count: int) -> None:
        d = len(self._accumulator.missing_counts)
        if group_count > (limit := min(MAX_GROUPS, MAX_MODEL_NUMBERS // d**2)):
            raise Error(
                f"--by makes more than {limit:,} groups, the limit with "
                f"{format_count(d, 'feature')}. Group by a column with fewer values."
            )

    def _check_row_count(self, row_count: int) -> None:
        if row_count < 2:
            rows = format_count(row_count, "normal row" if self._anomaly_count else "row")
            is_wide = row_count == 1 and not self._schema.named and len(self._schema.columns) > 2
            raise Error(
                f"{format_list(self._input_names)} has {rows} of numbers; fit needs at least 2."
                + " If each column is an observation, transpose it." * is_wide
            )


def require_features(schema: Schema, source_name: str) -> None:
    if not schema.feature_names:
        columns = format_list(f"{column.name} ({column.role})" for column in schema.columns)
        raise Error(
            f"{source_name} has no numeric column to model. Its columns are: {columns}. "
            "Check --delimiter, or name the columns with --features."
        )


def _find_oversized_cells(batch: FeatureBatch, column_indices: list[int]) -> list[BadCells]:
    """`column_indices` gives each feature's column in the input."""
    if _is_within_limits(x := batch.x):
        return []
    mask = (np.abs(x) >= MAX_VALUE) & _find_normal_rows(batch)[:, None]
    problems = []
    for index in np.flatnonzero(mask.any(axis=0)):
        rows = np.flatnonzero(mask[:, index])
        describe = partial(_describe_oversized, x[rows, index])
        problems.append(BadCells(rows, column_indices[index], describe))
    return problems


def _describe_oversized(values: Floats, index: int) -> str:
    value = f"{values[index]:g}"
    return f"{value} is too large to fit on. Correct it, or pass --na {value} if it means 'empty'."


def _find_normal_rows(batch: FeatureBatch) -> Bools:
    return np.ones(len(batch), dtype=bool) if batch.labels is None else batch.labels != ANOMALY


def _is_within_limits(x: Floats) -> bool:
    """Return whether no cell is NaN or reaches ±MAX_VALUE."""
    return bool(-MAX_VALUE < x.min(initial=0) <= x.max(initial=0) < MAX_VALUE)
