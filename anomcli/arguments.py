"""The forms in which the library takes data, column names and other arguments."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

from anomcli.errors import Error
from anomcli.readers.columns.schema import Tolerance
from anomcli.readers.options import Source

Data = Any
"""A path, a NumPy array, a Polars or pandas frame, or a list of those."""

ColumnNames = str | Sequence[str]
"""Columns' names or patterns: a list, or one text with commas."""

ToleranceArgument = str | Sequence[str] | Mapping[str, float | str] | None


def to_sources(data: Data, required: bool = False) -> list[Source]:
    if isinstance(data, list | tuple) and all(map(_is_table, data)):
        sources = list(map(to_source, data))
    else:
        sources = [] if data is None else [to_source(data)]
    if required and not sources:
        raise Error("there is no data. Give a path, an array or a data frame.")
    return sources


def _is_table(data: Data) -> bool:
    """Whether an item of a list is a whole table, and not one row of it."""
    return isinstance(data, str | os.PathLike | Source) or len(getattr(data, "shape", ())) == 2


def to_source(data: Data) -> Source:
    if isinstance(data, str | os.PathLike):
        return Source.from_argument(os.fspath(data))
    return data if isinstance(data, Source) else Source("-", data=data)


def to_variable(argument: Data) -> str | Source | None:
    """Keep a string, which may name a variable of the training file."""
    return argument if argument is None or isinstance(argument, str) else to_source(argument)


def parse_names(value: ColumnNames | None) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else map(str, value or ())
    return tuple(name.strip() for name in names if name.strip())


def parse_automatic_names(value: ColumnNames | None) -> tuple[str, ...] | None:
    """Return None for `auto`, and no names for `none`."""
    names = parse_names(value)
    return None if value is None or names == ("auto",) else () if names == ("none",) else names


def parse_tolerances(argument: ToleranceArgument) -> tuple[Tolerance, ...]:
    """Parse `COL=AMOUNT` strings, or a mapping from COL to AMOUNT."""
    if isinstance(argument, Mapping):
        argument = [f"{column}={amount}" for column, amount in argument.items()]
    texts = argument if isinstance(argument, list | tuple) else [argument]
    tolerances = []
    for text in () if argument is None else map(str, texts):
        column, _, amount = map(str.strip, text.rpartition("="))
        try:
            number = float(amount.removesuffix("%"))
        except ValueError:
            number = math.nan
        if not column or not 0 <= number < 1e100:
            raise Error(
                "--tolerance takes COL=AMOUNT, where AMOUNT is a non-negative number or "
                f"percentage, such as latency_ms=20 or '*=10%', not {text!r}."
            )
        amounts = (0.0, number / 100) if amount.endswith("%") else (number, 0.0)
        tolerances.append(Tolerance(column, *amounts))
    return tuple(tolerances)


def parse_log_epsilon(epsilon: float | None, log_epsilon: float | None) -> float | None:
    """Return ln ε from either argument. If both are given, they must agree."""
    if log_epsilon is not None and not math.isfinite(log_epsilon):
        raise Error(f"log_epsilon must be a finite number, not {log_epsilon}.")
    if epsilon is None:
        return log_epsilon
    if not 0 < epsilon < math.inf:
        raise Error(f"epsilon must be a positive number, not {epsilon}.")
    if log_epsilon is not None and abs(math.log(epsilon) - log_epsilon) > 1e-6:
        raise Error(
            f"epsilon ({epsilon:g}) and log_epsilon ({log_epsilon:g}) disagree. Pass only one."
        )
    return math.log(epsilon) if log_epsilon is None else log_epsilon
