"""`tune --windows`: select ε by comparing its alerts with the times of known incidents."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anomcli.alerting.evaluation import AlertEvaluator, AlertMetrics
from anomcli.alerting.tracker import IncidentTracker
from anomcli.alerting.windows import read_windows
from anomcli.errors import Error, format_count
from anomcli.frozen import Frozen, replace
from anomcli.listener import Listener
from anomcli.model.fitted import AlertTuning, FittedModel
from anomcli.pipeline.inputs import open_inputs
from anomcli.pipeline.reading import Pipeline
from anomcli.pipeline.scored_batch import ScoredBatch
from anomcli.readers.options import Source
from anomcli.stats.arrays import Ints

_SEVERITIES = 2 ** np.r_[-1:1:0.125, 1:3:0.25, 3:11]
"""The candidate thresholds, most sensitive first, as severities under the fitted threshold."""
_FITTED_INDEX = int(np.searchsorted(_SEVERITIES, 1))
_MIN_RELIABLE_INCIDENTS = 5
_CHANCE_F_SCORE = 0.02
"""A lower F-score can occur by chance: thousands of false alerts will overlap an incident."""


class AlertSweep(Frozen):
    severities: Sequence[float]  # of each threshold, under the fitted one
    log_thresholds: Sequence[float]
    metrics: Sequence[AlertMetrics]
    best_index: int
    beta: float


def tune_by_windows(
    model: FittedModel,
    sources: Sequence[Source],
    windows: Source,
    read_options: Mapping[str, Any],
    listener: Listener,
    beta: float = 1.0,
) -> tuple[FittedModel, AlertSweep]:
    """Read `sources` once, tracking incidents for each threshold as `score --alerts` would."""
    if not sources:
        raise Error("name the DATA in which the incidents of --windows took place.")
    incident_windows = read_windows(windows, model.schema)
    if incident_windows.column_problem:
        listener.warning(incident_windows.column_problem)
    evaluator = AlertEvaluator(incident_windows, len(_SEVERITIES))
    max_drop = max(model.pooled.log_peak - model.pooled.log_threshold, 1)
    log_thresholds = (model.pooled.log_threshold - max_drop * (_SEVERITIES**2 - 1)).tolist()
    models = [replace(model, log_epsilon=log_threshold) for log_threshold in log_thresholds]
    trackers = [IncidentTracker(m, has_several_inputs=len(sources) > 1) for m in models]
    pipeline = replace(Pipeline.from_model(model, read_options, listener), time_mode="all")
    flagged_counts, row_offset = np.zeros(len(models), np.intp), 0
    with open_inputs(pipeline, sources) as inputs:
        for mapped_input in inputs.mapped_inputs:
            for batch, _ in pipeline.map_batches(mapped_input, len):
                alerts = []
                for index, tracker in enumerate(trackers):
                    scored = ScoredBatch.from_batch(models[index], batch)
                    flagged_counts[index] += np.count_nonzero(scored.scores.flagged)
                    alerts.append(tracker.add_batch(scored))
                renumbered = replace(batch, row_numbers=batch.row_numbers + row_offset)
                evaluator.add_batch(renumbered, *alerts)
            row_offset += mapped_input.cursor.position.row_count
    metrics = evaluator.compute_metrics(*map(IncidentTracker.finish_run, trackers))
    best_index = _select_threshold(metrics, flagged_counts, beta)
    best, log_epsilon = metrics[best_index], log_thresholds[best_index]
    _check_metrics(best, listener)
    counts = len(best.windows), best.detected_count, best.false_alert_count
    tuning = AlertTuning(best.source_name, log_epsilon, *counts, best.duration_days or 0)
    sweep = AlertSweep(_SEVERITIES.tolist(), log_thresholds, metrics, best_index, beta)
    return replace(models[best_index], tuning=None, alert_tuning=tuning), sweep


def _select_threshold(metrics: Sequence[AlertMetrics], flagged_counts: Ints, beta: float) -> int:
    """Return the index of the best threshold nearest to the fitted one, or the next if it ties.

    The first threshold that avoids a false alert has no margin, so similar data would exceed it.
    """
    is_more_sensitive = _SEVERITIES < 1
    objective = np.array([candidate.compute_f_score(beta) for candidate in metrics])
    # Flagging most rows gives few false alerts only because the single incident never resolves.
    objective[is_more_sensitive & (2 * flagged_counts > metrics[0].row_count)] = 0
    if objective.max() < _CHANCE_F_SCORE:  # No detection justifies a more sensitive threshold.
        objective = np.where(is_more_sensitive, -np.inf, [-m.false_alert_count for m in metrics])
    best_indices = np.flatnonzero(objective == objective.max()).tolist()
    nearest = min(best_indices, key=lambda index: abs(index - _FITTED_INDEX))
    further = nearest + int(np.sign(nearest - _FITTED_INDEX))
    return further if further in best_indices else nearest


def _check_metrics(metrics: AlertMetrics, listener: Listener) -> None:
    """Raise an error if nothing could be evaluated, and emit a note if ε is unreliable."""
    name, incident_count = metrics.source_name, len(metrics.windows)
    if not metrics.row_count:
        raise Error("the data has no rows to tune on.")
    if metrics.uncovered_count and not incident_count:
        raise Error(f"no incident in {name} lies in the data. Check their times and their series.")
    if incident_count and not metrics.detected_count:
        listener.note(
            "No useful threshold catches an incident. Check the times, or fit --adaptive."
        )
    elif 0 < incident_count < _MIN_RELIABLE_INCIDENTS:
        listener.note(f"ε is rough, as it rests on {format_count(incident_count, 'incident')}.")
