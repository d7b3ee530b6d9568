"""Convert between the model file's schema and the runtime classes.

Every stored key must match a field by name or through `_CONVERSIONS`. Renaming a field without
an entry there raises, so it cannot reset the field to its default.
"""

from typing import Any

import numpy as np

from anomcli.config import FeatureSelection, ModelConfig
from anomcli.frozen import asdict
from anomcli.json_file import Saved, convert_document
from anomcli.model import file_schema as saved
from anomcli.model.context import Context
from anomcli.model.fitted import AlertTuning, FittedModel, TrainingMetadata, Tuning
from anomcli.model.series_arrays import Key, pack_series, unpack_series
from anomcli.model.view import View
from anomcli.readers.columns.schema import Column, LabelSet, Pivot, Schema, Tolerance
from anomcli.readers.options import ReadOptions, Source
from anomcli.stats.adaptive.settings import Priors
from anomcli.stats.density import Baseline, Calibration, Mixture
from anomcli.stats.frequencies import Frequencies
from anomcli.stats.profile import Profile
from anomcli.stats.rank import RankTransform
from anomcli.stats.regression import Regression, Term
from anomcli.stats.sweep import Confusion
from anomcli.stats.transform import Transform

# For each stored class: its runtime class, and the field for each key whose name differs.
_CONVERSIONS: dict[type[Saved], tuple[type, dict[str, str]]] = {
    saved.SavedFeatureSelection: (FeatureSelection, {}),
    saved.SavedConfig: (ModelConfig, {"focus": "feature_selection"}),
    saved.SavedColumn: (Column, {}),
    saved.SavedLabelSet: (LabelSet, {}),
    saved.SavedPivot: (Pivot, {}),
    saved.SavedTolerance: (Tolerance, {}),
    saved.SavedSchema: (Schema, {}),
    saved.SavedTransform: (Transform, {}),
    saved.SavedPriors: (Priors, {}),
    saved.SavedFrequencies: (Frequencies, {}),
    saved.SavedTerm: (Term, {}),
    saved.SavedRegression: (Regression, {}),
    saved.SavedContext: (Context, {}),
    saved.SavedMixture: (Mixture, {}),
    saved.SavedSource: (Source, {}),
    saved.SavedOptions: (ReadOptions, {}),
    saved.SavedProfile: (Profile, {"shares": "fractions"}),
    saved.SavedCalibration: (Calibration, {"rows": "row_count", "beyond": "flagged_fraction"}),
    saved.SavedConfusion: (Confusion, {}),
    saved.SavedTraining: (
        TrainingMetadata,
        {
            "options": "read_options",
            "anomalies": "anomaly_count",
            "trimmed": "trimmed_fraction",
            "empty_cells": "empty_cell_counts",
        },
    ),
    saved.SavedTuning: (
        Tuning,
        {
            "log_cuts": "log_thresholds",
            "flagged": "flagged_counts",
            "hits": "true_positive_counts",
            "best": "best_index",
        },
    ),
    saved.SavedAlertTuning: (
        AlertTuning,
        {
            "incidents": "incident_count",
            "caught": "detected_count",
            "false_alerts": "false_alert_count",
        },
    ),
}
_SAVED_CLASSES = {runtime: saved_class for saved_class, (runtime, _) in _CONVERSIONS.items()}


def to_document(model: FittedModel, epsilon: float | None) -> saved.SavedModel:
    def convert_baseline(key: Key, baseline: Baseline) -> saved.SavedBaseline:
        arrays = baseline.mixture.means, baseline.mixture.covariances
        is_top_level = all(map(np.array_equal, arrays, (model.mean[None], model.covariance[None])))
        mixture = None if is_top_level else saved.SavedMixture(baseline.mixture.weights, *arrays)
        return saved.SavedBaseline(
            key, baseline.row_count, baseline.log_threshold, baseline.log_peak, mixture
        )

    def convert_view(view: View) -> saved.SavedView:
        pooled = convert_baseline((), view.pooled)
        groups = [convert_baseline(*group) for group in view.groups.items()]
        if isinstance(scores := view.transform, RankTransform):
            transform, ranks = (
                None,
                saved.SavedRanks(scores.knots, scores.scores, scores.tail_widths),
            )
        else:
            transform, ranks = _to_saved(view.transform), None
        return saved.SavedView(
            transform, pooled, groups, view.columns, view.half_life, view.is_guard, ranks
        )

    return saved.SavedModel(
        format=saved.FORMAT,
        version=saved.VERSION,
        features=model.schema.feature_names,
        mu=model.mean,
        sigma=model.covariance,
        epsilon=epsilon,
        log_epsilon=model.log_epsilon,
        recipe=_to_saved(model.config),
        schema=_to_saved(model.schema),
        views=list(map(convert_view, model.views)),
        training=_to_saved(model.training),
        priors=_to_saved(model.priors),
        context=_to_saved(model.context),
        memory=pack_series(model.series_state),
        habits=pack_series(model.series_statistics),
        alert_tuning=_to_saved(model.alert_tuning),
        tuning=_to_saved(model.tuning),
    )


def from_document(document: saved.SavedModel, log_epsilon: float) -> FittedModel:
    def convert_baseline(baseline: saved.SavedBaseline) -> Baseline:
        mixture = _from_saved(baseline.mixture) or Mixture.from_gaussian(
            document.mu, document.sigma
        )
        return Baseline(mixture, baseline.rows, baseline.log_cut, baseline.log_peak)

    def convert_view(view: saved.SavedView) -> View:
        pooled, transform = convert_baseline(view.pooled), _from_saved(view.transform)
        transform = RankTransform.from_knots(**asdict(view.ranks)) if view.ranks else transform
        groups = {group.key: convert_baseline(group) for group in view.groups}
        return View(pooled, groups, transform, view.columns, view.half_life, view.guard)

    return FittedModel(
        schema=_from_saved(document.schema),
        config=_from_saved(document.recipe),
        mean=document.mu,
        covariance=document.sigma,
        views=tuple(map(convert_view, document.views)),
        log_epsilon=log_epsilon,
        training=_from_saved(document.training),
        tuning=_from_saved(document.tuning),
        priors=_from_saved(document.priors),
        context=_from_saved(document.context),
        series_state=unpack_series(document.memory),
        series_statistics=unpack_series(document.habits),
        alert_tuning=_from_saved(document.alert_tuning),
    )


def _to_saved(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_to_saved, value))
    if (saved_class := _SAVED_CLASSES.get(type(value))) is None:
        return value
    field_names, keys = _CONVERSIONS[saved_class][1], saved_class.__struct_fields__
    fields = {key: _to_saved(getattr(value, field_names.get(key, key))) for key in keys}
    return convert_document(fields, saved_class)


def _from_saved(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_from_saved, value))
    if not isinstance(value, Saved):
        return value
    runtime_class, field_names = _CONVERSIONS[type(value)]
    items = asdict(value).items()
    return runtime_class(**{field_names.get(key, key): _from_saved(item) for key, item in items})
