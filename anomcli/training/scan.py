"""Determine the roles of the training columns, and gather the statistics of the features.

One pass is enough, unless it shows that the rows must be sorted or that a column is a counter.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, compress

from anomcli.config import ModelConfig
from anomcli.errors import Error, format_list
from anomcli.frozen import Frozen, replace
from anomcli.limits import MAX_ADAPTIVE_FEATURES, MAX_SORTED_CELLS
from anomcli.listener import Listener
from anomcli.model.detectors import get_detector_class
from anomcli.model.series_arrays import SeriesArrays
from anomcli.pipeline.cursor import Cursor
from anomcli.pipeline.feature_batch import FeatureBatch, MappedInput
from anomcli.pipeline.inputs import iter_inputs
from anomcli.pipeline.pivot.detection import pivot_training_table
from anomcli.pipeline.pivot.labels import Stream, group_label_sets
from anomcli.pipeline.reading import Pipeline
from anomcli.pipeline.series_state import SeriesStateStage
from anomcli.readers.columns.names import locate_names, normalize_name, select_columns
from anomcli.readers.columns.roles import apply_column_names, assign_roles
from anomcli.readers.columns.schema import FILE_COLUMN, ColumnOptions, LabelSet, Role, Schema
from anomcli.readers.columns.times import check_zone
from anomcli.readers.opening import open_table
from anomcli.readers.options import ReadOptions, Source
from anomcli.readers.table import ColumnRequest, Table
from anomcli.training.diagnostic_sample import DiagnosticSample, DiagnosticSampler
from anomcli.training.series_statistics import SeriesStatistics
from anomcli.training.training_set import TrainingReader, TrainingSet, require_features


class ScanResult(Frozen):
    training_set: TrainingSet
    series_statistics: SeriesArrays
    median_step: float | None  # in seconds
    counter_state: SeriesArrays  # after the last training row
    diagnostic_sample: DiagnosticSample
    has_validation: bool
    label_sets: tuple[LabelSet, ...]  # of a long table
    pipeline: Pipeline  # for reading the rows again
    needs_sorting: bool


def scan_training_data(
    sources: Sequence[Source],
    read_options: ReadOptions,
    options: ColumnOptions,
    config: ModelConfig,
    listener: Listener,
) -> ScanResult:
    streams, is_stateful = set[Stream](), get_detector_class(config).is_stateful
    with open_table(sources[0], read_options) as table:
        cursor = Cursor(apply_column_names(table, options.names))
        cursor, pivot = pivot_training_table(
            cursor, sources[0], read_options, options, listener, streams
        )
        schema, suspected_roles = _infer_schema(cursor.table, options, config)
        pipeline = Pipeline(
            replace(schema, pivot=pivot),
            lambda _: read_options,
            listener,
            time_mode="read" if schema.time else None,
            requires_valid_times=is_stateful or bool(options.counters),
            request=ColumnRequest({}, needs_all_columns=not options.features),
            accepted_streams=streams,
        )
        first = pipeline.attach_cursor(sources[0], cursor)
        formats = first.grouper.time_parser.formats if first.grouper.time_parser else ()
        pipeline = replace(pipeline, training_time_format=formats[0] if len(formats) == 1 else None)
        inputs = chain([first], iter_inputs(pipeline, sources[1:]))
        data, series, sample = _run_pass(pipeline, inputs, False, suspected_roles)
    # Later passes report only progress, as their notes and warnings would be duplicates.
    pipeline = replace(pipeline, schema=data.schema, listener=Listener(listener.progress))
    # A stateless model's μ and Σ do not depend on row order, so a large input may stay unsorted.
    cell_count = (data.statistics.moments.counts.sum() + data.anomaly_count) * len(schema.columns)
    sort = not series.is_in_time_order and (is_stateful or bool(cell_count < MAX_SORTED_CELLS / 4))
    if sort:
        data, series, _ = _run_pass(pipeline, iter_inputs(pipeline, sources), sort)
    elif not series.is_in_time_order:
        listener.note("The rows are not in time order. Sort them, if counters or --alerts matter.")
    schema, step = _apply_feature_options(data, series, options), series.compute_median_step()
    while True:
        pipeline = replace(pipeline, schema=schema)
        stage = SeriesStateStage(schema, bool(step), is_training=True, step=step)
        if not schema.counter_indices:
            break
        rate_pipeline = replace(pipeline, stages=(stage.process_batch,))
        rate_pass = _run_pass(rate_pipeline, iter_inputs(pipeline, sources), sort)
        present = rate_pass[0].schema.feature_names
        if not (lost := [name for name in schema.feature_names if name not in present]):
            data, series, sample = rate_pass
            break
        if options.counters is not None:
            raise Error(f"{format_list(lost)} gives no rate. Pass --counters none.")
        # A detected counter with no rate, such as one with two distant readings, keeps its level.
        schema = schema.with_roles(dict.fromkeys(lost, Role.FEATURE))
    return ScanResult(
        training_set=replace(data, schema=schema),
        series_statistics=series.to_saved(data.feature_indices),
        median_step=step,
        counter_state=stage.to_saved(),
        diagnostic_sample=sample,
        has_validation=table.has_validation,
        label_sets=group_label_sets(streams),
        pipeline=pipeline,
        needs_sorting=sort,
    )


def _infer_schema(
    table: Table, options: ColumnOptions, config: ModelConfig
) -> tuple[Schema, dict[str, Role]]:
    """Return the schema, and the suspected role of each undecided column."""
    if options.timezone:
        check_zone(options.timezone)
    by = tuple(name for name in options.by if normalize_name(name) != FILE_COLUMN)
    by_file = len(by) < len(options.by) and locate_names([FILE_COLUMN], table.names) == [None]
    schema, suspected_roles = assign_roles(table, replace(options, by=by) if by_file else options)
    if table.head.is_empty() and not schema.feature_names:
        raise Error(f"{table.name} has no rows.")
    require_features(schema, table.name)
    if config.adaptive and schema.time_parts:
        raise Error(
            "--adaptive learns the time of day and week by itself. "
            f"Leave {format_list(schema.time_parts)} out of --by."
        )
    if config.adaptive and len(schema.feature_names) > MAX_ADAPTIVE_FEATURES:
        raise Error(
            f"--adaptive takes at most {MAX_ADAPTIVE_FEATURES:,} features, not "
            f"{len(schema.feature_names):,}. Choose some with --features."
        )
    by = (FILE_COLUMN,) * by_file + schema.by
    return replace(schema, by=by, by_file=by_file, timezone=options.timezone), suspected_roles


def _run_pass(
    pipeline: Pipeline,
    inputs: Iterable[MappedInput],
    sort: bool,
    suspected_roles: dict[str, Role] | None = None,
) -> tuple[TrainingSet, SeriesStatistics, DiagnosticSample]:
    reader, schema = TrainingReader(pipeline, suspected_roles), pipeline.schema
    series, sampler = SeriesStatistics(schema.feature_names), DiagnosticSampler(schema)

    def add_batch(batch: FeatureBatch) -> None:
        series.add_batch(batch, detect_counters=bool(schema.time))
        sampler.add_batch(batch)

    data = reader.read(inputs, sort, add_batch)
    return data, series, sampler.build_sample(data.feature_indices)


def _apply_feature_options(
    data: TrainingSet, series: SeriesStatistics, options: ColumnOptions
) -> Schema:
    """Return the schema with its counters and its one-sided features."""
    names = data.schema.feature_names
    counters, only_high, only_low = (
        tuple(names[index] for index in select_columns(patterns, names, "the model"))
        for patterns in (options.counters or (), options.only_high, options.only_low)
    )
    if options.counters is None:
        counters = tuple(compress(names, series.find_counters(data.feature_indices)))
    if conflicts := [name for name in only_high if name in only_low]:
        raise Error(f"{format_list(conflicts)} cannot be both --only-high and --only-low.")
    if empty := [n for n in data.schema.given if n not in (*names, *data.schema.category_names)]:
        raise Error(f"--given {format_list(empty)} has no numbers in the training rows.")
    if not data.schema.response_indices:
        raise Error("--given names every feature, so there is none left to judge.")
    schema = data.schema.with_roles(dict.fromkeys(counters, Role.COUNTER))
    return replace(schema, only_high=only_high, only_low=only_low)
