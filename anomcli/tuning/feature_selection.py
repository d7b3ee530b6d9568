"""Supervised feature selection for `tune --search`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from anomcli.config import FeatureSelection, ModelConfig
from anomcli.model.fitted import FittedModel
from anomcli.model.view import POOLED
from anomcli.stats.arrays import Ints
from anomcli.stats.density import Density
from anomcli.stats.relevance import fit_kernel_widths, select_relevant_columns
from anomcli.training.fitting import refit_view
from anomcli.training.training_set import TrainingSet
from anomcli.tuning.validation import ValidationSet

FeatureSelector = Callable[[Ints], FeatureSelection]
"""Selects features using the labels of the given validation rows."""

MIN_SELECTION_ANOMALIES = 20
_MAX_WIDTH_RATIO = 30
"""A feature is dropped if its kernel width is this many times the smallest."""


def build_feature_selectors(
    model: FittedModel, training_set: TrainingSet, data: ValidationSet
) -> list[FeatureSelector]:
    """Return greedy selection without and with a transform, then selection by kernel width."""
    configs = ModelConfig("diag"), ModelConfig("diag", transform=True)
    plain, transformed = (refit_view(model, training_set, c).first_view.density for c in configs)
    varying = np.flatnonzero(~plain.gaussians.constant_mask[POOLED])
    if len(varying) < 2:
        return []

    def select_greedily(density: Density, row_indices: Ints) -> FeatureSelection:
        x, baselines = data.x[row_indices], data.baseline_indices[row_indices]
        marginals = [
            density.select_columns([column]).compute_log_density(x[:, [column]], baselines)
            for column in range(x.shape[1])
        ]
        standardized = np.column_stack(marginals) + np.log(density.gaussians.stds)[baselines]
        columns = select_relevant_columns(standardized, data.labels[row_indices])
        return FeatureSelection(tuple(columns.tolist()), transform=density is transformed)

    def select_by_width(row_indices: Ints) -> FeatureSelection:
        statistics, keys = training_set.statistics, training_set.group_keys
        baselines = np.array([model.baseline_indices.get(key, POOLED) for key in keys])
        training_z = plain.gaussians.impute_z_scores(baselines[statistics.groups], statistics.x)
        z = plain.gaussians.impute_z_scores(data.baseline_indices[row_indices], data.x[row_indices])
        widths = fit_kernel_widths(training_z[:, varying], z[:, varying], data.labels[row_indices])
        order = np.argsort(widths)[: np.count_nonzero(widths < _MAX_WIDTH_RATIO * widths.min())]
        columns = tuple(varying[order].tolist())
        return FeatureSelection(columns, widths=tuple(widths[order].tolist()))

    return [partial(select_greedily, plain), partial(select_greedily, transformed), select_by_width]
