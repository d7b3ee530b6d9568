"""Detect a text table's delimiter, header and first data line from its first lines.

The rows with numbers give the column types. The data starts at or before the first row that
matches these types, and the header is one of the lines above that row.
"""

from itertools import pairwise

from anomcli.errors import Error, format_count
from anomcli.frozen import Frozen, field, replace
from anomcli.readers.columns.names import check_column_count, locate_names
from anomcli.readers.options import ALIGNED_DELIMITER, ReadOptions
from anomcli.readers.table import Header
from anomcli.readers.text.column_profile import TEXT_TYPES, ColumnProfile
from anomcli.readers.text.delimiter import detect_delimiter
from anomcli.readers.text.header_detection import count_units_rows, find_header, parse_column_names
from anomcli.readers.text.header_matching import count_known_names, extract_names, is_header
from anomcli.readers.text.tokenizer import TextRow, infer_width, split_rows

MULTIPLE_TABLES_MESSAGE = (
    "another table starts here, so the file is not a table but several. Give each its own file, "
    "or skip the lines above with --skip-rows."
)


class Layout(Frozen):
    delimiter: str
    names: tuple[str, ...]  # "" for an unnamed column
    trailing_field_count: int = 0  # empty fields at the end of a typical row
    data_line_index: int = 0
    preamble: tuple[str, ...] = ()  # the lines above the data, which can repeat later
    skipped_counts: dict[str, int] = field(default_factory=dict)  # of those lines, by category
    header_line: str | None = None
    is_all_numeric: bool = False
    numeric_indices: tuple[int, ...] = ()
    non_text_indices: tuple[int, ...] = ()  # numeric or time columns, where `Total` is not a value
    is_growing: bool = False
    expected_names: tuple[str, ...] = ()  # the model's columns, which also identify a later header
    missing_names: tuple[str, ...] = ()  # the model's features that are not in a log's header

    @property
    def columns(self) -> tuple[str, ...]:
        return self.names + self.missing_names

    @property
    def header(self) -> Header:
        return Header(self.names, self.delimiter)


def detect_layout(text: str, name: str, options: ReadOptions) -> Layout:
    """Return the layout of `text`, the first complete lines after `options.skip_rows`."""
    if not options.delimiter and _has_aligned_phrases(text, name, options):
        options = replace(options, delimiter=ALIGNED_DELIMITER)
    return _detect_layout(text, name, options)


def _has_aligned_phrases(text: str, name: str, options: ReadOptions) -> bool:
    """Return whether the columns are two or more spaces apart, and single spaces are in cells."""
    first_line = text.lstrip().partition("\n")[0]
    if "  " not in first_line or not set(first_line).isdisjoint(',;|\t"'):
        return False
    header, *rows = split_rows(text, ALIGNED_DELIMITER, options.na) or [TextRow([])]
    if header.numbers or header.width < 2 or header.width != infer_width(rows):
        return False
    if any(" / " in row.text for row in rows) and "/" not in options.expected_names:
        return True
    try:
        _detect_layout(text, name, replace(options, is_growing=False))
    except Error:
        return True
    return False


def _detect_layout(text: str, name: str, options: ReadOptions) -> Layout:
    delimiter, all_rows = detect_delimiter(text, name, options)
    if not all_rows:
        return Layout(delimiter, ())
    rows = _select_first_table(all_rows, delimiter, options.expected_names)
    profile = ColumnProfile.from_rows(rows, delimiter)
    check_column_count(name, profile.width)

    header_index = None if options.header is False else find_header(profile, options)
    if header_index is None:
        names, start = [""] * profile.trimmed_width, _find_headerless_start(profile, name, options)
        data_line_index = rows[start].line_index if start else 0
        skipped_counts = {"title line": start}
    else:
        header = rows[header_index]
        parsed_names = parse_column_names(header, profile)
        if parsed_names is None and not options.is_growing:
            raise _build_width_error(all_rows, header, profile, name, options)
        names = parsed_names or extract_names(header)
        units_count = count_units_rows(rows[header_index + 1 :], profile)
        start = header_index + 1 + units_count
        data_line_index = rows[start - 1].line_index + rows[start - 1].text.count("\n") + 1
        skipped_counts = {"title line": header_index, "units row": units_count}
    return Layout(
        delimiter,
        tuple(names),
        trailing_field_count=max(profile.width - len(names), 0),
        data_line_index=data_line_index,
        preamble=tuple(row.text for row in rows[:start]),
        skipped_counts=skipped_counts,
        header_line=None if header_index is None else rows[header_index].text,
        is_all_numeric=set(profile.types).isdisjoint(TEXT_TYPES),
        numeric_indices=tuple(index for index in profile.numeric_indices if index < len(names)),
        non_text_indices=(*profile.numeric_indices, *profile.time_indices),
    )


def _select_first_table(
    rows: list[TextRow], delimiter: str, expected: tuple[str, ...]
) -> list[TextRow]:
    """Return the rows before the first header that follows data, so they are not titles."""
    names: list[str] = []
    for index, (row, next_row) in enumerate(pairwise(rows)):
        if is_header(row, names, delimiter) and count_known_names(row, names) > 1:
            return rows[:index]
        if is_header(row, expected, delimiter):
            # Look for an earlier row with the types of `next_row`, in the model's column order.
            fields = locate_names(expected, extract_names(row)[: next_row.width])
            types = {column: next_row.types[i] for column, i in enumerate(fields) if i is not None}
            earlier = (r for r in rows[:index] if r.numbers and r.width == len(expected))
            if any(all(other.types[i] == types[i] for i in types) for other in earlier):
                return rows[:index]
        if not names and not row.numbers and len(row.nonempty) > 1:
            widths = {other.width for other in rows[index + 1 : index + 4] if other.numbers}
            names = extract_names(row) if row.width in widths else []
    return rows


def _find_headerless_start(profile: ColumnProfile, name: str, options: ReadOptions) -> int:
    """Return the index of the first data row. A possible header is never silently skipped."""
    if options.header is False or options.is_growing:
        return 0 if options.is_growing else profile.data_start
    rows, start = profile.rows, profile.data_start
    previous = rows[start - 1]
    has_gap = rows[start].line_index > previous.line_index + 1
    if start and not (len(previous.nonempty) == 1 or previous.is_comment or has_gap):
        if options.expected_schema:  # `previous` is not a title, so report it as an invalid row.
            return start - 1
        raise _build_width_error(rows, previous, profile, name, options)
    for row in () if options.expected_schema else rows[start + 1 : start + 20]:
        mismatches, match_count = profile.compare_row(row)
        has_only_names = len(mismatches) == len(profile.numeric_indices) > 1 and not match_count
        if has_only_names and row.width == profile.width:
            line_index = row.line_index + options.skip_rows
            raise Error(
                f"{name}, line {line_index + 1}: this looks like the header, but the lines above "
                f"look like rows. If they are not, pass --skip-rows {line_index}."
            )
    return start


def _build_width_error(
    rows: list[TextRow], header: TextRow, profile: ColumnProfile, name: str, options: ReadOptions
) -> Error:
    data_row, offset = rows[min(profile.first_match, len(rows) - 1)], options.skip_rows + 1
    for row in rows[profile.first_match :]:
        if len(row.nonempty) > 2 and not row.numbers and row.text != header.text:
            return Error(f"{name}, line {offset + row.line_index}: {MULTIPLE_TABLES_MESSAGE}")
    return Error(
        f"{name}, line {offset + data_row.line_index}: the row has "
        f"{format_count(data_row.trimmed_width, 'field')}, but the header on line "
        f"{offset + header.line_index} has {header.trimmed_width}. "
        "Check --delimiter, or pass --skip-rows if that line is a title."
    )
