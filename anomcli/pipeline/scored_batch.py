"""Score a feature batch, for `score`, `tune` and `report`."""

from functools import partial

import numpy as np
import polars as pl

from anomcli.frozen import Frozen
from anomcli.model.batch_scores import BatchScores, score_rows
from anomcli.model.fitted import FittedModel
from anomcli.model.reasons import (
    Explanations,
    clip_expected,
    explain_rows,
    format_explanations,
    get_unit_suffix,
)
from anomcli.model.series_arrays import Key
from anomcli.model.view import POOLED
from anomcli.pipeline.feature_batch import FeatureBatch, MappedInput
from anomcli.pipeline.grouping import EncodedKeys
from anomcli.stats.arrays import Ints, StackIndex


class ScoredBatch(Frozen):
    model: FittedModel
    batch: FeatureBatch
    baseline_indices: StackIndex
    scores: BatchScores

    @classmethod
    def from_batch(
        cls, model: FittedModel, batch: FeatureBatch, flags_only: bool = False
    ) -> ScoredBatch:
        """With `flags_only`, the severity of an unflagged row may be overstated."""
        baseline_indices, one_sided_mask = get_baseline_indices(model, batch.groups), None
        score = partial(
            score_rows,
            model,
            batch.x,
            baseline_indices,
            batch.temporal_features,
            categories=batch.categories,
        )
        if flags_only and (
            model.schema.only_high or model.schema.only_low or model.schema.tolerances
        ):
            # Only rows that the faster two-sided score flags can be flagged one-sidedly.
            one_sided_mask = score(np.zeros(len(batch), bool)).flagged
        return cls(model, batch, baseline_indices, score(one_sided_mask))

    def format_reasons(self, row_indices: Ints) -> pl.Series:
        """Return the reason for each of `row_indices`, which must all have scores."""
        explanations = explain_rows(self.scores, row_indices)
        return format_input_reasons(explanations, self.model, self.batch.input)


def format_input_reasons(
    explanations: Explanations, model: FittedModel, source: MappedInput
) -> pl.Series:
    """Format reasons with the column names of `source`, and with rate units for counters."""
    if not len(explanations.view_indices):
        return pl.Series(dtype=pl.String)
    suffixes = [get_unit_suffix(model, index) for index in range(len(model.mean))]
    explanations = clip_expected(explanations, model)
    return format_explanations(explanations, source.column_mapping.feature_names, suffixes)


def get_trained_series(model: FittedModel) -> set[Key]:
    key_length = len(model.schema.by)
    return {*model.series_statistics.keys, *(key[:key_length] for key in model.groups or [()])}


def get_baseline_indices(model: FittedModel, groups: EncodedKeys) -> StackIndex:
    """Return each row's baseline index, which is `POOLED` for a group that training lacked."""
    if not model.groups:
        return POOLED
    indices = [model.baseline_indices.get(key, POOLED) for key in groups.values]
    return np.array(indices, np.intp)[groups.codes]
