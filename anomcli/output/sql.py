"""Translate a model into one SELECT that scores a table. It mirrors `model/batch_scores.py`."""

import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from anomcli.errors import Error
from anomcli.limits import MAX_VALUE
from anomcli.model.fitted import FittedModel
from anomcli.model.view import POOLED, View
from anomcli.output.sql_context import add_adjusted_responses, add_category_columns
from anomcli.output.sql_numeric import (
    MIN_MAGNITUDE,
    add_normal_scores,
    clamp_magnitude,
    flush_to_zero,
    whiten_columns,
)
from anomcli.output.sql_query import QueryBuilder, check_size, format_double, format_sum
from anomcli.pipeline.grouping import build_spellings
from anomcli.readers.columns.times import SERIAL_FORMAT
from anomcli.stats.density import Density
from anomcli.stats.gaussian import Gaussians
from anomcli.stats.rank import RankTransform
from anomcli.stats.view_output import MIN_LOG_DENSITY_DROP


def build_select_statement(model: FittedModel, table: str, dialect: str, all_rows: bool) -> str:
    """Return a query for the flagged and unscorable rows of `table`, or for `all_rows`."""
    _check_supported(model)
    query = QueryBuilder(dialect)
    inputs = [query.add_source_column(n, query.dialect.number) for n in model.schema.feature_names]
    x = query.add_step("x", [_sanitize_feature(model, j, name) for j, name in enumerate(inputs)])
    required_columns = [*x, *_join_baselines(query, model)]
    categories = add_category_columns(query, model)
    required_columns += [*categories.level_indices.values(), *categories.log_frequencies]
    if model.schema.given:
        adjusted, x = add_adjusted_responses(query, model, x, categories.level_indices), x.copy()
        clamped = [clamp_magnitude(v, *_compute_magnitude_limits(model, j)) for j, v in adjusted]
        for (j, _), name in zip(adjusted, query.add_step("x", clamped), strict=True):
            x[j] = name
    log_densities = [_add_log_density(query, v, x, categories.log_frequencies) for v in model.views]
    views = zip(model.views, log_densities, strict=True)
    max_excess = query.format_greatest([_build_excess(query, model, *pair) for pair in views])
    null_count = format_sum([f"CAST(({name} IS NULL) AS INTEGER)" for name in required_columns])
    (excess,) = query.add_step("excess", [f"CASE WHEN {null_count} = 0 THEN {max_excess} END"])
    expressions = {
        "log_density": log_densities[0],
        "flagged": f"CAST(({excess} > 0) AS INTEGER)",
        "severity": f"SQRT({query.format_greatest([f'1 + {excess}', '0e0'])})",
    }
    outputs = {k: f"CASE WHEN {excess} IS NOT NULL THEN {v} END" for k, v in expressions.items()}
    condition = "" if all_rows else f"COALESCE({excess}, 1) > 0"
    return query.build_statement(table, outputs, condition, len(model.first_view.baselines))


def _check_supported(model: FittedModel) -> None:
    schema = model.schema
    unsupported = {
        "scores a row against earlier rows (--adaptive or --smooth)": model.detector.is_stateful,
        "turns counters into rates (see --counters none)": schema.counter_indices,
        "pivots a long table (see --pivot none)": schema.pivot and schema.pivot.columns,
        "groups by the file's name (--by file)": schema.by_file,
        "has one-sided columns (--only-high or --only-low)": schema.only_high or schema.only_low,
        "ignores small deviations (--tolerance)": schema.tolerances,
        "computes the hour or day in a zone (--timezone)": schema.time_parts and schema.timezone,
        "computes the hour or day from serial numbers or from three or more columns": (
            schema.time_parts
            and (len(schema.time) > 2 or model.training.read_options.time_format == SERIAL_FORMAT)
        ),
    }
    for description, is_used in unsupported.items():
        if is_used:
            raise Error(
                f"--sql cannot express this model, which {description}. "
                "Fit one without that, or export the rows and score them here."
            )
    check_size(column_count=3 * len(schema.feature_names))


def _sanitize_feature(model: FittedModel, feature_index: int, column: str) -> str:
    """Return SQL for `column`: NULL if non-finite or an --na code, else clamped for squaring."""
    low, high = _compute_magnitude_limits(model, feature_index)
    if model.schema.given:  # The adjusted value is clamped instead.
        high = 1e300
    na_clauses = ""
    for code in model.training.read_options.na:
        with suppress(ValueError):
            if np.isfinite(na_value := float(code.replace(",", "."))):
                na_clauses += f" WHEN {column} = {format_double(na_value)} THEN NULL"
    clamped = clamp_magnitude(column, low, high)
    return f"CASE{na_clauses} WHEN ABS({column}) <= {sys.float_info.max!r} THEN {clamped} END"


def _compute_magnitude_limits(model: FittedModel, feature_index: int) -> tuple[float, float]:
    """Return the range of magnitudes in which a feature neither underflows nor overflows."""
    view = model.first_view
    if isinstance(view.transform, RankTransform):
        gaps = np.diff(np.unique(view.transform.knots[feature_index]))
        scale = min([*gaps, *view.transform.tail_widths[feature_index]])
        return float(scale) * MIN_MAGNITUDE, MAX_VALUE
    if view.transform and (width := float(view.transform.widths[feature_index])):
        return width * MIN_MAGNITUDE, min(width * MAX_VALUE, 1e300)
    stds = view.means_and_stds[1][:, feature_index]
    return float(stds.min()) * MIN_MAGNITUDE, float(stds.max()) * 1e101


def _join_baselines(query: QueryBuilder, model: FittedModel) -> list[str]:
    """Join each row to its baseline. Return the time part columns, which are NULL on failure."""
    if not model.groups:
        return []
    schema = model.schema

    def add_trimmed_column(name: str, keys: Iterable[str] = ()) -> str:
        return query.format_trim(query.add_text_column(name, keys), " \t\r\n")

    spellings = build_spellings(model.groups, len(schema.by))
    cells = query.add_step("cell", [*map(add_trimmed_column, schema.by, spellings)])
    pairs = zip(cells, spellings, strict=True)
    keys = [_add_canonical_key(query, cell, dict(spelling)) for cell, spelling in pairs]
    parts = []
    if schema.time_parts:
        time = " || ' ' || ".join(map(add_trimmed_column, schema.time))
        parts = _add_time_parts(query, query.add_step("time", [time])[0], schema.time_parts)
    rows = [[*map(query.quote_string, key), str(i)] for key, i in model.baseline_indices.items()]
    query.join_parameters(query.add_lookup(keys + parts, query.add_table(rows), str(POOLED)))
    return parts


def _add_canonical_key(query: QueryBuilder, cell: str, spellings: dict[str, str]) -> str:
    """Add a column with the model's spelling of `cell`: `web-1` for `WEB-1`, `7` for `7.0`."""
    for key in list(dict.fromkeys(spellings.values())):
        for variant in (key, unicodedata.normalize("NFD", key)):
            spellings.setdefault(variant.lower(), key)
            spellings.setdefault(variant.encode().lower().decode(), key)  # SQLite's ASCII LOWER
        if re.fullmatch(r"-?\d+", key):
            spellings.setdefault(f"{key}.", key)
    trimmed = query.format_trim(cell, "0", "TRAILING")
    normalized = f"LOWER(CASE WHEN {trimmed} LIKE '%.' THEN {trimmed} ELSE {cell} END)"
    table = query.add_table([[*map(query.quote_string, pair)] for pair in spellings.items()])
    return query.add_lookup([cell], table, query.add_lookup([normalized], table, "NULL"))


def _add_time_parts(query: QueryBuilder, time: str, parts: Sequence[str]) -> list[str]:
    """Add the `parts` of the text column `time`: NULL where it is not a valid ISO 8601 time."""
    padded, date = query.add_step("time", [f"{time} || ' 00:00'", f"SUBSTR({time}, 1, 10)"])
    (weekday,) = query.add_step("weekday", [query.dialect.weekday.format(date)])
    hour, minute, second = (f"SUBSTR({padded}, {start}, 2)" for start in (12, 15, 18))
    numbers = [f"'{number:02}'" for number in range(61)]  # 60 is a leap second.
    is_valid = (
        f"{weekday} IS NOT NULL AND {padded} LIKE '____-__-_____:%' "
        f"AND {hour} IN ({', '.join(numbers[:24])}) AND {minute} IN ({', '.join(numbers[:60])}) "
        f"AND (SUBSTR({padded}, 17, 1) <> ':' OR {second} IN ({', '.join(numbers)}))"
    )
    values = {
        "hour": hour,
        "weekday": f"SUBSTR('SunMonTueWedThuFriSat', 3 * {weekday} + 1, 3)",
        "weekend": f"CASE WHEN {weekday} IN (0, 6) THEN 'weekend' ELSE 'weekday' END",
    }
    cases = [f"CASE WHEN {time} = '' THEN '' WHEN {is_valid} THEN {values[p]} END" for p in parts]
    return query.add_step("part", cases)


def _add_log_density(
    query: QueryBuilder, view: View, x: list[str], log_frequencies: list[str]
) -> str:
    """Add a column with the view's ln p of the columns `x` plus `log_frequencies`; return it."""
    y, jacobian_terms = [x[j] for j in view.columns or range(len(x))], []
    if isinstance(transform := view.density.transform, RankTransform):
        y = add_normal_scores(query, transform, y)
    elif transform:
        widths, indices = transform.widths, np.flatnonzero(transform.widths)
        centres = [*map(format_double, flush_to_zero(transform.centres, widths))]
        scaled = [f"({y[j]} - {centres[j]}) / {format_double(widths[j])}" for j in indices]
        for j, r in zip(indices, query.add_step("reduced", scaled), strict=True):
            y[j] = f"SIGN({r}) * LN(ABS({r}) + SQRT({r} * {r} + 1))"
            jacobian_terms.append(f"-LN({r} * {r} + 1) / 2")
        log_slopes = transform.mean_log_slopes.copy()
        log_slopes[indices] = -np.log(widths[indices])
        jacobian_terms.append(format_double(log_slopes.sum()))
        y = query.add_step("y", y)
    build_density = _build_kernel_density if view.density.is_kernel else _build_mixture_density
    log_density = format_sum(
        [build_density(query, view.density, y), *jacobian_terms, *log_frequencies]
    )
    return query.add_step("log_density", [log_density])[0]


def _build_mixture_density(query: QueryBuilder, density: Density, y: list[str]) -> str:
    """Return SQL for ln p(y) under a mixture, using one column per component."""
    gaussians, (component_indices, log_weights) = density.gaussians, density.component_table
    check_size(column_count=component_indices.shape[1] * len(y))
    whitened = [whiten_columns(query, gaussians, indices, y) for indices in component_indices.T]
    z = query.add_step("white", [term for terms in whitened for term in terms])
    log_peaks = np.maximum(log_weights + gaussians.log_peaks[component_indices], -1e250).T
    log_terms = [
        _build_log_gaussian(query, query.add_parameter(log_peak), z[k * len(y) : (k + 1) * len(y)])
        for k, log_peak in enumerate(log_peaks)
    ]
    if len(log_terms) == 1:
        return log_terms[0]
    log_terms = query.add_step("component", log_terms)
    (log_max,) = query.add_step("top", [query.format_greatest(log_terms)])
    return f"{log_max} + LN({format_sum([_build_ratio(query, t, log_max) for t in log_terms])})"


def _build_kernel_density(query: QueryBuilder, density: Density, y: list[str]) -> str:
    """Return SQL for ln p(y) under a kernel density, using one table row per centre."""
    mixtures, rows = density.mixtures, []
    check_size(byte_count=20 * sum(mixture.means.size for mixture in mixtures))
    origins = np.array([mixture.means[0] for mixture in mixtures])
    gaussians = Gaussians(origins, np.concatenate([mixture.covariances for mixture in mixtures]))
    z = query.add_step("white", whiten_columns(query, gaussians, np.arange(len(mixtures)), y))
    for i, mixture in enumerate(mixtures):
        standardized = (mixture.means - origins[i]) / gaussians.stds[i]
        centres = flush_to_zero(standardized @ gaussians.whitening_matrices[i].T)
        log_peaks = np.log(mixture.weights) + gaussians.log_peaks[i]
        rows += np.column_stack([np.full(len(log_peaks), i), log_peaks, centres]).tolist()
    offsets = [f"(s.{name} - t.k{j})" for j, name in enumerate(z, 2)]
    log_term = _build_log_gaussian(query, "t.k1", offsets)
    baseline_index = query.add_parameter(np.arange(len(mixtures), dtype=float))
    from_clause = f"FROM {query.add_numeric_table(rows)} AS t WHERE t.k0 = {baseline_index}"

    def aggregate_centres(function: str, term: str) -> str:
        return f"(SELECT {function}(term) FROM (SELECT {term} AS term {from_clause}) AS terms)"

    (log_max,) = query.add_step("top", [aggregate_centres("MAX", log_term)])
    return f"{log_max} + LN({aggregate_centres('SUM', _build_ratio(query, log_term, log_max))})"


def _build_log_gaussian(query: QueryBuilder, log_peak: str, z: list[str]) -> str:
    squared_distance = format_sum([f"({value} * {value})" for value in z])
    return f"({log_peak} + {query.format_greatest([f'-{squared_distance}', '-1e200'])} / 2)"


def _build_ratio(query: QueryBuilder, log_term: str, log_max: str) -> str:
    return f"EXP({query.format_greatest([f'{log_term} - {log_max}', '-100e0'])})"


def _build_excess(query: QueryBuilder, model: FittedModel, view: View, log_density: str) -> str:
    """Return SQL for the view's severity² − 1, which is positive where it flags the row."""
    log_epsilon, is_first = model.log_epsilon, view is model.first_view
    log_thresholds = log_epsilon + model.threshold_offsets if is_first else view.log_thresholds
    drops = np.maximum(view.log_peaks - log_thresholds, MIN_LOG_DENSITY_DROP)
    difference = f"({query.add_parameter(log_thresholds)} - {log_density})"
    excess = f"{difference} / {query.add_parameter(drops)}"
    if is_first:
        return excess
    # Rescale the view's severity to that of ε.
    log_threshold = log_epsilon if view.is_guard else model.pooled.log_threshold
    log_peak = max(model.pooled.log_peak, log_threshold + 1)
    squared_severity = query.format_greatest([f"1 + {excess}", "0e0"])
    offset, slope = format_double(log_epsilon - log_peak), format_double(log_peak - log_threshold)
    drop = format_double(max(log_peak - log_epsilon, MIN_LOG_DENSITY_DROP))
    return f"({offset} + {slope} * {squared_severity}) / {drop}"
