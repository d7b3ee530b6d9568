"""Score alerts, as row indices, against known incidents, as (first, last) row indices."""

import numpy as np

TOLERANCE_ROWS = 10
FALSE_POSITIVE_WEIGHT = 0.11


def count_alert_outcomes(alerts, incidents):
    """Return the counts of detected incidents, all incidents and false alerts."""
    first, last = np.reshape(incidents, (-1, 2)).T[..., None]
    is_match = (alerts >= first - TOLERANCE_ROWS) & (alerts <= last + TOLERANCE_ROWS)
    return np.array([is_match.any(axis=1).sum(), len(is_match), (~is_match.any(axis=0)).sum()])


def compute_alert_f1(detected_count, incident_count, false_alert_count):
    return 2 * detected_count / (detected_count + incident_count + false_alert_count)


def compute_raw_nab_score(alerts, windows):
    """Return the raw score under NAB's standard profile, and the number of windows.

    As in Lavin and Ahmad (2015): a window's first alert earns up to 1, the earlier the more, and
    a window with none costs 1. Any other alert costs 0.11, or less just after a window.
    """
    total, costs = 0.0, -np.ones(len(alerts))
    for first, last in sorted(windows):
        is_inside, is_after = (alerts >= first) & (alerts <= last), alerts > last
        costs[is_inside] = 0
        costs[is_after] = _compute_sigmoid((alerts[is_after] - last) / (last - first))
        if is_inside.any():
            position = (alerts[is_inside].min() - last - 1) / (last - first + 1)
            total += _compute_sigmoid(position) / _compute_sigmoid(-1)
        else:
            total -= 1
    return np.array([total + FALSE_POSITIVE_WEIGHT * costs.sum(), len(windows)])


def normalize_nab_score(raw_score, window_count):
    """Return 0 for a detector that never alerts, and 100 for a perfect one."""
    return 100 * (raw_score + window_count) / (2 * window_count)


def _compute_sigmoid(position):
    return np.where(position > 3, -1, 2 / (1 + np.exp(5 * np.minimum(position, 3))) - 1)
