"""Plot each feature's histogram under the fitted density."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from anomcli.model.fitted import FittedModel
from anomcli.output.describe_model import get_display_stds
from anomcli.output.describe_report import format_feature_labels
from anomcli.output.plots import style
from anomcli.output.plots.style import Panel, Plot
from anomcli.reporting.report_data import ReportData
from anomcli.stats.arrays import Floats
from anomcli.stats.density import Density
from anomcli.stats.profile import BIN_COUNT, Profile, compute_profiles
from anomcli.stats.sampling import subsample_rows

_MAX_PANELS = 48
_MAX_GROUPS = 300
_HISTOGRAM_STYLES: dict[str, dict[str, Any]] = {
    "training": {"color": style.SKY, "fill": True, "alpha": 0.55},
    "validation": {"color": style.GREEN, "ls": "--"},
    "this data": {"color": style.VERMILION},
}


def draw_distributions(model: FittedModel, report: ReportData | None) -> Plot:
    names, stds = format_feature_labels(model, report), get_display_stds(model)
    features = sorted((report.ranked_features if report else range(len(names)))[:_MAX_PANELS])
    datasets = {"training": [model.training.profiles[feature] for feature in features]}
    if model.tuning and model.tuning.profiles:
        datasets["validation"] = [model.tuning.profiles[feature] for feature in features]
    if report and (sample := report.sample) and not report.is_training:
        datasets["this data"] = list(compute_profiles(sample.x[sample.uniform_mask][:, features]))

    column_count = 2 if len(features) <= 6 else 4
    panels = [Panel.from_heights([3.2 / column_count], left=0.2, top=0.1) for _ in features]
    for index, feature in enumerate(features):
        (axes,) = panels[index].axes
        if stds[feature]:
            profiles = {name: p[index] for name, p in datasets.items() if p[index].fractions.any()}
            _draw_feature(axes, model, feature, profiles)
        else:
            text = f"always {model.mean[feature]:.6g}\nin training"
            axes.text(0.5, 0.4, text, ha="center", color=style.GREY)
            axes.set_xticks([])
        axes.set_xlabel(style.format_label(names[feature], 88 // column_count), size=8.5)
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
    caption = "Where the line and the bars disagree, --transform or --components may fit better."
    if model.detector.is_adaptive:
        caption = "The line is what training found. The model has gone on learning since."
    title = "Distributions and the fitted density"
    if not _has_marginal_density(model):
        title, caption = "Distributions", "A model with --rank or --given has no density to draw."
    if len(features) < len(names):
        criterion = "most anomalous or shifted" if report else "first"
        caption = f"The {len(features)} {criterion} of {len(names):,} features. {caption}"
    caption += " Far outliers are left out."
    return Plot(panels, title, caption, column_count)


def _draw_feature(
    axes: Axes, model: FittedModel, feature_index: int, profiles: dict[str, Profile]
) -> None:
    bounds = [bound for profile in profiles.values() for bound in (profile.low, profile.high)]
    low, high = style.pad_range(min(bounds, default=0), max(bounds, default=0), 0.08)
    max_height = 0.0
    for name, profile in profiles.items():
        # A constant feature gets one bar that is wide enough to see.
        width = profile.high - profile.low or (high - low) / 2
        edges = (profile.low + profile.high) / 2 + width * np.linspace(-0.5, 0.5, BIN_COUNT + 1)
        heights = profile.fractions * BIN_COUNT / width
        axes.stairs(heights, edges, lw=1.1, label=name, **_HISTOGRAM_STYLES[name])
        max_height = max(max_height, heights.max())
    if _has_marginal_density(model):
        grid = np.linspace(low, high, 200)
        density = _compute_marginal_density(model, feature_index, grid)
        axes.plot(grid, density, color=style.INK, lw=1.4, label="fitted density")
        max_height = np.clip(density.max(), max_height, 1.6 * max_height)
    axes.set(xlim=(low, high), ylim=(0, 1.08 * max_height or 1))
    axes.locator_params("x", nbins=3)


def _has_marginal_density(model: FittedModel) -> bool:
    """Normal scores have no Jacobian, and the density of `--given` is of adjusted values."""
    return not (model.config.rank or model.schema.given)


def _compute_marginal_density(model: FittedModel, feature_index: int, grid: Floats) -> Floats:
    """Return one feature's density at `grid`, with the groups weighted by their row counts."""
    view = model.full_view
    baselines = view.baselines[1:] or view.baselines
    baselines = [baselines[i] for i in subsample_rows(np.arange(len(baselines)), _MAX_GROUPS)]
    density = Density([baseline.mixture for baseline in baselines], view.transform)
    x, groups = np.tile(grid, len(baselines)), np.repeat(np.arange(len(baselines)), len(grid))
    log_density = density.select_columns([feature_index]).compute_log_density(x[:, None], groups)
    weights = [baseline.row_count + 1e-9 for baseline in baselines]
    return np.average(np.exp(log_density).reshape(len(baselines), -1), axis=0, weights=weights)
