"""The report's sections, shared by the terminal and the HTML page."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from anomcli.alerting.silence import format_duration
from anomcli.errors import format_count
from anomcli.frozen import Frozen, replace
from anomcli.model.fitted import FittedModel
from anomcli.model.series_arrays import Key
from anomcli.output.describe_alerts import build_alert_metrics_blocks
from anomcli.output.describe_model import (
    MAX_DISPLAY_COLUMNS,
    describe_model,
    describe_threshold,
    find_top_correlations,
    format_feature_statistics,
)
from anomcli.output.describe_tuning import build_confusion_table, build_sweep_blocks
from anomcli.output.formatting import (
    DisplayBlock,
    DisplayTable,
    format_number,
    format_percent,
    format_severity,
    truncate_middle,
)
from anomcli.reporting.evaluation import LabelMetrics
from anomcli.reporting.incidents import ReportedIncident, select_worst_incidents
from anomcli.reporting.report_data import ReportData
from anomcli.stats.profile import Profile

MAX_DISPLAY_ROWS = 10
_TRUNCATED_FEATURE_COUNT = MAX_DISPLAY_COLUMNS // 2
_BARS = " ▁▂▃▄▅▆▇█"


class Section(Frozen):
    name: str
    blocks: Sequence[DisplayBlock]


def build_report_sections(model: FittedModel, report: ReportData | None) -> list[Section]:
    """Return the sections about the data, then those about the model."""
    model_blocks = [describe_model(model), describe_threshold(model)]
    sections = []
    if report is None:
        model_blocks.append("The training data is unavailable, so this describes the model alone.")
    else:
        if report.is_series:
            sections.append(Section("Incidents", [_build_incidents_block(model, report)]))
        if report.alert_metrics:
            sections.append(Section("Alerts", build_alert_metrics_blocks(report.alert_metrics)))
        if report.label_metrics:
            sections.append(Section("Labels", _build_label_blocks(report, report.label_metrics)))
        sections.append(Section("Anomalies", _build_anomaly_blocks(model, report)))
    features = [_build_features_table(model, report), *_build_correlation_blocks(model, report)]
    if model.schema.categorical:
        features.append(_build_categories_table(model))
    sections += [Section("Model", model_blocks), Section("Features", features)]
    if model.tuning:
        sections.append(Section("Threshold", build_sweep_blocks(model.tuning)))
    return sections


def get_feature_names(model: FittedModel, report: ReportData | None) -> list[str]:
    return (report or model.schema).feature_names


def format_feature_labels(model: FittedModel, report: ReportData | None) -> list[str]:
    """Return the feature names, with the rate's unit appended for counters."""
    unit = " per second" if model.is_timed else " per row"
    names, counter_indices = get_feature_names(model, report), set(model.schema.counter_indices)
    return [name + unit * (index in counter_indices) for index, name in enumerate(names)]


def format_group_name(model: FittedModel, key: Key) -> str:
    """Join the parts of `key`, prefixing numeric ones with their column: `web-1, hour=07`."""
    parts = zip(model.schema.by + model.schema.time_parts, key, strict=False)
    return ", ".join(f"{by}={part}" if part.isdigit() else part or "(empty)" for by, part in parts)


def _build_label_blocks(report: ReportData, metrics: LabelMetrics) -> list[DisplayBlock]:
    confusion = metrics.confusion
    table = build_confusion_table("Against the labels", confusion)
    if confusion.anomaly_count:
        text = f"On {report.name}, F1 is {confusion.compute_f_score():.3f}."
    else:
        text = f"No row of {report.name} is labelled as an anomaly, so there is no F1. "
        text += f"{format_percent(confusion.false_alarm_rate)} of its normal rows are flagged."
        table = replace(table, caption="")
    if not np.isnan(auc := metrics.auc):
        text += f" Ranked by severity, AP is {metrics.average_precision:.3f} (by chance, "
        text += f"{confusion.anomaly_count / confusion.row_count:.2g}) and ROC AUC is {auc:.3f}."
    if uses := " and ".join(report.earlier_uses):
        text += f" This is no held-out test: it has the model's {uses} data, so it is optimistic."
    if unlabelled_count := report.counts.row_count - confusion.row_count:
        text += f" It leaves out {format_count(unlabelled_count, 'row')} with no label."
    return [text, table]


def _build_anomaly_blocks(model: FittedModel, report: ReportData) -> list[DisplayBlock]:
    blocks: list[DisplayBlock] = [_build_counts_table(report), *report.notes]
    if bad_cell_count := report.counts.bad_cell_count:
        blocks.append(f"{format_count(bad_cell_count, 'cell')} or rows could not be read.")
    if report.group_row_counts:
        blocks.append(_build_groups_table(model, report))
    if report.worst_rows:
        blocks.append(_build_worst_rows_table(model, report))
    return blocks


def _build_counts_table(report: ReportData) -> DisplayTable:
    counts = {"normal": report.counts.normal_count, "anomalous": report.counts.flagged_count}
    if report.counts.unscored_count:
        counts["not scored"] = report.counts.unscored_count
    counts["all"] = total = report.counts.row_count
    rows = [[name, f"{count:,}", format_percent(count, total)] for name, count in counts.items()]
    return DisplayTable(f"Rows of {report.name}", ["result", "rows", "fraction"], "tnn", rows)


def _build_groups_table(model: FittedModel, report: ReportData) -> DisplayTable:
    row_counts, flagged_counts = report.group_row_counts, report.group_flagged_counts
    rows = []
    for key in sorted(row_counts, key=lambda key: (-flagged_counts[key], key))[:MAX_DISPLAY_ROWS]:
        name = format_group_name(model, key) + " (not in training)" * (key not in model.groups)
        percent = format_percent(flagged_counts[key], row_counts[key])
        rows.append([name, f"{row_counts[key]:,}", f"{flagged_counts[key]:,}", percent])
    by = ", ".join(model.schema.by + model.schema.time_parts)
    caption = _describe_subset(len(rows), len(row_counts), "groups", "with the most flags")
    return DisplayTable("Groups", [by, "rows", "flagged", "fraction"], "tnnn", rows, caption)


def _build_worst_rows_table(model: FittedModel, report: ReportData) -> DisplayTable:
    show_file = report.input_count > 1 and not model.schema.by_file
    rows = [
        [
            f"{truncate_middle(Path(row.file).name, 24)}:" * show_file + str(row.row_number),
            *[row.time or ""] * report.has_times,
            format_severity(row.severity),
            _format_reason(model, row.key, row.reason),
        ]
        for row in report.worst_rows[:MAX_DISPLAY_ROWS]
    ]
    headers = ["row", *["time"] * report.has_times, "severity", "reason"]
    flagged_count = report.counts.flagged_count
    caption = _describe_subset(len(rows), flagged_count, "flagged rows", "most severe")
    return DisplayTable("Worst rows", headers, f"n{'t' * report.has_times}nw", rows, caption)


def _build_incidents_block(model: FittedModel, report: ReportData) -> DisplayBlock:
    worst = select_worst_incidents(report.incidents, MAX_DISPLAY_ROWS)
    rows = [
        [
            incident.first_time or f"row {incident.first_row:,}",
            _format_incident_length(report, incident) + "+" * incident.is_open,
            format_severity(incident.severity) if incident.kind == "anomaly" else incident.kind,
            _format_reason(model, incident.key, incident.reason),
        ]
        for incident in report.incidents
        if incident in worst
    ]
    caption = _describe_subset(len(rows), report.incident_count, "incidents", "worst")
    if any(incident.is_open for incident in worst):
        caption += " A + marks one that is open when the data ends."
    headers = ["from", "lasted", "severity", "at its worst"]
    table = DisplayTable("Incidents", headers, "tnnw", rows, caption.strip())
    return table if rows else "There were no incidents."


def _format_incident_length(report: ReportData, incident: ReportedIncident) -> str:
    start, end = report.get_span(incident)
    if report.axis_kind == "date" and end > start:
        return format_duration(end - start)
    row_count = incident.flagged_count
    return format_count(row_count, "row") if row_count else format_number(abs(end - start))


def _format_reason(model: FittedModel, key: Key, reason: str) -> str:
    return f"{format_group_name(model, key)}: {reason}" if key else reason


def _build_features_table(model: FittedModel, report: ReportData | None) -> DisplayTable:
    labels, statistics = format_feature_labels(model, report), format_feature_statistics(model)
    indices, caption = list(range(len(labels))), "μ, σ, skew and shape are of the training rows."
    empty_counts, row_count = model.training.empty_cell_counts, model.pooled.row_count
    response_indices = set(model.schema.response_indices)
    if new_data := report if report and not report.is_training else None:
        empty_counts, row_count = tuple(new_data.empty_cell_counts), new_data.counts.row_count
        caption += f" Empty cells, and how far the mean has moved, are of {new_data.name}."
    if len(labels) > MAX_DISPLAY_COLUMNS:
        indices = sorted((report.ranked_features if report else indices)[:_TRUNCATED_FEATURE_COUNT])
        criterion = "most anomalous or moved" if report else "first"
        caption = f"{_describe_subset(len(indices), len(labels), 'features', criterion)} {caption}"
    rows = [
        [
            truncate_middle(labels[index], 60) + " (given)" * (index not in response_indices),
            *statistics[index],
            f"{model.training.profiles[index].skew:z.1f}",
            format_percent(empty_counts[index], row_count),
            _format_histogram(model.training.profiles[index]),
            *([_format_mean_shift(new_data.mean_shifts[index])] if new_data else []),
        ]
        for index in indices
    ]
    headers = ["feature", "μ", "σ", "skew", "empty", "shape", *["moved"] * bool(new_data)]
    return DisplayTable("Features", headers, "tnnnnbn"[: len(headers)], rows, caption)


def _build_categories_table(model: FittedModel) -> DisplayTable:
    rows = []
    for table in model.context.frequencies if model.context else ():
        counts = sorted(table.counts.items(), key=lambda item: -item[1])
        extremes = [
            f"{truncate_middle(value, 24)} ({format_percent(count, table.row_count)})"
            for value, count in (counts[0], counts[-1])
        ]
        rows.append([truncate_middle(table.column, 60), f"{len(counts):,}", *extremes])
    headers = ["column", "values", "most frequent", "least frequent"]
    return DisplayTable("Categories in training", headers, "tnww", rows)


def _format_mean_shift(z: float) -> str:
    if abs(z) >= 1000:
        return "<-999σ" if z < 0 else ">+999σ"
    return "" if np.isnan(z) else f"{z:+z.1f}σ"


def _format_histogram(profile: Profile) -> str:
    heights = profile.fractions.reshape(12, -1).sum(axis=1)
    bar_indices = np.ceil(heights / (heights.max() or 1) * (len(_BARS) - 1)).astype(int)
    return "".join(_BARS[index] for index in bar_indices)


def _build_correlation_blocks(model: FittedModel, report: ReportData | None) -> list[DisplayTable]:
    labels = [truncate_middle(label, 60) for label in format_feature_labels(model, report)]
    rows = [[labels[i], labels[j], f"{r:+.3f}"] for i, j, r in find_top_correlations(model)]
    table = DisplayTable("Strongest correlations", ["feature", "with", "r"], "ttn", rows)
    return [table] if rows else []


def _describe_subset(count: int, total: int, plural_noun: str, criterion: str) -> str:
    return f"Of {total:,} {plural_noun}, the {count} {criterion}." if count < total else ""
