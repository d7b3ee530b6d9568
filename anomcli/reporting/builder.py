"""`report`: score the inputs in bounded memory and summarize the result."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from anomcli.alerting.mute import MuteSchedule
from anomcli.alerting.tracker import IncidentTracker
from anomcli.alerting.windows import read_windows
from anomcli.errors import Error, format_list
from anomcli.frozen import Frozen, field, replace
from anomcli.listener import Listener
from anomcli.model.fitted import FittedModel
from anomcli.model.series_arrays import Key
from anomcli.pipeline.counts import ScoreCounter
from anomcli.pipeline.feature_batch import FeatureBatch, MappedInput, filter_rows
from anomcli.pipeline.inputs import iter_scored_batches, open_inputs, spool_pipes
from anomcli.pipeline.pivot.files import prepare_sources
from anomcli.pipeline.reading import Pipeline
from anomcli.pipeline.scored_batch import ScoredBatch
from anomcli.pipeline.validation_checks import attach_labels, resolve_label_column
from anomcli.readers.options import Source
from anomcli.reporting.aggregation import RowAggregator
from anomcli.reporting.evaluation import compute_label_metrics, find_earlier_uses
from anomcli.reporting.incidents import IncidentCollector, select_worst_incidents
from anomcli.reporting.report_data import AxisKind, ReportData
from anomcli.reporting.row_sample import RowSample
from anomcli.reporting.scope import Scope
from anomcli.reporting.traces import Trace, extend_trace

_MAX_TRACES = 6
_CONTEXT_ROWS = 60
"""A trace extends this many rows either side of its incident, or half its length if more."""


class ReportOptions(Frozen):
    scope: Scope = field(default_factory=Scope)
    label: str | None = None
    windows: Source | None = None
    include_traces: bool = False
    mute: Source | None = None


def get_default_sources(model: FittedModel) -> tuple[Source, ...]:
    """Return the training files if they all still exist."""
    sources = model.training.sources
    return sources if all(source.is_file for source in sources) else ()


def build_report(
    model: FittedModel,
    sources: Sequence[Source],
    read_options: Mapping[str, Any],
    options: ReportOptions,
    listener: Listener,
) -> ReportData | None:
    """Return None if `sources` is empty and the training files no longer exist."""
    if not (sources := sources or get_default_sources(model)):
        if options.scope or options.label or options.windows or options.mute:
            raise Error("the training data is not available. Name some: anomcli report DATA.")
        return None
    if (group := options.scope.group) is not None and not model.groups:
        raise Error(f"--group {group} needs a model with groups. Fit it with --by.")
    mute = MuteSchedule.from_source(options.mute, model.schema) if options.mute else None
    with spool_pipes(sources) as files:
        sources = prepare_sources(model, files, read_options, listener)
        report = _scan_inputs(model, sources, read_options, options, mute, listener)
        if options.include_traces and report.is_series and report.sample:
            pipeline = Pipeline.from_model(model, read_options, Listener(listener.progress))
            pipeline = mute.attach_to(pipeline) if mute else pipeline
            traces = _create_traces(report, report.sample)
            report = replace(report, traces=_fill_traces(traces, report, pipeline, sources))
    return report


def _scan_inputs(
    model: FittedModel,
    sources: Sequence[Source],
    read_options: Mapping[str, Any],
    options: ReportOptions,
    mute: MuteSchedule | None,
    listener: Listener,
) -> ReportData:
    notes, warnings, scope = list[str](), list[str](), options.scope

    def record_warning(message: str) -> None:
        warnings.append(message)
        listener.warning(message)

    counts = ScoreCounter(model, listener)
    recording_listener = replace(listener, note=notes.append, warning=record_warning)
    pipeline = Pipeline.from_model(model, read_options, recording_listener)
    pipeline = replace(pipeline, handle_problems=counts.report_problems, time_mode="all")
    pipeline = mute.attach_to(pipeline) if mute else pipeline
    windows = read_windows(options.windows, model.schema) if options.windows else None
    if windows and windows.column_problem:
        record_warning(windows.column_problem)
    tracker = IncidentTracker(model, mute=mute, has_several_inputs=len(sources) > 1)
    aggregator, collector = RowAggregator(counts), IncidentCollector(model, tracker, scope, windows)
    names, uses, axis_kinds, group_keys, is_reordered = [], [], set[AxisKind](), set[Key](), False
    for mapped_input, row_offset in _iter_offset_inputs(pipeline, sources):
        label_column = resolve_label_column(mapped_input.column_mapping, options.label)
        mapped_input = attach_labels(mapped_input, label_column, options.label)
        for scored in iter_scored_batches(model, pipeline, mapped_input):
            batch = scored.batch
            is_reordered |= batch.is_reordered
            renumbered = replace(batch, row_numbers=batch.row_numbers + row_offset)
            collector.add_batch(replace(scored, batch=renumbered))
            if scope:
                group_keys.update(batch.groups.values)
                if not (mask := scope.match_rows(batch)).any():
                    continue
                scored = ScoredBatch.from_batch(model, filter_rows(batch, mask))
            aggregator.add_batch(scored, row_offset)
        names.append(mapped_input.source.shorten_name(mapped_input.table.name))
        uses.append(find_earlier_uses(model, mapped_input))
        axis_kinds.add(_get_axis_kind(mapped_input))
    counts.report_remaining_problems()
    scope.check_group(group_keys)
    if (scope or windows) and not counts.row_count:
        raise Error(f"{format_list(names, 3)} has no rows for {scope or '--windows'}.")
    series_keys = (key[: len(model.schema.by)] for key in group_keys)
    if windows and scope.group and not any(map(scope.matches_group, series_keys)):
        raise Error("with --windows, --group names a series, not an hour or a day.")
    for warning in counts.build_warnings().values():
        record_warning(warning)
    alert_metrics = collector.finish_run(mapped_input)
    has_all_parts = sum(len(source.parts) for source in sources) == len(model.training.sources)
    sample = aggregator.sampler.build_sample()
    has_timestamps = sample and not np.isnan(sample.timestamps).all()
    return ReportData(
        name=format_list(names, 3) + (f" ({scope})" if scope else ""),
        input_count=len(sources),
        is_training=not scope and has_all_parts and all("training" in use for use in uses),
        earlier_uses=sorted(set().union(*uses)),
        counts=counts,
        feature_names=mapped_input.column_mapping.feature_names,
        has_times=bool(mapped_input.grouper.time_columns),
        axis_kind=axis_kinds.pop() if has_timestamps and len(axis_kinds) == 1 else "row",
        is_reordered=is_reordered,
        sample=sample,
        worst_rows=aggregator.worst_rows,
        empty_cell_counts=aggregator.empty_cell_counts,
        mean_shifts=aggregator.mean_shifts,
        group_row_counts=aggregator.group_row_counts,
        group_flagged_counts=aggregator.group_flagged_counts,
        label_metrics=compute_label_metrics(aggregator.labelled_batches),
        incidents=collector.worst_incidents,
        incident_count=collector.incident_count,
        alert_metrics=alert_metrics,
        notes=[*notes, *counts.build_notes()],
        warnings=warnings,
    )


def _get_axis_kind(source: MappedInput) -> AxisKind:
    return "row" if not source.has_timestamps else "date" if source.has_dates else "time"


def _iter_offset_inputs(
    pipeline: Pipeline, sources: Sequence[Source]
) -> Iterator[tuple[MappedInput, int]]:
    """Yield each input, in the order of `score`, with the number of rows before it."""
    row_offset = 0
    with open_inputs(pipeline, sources) as inputs:
        for mapped_input in inputs.mapped_inputs:
            yield mapped_input, row_offset
            row_offset += mapped_input.cursor.position.row_count


def _create_traces(report: ReportData, sample: RowSample) -> list[Trace]:
    """Return an empty trace for each of the worst incidents."""
    positions, keys = report.get_positions(sample), sample.series_keys
    step = float(np.nanmax(positions) - np.nanmin(positions)) * len(keys) / report.counts.row_count
    if report.axis_kind != "row":
        step = report.counts.model.training.step or step
    drawable = (i for i in report.incidents if i.kind != "new" and i.key in keys)
    traces = []
    for incident in select_worst_incidents(drawable, _MAX_TRACES):
        start, end = report.get_span(incident)
        margin = max(_CONTEXT_ROWS * step, (end - start) / 2) or 1
        features = list(incident.feature_indices) or report.ranked_features[:1]
        empty_arrays = np.zeros(0), np.zeros(0), np.zeros((0, len(features), 5))
        traces.append(Trace(incident, features, start - margin, end + margin, *empty_arrays))
    return traces


def _fill_traces(
    traces: list[Trace], report: ReportData, pipeline: Pipeline, sources: Sequence[Source]
) -> list[Trace]:
    """Read the inputs again, since the worst incidents are known only after the first pass."""
    keys = {trace.incident.key for trace in traces}

    def select_traced_series(batch: FeatureBatch) -> FeatureBatch:
        """Series are independent, so the others can skip the stateful stages."""
        mask = np.array([key in keys for key in batch.series.values])[batch.series.codes]
        return batch if mask.all() else batch.take_rows(np.flatnonzero(mask))

    pipeline = replace(
        pipeline,
        handle_problems=lambda *_: None,
        time_mode="all" if report.is_reordered else "read",
        stages=(select_traced_series, *pipeline.stages) if pipeline.stages else (),
    )
    for mapped_input, row_offset in _iter_offset_inputs(pipeline, sources) if traces else ():
        for batch, _ in pipeline.map_batches(mapped_input, len):
            positions = report.get_positions(batch, row_offset)
            traces = [
                extend_trace(trace, report.counts.model, batch, positions) for trace in traces
            ]
    return [trace for trace in traces if len(trace.positions)]
