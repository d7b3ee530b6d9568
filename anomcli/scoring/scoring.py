"""The `score` command: read the inputs, write the records and update the state."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from anomcli.alerting.mute import MuteSchedule
from anomcli.alerting.options import (
    DEFAULT_GAP,
    DEFAULT_MIN_GROUP_SIZE,
    AlertOptions,
    parse_reminder_interval,
)
from anomcli.alerting.tracker import IncidentTracker, SeriesStatus
from anomcli.errors import Error, format_count
from anomcli.frozen import Frozen, replace
from anomcli.limits import MAX_TOP
from anomcli.listener import Listener
from anomcli.model.fitted import FittedModel
from anomcli.pipeline.counts import ScoreCounter
from anomcli.pipeline.inputs import iter_scored_batches
from anomcli.pipeline.reading import Pipeline
from anomcli.pipeline.scored_batch import ScoredBatch
from anomcli.readers.options import Source
from anomcli.readers.table import ColumnRequest
from anomcli.scoring.incident_records import build_alert_records, write_incidents
from anomcli.scoring.inputs import open_resumed_inputs
from anomcli.scoring.logs.follow import get_state_key
from anomcli.scoring.records import RecordWriter
from anomcli.scoring.row_records import RowOptions, write_rows
from anomcli.scoring.state import State, open_state, resume_pipeline

Sink = AbstractContextManager[RecordWriter]
"""Receives the records. If its block exits without an error, they have been delivered."""


class OutputOptions(Frozen):
    """Selects the records to write. The default is the flagged rows."""

    all_rows: bool = False
    top: int | None = None
    incidents: bool = False
    gap: int | None = None
    alerts: bool = False
    # Called at the end of the run, and after each batch of a live pipe.
    on_status: Callable[[ScoreSummary], None] | None = None
    mute: Source | None = None
    accepted_ids: Sequence[str] = ()
    remind: str | timedelta | None = None
    min_group_size: int | None = None
    weight: str | None = None
    contributions: bool = False

    def validate_combination(self) -> None:
        names = ("--alerts", "--incidents", "--all", "--top")
        values = (self.alerts, self.incidents, self.all_rows, self.top)
        if len(given := [name for name, value in zip(names, values, strict=True) if value]) > 1:
            raise Error(f"{given[0]} and {given[1]} cannot be combined.")
        if self.alerts or self.incidents:
            mode = "--accept" if self.accepted_ids else given[0]
            row_options = {
                "--weight": self.weight is not None,
                "--contributions": self.contributions,
            }
            for name in filter(row_options.get, row_options):
                raise Error(f"{name} applies to rows, so it cannot be combined with {mode}.")
        if self.gap is not None and not (self.incidents or self.alerts):
            raise Error("--gap requires --incidents or --alerts.")
        if self.gap is not None and self.gap < 0:
            raise Error(f"--gap must be at least 0 rows, not {self.gap}.")
        if self.top is not None and not 1 <= self.top <= MAX_TOP:
            raise Error(f"--top must be from 1 to {MAX_TOP:,}, not {self.top}.")
        for name, value in ("--remind", self.remind), ("--min-group-size", self.min_group_size):
            if value is not None and not self.alerts:
                raise Error(f"{name} requires --alerts.")
        if self.accepted_ids and not self.alerts:
            raise Error(f"--accept writes alerts, so it cannot be combined with {given[0]}.")
        if (size := self.min_group_size) and size < 2:
            raise Error(f"--min-group-size must be 0, for no groups, or at least 2, not {size}.")

    def build_alert_options(self) -> AlertOptions:
        seconds = None if self.remind is None else parse_reminder_interval(self.remind)
        return AlertOptions(
            DEFAULT_GAP if self.gap is None else self.gap,
            DEFAULT_MIN_GROUP_SIZE if self.min_group_size is None else self.min_group_size,
            seconds,
            self.accepted_ids,
        )


class ScoreSummary(Struct):
    counts: ScoreCounter
    new_incident_count: int | None = None
    series_statuses: Sequence[SeriesStatus] = ()  # of every known series, if alerts were tracked
    open_incident_count: int = 0  # likewise; a group is one


def score_sources(
    model: FittedModel,
    sources: Sequence[Source],
    read_options: Mapping[str, Any],
    options: OutputOptions,
    state_path: Path | None,
    sink: Sink,
    listener: Listener,
) -> ScoreSummary:
    """Deliver the records and then save the state, so a killed run may repeat but loses none."""
    options.validate_combination()
    if options.accepted_ids and not state_path:
        raise Error("--accept requires --state.")
    mute = MuteSchedule.from_source(options.mute, model.schema) if options.mute else None
    read_options, summary = {**read_options, "is_live": True}, None
    unreadable_inputs: list[str] = []
    notify_caller = listener.unreadable_input

    def record_unreadable_input(name: str) -> None:
        unreadable_inputs.append(name)
        notify_caller(name)

    listener = replace(listener, unreadable_input=record_unreadable_input)
    if on_status := options.on_status:  # A fresh status would hide that an input is not monitored.
        options = replace(options, on_status=lambda s: None if unreadable_inputs else on_status(s))
    with open_state(state_path, sources, listener) if state_path else nullcontext() as state:
        resumed = resume_pipeline(model, read_options, state, listener, mute)
        with resumed as (pipeline, on_batch), sink as write:
            has_small_output = options.alerts or options.incidents
            if (
                has_small_output
                and not (state or mute)
                and all(source.can_be_reread for source in sources)
            ):
                summary = _try_single_pass(model, read_options, sources, options, write, listener)
            if summary is None:
                summary = _write_records(
                    model, pipeline, sources, options, state, write, on_batch, mute
                )
        _emit_warnings(summary.counts, state if options.alerts else None, listener)
    if state and options.top and (omitted_count := summary.counts.flagged_count - options.top) > 0:
        listener.warning(
            f"--top {options.top} omitted {format_count(omitted_count, 'flagged row')}, which "
            "later runs with this --state will not show. Remove --top to get every flagged row."
        )
    for note in () if options.top else summary.counts.build_notes():
        listener.note(note)
    if options.on_status:
        options.on_status(summary)
    return summary


def _try_single_pass(
    model: FittedModel,
    read_options: Mapping[str, Any],
    sources: Sequence[Source],
    options: OutputOptions,
    write: RecordWriter,
    listener: Listener,
) -> ScoreSummary | None:
    """Score on the assumption of time order, which saves the read that would check it.

    Records and messages are buffered. On any error, discard them and return None.
    """
    deferred_calls: list[Callable[[], None]] = []
    previous_input, latest_timestamp = None, np.nan

    def defer_calls[T](callback: Callable[[T], None]) -> Callable[[T], None]:
        return lambda argument: deferred_calls.append(partial(callback, argument))

    def check_time_order(scored: ScoredBatch) -> None:
        nonlocal previous_input, latest_timestamp
        batch = scored.batch
        initial = latest_timestamp if batch.input is previous_input else np.nan
        running_max = np.fmax.accumulate(np.append(initial, batch.timestamps))
        if (batch.timestamps < running_max[1:]).any():
            raise Error(f"{batch.input.source} is not in time order.")
        previous_input, latest_timestamp = batch.input, running_max[-1]

    note, warning, problem = map(defer_calls, (listener.note, listener.warning, listener.problem))
    listener = replace(listener, note=note, warning=warning, problem=problem)
    pipeline = replace(Pipeline.from_model(model, read_options, listener), assumes_time_order=True)
    write = defer_calls(write)
    try:
        summary = _write_records(
            model, pipeline, sources, options, None, write, check_time_order, None
        )
    except Error:
        return None
    for call in deferred_calls:
        call()
    return summary


def _write_records(
    model: FittedModel,
    pipeline: Pipeline,
    sources: Sequence[Source],
    options: OutputOptions,
    state: State | None,
    write: RecordWriter,
    on_batch: Callable[[ScoredBatch], None],
    mute: MuteSchedule | None,
) -> ScoreSummary:
    """Score `sources` and write the records. Track alerts if `options` needs them."""
    counts, tracker, incident_count = ScoreCounter(model, pipeline.listener), None, None
    alert_options = options.build_alert_options()
    gap = alert_options.gap
    if options.alerts or options.on_status:
        saved = None
        if state:  # A job that changes from --incidents to --alerts keeps its open incidents.
            path = get_state_key(sources[0]) if sources else ""
            saved = state.alert_tracker or state.incident_trackers.get(path)
        tracker = IncidentTracker(
            model, alert_options, saved, mute=mute, has_several_inputs=len(sources) > 1
        )
        for unknown_id in (
            tracker.accept_incidents(options.accepted_ids) if options.accepted_ids else ()
        ):
            pipeline.listener.problem(
                f"--accept {unknown_id}: no open or recent incident has this id. "
                "`report --state` lists the open ones."
            )

    def write_alerts() -> None:
        records = tracker.pager.take_records() if tracker else []
        if options.alerts:
            write(build_alert_records(model.schema, records))

    def add_batch(scored: ScoredBatch) -> None:
        on_batch(scored)
        counts.add_batch(scored)
        if tracker:
            tracker.add_batch(scored)
            write_alerts()
            if options.on_status and scored.batch.input.is_live:
                options.on_status(ScoreSummary(counts, None, tracker.get_series_statuses()))

    pipeline = replace(
        pipeline,
        handle_problems=counts.report_problems,
        request=ColumnRequest({}, needs_all_cells=options.all_rows),
        time_mode="all" if tracker else "series" if options.incidents else pipeline.time_mode,
    )
    with open_resumed_inputs(pipeline, sources, state) as inputs:
        if options.alerts:
            write_alerts()
            for mapped_input in inputs.mapped_inputs:
                for scored in iter_scored_batches(model, pipeline, mapped_input):
                    add_batch(scored)
        elif options.incidents:
            incident_count = write_incidents(model, pipeline, inputs, gap, state, add_batch, write)
        else:
            rows = RowOptions(options.all_rows, options.top, options.weight, options.contributions)
            flags_only = not (options.all_rows or options.top or tracker)
            write_rows(model, pipeline, inputs, rows, flags_only, add_batch, write)
    counts.report_remaining_problems()
    if not tracker:
        return ScoreSummary(counts, incident_count)
    if sources:  # With none, the absence of rows says nothing about the logs.
        tracker.finish_run()
    write_alerts()
    statuses, open_count = tracker.get_series_statuses(), tracker.pager.open_count
    summary = ScoreSummary(counts, incident_count, statuses, open_count)
    counts.evicted_count = max(counts.evicted_count, tracker.evicted_count)
    if state:
        state.alert_tracker = tracker.to_saved()
    return summary


def _emit_warnings(counts: ScoreCounter, state: State | None, listener: Listener) -> None:
    """With a `state`, suppress the warnings that the last run with any rows emitted."""
    warnings = counts.build_warnings()
    for subject, warning in warnings.items():
        if not (state and subject in state.warning_subjects):
            listener.warning(warning)
    if state and counts.row_count:
        state.warning_subjects = list(warnings)
