"""The format-independent table and batch types that all readers return."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from anomcli.frozen import Frozen, field
from anomcli.readers.columns.column_types import ColumnType, infer_column_types
from anomcli.readers.columns.numbers import BadCells, NumberFormat
from anomcli.readers.text.lines import LineReader

Indices = NDArray[np.intp]

HEAD_ROWS = 1_000  # Column types and roles are inferred from this many rows.
MIN_INFERENCE_ROWS = 10  # Fewer rows can be monotonic, sequential or constant by chance.


class ColumnRequest(Frozen):
    units: Mapping[int, str]  # the target unit of each column to parse as numbers, by index
    needs_all_columns: bool = False  # report columns that first appear after the head
    needs_all_cells: bool = False  # `get_cells` will be called for all rows
    is_stateful: bool = False  # the rows will update series state, which takes more memory


class Batch(Frozen):
    """Consecutive rows of a table."""

    values: NDArray[np.float64]  # (rows, requested columns); NaN for an empty or bad cell
    get_column: Callable[[int], pl.Series]  # for a column that was not requested as numbers
    get_cells: Callable[[Indices | None], pl.DataFrame]  # the original cells; None for all rows
    problems: Sequence[BadCells] = ()
    line_indices: Indices | None = None  # of each row in the batch; None if every line is a row
    extra_line_count: int = 0  # lines that do not start a row
    skipped_counts: Mapping[str, int] = field(default_factory=dict)  # of lines, by category
    warnings: Sequence[BadCells] = ()  # cells that were parsed, but can conceal data

    def __len__(self) -> int:
        return len(self.values)


Job = Callable[[], Batch]
JobFactory = Callable[[ColumnRequest], Iterator[Job]]  # Jobs are in order, and run on any thread.


class Position(Frozen):
    """The number of rows and lines that precede an offset in a table."""

    row_count: int = 0
    line_count: int = 0


class Header(Frozen):
    """The column names and delimiter of a section of a text table."""

    names: tuple[str, ...]  # "" for an unnamed column
    delimiter: str | None = None  # None if unknown


class Table(Frozen):
    """An open input. Its rows can be read once."""

    name: str
    names: list[str]
    unnamed_indices: frozenset[int]  # the columns with generated names: x1, x2, ...
    head: pl.DataFrame
    number_format: NumberFormat
    iter_jobs: JobFactory
    size: int | None = None  # in rows, or in bytes for text; None if unknown
    reader: LineReader | None = None  # for text
    get_header: Callable[[], Header | None] = lambda: None  # as of the last finished batch
    has_lines: bool = False
    locate_row: Callable[[int], str] | None = None  # if its rows were joined from several inputs
    start: Position = Position()  # of the first batch
    skipped_counts: Mapping[str, int] = field(default_factory=dict)  # of lines before `start`
    warnings: Sequence[str] = ()  # included in the input, as in a Prometheus response
    label_column: int | None = None  # the index of a `y` variable that was stored with `X`
    label_mismatch: str | None = None  # why such a `y` could not be used
    has_validation: bool = False  # whether the file also contains `Xval` and `yval`
    # The last `head` and its inferred types. Copies of the table share this list.
    column_type_cache: list[tuple[pl.DataFrame, list[ColumnType]]] = field(default_factory=list)

    @property
    def has_names(self) -> bool:
        return len(self.unnamed_indices) + (self.label_column is not None) < len(self.names)

    @property
    def is_live(self) -> bool:
        """Whether reading more rows can block indefinitely."""
        return self.reader is not None and self.reader.is_live

    @property
    def column_types(self) -> list[ColumnType]:
        if not self.column_type_cache or self.column_type_cache[0][0] is not self.head:
            self.column_type_cache[:] = [
                (self.head, infer_column_types(self.head, self.number_format))
            ]
        return self.column_type_cache[0][1]
