"""Track the position in a table while its batches are read, to number rows and lines."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from anomcli.errors import Error, format_count
from anomcli.frozen import Frozen
from anomcli.parallel import run_in_order
from anomcli.readers.columns.numbers import BadCells
from anomcli.readers.table import Batch, ColumnRequest, Position, Table
from anomcli.readers.text.lines import LINE_TOO_LONG_MESSAGE, LineTooLongError


class BatchResult[T](Frozen):
    """A batch, its position in the table, and the result of processing it."""

    table: Table
    start: Position
    batch: Batch
    result: T

    def describe_problem(self, problem: BadCells, cell_index: int = 0) -> str:
        """Return the message for one cell of `problem`, with its file, line and column."""
        location = self.make_locator()(int(problem.row_indices[cell_index]))
        if problem.column_index is not None:
            location += f", column {self.table.names[problem.column_index]}"
        return f"{location}: {problem.format_message(cell_index)}"

    def make_locator(self) -> Callable[[int], str]:
        """Return a function from a row index to its file and line. It retains no cells."""
        name, start, lines = self.table.name, self.start, self.batch.line_indices
        if locate_row := self.table.locate_row:
            return lambda row: locate_row(start.row_count + row)
        if not self.table.has_lines:
            return lambda row: f"{name}, row {start.row_count + row + 1}"
        first_line = start.line_count + 1
        return lambda row: f"{name}, line {first_line + (row if lines is None else lines[row])}"

    def raise_first_problem(self, problems: Sequence[BadCells]) -> None:
        if problems:
            first_problem = min(problems, key=lambda problem: problem.row_indices[0])
            raise Error(self.describe_problem(first_problem))


ProblemHandler = Callable[[BatchResult[Any], list[BadCells]], None]
"""Handles a batch's bad cells, by raising an error or by reporting them."""


class Cursor:
    """The read position in a table. `position` is final once the batches are exhausted."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.position = table.start
        self.is_started = False
        self.may_overlap = False  # whether it may repeat rows that an earlier run has read
        self._skipped_counts = Counter(table.skipped_counts)

    def get_progress(self) -> float | None:
        """Return the fraction of the table that has been read, if its size is known."""
        table = self.table
        consumed = table.reader.bytes_read if table.reader else self.position.row_count
        return min(consumed / table.size, 1) if table.size else None

    def build_notes(self) -> list[str]:
        """Return a note on the skipped lines, if there were any."""
        counts = [format_count(n, noun) for noun, n in self._skipped_counts.items() if n]
        return [f"Skipped in {self.table.name}: {', '.join(counts)}."] if counts else []

    def map_batches[T](
        self, request: ColumnRequest, process: Callable[[Batch], T]
    ) -> Iterator[BatchResult[T]]:
        """Parse and `process` each batch on a worker thread, and yield the results in order."""

        def run_job(parse: Callable[[], Batch]) -> tuple[Batch, T]:
            batch = parse()
            return batch, process(batch)

        self.is_started = True
        try:
            jobs = (partial(run_job, parse) for parse in self.table.iter_jobs(request))
            for batch, result in run_in_order(jobs):
                start = self.position
                line_count = start.line_count + len(batch) + batch.extra_line_count
                self.position = Position(start.row_count + len(batch), line_count)
                self._skipped_counts.update(batch.skipped_counts)
                yield BatchResult(self.table, start, batch, result)
        except LineTooLongError as error:
            location = f"{self.table.name}, line {self.position.line_count + 1}"
            raise Error(f"{location}: {LINE_TOO_LONG_MESSAGE}") from error
