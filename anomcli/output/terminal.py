"""Print display blocks with Rich, without truncating numbers or interpreting markup."""

from collections.abc import Iterable
from typing import NoReturn, TextIO

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from anomcli.output.formatting import DisplayBlock, DisplayTable, escape_control_characters

_COLUMN_GAP = 2
_MIN_WIDTHS = (("w", 28), ("t", 12))  # by column type, in the order of shrinking


class Terminal(Console):
    def __init__(self, stream: TextIO) -> None:
        super().__init__(file=stream, markup=False, emoji=False, highlight=False)

    def on_broken_pipe(self) -> NoReturn:
        raise BrokenPipeError  # Rich would exit with status 1.

    def print_blocks(self, blocks: Iterable[DisplayBlock]) -> None:
        for block in blocks:
            if isinstance(block, str):
                self._print_paragraph(block)
            else:
                self._print_paragraph(block.title, "bold")
                self.print_table(block, self.fit_column_widths(block))
                self._print_paragraph(block.caption, "dim")
            self.line()

    def fit_column_widths(self, table: DisplayTable) -> list[int]:
        """Return widths shrunk toward the screen width. "t" columns shrink only on a terminal."""
        widths = measure_column_widths(table)
        for column_type, min_width in _MIN_WIDTHS[: 1 + self.is_terminal]:
            indices = [i for i, code in enumerate(table.column_types) if code == column_type]
            while indices and compute_table_width(widths) > self.width:
                widest = max(indices, key=widths.__getitem__)
                if widths[widest] <= min_width:
                    break
                widths[widest] = max(min(widths[widest] - 1, self.width), min_width)
        return widths

    def print_table(self, table: DisplayTable, widths: list[int], show_header: bool = True) -> None:
        grid = Table(
            box=box.SIMPLE_HEAD if show_header else box.SIMPLE,
            show_header=show_header,
            show_edge=False,
            header_style="bold cyan",
            padding=(0, 0, 0, _COLUMN_GAP - 1),
            width=compute_table_width(widths),
        )
        for name, column_type, width in zip(table.headers, table.column_types, widths, strict=True):
            justify = "right" if column_type == "n" else "left"
            grid.add_column(_to_text(name), justify=justify, width=width, overflow="fold")  # type: ignore[arg-type]
        for index, row in enumerate(table.rows):
            style = "bold green" if index == table.highlighted_row else None
            grid.add_row(*map(_to_text, row), style=style)
        screen_size = self.size  # With TERM=dumb, Rich ignores a width that has no height.
        self.size = max(screen_size.width, compute_table_width(widths)), screen_size.height
        self.print(grid)
        self.size = screen_size

    def _print_paragraph(self, text: str, style: str = "") -> None:
        for line in _to_text(text, style).wrap(self, self.width, overflow="fold") if text else ():
            line.rstrip()
            self.print(line)


def measure_column_widths(table: DisplayTable) -> list[int]:
    columns = zip(table.headers, *table.rows, strict=True)
    return [max(1, *map(cell_len, map(escape_control_characters, cells))) for cells in columns]


def compute_table_width(widths: list[int]) -> int:
    return sum(widths) + _COLUMN_GAP * len(widths) - 1


def _to_text(text: str, style: str = "") -> Text:
    return Text(escape_control_characters(text), style)
