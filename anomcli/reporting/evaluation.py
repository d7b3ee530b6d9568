"""Evaluate a model on labelled rows."""

import numpy as np

from anomcli.frozen import Frozen
from anomcli.model.fitted import FittedModel
from anomcli.pipeline.feature_batch import MappedInput
from anomcli.pipeline.scored_batch import ScoredBatch
from anomcli.pipeline.validation_checks import is_training_data
from anomcli.readers.columns.categories import ANOMALY, NORMAL
from anomcli.stats.arrays import Bools, Floats
from anomcli.stats.ranking import compute_ranking_metrics
from anomcli.stats.sweep import Confusion


class LabelMetrics(Frozen):
    confusion: Confusion
    average_precision: float = np.nan  # of the ranking by severity; NaN unless both labels occur
    auc: float = np.nan


def select_labelled_rows(scored: ScoredBatch) -> tuple[Floats, Bools]:
    """Return the severity and the anomaly mask of the rows that have a label."""
    if (labels := scored.batch.labels) is None:
        return np.zeros(0), np.zeros(0, dtype=bool)
    is_labelled = (labels == NORMAL) | (labels == ANOMALY)
    return scored.scores.severity[is_labelled], labels[is_labelled] == ANOMALY


def compute_label_metrics(batches: list[tuple[Floats, Bools]]) -> LabelMetrics | None:
    """Combine the results of `select_labelled_rows`. An unscored row ranks last."""
    if not any(len(labels) for _, labels in batches):
        return None
    severity, labels = map(np.concatenate, zip(*batches, strict=True))
    confusion = Confusion.from_masks(severity > 1, labels)
    if labels.all() or not labels.any():
        return LabelMetrics(confusion)
    metrics = compute_ranking_metrics(-severity, labels, np.ones((1, len(labels))))
    return LabelMetrics(confusion, *metrics[:, 0].tolist())


def find_earlier_uses(model: FittedModel, finished_input: MappedInput) -> set[str]:
    """Return "training" and "validation" if the model used the input for that purpose."""
    source, table = finished_input.source, finished_input.table
    uses = {"training"} if is_training_data(source, table, model.training.sources) else set()
    # A model stores only the names of its validation files and their total row count.
    if tuning := model.tuning:
        names, row_count = tuning.source.split(", "), finished_input.cursor.position.row_count
        size_matches = len(names) > 1 or row_count == tuning.confusion.row_count
        if size_matches and source.shorten_name(table.name) in names:
            uses.add("validation")
    return uses
