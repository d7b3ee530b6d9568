"""The read loop: parse in parallel, run the stateful stages in order, and process in parallel."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, Literal, Self

import numpy as np

from anomcli.errors import Error, format_list
from anomcli.frozen import Frozen, field, replace
from anomcli.listener import NULL_LISTENER, Listener
from anomcli.model.fitted import FittedModel
from anomcli.parallel import run_in_order
from anomcli.pipeline.column_mapping import ColumnMapping, match_columns
from anomcli.pipeline.cursor import BatchResult, Cursor, ProblemHandler
from anomcli.pipeline.feature_batch import FeatureBatch, MappedInput
from anomcli.pipeline.file_keys import list_path_suffixes
from anomcli.pipeline.grouping import (
    CanonicalSpellings,
    RowGrouper,
    build_spellings,
    create_time_parser,
    require_date_order,
)
from anomcli.pipeline.pivot.labels import Stream
from anomcli.pipeline.pivot.long_table import match_long_table
from anomcli.pipeline.pivot.wide_table import PendingSamples, PivotReader
from anomcli.pipeline.series_state import SeriesStateStage
from anomcli.pipeline.time_order import (
    clear_misdated_times,
    compute_max_lead,
    is_in_time_order,
    sort_by_time,
)
from anomcli.readers.columns.categories import factorize_cells, parse_labels
from anomcli.readers.columns.label_rules import matches_label, normalize_label
from anomcli.readers.columns.schema import Schema
from anomcli.readers.formats.convention import TRAINING_VARIABLES
from anomcli.readers.opening import open_table
from anomcli.readers.options import ReadOptions, Source
from anomcli.readers.table import Batch, ColumnRequest

_MAX_CELL_WARNINGS = 3
_MAX_BUFFERED_BYTES = 8 << 20
"""A text file below this size is faster to buffer than to read twice."""


class Pipeline(Frozen):
    """Converts the inputs of one run to feature batches."""

    schema: Schema
    get_read_options: Callable[[Source], ReadOptions]
    listener: Listener
    handle_problems: ProblemHandler = BatchResult.raise_first_problem
    progress_label: str = "Scoring"
    training_time_format: str | None = None
    spellings: CanonicalSpellings = ()
    # "read" parses times. "series" also sorts by time within each series, and "all" across them.
    time_mode: Literal[None, "read", "series", "all"] = None
    assumes_time_order: bool = False  # the caller checks the order, so only logs are sorted
    max_lead_seconds: float | None = None  # if set, the times of misdated rows are cleared
    requires_valid_times: bool = False  # whether an unparsable time is a problem
    # Each batch is split, then passes through the stateful stages in input order.
    split_batch: Callable[[FeatureBatch], Iterable[FeatureBatch]] = lambda batch: [batch]
    stages: tuple[Callable[[FeatureBatch], FeatureBatch], ...] = ()
    request: ColumnRequest = field(default_factory=lambda: ColumnRequest({}))  # units are replaced
    pending_samples: dict[str, PendingSamples] | None = None
    accepted_streams: set[Stream] | None = None  # collects the label sets of long tables

    @classmethod
    def from_model(
        cls,
        model: FittedModel,
        read_options: Mapping[str, Any],
        listener: Listener,
        state_stage: SeriesStateStage | None = None,
    ) -> Self:
        """Create a scoring pipeline. `state_stage` defaults to the state saved in `model`."""
        pipeline = cls(
            model.schema,
            partial(model.build_read_options, read_options),
            listener,
            training_time_format=model.training.read_options.time_format,
            spellings=build_spellings(model.groups, len(model.schema.by)),
            time_mode="series" if model.is_stateful else None,
            max_lead_seconds=compute_max_lead(model.training.step),
            requires_valid_times=model.is_stateful and model.is_timed,
        )
        if not model.is_stateful:
            return pipeline
        stage = state_stage or SeriesStateStage.from_model(model)
        return replace(pipeline, stages=(stage.process_batch,), split_batch=stage.split_batch)

    @contextmanager
    def open_input(
        self, source: Source, variable_names: tuple[str, ...] = TRAINING_VARIABLES
    ) -> Iterator[MappedInput]:
        with open_table(source, self.get_read_options(source), variable_names) as table:
            yield self.attach_cursor(source, Cursor(table))

    def attach_cursor(self, source: Source, cursor: Cursor, is_log: bool = False) -> MappedInput:
        """Map the model's columns to an open table, after pivoting it if it is long."""
        table = cursor.table
        for warning in table.warnings:
            self.listener.warning(warning)
        time_format = self.get_read_options(source).time_format
        if long := match_long_table(self.schema, table, time_format or self.training_time_format):
            key = source.to_absolute().path
            if not (is_log or self.schema.by_file or key in (self.pending_samples or {})):
                key = "-"  # Successive exports share their streams' history, whatever their paths.
            reader = PivotReader(long, self.listener, self.handle_problems, self.accepted_streams)
            head = long.read_head_samples()
            cursor = reader.create_wide_cursor(cursor, head, self.pending_samples, key, is_log)
        mapping = match_columns(self.schema, cursor.table)
        mapping.require_columns(tuple(self.schema.category_names), "the model")
        grouper = self._create_grouper(source, mapping, time_format)
        return MappedInput(
            source, cursor, mapping, grouper, None, is_log, table.is_live, is_sorted=bool(long)
        )

    def _create_grouper(
        self, source: Source, mapping: ColumnMapping, time_format: str | None
    ) -> RowGrouper:
        schema, table, time_parts = self.schema, mapping.table, self.schema.time_parts
        by_columns = mapping.require_columns(schema.by[schema.by_file :], "the model's --by")
        time_columns = mapping.find_time_columns() if self.time_mode or time_parts else []
        parser = None
        if time_columns:
            try:
                formats = time_format, self.training_time_format
                parser = create_time_parser(table, time_columns, *formats, time_parts)
            except Error:
                if self.requires_valid_times or time_parts:
                    raise
        elif time_parts:
            mapping.require_columns(schema.time, "the model's --by")
        if parser and self.requires_valid_times:
            require_date_order(parser, table.name)
        file_key = (source.file_key or list_path_suffixes(source)[0]) if schema.by_file else None
        return RowGrouper(schema, file_key, by_columns, self.spellings, time_columns, parser)

    def map_batches[T](
        self, source: MappedInput, process: Callable[[FeatureBatch], T]
    ) -> Iterator[tuple[FeatureBatch, T]]:
        """Yield each batch with the result of `process`, which runs on a worker thread."""
        return self.map_concatenated_batches([source], process, sort=self._needs_sorting(source))

    def map_concatenated_batches[T](
        self, inputs: Iterable[MappedInput], process: Callable[[FeatureBatch], T], sort: bool
    ) -> Iterator[tuple[FeatureBatch, T]]:
        """Like `map_batches`, with `inputs` as one table. `sort` buffers all of their rows."""

        def run_job(batch: FeatureBatch) -> tuple[FeatureBatch, T | None]:
            return batch, process(batch)

        results: Iterator[tuple[FeatureBatch, T | None]]
        batches: Iterator[FeatureBatch]
        if not self.stages and not sort:
            # With no ordered stage, a batch is processed while it is still in the CPU cache.
            results = (pair for source in inputs for pair in self._parse_batches(source, process))
        else:
            batches = (batch for source in inputs for batch, _ in self._parse_batches(source, len))
            batches = sort_by_time(batches, self.time_mode == "all") if sort else batches
            batches = (part for batch in batches for part in self.split_batch(batch))
            for stage in self.stages:
                batches = map(stage, filter(None, batches))
            results = run_in_order(partial(run_job, batch) for batch in filter(None, batches))
        for batch, result in results:
            if result is not None:
                yield batch, result
            label = f"{self.progress_label} {batch.input.table.name}"
            self.listener.progress(label, batch.input.cursor.get_progress())

    def _parse_batches[T](
        self, source: MappedInput, process: Callable[[FeatureBatch], T]
    ) -> Iterator[tuple[FeatureBatch, T | None]]:
        """Yield numbered batches with their results, and report their problems and warnings."""

        def run_job(raw: Batch) -> tuple[FeatureBatch, T | None]:
            batch = self._build_batch(source, raw)
            return batch, process(batch) if len(batch) else None

        warning_count, units = 0, source.column_mapping.request.units
        request = replace(self.request, units=units, is_stateful=bool(self.stages))
        unmatched_labels = source.expected_labels
        for parsed in source.cursor.map_batches(request, run_job):
            batch, result = parsed.result
            unmatched_labels = _find_unmatched_labels(batch, unmatched_labels)
            parsed = replace(parsed, table=source.table)
            self.handle_problems(parsed, batch.problems)
            cells = ((bad, i) for bad in parsed.batch.warnings for i in range(len(bad.row_indices)))
            for cell in islice(cells, _MAX_CELL_WARNINGS - warning_count):
                self.listener.warning(parsed.describe_problem(*cell))
                warning_count += 1
            row_numbers = np.arange(1, len(batch) + 1) + parsed.start.row_count
            yield replace(batch, row_numbers=row_numbers), result
        if unmatched_labels and source.label_column is not None:
            name, values = source.table.names[source.label_column], format_list(unmatched_labels)
            self.listener.warning(f"{source.table.name}, column {name}: no label matches {values}.")
        for note in source.cursor.build_notes():
            self.listener.note(note)

    def _build_batch(self, source: MappedInput, raw: Batch) -> FeatureBatch:
        series, groups, times = source.grouper.group_rows(raw)
        problems, labels, max_lead = list(raw.problems), None, self.max_lead_seconds
        if times and (self.requires_valid_times or self.schema.time_parts):
            problems += source.grouper.find_invalid_times(raw, times)
        if (column := source.label_column) is not None:
            hint = f"If it is no label, pass --ignore {source.table.names[column]} to fit."
            cells, na = raw.get_column(column), source.table.number_format.na
            labels, label_problems = parse_labels(cells, column, hint, source.label_rule, na)
            problems += label_problems
        categories = {}
        for name in self.schema.category_names:
            codes, values = factorize_cells(
                raw.get_column(source.column_mapping.column_indices[name])
            )
            categories[name] = np.array(values, object)[codes]
        batch = FeatureBatch(
            source, raw, raw.values, series, groups, times, labels, problems, categories=categories
        )
        return clear_misdated_times(batch, max_lead) if max_lead else batch

    def _needs_sorting(self, source: MappedInput) -> bool:
        """A large file is scanned first, so that a sorted one is never buffered."""
        if self.time_mode not in ("series", "all") or not source.has_timestamps or source.is_sorted:
            return False
        if source.is_log or source.is_live or self.assumes_time_order:
            return source.is_log  # A live pipe's rows are scored in arrival order.
        is_small = source.table.reader and 0 < (source.table.size or 0) < _MAX_BUFFERED_BYTES
        if is_small or not source.source.can_be_reread:
            return True
        silent = replace(
            self, listener=NULL_LISTENER, handle_problems=lambda *_: None, pending_samples=None
        )
        with silent.open_input(source.source) as reopened:
            batches = (batch for batch, _ in silent._parse_batches(reopened, len))
            return not is_in_time_order(batches, self.time_mode == "all")


def _find_unmatched_labels(batch: FeatureBatch, patterns: tuple[str, ...]) -> tuple[str, ...]:
    """Return the `patterns` that match no cell of the label column of `batch`."""
    if not patterns or (column := batch.input.label_column) is None:
        return ()
    tokens = list(map(normalize_label, factorize_cells(batch.raw.get_column(column))[1]))
    return tuple(p for p in patterns if not any(matches_label(token, p) for token in tokens))
