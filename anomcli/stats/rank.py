"""Normal scores: each column mapped through its training quantiles to a standard normal."""

from statistics import NormalDist

import numpy as np

from anomcli.limits import MAX_VALUE
from anomcli.stats.arrays import Floats, Ints
from anomcli.stats.transform import Transform

_GRID_SIZE = 65
_KNOT_COUNT = 2 * _GRID_SIZE


class RankTransform(Transform):
    """Linear between the knots. Beyond them, the score grows by arcsinh(distance / tail width).

    The density is that of the scores, so there is no Jacobian, and the inherited arrays are 0.
    """

    knots: Floats  # (d, k), ascending; padded with the last
    scores: Floats  # (d, k)
    tail_widths: Floats  # (d, 2): below and above

    @classmethod
    def from_knots(cls, knots: Floats, scores: Floats, tail_widths: Floats) -> RankTransform:
        zeros = np.zeros(len(knots))
        return cls(zeros, zeros, zeros, knots, scores, tail_widths)

    def transform_rows(self, x: Floats) -> Floats:
        y = np.empty(x.shape, order="F")
        for column, (knots, scores) in enumerate(zip(self.knots, self.scores, strict=True)):
            values = np.ascontiguousarray(x[:, column])
            # With one distinct knot, `interp` would give a missing value a score.
            y[:, column] = np.where(np.isnan(values), np.nan, np.interp(values, knots, scores))
            rows = np.flatnonzero((values < knots[0]) | (values > knots[-1]))
            outside = values[rows].clip(-MAX_VALUE, MAX_VALUE)
            excess = outside - outside.clip(knots[0], knots[-1])
            y[rows, column] += np.arcsinh(excess / np.where(excess < 0, *self.tail_widths[column]))
        return y

    def invert_values(self, y: Floats, columns: Ints | slice = slice(None)) -> Floats:
        y, indices = np.broadcast_arrays(y, np.arange(len(self.knots))[columns])
        x = np.empty(y.shape)
        for column in np.unique(indices).tolist():
            scores, values = self.scores[column], y[indices == column]
            excess = (values - values.clip(scores[0], scores[-1])).clip(-200, 200)
            tails = np.sinh(excess) * np.where(excess < 0, *self.tail_widths[column])
            x[indices == column] = np.interp(values, scores, self.knots[column]) + tails
        return x

    def compute_log_jacobian(self, x: Floats) -> Floats:
        return np.zeros(len(x))

    def invert_means_and_stds(self, means: Floats, stds: Floats) -> tuple[Floats, Floats]:
        return self._integrate_moments(means, stds)

    def select_columns(self, columns: list[int]) -> RankTransform:
        return self.from_knots(self.knots[columns], self.scores[columns], self.tail_widths[columns])

    def embed_in(self, means: Floats, stds: Floats, columns: list[int]) -> RankTransform:
        knots = means[:, None] + stds[:, None] * np.linspace(-10, 10, self.knots.shape[1])
        arrays = knots, knots.copy(), np.ones((len(means), 2))
        for array, part in zip(arrays, (self.knots, self.scores, self.tail_widths), strict=True):
            array[columns] = part
        return self.from_knots(*arrays)


def fit_ranks(x: Floats) -> RankTransform:
    """Return the normal scores of each column of `x` (n, d). Ties take their middle rank."""
    knots, scores, widths = zip(*map(_fit_column, x.T), strict=True)
    size = max(map(len, knots))
    padded = np.array([[np.pad(r, (0, size - len(r)), "edge") for r in a] for a in (knots, scores)])
    return RankTransform.from_knots(padded[0], padded[1], np.array(widths))


def _fit_column(values: Floats) -> tuple[Floats, Floats, Floats]:
    values, normal = values[~np.isnan(values)], NormalDist()
    levels, counts = np.unique(values if len(values) else [0.0], return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2) / counts.sum()
    if len(levels) > _KNOT_COUNT:
        # The values on both sides of each grid point are kept, so that a tie keeps its jump.
        grid = np.linspace(normal.inv_cdf(ranks[0]), normal.inv_cdf(ranks[-1]), _GRID_SIZE)
        above = ranks.searchsorted(list(map(normal.cdf, grid)))
        indices = np.unique(np.r_[0, above - 1, above, len(levels) - 1].clip(0, len(levels) - 1))
        levels, ranks = levels[indices], ranks[indices]
    scores = np.array(list(map(normal.inv_cdf, ranks)))
    if len(levels) == 1:  # A constant has no scale, so any change in its first digits is far.
        return levels, scores, np.full(2, 1e-4 * (abs(levels[0]) or 1))
    # A tail continues with the slope of its last unit of score, or else of the whole range.
    spans = np.abs(levels[[0, -1]] - np.interp(scores[[0, -1]] + [1, -1], scores, levels))
    return levels, scores, np.maximum(spans, np.ptp(levels) / max(np.ptp(scores), 1)).clip(1e-200)
