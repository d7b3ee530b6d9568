"""Tables and sentences that describe a fitted model."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from anomcli.errors import format_count, format_list
from anomcli.model.fitted import FittedModel, Tuning
from anomcli.output.formatting import (
    DisplayBlock,
    DisplayTable,
    format_epsilon,
    format_log_density,
    format_mean_and_std,
    format_percent,
    is_in_double_range,
)
from anomcli.readers.columns.schema import Role, Tolerance
from anomcli.readers.options import Source
from anomcli.stats.covariance import compute_correlation, is_constant
from anomcli.stats.density import Calibration

MAX_DISPLAY_COLUMNS = 40
_MAX_CORRELATIONS = 5
_BYTES_PATTERN = re.compile(r"(?<![A-Za-z])[Bb]ytes(?![a-z])|(?<=[a-z])Bytes")


def build_fit_summary(model: FittedModel) -> list[DisplayBlock]:
    return [describe_model(model), _build_columns_table(model), describe_threshold(model)]


def describe_model(model: FittedModel) -> str:
    config, schema, training, view = model.config, model.schema, model.training, model.full_view
    component_count = max(len(baseline.mixture.weights) for baseline in view.baselines)
    size = f"{'up to ' * bool(model.groups)}{component_count:,}"
    kind = "One Gaussian" if component_count == 1 else f"A mixture of {size} Gaussians"
    if view.density.is_kernel:
        kind = f"A kernel density of {size} components"
    if model.groups:
        by = ", ".join(schema.by + schema.time_parts)
        kind += f" for each of {format_count(len(model.groups), 'group')} (by {by}),"
    noun = "transformed feature" if view.transform and not config.rank else "feature"
    features = format_count(len(schema.response_indices), noun)
    files = [str(Source(Path(source.path).name, source.variable)) for source in training.sources]
    rows = f"{format_count(model.pooled.row_count, 'row')} of {format_list(files, max_count=3)}"
    covariance = "diagonal" if config.is_diagonal else "full"
    scope = "the normal scores of " * config.rank + features
    scope += f", given {format_list(schema.given)}" * bool(schema.given)
    text = f"{kind} with {covariance} covariance over {scope}, fitted on {rows}."
    if schema.categorical:
        text += f" Rare values of {format_list(schema.categorical)} count too."
    if model.detector.is_adaptive:
        text = f"An adaptive model of {len(model.series_statistics.keys):,} series over {features}."
        text += f" It has learnt {rows}, and goes on learning."
    for half_life in model.half_lives:
        text += f" A second view watches the mean with a half-life of {half_life:g} rows."
    for names, side in ((schema.only_high, "high"), (schema.only_low, "low")):
        text += f" Only {side} values count in {format_list(names)}." * bool(names)
    if schema.tolerances:
        text += f" A deviation counts from {_format_tolerances(schema.tolerances)}."
    if count := training.anomaly_count:
        text += f" It leaves out {format_count(count, 'row')} labelled as anomalous."
    if config.robust and (fraction := training.trimmed_fraction):
        text += f" The robust fit set {format_percent(fraction)} of the rows aside as outliers."
    elif config.robust:
        text += " The robust fit found no outliers to set aside."
    if selection := config.feature_selection:
        selected = format_list((schema.feature_names[j] for j in selection.columns), max_count=8)
        text = (
            f"{'A kernel density' if selection.widths else 'One Gaussian'} over the features that "
            f"the labels chose: {selected}. A second view guards against new kinds of fault, at a "
            f"strict threshold that ε does not move: {text[0].lower()}{text[1:]}"
        )
    return text


def _format_tolerances(tolerances: Sequence[Tolerance]) -> str:
    """Return each distinct amount with its columns: `20 in latency_ms; 10% in cpu, memory`."""
    columns: dict[str, list[str]] = {}
    for tolerance in tolerances:
        absolute, relative = f"{tolerance.absolute:g}", f"{100 * tolerance.relative:g}%"
        amount = absolute if tolerance.absolute else relative
        if tolerance.absolute and tolerance.relative:
            amount = f"the larger of {absolute} and {relative}"
        columns.setdefault(amount, []).append(tolerance.column)
    return "; ".join(f"{amount} in {format_list(names)}" for amount, names in columns.items())


def describe_threshold(model: FittedModel) -> str:
    if model.detector.is_adaptive:
        rule = "it lies well beyond what its own series has shown"
    else:
        log_epsilon = f"ln ε = {format_log_density(model.log_epsilon)}"
        rule = f"ln p(x) < {log_epsilon}"
        if is_in_double_range(model.log_epsilon):
            rule = f"p(x) < ε = {format_epsilon(model.log_epsilon)} ({log_epsilon})"
        rule += ", moved to suit its group" * bool(model.groups)
    return f"A row is flagged when {rule}. {_describe_threshold_origin(model)}"


def _describe_threshold_origin(model: FittedModel) -> str:
    tuning, alerts = model.tuning, model.alert_tuning
    if alerts and alerts.log_epsilon == model.log_epsilon:
        return (
            f"The threshold was chosen on {alerts.source}: it caught {alerts.detected_count:,} of "
            f"{format_count(alerts.incident_count, 'incident')}, with "
            f"{format_count(alerts.false_alert_count, 'false alert')}."
        )
    expected = tuning.log_thresholds[tuning.best_index] if tuning else model.pooled.log_threshold
    if model.log_epsilon != expected:
        return "This ε was set by hand."
    if tuning:
        candidates = f"{tuning.steps:,} equal steps" if tuning.steps else "all possible thresholds"
        return (
            f"Of {candidates}, it has the best {format_metric_name(tuning)} "
            f"({tuning.confusion.compute_weighted_f_score(tuning.beta):.3f}) on "
            f"{format_count(tuning.confusion.row_count, 'labelled row')} of {tuning.source}."
        )
    if model.detector.is_adaptive:
        return "To be more or less strict, use --false-alarm-rate or tune."
    calibration = model.training.calibration or Calibration()
    return describe_calibration(calibration, model.config.false_alarm_rate)


def format_metric_name(tuning: Tuning) -> str:
    """Return the name of the metric that ε maximizes."""
    return "weighted " * (tuning.confusion.true_positive_weight is not None) + f"F{tuning.beta:g}"


def describe_calibration(calibration: Calibration, false_alarm_rate: float) -> str:
    """State the target false alarm rate, and the rate measured on held-out rows."""
    text = f"It was set without labels, to flag about {100 * false_alarm_rate:.3g}% of normal rows."
    if not (row_count := calibration.row_count):
        return text
    flagged_count = round(calibration.flagged_fraction * row_count)
    text += f" Of {row_count:,} held-out training rows, it flags {flagged_count:,}"
    text += f" ({100 * calibration.flagged_fraction:.3g}%)." if flagged_count else "."
    if flagged_count > 3 * max(false_alarm_rate * row_count, 1):
        text += " Those are taken for anomalies in the training data."
    return text


def get_display_stds(model: FittedModel) -> list[float]:
    """Return each feature's σ, with 0 instead of the variance floor for a constant column."""
    return np.where(is_constant(model.mean, model.stds**2), 0, model.stds).tolist()


def format_feature_statistics(model: FittedModel) -> list[list[str]]:
    """Return each feature's μ and σ as text. Its unit, or else its name, identifies a byte size."""
    units = {column.name: column.unit or column.name for column in model.schema.columns}
    features = zip(model.schema.feature_names, model.mean, get_display_stds(model), strict=True)
    return [
        format_mean_and_std(float(mean), std, bool(_BYTES_PATTERN.search(units[name])))
        for name, mean, std in features
    ]


def find_top_correlations(model: FittedModel) -> list[tuple[int, int, float]]:
    """Return (feature index, feature index, r) for the largest nonzero |r|, largest first."""
    r = np.triu(compute_correlation(model.covariance), 1)
    magnitudes = np.abs(r).ravel()
    top = np.argpartition(-magnitudes, min(_MAX_CORRELATIONS, r.size - 1))[:_MAX_CORRELATIONS]
    pairs = [divmod(int(k), len(r)) for k in sorted(top, key=lambda k: (-magnitudes[k], k))]
    return [(i, j, float(r[i, j])) for i, j in pairs if r[i, j]]


def _build_columns_table(model: FittedModel) -> DisplayTable:
    names, empty_counts = model.schema.feature_names, model.training.empty_cell_counts
    features = zip(names, format_feature_statistics(model), empty_counts, strict=True)
    statistics = {name: [*cells, f"{empty_count:,}"] for name, cells, empty_count in features}
    hidden_names = set(names[MAX_DISPLAY_COLUMNS:])
    headers = ["column", "role", "μ", "σ", *["empty"] * any(empty_counts)]
    rows = []
    for column in model.schema.columns:
        if column.name not in hidden_names:
            needs_unit = column.unit not in column.name and column.role == Role.FEATURE
            label = column.name + f" ({column.unit})" * needs_unit
            role = "given" if column.name in model.schema.given else column.role.value
            row = [label, role, *statistics.get(column.name, [""] * 3)]
            rows.append(row[: len(headers)])
    interval = "second" if model.is_timed else "row"
    has_counters = bool(model.schema.counter_indices)
    caption = f"A counter is modelled by its rise a {interval}. " * has_counters
    if model.config.rank or model.schema.given:
        caption += "μ and σ are of the values as read. "
    if hidden_count := len(hidden_names):
        caption += f"And {format_count(hidden_count, 'more feature')}; --format json lists all."
    return DisplayTable("Columns", headers, "ttnnn"[: len(headers)], rows, caption.strip())
