"""Plot each series' severity, or a single feature's values, over time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import num2date

from anomcli.model.series_arrays import Key
from anomcli.output.describe_report import format_feature_labels, format_group_name
from anomcli.output.plots import style
from anomcli.output.plots.style import Panel, Plot
from anomcli.reporting.incidents import ReportedIncident, select_worst_incidents
from anomcli.reporting.report_data import ReportData
from anomcli.reporting.row_sample import RowSample
from anomcli.stats.arrays import Floats

_MAX_SUBPLOTS = 10


def draw_timeline(report: ReportData, sample: RowSample) -> Plot:
    keys = _rank_series(report, sample)
    top_keys = sorted(keys if len(keys) <= _MAX_SUBPLOTS else keys[: _MAX_SUBPLOTS - 1])
    titles = [format_group_name(report.counts.model, key) for key in top_keys]
    if other_count := len(keys) - len(top_keys):
        titles.append(f"{other_count:,} other series")
    subplots = dict.fromkeys(keys, len(top_keys)) | {key: i for i, key in enumerate(top_keys)}
    row_subplots = np.array([subplots[key] for key in sample.series_keys])[sample.series_indices]

    heights = [np.clip(3.6 / len(titles), 0.6, 2.4)] * len(titles)
    panel = Panel.from_heights(heights, left=0.55, gap=0.24)
    x = style.to_axis_positions(report, sample, report.get_positions(sample))
    y = style.scale_severity(sample.severity)
    ticks = (1, 10, 100) if len(titles) > 2 else (0, 1, 2, 5, 10, 30, 100)
    for index, axes in enumerate(panel.axes):
        mask = row_subplots == index
        is_clipped = sample.severity[mask] > style.MAX_DISPLAYED_SEVERITY
        style.draw_rows(axes, sample, mask, x[mask], y[mask], is_clipped)
        axes.axhline(style.scale_severity(1), color=style.INK, ls="--", lw=1, label="threshold")
        axes.set_ylim(style.pad_range(0, max(y.max(), style.scale_severity(1.5)), 0.08))
        style.set_severity_ticks(axes.yaxis, ticks)
        axes.set_title(style.format_label(titles[index]), pad=2)
        # An incident with no key, such as a silence of the whole log, appears in every subplot.
        incidents = [i for i in report.incidents if not i.key or subplots[i.key] == index]
        _draw_incident_spans(axes, report, sample, incidents)
    _format_x_axis(panel.axes[-1], report, x)
    panel.figure.supylabel("severity", x=0.005, size="medium")
    caption = "Rows above the dashed line are flagged. The scale is compressed at the top."
    if other_count:
        caption += f" The {len(top_keys)} worst series are separate. Pick any other with --group."
    if report.is_series and report.incident_count > len(report.incidents):
        caption += f" The {len(report.incidents)} worst incidents are shaded."
    title = "Severity by row" if report.axis_kind == "row" else "Severity over time"
    return Plot([panel], title, caption)


def draw_values(report: ReportData, sample: RowSample) -> Plot:
    """Draw the replacement for the scatter plot when the model has one feature."""
    values, panel = sample.x[:, 0], Panel.from_heights([2.5])
    x = style.to_axis_positions(report, sample, report.get_positions(sample))
    y = values.clip(*style.pad_range(*style.compute_display_range(values, ~sample.flagged), 0.03))
    (axes,) = panel.axes
    style.draw_rows(axes, sample, ..., x, y, y != values)
    _format_x_axis(axes, report, x)
    name = format_feature_labels(report.counts.model, report)[0]
    axes.set_title(style.format_label(name), loc="right")
    _draw_incident_spans(axes, report, sample, report.incidents)
    return Plot([panel], "The values", "Each row's value, with the flagged rows marked.")


def _rank_series(report: ReportData, sample: RowSample) -> list[Key]:
    """Return all series keys, sorted by their worst incident and then by their worst row."""
    incidents = select_worst_incidents(report.incidents, len(report.incidents))
    by_incident = [incident.key for incident in incidents if incident.key]
    row_order = np.argsort(-sample.severity, kind="stable")
    by_row = [sample.series_keys[index] for index in sample.series_indices[row_order]]
    return list(dict.fromkeys([*by_incident, *by_row, *sorted(sample.series_keys)]))


def _draw_incident_spans(
    axes: Axes, report: ReportData, sample: RowSample, incidents: list[ReportedIncident]
) -> None:
    for kind in sorted({incident.kind for incident in incidents}) if report.is_series else ():
        spans = [report.get_span(incident) for incident in incidents if incident.kind == kind]
        bars = [(low, high - low) for low, high in style.to_axis_positions(report, sample, spans)]
        transform = axes.get_xaxis_transform()
        axes.broken_barh(bars, (0, 1), transform=transform, **style.get_incident_style(kind))
    axes.margins(x=0.01)


def _format_x_axis(axes: Axes, report: ReportData, x: Floats) -> None:
    style.format_time_axis(axes, report)
    if report.axis_kind == "date":
        days = (f"{num2date(bound):%Y-%m-%d}" for bound in (np.nanmin(x), np.nanmax(x)))  # type: ignore[no-untyped-call]
        axes.set_xlabel(" to ".join(dict.fromkeys(days)))
