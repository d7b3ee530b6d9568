"""Explain why rows are unlikely: `latency=24.3 (expected 14.1); cpu=...`."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from anomcli.frozen import Frozen, astuple, replace
from anomcli.model.batch_scores import BatchScores
from anomcli.model.contributions import select_explaining_views
from anomcli.model.fitted import FittedModel
from anomcli.stats.arrays import Bools, Floats, Ints, iter_slices
from anomcli.stats.contributions import MAX_TOP_FEATURES, compute_contributions
from anomcli.stats.view_output import CONTEXTS, CategoryClauses

_EXPLAINED_CELLS = 1 << 17
_MIN_LARGE_NUMBER = 1e6  # From here, integer digits are rounded too.


class Explanations(Frozen):
    """For each of r rows, the features that contribute most, worst first, in the user's units."""

    columns: Ints  # (r, MAX_TOP_FEATURES)
    is_named: Bools  # (r, MAX_TOP_FEATURES): whether the reason names the feature
    values: Floats  # (r, MAX_TOP_FEATURES), as the view derives them
    expected: Floats  # (r, MAX_TOP_FEATURES)
    contexts: Ints  # (r, MAX_TOP_FEATURES): indices into CONTEXTS
    view_indices: Ints  # (r,): the view that explains each row
    reason_templates: Sequence[str]  # of each view
    categories: CategoryClauses | None = None

    @classmethod
    def concatenate(cls, parts: Sequence[Explanations]) -> Explanations:
        """Join those of several batches, of which some may lack the last views."""
        columns = zip(*(astuple(part)[:-2] for part in parts), strict=True)
        templates = max((part.reason_templates for part in parts), key=len)
        clauses = [part.categories for part in parts if part.categories]
        categories = (
            CategoryClauses(*map(np.concatenate, zip(*clauses, strict=True))) if clauses else None
        )
        return cls(*map(np.concatenate, columns), reason_templates=templates, categories=categories)  # type: ignore[misc, arg-type]


def explain_rows(batch_scores: BatchScores, rows: Ints) -> Explanations:
    """Explain scored `rows` by their worst view, or by the first view if that flags them."""
    views = select_explaining_views(batch_scores, rows)
    columns, is_named, values, expected, contexts = (
        np.zeros((len(rows), MAX_TOP_FEATURES), dtype) for dtype in (int, bool, float, float, int)
    )
    for view_index, view in enumerate(batch_scores.views):
        output, indices = view.output, np.flatnonzero(views == view_index)
        positions = view.get_positions(rows[indices])
        for part in iter_slices(len(indices), _EXPLAINED_CELLS // len(view.columns)):
            density, mixture_indices = output.get_density(chunk := positions[part])
            top = compute_contributions(
                density, output.values[chunk].astype(float), mixture_indices
            )
            cells, target = (
                (chunk[:, None], top.columns),
                (indices[part], slice(top.columns.shape[1])),
            )
            columns[target], is_named[target] = view.columns[top.columns], top.is_significant
            values[target] = output.to_input_units(*cells, output.values[cells])
            expected[target] = output.to_input_units(*cells, top.expected)
            contexts[target] = output.get_contexts(*cells) if output.get_contexts else 0
    is_named &= ~np.isnan(values)  # No cell of the row counts.
    templates = [view.output.reason_template for view in batch_scores.views]
    explain_categories = batch_scores.views[0].output.explain_categories
    if categories := explain_categories(rows) if explain_categories else None:
        is_named[categories.is_only] = False
    return Explanations(columns, is_named, values, expected, contexts, views, templates, categories)


def clip_expected(explanations: Explanations, model: FittedModel) -> Explanations:
    """Raise negative expected values to 0 for the features that were never negative in training."""
    if model.detector.is_adaptive:  # Its baselines move, and it applies the bounds itself.
        return explanations
    lows = model.evident_bounds[0][explanations.columns]
    return replace(explanations, expected=np.maximum(explanations.expected, lows))


def format_explanations(
    explanations: Explanations, names: Sequence[str], suffixes: Sequence[str]
) -> pl.Series:
    """Return a reason for each row. A feature's suffix, such as `/s`, follows its numbers."""
    rows, ranks = cells = np.nonzero(explanations.is_named)
    # A clause's fixed text depends on its view, feature and context, and whether it is the first.
    codes = explanations.view_indices[rows] * len(names) + explanations.columns[cells]
    codes = codes * len(CONTEXTS) + explanations.contexts[cells]
    unique_codes, codes = np.unique(codes * 2 + (ranks > 0), return_inverse=True)
    fragments = []
    for code in unique_codes.tolist():
        clause, context = divmod(code // 2, len(CONTEXTS))
        view, column = divmod(clause, len(names))
        first, second, third, last = re.split(r"\{\w+\}", explanations.reason_templates[view])
        name, suffix = "; " * (code % 2) + first + names[column], suffixes[column]
        fragments.append((name + second, suffix + third, suffix + CONTEXTS[context] + last))
    opening, middle, closing = (
        pl.lit(pl.Series([texts[part] for texts in fragments], dtype=pl.String).gather(codes))
        for part in range(3)
    )
    value, expected = _format_pairs(explanations.values[cells], explanations.expected[cells])
    clauses = pl.select(pl.concat_str(opening, value, middle, expected, closing)).to_series()
    clause_indices = np.full(explanations.is_named.shape, len(rows))
    clause_indices[cells] = np.arange(len(rows))
    clauses = clauses.append(pl.Series([""]))
    reasons = pl.select(pl.concat_str(map(clauses.gather, clause_indices.T))).to_series()
    if explanations.categories is None:
        return reasons
    texts, is_first, _ = explanations.categories
    parts = [
        pl.Series(texts.tolist(), dtype=pl.String).replace("", None),
        reasons.replace("", None),
    ]
    first, last = (
        pl.concat_str(order, separator="; ", ignore_nulls=True) for order in (parts, parts[::-1])
    )
    return pl.select(pl.when(pl.Series(is_first)).then(first).otherwise(last)).to_series()


def get_unit_suffix(model: FittedModel, column: int) -> str:
    """Return the text that follows a feature's numbers: for a counter, the unit of its rate."""
    return ("/s" if model.is_timed else "/row") * (column in model.schema.counter_indices)


def format_value_pairs(
    model: FittedModel, triples: Sequence[tuple[int, float, float]]
) -> list[tuple[str, str]]:
    """Format the two values that follow each feature index, as a reason does."""
    if not triples:
        return []
    columns, firsts, seconds = zip(*triples, strict=True)
    first, second = _format_pairs(np.array(firsts, float), np.array(seconds, float), 1)
    suffixes = {column: get_unit_suffix(model, column) for column in set(columns)}
    pairs = zip(columns, pl.select(first=first, second=second).rows(), strict=True)
    return [(a + suffixes[column], b + suffixes[column]) for column, (a, b) in pairs]


def round_pairs(first: Floats, second: Floats, digits: int = 3) -> tuple[Floats, Floats]:
    """Round each number to three significant digits, and to `digits` of its pair's difference."""
    with np.errstate(all="ignore"):
        difference = np.abs(first - second)
        scale = np.where(np.isfinite(difference) & (difference > 0), difference, np.abs(second))
        min_decimals = _count_decimals(scale) + digits - 3

        def round_values(values: Floats) -> Floats:
            # The upper bound turns a zero with rounding error into 0.
            decimals = np.clip(_count_decimals(np.abs(values)), min_decimals, min_decimals + 3)
            factor = 10.0 ** decimals.clip(0, 300)
            is_exact = np.abs(values * factor) < 1e15
            rounded = np.where(is_exact, np.round(values * factor) / factor, values) + 0.0
            if (is_large := _find_large_numbers(values)).any():
                step = 10.0 ** -np.maximum(_count_decimals(np.abs(values)), min_decimals)
                rounded = np.where(is_large & (step > 1), np.round(values / step) * step, rounded)
            return rounded

        return round_values(first), round_values(second)


def _format_pairs(first: Floats, second: Floats, digits: int = 3) -> list[pl.Expr]:
    """Use engineering notation (16.1e9) for large numbers, unless their pair needs many digits."""
    pairs = np.array(round_pairs(first, second, digits), float)
    if not (is_large := _find_large_numbers(pairs)).any():
        return [_format_numbers(values) for values in pairs]
    magnitudes = np.where(is_large, np.abs(pairs), 1)
    exponents = 3 * ((np.log10(magnitudes) + 1e-12) // 3).astype(int)
    mantissas = np.where(is_large, pairs, 0) / 10.0**exponents
    is_short = is_large & (np.abs(mantissas.round(4) - mantissas) < 1e-12).all(axis=0)
    pairs = np.where(is_short, mantissas.round(4), pairs)
    return [
        _format_numbers(values)
        + ("e" + pl.lit(pl.Series(powers)).replace(0, None).cast(pl.String)).fill_null("")
        for values, powers in zip(pairs, exponents * is_short, strict=True)
    ]


def _find_large_numbers(values: Floats) -> Bools:
    return np.isfinite(values) & (np.abs(values) >= _MIN_LARGE_NUMBER)


def _format_numbers(values: Floats) -> pl.Expr:
    return pl.lit(pl.Series(values)).cast(pl.String).str.strip_suffix(".0")


def _count_decimals(sizes: Floats) -> Floats:
    """Return the decimal places that show three significant digits of each of `sizes`."""
    return 2 - np.floor(np.log10(np.where(sizes > 0, sizes, 1)))
