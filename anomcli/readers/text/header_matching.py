"""Recognize a header by its column names, and map columns to the fields of a changed header."""

from collections.abc import Collection, Iterable, Sequence

from anomcli.errors import format_list
from anomcli.readers.columns.names import deduplicate_names, locate_names, normalize_name
from anomcli.readers.options import WHITESPACE_DELIMITER
from anomcli.readers.text.tokenizer import CellType, TextRow


def extract_names(row: TextRow) -> list[str]:
    """Return a header's cells, without a `#` prefix or trailing empty cells."""
    first, *rest = row.cells[: row.trimmed_width] or [""]
    return [first.lstrip("# ") if row.is_comment and first != "#" else first, *rest]


def count_known_names(row: TextRow, names: Iterable[str]) -> int:
    row_names = set(map(normalize_name, extract_names(row))) - {""}
    return len(row_names.intersection(map(normalize_name, names)))


def is_header(row: TextRow, names: Sequence[str], delimiter: str) -> bool:
    """Return whether most cells are in `names`, or some are and the rest are plausible names."""
    if not names or CellType.NUMBER in row.types:
        return False
    cells, known_count = extract_names(row), count_known_names(row, names)
    if not known_count or (row.width == 1 and len(names) > 2):
        return False
    if 2 * known_count > row.width - (len(cells) > 1 and not row.cells[-1]):
        return True
    if delimiter == WHITESPACE_DELIMITER:  # Any sentence has many cells: `time out on disk`.
        return known_count > 1 and 2 * known_count >= len(cells)
    pairs = zip(map(normalize_name, names), map(normalize_name, cells), strict=False)
    return (
        (known_count > 1 or any(old == new != "" for old, new in pairs))
        and len(set(cells)) == len(cells) > 1
        and CellType.EMPTY not in row.types[1 : len(cells)]
        and not cells[0][:1].isdigit()
    )


def map_fields(
    names: Sequence[str], header: Sequence[str], requested: Collection[int], expected: Sequence[str]
) -> list[int | None]:
    """Return the field index of each of `names` in `header`, or None if it is missing.

    A renamed column is matched by position, unless its index is in `requested`. A log that
    started without a header is assumed to have the model's `expected` names.
    """
    if tuple(names) == tuple(header):
        return list(range(len(names)))
    if not any(names) and len(expected) == len(names):
        names = expected
    fields = locate_names(deduplicate_names(names), deduplicate_names(header))
    unmatched = set(range(len(header))).difference(fields, requested)
    return [i if field is None and i in unmatched else field for i, field in enumerate(fields)]


def format_missing_columns(names: Iterable[str]) -> str:
    return f"the header has no {format_list(names)}, which the model needs."
