"""Hints for the text columns that a fit ignored: --label, --by or --categorical."""

from shlex import quote

import numpy as np

from anomcli.errors import format_list
from anomcli.limits import MAX_AUTOMATIC_CATEGORIES
from anomcli.readers.columns.label_rules import normalize_label
from anomcli.readers.columns.numbers import NULL_TOKENS
from anomcli.readers.columns.role_inference import is_label_name, may_be_category
from anomcli.stats.covariance import get_variances, is_constant
from anomcli.stats.estimate import TrainingStatistics
from anomcli.stats.profile import compute_within_variance
from anomcli.training.diagnostic_sample import DiagnosticSample

_NORMAL_WORDS = {"normal", "ok", "benign", "healthy"}
_MIN_ROWS_PER_CATEGORY = 20  # More than `auto` requires, since a sample may lack rare values.


def suggest_label(sample: DiagnosticSample) -> list[str]:
    """Name a text column that has the values or the name of a label, if the fit had no label."""
    for name in () if sample.schema.label else sample.category_values:
        if (tokens := _get_tokens(sample, name)) == {"normal", "anomaly"}:
            return [f"Hint: {name} looks like a label. Try --label {quote(name)}."]
        if is_label_name(name) and 1 < len(tokens) <= MAX_AUTOMATIC_CATEGORIES:
            option = _format_normal_rule(sample, name) or (
                f"--label {quote(f'{name}=VALUE')} with the value that marks an anomaly"
            )
            return [f"Hint: {name} was read as text. If it is a label, try {option}."]
    return []


def suggest_grouping(
    names: np.ndarray, statistics: TrainingStatistics, sample: DiagnosticSample
) -> list[str]:
    """Name the text column that best explains the within-group variance, if it explains most."""
    moments, x = statistics.moments, sample.category_rows
    variances = get_variances(moments.scatters).sum(axis=0) / moments.counts.sum()
    variances[is_constant(moments.pool_groups().means[0], variances)] = np.nan
    explained = {
        column: np.nan_to_num(1 - compute_within_variance(x, codes) / variances)
        for column, codes in sample.category_codes.items()
        if "anomaly" not in _get_tokens(sample, column)  # Its baseline would hide the anomalies.
    }
    best = max(explained, key=lambda column: explained[column].clip(0).sum(), default=None)
    if best is None or explained[best].max() <= 0.5:
        return []
    name, advice = names[explained[best].argmax()], f"--by {quote(best)}"
    if not sample.schema.label and (option := _format_normal_rule(sample, best)):
        advice = f"{option} if its other values are anomalies, or else {advice}"
    return [f"Hint: {best} explains most of the spread of {name}. Try {advice}."]


def suggest_categorical(sample: DiagnosticSample) -> list[str]:
    """Name the text columns that `--categorical auto` would take."""
    max_count = min(MAX_AUTOMATIC_CATEGORIES, len(sample.category_rows) // _MIN_ROWS_PER_CATEGORY)
    names = format_list(
        name
        for name in sample.category_values
        if may_be_category(name) and 1 < len(_get_tokens(sample, name)) <= max_count
    )
    hint = f"Hint: the text in {names} is not modelled. Try --categorical auto to flag rare values."
    return [hint] if names and not sample.schema.categorical else []


def _get_tokens(sample: DiagnosticSample, name: str) -> set[str]:
    return set(map(normalize_label, sample.category_values.get(name, ()))) - NULL_TOKENS


def _format_normal_rule(sample: DiagnosticSample, name: str) -> str:
    """Return the --label option for a column with a word for normal rows, or else ""."""
    words = ",".join(sorted(_get_tokens(sample, name) & _NORMAL_WORDS))
    return words and f"--label {quote(f'{name}!={words}')}"
