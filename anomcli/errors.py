"""The exception for errors that users can correct, and formatting for its messages."""

import importlib
from collections.abc import Iterable
from types import ModuleType


class Error(Exception):
    """Its message is a line or two that name the location, the cause and the remedy."""


def format_list(names: Iterable[str], max_count: int = 12) -> str:
    """Join `names` for a message, truncated after `max_count`."""
    names = list(names)
    more = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + more


def quote_text(text: str, max_length: int = 40) -> str:
    """Quote `text` for a message, truncated after `max_length` characters."""
    return "'" + (text if len(text) <= max_length else text[:max_length] + "...") + "'"


def format_count(count: int, noun: str) -> str:
    """'1 row', '2,000 rows'."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a library that comes with one of the package's extras."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(
            f"{purpose} needs the '{extra}' extra ({error.name or module} is missing). "
            f"In anomcli's source directory, run: pip install '.[{extra}]'"
        ) from error
