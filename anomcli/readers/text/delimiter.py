"""Detect a text table's delimiter from its first lines."""

from anomcli.errors import Error, quote_text
from anomcli.readers.options import WHITESPACE_DELIMITER, ReadOptions
from anomcli.readers.text.header_matching import count_known_names
from anomcli.readers.text.tokenizer import CellType, TextRow, infer_width, split_rows

_CANDIDATES = "\t;|,"  # The earlier wins a tie, as it is less likely to occur by chance.
_NO_DELIMITER = "\x1f"  # Splitting on it gives a single column.


def detect_delimiter(text: str, name: str, options: ReadOptions) -> tuple[str, list[TextRow]]:
    """Return the delimiter that yields the most digits in equal-width rows, and the rows."""
    if options.delimiter:
        return options.delimiter, split_rows(text, options.delimiter, options.na)
    splits = {char: split_rows(text, char, options.na) for char in _CANDIDATES if char in text}
    for char, rows in splits.items() if options.expected_names else ():
        if rows and count_known_names(rows[0], options.expected_names) > 1:
            return char, rows
    splits = {char: rows for char, rows in splits.items() if infer_width(rows) > 1}
    best = max(splits, key=lambda char: _score_split(splits[char]), default=None)
    if best and _is_regular_table(splits[best]):
        return best, splits[best]

    aligned = split_rows(text, WHITESPACE_DELIMITER, options.na)
    if best == "," and _has_decimal_commas(aligned, name, options):
        best = None
    if best and 2 * len(_select_data_rows(splits[best])) >= len(_select_data_rows(aligned)):
        return best, splits[best]
    unsplit = split_rows(text, _NO_DELIMITER, options.na)
    quantity_count = sum(row.types == [CellType.QUANTITY] for row in unsplit)
    if infer_width(aligned) > 1 and 2 * quantity_count < len(unsplit):
        return WHITESPACE_DELIMITER, aligned
    unused = next((char for char in ",;\t|" if char not in text), _NO_DELIMITER)
    return unused, split_rows(text, unused, options.na)


def _select_data_rows(rows: list[TextRow]) -> list[TextRow]:
    width = infer_width(rows)
    return [row for row in rows if row.width == width and row.numbers]


def _score_split(rows: list[TextRow]) -> tuple[int, int]:
    digit_count = sum(len(cell) for row in _select_data_rows(rows) for cell in row.numbers)
    return digit_count, 0 if digit_count else sum(row.width for row in rows)


def _is_regular_table(rows: list[TextRow]) -> bool:
    return not rows[0].numbers and len({row.width for row in rows}) == 1 and len(rows) > 1


def _has_decimal_commas(aligned: list[TextRow], name: str, options: ReadOptions) -> bool:
    """Return whether the commas in whitespace-split rows belong to numbers: `1,5 2,5`."""
    comma_cells = [(row, cell) for row in aligned for cell in row.cells if "," in cell]
    if any(cell not in row.numbers or cell.endswith(",") for row, cell in comma_cells):
        return False
    decimal = options.decimal
    if options.expected_schema and len(options.expected_schema.units) == 1:
        decimal = decimal or options.expected_schema.decimal
    if infer_width(aligned) > 1 or decimal == ",":
        return True
    if aligned[0].numbers or aligned[0].is_comment or decimal or options.is_growing:
        return False
    raise Error(
        f"{name}: {quote_text(comma_cells[0][1])} could be two columns or one number with a "
        "decimal comma. Pass --delimiter , or --decimal ,"
    )
