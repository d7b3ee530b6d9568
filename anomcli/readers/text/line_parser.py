"""Parse a block that the Polars CSV reader rejects, and account for every line in it."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from anomcli.errors import format_count, format_list
from anomcli.frozen import replace
from anomcli.readers.columns.names import deduplicate_names
from anomcli.readers.columns.numbers import BadCells, NumberFormat, parse_numbers
from anomcli.readers.options import WHITESPACE_DELIMITER
from anomcli.readers.table import Batch, ColumnRequest, Header, Indices
from anomcli.readers.text.batching import strip_cells, take_rows
from anomcli.readers.text.header_detection import OPTIONAL_NAME
from anomcli.readers.text.header_matching import format_missing_columns, map_fields
from anomcli.readers.text.layout import MULTIPLE_TABLES_MESSAGE, Layout
from anomcli.readers.text.lines import LINE_TOO_LONG_MESSAGE, LONG_LINE_PLACEHOLDER
from anomcli.readers.text.quotes import contains_rows
from anomcli.readers.text.row_splitting import FIELDS, TEXT, WIDTH, escape_delimiter, split_block
from anomcli.readers.text.tokenizer import CellType, TextRow

NOT_UTF8 = "the text is not UTF-8. Name its encoding with --encoding, such as cp1252 or utf-16."
_MESSAGES = {  # by flag column, in order of precedence
    "has_bad_bytes": NOT_UTF8,
    "has_nuls": "the line has NUL bytes, as a crash leaves them. Rows may have been lost here.",
    "has_open_quote": "a quote is opened and never closed. Close it, or double it if it is part "
    "of the text.",
}


def parse_lines(
    block: bytes,
    layout: Layout,
    header: Header,
    number_format: NumberFormat,
    request: ColumnRequest,
) -> tuple[Batch, Header]:
    """Return the batch, with the columns of `layout`, and the header that applies after it."""
    rows, headers, line_count, skipped_counts = split_block(block, layout, header)
    fields = {
        item: map_fields(layout.columns, item.names, request.units, layout.expected_names)
        for item in set(headers)
    }
    field_indices = np.array([[-1 if i is None else i for i in fields[item]] for item in headers])
    requested = np.array(list(request.units), np.intp)
    is_missing = field_indices[:, requested] < 0
    # A header that drops a requested column remains a row, so that its line can be reported.
    drops_column = np.append(False, (is_missing[1:] & ~is_missing[:-1]).any(axis=1))
    rows = rows.filter(~rows["is_header"] | pl.Series(drops_column).gather(rows["header_index"]))
    change_count = sum(old != new for old, new in pairwise(headers))
    skipped_counts["changed header"] = change_count - int(drops_column.sum())
    skipped_counts["repeated header line"] += len(headers) - 1 - change_count

    rows = _flag_malformed_rows(rows, headers, layout.delimiter, block)
    is_bad = rows.select(pl.any_horizontal("is_ragged", "has_open_quote", "is_header")).to_series()
    problem_indices = np.flatnonzero(is_bad | rows["has_bad_bytes"] | rows["has_nuls"])

    def format_message(index: int) -> str:
        row = rows.row(int(problem_indices[index]), named=True)
        if row["is_header"]:
            names, mask = deduplicate_names(layout.columns), is_missing[row["header_index"]]
            cause = format_missing_columns([names[column] for column in requested[mask]])
            return f"another table starts here: {cause} Correct it, or split the file here."
        messages = [message for flag, message in _MESSAGES.items() if row[flag]]
        return messages[0] if messages else _describe_ragged_row(row)

    cells = strip_cells(_extract_cells(rows, field_indices), block)
    valid_cells = cells.select(pl.when(~is_bad).then(pl.all())) if is_bad.any() else cells
    values, problems = parse_numbers(valid_cells, request.units, number_format)
    if len(problem_indices):
        problems.insert(0, BadCells(problem_indices, None, format_message))
    warnings = _find_quoted_rows(rows["text"], layout)
    if request.needs_all_columns and len(rows):
        warnings += _find_added_columns(rows["header_index"], headers, field_indices)
    line_indices = rows["line_index"].to_numpy().astype(np.intp)
    batch = Batch(values, valid_cells.to_series, partial(take_rows, cells), problems, line_indices)
    batch = replace(batch, extra_line_count=line_count - len(rows), skipped_counts=+skipped_counts)
    return replace(batch, warnings=warnings), headers[-1]


def _flag_malformed_rows(
    rows: pl.DataFrame, headers: list[Header], delimiter: str, block: bytes
) -> pl.DataFrame:
    if delimiter == WHITESPACE_DELIMITER:  # A last text column takes the rest of the line.
        rest = FIELDS.list.slice(WIDTH - 1).list.join(" ")
        joined = pl.concat_list(FIELDS.list.head(WIDTH - 1), rest)
        is_text = (rest != "") & ~rest.str.contains(r"^[+-]?\.?[0-9]") & (WIDTH > 1)
        rows = rows.with_columns(pl.when(is_text).then(joined).otherwise(FIELDS))
    has_optional = pl.Series([bool(OPTIONAL_NAME.fullmatch(item.names[-1])) for item in headers])
    is_ragged = FIELDS.list.len() + has_optional.gather(rows["header_index"]) < WIDTH
    if (rows["fields"].list.len() > rows["width"]).any():
        is_ragged |= FIELDS.list.slice(WIDTH).list.join("").str.strip_chars() != ""
    ends_in_quote = TEXT.str.contains(f'(^|{escape_delimiter(delimiter)}) *"[^"]*[^"\\s]\\s*$')
    is_utf8 = block.isascii() or block.decode(errors="replace").encode() == block
    return rows.with_columns(
        is_ragged=is_ragged,
        has_open_quote=ends_in_quote & (TEXT.str.count_matches('"', literal=True) % 2 == 1),
        has_bad_bytes=False if is_utf8 else TEXT.str.contains("\ufffd", literal=True),
    )


def _extract_cells(rows: pl.DataFrame, field_indices: Indices) -> pl.DataFrame:
    """Return the columns that `field_indices` (headers, columns) selects; -1 gives null."""
    header_indices, columns = rows["header_index"].to_numpy(), []
    for index, fields in enumerate(field_indices.T):
        is_fixed = fields[0] >= 0 and (fields == fields[0]).all()
        field = int(fields[0]) if is_fixed else pl.Series(fields[header_indices]).replace(-1, None)
        columns.append(rows["fields"].list.get(field, null_on_oob=True).alias(str(index)))
    return pl.DataFrame(columns)


def _describe_ragged_row(record: dict[str, Any]) -> str:
    row = TextRow([cell.strip() for cell in record["fields"]])
    if row.cells == [LONG_LINE_PLACEHOLDER]:
        return LINE_TOO_LONG_MESSAGE
    has_only_names = not row.numbers and not any(cell[:1].isdigit() for cell in row.cells)
    if has_only_names and len(set(row.nonempty)) > 2 and CellType.EMPTY not in row.types[1:-1]:
        return MULTIPLE_TABLES_MESSAGE
    return (
        f"the row has {format_count(row.width, 'field')}, but the table has {record['width']}. "
        "Correct the line, or delete it if it is not a row."
    )


def _find_quoted_rows(texts: pl.Series, layout: Layout) -> list[BadCells]:
    """Return a warning for the multi-line records whose lines resemble rows."""
    mask = texts.str.contains("\n", literal=True)
    records = [text.split("\n") for text in texts.filter(mask)]
    matches = [index for index, lines in enumerate(records) if contains_rows(lines, layout)]

    def format_message(index: int) -> str:
        return (
            f"one quoted cell runs over {len(records[matches[index]])} lines that look like rows, "
            "which were not scored. If they are rows, remove the stray quote."
        )

    return [BadCells(np.flatnonzero(mask)[matches], None, format_message)] if matches else []


def _find_added_columns(
    header_indices: pl.Series, headers: list[Header], field_indices: Indices
) -> list[BadCells]:
    """Return a warning for the first row below a header with columns that the table lacks."""
    for index, header in enumerate(headers[1:], 1):
        added = [name for i, name in enumerate(header.names) if i not in field_indices[index]]
        if added and header != headers[index - 1]:
            message = (
                f"a new header adds {format_list(added)}. Only the first header's columns are "
                "modelled; to have the others too, fit on the rows from that header on."
            )
            row_index = min(int((header_indices < index).sum()), len(header_indices) - 1)
            return [BadCells.from_row(row_index, message)]
    return []
