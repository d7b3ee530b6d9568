"""`tune --search`: fit a list of candidate models and select one by the validation labels."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from anomcli.config import FeatureSelection, ModelConfig
from anomcli.errors import Error, format_list
from anomcli.frozen import Frozen, replace
from anomcli.listener import Listener
from anomcli.model.fitted import FittedModel, TrainingMetadata
from anomcli.model.view import POOLED
from anomcli.parallel import run_in_order
from anomcli.pipeline.inputs import iter_inputs
from anomcli.pipeline.pivot.files import prepare_sources
from anomcli.pipeline.reading import Pipeline
from anomcli.pipeline.series_state import SeriesStateStage
from anomcli.readers.options import Source
from anomcli.stats.arrays import Floats, Ints
from anomcli.stats.mixture import compute_max_components
from anomcli.stats.profile import compute_profiles
from anomcli.stats.ranking import compare_rankings
from anomcli.stats.sampling import subsample_rows
from anomcli.training.fitting import build_model, refit_view
from anomcli.training.training_set import TrainingReader, TrainingSet
from anomcli.tuning.cross_fitting import RefitFunction
from anomcli.tuning.feature_selection import (
    MIN_SELECTION_ANOMALIES,
    FeatureSelector,
    build_feature_selectors,
)
from anomcli.tuning.validation import ValidationSet

_GAUSSIAN_CONFIGS = (
    ModelConfig("full"),
    ModelConfig("diag"),
    ModelConfig("full", transform=True),
    ModelConfig("diag", transform=True),
    ModelConfig("full", robust=True),
    ModelConfig("full", transform=True, robust=True),
    ModelConfig("diag", transform=True, robust=True),
    ModelConfig("diag", rank=True),
    ModelConfig("full", rank=True),
)
_MIXTURE_CONFIGS = (ModelConfig("full"), ModelConfig("diag", transform=True))
_COMPONENT_COUNTS = (4, 16, 64)
_KERNEL_CONFIGS = ModelConfig("diag", components="kernel"), ModelConfig("full", components="kernel")
_MAX_ROWS_PER_LABEL = 15_000


class Candidate(Frozen):
    config: ModelConfig
    average_precision: float
    auc: float
    is_selected: bool


class SearchResult(Frozen):
    model: FittedModel
    validation_set: ValidationSet  # scored by `model`
    candidates: list[Candidate]
    reselect_features: RefitFunction | None = None  # set if the labels selected the features


def search_models(
    model: FittedModel,
    sources: Sequence[Source],
    read_options: Mapping[str, Any],
    data: ValidationSet,
    listener: Listener,
) -> SearchResult:
    """Compare models of all features, then feature subsets that one of those models guards."""
    training_set, metadata = _read_training_set(model, sources, read_options, listener)
    model = replace(model, views=model.views[:1], training=metadata)
    trial_set, test_indices = _split_rows(model, training_set, data)
    labels = data.labels[test_indices]
    full_configs = list_candidate_configs(replace(model.config, feature_selection=None), trial_set)
    full_count, selectors = len(full_configs), []
    if labels.sum() >= MIN_SELECTION_ANOMALIES:
        selectors = build_feature_selectors(model, trial_set, data)

    def score_candidate(
        config: ModelConfig, selector: FeatureSelector | None = None
    ) -> tuple[FeatureSelection | None, Floats]:
        config = replace(config, feature_selection=selector(test_indices)) if selector else config
        candidate = refit_view(model, trial_set, config)
        return config.feature_selection, data.score_rows(candidate, test_indices)

    jobs = [partial(score_candidate, config) for config in full_configs]
    jobs += [partial(score_candidate, model.config, selector) for selector in selectors]
    selections, rankings = [], []
    listener.progress("Trying models", 0)
    for selection, scores in run_in_order(jobs):
        selections.append(selection)
        rankings.append(scores)
        listener.progress("Trying models", len(rankings) / (len(jobs) + 1))
    # Selecting features with the same labels biases a candidate's metrics; widths add more bias.
    penalties = [1 + bool(selection.widths) if selection else 0 for selection in selections]
    metrics, best_index = compare_rankings(rankings, labels, penalties)
    eligible = [index for index, config in enumerate(full_configs) if _can_guard(config)]
    guard = full_configs[eligible[compare_rankings([rankings[i] for i in eligible], labels)[1]]]
    configs = full_configs + [replace(guard, feature_selection=s) for s in selections[full_count:]]

    best = build_model(training_set, configs[best_index], metadata)[0]
    best = replace(best, series_state=model.series_state, series_statistics=model.series_statistics)
    baselines = [POOLED, *(best.baseline_indices.get(key, POOLED) for key in model.groups)]
    rescored = replace(data, baseline_indices=np.array(baselines)[data.baseline_indices])
    rescored = replace(rescored, scores=rescored.score_rows(best, data.retained_indices))

    def reselect_features(row_indices: Ints) -> FittedModel:
        selection = selectors[best_index - full_count](np.intersect1d(test_indices, row_indices))
        rows = rescored.build_training_set(best, row_indices) if data.is_training else training_set
        return refit_view(best, rows, replace(guard, feature_selection=selection))

    candidates = [
        Candidate(configs[index], average_precision, auc, index == best_index)
        for index, (average_precision, auc) in enumerate(metrics.tolist())
    ]
    refit_model = reselect_features if best.config.feature_selection else None
    return SearchResult(best, rescored, candidates, refit_model)


def _split_rows(
    model: FittedModel, training_set: TrainingSet, data: ValidationSet
) -> tuple[TrainingSet, Ints]:
    """Return the rows to fit candidates on, and the indices of other rows to compare them on."""
    normal, anomalous = np.flatnonzero(~data.labels), np.flatnonzero(data.labels)
    if data.is_training and len(normal) >= 4:
        fit_indices, normal = np.array_split(np.random.default_rng(0).permutation(normal), 2)
        fit_indices = subsample_rows(np.sort(fit_indices), len(training_set.statistics.x))
        training_set = data.build_training_set(model, fit_indices)
    samples = [subsample_rows(indices, _MAX_ROWS_PER_LABEL) for indices in (normal, anomalous)]
    return training_set, np.concatenate(samples)


def list_candidate_configs(current: ModelConfig, training_set: TrainingSet) -> list[ModelConfig]:
    """Return the configurations that `training_set` is large enough for, simplest first."""
    row_count, feature_count = training_set.statistics.x.shape
    max_count = compute_max_components(row_count, feature_count, len(training_set.group_keys))
    counts = sorted({min(count, max_count) for count in _COMPONENT_COUNTS} - {1})
    mixtures = [replace(base, components=count) for count in counts for base in _MIXTURE_CONFIGS]
    configs = [*_GAUSSIAN_CONFIGS, *mixtures, *_KERNEL_CONFIGS]
    configs = [replace(config, false_alarm_rate=current.false_alarm_rate) for config in configs]
    return list(dict.fromkeys([*configs, current]))


def _can_guard(config: ModelConfig) -> bool:
    """A transform can hide a 50 σ outlier, and a diagonal covariance a broken correlation."""
    return not (
        config.transform or config.rank or config.is_diagonal or config.components == "kernel"
    )


def _read_training_set(
    model: FittedModel,
    sources: Sequence[Source],
    read_options: Mapping[str, Any],
    listener: Listener,
) -> tuple[TrainingSet, TrainingMetadata]:
    sources = prepare_sources(model, sources, read_options, listener)
    state_stage = SeriesStateStage(
        model.schema, model.is_timed, is_training=True, step=model.training.step
    )
    pipeline = Pipeline.from_model(model, read_options, Listener(listener.progress), state_stage)
    inputs = iter_inputs(pipeline, sources)
    training_set = TrainingReader(pipeline).read(inputs, sort=model.is_stateful)
    present = training_set.schema.feature_names
    if missing := [name for name in model.schema.feature_names if name not in present]:
        raise Error(f"the training rows have no value for {format_list(missing)}. Fit again first.")
    saved_options = model.build_read_options(read_options, sources[0])
    return training_set, replace(
        model.training,
        sources=tuple(part.to_absolute() for source in sources for part in source.parts),
        read_options=replace(saved_options, time_format=pipeline.training_time_format),
        anomaly_count=training_set.anomaly_count,
        empty_cell_counts=training_set.empty_cell_counts,
        profiles=compute_profiles(training_set.statistics.uniform_sample),
    )
