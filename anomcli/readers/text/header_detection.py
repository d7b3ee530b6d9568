"""Find the header among the lines above a text table's data, and parse its column names."""

import re
from collections import Counter
from itertools import pairwise

from anomcli.readers.columns.numbers import has_scale
from anomcli.readers.options import WHITESPACE_DELIMITER, ReadOptions
from anomcli.readers.text.column_profile import TEXT_TYPES, ColumnProfile
from anomcli.readers.text.header_matching import count_known_names, extract_names
from anomcli.readers.text.tokenizer import CellType, TextRow

# Rows can omit a last column of this name, including its delimiter.
OPTIONAL_NAME = re.compile(r"comments?|notes?|remarks?|annotations?", re.IGNORECASE)
_UNIT = re.compile(
    r"[(\[].*[)\]]|[\w/.]{0,4}[%\uff05°℃℉µμ²³$€][\w/.]{0,2}|[\w.]{0,5}/[\w²³^]{1,3}|(?-i:[ABCFKN])"
    r"|[kmgt]i?b|[kmgtn]?(bps|hz|wh?|pa|v|g|m|s|j|l)|h|us|min|secs?|seconds|hr|mo|yr|bytes|percent"
    r"|pct|count|units?|rpm|ppm|psi|m?bar|deg ?\w*|volts?|amps|kelvin|celsius|met(er|re)s|knots|nm"
    r"|ma|db|utc|eur|usd|text|string|int|float|double|\d+[a-z]|[ymdhs]{2,4}([-/: ][ymdhs]{2,4})+",
    re.IGNORECASE,
)


def find_header(profile: ColumnProfile, options: ReadOptions) -> int | None:
    """Return the header's index in `profile.rows`, preferring a row with the model's names."""
    rows, expected = profile.rows, options.expected_names
    if expected and (header_index := _find_expected_header(profile, expected)) is not None:
        return header_index
    # In a log, `web-1,ERR` is a row, so a header without the model's names needs more evidence.
    min_mismatches = 2 if expected and options.is_growing else 1
    if not profile.sample:  # There is no data, so one of the first full rows is the header.
        full = [i for i, row in enumerate(rows) if row.width == profile.width][:2]
        return None if min_mismatches > 1 else max(full, key=lambda i: len(set(rows[i].nonempty)))
    candidates = [
        index
        for index, row in enumerate(rows[: profile.first_match])
        if not (expected and _is_annotation(row))
        if parse_column_names(row, profile) and profile.is_header_like(row, min_mismatches)
    ]
    if not candidates:
        start = profile.data_start
        is_numeric = not expected and _is_numeric_header(rows[start], rows[start + 1 :])
        return start if options.header or is_numeric else None
    candidates = [i for i in candidates if not rows[i].is_comment] or candidates
    # Of adjacent rows, such as names, units and `Avg,Avg`, take the last names above any units.
    adjacent = [i for rank, i in enumerate(candidates[::-1]) if i + rank == candidates[-1]]
    units_index = min((i for i in adjacent[:-1] if _is_units_row(rows[i])), default=len(rows))
    name_rows = (i for i in adjacent if i < units_index and not _is_annotation(rows[i]))
    return next(name_rows, candidates[-1])


def count_units_rows(rows: list[TextRow], profile: ColumnProfile) -> int:
    """Return how many of the `rows` below the header annotate it: `,ms,MB/s`, `,Avg,Max`."""
    for index, row in enumerate(rows[:4]):
        mismatches, match_count = profile.compare_row(row)
        is_annotation = _is_annotation(row) or "" in row.cells
        if index == 0:  # `ann,ERR,ERR` is data, but `Ticker,ACME,ACME` has a word for its time.
            is_untimed = any(row.types[i : i + 1] == [CellType.WORD] for i in profile.time_indices)
            is_annotation = (is_annotation and is_untimed) or any(map(_UNIT.fullmatch, mismatches))
        if match_count or not mismatches or not is_annotation:
            return index
    return len(rows[:4])


def parse_column_names(row: TextRow, profile: ColumnProfile) -> list[str] | None:
    """Return a name for each column, or None if `row` does not span the table, like a title."""
    names, width, min_width = extract_names(row), profile.width, profile.trimmed_width
    is_aligned = profile.delimiter == WHITESPACE_DELIMITER
    has_marker = names[0] == "#" and is_aligned and len(names) != width
    if has_marker or (row.is_comment and profile.sample and len(names) == width + 1):
        names = names[1:] or names  # `# time cpu`, or `#Fields: time cpu`
    if not profile.sample:
        return names
    if len(names) < min_width <= row.width and 2 * len(row.nonempty) > min_width:
        return names + [""] * (min_width - len(names))
    if min_width <= len(names) <= width + bool(OPTIONAL_NAME.fullmatch(names[-1])):
        return names if len(row.nonempty) > 1 or min_width <= 2 else None
    if is_aligned:
        return _parse_spaced_names(row, names, profile)
    # R's write.table omits the header cell of the row names.
    is_quoted = row.text.startswith('"') and profile.sample[0].text.startswith('"')
    return ["", *names] if is_quoted and len(names) + 1 == width else None


def _parse_spaced_names(row: TextRow, names: list[str], profile: ColumnProfile) -> list[str] | None:
    """Return the names of a whitespace-delimited table whose names or cells contain spaces."""
    if len(padded_names := re.split(r"\s{2,}|\t", row.text.lstrip("#").strip())) == profile.width:
        return padded_names
    missing_count, cells = profile.width - len(names), profile.sample[0].cells
    for index, pair in enumerate(pairwise(cells)):
        if missing_count == 1 and re.match(r"\d+[-/.]\d+[-/.]\d+ \d+:\d", " ".join(pair)):
            return [*names[:index], "", *names[index:]]  # A date and a time share one name.
    # A last text column takes the rest of the line: `Mounted on`, or `worker --pool 4`.
    last = min(len(names), profile.width) - 1
    if missing_count >= -1 and not row.numbers and any(i < last for i in profile.numeric_indices):
        is_text = profile.types[last] in TEXT_TYPES and not has_scale(cells[last])  # not `30 ms`
        return [*names[:last], " ".join(names[last:])] if is_text else None
    return None


def _find_expected_header(profile: ColumnProfile, names: tuple[str, ...]) -> int | None:
    """Return the index of the row with most `names`. With all, it can look like data: `0,1,2`."""
    rows, end = profile.rows, profile.first_match
    counts = [count_known_names(row, names) for row in rows[: end + 1]]
    if len(names) in counts:
        return counts.index(len(names))
    candidates = (i for i in range(end) if counts[i] + profile.is_header_like(rows[i]) > 1)
    return max(candidates, key=counts.__getitem__, default=None)


def _is_units_row(row: TextRow) -> bool:
    """Return whether at least half the cells are units: `TS,RN,degC,V`, but not `host,bytes`."""
    unit_count = sum(bool(_UNIT.fullmatch(cell)) for cell in row.nonempty)
    return unit_count > 1 and 2 * unit_count >= len(row.nonempty)


def _is_annotation(row: TextRow) -> bool:
    """Return whether most cells are units, empty or duplicates: `,,Avg,Avg,Smp`."""
    counts = Counter(row.cells)
    mask = [not cell or counts[cell] > 1 or bool(_UNIT.fullmatch(cell)) for cell in row.cells]
    return 2 * sum(mask) > row.width


def _is_numeric_header(row: TextRow, data_rows: list[TextRow]) -> bool:
    """Return whether integer cells are column names: `0,1,2` above floats, or `time,1,5,15`."""
    data_rows = [other for other in data_rows if other.width == row.width]
    if not data_rows or len(set(row.cells)) < row.width or not all(map(str.isdecimal, row.numbers)):
        return False
    # Indices, years and wavelengths are arithmetic sequences. `1,2,3` can be one by chance.
    numbers = [int(cell[-9:]) for cell in row.numbers]
    steps = {second - first for first, second in pairwise(numbers)}
    is_sequence = len(steps) == 1 and min(steps) > 0
    is_sequence &= len(numbers) > 3 or numbers[:1] == [0] or all(1900 < n < 2100 for n in numbers)
    has_integers = any(cell.isdigit() for other in data_rows[:3] for cell in other.cells)
    if is_sequence and (not has_integers or row.cells[:2] == ["", "0"]):
        return True
    word_indices = (i for i, cell_type in enumerate(row.types) if cell_type == CellType.WORD)
    return any(all(other.cells[i][:1].isdigit() for other in data_rows) for i in word_indices)
