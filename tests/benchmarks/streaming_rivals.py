"""Other streaming detectors.

Each takes rows `x`, of which the first `n` are for training, and their `times`. It returns the
severities of the other rows. A severity above 1 is flagged.
"""

import numpy as np
import polars as pl
from river.anomaly import HalfSpaceTrees
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import NearestNeighbors

GAP_ROWS, ESCALATION_FACTOR = 30, 3
ROLLING_ROWS = 288


def find_alert_rows(severities):
    """Return the row indices at which an incident opens or escalates."""
    alert_rows, last_flagged, reported_severity = [], -np.inf, 0
    for index in np.flatnonzero(severities > 1):
        is_opening = index - last_flagged > GAP_ROWS + 1
        if is_opening or severities[index] >= ESCALATION_FACTOR * reported_severity:
            alert_rows.append(index)
            reported_severity = severities[index]
        last_flagged = index
    return np.array(alert_rows, int)


def score_isolation_forest(x, n, times=None):
    scores = -IsolationForest(random_state=0).fit(x[:n]).score_samples(x)
    return _compute_severities(scores[:n], scores[n:])


def score_nearest_neighbours(x, n, times=None):
    """Score by distance to the fifth nearest training row. Each training half scores the other."""
    z = (x - x[:n].mean(axis=0)) / np.where(x[:n].std(axis=0) > 0, x[:n].std(axis=0), 1)

    def compute_distances(reference_rows, rows):
        return NearestNeighbors(n_neighbors=5).fit(reference_rows).kneighbors(rows)[0][:, -1]

    early, late = z[: n // 2], z[n // 2 : n]
    held_out = np.r_[compute_distances(early, late), compute_distances(late, early)]
    return _compute_severities(held_out, compute_distances(z[:n], z[n:]))


def score_rolling_z(x, n, times=None):
    """Score by the largest z-score of any column, against the preceding ROLLING_ROWS rows."""
    frame, previous = pl.DataFrame(x), pl.all().shift()
    mean = frame.select(previous.rolling_mean(ROLLING_ROWS, min_samples=30)).to_numpy()
    std = frame.select(previous.rolling_std(ROLLING_ROWS, min_samples=30)).to_numpy()
    return _compute_z_severities(x, n, mean, std)


def score_rolling_bands(x, n, times):
    """Score by the largest offset from the last hour's mean, in σ of the last 26 hours."""
    frame, columns = pl.DataFrame(x), pl.all()
    mean = frame.select(columns.rolling_mean_by(times, "1h", closed="left")).to_numpy()
    std = frame.select(columns.rolling_std_by(times, "26h", closed="left", min_samples=12))
    return _compute_z_severities(x, n, mean, std.to_numpy())


def score_min_max(x, n, times=None):
    """Flag a value that lies more than 5% of the range outside all earlier ones."""
    low, high = np.minimum.accumulate(x)[n - 1 : -1], np.maximum.accumulate(x)[n - 1 : -1]
    return (np.abs(2 * x[n:] - low - high) / (1.1 * (high - low) + 1e-9)).max(axis=1)


def score_half_space_trees(x, n, times=None):
    """Score each row and then learn it, with columns scaled by their training range."""
    scaled = (x - x[:n].min(axis=0)) / (np.ptp(x[:n], axis=0) + 1e-9)
    window_size = min(250, n // 3)
    trees, scores = HalfSpaceTrees(window_size=window_size, seed=0), np.empty(len(x))
    for index, values in enumerate(scaled.tolist()):
        features = dict(enumerate(values))
        scores[index] = trees.score_one(features)
        trees.learn_one(features)
    return _compute_severities(scores[window_size:n], scores[n:])


def _compute_z_severities(x, n, mean, std):
    min_std = 0.01 * x[:n].std(axis=0) + 1e-9
    scores = np.nan_to_num(np.abs(x - mean) / np.maximum(std, min_std)).max(axis=1)
    return _compute_severities(scores[:n], scores[n:])


def _compute_severities(training_scores, scores):
    """Divide `scores` by the threshold, which is the 99.9th percentile of `training_scores`."""
    return scores / max(np.quantile(training_scores, 0.999), 1e-9)


RIVALS = {
    "IsolationForest": score_isolation_forest,
    "nearest neighbours": score_nearest_neighbours,
    "rolling z-score": score_rolling_z,
    "1-hour bands": score_rolling_bands,
    "min/max": score_min_max,
    "HalfSpaceTrees": score_half_space_trees,
}
