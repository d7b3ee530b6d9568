"""Layout, axes and markers shared by the plots, in Okabe and Ito's colour-blind-safe palette."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure

from anomcli.frozen import Frozen
from anomcli.limits import MAX_VALUE
from anomcli.output.formatting import escape_control_characters, truncate_middle
from anomcli.readers.columns.categories import ANOMALY, NORMAL
from anomcli.reporting.report_data import ReportData
from anomcli.reporting.row_sample import RowSample
from anomcli.stats.arrays import Bools, Floats

BLUE, VERMILION, GREEN, ORANGE, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#56B4E9"
INK, GREY, PURPLE = "#1c2430", "#7a8594", "#CC79A7"
_INCIDENT_COLOURS = {
    "anomaly": "#F8E3B0",
    "frozen": "#C5EBDD",
    "empty": "#EFD6E4",
    "silent": "#D9DDE3",
    "new": "#DDEEF9",
}
WIDTH, NARROW_WIDTH = 8.0, 4.0  # inches, like all sizes in this package
MAX_DISPLAYED_SEVERITY = 100  # a higher severity is clipped

RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9.5,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.limits": (-3, 6),
    "axes.formatter.offset_threshold": 6,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "legend.frameon": False,
    "contour.negative_linestyle": "solid",
}


class Panel(Frozen):
    """A separate figure, so that a page can arrange panels in a row or in a column."""

    axes: list[Axes]  # top to bottom, sharing the x axis
    figure: Figure
    left_margin: float

    @classmethod
    def from_heights(
        cls, heights: Sequence[float], left: float = 0.7, top: float = 0.25, gap: float = 0.1
    ) -> Panel:
        """Stack one axes per height. Margins are fixed, as automatic layout doubles the time."""
        bottom = 0.5
        total_height = sum(heights) + top + bottom + gap * (len(heights) - 1)
        figure = Figure((WIDTH, total_height))
        grid = figure.add_gridspec(
            len(heights),
            height_ratios=heights,
            top=1 - top / total_height,
            bottom=bottom / total_height,
            hspace=gap / np.mean(heights),
        )
        return cls(list(grid.subplots(sharex=True, squeeze=False)[:, 0]), figure, left)


class Plot(Frozen):
    panels: list[Panel]
    title: str
    caption: str
    column_count: int = 2  # of panels, on a wide screen


def format_label(text: str, max_length: int = 40) -> str:
    return truncate_middle(escape_control_characters(text), max_length)


def get_incident_style(kind: str) -> dict[str, Any]:
    """Return the matplotlib options for shading an incident."""
    label = "incident" if kind == "anomaly" else kind
    return {"color": _INCIDENT_COLOURS[kind], "lw": 1.5, "zorder": 0, "label": label}


def draw_rows(
    axes: Axes, sample: RowSample, selection: Any, x: Floats, y: Floats, is_clipped: Bools
) -> None:
    """Draw the rows of `sample` that `selection` indexes, with markers by flag and label."""
    flagged, labels = sample.flagged[selection], sample.labels[selection]
    missed, false_alarm = ~flagged & (labels == ANOMALY), flagged & (labels == NORMAL)
    dot = {"s": 12, "alpha": 0.7} if len(y) < 1_000 else {"s": 4, "alpha": 0.4}
    marker = {"s": 30, "lw": 1.3} if (flagged | missed).sum() < 150 else {"s": 11, "lw": 0.6}
    flagged_label = "caught anomaly" if (sample.labels == ANOMALY).any() else "flagged"
    categories: list[tuple[str, Bools, str, dict[str, Any]]] = [
        ("normal", ~flagged & ~missed, BLUE, {**dot, "lw": 0}),
        (flagged_label, flagged & ~false_alarm, VERMILION, {**marker, "marker": "x"}),
        ("false alarm", false_alarm, PURPLE, {**marker, "marker": "s", "facecolors": "none"}),
        ("missed anomaly", missed, INK, {**marker, "facecolors": "none", "alpha": 0.7}),
    ]
    for label, in_category, colour, options in categories:
        if (mask := in_category & ~is_clipped).any():
            axes.scatter(x[mask], y[mask], color=colour, label=label, zorder=3, **options)
        if (mask := in_category & is_clipped).any():
            axes.scatter(x[mask], y[mask], 26, colour, marker="^", lw=0, zorder=3)
            axes.plot([], [], "^", color=GREY, ms=5, label="off the scale")


def scale_severity(severity: Any) -> Any:
    """Return axis coordinates: linear up to about 1, and logarithmic beyond."""
    return np.arcsinh(np.minimum(severity, MAX_DISPLAYED_SEVERITY))


def set_severity_ticks(axis: Axis, ticks: Sequence[float] = (0, 0.5, 1, 2, 5, 10, 30, 100)) -> None:
    low, high = axis.get_view_interval()
    ticks = [tick for tick in ticks if low <= scale_severity(tick) <= high]
    axis.set_ticks(scale_severity(ticks), [f"{tick:g}" for tick in ticks])


def to_axis_positions(report: ReportData, sample: RowSample, positions: Any) -> Floats:
    """Convert timestamps or row numbers to axis coordinates. Dates are in the data's local time."""
    positions = np.asarray(positions, float)
    if report.axis_kind != "date":
        return positions
    epoch = date2num(np.datetime64("1970-01-01"))  # type: ignore[no-untyped-call]
    # matplotlib fails on an axis that extends past the year 9999, which exports use for "never".
    return (sample.to_local_times(positions) / 86_400).clip(max=1e6) + epoch


def format_time_axis(axes: Axes, report: ReportData) -> None:
    if report.axis_kind == "date":
        locator = AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
        # For ticks that are years, months, days, hours, minutes and seconds apart.
        formats = ["%Y", "%b", "%b %d", "%H:%M", "%H:%M", "%H:%M:%S"]
        zero_formats = ["%Y", "%Y", "%b %d", "%b %d", "%H:%M", "%H:%M:%S"]
        formatter = ConciseDateFormatter(  # type: ignore[no-untyped-call]
            locator, formats=formats, zero_formats=zero_formats, show_offset=False
        )
        axes.xaxis.set(major_locator=locator, major_formatter=formatter)
    else:
        axes.locator_params("x", nbins=5, integer=report.axis_kind == "row")
        axes.set_xlabel(report.axis_kind)


def pad_range(low: float, high: float, fraction: float) -> tuple[float, float]:
    """Extend each end by `fraction` of the range, or by 5% of the value if the range is empty."""
    padding = fraction * (high - low) if high - low > 1e-9 * abs(high) else 0.05 * abs(high) or 1
    return low - padding, high + padding


def compute_display_range(values: Floats, is_typical: Bools) -> tuple[float, float]:
    """Return the range of the typical values, and of others within twice that range of them."""
    is_valid = np.abs(values) < MAX_VALUE
    typical = values[is_valid & is_typical] if (is_valid & is_typical).any() else values[is_valid]
    if not len(typical):
        return 0.0, 0.0
    low, high = np.quantile(typical, [0.002, 0.998], method="nearest")
    margin = 2 * (high - low) or np.inf
    visible = values[is_valid & (values >= low - margin) & (values <= high + margin)]
    return float(visible.min()), float(visible.max())
