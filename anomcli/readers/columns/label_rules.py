"""Parse `--label COL=VALUE` and `COL!=VALUE`, and match cell values against the rule."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from anomcli.errors import Error, quote_text
from anomcli.frozen import Frozen
from anomcli.readers.columns.names import locate_names, normalize_name

_ZERO_FRACTION = re.compile(r"(?<=\d)\.0+(e\+0+)?$|(?<=\d)\.e\+0+$")  # as in 1.0 and 1.000e+00


class LabelRule(Frozen):
    """The values that mark an anomaly or, if `is_negated`, a normal row."""

    values: tuple[str, ...]  # `*` and `?` are wildcards
    is_negated: bool = False

    def __str__(self) -> str:
        return f"{'!' * self.is_negated}={','.join(self.values)}"


def split_label_option(text: str, names: Sequence[str]) -> tuple[str, LabelRule | None]:
    """Return the column and the rule in `text`. The longest prefix in `names` is the column."""
    operators = list(re.finditer("!?=", text))
    if not operators or locate_names([text], names) != [None]:
        return text, None
    named = [match for match in operators if locate_names([text[: match.start()]], names) != [None]]
    operator = named[-1] if named else operators[0]
    values = tuple(value.strip() for value in text[operator.end() :].split(","))
    if not (operator.start() and all(values)):
        raise Error(
            f"--label {quote_text(text)} has an empty column name or value. "
            "Use COL, COL=VALUE or COL!=VALUE."
        )
    return text[: operator.start()], LabelRule(values, operator[0] == "!=")


def normalize_label(text: str) -> str:
    return _ZERO_FRACTION.sub("", normalize_name(text))


def matches_label(token: str, pattern: str) -> bool:
    """Return whether the normalized cell value `token` matches `pattern`."""
    return fnmatchcase(token, normalize_label(pattern).replace("[", "[[]"))
