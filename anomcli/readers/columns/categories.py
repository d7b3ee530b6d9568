"""Parse categorical columns: labels and group keys."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from anomcli.errors import quote_text
from anomcli.readers.columns.label_rules import LabelRule, matches_label, normalize_label
from anomcli.readers.columns.numbers import NULL_TOKENS, BadCells
from anomcli.readers.table import Indices

UNLABELLED, NORMAL, ANOMALY = -1, 0, 1
_INVALID = -2
_LABELS = {
    **dict.fromkeys(NULL_TOKENS, UNLABELLED),
    **dict.fromkeys(["0", "false", "no", "normal"], NORMAL),
    **dict.fromkeys(["1", "true", "yes", "anomaly"], ANOMALY),
}


def factorize_cells(cells: pl.Series) -> tuple[Indices, list[str]]:
    """Return each cell's category index, and the categories. `7.0` and ` 7` are spelled `7`."""
    cells = cells.cast(pl.String).fill_null("")
    categories = cells.unique().sort()
    codes = cells.cast(pl.Enum(categories)).to_physical().to_numpy().astype(np.intp)
    return codes, [_normalize_category(category.strip()) for category in categories.to_list()]


def _normalize_category(category: str) -> str:
    if category.endswith("0") and (integer_match := re.fullmatch(r"(-?\d+)[.,]0+", category)):
        return integer_match[1]
    return unicodedata.normalize("NFC", category)


def is_label_value(text: str) -> bool:
    """Return whether `text` is valid in a label column that has no rule."""
    return normalize_label(text) in _LABELS


def _classify_label(token: str, rule: LabelRule | None) -> int:
    if rule is None:
        return _LABELS.get(token, _INVALID)
    # A null token that the rule names is a value, as in `attack!=none`.
    if token in NULL_TOKENS and token not in map(normalize_label, rule.values):
        return UNLABELLED
    is_match = any(matches_label(token, value) for value in rule.values)
    return NORMAL if is_match == rule.is_negated else ANOMALY


def parse_labels(
    cells: pl.Series,
    column_index: int,
    hint: str = "",
    rule: LabelRule | None = None,
    na: Sequence[str] = (),
) -> tuple[NDArray[np.int8], list[BadCells]]:
    """Return each row's label, and the invalid cells, whose message ends with `hint`."""
    codes, categories = factorize_cells(cells)
    na_tokens, tokens = set(map(normalize_label, na)), map(normalize_label, categories)
    classes = [UNLABELLED if t in na_tokens else _classify_label(t, rule) for t in tokens]
    labels = np.array(classes, dtype=np.int8)[codes]
    bad_rows = np.flatnonzero(labels == _INVALID)

    def format_message(index: int) -> str:
        return (
            f"{quote_text(categories[codes[bad_rows[index]]])} is not a label. Labels are 0/1, "
            "true/false, yes/no or normal/anomaly; other codings, such as ±1, can mean either. "
            "Name the values that mark an anomaly with --label COL=VALUE. "
            f"{hint}"
        ).strip()

    return labels, [BadCells(bad_rows, column_index, format_message)] if len(bad_rows) else []
