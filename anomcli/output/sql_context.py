"""SQL for `--categorical` and `--given`. It mirrors `model/context.py`."""

import re
from collections.abc import Mapping

import numpy as np

from anomcli.errors import Error
from anomcli.frozen import Frozen
from anomcli.model.fitted import FittedModel
from anomcli.output.sql_numeric import clamp_magnitude, flush_to_zero, whiten_columns
from anomcli.output.sql_query import QueryBuilder, check_size, format_double, format_sum
from anomcli.stats.regression import MAX_CONDITION_Z, Term

_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))  # what `str.strip` removes


class CategoryColumns(Frozen):
    """Names of query columns. A NULL in any of them leaves the row unscored."""

    log_frequencies: list[str]  # one for each --categorical column
    level_indices: dict[str, str]  # by name of a text --given column


def add_category_columns(query: QueryBuilder, model: FittedModel) -> CategoryColumns:
    """Add the lookups of the model's text columns."""
    columns = CategoryColumns([], {})
    if not (context := model.context):
        return columns
    for table in context.frequencies:
        *drops, unseen_drop = table.convert_counts(np.array([*table.counts.values(), 0.0]))
        by_value = {**dict(zip(table.counts, drops, strict=True)), "": table.mean_drop}
        values = {value: format_double(table.log_peak - drop) for value, drop in by_value.items()}
        default = format_double(table.log_peak - unseen_drop)
        columns.log_frequencies.append(_add_category_lookup(query, table.column, values, default))
    for name, levels in context.regression.levels.items() if context.regression else ():
        indices = {level: str(index) for index, level in enumerate(levels)}
        columns.level_indices[name] = _add_category_lookup(query, name, indices, "")
    return columns


def _add_category_lookup(
    query: QueryBuilder, name: str, values: Mapping[str, str], default: str
) -> str:
    """Add a column with the entry of `values` for the source column `name`, else any `default`.

    Cells are normalized as in `factorize_cells`.
    """
    if not query.dialect.nfc or any("\0" in category for category in values):
        reason = "a category has a NUL character" if query.dialect.nfc else "--dialect is spark"
        raise Error(
            f"--sql cannot express the text column {name!r} of --categorical or --given, as "
            f"{reason}. Fit a model without it, or export the rows and score them here."
        )
    source = query.add_text_column(name, values)
    (cell,) = query.add_step("cell", [query.format_trim(source, _WHITESPACE)])
    key = f"COALESCE({query.dialect.nfc.format(cell)}, {cell})"
    if integers := [category for category in values if re.fullmatch(r"-?\d+", category)]:
        prefixes = ", ".join(query.quote_string(i + mark) for i in integers for mark in ".,")
        prefix = query.format_trim(cell, "0", "TRAILING")
        key = (
            f"CASE WHEN {prefix} <> {cell} AND {prefix} IN ({prefixes}) "
            f"THEN SUBSTR({cell}, 1, LENGTH({prefix}) - 1) ELSE {key} END"
        )
    table = query.add_table([[query.quote_string(k), value] for k, value in values.items()])
    is_normalized = f"{query.dialect.nfc.format(cell)} IS NOT NULL"
    fallback = f"CASE WHEN {is_normalized} THEN {default} END" if default else "NULL"
    return query.add_lookup(query.add_step("category", [key]), table, fallback)


def add_adjusted_responses(
    query: QueryBuilder, model: FittedModel, x: list[str], level_indices: Mapping[str, str]
) -> list[tuple[int, str]]:
    """Add the columns of `Context.adjust_rows`. Return each response's feature index and column."""
    assert model.context and model.context.regression
    regression, schema = model.context.regression, model.schema
    check_size(column_count=3 * len(regression.terms))
    features = dict(zip(schema.feature_names, x, strict=True))
    factors = list(dict.fromkeys(f for term in regression.terms for f in _list_factors(term)))
    standardized = [_build_z_score(features[name], *moments) for name, *moments in factors]
    z = dict(zip(factors, query.add_step("condition", standardized), strict=True))
    centred = []
    for term, mean in zip(regression.terms, regression.term_means, strict=True):
        if term.level is None:
            value = _build_numeric_term(term, [z[factor] for factor in _list_factors(term)])
        else:
            index = regression.levels[term.columns[0]].index(term.level)
            indicator = f"CAST(({level_indices[term.columns[0]]} = {index}) AS INTEGER)"
            value = query.dialect.number.format(indicator)
        centred.append(f"{value} - {format_double(mean)}")
    terms = query.add_step("term", [*map(clamp_magnitude, query.add_step("centred", centred))])
    whitened = whiten_columns(query, regression.term_gaussian, np.zeros(1, np.intp), terms)
    distance = format_sum([f"{name} * {name}" for name in query.add_step("white", whitened)])
    (inflation,) = query.add_step("inflation", [f"SQRT(1 + {distance} / {regression.row_count})"])
    adjusted = []
    for j, coefficients in zip(schema.response_indices, regression.coefficients.T, strict=True):
        centre = query.add_parameter(flush_to_zero(model.means_and_stds[0][:, j], model.stds[j]))
        pairs = zip(terms, flush_to_zero(coefficients, model.stds[j]), strict=True)
        effect = format_sum([f"{name} * {format_double(weight)}" for name, weight in pairs])
        adjusted.append(f"{centre} + ({x[j]} - {centre} - {effect}) / {inflation}")
    return list(zip(schema.response_indices, query.add_step("adjusted", adjusted), strict=True))


def _list_factors(term: Term) -> list[tuple[str, float, float]]:
    """Return the name, centre and scale of each numeric column of `term`."""
    if term.level is not None:
        return []
    return list(zip(term.columns, term.centres, term.scales, strict=True))


def _build_z_score(column: str, centre: float, scale: float) -> str:
    offset = f"({column} - {format_double(centre)})"
    clamped = clamp_magnitude(offset, scale * 1e-20, scale * MAX_CONDITION_Z)
    return f"{clamped} / {format_double(scale)}"


def _build_numeric_term(term: Term, z: list[str]) -> str:
    """Return SQL for `term.evaluate`, given its standardized columns `z`."""
    if not term.knots:
        return " * ".join(z)
    knot, previous, last = term.knots
    inner = f"CASE WHEN {z[0]} < {format_double(last)} THEN {z[0]} ELSE {format_double(last)} END"
    cubes = [
        f"CASE WHEN {z[0]} > {format_double(k)} "
        f"THEN POWER({inner} - {format_double(k)}, 3) / {format_double(last - k)} ELSE 0e0 END"
        for k in (knot, previous)
    ]
    slope = format_double(3 * (previous - knot))
    return f"({cubes[0]} - {cubes[1]} + {slope} * ({z[0]} - {inner}))"
