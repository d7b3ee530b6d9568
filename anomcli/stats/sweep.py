"""Choose a threshold from labelled scores."""

import numpy as np

from anomcli.frozen import Frozen
from anomcli.stats.arrays import Bools, Floats, Ints

FOLD_COUNT = 5
_TIE_TOLERANCE = 1e-12  # Scores with a smaller relative difference differ by rounding only.


class Confusion(Frozen):
    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int
    true_positive_weight: float | None = None  # if anomalies have weights, whose mean is 1

    @classmethod
    def from_masks(cls, flagged: Bools, labels: Bools, weights: Floats | None = None) -> Confusion:
        tn, fn, fp, tp = np.bincount(2 * flagged + labels, minlength=4).tolist()
        weight = None if weights is None else float(weights[flagged & labels].sum())
        return cls(tp, fp, fn, tn, weight)

    @classmethod
    def from_counts(
        cls, true_positives: int, flagged_count: int, anomaly_count: int, row_count: int
    ) -> Confusion:
        fp, fn = flagged_count - true_positives, anomaly_count - true_positives
        return cls(true_positives, fp, fn, row_count - flagged_count - fn)

    @property
    def flagged_count(self) -> int:
        return self.true_positives + self.false_positives

    @property
    def anomaly_count(self) -> int:
        return self.true_positives + self.false_negatives

    @property
    def row_count(self) -> int:
        return self.flagged_count + self.false_negatives + self.true_negatives

    @property
    def precision(self) -> float:
        return self.true_positives / max(self.flagged_count, 1)

    @property
    def recall(self) -> float:
        return self.true_positives / max(self.anomaly_count, 1)

    @property
    def false_alarm_rate(self) -> float:
        return self.false_positives / max(self.row_count - self.anomaly_count, 1)

    def flag_all_rows(self) -> Confusion:
        return Confusion(self.anomaly_count, self.row_count - self.anomaly_count, 0, 0)

    def compute_f_score(self, beta: float = 1.0) -> float:
        if not (tp := self.true_positives):
            return 0.0
        return float(_compute_f_beta(tp, self.flagged_count, self.anomaly_count, beta))

    def compute_weighted_f_score(self, beta: float = 1.0) -> float:
        """Return the F-score that the sweep maximizes: the plain one, if there are no weights."""
        tp = self.true_positives if self.true_positive_weight is None else self.true_positive_weight
        return float(_compute_f_beta(tp, tp + self.false_positives, self.anomaly_count, beta))


class LabelledScores(Frozen):
    """Validation rows (n,), by ascending score. Unscored rows come last and are never flagged."""

    scores: Floats
    labels: Bools
    min_thresholds: Floats  # the lowest ln ε allowed if this is the first unflagged row
    order: Ints  # each row's index before sorting
    weights: Floats | None = None  # of the anomalies; a normal row always counts as 1

    @classmethod
    def from_unsorted(
        cls,
        scores: Floats,
        labels: Bools,
        peaks: Floats,
        fit_threshold: float,
        weights: Floats | None = None,
    ) -> LabelledScores:
        """Sort the rows. `peaks` (n,) is the maximum score under each row's baseline."""
        order = np.argsort(scores)
        # The score at twice the row's squared distance.
        doubled = scores - np.maximum(peaks - scores, 0)
        min_thresholds = np.minimum(doubled, fit_threshold)[order]
        weights = None if weights is None else weights[order]
        return cls(scores[order], labels[order], min_thresholds, order, weights)

    def take_rows(self, mask: Bools) -> LabelledScores:
        scores, labels = self.scores[mask], self.labels[mask]
        weights = None if self.weights is None else self.weights[mask]
        return LabelledScores(scores, labels, self.min_thresholds[mask], self.order[mask], weights)


class Sweep(Frozen):
    """The result at each candidate threshold, in ascending order."""

    thresholds: Floats  # ln ε
    flagged_counts: Ints
    true_positives: Ints
    anomaly_count: int
    row_count: int
    best_index: int

    def get_confusion(self, index: int) -> Confusion:
        tp, flagged_count = int(self.true_positives[index]), int(self.flagged_counts[index])
        return Confusion.from_counts(tp, flagged_count, self.anomaly_count, self.row_count)


def sweep_thresholds(data: LabelledScores, beta: float = 1.0, steps: int | None = None) -> Sweep:
    """Try every distinct threshold, or `steps` equal steps in p. The lowest wins a tie."""
    scores = data.scores[: np.searchsorted(data.scores, np.inf)]
    if steps is None:
        thresholds, flagged_counts = _list_distinct_thresholds(scores, data.min_thresholds)
    else:
        thresholds = _list_linear_thresholds(scores, steps)
        flagged_counts = np.searchsorted(scores, thresholds)
    tp = np.concatenate([[0], np.cumsum(data.labels)])[flagged_counts]
    anomaly_count = int(data.labels.sum())
    weights = data.labels if data.weights is None else data.labels * data.weights
    totals = np.concatenate([[0], np.cumsum(weights)])
    tp_weights, fp = totals[flagged_counts], flagged_counts - tp
    best_index = int(np.argmax(_compute_f_beta(tp_weights, tp_weights + fp, totals[-1], beta)))
    return Sweep(thresholds, flagged_counts, tp, anomaly_count, len(data.scores), best_index)


def cross_validate_threshold(
    data: LabelledScores,
    beta: float = 1.0,
    steps: int | None = None,
    out_of_fold_scores: Floats | None = None,
) -> Confusion:
    """Return the confusion matrix when each row's threshold is chosen without its fold.

    Pass `out_of_fold_scores` (n,), in unsorted order, if the model was fitted to these rows.
    """
    scores = data.scores if out_of_fold_scores is None else out_of_fold_scores[data.order]
    rng, folds = np.random.default_rng(0), np.empty(len(scores), np.int8)
    for class_mask in (data.labels, ~data.labels):
        folds[class_mask] = rng.permutation(np.arange(class_mask.sum()) % FOLD_COUNT)
    flagged = np.zeros(len(folds), dtype=bool)
    for fold in range(FOLD_COUNT):
        is_held_out = folds == fold
        training = data.take_rows(~is_held_out)
        if training.labels.any() and np.isfinite(training.scores[0]):
            sweep = sweep_thresholds(training, beta, steps)
            flagged[is_held_out] = scores[is_held_out] < sweep.thresholds[sweep.best_index]
    return Confusion.from_masks(flagged, data.labels, data.weights)


def _list_distinct_thresholds(scores: Floats, min_thresholds: Floats) -> tuple[Floats, Ints]:
    """Return a threshold above each distinct value of sorted `scores`, and its flagged count."""
    below, above = scores[:-1], scores[1:]
    gaps = np.flatnonzero(above - below > _TIE_TOLERANCE * np.maximum(np.abs(above), 1))
    thresholds = np.maximum((below[gaps] + above[gaps]) / 2, min_thresholds[gaps + 1])
    max_threshold = scores[-1] + 1e-6 * max(abs(scores[-1]), 1)
    return np.append(thresholds, max_threshold), np.append(gaps + 1, len(scores))


def _list_linear_thresholds(scores: Floats, steps: int) -> Floats:
    """Return ln ε for equal steps in p over the range of sorted `scores`, without underflow."""
    min_ratio = np.exp(scores[0] - scores[-1])
    ratios = min_ratio + (1 - min_ratio) * np.arange(1, steps + 1) / steps
    return np.append(scores[0], scores[-1] + np.log(np.minimum(ratios, 1)))


def _compute_f_beta(
    tp: Floats | float, flagged: Floats | float, anomalies: float, beta: float
) -> Floats:
    """Return F-scores, rounded so that equally good thresholds compare as equal."""
    return np.round((1 + beta**2) * tp / (beta**2 * (anomalies or 1) + flagged), 14)
