"""Conventional variable names: `X` with labels `y`, and `Xval` with `yval`, also as `data.X`."""

from collections.abc import Collection

# The variables to look for, in order, when the source names none.
TRAINING_VARIABLES = ("X",)
VALIDATION_VARIABLES = ("Xval", "X")
LABEL_VARIABLES = ("yval", "y")
_LABELS_BY_VARIABLE = dict(zip(VALIDATION_VARIABLES, LABEL_VARIABLES, strict=True))


def get_label_variable(variable: str) -> str | None:
    parent, dot, leaf = variable.rpartition(".")
    return parent + dot + _LABELS_BY_VARIABLE[leaf] if leaf in _LABELS_BY_VARIABLE else None


def get_validation_variables(label_variable: str | None) -> tuple[str, ...]:
    return TRAINING_VARIABLES if label_variable == "y" else VALIDATION_VARIABLES


def has_validation(variable: str, variables: Collection[str]) -> bool:
    """Return whether `variables` has `Xval` and `yval` in the same struct as `variable`."""
    parent, dot, _ = variable.rpartition(".")
    return all(parent + dot + leaf in variables for leaf in ("Xval", "yval"))


def is_training(variable: str | None) -> bool:
    """Return whether `variable` is the one that `fit` reads by default."""
    return variable is None or variable.rpartition(".")[2] in TRAINING_VARIABLES


def is_validation(variable: str) -> bool:
    return variable.rpartition(".")[2] == "Xval"
