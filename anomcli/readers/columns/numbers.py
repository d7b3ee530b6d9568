"""Parse numbers with decimal commas, thousands separators, units and null tokens."""

import re
from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from anomcli.errors import quote_text
from anomcli.frozen import Frozen

NULL_TOKENS = frozenset(
    {"", "-", "--", "–", "—", ".", "?", "na", "n/a", "n.a.", "<na>", "[n/a]", "nan", "-nan", "nat"}
    | {"null", "none", "nil", "missing", "undefined", "unavailable", "unknown", "\\n"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#error!"}
    | {"#spill!", "#calc!", "[not supported]", "[unknown error]"}
)

_GROUPED = "[1-9][0-9]{0,2}(?:[%s '’\u00a0\u202f\u2009][0-9]{3})+"  # %s: thousands separators
_DIGITS = f"(?:(?:{_GROUPED % '.,'}|[0-9]+)(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
_UNIT = "[A-Za-z%‰°µμΩ℃℉$€£¥/][A-Za-z°µμΩ/²³·%]{0,9}"
NUMBER_PATTERN = (  # A number in any format. The syntax is valid in both `re` and Polars.
    f"\\(?(?P<sign>[+−-]?)(?P<currency>[$€£¥]?) ?(?P<digits>[+−-]?{_DIGITS})"
    f"[)-]?\\s*(?P<unit>{_UNIT})?"
)
AMBIGUOUS_NUMBER_PATTERN = "^[+−-]?[1-9][0-9]{0,2}%s[0-9]{3}$"  # %s: decimal or thousands mark

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "usec": 1e-6, "ms": 1e-3, "msec": 1e-3}
_SECONDS |= {"s": 1.0, "sec": 1.0, "seconds": 1.0, "min": 60.0, "mins": 60.0, "minutes": 60.0}
_SECONDS |= {"h": 3600.0, "hour": 3600.0, "hours": 3600.0, "day": 86400.0, "days": 86400.0}
_LARGE_PREFIXES = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_BINARY_PREFIXES = {f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTP", 1)}
_SI_PREFIXES = _LARGE_PREFIXES | {"m": 1e-3, "u": 1e-6, "µ": 1e-6, "μ": 1e-6}


class NumberFormat(Frozen):
    decimal: str | None = "."  # None if the first rows hold only integers
    na: tuple[str, ...] = ()


class BadCells(Frozen):
    """Invalid cells of one column, or invalid rows if `column_index` is None."""

    row_indices: NDArray[np.intp]  # within the batch, ascending
    column_index: int | None
    format_message: Callable[[int], str]  # takes an index into `row_indices`

    @classmethod
    def from_row(cls, row_index: int, message: str, column_index: int | None = None) -> BadCells:
        return cls(np.array([row_index], np.intp), column_index, lambda _: message)


def parse_numbers(
    frame: pl.DataFrame, units: Mapping[int, str], number_format: NumberFormat
) -> tuple[NDArray[np.float64], list[BadCells]]:
    """Return the columns in `units` (index to unit) as an (n, len(units)) matrix, and bad cells."""
    if not units:
        return np.empty((frame.height, 0)), []
    names, dtypes = frame.columns, frame.dtypes
    string_columns = {j: index for j, index in enumerate(units) if not dtypes[index].is_numeric()}
    by_unit: dict[str, list[int]] = {}
    for index in string_columns.values():
        by_unit.setdefault(units[index], []).append(index)
    casts = [_parse_regular(pl.nth(by_unit[unit]), unit, number_format) for unit in by_unit]
    numbers = (frame.with_columns(casts) if casts else frame)[[names[index] for index in units]]
    numbers = numbers if set(numbers.dtypes) == {pl.Float64} else numbers.cast(pl.Float64)
    values, problems = numbers.to_numpy(writable=True), []
    for j, index in string_columns.items():
        raw, parsed, unit = frame.to_series(index), numbers.to_series(j), units[index]
        if parsed.null_count() > raw.null_count():
            unparsed_rows = (parsed.is_null() & raw.is_not_null()).arg_true()
            cells = raw.gather(unparsed_rows).cast(pl.String).str.strip_chars()
            values[unparsed_rows, j], is_bad = _parse_irregular(cells, unit, number_format)
            if is_bad.any():
                bad_rows = unparsed_rows.filter(is_bad).to_numpy().astype(np.intp)
                describe = partial(_describe_bad_cell, cells.filter(is_bad), unit, number_format)
                problems.append(BadCells(bad_rows, index, describe))
    return mask_na_values(values, number_format), problems


def mask_na_values(values: NDArray[np.float64], number_format: NumberFormat) -> NDArray[np.float64]:
    """Set the `values` that equal a number in `number_format.na` to NaN, in place."""
    if number_format.na:
        na_values = pl.Series(number_format.na).str.replace(",", ".").cast(pl.Float64, strict=False)
        values[np.isin(values, na_values.to_numpy())] = np.nan
    return values


def _parse_regular(cell: pl.Expr, unit: str, number_format: NumberFormat) -> pl.Expr:
    """Fast path: parse cells in exactly `unit` with no thousands separator; others become null."""
    cell = cell.cast(pl.String).str.strip_chars() if unit else cell.cast(pl.String)
    number = cell.str.strip_suffix(unit).str.strip_chars_end() if unit else cell
    conditions = [cell.str.ends_with(unit)] if unit else []
    if number_format.decimal == ",":
        conditions.append(~cell.str.contains(".", literal=True))
        number = number.str.replace(",", ".", literal=True)
    number = number.cast(pl.Float64, strict=False)
    return pl.when(*conditions).then(number) if conditions else number


def _parse_irregular(
    cells: pl.Series, unit: str, number_format: NumberFormat
) -> tuple[np.ndarray, pl.Series]:
    """Slow path: return the values of stripped `cells` in `unit`, and a mask of the bad ones."""
    cell, frame, decimal = pl.first(), cells.to_frame(), number_format.decimal
    regular, is_null = frame.select(
        regular=_parse_regular(cell, unit, number_format), null=is_null_token(cell, number_format)
    )
    if (regular.is_not_null() | is_null | cells.str.contains("^[A-Za-z]")).all():
        return regular.to_numpy(), regular.is_null() & ~is_null
    parts = extract_number_parts(cell)
    digits = parts["digits"].str.replace("−", "-", literal=True)
    separator = "." if decimal == "," else ","
    is_grouped = digits.str.contains(f"^[+-]?{_GROUPED % separator}([^0-9{separator}][0-9]*)?$")
    if decimal is None:
        is_grouped &= ~digits.str.contains(AMBIGUOUS_NUMBER_PATTERN % ",")
    ungrouped = digits.str.replace_all(f"[^0-9.,+-]|[{separator}]", "")
    digits = pl.when(is_grouped).then(ungrouped).otherwise(digits)
    is_valid = ~cell.str.contains(r"[()]|[0-9]-") & ~is_null
    if decimal != ".":
        is_valid &= ~digits.str.contains(r"\." if decimal else AMBIGUOUS_NUMBER_PATTERN % ",")
        digits = digits.str.replace(",", ".", literal=True)
    number, factors = digits.cast(pl.Float64, strict=False), get_unit_factors(unit)
    factor = parts["unit"].replace_strict(factors, default=None, return_dtype=pl.Float64)
    factor = factor.fill_null(pl.when((parts["unit"] == "") & (number == 0)).then(1.0))
    # Rounding makes 1.03 s exactly 1030 ms.
    number = pl.when(factor == 1).then(number).otherwise((number * factor).round_sig_figs(15))
    values = regular.fill_null(frame.select(pl.when(is_valid).then(number)).to_series())
    return values.to_numpy(), values.is_null() & ~is_null


def _describe_bad_cell(cells: pl.Series, unit: str, number_format: NumberFormat, index: int) -> str:
    cell, decimal = cells[index], number_format.decimal
    digits, cell_unit = pl.DataFrame().select(**extract_number_parts(pl.lit(cell))).row(0)
    problem = f"{quote_text(cell)} is not a number"
    if digits and cell_unit not in get_unit_factors(unit):
        expected = f"are in {unit}" if unit else "have none"
        return (
            f"{problem} in the column's unit (mixed units: the others {expected}). "
            "Write the column in one unit, or leave it out with fit --ignore."
        )
    if digits and decimal is None and re.match(AMBIGUOUS_NUMBER_PATTERN % ",", digits):
        return describe_ambiguous_number(cell)
    if digits and ("." if decimal == "," else ",") in digits:
        problem += f" where the decimal mark is '{decimal or '.'}'"
        return f"{problem}. Correct it, or pass --decimal."
    hint = "pass it to --na if it means 'empty', or leave the column out with fit --ignore"
    return f"{problem}. Correct it, {hint}."


def describe_ambiguous_number(cell: str) -> str:
    hint = "Name the decimal mark with --decimal . or --decimal ,"
    return f"{quote_text(cell)} could have a decimal mark or a thousands separator. {hint}"


def extract_number_parts(cell: pl.Expr) -> dict[str, pl.Expr]:
    """Return the signed `digits` and the `unit`; both are null unless `cell` is a number."""
    groups = cell.str.extract_groups(f"^{NUMBER_PATTERN}$").struct
    unit = groups["currency"] + groups["unit"].fill_null("")
    return {"digits": groups["sign"] + groups["digits"], "unit": unit}


def is_null_token(cell: pl.Expr, number_format: NumberFormat) -> pl.Expr:
    tokens = [*NULL_TOKENS, *(token.strip().lower() for token in number_format.na)]
    return cell.str.to_lowercase().is_in(tokens)


@cache
def get_unit_factors(target_unit: str) -> dict[str, float]:
    """Return the factor that converts each unit of the same quantity to `target_unit`."""
    sizes = next((t for t in _build_unit_tables() if target_unit in t), {target_unit: 1.0})
    return {unit: size / sizes[target_unit] for unit, size in sizes.items()}


def has_scale(unit: str) -> bool:
    """Return whether `unit` is one of several multiples, as `ms` and `kW` are, but not `%`."""
    return unit in _SECONDS or any(sizes.get(unit, 1.0) != 1.0 for sizes in _build_unit_tables())


@cache
def _build_unit_tables() -> list[dict[str, float]]:
    """Return a mapping from unit to size for each quantity."""
    bits = {"B": 8.0, "bytes": 8.0, "Bytes": 8.0, "b": 1.0, "bit": 1.0, "bits": 1.0}
    bit_rates = {base + per: size for base, size in bits.items() for per in ("/s", "/sec", "ps")}
    pairs = [(bases, _LARGE_PREFIXES | _BINARY_PREFIXES) for bases in ({"": 1.0}, bits, bit_rates)]
    pairs += [({base: 1.0}, _SI_PREFIXES) for base in ("W", "Wh", "V", "A", "Hz", "Pa")]
    return [_SECONDS] + [
        {prefix + base: bases[base] * prefixes[prefix] for base in bases for prefix in prefixes}
        for bases, prefixes in pairs
    ]
