"""Parse the column of `--weight`, for `score` and `tune`."""

import numpy as np

from anomcli.pipeline.feature_batch import FeatureBatch
from anomcli.readers.columns.numbers import parse_numbers
from anomcli.stats.arrays import Floats


def read_weights(batch: FeatureBatch, column_index: int) -> Floats:
    """Return the weights (n,): NaN for an empty cell, and negative for an invalid one."""
    table, feature_indices = batch.input.table, list(batch.input.column_mapping.request.units)
    if column_index in feature_indices:  # The pipeline reports the cells that are not numbers.
        weights = batch.raw.values[:, feature_indices.index(column_index)]
    else:
        cells, unit = batch.raw.get_column(column_index), table.column_types[column_index].unit
        values, problems = parse_numbers(cells.to_frame(), {0: unit}, table.number_format)
        weights = values[:, 0]
        for problem in problems:
            weights[problem.row_indices] = -1
    return np.where(np.isinf(weights), -1, weights)
