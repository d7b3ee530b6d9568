"""Read the blocks of a delimited table, and carry the header and totals from one to the next."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from anomcli.frozen import Frozen, replace
from anomcli.readers.columns.column_types import ColumnType, has_numeric_tail
from anomcli.readers.columns.numbers import NUMBER_PATTERN, BadCells, NumberFormat
from anomcli.readers.table import Batch, ColumnRequest, Header, Job
from anomcli.readers.text import footer
from anomcli.readers.text.batching import finalize_in_order
from anomcli.readers.text.block_parser import BlockParser
from anomcli.readers.text.header_matching import format_missing_columns
from anomcli.readers.text.layout import Layout
from anomcli.readers.text.lines import LineReader
from anomcli.readers.text.quotes import find_unclosed_record

_GetTypes = Callable[[], Sequence[ColumnType]]


class _ParsedBlock(Frozen):
    block: bytes
    start_header: Header  # the latest when parsing began; an earlier block can still change it
    batch: Batch
    end_header: Header
    totals: footer.Totals | None


class DelimitedReader:
    """One pass over the rows. `header` is the one that applies after the finalized batches."""

    def __init__(
        self, reader: LineReader, layout: Layout, number_format: NumberFormat, get_types: _GetTypes
    ) -> None:
        self._reader, self._layout, self._number_format = reader, layout, number_format
        self.header, self._get_types = layout.header, get_types
        self._missing_names = layout.missing_names  # until they are reported
        self._totals: footer.Totals | None = None

    def iter_jobs(self, request: ColumnRequest) -> Iterator[Job]:
        types = self._get_types()
        self._parser = BlockParser(self._layout, self.header, self._number_format, request, types)
        ignored = {i for i, column in enumerate(types) if column.kind == "text"} - {*request.units}
        self._text_indices = ignored if request.needs_all_columns else set()
        self._needs_totals = footer.needs_totals(self._reader, self._layout)
        return finalize_in_order(self._iter_parse_jobs(), self._finalize_block, self._reader)

    def _iter_parse_jobs(self) -> Iterator[Callable[[], _ParsedBlock | None]]:
        """Yield a job for each block, and one that returns None if a footer remains buffered."""
        reader, request, width = self._reader, self._parser.request, len(self._layout.columns)
        use_small_blocks = request.needs_all_cells or request.is_stateful  # to bound memory
        for block in reader.iter_blocks(width, use_small_blocks, self._find_block_end):
            yield partial(self._parse_block, block)
        if reader.buffer and not self._layout.is_growing:
            yield lambda: None

    def _find_block_end(self, block: bytes) -> int:
        """Return the offset after the last complete record that cannot be part of a footer."""
        if self._layout.is_growing:
            return find_unclosed_record(block, self._layout, is_streaming=True)
        if not self._reader.is_eof:
            block = block[: find_unclosed_record(block, self._layout, self._reader.is_live)]
        return footer.find_footer_start(block, self._layout)

    def _parse_block(self, block: bytes) -> _ParsedBlock:
        parser, header = self._parser, self.header
        if header != parser.header:
            parser = replace(parser, header=header)
        batch, end_header = parser.parse_block(block)
        totals = footer.Totals.from_values(batch.values) if self._needs_totals else None
        return _ParsedBlock(block, header, batch, end_header, totals)

    def _finalize_block(self, parsed: _ParsedBlock | None) -> Batch:
        if parsed is None:
            return self._parse_footer()
        if parsed.start_header != self.header:
            parsed = self._parse_block(parsed.block)
        batch, self.header = parsed.batch, parsed.end_header
        if parsed.totals:
            self._totals = self._totals + parsed.totals if self._totals else parsed.totals
        if self._missing_names and len(batch):
            names, self._missing_names = self._missing_names, ()
            # These are the last columns. A new header above the first row can have restored them.
            cells = batch.get_cells(np.zeros(1, np.intp)).row(0)[-len(names) :]
            if missing := [name for name, cell in zip(names, cells, strict=True) if cell is None]:
                message = f"{format_missing_columns(missing)} Rows are scored on the rest."
                batch = replace(batch, problems=[BadCells.from_row(0, message), *batch.problems])
        late = {i: warning for i in self._text_indices if (warning := _find_late_numbers(batch, i))}
        self._text_indices -= set(late)
        return replace(batch, warnings=[*batch.warnings, *late.values()]) if late else batch

    def _parse_values(self, line: bytes) -> footer.Floats:
        return self._parse_block(line).batch.values

    def _parse_footer(self) -> Batch:
        """Return the data rows among the lines that were buffered as a possible footer."""
        lines, self._reader.buffer = self._reader.buffer.splitlines(keepends=True), b""
        layout, totals = self._layout, self._totals
        kinds = [footer.classify_footer_line(x, layout, totals, self._parse_values) for x in lines]
        # Footer lines become blank lines, which preserves the line numbers.
        block = b"".join(b"\n" if kind else line for line, kind in zip(lines, kinds, strict=True))
        batch, counts = self._finalize_block(self._parse_block(block)), Counter(filter(None, kinds))
        other_counts = Counter(batch.skipped_counts) - Counter({"blank row": counts.total()})
        return replace(batch, skipped_counts=other_counts + counts)


def _find_late_numbers(batch: Batch, column_index: int) -> BadCells | None:
    """Return a warning if a text column becomes numeric, as a sensor's does after `warming`."""
    if not has_numeric_tail(cells := batch.get_column(column_index)):
        return None
    message = (
        "the column starts with words, so it is not modelled, but it has numbers from here on. "
        "If the words mean 'empty', pass them to --na."
    )
    row_index = cells.str.contains(f"^{NUMBER_PATTERN}$").arg_true()[0]
    return BadCells.from_row(row_index, message, column_index)
