"""Split each row's deviation among the features, in the view that gives its reason."""

import numpy as np

from anomcli.model.batch_scores import BatchScores
from anomcli.stats.arrays import Floats, Ints, iter_slices
from anomcli.stats.contributions import compute_distance_terms, normalize_terms

_CHUNK_CELLS = 1 << 17


def compute_contribution_fractions(scores: BatchScores, rows: Ints, feature_count: int) -> Floats:
    """Return the fractions (r, d + c) of the features, then of the categorical columns.

    They are NaN for an unscored row.
    """
    is_scored = ~np.isnan(scores.severity[rows])
    view_indices = select_explaining_views(scores, rows)
    terms = np.zeros((len(rows), feature_count))  # of the squared distance: twice a drop in ln p
    for view_index, view in enumerate(scores.views):
        output, indices = view.output, np.flatnonzero(is_scored & (view_indices == view_index))
        positions = view.get_positions(rows[indices])
        for part in iter_slices(len(indices), _CHUNK_CELLS // len(view.columns)):
            density, mixture_indices = output.get_density(chunk := positions[part])
            terms[np.ix_(indices[part], view.columns)] = compute_distance_terms(
                density, output.values[chunk].astype(float), mixture_indices
            )
    if (drops := scores.views[0].output.category_drops) is not None:
        terms = np.hstack([terms, 2 * drops[rows]])
    return np.where(is_scored[:, None], normalize_terms(terms), np.nan)


def select_explaining_views(scores: BatchScores, rows: Ints) -> Ints:
    """Return the index (r,) of each row's worst view, or 0 if the first view flags the row."""
    severities = np.nan_to_num(scores.severities[:, rows], nan=-1)
    return np.where(severities[0] > 1, 0, severities.argmax(axis=0))
