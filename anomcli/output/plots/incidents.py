"""Plot the top features of the worst incidents against their expected bands."""

import re

import numpy as np
from matplotlib.axes import Axes

from anomcli.limits import MAX_VALUE
from anomcli.output.describe_report import format_feature_labels, format_group_name
from anomcli.output.formatting import format_severity
from anomcli.output.plots import style
from anomcli.output.plots.style import Panel, Plot
from anomcli.reporting.report_data import ReportData
from anomcli.reporting.row_sample import RowSample
from anomcli.reporting.traces import Trace
from anomcli.stats.arrays import Bools, Floats

_MAX_GAP_STEPS = 10
"""A line is broken where the gap between rows exceeds this multiple of the median step."""


def draw_incidents(report: ReportData, sample: RowSample) -> Plot:
    panels = [_draw_trace(report, sample, trace) for trace in report.traces]
    caption = (
        "The band is what the model expected at the time, given the row's other columns, in the "
        "view that flagged the incident. Leaving it is about enough to flag a row. A row can also "
        "be flagged inside it, by several columns together or by another view."
    )
    caption += report.counts.model.detector.is_adaptive * (
        " The band follows a lasting fault, whose incident stays open after the last flagged row."
    )
    return Plot(panels, "The worst incidents, column by column", caption)


def _draw_trace(report: ReportData, sample: RowSample, trace: Trace) -> Panel:
    model, incident, k = report.counts.model, trace.incident, len(trace.feature_indices)
    panel = Panel.from_heights([(2.1 - 0.28 * (k - 1)) / min(k, 2)] * k, top=0.7, gap=0.28)
    series_name = style.format_label(format_group_name(model, incident.key), 26)
    summary: str = incident.kind
    if incident.kind == "anomaly":
        summary = f"severity {format_severity(incident.severity)}"
    start = style.format_label(incident.first_time or f"row {incident.first_row:,}")
    title = f"{series_name}{': ' if incident.key else ''}{summary}\nfrom {start}"
    panel.figure.suptitle(title, x=0.02, y=0.98, ha="left", size="medium", weight="bold")

    steps = np.diff(trace.positions)
    gap_indices = np.flatnonzero(steps > _MAX_GAP_STEPS * np.median(steps)) + 1
    x = np.insert(style.to_axis_positions(report, sample, trace.positions), gap_indices, np.nan)
    flagged = np.insert(trace.severity > 1, gap_indices, False)
    values = np.insert(trace.values, gap_indices, np.nan, axis=0)
    span = style.to_axis_positions(report, sample, report.get_span(incident))
    labels = format_feature_labels(model, report)
    for index, (axes, feature) in enumerate(zip(panel.axes, trace.feature_indices, strict=True)):
        name = model.schema.feature_names[feature]
        sign = (name in model.schema.only_high) - (name in model.schema.only_low)
        _draw_feature(axes, x, values[:, index], flagged, trace.reason_template, sign)
        axes.set_title(style.format_label(labels[feature], 34), pad=3, loc="right")
        axes.axvspan(*span, **style.get_incident_style(incident.kind))
    style.format_time_axis(panel.axes[-1], report)
    return panel


def _draw_feature(
    axes: Axes, x: Floats, values: Floats, flagged: Bools, reason_template: str, sign: int
) -> None:
    """Draw `values` (p, 5) of a `Trace`. `sign` is 1 for --only-high, -1 for --only-low, or 0."""
    y, derived_y, low, mean, high = np.where(np.abs(values) < MAX_VALUE, values, np.nan).T
    label, colour = "actual", style.BLUE
    # The reason template is the only description of a view's derived values.
    if match := re.search(r"averaged over \S+ rows", reason_template):
        axes.plot(x, y, color=style.GREY, lw=0.6, label="each row")
        y, label, colour = derived_y, match[0], style.GREEN
    elif match := re.search(r"\{value\} (a row|a day)", reason_template):
        y, label, colour = derived_y, f"change {match[1]}", style.GREEN
    axes.plot(x, y, color=colour, lw=1.2, label=label)
    axes.plot(x[flagged], y[flagged], ".", color=style.VERMILION, ms=4, label="flagged")
    axes.plot(x, mean, color=style.INK, ls=":", lw=0.9, label="expected")
    axes.update_datalim(np.c_[np.tile(x, 2), np.append(low, high)])
    bottom, top = axes.get_ylim()
    low, high = np.where(sign > 0, bottom, low), np.where(sign < 0, top, high)
    axes.fill_between(x, low, high, color=style.SKY, alpha=0.35, lw=0, label="expected band")
    axes.set_ylim(bottom, top)
    axes.margins(x=0)
    axes.locator_params("y", nbins=4)
