"""Score labelled rows with models that were fitted without those rows and their labels."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from anomcli.model.fitted import FittedModel
from anomcli.parallel import run_in_order
from anomcli.stats.arrays import Floats, Ints
from anomcli.stats.sampling import compute_sample_size, subsample_rows
from anomcli.stats.sweep import FOLD_COUNT
from anomcli.stats.threshold import assign_time_folds
from anomcli.training.fitting import add_drift_variance, refit_smoothed_views, refit_view
from anomcli.tuning.validation import ValidationSet

RefitFunction = Callable[[Ints], FittedModel]
"""Fits a model on a subset of a `ValidationSet`'s retained rows."""

_MIN_ROWS = 4 * FOLD_COUNT


def compute_out_of_fold_scores(model: FittedModel, data: ValidationSet) -> Floats:
    """Return the scores (n,), out of fold if `data` is the training data.

    Rows that were not retained keep their scores: their file is too large for one row to matter.
    """

    def refit_model(indices: Ints) -> FittedModel:
        unsmoothed, config = data.build_training_set(model, indices), model.config
        refitted = refit_view(model, add_drift_variance(unsmoothed, unsmoothed, config), config)
        if not model.half_lives:
            return refitted
        smoothed = data.build_training_set(model, indices, use_smoothed=True)
        return refit_smoothed_views(refitted, smoothed, unsmoothed)

    scores = data.scores.copy()
    if not data.is_training or model.detector.is_adaptive or model.pooled.row_count < _MIN_ROWS:
        return scores
    if model.context:  # `refit_view` cannot refit the frequencies or the regression.
        return scores
    for held_out, training, fold_model in _fit_folds(model, data, refit_model):
        # A column may be constant without this fold, which shifts every row's ln p equally.
        sample = subsample_rows(training, 500)
        shifts = data.score_rows(fold_model, sample) - data.scores[data.retained_indices[sample]]
        fold_scores = data.score_rows(fold_model, held_out)
        scores[data.retained_indices[held_out]] = fold_scores - np.nanmedian(shifts)
    return scores


def compute_nested_selection_scores(
    model: FittedModel, data: ValidationSet, scores: Floats, refit_model: RefitFunction
) -> Floats:
    """Return the scores (n,) under features that were selected without each row's label.

    Other features change the scale of ln p, so each fold's normal rows are aligned with `scores`.
    """
    scores = scores.copy()
    for held_out, _, fold_model in _fit_folds(model, data, refit_model):
        row_indices = data.retained_indices[held_out]
        paired = np.array([scores[row_indices], data.score_rows(fold_model, held_out)])
        normal = paired[:, ~data.labels[row_indices] & ~np.isnan(paired).any(axis=0)]
        if normal.size:
            lows, medians = np.quantile(normal, [0.05, 0.5], axis=1)
            scales = np.maximum(medians - lows, 1e-6)
            scores[row_indices] = medians[0] + (paired[1] - medians[1]) * (scales[0] / scales[1])
    return scores


def _fit_folds(
    model: FittedModel, data: ValidationSet, refit_model: RefitFunction
) -> Iterator[tuple[Ints, Ints, FittedModel]]:
    """Yield each fold's held-out indices, training indices (into the retained rows) and model."""
    indices = subsample_rows(np.arange(len(data.x)), compute_sample_size(len(model.mean)))
    if model.is_timed or model.detector.is_stateful:  # Adjacent rows would leak across folds.
        strata = 2 * data.baseline_indices + data.labels
        folds = assign_time_folds(strata[data.retained_indices[indices]], FOLD_COUNT)
    else:
        folds = np.random.default_rng(0).permutation(len(indices)) % FOLD_COUNT
    splits = [(indices[folds == fold], indices[folds != fold]) for fold in np.unique(folds)]
    models = run_in_order(partial(refit_model, training) for _, training in splits)
    return ((*split, fold_model) for split, fold_model in zip(splits, models, strict=True))
