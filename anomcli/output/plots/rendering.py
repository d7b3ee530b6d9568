"""Select the plots that apply to a model and its report, and render them as images."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

import matplotlib.style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from anomcli.files import open_atomic, reject_overwrite
from anomcli.frozen import Frozen
from anomcli.model.fitted import FittedModel
from anomcli.output.plots.distributions import draw_distributions
from anomcli.output.plots.incidents import draw_incidents
from anomcli.output.plots.scatter import draw_scatter
from anomcli.output.plots.scores import draw_scores, draw_sweep
from anomcli.output.plots.style import NARROW_WIDTH, RC_PARAMS, WIDTH, Panel, Plot
from anomcli.output.plots.timeline import draw_timeline, draw_values
from anomcli.reporting.report_data import ReportData

_DOTS_PER_INCH = 150


class RenderedPlot(Frozen):
    name: str
    section: str  # of the report
    title: str
    caption: str
    legend: Image.Image
    panels: list[Image.Image]
    column_count: int
    narrow_panel: Image.Image | None  # a full-width panel, rendered again for narrow screens


def render_plots(model: FittedModel, report: ReportData | None) -> list[RenderedPlot]:
    rendered = []
    # matplotlib warns about, for example, a glyph that its font lacks.
    with matplotlib.style.context(["default", RC_PARAMS]), warnings.catch_warnings(action="ignore"):
        for name, section, plot in _iter_plots(model, report):
            column_count = min(plot.column_count, len(plot.panels))
            panels = [_render_panel(panel, WIDTH / column_count) for panel in plot.panels]
            narrow = _render_panel(plot.panels[0], NARROW_WIDTH) if column_count == 1 else None
            text, legend = (name, section, plot.title, plot.caption), _render_legend(plot)
            rendered.append(RenderedPlot(*text, legend, panels, column_count, narrow))
    return rendered


def write_plots(plots: list[RenderedPlot], directory: Path, inputs: Sequence[str | Path]) -> None:
    """Write one PNG file for each plot, refusing to overwrite any of `inputs`."""
    directory.mkdir(parents=True, exist_ok=True)
    for plot in plots:
        path = directory / f"{plot.name}.png"
        reject_overwrite(path, inputs)
        with open_atomic(path) as stream:
            stream.write(encode_png(_combine_images(plot)))


def encode_png(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "png", compress_level=3)
    return buffer.getvalue()


def _iter_plots(model: FittedModel, report: ReportData | None) -> Iterator[tuple[str, str, Plot]]:
    """Yield the name, report section and content of each plot."""
    sample = report and report.sample
    if report and sample:
        section = "Incidents" if report.is_series else "Anomalies"
        if report.traces:
            yield "incidents", section, draw_incidents(report, sample)
        yield "timeline", section, draw_timeline(report, sample)
        if len(model.mean) == 1:
            yield "values", "Anomalies", draw_values(report, sample)
    if len(model.mean) > 1 and (sample or not model.schema.given):
        yield "scatter", "Anomalies" if report else "Model", draw_scatter(model, report)
    if sample:
        yield "scores", "Anomalies", draw_scores(sample)
    yield "distributions", "Features", draw_distributions(model, report)
    if model.tuning:
        yield "sweep", "Threshold", draw_sweep(model, model.tuning)


def _render_panel(panel: Panel, width: float) -> Image.Image:
    panel.figure.set_figwidth(width)
    panel.figure.subplots_adjust(left=panel.left_margin / width, right=1 - 0.2 / width)
    return _render_figure(panel.figure)


def _render_legend(plot: Plot) -> Image.Image:
    handles = {
        label: handle
        for panel in plot.panels
        for axes in panel.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    column_count = 3 if max(map(len, handles), default=0) < 15 else 2
    figure = Figure((NARROW_WIDTH, 0.2 * math.ceil(len(handles) / column_count) + 0.1))
    options = {"fontsize": 8.5, "columnspacing": 0.8, "handlelength": 1.4, "handletextpad": 0.4}
    figure.legend(handles.values(), handles, loc="center", ncols=column_count, **options)
    return _render_figure(figure)


def _render_figure(figure: Figure) -> Image.Image:
    figure.set_dpi(_DOTS_PER_INCH)
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    return Image.frombytes("RGBA", size, pixels).convert("RGB")


def _combine_images(plot: RenderedPlot) -> Image.Image:
    """Return the legend above the grid of panels."""
    width, height = round(WIDTH * _DOTS_PER_INCH), plot.legend.height
    layout = [(plot.legend, ((width - plot.legend.width) // 2, 0))]
    for row in batched(plot.panels, plot.column_count, strict=False):
        layout += [(panel, (index * panel.width, height)) for index, panel in enumerate(row)]
        height += max(panel.height for panel in row)
    combined = Image.new("RGB", (width, height), "white")
    for image, position in layout:
        combined.paste(image, position)
    return combined
