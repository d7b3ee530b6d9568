"""The expected loss of `score --weight`: a row's weight times its anomaly probability."""

import numpy as np

from anomcli.errors import Error, format_count, format_list
from anomcli.listener import Listener, raise_error
from anomcli.model.batch_scores import BatchScores
from anomcli.pipeline.feature_batch import FeatureBatch, MappedInput
from anomcli.pipeline.weights import read_weights
from anomcli.readers.columns.names import select_columns
from anomcli.stats.arrays import Floats

_MIN_ANOMALY_SEVERITY = 2 / 3
"""Rows of lower severity have probability 0, so no weight can rank them above an anomaly."""


def compute_expected_losses(scores: BatchScores, weights: Floats) -> Floats:
    """Return `weights` × ε / (ε + p) (n,); NaN for an unscored row or one with no valid weight.

    That fraction is the posterior probability of an anomaly, if anomalies are uniform outside the
    bulk of normal rows and the two classes are equally probable at the threshold.
    """
    with np.errstate(over="ignore"):
        probabilities = 1 / (1 + np.exp(scores.scores - scores.log_epsilon))
    probabilities[scores.severity < _MIN_ANOMALY_SEVERITY] = 0
    return np.where(weights >= 0, weights * probabilities, np.nan)


class WeightColumn:
    """Reads and validates the `--weight` column of one input."""

    def __init__(self, pattern: str, source: MappedInput, listener: Listener) -> None:
        table = source.table
        try:
            indices = select_columns([pattern], table.names, table.name)
        except Error as error:
            raise Error(f"--weight: {error}") from error
        if len(indices) > 1:
            names = format_list(table.names[index] for index in indices)
            raise Error(f"--weight takes one column, but {pattern} matches {names}.")
        self._source, self._index, self._listener = source, indices[0], listener
        self._name, self._empty_count = table.names[self._index], 0

    def validate_weights(self, batch: FeatureBatch, weights: Floats) -> None:
        """Reject the first invalid weight of a numbered batch, and count the empty ones."""
        self._empty_count += int(np.isnan(weights).sum())
        if len(invalid_rows := np.flatnonzero(weights < 0)):
            cell = batch.raw.get_cells(invalid_rows[:1])[0, self._index]
            # An exception would stop a log's checkpoint at this row in every later run.
            report_problem = self._listener.problem if self._source.is_log else raise_error
            report_problem(
                f"{self._source.table.name}, row {batch.row_numbers[invalid_rows[0]]}, column "
                f"{self._name}: --weight must be a finite, non-negative number, not {cell!r}."
            )

    def warn_of_empty_weights(self) -> None:
        if self._empty_count:
            self._listener.warning(
                f"{self._source.table.name}: --weight {self._name} is empty in "
                f"{format_count(self._empty_count, 'row')}, ranked with an expected loss of 0."
            )

    def parse_weights(self, batch: FeatureBatch) -> Floats:
        """Return the weights (n,): NaN for an empty cell, and negative for an invalid one."""
        return read_weights(batch, self._index)
