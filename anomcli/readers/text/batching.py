"""Job ordering and cell access, shared by the delimited and JSON Lines readers."""

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import polars as pl

from anomcli.errors import Error
from anomcli.limits import MAX_UNREAD_LINES
from anomcli.readers.table import Batch, Indices, Job
from anomcli.readers.text.lines import LineReader, take_lines


def take_rows(frame: pl.DataFrame, indices: Indices | None) -> pl.DataFrame:
    return frame if indices is None or len(indices) == frame.height else frame[indices]


def reparse_rows(
    parse: Callable[[bytes], pl.DataFrame], block: bytes, row_count: int, indices: Indices | None
) -> pl.DataFrame:
    """Return rows of a `block` of single-line rows. If `indices` is short, parse only those."""
    if indices is not None and 8 * len(indices) < row_count:
        return parse(take_lines(block, indices))
    return take_rows(parse(block), indices)


def strip_cells(frame: pl.DataFrame, block: bytes) -> pl.DataFrame:
    has_padding = b" " in block or b"\t" in block
    return frame.select(pl.all().str.strip_chars(" \t")) if has_padding else frame


def count_in_cells(frame: pl.DataFrame, character: str) -> int:
    columns = (column for column in frame if column.dtype == pl.String)
    return sum(int(column.str.count_matches(character, literal=True).sum()) for column in columns)


def finalize_in_order[T](
    parse_jobs: Iterable[Callable[[], T]],
    finalize: Callable[[T], Batch],
    reader: LineReader | None = None,
) -> Iterator[Job]:
    """Yield jobs that parse in parallel but call `finalize` in order, so it can keep state.

    A job raises Error if most lines of `reader` are invalid, unless it is a growing log.
    """
    line_count = invalid_count = 0

    def run_job(parse: Callable[[], T], previous_job: Job | None) -> Batch:
        nonlocal line_count, invalid_count
        parsed = parse()
        if previous_job:  # It runs here if no thread has started it, as after a cancellation.
            previous_job()
        batch = finalize(parsed)
        skipped_count = sum(n for key, n in batch.skipped_counts.items() if key != "blank row")
        bad_rows = (problem for problem in batch.problems if problem.column_index is None)
        line_count += len(batch) + skipped_count
        invalid_count += skipped_count + sum(len(problem.row_indices) for problem in bad_rows)
        limit = max(MAX_UNREAD_LINES, 0.9 * line_count)
        if reader and not reader.options.is_growing and invalid_count > limit:
            raise Error(
                f"{reader.name} is not a table: more than {MAX_UNREAD_LINES:,} of its lines are "
                "not rows, so the rest was not read. Check --delimiter."
            )
        return batch

    job = None
    for parse in parse_jobs:
        job = _CachedJob(partial(run_job, parse, job))
        del parse
        yield job


class _CachedJob:
    """A job that runs once, on the first thread to call it, and then retains only its batch."""

    def __init__(self, job: Job) -> None:
        self._job_or_batch: Job | Batch = job
        self._lock = threading.Lock()

    def __call__(self) -> Batch:
        with self._lock:
            if not isinstance(self._job_or_batch, Batch):
                self._job_or_batch = self._job_or_batch()
            return self._job_or_batch
