"""Infer the column types of a text table, so that a line can be compared with its data."""

import re
from collections import Counter
from functools import cached_property

from anomcli.frozen import Frozen
from anomcli.readers.columns.times import BASIC_DATETIME_PATTERN, DATE_PATTERN, TIME_OF_DAY_PATTERN
from anomcli.readers.text.tokenizer import NUMERIC_TYPES, CellType, TextRow, infer_width

TEXT_TYPES = (CellType.WORD, CellType.CODE)
_TIME_PATTERN = f"{DATE_PATTERN}|{TIME_OF_DAY_PATTERN}|{BASIC_DATETIME_PATTERN}"


class ColumnProfile(Frozen):
    rows: list[TextRow]
    delimiter: str
    width: int  # the field count of a typical data row
    trimmed_width: int  # without trailing fields that are empty in every row
    types: list[CellType]  # the dominant type of each column in `sample`
    sample: list[TextRow]  # data rows; empty if no row has a number

    @classmethod
    def from_rows(cls, rows: list[TextRow], delimiter: str) -> ColumnProfile:
        width = _infer_first_table_width(rows)
        body = [row for row in rows if row.width == width and row.numbers]
        body = [row for row in body if not row.is_comment] or body
        # A title or a header such as `50%,90%` can have numbers: drop quantities and early rows.
        sample = [row for row in body if CellType.NUMBER in row.types] or body
        sample = sample[len(sample) // 3 :]
        types = list(map(_find_dominant_type, zip(*(row.types for row in sample), strict=True)))
        trimmed_width = max((row.trimmed_width for row in body), default=width)
        return cls(rows, delimiter, width, trimmed_width, types, sample)

    @cached_property
    def first_match(self) -> int:
        """The index of the first row that matches all column types, or len(rows)."""
        matches = (index for index, row in enumerate(self.rows) if self._matches_data(row))
        return next(matches, len(self.rows))

    @cached_property
    def data_start(self) -> int:
        """`first_match`, moved up past rows that are empty, ragged or have a bad cell."""
        if not self.sample:
            return [row.width for row in self.rows].index(self.width)
        start = self.first_match
        while start and self._can_be_data(self.rows[start - 1]):
            start -= 1
        return min(start, len(self.rows) - 1)

    @property
    def numeric_indices(self) -> list[int]:
        return [index for index, cell_type in enumerate(self.types) if cell_type in NUMERIC_TYPES]

    @property
    def time_indices(self) -> list[int]:
        cells = self.sample[0].cells if self.sample else []
        return [index for index, cell in enumerate(cells) if re.match(_TIME_PATTERN, cell)]

    def compare_row(self, row: TextRow) -> tuple[set[str], int]:
        """Return the cells that contradict their column's type, and the count that match it."""
        mismatches, match_count = set(), 0
        types = self.types or [CellType.NUMBER] * row.width  # Without data, any can be numeric.
        columns = zip(row.cells, row.types, types, strict=False)
        for index, (cell, actual, expected) in enumerate(columns):
            if actual == CellType.EMPTY:
                continue
            if expected == CellType.WORD:
                match_count += any(other.cells[index] == cell for other in self.sample)
            elif actual in (expected, CellType.NUMBER):
                match_count += actual in NUMERIC_TYPES or cell[0].isdigit()
            else:
                mismatches.add(cell)
        return mismatches, match_count

    def is_header_like(self, row: TextRow, min_mismatches: int = 1) -> bool:
        """Return whether more cells contradict the data than match it, unlike `10:00,ERR,ERR`."""
        mismatches, match_count = self.compare_row(row)
        return len(mismatches) > match_count and len(mismatches) >= min_mismatches

    def _matches_data(self, row: TextRow) -> bool:
        if row.width != self.width or not row.numbers or not self.sample:
            return False
        # This rejects a short preamble line, such as `Interval,5,,`.
        is_full = len(row.nonempty) >= min(3, *(len(other.nonempty) for other in self.sample[-3:]))
        is_comment = row.is_comment and not self.sample[0].is_comment
        return is_full and not is_comment and not self.compare_row(row)[0]

    def _can_be_data(self, row: TextRow) -> bool:
        if row.is_comment or row.width != self.width:
            return not row.is_comment and 2 * len(row.numbers) > len(row.nonempty)
        return len(row.nonempty) > 1 or set(row.types) <= {CellType.EMPTY, CellType.NUMBER}


def _find_dominant_type(types: tuple[CellType, ...]) -> CellType:
    counts = Counter(types)
    mode = max(CellType, key=lambda key: (key in counts and key != CellType.EMPTY, counts[key]))
    return CellType.WORD if mode == CellType.CODE and CellType.WORD in counts else mode


def _infer_first_table_width(rows: list[TextRow]) -> int:
    """Return the most common width, unless a header and 3 rows of another width come first."""
    width = infer_width(rows)
    for index, row in enumerate(rows):
        if row.width == width and row.numbers:
            break
        following = rows[index + 1 : index + 4]
        data_count = sum(other.width == row.width and len(other.numbers) > 1 for other in following)
        if not row.numbers and len(row.nonempty) > 1 and data_count == 3:
            return row.width
    return width
