"""An incident's features over time, with the band that the model expected at each row."""

import re

import numpy as np

from anomcli.frozen import Frozen, replace
from anomcli.model.bands import compute_view_bands
from anomcli.model.fitted import FittedModel
from anomcli.model.view_scores import ViewScores
from anomcli.pipeline.feature_batch import FeatureBatch, filter_rows
from anomcli.pipeline.scored_batch import ScoredBatch
from anomcli.reporting.incidents import ReportedIncident
from anomcli.stats.adaptive.state import TREND_CYCLES
from anomcli.stats.arrays import Floats, Ints

_MAX_POINTS = 600


class Trace(Frozen):
    """p rows of one series, downsampled to the most severe row in each of `_MAX_POINTS` bins."""

    incident: ReportedIncident
    feature_indices: list[int]  # (k,)
    start: float  # of the displayed range: a timestamp or a row number, like `positions`
    end: float
    positions: Floats  # (p,), ascending
    severity: Floats  # (p,)
    values: Floats  # (p, k, 5): the raw value, the view's value, and the band's low, mean and high
    reason_template: str = ""  # of the view that flagged the incident


def extend_trace(trace: Trace, model: FittedModel, batch: FeatureBatch, positions: Floats) -> Trace:
    """Return `trace` with the rows of `batch` that are in its series and range."""
    key_matches = np.array([key == trace.incident.key for key in batch.series.values])
    mask = key_matches[batch.series.codes] & (positions >= trace.start) & (positions <= trace.end)
    if not mask.any():
        return trace
    scored, positions = ScoredBatch.from_batch(model, filter_rows(batch, mask)), positions[mask]
    selected = _downsample_rows(trace, positions, scored.scores.severity)
    values = np.full((len(selected), len(trace.feature_indices), 5), np.nan)
    values[..., 0] = scored.batch.x[selected][:, trace.feature_indices]
    if trace.incident.view_index < len(scored.scores.views):
        view = scored.scores.views[trace.incident.view_index]
        view_indices = np.full(len(positions), -1)
        view_indices[view.rows] = np.arange(len(view.scores))
        view_indices = view_indices[selected]
        is_scored = (view_indices >= 0) & ~np.isnan(view.scores[view_indices])
        if is_scored.any():
            x = scored.batch.x[selected[is_scored]]
            view_values = _compute_view_values(model, view, view_indices[is_scored], x)
            values[is_scored, :, 1:] = view_values[:, trace.feature_indices]
        trace = replace(trace, reason_template=view.output.reason_template)
    positions = np.concatenate([trace.positions, positions[selected]])
    severity = np.concatenate([trace.severity, scored.scores.severity[selected]])
    retained = _downsample_rows(trace, positions, severity)
    values = np.concatenate([trace.values, values])[retained]
    return replace(trace, positions=positions[retained], severity=severity[retained], values=values)


def _downsample_rows(trace: Trace, positions: Floats, severity: Floats) -> Ints:
    """Return the index of the most severe row in each bin."""
    bins = (positions - trace.start) * _MAX_POINTS // (trace.end - trace.start)
    order = np.lexsort((-severity, bins))
    return order[np.unique(bins[order], return_index=True)[1]]


def _compute_view_values(
    model: FittedModel, view: ViewScores, row_indices: Ints, x: Floats
) -> Floats:
    """Return the view's value and its band's low, mean and high (r, d, 4), in input units.

    `x` (r, d) holds the raw values. A feature that is not in the view is NaN.
    """
    output, r, k = view.output, len(row_indices), len(view.columns)
    cells = np.dstack([output.values[row_indices], compute_view_bands(view, row_indices)])
    # An adaptive view zeroes a statistic that does not count, which is not a measured value.
    is_zeroed = (output.values[row_indices] == 0) & model.detector.is_adaptive
    columns = np.tile(np.arange(k).repeat(4), (r, 1))
    cells = output.to_input_units(row_indices[:, None], columns, cells.reshape(r, -1))
    values = np.full((*x.shape, 4), np.nan)
    values[:, view.columns] = cells.reshape(r, k, 4)
    values[:, view.columns, 0] = np.where(is_zeroed, np.nan, values[:, view.columns, 0])
    # For a change, a percentage is of the level, and a trend's tolerance spans several days.
    change = re.search(r"\{value\} a (row|day)", output.reason_template)
    tolerances = model.compute_tolerances(x if change else values[..., 2])
    tolerances /= TREND_CYCLES if change and change[1] == "day" else 1
    values[..., 1] = np.minimum(values[..., 1], values[..., 2] - tolerances)
    values[..., 3] = np.maximum(values[..., 3], values[..., 2] + tolerances)
    return values
