"""Convert a worksheet to CSV, so that the text reader handles its titles and totals."""

import io
import re
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from anomcli.errors import Error, import_extra
from anomcli.frozen import replace
from anomcli.limits import MAX_SHEET_CELLS
from anomcli.readers.columns.names import locate_names
from anomcli.readers.formats.conversion import convert_to_seconds
from anomcli.readers.formats.read_errors import format_selection_hint
from anomcli.readers.options import Source

_NON_EMPTY_CELL = re.compile(rb'[<:]c r="([A-Z]{1,3})(\d+)"[^>]*(?<!/)>')
_UNSUPPORTED_ERROR = re.compile(rb"v>#(?!NAME|NULL|NUM|REF|VALUE)[A-Z_]+!?<")
_EPOCH_DATE = r"^(1899|1900|1904)-\d\d-\d\d "  # The date part of a time of day or a duration.


def convert_sheet_to_csv(
    path: Path, source: Source, default_sheets: tuple[str, ...]
) -> tuple[str, bytes]:
    """Return the selected sheet's name, and its cells as CSV with one line for each row."""
    fastexcel = import_extra("fastexcel", "formats", "Reading a workbook")
    content, has_oversized_sheet = _sanitize_workbook(path)
    workbook = fastexcel.read_excel(content)

    def load_sheet(name: str, skip_rows: int = 0, **options: Any) -> Any:
        try:
            return workbook.load_sheet(name, header_row=None, skip_rows=skip_rows, **options)
        except fastexcel.CalamineError as error:
            if not has_oversized_sheet:
                raise
            raise Error(
                f"{replace(source, variable=name)} spans more than the limit of "
                f"{MAX_SHEET_CELLS:,} cells. Clear any stray cell far from the table (Ctrl+End)."
            ) from error

    names: list[str] = workbook.sheet_names
    indices = locate_names([source.variable] if source.variable else default_sheets, names)
    selected = [names[index] for index in indices if index is not None][:1]
    if not selected and not source.variable:
        selected = [n for n in names if len(names) == 1 or _is_data_sheet(partial(load_sheet, n))]
    if len(selected) != 1:
        problem = f"no sheet named {source.variable}" if source.variable else "several sheets"
        raise Error(f"{source.container} has {problem}. {format_selection_hint(source, names)}")
    cells = _read_cells(partial(load_sheet, selected[0]))
    return selected[0], cells.write_csv(include_header=False).encode()


def _is_data_sheet(load_sheet: Callable[..., Any]) -> bool:
    head = load_sheet(n_rows=200, dtypes="float")
    return head.visible == "visible" and sum(column.count() for column in head.to_polars()) > 1


def _read_cells(load_sheet: Callable[..., Any]) -> pl.DataFrame:
    # Loading as strings rounds numbers to nine decimals, and loading as floats drops text.
    texts, numbers = (load_sheet(dtypes=dtype).to_polars() for dtype in ("string", "float"))
    time_mask = texts.select(pl.all().str.contains(_EPOCH_DATE).fill_null(False))
    if has_times := any(column.any() for column in time_mask):
        # fastexcel distinguishes a duration from a time of day only when it infers the dtypes.
        durations = load_sheet(dtypes="duration").to_polars()
        typed_row = load_sheet(skip_rows=time_mask.sum_horizontal().arg_max(), n_rows=1).to_polars()
    columns = []
    for index, (text, number) in enumerate(zip(texts, numbers, strict=True)):
        if has_times and typed_row.to_series(index).dtype == pl.Duration:
            number = convert_to_seconds(durations.to_series(index)).fill_null(number)
        elif has_times and time_mask.to_series(index).any():
            text = text.str.replace(_EPOCH_DATE, "")
        elif has_times and (text.str.extract(r" (\d\d:\S+)$") == "00:00:00").all():
            text = text.str.strip_suffix(" 00:00:00")  # The date column of a time-of-day column.
        is_rounded = number.is_not_null() & text.cast(pl.Float64, strict=False).ne_missing(number)
        is_rounded &= ~text.is_in(["true", "false"])
        columns.append(number.cast(pl.String).zip_with(is_rounded, text).alias(text.name))
    return pl.DataFrame(columns)


def _sanitize_workbook(path: Path) -> tuple[bytes, bool]:
    """Return bytes that are safe for fastexcel, and whether an oversized sheet was removed.

    It rejects error values such as #SPILL!, and allocates every cell of a sheet's bounding box.
    """
    if not zipfile.is_zipfile(path):
        return path.read_bytes(), False
    with zipfile.ZipFile(path) as archive:
        read_xml = partial(_iter_xml_blocks, archive)
        sheets = [part for part in archive.namelist() if re.match(r"xl/worksheets/\w+\.xml", part)]
        oversized = [part for part in sheets if _measure_area(read_xml(part)) > MAX_SHEET_CELLS]
        blocks = (block for part in sheets for block in read_xml(part))
        if not oversized and not any(map(_UNSUPPORTED_ERROR.search, blocks)):
            return path.read_bytes(), False
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as sanitized:
            for part in set(archive.namelist()).difference(oversized):
                with sanitized.open(part, "w", force_zip64=True) as output:
                    output.writelines(_UNSUPPORTED_ERROR.sub(b"v>#N/A<", b) for b in read_xml(part))
    return buffer.getvalue(), bool(oversized)


def _iter_xml_blocks(archive: zipfile.ZipFile, part: str) -> Iterator[bytes]:
    """Yield the XML of `part` in blocks that end at row boundaries."""
    remainder = b""
    with archive.open(part) as stream:
        while block := stream.read(1 << 20):
            rows, end_tag, remainder = (remainder + block).rpartition(b"row>")
            yield rows + end_tag
    yield remainder


def _measure_area(xml_blocks: Iterator[bytes]) -> int:
    """Return the number of cells from A1 to the last non-empty row and column."""
    height = width = 0
    for cells in filter(None, map(_NON_EMPTY_CELL.findall, xml_blocks)):
        last = max({letters for letters, _ in cells}, key=lambda letters: (len(letters), letters))
        width = max(width, sum((code - 64) * 26**power for power, code in enumerate(last[::-1])))
        height = max(height, int(cells[-1][1]))
    return height * width
