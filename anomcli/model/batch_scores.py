"""The one scoring path: the detector scores each view, and the worst one decides."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from anomcli.frozen import Frozen
from anomcli.model.detectors.protocol import DetectorInput, TemporalFeatures
from anomcli.model.fitted import FittedModel
from anomcli.model.view import POOLED
from anomcli.model.view_scores import ViewScores
from anomcli.stats.arrays import Bools, Floats, StackIndex
from anomcli.stats.view_output import compute_severity

_ALWAYS_FLAGGED = -1e250
"""The score of a row that a guard view flags. It is below any ln p, and so below any ε."""


class BatchScores(Frozen):
    """The scores of n rows. A row that no view can score has NaN and is not flagged."""

    log_density: Floats
    scores: Floats  # the worst view's, on the scale of ln ε: what `tune` sweeps
    flagged: Bools
    views: Sequence[ViewScores]
    log_epsilon: float

    @cached_property
    def severities(self) -> Floats:
        """Each view's severities (v, n); NaN for rows that it did not score."""
        result = np.full((len(self.views), len(self.scores)), np.nan)
        for view_values, view in zip(result, self.views, strict=True):
            view_values[view.rows] = compute_severity(view.scores, view.peak, self.log_epsilon)
        return result

    @cached_property
    def severity(self) -> Floats:
        return np.fmax.reduce(self.severities)


def score_rows(
    model: FittedModel,
    x: Floats,
    baseline_indices: StackIndex = POOLED,
    temporal_features: TemporalFeatures | None = None,
    one_sided_mask: Bools | None = None,
    categories: Mapping[str, np.ndarray] | None = None,
) -> BatchScores:
    """Score rows x (n, d), each against the baseline that `baseline_indices` selects.

    Outside `one_sided_mask` (n,), one-sided columns and tolerances are ignored, which is faster.
    """
    batch = DetectorInput(
        x,
        baseline_indices if model.groups else POOLED,
        one_sided_mask=one_sided_mask,
        categories=categories or {},
    )
    views = model.detector.score_views(batch, temporal_features or TemporalFeatures())
    log_density, scores = np.full((2, len(x)), np.nan)
    for view in views:
        if view.is_primary:
            log_density[view.rows] = view.output.log_density
        view_values = view.scores
        if view.is_guard:
            view_values = np.where(
                view_values < model.log_epsilon, _ALWAYS_FLAGGED, view_values * 0 - _ALWAYS_FLAGGED
            )
        scores[view.rows] = np.fmin(scores[view.rows], view_values)
    return BatchScores(log_density, scores, scores < model.log_epsilon, views, model.log_epsilon)
