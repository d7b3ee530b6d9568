"""The smoothed frequencies of a categorical column's values."""

from functools import cached_property
from itertools import repeat

import numpy as np

from anomcli.frozen import Frozen
from anomcli.stats.arrays import Floats

_PSEUDOCOUNT = 0.5  # for each value, and for all unseen ones together


class Frequencies(Frozen):
    column: str
    counts: dict[str, int]  # of training rows, by value

    @cached_property
    def row_count(self) -> int:
        return sum(self.counts.values())

    @cached_property
    def log_peak(self) -> float:
        """The ln frequency of the commonest value."""
        total = self.row_count + _PSEUDOCOUNT * (len(self.counts) + 1)
        return float(np.log((max(self.counts.values()) + _PSEUDOCOUNT) / total))

    @cached_property
    def mean_drop(self) -> float:
        counts = np.array(list(self.counts.values()), float)
        return float(self.convert_counts(counts) @ counts / self.row_count)

    def convert_counts(self, counts: Floats) -> Floats:
        """Return how far the ln frequency of values with these `counts` lies below the peak."""
        return np.log((max(self.counts.values()) + _PSEUDOCOUNT) / (counts + _PSEUDOCOUNT))

    def compute_drops(self, values: np.ndarray, is_training: bool = False) -> Floats:
        """An empty value gets the mean drop. A training row does not count itself."""
        lookup = {**self.counts, "": np.nan}.get
        counts = np.fromiter(map(lookup, values.tolist(), repeat(0)), float, len(values))
        drops = self.convert_counts(counts - is_training)
        return np.where(np.isnan(counts), self.mean_drop, drops)
