"""Measure and compare how well scores rank anomalies first. Low scores are anomalous."""

from collections.abc import Sequence

import numpy as np

from anomcli.stats.arrays import Bools, Floats

_RESAMPLE_COUNT = 60
_MIN_TOLERANCE = 0.002


def compute_ranking_metrics(scores: Floats, labels: Bools, weights: Floats) -> Floats:
    """Return average precision and ROC AUC (2, b), for b sets of row `weights` (b, n)."""
    scores = np.where(np.isnan(scores), np.inf, scores)
    order = np.argsort(scores)
    scores, weights = scores[order], weights[:, order]
    tie_ends = np.append(np.flatnonzero(scores[1:] != scores[:-1]), len(scores) - 1)
    flagged = np.cumsum(weights, axis=1)[:, tie_ends]
    tp = np.cumsum(weights * labels[order], axis=1)[:, tie_ends]
    recall_steps, fp = np.diff(tp, prepend=0) / tp[:, -1:], flagged - tp
    average_precision = (recall_steps * tp / flagged).sum(axis=1)
    false_positive_rates = (fp - np.diff(fp, prepend=0) / 2) / fp[:, -1:]
    return np.array([average_precision, 1 - (recall_steps * false_positive_rates).sum(axis=1)])


def compare_rankings(
    rankings: Sequence[Floats], labels: Bools, penalties: Sequence[int] = (0,)
) -> tuple[Floats, int]:
    """Return each ranking's average precision and AUC (r, 2), and the first that ties the best.

    A tie is a difference in average precision under a quarter of its standard error, from a
    Bayesian bootstrap. `penalties` (r,), in anomalies, discount rankings fitted to `labels`.
    """
    weights = np.random.default_rng(0).exponential(size=(_RESAMPLE_COUNT + 1, len(labels)))
    weights[0] = 1
    metrics = np.array([compute_ranking_metrics(scores, labels, weights) for scores in rankings])
    penalized = metrics[:, 0] - np.array(penalties)[:, None] / labels.sum()
    deficits = penalized[penalized[:, 0].argmax()] - penalized
    tolerances = np.maximum(deficits[:, 1:].std(axis=1) / 4, _MIN_TOLERANCE)
    return metrics[:, :, 0], int(np.argmax(deficits[:, 0] <= tolerances))
