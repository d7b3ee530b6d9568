"""Open a delimited text table, at its start or at the offset that an earlier run reached."""

import re
from collections import Counter
from functools import partial

import polars as pl

from anomcli.errors import Error
from anomcli.frozen import replace
from anomcli.readers.columns.column_types import infer_decimal_mark
from anomcli.readers.columns.names import deduplicate_names, find_missing_names, normalize_name
from anomcli.readers.columns.numbers import NumberFormat
from anomcli.readers.options import WHITESPACE_DELIMITER, ReadOptions
from anomcli.readers.table import HEAD_ROWS, ColumnRequest, Header, Position, Table
from anomcli.readers.text.block_parser import BlockParser
from anomcli.readers.text.delimited_reader import DelimitedReader
from anomcli.readers.text.footer import Floats, find_footer_start, is_leading_summary
from anomcli.readers.text.jsonl import JSON_LINES, LINE_PROTOCOL, RECORD_FORMATS, open_records
from anomcli.readers.text.layout import Layout, detect_layout
from anomcli.readers.text.line_parser import NOT_UTF8
from anomcli.readers.text.line_protocol import is_line_protocol
from anomcli.readers.text.lines import LineReader, strip_escape_codes
from anomcli.readers.text.tokenizer import split_rows

_LAYOUT_LINES = 200
_LAYOUT_BYTES = 1 << 16


class EmptyInputError(Error):
    """The input has neither rows nor a header."""


def open_delimited(reader: LineReader, name: str, options: ReadOptions) -> Table:
    head = reader.peek_head(partial(_has_data_row, skip_count=options.skip_rows))
    _reject_binary(head or reader.buffer, name, options.is_growing)
    lines = head.splitlines(keepends=True)
    features = list(options.expected_schema.units) if options.expected_schema else []
    if options.is_growing and _is_jsonl(lines[:HEAD_ROWS], features):
        return open_records(reader, name, options, JSON_LINES)
    if not (options.delimiter or options.skip_rows) and is_line_protocol(lines[:HEAD_ROWS]):
        return open_records(reader, name, options, LINE_PROTOCOL)
    skip = options.skip_rows
    if hint := re.fullmatch(rb'(?i)"?sep=(.)"?[,;\s]*', b"".join(lines[skip : skip + 1])):
        options = replace(options, delimiter=options.delimiter or hint[1].decode(errors="replace"))
        skip += 1
    layout = detect_layout(_sample_lines(lines[skip:]), name, replace(options, skip_rows=skip))
    if not layout.names:
        raise EmptyInputError(f"{name} is empty" + (f" after line {skip}." if skip else "."))
    # A log's header can have invalid UTF-8 as long as all features are found.
    log_names = layout.names if find_missing_names(features, layout.names) else ()
    if any("\ufffd" in text for text in (log_names if options.is_growing else layout.preamble)):
        raise Error(f"{name}: {NOT_UTF8}")

    start = skip + layout.data_line_index
    summary_count = _count_leading_summaries(lines[start:], layout, options)
    start += summary_count
    reader.buffer = reader.buffer[sum(map(len, lines[:start])) :]
    table = _open_at_offset(reader, name, options, layout, lines[start:])
    skipped_counts = Counter({"title line": skip, "leading summary row": summary_count})
    skipped_counts = Counter(layout.skipped_counts) + skipped_counts
    return replace(table, start=Position(line_count=start), skipped_counts=skipped_counts)


def resume_table(table: Table, offset: int, position: Position, header: Header | None) -> Table:
    """Return the rows of an unread text table from byte `offset` on, where `header` applies.

    At the start of a file, `header` comes from the log's previous file. It is used only if this
    file has no header, as after copytruncate.
    """
    reader, file_header = table.reader, table.get_header()
    assert reader is not None and file_header is not None
    is_start = offset <= reader.offset
    if header is None or not _should_use_saved_header(header, file_header, is_start):
        if is_start:
            return replace(table, skipped_counts={})
        reader.seek(offset)
        return replace(table, skipped_counts={}, start=position)

    reader.seek(max(offset, reader.start_offset or 0))
    options = replace(reader.options, skip_rows=0)
    if header in RECORD_FORMATS:
        resumed = open_records(reader, table.name, options, header)
    else:
        layout = Layout(header.delimiter or file_header.delimiter or ",", header.names)
        lines = reader.peek_head(bool).splitlines(keepends=True)
        resumed = _open_at_offset(reader, table.name, options, layout, lines)
    return replace(resumed, start=position, size=table.size)


def _should_use_saved_header(saved: Header, detected: Header, is_start: bool) -> bool:
    if detected in RECORD_FORMATS or saved in RECORD_FORMATS:
        return is_start and detected not in RECORD_FORMATS and not any(detected.names)
    if not any(saved.names):  # Without names, the smaller width came from a truncated row.
        return not any(detected.names) and len(saved.names) > len(detected.names)
    if is_start:
        saved_names = set(map(normalize_name, filter(None, saved.names)))
        return saved_names.isdisjoint(map(normalize_name, detected.names))
    has_same_names = deduplicate_names(saved.names) == deduplicate_names(detected.names)
    return not has_same_names or saved.delimiter not in (None, detected.delimiter)


def _open_at_offset(
    reader: LineReader, name: str, options: ReadOptions, layout: Layout, lines: list[bytes]
) -> Table:
    """Return the table whose data rows start at `reader.offset`. `lines` are the first ones."""
    expected, schema = options.expected_names, options.expected_schema
    layout = replace(layout, is_growing=options.is_growing, expected_names=expected)
    if options.is_growing and schema and expected and any(layout.names):
        # A log is scored on its remaining features, and a later header can restore the others.
        has_overlap = len(find_missing_names(expected, layout.names)) < len(expected)
        if has_overlap or layout.header_line is None:
            missing = find_missing_names(schema.units, deduplicate_names(layout.names))
            layout = replace(layout, missing_names=tuple(missing))

    names, block = deduplicate_names(layout.columns), _join_lines(lines[:HEAD_ROWS])
    head = _parse_head(block, layout)
    if layout.delimiter == "," and b'"' not in block:  # No cell can contain a comma.
        options = replace(options, decimal=options.decimal or ".")
    decimal = infer_decimal_mark(head, names, name, options, layout.delimiter)
    number_format = NumberFormat(decimal, options.na)
    rows = DelimitedReader(reader, layout, number_format, lambda: table.column_types)
    unnamed = frozenset(index for index, column in enumerate(layout.columns) if not column)
    table: Table = Table(name, names, unnamed, head, number_format, rows.iter_jobs)
    return replace(table, reader=reader, get_header=lambda: rows.header, has_lines=True)


def _count_leading_summaries(lines: list[bytes], layout: Layout, options: ReadOptions) -> int:
    def parse_values(block: bytes) -> Floats:
        request = ColumnRequest(dict.fromkeys(layout.numeric_indices, ""), needs_all_cells=True)
        parser = BlockParser(layout, layout.header, NumberFormat(options.decimal or None), request)
        return parser.parse_block(block)[0].values

    for index, line in enumerate(lines):
        if not is_leading_summary(line, _join_lines(lines[index + 1 :]), layout, parse_values):
            return index
    return 0


def _is_jsonl(lines: list[bytes], features: list[str]) -> bool:
    """Return whether a log is JSON Lines, tolerating a stray line in the other format."""
    objects = [line for line in lines if re.match(rb'\s*\{\s*"', strip_escape_codes(line))]
    keys = (f'"{name.rpartition(".")[2]}"'.encode() for name in features)
    return bool(objects) and (2 * len(objects) > len(lines) or any(k in objects[-1] for k in keys))


def _has_data_row(head: bytes, skip_count: int) -> bool:
    """Return whether the last line from a live pipe resembles data more than a title."""
    if is_line_protocol(head.splitlines()[:HEAD_ROWS]):
        return True
    text = re.sub("[,;|]", " ", head.decode(errors="replace"))
    rows = split_rows(text, WHITESPACE_DELIMITER, ())
    rows = [row for row in rows if row.line_index >= skip_count]
    if not rows or not rows[-1].numbers or rows[-1].is_comment:
        return False
    return len(rows) > 1 or 2 * len(rows[0].numbers) >= rows[0].width


def _reject_binary(head: bytes, name: str, is_growing: bool) -> None:
    # A crash can leave one long run of NULs in a log. A binary file has many runs.
    run_count = len(re.findall(b"\0+", head)) if b"\0" in head else 0
    is_utf16 = head.startswith((b"\xff\xfe", b"\xfe\xff")) and run_count > 0
    if is_utf16 or (run_count > 2 + len(head) // 1000 and not is_growing):
        raise Error(
            f"{name} is binary, not a table in a format that anomcli reads. "
            "If it is UTF-16 text, pass --encoding utf-16."
        )


def _sample_lines(lines: list[bytes]) -> str:
    """Return the text for layout detection: leading comments, and fewer lines if they are long."""
    start = next((index for index, line in enumerate(lines) if line.strip()[:1] not in b"#"), 0)
    max_length = max(map(len, lines[start : start + _LAYOUT_LINES]), default=1)
    line_count = min(max(_LAYOUT_BYTES // max_length, 12), _LAYOUT_LINES)
    return strip_escape_codes(_join_lines(lines[: start + line_count])).decode(errors="replace")


def _join_lines(lines: list[bytes]) -> bytes:
    block = b"".join(lines)
    return block + b"\n" if block and not block.endswith(b"\n") else block


def _parse_head(block: bytes, layout: Layout) -> pl.DataFrame:
    """Return the first rows as strings, without malformed rows, headers or a possible footer."""
    block = block[: find_footer_start(block, layout)] or block
    if not block:
        return pl.DataFrame(schema={str(index): pl.String for index in range(len(layout.columns))})
    request = ColumnRequest(dict.fromkeys(layout.numeric_indices[:1], ""), needs_all_cells=True)
    batch, _ = BlockParser(layout, layout.header, NumberFormat(None), request).parse_block(block)
    return pl.DataFrame([batch.get_column(index) for index in range(len(layout.columns))])
