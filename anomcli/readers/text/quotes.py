"""Distinguish multi-line quoted cells from rows that lie between stray quotes."""

import re

from anomcli.readers.text.layout import Layout
from anomcli.readers.text.lines import count_character
from anomcli.readers.text.tokenizer import NUMERIC_TYPES, CellType, TextRow, build_record_pattern


def contains_rows(lines: list[str], layout: Layout) -> bool:
    """Return whether one record's `lines` resemble rows: `1,"start`, `2,ok`, `3,disk 5"`."""
    rows = (TextRow(line.replace('"', "").split(layout.delimiter)) for line in lines)
    is_row = [row.width >= len(layout.names) and bool(row.numbers) for row in rows]
    return len(is_row) > 1 and (any(is_row[1:-1]) or (is_row[0] and is_row[-1]))


def has_stray_quotes(lines: list[str], layout: Layout) -> bool:
    """Return whether the `lines` of one quoted record are to be parsed as separate rows.

    In a growing log, an earlier run may have stopped at any line, so `contains_rows` is enough.
    Elsewhere most lines must also match the column types, which `12, Main St, Leeds` does not.
    """
    if len(lines) < 2 or not contains_rows(lines, layout):
        return False
    if layout.is_growing:
        return True
    later_lines = list(filter(str.strip, lines[1:]))
    row_count = sum(_matches_columns(line, layout) for line in later_lines)
    # One number is too little evidence: `3,"see pages\n9,10"` is a valid row of two columns.
    return 2 * row_count > len(later_lines) and row_count * len(layout.numeric_indices) > 1


def _matches_columns(line: str, layout: Layout) -> bool:
    row = TextRow([cell.strip() for cell in line.replace('"', "").split(layout.delimiter)])
    types = (row.types[index] for index in layout.numeric_indices)
    return row.width >= len(layout.names) and set(types) <= {*NUMERIC_TYPES, CellType.EMPTY}


def find_unclosed_record(block: bytes, layout: Layout, is_streaming: bool) -> int:
    """Return the offset of a last record whose quoted cell is still open, or len(block)."""
    delimiter, quote = layout.delimiter.encode(), block.rfind(b'"')
    before, after = block[quote - 1 : quote], block[quote + 1 : quote + 2]
    is_opening = before in b" \n" + delimiter and after not in b"\r\n" + delimiter
    if quote < 0 or not (is_opening or count_character(block, '"') % 2):
        return len(block)
    valid_records = re.compile(b"(?:%s)*+" % build_record_pattern(layout.delimiter).encode())
    unclosed_record = re.compile(rb'(?:[^\r\n]*%s)? *"(?:[^"]++|"")*+' % re.escape(delimiter))
    end = 0
    while (match := valid_records.match(block, end)) and (end := match.end()) < len(block):
        if unclosed_record.fullmatch(block, end):
            # A stream must not block forever on a stray quote, which later rows reveal.
            lines = block[end:].decode(errors="replace").split("\n", 100) if is_streaming else []
            if not contains_rows(lines, layout):
                return end
        end = block.find(b"\n", end) + 1 or len(block)
    return len(block)
