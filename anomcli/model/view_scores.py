"""One view's ln p, converted to the scale of ln ε on which all views compare."""

from functools import partial

import numpy as np

from anomcli.frozen import Frozen, replace
from anomcli.model.context import gather_conditions
from anomcli.model.detectors.protocol import DetectorInput
from anomcli.model.fitted import FittedModel
from anomcli.model.tolerances import apply_tolerances
from anomcli.model.view import View
from anomcli.stats.arrays import Floats, Ints
from anomcli.stats.view_output import ViewOutput, apply_one_sided, compute_severity


class ViewScores(Frozen):
    """One view's scores for some or all of n rows."""

    output: ViewOutput
    rows: Ints | slice  # the rows that the output covers
    columns: Ints  # the features that it covers
    scores: Floats  # on the scale of ln ε, as is `peak`
    peak: Floats | float
    max_drop: Floats | float  # how far ln p may fall from its peak before a row is flagged
    is_guard: bool = False
    is_primary: bool = False  # whether its ln p is the row's `log_density`

    def get_positions(self, rows: Ints) -> Ints:
        """Return the positions in the output of some of the n rows."""
        if isinstance(self.rows, slice) or not len(rows):
            return rows
        positions = np.zeros(self.rows.max() + 1, np.intp)
        positions[self.rows] = np.arange(len(self.rows))
        return positions[rows]


def score_view(
    model: FittedModel,
    output: ViewOutput,
    rows: Ints | None = None,
    columns: Ints | None = None,
    is_guard: bool = False,
) -> ViewScores:
    """Score a view whose threshold moves in proportion to ε, or for a guard, never."""
    columns = np.arange(len(model.mean)) if columns is None else columns
    threshold = model.log_epsilon if is_guard else model.pooled.log_threshold
    peak = max(model.pooled.log_peak, threshold + 1)
    severities = compute_severity(output.log_density, output.log_peak, output.log_threshold)
    scores = peak - (peak - threshold) * np.minimum(severities, 1e100) ** 2
    drop_ratio = 1 if is_guard else get_drop_ratio(model)
    max_drop = (output.log_peak - output.log_threshold) * drop_ratio
    covered = slice(None) if rows is None else rows
    return ViewScores(output, covered, columns, scores, peak, max_drop, is_guard)


def get_drop_ratio(model: FittedModel) -> float:
    """Return the squared distance of ε, as a multiple of that of the threshold which `fit` set."""
    threshold = model.pooled.log_threshold
    peak = max(model.pooled.log_peak, threshold + 1)
    return max(peak - model.log_epsilon, 0) / (peak - threshold)


def score_fixed_view(
    model: FittedModel, view: View, values: Floats, batch: DetectorInput
) -> ViewScores:
    """Score `values` (n, d) under the baselines of `view`."""
    context, schema, adjustment = model.context, model.schema, None
    if context and context.regression:
        conditions = gather_conditions(schema.given, schema.feature_names, values, batch.categories)
        centres = model.means_and_stds[0][batch.baseline_indices]
        adjustment = context.adjust_rows(conditions, values, centres, schema.response_indices)
    output = view.evaluate_rows(adjustment.x if adjustment else values, batch.baseline_indices)
    columns = np.array(view.columns) if view.columns else np.arange(len(model.mean))
    if adjustment:
        output = replace(output, to_input_units=partial(adjustment.restore_values, columns))
    if model.schema.only_high or model.schema.only_low:
        output = apply_one_sided(output, get_signs(model)[columns], batch.one_sided_mask)
    if model.schema.tolerances:
        compute_tolerances = partial(model.compute_tolerances, columns=columns)
        signs = get_signs(model)[columns]
        output = apply_tolerances(output, compute_tolerances, signs, batch.one_sided_mask)
    if adjustment:
        output = replace(output, log_density=output.log_density - adjustment.drops)
    if context and context.frequencies:
        output = context.add_categories(output, batch.categories)
    if view is not model.first_view:
        return score_view(model, output, None, columns, view.is_guard)
    # ε is on this view's scale. Each group's threshold keeps its distance from it, in logs.
    offsets = model.threshold_offsets[batch.baseline_indices]
    scores, peak = output.log_density - offsets, output.log_peak - offsets
    max_drop = peak - model.log_epsilon
    return ViewScores(output, slice(None), columns, scores, peak, max_drop, is_primary=True)


def get_signs(model: FittedModel) -> Ints:
    """Return 1 for each feature of --only-high, -1 for each of --only-low, and else 0."""
    high, low = model.schema.only_high, model.schema.only_low
    return np.array([(name in high) - (name in low) for name in model.schema.feature_names])
