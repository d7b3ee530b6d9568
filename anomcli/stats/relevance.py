"""Select and weight the columns that separate labelled anomalies from normal rows."""

import numpy as np

from anomcli.stats.arrays import Bools, Floats, Ints
from anomcli.stats.kernel import estimate_bandwidth
from anomcli.stats.sampling import subsample_rows

_MAX_COLUMNS = 20
_MAX_STEPS_WITHOUT_GAIN = 3
_MIN_GAIN = 0.002
_STEP_COUNT = 40
_LEARNING_RATE = 0.4
_TEMPERATURE = 0.3  # of the logistic curve that smooths ranks, in σ of the scores


def select_relevant_columns(log_p: Floats, labels: Bools) -> Ints:
    """Return columns, best first, by forward selection on average precision of `log_p` (n, d)."""
    rows, anomaly_count, weight = _sample_by_label(labels, 500, 2_500)
    columns, total = log_p[rows].T.copy(), np.zeros(len(rows))
    selected: list[int] = []
    best_precision, best_size = -1.0, 0
    while len(selected) < min(best_size + _MAX_STEPS_WITHOUT_GAIN, _MAX_COLUMNS, len(columns)):
        precisions = np.array(
            [
                _compute_average_precision(total + column, anomaly_count, weight)
                for column in columns
            ]
        )
        precisions[selected] = -1
        selected.append(int(precisions.argmax()))
        total += columns[selected[-1]]
        if precisions.max() > best_precision + _MIN_GAIN:
            best_precision, best_size = precisions.max(), len(selected)
    return np.array(selected[:best_size])


def fit_kernel_widths(normal_z: Floats, z: Floats, labels: Bools) -> Floats:
    """Return the widths (d,) of kernels at `normal_z` (m, d) that best rank `z` (n, d).

    This is automatic relevance determination: gradient descent, on the columns' log inverse
    variances, of the mean ln(1 / precision) at each anomaly, with smoothed ranks.
    """
    rows, anomaly_count, weight = _sample_by_label(labels, 300, 900)
    centres, z, d = subsample_rows(normal_z, 400), z[rows].clip(-1e3, 1e3), z.shape[1]
    parameters = np.full(d, np.log(min(d, 4) / d / estimate_bandwidth(centres) ** 2))
    momentum, mean_square = np.zeros((2, d))
    for step in range(1, _STEP_COUNT + 1):
        scale = np.exp(parameters / 2)
        scores, jacobian = _compute_log_drops(centres * scale, z * scale)
        gradient = _compute_ranking_gradient(scores, anomaly_count, weight) @ jacobian
        # Adam, damped so that a column with a small gradient takes small steps.
        momentum = 0.7 * momentum + 0.3 * gradient
        mean_square = 0.9 * mean_square + 0.1 * gradient**2
        unbiased = mean_square / (1 - 0.9**step)
        damping = np.sqrt(unbiased) + 0.3 * np.sqrt(unbiased.mean()) + 1e-12
        parameters -= _LEARNING_RATE * momentum / damping
    return np.exp(-parameters / 2)


def _sample_by_label(labels: Bools, max_anomalies: int, max_normal: int) -> tuple[Ints, int, float]:
    """Return row indices with anomalies first, their count, and the weight of a normal row."""
    anomalies = subsample_rows(np.flatnonzero(labels), max_anomalies)
    normal = subsample_rows(np.flatnonzero(~labels), max_normal)
    weight = (~labels).sum() / len(normal) * len(anomalies) / labels.sum()
    return np.append(anomalies, normal), len(anomalies), weight


def _compute_average_precision(scores: Floats, anomaly_count: int, normal_weight: float) -> float:
    anomalies, normal = np.sort(scores[:anomaly_count]), np.sort(scores[anomaly_count:])
    tp, fp = anomalies.searchsorted(anomalies, "right"), normal.searchsorted(anomalies, "right")
    return float(np.mean(tp / (tp + normal_weight * fp)))


def _compute_log_drops(centres: Floats, z: Floats) -> tuple[Floats, Floats]:
    """Return ln(1 + drop) (n,) under unit kernels, and its Jacobian (n, d) in ln(1 / σ²)."""
    logits = z @ centres.T - (centres**2).sum(axis=1) / 2
    maxima = logits.max(axis=1, keepdims=True)
    weights = np.exp(np.maximum(logits - maxima, -50))
    totals = weights.sum(axis=1, keepdims=True)
    drops = (z**2).sum(axis=1, keepdims=True) / 2 - maxima - np.log(totals / len(centres))
    shifted_drops = 1 + np.maximum(drops, 0)
    squares = z**2 + (weights @ centres**2 - 2 * z * (weights @ centres)) / totals
    return np.log(shifted_drops[:, 0]), squares / 2 / shifted_drops


def _compute_ranking_gradient(scores: Floats, anomaly_count: int, normal_weight: float) -> Floats:
    """Return the gradient (n,) of the ranking loss. Anomalies come first and should score high."""
    mean, std = scores[anomaly_count:].mean(), scores[anomaly_count:].std() + 1e-6
    anomalies, normal = np.split((scores - mean) / std, [anomaly_count])
    inversions = (1 + np.tanh((normal - anomalies[:, None]) / _TEMPERATURE / 2)) / 2
    ranks = (anomalies >= anomalies[:, None]).sum(axis=1) + normal_weight * inversions.sum(axis=1)
    pair_slopes = inversions * (1 - inversions) / ranks[:, None]
    anomaly_slopes, normal_slopes = pair_slopes.sum(axis=1), pair_slopes.sum(axis=0)
    # The loss is invariant to scaling all scores, as they are divided by `std`.
    normal_slopes -= (normal_slopes @ normal - anomaly_slopes @ anomalies) * normal / len(normal)
    return np.append(-anomaly_slopes, normal_slopes) / std
