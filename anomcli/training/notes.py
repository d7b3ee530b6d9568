"""Warnings about a fit, and hints that name the option that would improve it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from anomcli.config import ModelConfig
from anomcli.errors import Error, format_count, format_list
from anomcli.frozen import replace
from anomcli.limits import MAX_ADAPTIVE_FEATURES
from anomcli.stats import profile
from anomcli.stats.arrays import Bools
from anomcli.stats.covariance import find_null_directions, get_variances, is_constant
from anomcli.stats.estimate import Estimate, TrainingStatistics
from anomcli.stats.pooling import compute_min_group_rows
from anomcli.training.diagnostic_sample import DiagnosticSample
from anomcli.training.text_hints import suggest_categorical, suggest_grouping, suggest_label

_MIN_DRIFT = 1.5  # In σ. By chance, even the worst of a thousand means drifts by less than 1.
_SHAPE_HINTS = {  # a finding, and the advice for each option that may address it
    "zeros": ("is zero-inflated", {"rank": "--rank"}),
    "modes": (
        "has several modes",
        {"components": "--components auto", "by_hour": "--by if it mixes hosts or hours"},
    ),
    "skew": ("is strongly skewed", {"transform": "--transform"}),
}
_DRIFT_ADVICE = {"adaptive": "--adaptive", "by_hour": "--by hour if it is a daily cycle"}


def build_fit_notes(
    feature_names: list[str],
    estimate: Estimate,
    statistics: TrainingStatistics,
    config: ModelConfig,
    sample: DiagnosticSample,
    has_labels: bool,
    checks_drift: bool,
) -> list[str]:
    """Return the warnings, followed by the hints."""
    names, x = np.array(feature_names, dtype=object), statistics.x
    constant_mask = is_constant(estimate.mean, get_variances(estimate.covariance))
    notes = list(_describe_columns(names, estimate, constant_mask, config, sample))
    notes += _describe_rows(estimate, config, constant_mask)
    notes += (label_hints := suggest_label(sample))
    if sentinel := profile.find_sentinel_value(x):  # It distorts every other diagnostic.
        code, name = f"{sentinel[0]:.12g}", names[sentinel[1]]
        hint = f"Hint: {code} in {name} looks like a code for 'missing'. If so, pass --na {code}."
        return [*notes, hint]
    is_one_gaussian = config.is_textbook and not estimate.groups
    shapes = profile.find_non_gaussian_columns(x) if is_one_gaussian else {}
    options = _find_compatible_options(config, len(names), sample)
    if not label_hints and "outliers" in shapes and "robust" in options:
        notes.append(
            f"Hint: {names[shapes['outliers']]} has far outliers that widen the model. Try "
            f"--robust, then score --top 50 to review the oddest rows{', or tune' * has_labels}."
        )
    # Pooled series and drift both look like skew or modes, so their hints take precedence.
    hints = suggest_grouping(names, statistics, sample)
    if label_hints:  # Unlabelled anomalies distort the drift and the shapes.
        return notes + hints
    if not (hints or config.adaptive or config.smooth):
        notes += suggest_categorical(sample)
    if not hints and checks_drift and estimate.calibration.drift >= _MIN_DRIFT:
        name = names[profile.measure_drift(x, statistics.groups).argmax()]
        hints.append(
            f"Hint: the level of {name} drifts over the training rows, so later rows may be "
            f"flagged more often than stated.{_format_advice(_DRIFT_ADVICE, options)}"
        )
    for shape, index in sorted(shapes.items(), key=lambda item: item[0] != "zeros"):
        finding, advice = _SHAPE_HINTS.get(shape, ("", {}))
        if text := _format_advice(advice, options):
            hints.append(f"Hint: {names[index]} {finding}.{text}")
    return notes + hints[:1]


def _find_compatible_options(
    config: ModelConfig, feature_count: int, sample: DiagnosticSample
) -> set[str]:
    """Return the options that `fit` would accept in addition to the present ones."""
    is_grouped_by_time, schema = sample.is_grouped_by_time, sample.schema
    options = set() if config.adaptive or is_grouped_by_time else {"by_hour"}
    candidates: dict[str, Any] = {
        "robust": True,
        "components": "auto",
        "transform": True,
        "adaptive": True,
        "rank": True,
    }
    for option, value in candidates.items():
        with suppress(Error):
            replace(config, **{option: value}).validate_options()
            options.add(option)
    if (
        is_grouped_by_time
        or schema.given
        or schema.categorical
        or feature_count > MAX_ADAPTIVE_FEATURES
    ):
        options.discard("adaptive")
    return options


def _format_advice(advice: dict[str, str], compatible_options: set[str]) -> str:
    """Return a sentence of the `advice` for `compatible_options`, or "" if there is none."""
    texts = [text for option, text in advice.items() if option in compatible_options]
    return f" Try {', or '.join(texts)}." if texts else ""


def _describe_columns(
    names: np.ndarray,
    estimate: Estimate,
    constant_mask: Bools,
    config: ModelConfig,
    sample: DiagnosticSample,
) -> Iterator[str]:
    # With --given, `estimate` is of adjusted values, to which raw rows are not comparable.
    anomaly_rows = sample.anomaly_rows[: 0 if sample.schema.given else None]
    is_far = abs(anomaly_rows - estimate.mean) > 10 * np.sqrt(get_variances(estimate.covariance))
    leaks_label = constant_mask & (is_far.sum(axis=0) >= max(3, len(anomaly_rows) / 20))
    if leaks_label.any():
        leaking = format_list(names[leaks_label])
        yield (
            f"Changes only in rows labelled as anomalous, so it may give the label away: "
            f"{leaking}. Leave out with --ignore what is known only afterwards."
        )
    if estimate.pooled.log_peak - estimate.pooled.log_threshold > 1e12:
        yield (
            "Columns that are nearly constant keep taking new values, so ε lies too far out to "
            "flag much else. Leave them out with --ignore, or fit on more rows."
        )
    elif len(constants := names[constant_mask & ~leaks_label]):
        condition = " at fixed --given values" * bool(sample.schema.given)
        columns = format_list(constants)
        yield f"Constant in training{condition}, so any change is flagged: {columns}."
    if config.rank:  # Normal scores do not preserve linear relations.
        return
    null_directions = find_null_directions(estimate.covariance, margin=2)[0]
    if len(collinear := names[np.linalg.norm(null_directions, axis=1) > 1e-3]):
        yield (
            f"Exactly related in training, so a row that breaks the relation is flagged: "
            f"{format_list(collinear)}."
        )


def _describe_rows(estimate: Estimate, config: ModelConfig, constant_mask: Bools) -> Iterator[str]:
    n, d, rate = estimate.pooled.row_count, len(constant_mask), config.false_alarm_rate
    if n <= (~constant_mask).sum() and not config.is_diagonal:
        yield (
            f"{format_count(n, 'row')} are too few for the correlations of "
            f"{format_count(d, 'column')}, so the model is regularised. More rows will help."
        )
    elif n * rate < 1:
        yield (
            f"{format_count(n, 'row')} are too few to vouch for a false-alarm rate of {rate:g}, so "
            f"ε is extrapolated. Fit on {1 / rate:,.9g} or more, or choose ε from labels with tune."
        )
    groups = estimate.groups
    if count := sum(group.row_count < compute_min_group_rows(d) for group in groups):
        yield f"Groups with few rows borrow from the pooled data: {count:,} of {len(groups):,}."
    component_count = len(estimate.pooled.mixture.weights)
    if isinstance(config.components, int) and component_count < config.components:
        yield f"The data supports only {component_count} of the {config.components} components."
    if estimate.trimmed_fraction > 0.05:
        advice = "omit" if config.rank else "use --components auto instead of"
        yield (
            f"Rows like the {estimate.trimmed_fraction:.0%} that were set aside will be flagged. "
            f"If they are normal, {advice} --robust."
        )
