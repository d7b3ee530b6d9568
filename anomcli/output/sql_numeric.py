"""SQL for clamping, whitening and normal scores, free of floating-point underflow and overflow."""

from itertools import pairwise

import numpy as np

from anomcli.output.sql_query import QueryBuilder, format_double, format_sum
from anomcli.stats.arrays import Floats, Ints
from anomcli.stats.gaussian import Gaussians
from anomcli.stats.rank import RankTransform

MIN_MAGNITUDE = 1e-40  # In σ. Smaller values become 0, as PostgreSQL raises on underflow.


def flush_to_zero(values: Floats, scale: Floats | float = 1.0) -> Floats:
    return np.where(np.abs(values) < MIN_MAGNITUDE * scale, 0.0, values)


def clamp_magnitude(column: str, low: float = MIN_MAGNITUDE, high: float = 1e100) -> str:
    """Return SQL for `column`, which is 0 below the magnitude `low` and ±`high` above `high`."""
    return (
        f"CASE WHEN ABS({column}) < {format_double(low)} THEN 0e0 "
        f"WHEN ABS({column}) <= {format_double(high)} THEN {column} "
        f"ELSE SIGN({column}) * {format_double(high)} END"
    )


def whiten_columns(
    query: QueryBuilder, gaussians: Gaussians, component_indices: Ints, y: list[str]
) -> list[str]:
    """Return SQL for the whitened `y`. `component_indices` has one entry per baseline."""
    means, stds = gaussians.means[component_indices], gaussians.stds[component_indices]
    pairs = zip(y, flush_to_zero(means, stds).T, strict=True)
    offsets = [f"({column} - {query.add_parameter(mean)})" for column, mean in pairs]
    weights = flush_to_zero(gaussians.whitening_matrices[component_indices]) / stds[:, None, :]
    z = []
    for row in weights.swapaxes(0, 1):
        nonzero = np.flatnonzero(row.any(axis=0))
        z.append(format_sum([f"{offsets[j]} * {query.add_parameter(row[:, j])}" for j in nonzero]))
    return z


def add_normal_scores(query: QueryBuilder, transform: RankTransform, x: list[str]) -> list[str]:
    """Add the columns of `transform.transform_rows(x)`, and return their names."""
    columns = zip(x, transform.knots, transform.scores, transform.tail_widths, strict=True)
    scores = query.add_step("rank", [_build_normal_score(*column) for column in columns])
    return query.add_step("y", [*map(clamp_magnitude, scores)])


def _build_normal_score(column: str, knots: Floats, scores: Floats, tail_widths: Floats) -> str:
    first, last = format_double(knots[0]), format_double(knots[-1])
    lower_tail = _build_arcsinh(f"({first} - {column})", tail_widths[0])
    upper_tail = _build_arcsinh(f"({column} - {last})", tail_widths[1])
    clauses = [f"WHEN {column} <= {first} THEN {format_double(scores[0])} - {lower_tail}"]
    for (start, end), (low, high) in zip(pairwise(knots), pairwise(scores), strict=True):
        if start < end:
            fraction = f"({column} - {format_double(start)}) / {format_double(end - start)}"
            score = f"{format_double(low)} + {fraction} * {format_double(high - low)}"
            clauses.append(f"WHEN {column} <= {format_double(end)} THEN {score}")
    return f"CASE {' '.join(clauses)} ELSE {format_double(scores[-1])} + {upper_tail} END"


def _build_arcsinh(distance: str, width: float) -> str:
    """Return SQL for arcsinh(`distance` / `width`), where `distance` is not negative."""
    ratio = f"({distance} / {format_double(width)})"
    return (
        f"CASE WHEN {distance} < {format_double(width * MIN_MAGNITUDE)} THEN 0e0 "
        f"WHEN {distance} < {format_double(width * 1e9)} "
        f"THEN LN({ratio} + SQRT({ratio} * {ratio} + 1)) "
        f"ELSE LN({distance}) - {format_double(np.log(width / 2))} END"
    )
