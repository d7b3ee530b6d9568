"""Stream a long table as a wide one, and save the samples of incomplete rows between runs."""

import time
from collections.abc import Callable, Iterator
from copy import copy

import numpy as np
import polars as pl

from anomcli.errors import Error, format_count, format_list
from anomcli.frozen import Frozen, field, replace
from anomcli.json_file import Count, Saved
from anomcli.limits import MAX_PIVOT_ROWS
from anomcli.listener import Listener
from anomcli.pipeline.cursor import Cursor, ProblemHandler
from anomcli.pipeline.grouping import EncodedKeys
from anomcli.pipeline.pivot.labels import LabelSelector, Stream, StreamHistory
from anomcli.pipeline.pivot.long_table import LongTable
from anomcli.pipeline.pivot.row_assignment import TIMEOUT_STEPS, compute_row_starts
from anomcli.pipeline.pivot.samples import Samples
from anomcli.readers.columns.categories import factorize_cells
from anomcli.readers.columns.schema import Pivot, Schema
from anomcli.readers.formats.frames import (
    compute_batch_size,
    create_column_table,
    create_streamed_table,
)
from anomcli.readers.options import ReadOptions, Source
from anomcli.readers.table import HEAD_ROWS, Position

_ORDER_CHECK_SAMPLES = 1_000_000
"""A file is assumed to be in time order if this many of its first rows are."""
_MIN_TIMEOUT_SECONDS = 300
"""The minimum time for which an incomplete row waits in a log that no longer grows."""

_SavedSample = tuple[tuple[str | None, ...], str, float, str, bool]
"""The copied cells, metric, timestamp, value and `is_scored`."""


class PendingSamples(Saved):
    """The latest samples of one input, including those of incomplete rows."""

    column_names: list[str] = field(name="columns")
    samples: list[_SavedSample]
    row_count: Count = field(name="rows")  # wide rows emitted so far
    last_read_time: float = field(name="since")  # Unix time at which the last sample was read
    labels: tuple[tuple[str, ...], ...] = ()  # of each sample; empty if no sample has any
    streams: tuple[StreamHistory, ...] = ()

    def __post_init__(self) -> None:
        if any(len(cells) != len(self.column_names) for cells, *_ in self.samples):
            raise ValueError(f"a pending sample's cells do not match columns {self.column_names}")
        if len(self.labels) not in (0, len(self.samples)):
            raise ValueError(f"{len(self.samples)} pending samples have {len(self.labels)} labels")
        for labels in (*self.labels, *(entry.stream[2] for entry in self.streams)):
            if len(labels) % 2:
                raise ValueError(f"pending labels {labels} are not pairs of name and value")

    def restore_samples(self, long: LongTable) -> Samples:
        """Return the samples that `long` has metrics for. Another model may have saved them."""
        fields = list(zip(*self.samples, strict=True)) or [()] * 5
        rows, names, timestamps, values, is_scored = fields
        records = [dict(zip(self.column_names, row, strict=True)) for row in rows]
        columns = {
            str(i): [r.get(name) for r in records] for i, name in enumerate(long.copied_names)
        }
        cells = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
        by_cells = (cells.to_series(long.copied_columns.index(index)) for index in long.by_columns)
        samples = Samples(
            EncodedKeys.from_columns(map(factorize_cells, by_cells), len(rows)),
            EncodedKeys([], np.arange(len(rows))),
            EncodedKeys.from_keys(self.labels or [()] * len(rows)),
            np.array(timestamps, float),
            pl.Series(values, dtype=pl.String).cast(pl.Float64, strict=False).to_numpy(),
            cells,
            np.array(is_scored, bool),
        )
        return long.select_known_metrics(samples, names)[0]


def _serialize_samples(samples: Samples) -> list[_SavedSample]:
    names = [samples.metrics.values[code][0] for code in samples.metrics.codes]
    cells, values = samples.cells.cast(pl.String).rows(), map(str, samples.values.tolist())
    timestamps, is_scored = samples.timestamps.tolist(), samples.is_scored.tolist()
    return list(zip(cells, names, timestamps, values, is_scored, strict=True))


class PivotReader(Frozen):
    long: LongTable
    listener: Listener
    handle_problems: ProblemHandler
    accepted_streams: set[Stream] | None  # filled while reading
    on_finish: Callable[[int], None] = lambda _: None  # called with the number of wide rows

    def create_wide_cursor(
        self,
        cursor: Cursor,
        head_samples: Samples,
        pending_samples: dict[str, PendingSamples] | None = None,
        key: str = "",
        is_log: bool = False,
    ) -> Cursor:
        """Wrap the long table's `cursor`. Incomplete rows are left in `pending_samples[key]`."""
        long, table, initial_position = self.long, self.long.table, cursor.position
        saved = (pending_samples or {}).get(key) or PendingSamples([], [], 0, time.time())
        start = Position(saved.row_count if cursor.position.row_count else 0)

        def iter_frames() -> Iterator[pl.DataFrame]:
            restored, row_count = saved.restore_samples(long), start.row_count
            if not is_log or cursor.may_overlap:  # A later stage drops an export's repeated rows.
                restored = restored.filter_rows(~restored.is_scored)
            buffered = [restored]
            selector = LabelSelector(long, saved.streams, self.listener, self.accepted_streams)
            for frame in self._stream_frames(cursor, buffered, selector):
                row_count += frame.height
                yield frame
            read_time = saved.last_read_time if cursor.position == initial_position else time.time()
            is_final = (
                pending_samples is None or not is_log or _has_timed_out(read_time, long.pivot)
            )
            accepted, undecided = selector.select_samples(Samples.concatenate(buffered), is_final)
            frame, retained = self._emit_rows(accepted, np.inf if is_final else None)
            yield from frame.iter_slices(compute_batch_size(frame.width))
            self.on_finish(row_count + frame.height)
            if pending_samples is not None:
                retained = Samples.concatenate([retained, undecided])
                labels = tuple(retained.labels.values[code] for code in retained.labels.codes)
                pending_samples[key] = PendingSamples(
                    long.copied_names,
                    _serialize_samples(retained),
                    row_count + frame.height,
                    read_time,
                    labels if any(labels) else (),
                    selector.get_history(),
                )

        head_samples = long.select_known_metrics(head_samples)[0]
        head = self._emit_rows(head_samples, np.inf)[0].head(HEAD_ROWS)
        names, size = [*long.copied_names, *long.metric_units], table.size if table.reader else None
        wide = create_streamed_table(table.name, names, 0, head, iter_frames, ReadOptions())
        wide = replace(wide, number_format=table.number_format, reader=table.reader, start=start)
        wide = replace(wide, warnings=table.warnings)
        for index, unit in enumerate(long.metric_units.values(), len(long.copied_columns)):
            if unit:  # The head has plain numbers, so the unit cannot be inferred.
                wide.column_types[index] = replace(wide.column_types[index], unit=unit)
        wide_cursor = copy(cursor)  # It shares the counts of skipped lines.
        wide_cursor.table, wide_cursor.position = replace(wide, size=size), start
        return wide_cursor

    def _read_known_samples(self, cursor: Cursor) -> Iterator[Samples]:
        """Yield the samples of the model's metrics, and warn about the other metrics."""
        long, table, reported, has_samples = self.long, self.long.table, set[str](), False
        for samples in long.read_samples(cursor, self.handle_problems):
            samples, unknown = long.select_known_metrics(samples)
            if names := sorted(set(unknown) - reported):
                self.listener.warning(
                    f"{table.name}: the model has no metric {format_list(names)}, "
                    "so it is not scored."
                )
            reported.update(names)
            if len(samples):
                has_samples = True
                yield samples
        if reported and not has_samples and not (table.reader and table.reader.options.is_growing):
            self.listener.problem(
                f"{table.name} has none of the model's metrics: {format_list(long.metric_units)}. "
                "To model the metrics of several files together, join them: "
                "cat FILES | anomcli fit -"
            )

    def _stream_frames(
        self, cursor: Cursor, buffered: list[Samples], selector: LabelSelector
    ) -> Iterator[pl.DataFrame]:
        """Yield the rows that are final before the input ends. Leave the rest in `buffered`."""
        table, step = self.long.table, self.long.pivot.step
        metric_count = len(self.long.metric_units)
        sample_count, late_count, is_streaming, end_time = 0, 0, False, -np.inf
        for samples in self._read_known_samples(cursor):
            buffered.append(samples)
            previous_count, sample_count = sample_count, sample_count + len(samples)
            if table.is_live:
                # `cat export.csv |` sends a long time range at once, and in any order.
                is_short_range = float(np.ptp(samples.timestamps)) <= TIMEOUT_STEPS * step
                is_streaming = is_short_range or samples.is_in_time_order(step, metric_count)
            if not is_streaming and previous_count <= _ORDER_CHECK_SAMPLES < sample_count:
                is_streaming = Samples.concatenate(buffered).is_in_time_order(step, metric_count)
            if not is_streaming and sum(map(len, buffered)) > MAX_PIVOT_ROWS:
                is_streaming = Samples.concatenate(buffered).is_in_time_order(step, 1)
                if not is_streaming:
                    raise Error(
                        f"{table.name} is not in time order, and has more than the limit of "
                        f"{MAX_PIVOT_ROWS:,} rows for such a long table. Sort it by time."
                    )
            if is_streaming:
                late_count += int((samples.timestamps < end_time).sum())
                accepted, undecided = selector.select_samples(Samples.concatenate(buffered), False)
                latest_time = undecided.timestamps.min(initial=samples.timestamps[-1])
                end_time = -np.inf if table.is_live else latest_time - 2 * step
                frame, retained = self._emit_rows(accepted, None if table.is_live else end_time)
                buffered[:] = [retained, undecided]
                yield from frame.iter_slices(compute_batch_size(frame.width))
        if late_count:
            self.listener.warning(
                f"{table.name} goes back in time, so {format_count(late_count, 'value')} could not "
                "join the others in their rows. Sort it by time."
            )

    def _emit_rows(self, samples: Samples, end_time: float | None) -> tuple[pl.DataFrame, Samples]:
        """Return the rows before `end_time` (None: the complete rows) and the samples to retain."""
        long, step = self.long, self.long.pivot.step
        row_indices, is_duplicate = samples.assign_rows(step)
        if end_time is None and len(samples):
            is_due, is_retained = samples.find_complete_rows(
                row_indices, len(long.metric_units), TIMEOUT_STEPS * step, bool(long.table.reader)
            )
        else:
            starts = compute_row_starts(row_indices, samples.timestamps)
            is_due = starts[row_indices] < (np.inf if end_time is None else end_time)
            is_retained = ~is_due
        is_emitted = is_due & ~samples.is_scored & ~is_duplicate
        frame = long.build_wide_frame(samples, row_indices, is_emitted)
        samples = replace(samples, is_scored=samples.is_scored | is_due)
        return frame, samples.filter_rows(is_retained)


def iter_timed_out_cursors(
    source: Source, schema: Schema, pending_samples: dict[str, PendingSamples]
) -> Iterator[Cursor]:
    """Yield an empty long table if the log has timed out. Reading it emits the pending rows."""
    saved, pivot = pending_samples.get(source.to_absolute().path), schema.pivot
    if pivot and saved and saved.samples and _has_timed_out(saved.last_read_time, pivot):
        columns = [pl.Series(name, [], pl.String) for name in pivot.names]
        table = create_column_table(str(source), columns, ReadOptions())
        yield Cursor(replace(table, start=Position(saved.row_count)))


def _has_timed_out(last_read_time: float, pivot: Pivot) -> bool:
    return time.time() - last_read_time > max(TIMEOUT_STEPS * pivot.step, _MIN_TIMEOUT_SECONDS)
