"""Write records as one Rich table, sorted worst first or printed incrementally."""

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, BinaryIO

import polars as pl

from anomcli.errors import format_count
from anomcli.listener import Listener
from anomcli.output.formatting import (
    DisplayTable,
    format_density,
    format_log_density,
    format_severity,
)
from anomcli.output.terminal import Terminal, compute_table_width, measure_column_widths
from anomcli.scoring.records import CONTRIBUTION_PREFIX, RecordRanking, Records, RecordWriter

_CHUNK_ROWS = 500
_REASON_WIDTH = 30
_OPTIONAL_INCIDENT_COLUMNS = ("worst_row", "last_row", "first_row", "last_time")
_HINT = "For everything, add -o FILE.csv."
_FORMATTERS: dict[str, dict[str, Callable[[Any], str]]] = {  # by record column, then by header
    "severity": {"severity": format_severity},
    "log_density": {"p(x)": format_density, "ln p": format_log_density},
}


@contextmanager
def open_table_sink(
    target: AbstractContextManager[BinaryIO],
    is_ranked: bool,
    max_rows: int | None,
    listener: Listener,
    clear_progress: Callable[[], None],
) -> Iterator[RecordWriter]:
    """Print up to `max_rows` records: the worst at exit if `is_ranked`, else the first."""
    ranking, row_count = RecordRanking(max_rows), 0

    def write_records(records: Records) -> None:
        nonlocal row_count
        capacity = len(records.frame) if max_rows is None else max(max_rows - row_count, 0)
        row_count += len(records.frame)
        if is_ranked and len(records.frame):
            ranking.add_records(records)
        elif not is_ranked and capacity:
            clear_progress()
            table.print_records(records, capacity)

    with target as stream:
        text_stream = io.TextIOWrapper(stream, errors="replace", write_through=True)
        table = _StreamingTable(Terminal(text_stream))
        try:
            yield write_records
        finally:
            clear_progress()
            for records in ranking.iter_ranked():
                table.print_records(records, len(records.frame))
            text_stream.detach()
    if max_rows is not None and row_count > max_rows:
        order = "worst" if is_ranked else "first"
        listener.warning(f"Only the {order} {max_rows:,} of {row_count:,} are shown. {_HINT}")
    elif hidden_count := table.hidden_column_count:
        listener.note(f"{format_count(hidden_count, 'column')} did not fit the screen. {_HINT}")


class _StreamingTable:
    def __init__(self, terminal: Terminal) -> None:
        self.hidden_column_count = 0
        self._terminal = terminal
        self._column_indices: list[int] = []
        self._widths: list[int] = []

    def print_records(self, records: Records, max_rows: int) -> None:
        terminal, is_tty = self._terminal, self._terminal.is_terminal
        for frame in records.frame.head(max_rows).iter_slices(_CHUNK_ROWS):
            table = _format_frame(frame, records)
            self._column_indices = self._column_indices or self._choose_columns(table, records)
            table = _take_columns(table, self._column_indices)
            widths = terminal.fit_column_widths(table) if is_tty else measure_column_widths(table)
            is_first = not self._widths
            if not is_first:  # Align the columns with the previous chunk.
                widths = list(map(max, widths, self._widths))
                remaining_width = terminal.width - compute_table_width(widths[:-1]) - 2
                widths[-1] = max(remaining_width, _REASON_WIDTH // 2) if is_tty else widths[-1]
            with terminal.capture() as capture:
                terminal.print_table(table, widths, show_header=is_first)
            lines = [line.rstrip() for line in capture.get().splitlines()]
            if is_first and not is_tty:  # A full-width header rule would wrap in an email.
                lines[1] = lines[1][: len(lines[0])]
            print(*lines, sep="\n", file=terminal.file, flush=True)
            self._widths = widths

    def _choose_columns(self, table: DisplayTable, records: Records) -> list[int]:
        """Return the indices of the columns that fit, dropping the least informative first."""
        indices = {header: index for index, header in enumerate(table.headers)}
        visible, widths = list(range(len(table.headers))), measure_column_widths(table)
        widths[-1] = min(widths[-1], _REASON_WIDTH) if "flagged" in indices else _REASON_WIDTH
        if "flagged" in indices and records.get_column("flagged").all(ignore_nulls=False):
            visible.remove(indices["flagged"])
        score_indices = [indices[name] for name in ("ln p", "p(x)") if name in indices]
        data_indices = set(visible) - set(score_indices)
        empty_indices = [i for i in visible[:-1] if not any(row[i] for row in table.rows)]
        # Features are dropped early because the reason repeats their values.
        drop_order = [*([i] for i in score_indices), sorted(records.feature_indices)]
        if "flagged" in indices:
            drop_order += [empty_indices]
        elif "first_row" in indices:
            drop_order += [empty_indices, *([indices[name]] for name in _OPTIONAL_INCIDENT_COLUMNS)]
        else:  # Alerts keep their empty columns, which a later alert may fill.
            drop_order += [
                [indices["series_count"], indices["resolution"]]
            ]  # as the reason has both
            redundant = "time" if indices["time"] in empty_indices else "row"
            drop_order += [[indices[name]] for name in ("id", redundant, "kind", "severity")]
        drop_order += [[i] for i in range(min(score_indices, default=0) - 1, 2, -1)]
        contributions = {
            name: records.get_column(name) for name in _list_contribution_names(records)
        }
        by_maximum = sorted(contributions, key=lambda name: contributions[name].max() or 0)
        drop_order += [[indices[name]] for name in by_maximum[:-1]]
        for dropped in drop_order if self._terminal.is_terminal else ():
            if compute_table_width([widths[i] for i in visible]) > self._terminal.width:
                visible = [i for i in visible if i not in dropped]
        self.hidden_column_count = len(data_indices - set(visible))
        return visible


def _list_contribution_names(records: Records) -> list[str]:
    """An input column may have the same prefix, but it precedes `severity`."""
    trailing_names = records.names[records.names.index("severity") :]
    return [name for name in trailing_names if name.startswith(CONTRIBUTION_PREFIX)]


def _format_frame(frame: pl.DataFrame, records: Records) -> DisplayTable:
    """Format every cell of `frame`, a slice of `records`, and move the reason column last."""
    columns: list[tuple[str, str, list[str]]] = []
    formatters = _FORMATTERS | {n: {n: "{:.0%}".format} for n in _list_contribution_names(records)}
    for index, (name, cells) in enumerate(zip(records.names, frame, strict=True)):
        column_type = "n" if index in records.units or cells.dtype.is_numeric() else "t"
        for header, format_cell in formatters.get(name, {name: _format_cell}).items():
            texts = ["" if cell is None else format_cell(cell) for cell in cells]
            columns.append((header, "w" if name == "reason" else column_type, texts))
    headers, types, column_texts = zip(*sorted(columns, key=lambda c: c[1] == "w"), strict=True)
    rows = list(map(list, zip(*column_texts, strict=True)))
    return DisplayTable("", list(headers), "".join(types), rows)


def _take_columns(table: DisplayTable, indices: list[int]) -> DisplayTable:
    lines = (table.headers, table.column_types, *table.rows)
    headers, types, *rows = ([line[index] for index in indices] for line in lines)
    return DisplayTable("", headers, "".join(types), rows)


def _format_cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.0f}" if 1e6 <= abs(value) < 1e17 else f"{value:.7g}"
    return str(value)
