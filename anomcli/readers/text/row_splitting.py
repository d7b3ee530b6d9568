"""Split a block of delimited text into rows and headers, and drop blank and comment lines."""

import re
from collections import Counter

import numpy as np
import polars as pl

from anomcli.readers.table import Header
from anomcli.readers.text import tokenizer
from anomcli.readers.text.header_matching import extract_names, is_header
from anomcli.readers.text.layout import Layout
from anomcli.readers.text.quotes import has_stray_quotes

NUL_RUN = "\0\0"  # A crash leaves NULs instead of rows, and the next row follows on that line.
TEXT, FIELDS, WIDTH = pl.col("text"), pl.col("fields"), pl.col("width")
_SEPARATOR = "\x1f"


def split_block(
    block: bytes, layout: Layout, header: Header
) -> tuple[pl.DataFrame, list[Header], int, Counter[str]]:
    """Return the rows, `header` and all later headers, the line count and the skipped counts.

    The rows include header lines. Their columns are `text`, `fields`, `line_index`, `has_nuls`,
    `is_header`, and the `header_index` and `width` of the header that applies.
    """
    frame, line_count, empty_count = _split_text(block.decode(errors="replace"), layout)
    headers_by_text = _find_headers(frame["text"], layout)
    frame = frame.with_columns(is_header=TEXT.is_in(list(headers_by_text)))
    headers = [header, *(headers_by_text[text] for text in frame.filter("is_header")["text"])]
    indices = np.cumsum(frame["is_header"].to_numpy())
    widths = np.array([len(item.names) for item in headers])
    frame = frame.with_columns(header_index=indices, width=widths[indices])

    categories = _classify_skipped_rows(frame, layout)
    skipped_counts = Counter({"blank row": empty_count})
    skipped_counts.update(dict(categories.drop_nulls().value_counts().iter_rows()))
    return frame.filter(categories.is_null()), headers, line_count, skipped_counts


def _classify_skipped_rows(frame: pl.DataFrame, layout: Layout) -> pl.Series:
    """Return the category of each row to skip, and null for the other rows."""
    joined, length = pl.col("joined"), FIELDS.list.len()
    preamble = [_join_cells(line, layout).strip(f" \t{_SEPARATOR}") for line in layout.preamble]
    # If all columns are numeric, a line of delimiters is a row of missing values.
    is_blank = (joined == "") & ((length < WIDTH) | (WIDTH == 1) | (not layout.is_all_numeric))
    rule_pattern = f"^(?:{tokenizer.SEPARATOR_PATTERN})$".replace(r"\s", rf"\s{_SEPARATOR}")
    # `#7,30,300` is a row, even with an extra field. `# restarted at 10:00` is a comment.
    has_number = joined.str.contains(f"{_SEPARATOR} *-?[0-9]")
    has_space = TEXT.str.starts_with("# ")
    is_comment = (length < WIDTH) | (has_space & ~has_number)
    is_comment |= (length > WIDTH) & (has_space | ~has_number)
    conditions = {
        "blank row": is_blank | joined.str.contains(rule_pattern),
        "repeated header line": joined.is_in(preamble),
        "comment line": joined.str.starts_with("#") & is_comment,
    }
    category = pl.coalesce(pl.when(mask).then(pl.lit(name)) for name, mask in conditions.items())
    category = pl.when(~pl.col("is_header") & ~pl.col("has_nuls")).then(category)
    text = FIELDS.list.join(_SEPARATOR).str.strip_chars(f" \t\ufeff{_SEPARATOR}")
    return frame.with_columns(joined=text).select(category).to_series()


def _split_text(text: str, layout: Layout) -> tuple[pl.DataFrame, int, int]:
    """Return the rows, the line count, and the count of empty lines that were dropped."""
    raw_text, delimiter, empty_count = text, layout.delimiter, 0
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = pl.Series("text", [text[:-1]]).str.split("\n").explode()
    has_nuls, escaped = NUL_RUN in text, escape_delimiter(delimiter)
    nul_indices = lines.str.contains(NUL_RUN, literal=True).arg_true().to_list() if has_nuls else []
    cell = f'(?: *"[^"{escaped}]*" *|[^"{escaped}]*)'
    if '"' in text and not lines.str.contains(f"^{cell}(?:{escaped}{cell})*$").all():
        raw_text = re.sub(f"{NUL_RUN}+", "", raw_text) if has_nuls else raw_text
        records = [r.rstrip("\r\n") + "\n" for r in tokenizer.split_records(raw_text, delimiter)]
        records = [part for record in records for part in _split_stray_quotes(record, layout)]
        starts = np.cumsum([0, *map(tokenizer.count_lines, records[:-1])])
        # Polars splits joined strings faster than it converts a list of lists.
        fields = pl.Series([_join_cells(item, layout) for item in records]).str.split(_SEPARATOR)
        texts = pl.Series(records).str.strip_suffix("\n")
        frame = pl.DataFrame({"line_index": starts, "text": texts, "fields": fields})
    else:  # Any quotes enclose simple cells, so deleting them is correct and much faster.
        frame = lines.to_frame().with_row_index("line_index")
        frame = frame.filter(TEXT.str.strip_chars(" ") != "")
        frame = frame.with_columns(TEXT.str.replace_all(f"{NUL_RUN}+", "")) if has_nuls else frame
        unquoted = TEXT.str.replace_all('"', "", literal=True) if '"' in text else TEXT
        frame = frame.with_columns(fields=unquoted.str.split(delimiter))
        empty_count = len(lines) - len(frame)
    frame = frame.with_columns(has_nuls=pl.col("line_index").is_in(nul_indices))
    return frame, len(lines), empty_count


def _join_cells(record: str, layout: Layout) -> str:
    return _SEPARATOR.join(tokenizer.split_cells(record, layout.delimiter))


def _split_stray_quotes(record: str, layout: Layout) -> list[str]:
    lines = re.split(r"\r\n?|\n", record[:-1]) if "\r" in record else record[:-1].split("\n")
    return [f"{line}\n" for line in lines] if has_stray_quotes(lines, layout) else [record]


def _find_headers(texts: pl.Series, layout: Layout) -> dict[str, Header]:
    """Return the headers among the row `texts`, keyed by their text."""
    delimiter, expected = layout.delimiter, layout.expected_names
    names = layout.names if any(layout.names) else expected
    if not (all_names := [name for name in dict.fromkeys(names + expected) if name]):
        return {}
    escaped = escape_delimiter(delimiter)
    texts = texts.filter(texts.str.contains_any(all_names, ascii_case_insensitive=True))
    texts = texts.filter(~texts.str.contains(f'(^|{escaped})[ "]*-?[0-9.]*[0-9][ "]*({escaped}|$)'))
    headers, first = {}, tokenizer.tokenize_row(layout.header_line or "", delimiter)
    for text in texts.unique():
        row = tokenizer.tokenize_row(text, delimiter)
        if row.cells == first.cells:
            headers[text] = layout.header
        elif is_header(row, names, delimiter) or is_header(row, expected, delimiter):
            # Drop a marker such as `#Fields:` if the first header had one too.
            has_marker = row.is_comment and extract_names(first)[1:2] == list(layout.names[:1])
            headers[text] = Header(tuple(extract_names(row)[has_marker:]), delimiter)
    return headers


def escape_delimiter(delimiter: str) -> str:
    """Escape `delimiter` for a Polars regex, which rejects some output of `re.escape`."""
    return f"\\x{{{ord(delimiter):x}}}"
