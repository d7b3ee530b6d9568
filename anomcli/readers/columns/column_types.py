"""Infer the decimal mark, and each column's type and unit, from a table's first rows."""

from collections import Counter
from typing import Literal

import numpy as np
import polars as pl

from anomcli.errors import Error
from anomcli.frozen import Frozen
from anomcli.readers.columns import numbers
from anomcli.readers.options import ReadOptions


class ColumnType(Frozen):
    kind: Literal["number", "text", "empty"]
    unit: str = ""
    null_token: str | None = None  # one of the null tokens that occur in the column


def infer_decimal_mark(
    head: pl.DataFrame, names: list[str], source: str, options: ReadOptions, delimiter: str | None
) -> str | None:
    """Return `options.decimal`, else the mark in `head`, else the training data's, else None."""
    if options.decimal:
        return options.decimal
    cells, cell = _stack_string_columns(head), pl.col("cell")
    if not cells["cell"].str.contains(",", literal=True).any() and delimiter == ",":
        return "."
    cells = cells.with_columns(digits=numbers.extract_number_parts(cell)["digits"])
    cells = cells.drop_nulls("digits").filter(~cell.is_in(options.na))
    match_digits = cells["digits"].str.contains
    is_ambiguous = {
        mark: match_digits(numbers.AMBIGUOUS_NUMBER_PATTERN % f"[{mark}]") for mark in ".,"
    }
    votes = {
        mark: int((match_digits(f"^[^{mark}]*[{mark}][^.,]*$") & ~is_ambiguous[mark]).sum())
        for mark in ".,"
    }
    votes["."] += int(match_digits(",[0-9]{3},").sum())
    if votes[","] or votes["."]:
        return "," if votes[","] > votes["."] * (2 if delimiter == "," else 1) else "."
    if options.expected_schema and options.expected_schema.decimal:
        return options.expected_schema.decimal

    # A column of only 1.234, 5.678 is fixed-point. With a 987 in it, "." may separate thousands.
    integer_columns = cells.filter(match_digits("^[+−-]?[1-9][0-9]{0,2}$"))["column"].implode()
    may_be_grouped = is_ambiguous["."] & cells["column"].is_in(integer_columns) & (delimiter == ";")
    ambiguous = cells.filter(is_ambiguous[","] | may_be_grouped)
    if ambiguous.height and not options.is_growing:  # In a log, they are reported as bad cells.
        problem = numbers.describe_ambiguous_number(ambiguous["cell"][0])
        raise Error(f"{source}, column {names[ambiguous['column'][0]]}: {problem}")
    return "." if is_ambiguous["."].any() and not ambiguous.height else None


def infer_column_types(head: pl.DataFrame, number_format: numbers.NumberFormat) -> list[ColumnType]:
    """Return each column's type. It is numeric if at least half of its non-null cells are."""
    cells = _stack_string_columns(head)
    values = cells["cell"].cast(pl.Float64, strict=False)
    plain_counts = np.bincount(cells["column"].filter(values.is_not_null()), minlength=head.width)
    zero_counts = np.bincount(cells["column"].filter(values == 0), minlength=head.width)
    unit_counts = [Counter[str | None]({"": int(count)}) for count in plain_counts]  # None: text
    null_tokens: dict[int, str] = {}
    irregular_cells = cells.filter(values.is_null())
    for index, text, unit, is_null in _classify_cells(irregular_cells, number_format):
        if is_null:
            null_tokens[index] = text
        else:
            unit_counts[index][unit] += 1

    types = []
    for index, (column, counts) in enumerate(zip(head, unit_counts, strict=True)):
        if column.dtype != pl.String:
            counts["" if column.dtype.is_numeric() else None] = len(column) - column.null_count()
        text_count = counts.pop(None, 0)
        if counts.total() >= max(text_count, 1):
            counts[""] -= int(zero_counts[index])  # A column of `5 kB` may write 0 with no unit.
            types.append(ColumnType("number", _choose_unit(counts), null_tokens.get(index)))
        else:
            types.append(ColumnType("text" if text_count else "empty", "", null_tokens.get(index)))
    return types


def has_numeric_tail(cells: pl.Series) -> bool:
    """Return whether the last ten `cells` are numbers, or most of an evenly spaced sample are."""
    is_number = cells.tail(10).str.contains(f"^{numbers.NUMBER_PATTERN}$")
    sample = cells.gather_every(len(cells) // 100 + 1).cast(pl.Float64, strict=False)
    return is_number.sum() == 10 or sample.count() > max(len(sample) / 2, 10)


def _classify_cells(
    cells: pl.DataFrame, number_format: numbers.NumberFormat
) -> list[tuple[int, str, str | None, bool]]:
    """Return each cell's column index, text, unit (None unless numeric) and whether it is null."""
    if cells.is_empty():
        return []
    cell = pl.col("cell")
    # An IP address also matches the pattern of a number with "." as thousands separator.
    is_address = cell.str.contains(r"^([0-9]+\.){3}[0-9]+$") & (number_format.decimal != ",")
    unit = pl.when(~is_address).then(numbers.extract_number_parts(cell)["unit"])
    return cells.with_columns(unit=unit, is_null=numbers.is_null_token(cell, number_format)).rows()


def _choose_unit(counts: Counter[str | None]) -> str:
    """Return the smallest unit in `counts` of the commonest one's quantity: ms for s and ms."""
    factors = numbers.get_unit_factors(max(counts, key=counts.__getitem__) or "")
    return min(filter(counts.get, factors), key=factors.__getitem__, default="")


def _stack_string_columns(head: pl.DataFrame) -> pl.DataFrame:
    """Return the non-null strings as (column, cell) rows, so that one Polars call covers all."""
    columns = {index: column for index, column in enumerate(head) if column.dtype == pl.String}
    cells = pl.concat([pl.Series("", [], pl.String), *columns.values()]).str.strip_chars()
    column_indices = np.repeat(np.array(list(columns), dtype=np.int64), head.height)
    return pl.DataFrame({"column": column_indices, "cell": cells}).drop_nulls()
