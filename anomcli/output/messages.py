"""Print notes, errors and the progress bar to standard error."""

import os
import sys
import textwrap
import time
from typing import TYPE_CHECKING

from anomcli.listener import Listener
from anomcli.output.formatting import escape_control_characters

if TYPE_CHECKING:
    from rich.progress import Progress

_BAR_DELAY_SECONDS = 0.4


class Messages:
    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self.notes: list[str] = []  # printed after the summary
        self.has_problems = False
        self.listener = Listener(
            self.update_progress, self.notes.append, self.print_warning, self.print_error
        )
        self._is_terminal = sys.stderr.isatty()
        self._bar_start_time = time.monotonic() + _BAR_DELAY_SECONDS
        self._bar: Progress | None = None

    def __enter__(self) -> Messages:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear_progress()

    def print_info(self, *lines: str) -> None:
        for line in () if self.quiet else lines:
            self._write_line(line)

    def print_warning(self, line: str) -> None:
        self._write_line(f"anomcli: warning: {line}")

    def print_error(self, line: str) -> None:
        self.has_problems = True
        self._write_line(f"anomcli: {line}")

    def update_progress(self, task: str, fraction: float | None) -> None:
        if self.quiet or not self._is_terminal or time.monotonic() < self._bar_start_time:
            return
        if self._bar is None:
            self._bar = _start_bar()
        self._bar.update(self._bar.task_ids[0], description=escape_control_characters(task))
        self._bar.tasks[0].total = None if fraction is None else 1
        self._bar.update(self._bar.task_ids[0], completed=fraction or 0)

    def clear_progress(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar, self._bar_start_time = None, time.monotonic() + _BAR_DELAY_SECONDS

    def _write_line(self, line: str) -> None:
        self.clear_progress()
        line = escape_control_characters(line)
        if self._is_terminal:
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            line = textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False)
        sys.stderr.write(line + "\n")
        sys.stderr.flush()


def _start_bar() -> Progress:
    """Import Rich lazily, so that a short run does not pay for it."""
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("")
    bar.start()
    return bar
