"""The public API, which the commands also call. Keyword arguments are the options' names."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from anomcli.arguments import (
    ColumnNames,
    Data,
    ToleranceArgument,
    parse_automatic_names,
    parse_log_epsilon,
    parse_names,
    parse_tolerances,
    to_source,
    to_sources,
    to_variable,
)
from anomcli.config import DEFAULT_FALSE_ALARM_RATE, ModelConfig
from anomcli.errors import Error, format_list
from anomcli.frozen import Frozen, replace
from anomcli.listener import Listener, raise_error
from anomcli.model.file import (
    check_replaceable,
    compute_epsilon,
    load_model,
    save_model,
    serialize_model,
)
from anomcli.model.fitted import FittedModel
from anomcli.parallel import limit_blas_threads
from anomcli.pipeline.pivot.files import prepare_sources
from anomcli.readers.columns.schema import ColumnOptions
from anomcli.readers.options import ReadOptions, validate_read_options
from anomcli.stats.arrays import Floats

if TYPE_CHECKING:
    from anomcli.reporting.report_data import ReportData
    from anomcli.reporting.state_report import StateReport
    from anomcli.scoring.scoring import ScoreSummary, Sink
    from anomcli.tuning.search import Candidate
    from anomcli.tuning.windows import AlertSweep

FilePath = str | os.PathLike[str]


class ModelResult(Frozen):
    """What `fit`, `tune` or `load` produced, as the commands need it. It is not public."""

    fitted: FittedModel
    notes: Sequence[str] = ()  # the hints of `fit` or `tune`
    has_labels: bool = False  # whether `tune` would find labelled rows in the training data
    candidates: Sequence[Candidate] = ()  # what a search tried
    alert_sweep: AlertSweep | None = None  # the thresholds that were evaluated against windows


class Model:
    """A fitted model. It is immutable: `tune` returns another."""

    def __init__(self, result: ModelResult) -> None:
        self._result = result

    def __eq__(self, other: object) -> bool:
        """Models are equal if their files would be."""
        return isinstance(other, Model) and self._serialize_model() == other._serialize_model()

    def __hash__(self) -> int:
        return hash(self._serialize_model())

    def _serialize_model(self) -> bytes:
        return serialize_model(self._result.fitted)

    @property
    def notes(self) -> Sequence[str]:
        return self._result.notes

    def __repr__(self) -> str:
        options = " ".join(["", *self._result.fitted.config.list_options()])
        return f"<anomcli.Model{options} of {format_list(self.features, 5)}>"

    @property
    def features(self) -> list[str]:
        return self._result.fitted.schema.feature_names

    @property
    def mu(self) -> Floats:
        return self._result.fitted.mean.copy()

    @property
    def sigma(self) -> Floats:
        return self._result.fitted.covariance.copy()

    @property
    def log_epsilon(self) -> float:
        return self._result.fitted.log_epsilon

    @property
    def epsilon(self) -> float | None:
        """None where a float cannot hold it."""
        return compute_epsilon(self.log_epsilon)

    def save(self, path: FilePath) -> None:
        """Write the model as JSON. A file that holds anything else is not replaced."""
        with _open_session():
            check_replaceable(Path(path))
            save_model(self._result.fitted, Path(path))

    def tune(
        self,
        data: Data = None,
        labels: Data = None,
        *,
        xval: Data = None,
        yval: Data = None,
        label: str | None = None,
        weight: str | None = None,
        windows: Data = None,
        steps: int | None = None,
        beta: float = 1.0,
        search: bool = False,
        train: Data = None,
        listener: Listener | None = None,
        **read_options: Any,
    ) -> Model:
        """Return a model whose ε has the best F1 on labelled rows, or on incident `windows`."""
        from anomcli.tuning.labels import TuningOptions, tune_by_labels
        from anomcli.tuning.validation import ValidationSources
        from anomcli.tuning.windows import tune_by_windows

        yval = yval if labels is None else labels
        if hasattr(yval, "iloc") and yval.ndim == 1:  # Its index is no second column.
            yval = yval.reset_index(drop=True)
        tuning_options = TuningOptions(beta, steps, search, to_sources(train))
        read_options = validate_read_options(read_options)
        with _open_session(listener) as (listener, notes):
            sources = prepare_sources(self._result.fitted, to_sources(data), read_options, listener)
            if windows is None:
                validation = ValidationSources(
                    sources, to_variable(xval), to_variable(yval), label, weight=weight
                )
                tuned = tune_by_labels(
                    self._result.fitted, validation, tuning_options, read_options, listener
                )
                fitted = replace(tuned.model, alert_tuning=None)
                return Model(ModelResult(fitted, notes, self._result.has_labels, tuned.candidates))
            if weight is not None:
                raise Error(
                    "--weight applies to labelled rows, so it cannot be combined with --windows."
                )
            if search or any(option is not None for option in (xval, yval, label, steps)):
                raise Error("--windows cannot be combined with labels, --steps or --search.")
            tuning_options.validate_for(self._result.fitted)
            fitted, sweep = tune_by_windows(
                self._result.fitted, sources, to_source(windows), read_options, listener, beta
            )
            return Model(ModelResult(fitted, notes, self._result.has_labels, alert_sweep=sweep))

    def score(
        self, data: Data, *, listener: Listener | None = None, **options: Any
    ) -> pl.DataFrame:
        """Return every row with its scores, or the records of `top`, `incidents` or `alerts`.

        A cell that cannot be read is an error, unless `listener` has a `problem` callback.
        """
        from anomcli.scoring.records import Records, concatenate_records

        batches: list[Records] = []
        if not any(options.get(kind) for kind in ("top", "incidents", "alerts", "accept")):
            options.setdefault("all", True)
        self.stream(data, nullcontext(batches.append), listener=listener, **options)
        return concatenate_records(batches)

    def stream(
        self,
        data: Data,
        sink: Sink,
        *,
        all: bool = False,
        top: int | None = None,
        weight: str | None = None,
        contributions: bool = False,
        incidents: bool = False,
        gap: int | None = None,
        alerts: bool = False,
        mute: Data = None,
        accept: str | Sequence[str] = (),
        remind: str | timedelta | None = None,
        min_group_size: int | None = None,
        status: Callable[[ScoreSummary], None] | None = None,
        epsilon: float | None = None,
        log_epsilon: float | None = None,
        state: FilePath | None = None,
        listener: Listener | None = None,
        **read_options: Any,
    ) -> ScoreSummary:
        """Like `score`, in bounded memory: pass each batch of records to `sink`."""
        from anomcli.scoring.scoring import OutputOptions, score_sources

        model = self._result.fitted
        if (log_epsilon := parse_log_epsilon(epsilon, log_epsilon)) is not None:
            model = replace(model, log_epsilon=log_epsilon)
        sources = to_sources(data, required=not accept)
        read_options = validate_read_options(read_options)
        alerts |= bool(accept) and not (all or top or incidents)
        output_options = OutputOptions(all, top, incidents, gap, alerts, status)
        output_options = replace(
            output_options,
            mute=None if mute is None else to_source(mute),
            accepted_ids=parse_names(accept),
            remind=remind,
            min_group_size=min_group_size,
            weight=weight,
            contributions=contributions,
        )
        state = None if state is None else Path(state)
        with _open_session(listener) as (listener, _):
            sources = prepare_sources(
                model, sources, read_options, listener, is_resuming=bool(state)
            )
            return score_sources(
                model, sources, read_options, output_options, state, sink, listener
            )

    def report(
        self,
        data: Data = None,
        *,
        label: str | None = None,
        windows: Data = None,
        mute: Data = None,
        state: FilePath | None = None,
        group: str | None = None,
        from_: object = None,
        to: object = None,
        traces: bool = False,
        listener: Listener | None = None,
        **read_options: Any,
    ) -> ReportData | StateReport | None:
        """Evaluate `data` under the model; by default the training files, if they exist.

        With `traces`, the data is read again for the rows around the worst incidents.
        With `state` and no `data`, only that file is read, and the result is a `StateReport`.
        """
        from anomcli.reporting.builder import ReportOptions, build_report
        from anomcli.reporting.scope import Scope

        scope = Scope(
            *(None if argument is None else str(argument) for argument in (group, from_, to))
        )
        windows, mute = (None if table is None else to_source(table) for table in (windows, mute))
        options = ReportOptions(scope, label, windows, traces, mute)
        model, sources = self._result.fitted, to_sources(data)
        read_options = validate_read_options(read_options)
        with _open_session(listener) as (listener, _):
            state_report = None if state is None else _read_state_report(model, Path(state))
            if state_report and not sources:
                if scope or label or windows or mute:
                    raise Error(
                        "--group, --from, --to, --mute, --label and --windows apply to DATA, "
                        "not to --state. Name some DATA, or omit them."
                    )
                return state_report
            report = build_report(model, sources, read_options, options, listener)
            return report and replace(report, state=state_report)


def _read_state_report(model: FittedModel, path: Path) -> StateReport:
    from anomcli.reporting.state_report import LogCheckpoint, build_state_report
    from anomcli.scoring.state import read_state

    state = read_state(path)
    # A job that changed from --incidents to --alerts no longer updates `incident_trackers`.
    trackers = [(None, state.alert_tracker)] if state.alert_tracker else []
    checkpoints = [
        LogCheckpoint(log_path, checkpoint.row_count, checkpoint.offset, checkpoint.mtime)
        for log_path, checkpoint in sorted(state.checkpoints.items())
    ]
    return build_state_report(
        model, str(path), trackers or list(state.incident_trackers.items()), checkpoints
    )


def get_result(model: Model) -> ModelResult:
    return model._result


def fit(
    data: Data,
    *,
    covariance: Literal["full", "diag"] | None = None,
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
    robust: bool = False,
    components: int | Literal["auto", "kernel"] = 1,
    transform: bool = False,
    rank: bool = False,
    categorical: ColumnNames = (),
    given: ColumnNames = (),
    adaptive: bool = False,
    smooth: float | None = None,
    features: ColumnNames = (),
    ignore: ColumnNames = (),
    names: ColumnNames = (),
    label: str | None = None,
    time: ColumnNames = (),
    by: ColumnNames = (),
    counters: ColumnNames = "auto",
    pivot: ColumnNames = "auto",
    only_high: ColumnNames = (),
    only_low: ColumnNames = (),
    tolerance: ToleranceArgument = (),
    timezone: str | None = None,
    listener: Listener | None = None,
    **read_options: Any,
) -> Model:
    """Learn what normal rows look like."""
    from anomcli.training.fitting import fit_model

    covariance = covariance or ("diag" if rank else "full")
    config = ModelConfig(
        covariance, robust, components, transform, false_alarm_rate, adaptive, smooth, rank=rank
    )
    column_options = ColumnOptions(
        features=parse_names(features),
        ignore=parse_names(ignore),
        names=parse_names(names),
        label=label,
        time=parse_names(time),
        by=parse_names(by),
        counters=parse_automatic_names(counters),
        pivot=parse_automatic_names(pivot),
        only_high=parse_names(only_high),
        only_low=parse_names(only_low),
        timezone=timezone,
        categorical=parse_automatic_names(categorical) if categorical else (),
        given=parse_names(given),
        tolerances=parse_tolerances(tolerance),
    )
    options = ReadOptions(**validate_read_options(read_options))
    with _open_session(listener) as (listener, notes):
        listener = replace(listener, problem=raise_error)  # A model needs all of its data.
        sources = to_sources(data, required=True)
        fitted = fit_model(sources, options, column_options, config, listener)
    return Model(ModelResult(fitted.model, notes, fitted.has_labels))


def load(path: FilePath) -> Model:
    """Load a model that `save` or the commands wrote, in this release or an earlier one."""
    with _open_session():
        return Model(ModelResult(load_model(Path(path))))


@contextmanager
def _open_session(argument: Listener | None = None) -> Iterator[tuple[Listener, list[str]]]:
    """Yield a listener and the list of its notes. Convert `OSError` to `Error`."""
    listener, notes = argument or Listener(), []

    def record_note(message: str) -> None:
        notes.append(message)
        listener.note(message)

    try:
        with limit_blas_threads():
            yield replace(listener, note=record_note), notes
    except OSError as error:
        if isinstance(error, BrokenPipeError) or not error.strerror:
            raise
        raise Error(f"{error.filename or 'input or output failed'}: {error.strerror}.") from error
