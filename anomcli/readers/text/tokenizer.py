"""Split delimited text into records and cells, and classify the cells."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property

from anomcli.frozen import Frozen
from anomcli.readers.columns.numbers import NULL_TOKENS, NUMBER_PATTERN
from anomcli.readers.options import ALIGNED_DELIMITER, WHITESPACE_DELIMITER

SEPARATOR_PATTERN = r"[-=_+|:~\s]*[-=_~]{3}[-=_+|:~\s]*|`{3}\w*"  # a horizontal rule or code fence
_NUMBER = re.compile(NUMBER_PATTERN)
_QUOTED = '"((?:[^"]++|"")*+)"'


class CellType(Enum):
    NUMBER = auto()
    QUANTITY = auto()  # a number with a unit
    CODE = auto()  # other text that contains a digit, such as a time or `web-1`
    WORD = auto()
    EMPTY = auto()


NUMERIC_TYPES = (CellType.NUMBER, CellType.QUANTITY)


class TextRow(Frozen):
    """A tokenized record that is not yet classified as title, header or data."""

    cells: list[str]
    text: str = ""
    line_index: int = 0
    na: Sequence[str] = ()

    @cached_property
    def types(self) -> list[CellType]:
        return list(map(self._classify_cell, self.cells))

    @cached_property
    def numbers(self) -> list[str]:
        pairs = zip(self.cells, self.types, strict=True)
        return [cell for cell, cell_type in pairs if cell_type in NUMERIC_TYPES]

    @property
    def nonempty(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def width(self) -> int:
        return len(self.cells)

    @property
    def trimmed_width(self) -> int:
        """The cell count without trailing empty cells."""
        return next((width for width in range(self.width, 0, -1) if self.cells[width - 1]), 0)

    @property
    def is_comment(self) -> bool:
        return self.text.lstrip().startswith("#")

    def _classify_cell(self, cell: str) -> CellType:
        if cell.lower() in NULL_TOKENS or cell in self.na:
            return CellType.EMPTY
        unsigned = cell.lower().lstrip("+-")
        if unsigned.replace(".", "", 1).isdigit() or unsigned in ("inf", "infinity"):
            return CellType.NUMBER
        if match := _NUMBER.fullmatch(cell):
            return CellType.QUANTITY if match["unit"] or match["currency"] else CellType.NUMBER
        return CellType.CODE if any(map(str.isdigit, cell)) else CellType.WORD


def build_record_pattern(delimiter: str) -> str:
    """Return a regex for a valid record and its newline. Only a leading quote quotes a cell."""
    delimiters = re.escape(delimiter) + ("\t" if delimiter == WHITESPACE_DELIMITER else "")
    padding = "" if delimiter == WHITESPACE_DELIMITER else " *+"
    cell = f'(?:{padding}"(?:[^"]++|"")*+"{padding}|(?!{padding}")[^{delimiters}\r\n]*+)'
    return f"{cell}(?:[{delimiters}]{cell})*+(?:\r\n?|\n)"


def split_records(text: str, delimiter: str) -> list[str]:
    """Split newline-terminated `text` into records. A malformed record ends with its line."""
    return re.findall(f"{build_record_pattern(delimiter)}|[^\r\n]*(?:\r\n?|\n)", text)


def split_cells(record: str, delimiter: str) -> list[str]:
    record = record.rstrip("\r\n")
    if delimiter == ALIGNED_DELIMITER:
        record = re.sub("  +", delimiter, record.strip(" "))
    if '"' not in record:
        return record.split(None if delimiter == WHITESPACE_DELIMITER else delimiter)
    escaped = re.escape(delimiter)
    pattern = f" *+{_QUOTED}([^{escaped}]*){escaped}|([^{escaped}]*){escaped}"
    if delimiter == WHITESPACE_DELIMITER:
        pattern = rf"{_QUOTED}(\S*)|(\S+)"
    matches = re.findall(pattern, record + delimiter)
    return [quoted.replace('""', '"') + suffix + unquoted for quoted, suffix, unquoted in matches]


def tokenize_row(text: str, delimiter: str, line_index: int = 0, na: Sequence[str] = ()) -> TextRow:
    cells = [cell.strip().lstrip("\ufeff") for cell in split_cells(text, delimiter)]
    return TextRow(cells or [""], text.rstrip("\r\n"), line_index, na)


def count_lines(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n")


def split_rows(text: str, delimiter: str, na: Sequence[str]) -> list[TextRow]:
    """Return the rows of `text`, without blank rows and separator lines."""
    rows, line_index = [], 0
    for record in split_records(text, delimiter):
        row = tokenize_row(record, delimiter, line_index, na)
        if any(row.cells) and not re.fullmatch(SEPARATOR_PATTERN, record.strip()):
            rows.append(row)
        line_index += count_lines(record)
    return rows


def infer_width(rows: Sequence[TextRow]) -> int:
    """Return the most common width of the rows that have numbers. A header breaks a tie."""
    rows = [row for row in rows if not row.is_comment] or rows
    data_counts = Counter(row.width for row in rows if row.numbers)
    counts = Counter(row.width for row in rows)
    if not data_counts:
        return max(counts, key=lambda width: (width > 1, counts[width], width), default=0)
    votes = {width: n + 1.5 * (counts[width] > n) for width, n in data_counts.items()}
    return max(votes, key=lambda width: (votes[width], width))
