"""Detect the footer of a text table: totals, averages and footnotes after the last data row."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from anomcli.frozen import Frozen
from anomcli.readers.text.layout import Layout
from anomcli.readers.text.lines import LineReader, strip_escape_codes
from anomcli.readers.text.tokenizer import SEPARATOR_PATTERN, TextRow, tokenize_row

Floats = NDArray[np.float64]

_MAX_FOOTER_BYTES, _MAX_FOOTER_LINES = 1 << 16, 500
_NOTE = re.compile(r"[A-Za-z]{2}\W* +\W*[A-Za-z]{2}|^\(\d+ \w+\)$")  # `End of report`, `(40 rows)`
_STATISTICS = {  # label pattern: the attributes of `Totals` that such a row can contain
    r"(grand |sub)?total[es]?|sum(s|me|a)?|somme|gesamt|totaal|итого|合[計计]": ("sum", "mean"),
    r"summary|overall|aggregated?": ("sum", "mean"),
    r"averages?|avg|mean|mittelwert|durchschnitt|moyenne|promedio|media|平均": ("mean",),
    r"min(imum)?": ("min",),
    r"max(imum)?": ("max",),
    r"count": ("count",),
    r"median|std?\.? ?dev|std": (),
}


class Totals(Frozen):
    """Statistics (d,) of the finite values in each column."""

    count: NDArray[np.int64]
    sum: Floats
    min: Floats
    max: Floats

    @classmethod
    def from_values(cls, values: Floats) -> Totals:
        is_finite = np.isfinite(values)
        where = True if is_finite.all() else is_finite
        with np.errstate(over="ignore", invalid="ignore"):
            sums = values.sum(axis=0, where=where)
        minima = values.min(axis=0, where=where, initial=np.inf)
        return cls(is_finite.sum(axis=0), sums, minima, values.max(0, where=where, initial=-np.inf))

    @property
    def mean(self) -> Floats:
        return self.sum / np.maximum(self.count, 1)

    def __add__(self, other: Totals) -> Totals:
        minima, maxima = np.minimum(self.min, other.min), np.maximum(self.max, other.max)
        return Totals(self.count + other.count, self.sum + other.sum, minima, maxima)

    def matches_summary(self, row: Floats, statistics: tuple[str, ...]) -> bool:
        """Return whether `row` (d,) has a sum or mostly `statistics`, and the rest is in range."""
        is_set, in_range = ~np.isnan(row), (self.min <= row) & (row <= self.max)
        with np.errstate(over="ignore", invalid="ignore"):
            # Rounded cells sum inexactly. A row of sums can also have weighted means and extremes.
            is_equal = ("sum" in statistics) & ~in_range & np.isclose(row, self.sum, 0.02, atol=0)
            is_accepted = is_equal.any() or not statistics or not is_set.any()
            for exact in (getattr(self, name) for name in statistics):
                is_equal |= np.isclose(row, exact, rtol=1e-3, atol=0)
                is_equal |= np.any([row == exact.round(digits) for digits in range(5)], axis=0)
        is_valid = is_equal | in_range | (row == self.count)
        return bool((is_accepted or 2 * is_equal.sum() > is_set.sum()) and is_valid[is_set].all())


def find_footer_start(block: bytes, layout: Layout) -> int:
    """Return the offset of the lines that are a footer if the input ends here, or len(block)."""
    offset = footer_start = len(block)
    is_truncated = len(block) > _MAX_FOOTER_BYTES
    lines = block[-_MAX_FOOTER_BYTES:].splitlines(keepends=True)[is_truncated:]
    for line in reversed(lines[-_MAX_FOOTER_LINES:]):
        offset, row = offset - len(line), _tokenize_line(line, layout)
        if row.text.count('"') % 2:
            break
        # Only these lines can start a footer, so that `web,ERR` remains a row.
        is_note = len(row.nonempty) == 1 < len(layout.names) and _NOTE.search(row.nonempty[0])
        if _parse_summary_label(row) or _is_separator(row, layout) or is_note:
            footer_start = offset
        elif not _is_footer_text(row, layout):
            break
    return footer_start


def needs_totals(reader: LineReader, layout: Layout) -> bool:
    """Return whether a summary row may have to be verified, since `Totals` slow the parsing."""
    if layout.is_growing or len(layout.non_text_indices) >= len(layout.names):
        return False
    if (tail := reader.peek_tail(_MAX_FOOTER_BYTES)) is None:
        return True
    lines = tail[find_footer_start(tail, layout) :].splitlines()
    return any(_parse_summary_label(_tokenize_line(line, layout)) for line in lines)


def classify_footer_line(
    line: bytes, layout: Layout, totals: Totals | None, parse_values: Callable[[bytes], Floats]
) -> str | None:
    """Return the category under which `line` is skipped, or None to parse it as usual."""
    row = _tokenize_line(line, layout)
    if (label := _parse_summary_label(row)) is None:
        return None if _is_separator(row, layout) else "footer line"
    column_index, statistics = label
    # `max,900,300` can be data, unless the label is in a time or numeric column.
    is_summary = row.width < len(layout.names) or column_index in layout.non_text_indices
    if not is_summary and totals:
        is_summary = all(totals.matches_summary(x, statistics) for x in parse_values(line))
    return "closing summary row" if is_summary else None


def is_leading_summary(
    line: bytes, rest: bytes, layout: Layout, parse_values: Callable[[bytes], Floats]
) -> bool:
    """Return whether `line`, such as `Service total,...`, summarizes the rows in `rest`."""
    row = _tokenize_line(line, layout)
    label = row.nonempty[0] if row.nonempty and row.text.count('"') % 2 == 0 else ""
    labels = (_parse_summary_label(TextRow([word])) for word in label.split())
    if not (summary := next(filter(None, labels), None)) or not rest:
        return False
    if row.cells.index(label) in layout.non_text_indices:
        return not any(map(str.isdigit, label))
    if "sum" not in summary[1] or layout.is_growing or label.encode() in rest:
        return False
    totals, values = Totals.from_values(parse_values(rest)), parse_values(line)
    return any((x > totals.max).any() and totals.matches_summary(x, ("sum",)) for x in values)


def _tokenize_line(line: bytes, layout: Layout) -> TextRow:
    return tokenize_row(strip_escape_codes(line).decode(errors="replace"), layout.delimiter)


def _parse_summary_label(row: TextRow) -> tuple[int, tuple[str, ...]] | None:
    """Return the column index and statistics of a leading label such as `Total`, if any."""
    for pattern, statistics in _STATISTICS.items():
        if row.nonempty and re.fullmatch(rf"(?i)({pattern})( ?\(.*\))?:?", row.nonempty[0]):
            return row.cells.index(row.nonempty[0]), statistics
    return None


def _is_separator(row: TextRow, layout: Layout) -> bool:
    """Return whether `row` is blank, a horizontal rule or a repeated header."""
    if not row.nonempty:
        return not layout.is_all_numeric or row.width < max(len(layout.names), 2)
    return row.text in layout.preamble or bool(re.fullmatch(SEPARATOR_PATTERN, row.text.strip()))


def _is_footer_text(row: TextRow, layout: Layout) -> bool:
    """Return whether `row` is unlike data: `,,Board: Acme`, or `Rows,30` below timestamps."""
    is_sparse = not row.cells[0] or 2 * len(row.nonempty) <= len(layout.names)
    if is_sparse and row.nonempty and not any(cell[0].isdigit() for cell in row.nonempty):
        return not row.numbers
    is_short = row.trimmed_width < len(layout.names) and len(row.numbers) < 2
    return is_short and row.cells[0][:1].isalpha() and 0 in layout.non_text_indices
