"""`tune`: select ε, and optionally the model configuration, using labelled rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anomcli.errors import Error
from anomcli.frozen import Frozen, replace
from anomcli.limits import MAX_STEPS
from anomcli.listener import Listener
from anomcli.model.fitted import FittedModel, Tuning
from anomcli.readers.options import Source
from anomcli.stats.arrays import Ints
from anomcli.stats.profile import compute_profiles
from anomcli.stats.sweep import (
    Confusion,
    LabelledScores,
    Sweep,
    cross_validate_threshold,
    sweep_thresholds,
)
from anomcli.training.fitting import build_privacy_notes
from anomcli.tuning.cross_fitting import compute_nested_selection_scores, compute_out_of_fold_scores
from anomcli.tuning.search import Candidate, SearchResult, search_models
from anomcli.tuning.validation import ValidationReader, ValidationSources, require_training_sources

_CURVE_POINT_COUNT = 150
_MIN_RELIABLE_ANOMALIES = 10


class TuningOptions(Frozen):
    beta: float = 1.0
    steps: int | None = None
    search: bool = False
    train: Sequence[Source] = ()

    def validate_for(self, model: FittedModel) -> None:
        if not 1e-6 < self.beta < 1e6:
            raise Error(f"--beta must be a positive number between 1e-6 and 1e6, not {self.beta}.")
        if self.steps is not None and not 0 < self.steps <= MAX_STEPS:
            raise Error(f"--steps must be a count from 1 to {MAX_STEPS:,}, not {self.steps}.")
        if self.train and not self.search:
            raise Error("--train goes with --search.")
        if self.search and model.context:
            raise Error(
                "--search cannot be combined with a model that was fitted with --categorical or "
                "--given. Tune without it."
            )
        if self.search and model.detector.is_stateful:
            raise Error(
                "--search compares models of single rows, so it does not go with a model that "
                "was fitted with --adaptive or --smooth. Tune without it."
            )


class TuningResult(Frozen):
    model: FittedModel
    candidates: list[Candidate]


def tune_by_labels(
    model: FittedModel,
    sources: ValidationSources,
    options: TuningOptions,
    read_options: Mapping[str, Any],
    listener: Listener,
) -> TuningResult:
    options.validate_for(model)
    if options.search and sources.weight:
        raise Error(
            "--search cannot be combined with --weight, as it ranks models by unweighted labels. "
            "Run tune --search, then tune --weight."
        )
    training_sources = options.train or model.training.sources
    if options.search and not options.train:
        require_training_sources(model, "Name the training rows with --train.")
    reader = ValidationReader(model, sources, read_options, listener)
    data = reader.read(training_sources, retain_all=options.search)
    if np.isnan(data.scores).all():
        raise Error(f"no row of {data.name} has a value to score.")
    result = SearchResult(model, data, [])
    if options.search:
        result = search_models(model, training_sources, read_options, data, listener)
    listener.progress("Choosing ε", None)
    tuning = _select_threshold(result, options)
    log_epsilon = float(tuning.log_thresholds[tuning.best_index])
    tuned_model = replace(result.model, log_epsilon=log_epsilon, tuning=tuning)
    for note in [*_build_notes(tuning.confusion, tuning.beta), *build_privacy_notes(tuned_model)]:
        listener.note(note)
    if model.context and data.is_training:
        listener.note(
            "The cross-validated score is optimistic: these are the training rows, and a model "
            "with --categorical or --given is not refitted for each fold. Tune on other rows."
        )
    return TuningResult(tuned_model, result.candidates)


def _select_threshold(result: SearchResult, options: TuningOptions) -> Tuning:
    model, data = result.model, result.validation_set
    out_of_fold = compute_out_of_fold_scores(model, data)
    # Unlike one Gaussian, a mixture overfits its training rows, and ε must suit future rows.
    scores = out_of_fold if len(model.pooled.mixture.weights) > 1 else data.scores
    if refit_model := result.reselect_features:
        out_of_fold = compute_nested_selection_scores(model, data, out_of_fold, refit_model)
    peaks = model.first_view.log_peaks - model.threshold_offsets
    peaks = np.full_like(peaks, model.pooled.log_peak) if model.detector.is_adaptive else peaks
    labelled = LabelledScores.from_unsorted(
        scores, data.labels, peaks[data.baseline_indices], model.pooled.log_threshold, data.weights
    )
    sweep = sweep_thresholds(labelled, options.beta, options.steps)
    flagged = data.scores < sweep.thresholds[sweep.best_index]
    curve_indices = _select_curve_points(sweep)
    return Tuning(
        data.name,
        options.beta,
        options.steps,
        Confusion.from_masks(flagged, data.labels, data.weights),
        cross_validate_threshold(labelled, options.beta, options.steps, out_of_fold),
        sweep.thresholds[curve_indices],
        tuple(sweep.flagged_counts[curve_indices].tolist()),
        tuple(sweep.true_positives[curve_indices].tolist()),
        int(np.searchsorted(curve_indices, sweep.best_index)),
        () if data.is_training else compute_profiles(data.x),
    )


def _select_curve_points(sweep: Sweep) -> Ints:
    """Return the indices of enough thresholds to plot, including all that are near the best."""
    distinct = np.flatnonzero(np.diff(sweep.flagged_counts, prepend=-1))
    best_index = int(np.searchsorted(distinct, sweep.best_index))
    log_spaced = np.geomspace(1, len(distinct), _CURVE_POINT_COUNT).round().astype(np.intp) - 1
    near_best = np.arange(best_index - 20, best_index + 21).clip(0, len(distinct) - 1)
    return distinct[np.union1d(log_spaced, near_best)]


def _build_notes(confusion: Confusion, beta: float) -> list[str]:
    f_score = confusion.compute_weighted_f_score(beta)
    if f_score < 1.1 * confusion.flag_all_rows().compute_f_score(beta) < 1:
        return [
            "The best threshold is little better than flagging every row, so this model hardly "
            "separates the anomalies. Check the labels and the features, or try tune --search."
        ]
    if confusion.anomaly_count < _MIN_RELIABLE_ANOMALIES:
        return [f"ε is rough, as it rests on few labelled anomalies ({confusion.anomaly_count})."]
    return []
