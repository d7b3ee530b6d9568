"""Plot the distribution of severity, and the threshold sweep."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from anomcli.model.fitted import FittedModel, Tuning
from anomcli.output.formatting import format_epsilon
from anomcli.output.plots import style
from anomcli.output.plots.style import Panel, Plot
from anomcli.readers.columns.categories import ANOMALY
from anomcli.reporting.row_sample import RowSample
from anomcli.stats.arrays import Floats
from anomcli.stats.view_output import compute_severity


def draw_scores(sample: RowSample) -> Plot:
    x, threshold = style.scale_severity(sample.severity), style.scale_severity(1)
    panel = Panel.from_heights([1.7, 1.3], left=0.35)
    histogram_axes, strip_axes = panel.axes
    x_max = max(x.max(), threshold + 0.2)
    bin_count = int(np.clip(2 * sample.uniform_mask.sum() ** (1 / 3), 5, 50) * x_max / threshold)
    histogram = np.histogram(x[sample.uniform_mask], bin_count, (0, x_max))
    histogram_axes.stairs(*histogram, fill=True, color=style.SKY)
    histogram_axes.set(ylabel="rows", xlim=style.pad_range(0, x_max, 0.03))

    # Labelled anomalies get a separate strip above the other rows.
    y = np.random.default_rng(0).random(len(x)) + 1.3 * (sample.labels == ANOMALY)
    style.draw_rows(strip_axes, sample, ..., x, y, sample.severity > style.MAX_DISPLAYED_SEVERITY)
    for axes in panel.axes:
        axes.axvline(threshold, color=style.INK, ls="--", label="threshold")
        axes.set_yticks([])
    strip_axes.set_xlabel("severity")
    style.set_severity_ticks(strip_axes.xaxis)
    caption = (
        "Rows with a severity above 1 are flagged. A clear gap at the line means that the "
        "flags do not depend on the exact threshold. The scale is compressed on the right."
    )
    return Plot([panel], "How severe the rows are", caption)


def _draw_points(axes: Axes, x: Floats, y: list[float], c: str, label: str, **_: object) -> None:
    marker = {"precision": "x", "recall": "+"}.get(label, ".")
    axes.plot(x, y, marker, c=c, ms=6, label=label)


def draw_sweep(model: FittedModel, tuning: Tuning) -> Plot:
    log_epsilon = tuning.log_thresholds[tuning.best_index]
    log_peak = max(model.pooled.log_peak, log_epsilon + 1)
    x = style.scale_severity(compute_severity(tuning.log_thresholds, log_peak, log_epsilon))
    confusions = [tuning.get_confusion(index) for index in range(len(x))]
    metric, panel = f"F{tuning.beta:g}", Panel.from_heights([2.5], left=0.45)
    (axes,) = panel.axes
    # Interpolation would show unattainable values.
    draw: Callable[..., object] = partial(axes.step, x, where="mid")
    if tuning.steps:  # Equal steps in p leave wide ranges of severity unmeasured.
        draw = partial(_draw_points, axes, x)
    draw([c.precision for c in confusions], c=style.ORANGE, ls="--", label="precision")
    draw([c.recall for c in confusions], c=style.GREEN, ls=":", lw=2, label="recall")
    draw([c.compute_f_score(tuning.beta) for c in confusions], c=style.BLUE, lw=2.2, label=metric)
    f_score = tuning.confusion.compute_f_score(tuning.beta)
    axes.axvline(x[tuning.best_index], color=style.INK, lw=0.9)
    axes.plot(x[tuning.best_index], f_score, "o", c=style.INK, ms=7, label="chosen")
    axes.set(ylim=(-0.02, 1.04), xlabel="flag above this severity")
    style.set_severity_ticks(axes.xaxis)
    caption = (
        f"On the validation rows. The chosen ε = {format_epsilon(log_epsilon)} is a severity of 1, "
        f"and has {metric} = {f_score:.3f}. Precision is the fraction of flags that are right; "
        "recall, the fraction of anomalies found."
    )
    caption += " Only the marked thresholds were evaluated." * bool(tuning.steps)
    if tuning.confusion.true_positive_weight is not None:
        caption += " The curves count rows, but ε was chosen with the anomalies' weights."
    return Plot([panel], f"{metric}, precision and recall against the threshold", caption)
