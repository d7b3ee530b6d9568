"""Read the column of `tune --weight`."""

import numpy as np

from anomcli.errors import Error, format_list
from anomcli.pipeline.feature_batch import FeatureBatch
from anomcli.pipeline.weights import read_weights
from anomcli.readers.columns.names import locate_names
from anomcli.readers.table import Table
from anomcli.stats.arrays import Bools, Floats


def find_weight_column(table: Table, name: str) -> int:
    if (index := locate_names([name], table.names)[0]) is None:
        raise Error(
            f"{table.name} has no column named {name}, which --weight needs. "
            f"Its columns are: {format_list(table.names, 40)}."
        )
    return index


def parse_weights(batch: FeatureBatch, column_index: int) -> Floats:
    """Return the weights (n,), with NaN for an empty cell. Raise `Error` for an invalid one."""
    table, weights = batch.input.table, read_weights(batch, column_index)
    if len(indices := np.flatnonzero(weights < 0)):
        raise Error(
            f"{table.name}, row {batch.row_numbers[indices].min():,}, column "
            f"{table.names[column_index]}: --weight must be a finite number that is not negative."
        )
    return weights


def normalize_weights(weights: Floats, is_anomaly: Bools) -> Floats:
    """Scale the anomalies' weights to a mean of 1, which an empty cell gets. Normal rows get 0."""
    known = weights[is_anomaly & ~np.isnan(weights)]
    if not known.any():
        raise Error("--weight is 0 or empty for every anomaly. At least one must be positive.")
    return np.where(is_anomaly, np.nan_to_num(weights / known.mean(), nan=1), 0)
