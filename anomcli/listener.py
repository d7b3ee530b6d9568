"""Callbacks through which the library reports progress and messages."""

from collections.abc import Callable

from anomcli.errors import Error
from anomcli.frozen import Frozen

Progress = Callable[[str, float | None], None]
"""Receives the name of the task, and the completed fraction if that is known."""


def ignore_progress(task: str, done: float | None) -> None:
    """The progress callback of a caller that shows none."""


def _ignore_message(_line: str) -> None:
    pass


def raise_error(message: str) -> None:
    raise Error(message)


class Listener(Frozen):
    """Callbacks for each kind of message. By default a problem raises, and others are ignored."""

    progress: Progress = ignore_progress
    note: Callable[[str], None] = _ignore_message  # for the summary
    warning: Callable[[str], None] = _ignore_message  # rows or columns were not scored
    problem: Callable[[str], None] = raise_error  # rows could not be read, or may be lost
    unreadable_input: Callable[[str], None] = (
        _ignore_message  # its name, after the problem that says why
    )


NULL_LISTENER = Listener(problem=_ignore_message)
"""For a pass over input whose messages another pass reports."""
