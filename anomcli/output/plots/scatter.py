"""Plot rows for pairs of features, over the model's density contours."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from anomcli.model.fitted import FittedModel
from anomcli.model.view import POOLED
from anomcli.output.describe_model import find_top_correlations
from anomcli.output.describe_report import format_feature_labels, format_group_name
from anomcli.output.plots import style
from anomcli.output.plots.style import Panel, Plot
from anomcli.reporting.report_data import ReportData
from anomcli.reporting.row_sample import RowSample
from anomcli.stats.arrays import Floats
from anomcli.stats.covariance import compute_correlation, find_null_directions
from anomcli.stats.density import Density

_MAX_PANELS = 4
_GRID_SIZE = 120

Projection = tuple[int, int, int]
"""The indices of a baseline, the x feature and the y feature."""


def draw_scatter(model: FittedModel, report: ReportData | None) -> Plot:
    sample, names = report.sample if report else None, format_feature_labels(model, report)
    projections = _select_projections(model, sample)
    height = 3.6 if len(projections) == 1 else 2.7
    panels = [Panel.from_heights([height], left=0.8) for _ in projections]
    for panel, (baseline_index, *features) in zip(panels, projections, strict=True):
        _draw_projection(panel.axes[0], model, sample, baseline_index, features)
        panel.axes[0].set_xlabel(style.format_label(names[features[0]]))
        panel.axes[0].set_ylabel(style.format_label(names[features[1]], 34))
    quantity = "density of the normal scores" if model.config.rank else "density"
    caption = f"Grey lines are contours of the {quantity} of the two features alone. "
    if model.detector.is_adaptive and sample:
        caption = "The model keeps learning, so it has no fixed density or boundary to draw."
    elif model.schema.given:
        caption = "The density depends on each row's --given columns, so it has no fixed contours."
    elif model.detector.is_adaptive:
        caption += "They are of the training rows; the model goes on learning."
    elif any(_has_boundary(model, features) for _, *features in projections):
        caption += "Rows outside the bold line are flagged."
        caption += " Another view may flag rows inside it." * (len(model.views) > 1)
    else:
        caption += "The score depends on more than that, so a flagged row may look ordinary here."
    title = "Rows and the model's density" if len(names) == 2 else "Pairs of features"
    title = "Pairs of features" if model.schema.given else title
    if len(names) > 2 and sample and sample.flagged.any():
        title = "The pairs that best explain the flags"
    return Plot(panels, title, caption)


def _has_boundary(model: FittedModel, features: Sequence[int]) -> bool:
    """Return whether p(x) = ε is a fixed curve in the plane of the two `features`."""
    columns = model.first_view.columns or range(len(model.mean))
    is_one_sided = model.schema.only_high or model.schema.only_low
    is_rescored = is_one_sided or model.schema.tolerances or model.context
    return sorted(columns) == sorted(features) and not (model.detector.is_adaptive or is_rescored)


def _select_projections(model: FittedModel, sample: RowSample | None) -> list[Projection]:
    """Return the projections that explain the most flags, or else the most correlated."""
    flag_counts: Counter[Projection] = Counter()
    if sample and sample.flagged.any():
        # If a reason names one feature, it is paired with the most correlated other feature.
        correlations = np.abs(compute_correlation(model.covariance))
        np.fill_diagonal(correlations, -1)
        is_explained = sample.top_features[:, 0] >= 0  # A reason may name only a category.
        first, second = sample.top_features[is_explained].T[:2]
        second = np.where(second >= 0, second, correlations.argmax(axis=1)[first])
        features = np.sort([first, second], axis=0).tolist()
        baselines = sample.baseline_indices[is_explained].tolist()
        flag_counts.update(zip(baselines, *features, strict=True))
    if len(model.mean) == 2 or not flag_counts:
        sizes = {
            i: model.first_view.baselines[i].row_count for i in model.baseline_indices.values()
        }
        row_counts = Counter(sample.baseline_indices.tolist() if sample else sizes)
        baselines = [index for index, _ in row_counts.most_common()] or [POOLED]
        for pair in [(a, b) for a, b, _ in find_top_correlations(model)] or [(0, 1)]:
            flag_counts.update({(index, *pair): 0 for index in baselines})
    return [projection for projection, _ in flag_counts.most_common(_MAX_PANELS)]


def _draw_projection(
    axes: Axes,
    model: FittedModel,
    sample: RowSample | None,
    baseline_index: int,
    features: list[int],
) -> None:
    means, stds = (array[baseline_index, features] for array in model.means_and_stds)
    points, flagged = np.zeros((0, 2)), np.zeros(0, dtype=bool)
    if sample:
        points = sample.x[:, features]
        mask = (sample.baseline_indices == baseline_index) & ~np.isnan(points).any(axis=1)
        points, flagged = points[mask], sample.flagged[mask]

    # These points keep the baseline's range visible, wherever the rows are.
    anchors = means + stds * np.linspace(-1, 1, 50)[:, None] * (2.5 if len(points) else 6)
    is_typical = np.append(~flagged | (2 * flagged.sum() >= len(flagged)), [True] * len(anchors))
    ranges = [style.compute_display_range(x, is_typical) for x in np.vstack([points, anchors]).T]
    limits = np.array([style.pad_range(low, high, 0.12) for low, high in ranges])
    if sample:
        bounds = np.array([style.pad_range(low, high, 0.09) for low, high in ranges])
        clipped = points.clip(bounds[:, 0], bounds[:, 1])
        is_clipped = (clipped != points).any(axis=1)
        style.draw_rows(axes, sample, mask, clipped[:, 0], clipped[:, 1], is_clipped)
    if not (model.schema.given or (model.detector.is_adaptive and sample)):
        _draw_contours(axes, model, baseline_index, features, limits)
    axes.set(xlim=limits[0], ylim=limits[1])
    axes.locator_params(nbins=5)
    if model.groups:
        title = "groups not in training"
        if baseline_index != POOLED:
            title = format_group_name(model, list(model.groups)[baseline_index - 1])
        axes.set_title(style.format_label(title, 34), loc="right")


def _draw_contours(
    axes: Axes, model: FittedModel, baseline_index: int, features: list[int], limits: Floats
) -> None:
    """Draw contours of log10 p within `limits` (2, 2), the low and high of each axis."""
    view = model.first_view if _has_boundary(model, features) else model.full_view
    mixture = view.baselines[baseline_index].mixture
    density = Density([mixture], view.transform).select_columns(features)
    null_directions = find_null_directions(density.mixtures[0].covariances[0], margin=1e3)[0]
    if density.gaussians.constant_mask.all(axis=0).any() or null_directions.size:
        return  # The density is degenerate.
    x, y = np.meshgrid(*(np.linspace(low, high, _GRID_SIZE) for low, high in limits))
    z = density.compute_log_density(np.c_[x.ravel(), y.ravel()]).reshape(x.shape) / np.log(10)
    if (max_level := np.floor(z.max())) < -1e6:
        return
    levels = max_level - np.clip(np.ceil((max_level - z.min()) / 7), 1, 3) * np.arange(7)[::-1]
    contours = axes.contour(x, y, z, levels, colors=style.GREY, linewidths=0.7)
    axes.clabel(contours, fmt=lambda exponent: f"1e{exponent:.0f}", fontsize=7.5)
    axes.plot([], [], color=style.GREY, lw=0.7, label="equal density")
    if _has_boundary(model, features):
        boundary = (model.log_epsilon + model.threshold_offsets[baseline_index]) / np.log(10)
        axes.contour(x, y, z, [boundary], colors=style.INK, linewidths=2.4, zorder=4)
        axes.plot([], [], color=style.INK, lw=2.4, label="p(x) = ε")
