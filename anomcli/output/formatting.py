"""Display tables, and the formatting of numbers and input text for people to read."""

import math
import re
import sys

from anomcli.frozen import Frozen

_CONTROL_CHARACTERS = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_BYTE_UNITS = ("B", "kB", "MB", "GB", "TB", "PB", "EB")


class DisplayTable(Frozen):
    title: str
    headers: list[str]
    column_types: str  # one letter per column: n (number), t (text), w (wrapping text), b (bars)
    rows: list[list[str]]
    caption: str = ""
    highlighted_row: int | None = None


DisplayBlock = DisplayTable | str  # a table or a paragraph


def escape_control_characters(text: str) -> str:
    """Escape terminal control codes, bidirectional overrides and surrogates."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def truncate_middle(text: str, max_length: int) -> str:
    """Keep both ends of `text`, since exported column names tend to differ there."""
    half = (max_length - 1) // 2
    return text if len(text) <= max_length else f"{text[:half]}…{text[-half:]}"


def format_number(value: float, std: float = 0.0) -> str:
    """Format with five significant digits, or as many as are needed to resolve `std`."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else str(value)
    ratio = abs(value) / std if std and value else 1
    digits = min(max(5, 3 + math.ceil(math.log10(max(ratio, 1)))), 15)
    if 10**digits <= abs(value) + 0.5 < 1e12:
        return f"{value:.0f}"
    return f"{value:.{digits}g}"


def format_mean_and_std(mean: float, std: float, is_bytes: bool = False) -> list[str]:
    """Format both in one notation: `std` to three digits, and `mean` to the same resolution."""
    if not 0 < std < math.inf:
        return [format_number(mean, 1e-9 * abs(mean)), format_number(std)]
    magnitude, unit = max(abs(mean), std), ""
    if is_bytes and 1e3 <= magnitude < 1e21:
        power = int(math.log10(magnitude) // 3)
        mean, std, unit = mean / 1e3**power, std / 1e3**power, f" {_BYTE_UNITS[power]}"
    decimals = 2 - math.floor(math.log10(float(f"{std:.2e}")))
    if unit or 1e-4 <= magnitude < 1e7:
        return [f"{value:z.{min(max(decimals, 0), 15)}f}{unit}" for value in (mean, std)]
    mean_decimals = decimals + math.floor(math.log10(abs(mean) or std))
    return [f"{mean:.{min(max(mean_decimals, 0), 15)}e}", f"{std:.2e}"]


def format_epsilon(log_epsilon: float) -> str:
    """Format ε to four digits, or as `exp(ln ε)` outside the range of a double."""
    if not is_in_double_range(log_epsilon):
        return f"exp({format_log_density(log_epsilon)})"
    return f"{math.exp(log_epsilon):.4g}"


def is_in_double_range(log_value: float) -> bool:
    return math.log(sys.float_info.min) < log_value < math.log(sys.float_info.max)


def format_density(log_value: float, digits: int = 4) -> str:
    """Format exp(`log_value`) in scientific notation, even outside the range of a double."""
    exponent, fraction = divmod(log_value / math.log(10), 1)
    if abs(exponent) > 1e9:
        return "≈ 0" if exponent < 0 else "≈ ∞"
    mantissa, carry = f"{10**fraction:.{digits - 1}e}".split("e")
    return f"{mantissa}e{int(exponent) + int(carry):+03d}"


def format_log_density(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 1e6 else f"{value:.3g}"


def format_percent(part: float, total: float = 1) -> str:
    """Format `part` / `total` as a percentage that is never rounded to 0% or 100%."""
    percent = 100 * part / total if total else 0
    if 0 < percent < 1:
        return f"{percent:.{1 - math.floor(math.log10(percent))}f}".rstrip("0").rstrip(".") + "%"
    return ">99.9%" if 99.9 < percent < 100 else f"{percent:.1f}".removesuffix(".0") + "%"


def format_severity(severity: float) -> str:
    """Format `severity` without rounding a value above 1 down to 1."""
    if severity >= 100:
        return f"{severity:,.0f}" if severity < 1e6 else f"{severity:.0e}"
    return f"{max(severity, 1.01) if severity > 1 else severity:.{2 if severity < 10 else 1}f}"
