"""Convert the exceptions of third-party readers to user-facing errors."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from anomcli.errors import Error, format_list
from anomcli.readers.options import Source


@contextmanager
def wrap_read_errors(name: str, format_name: str) -> Iterator[None]:
    """Convert any exception to `Error`: binary readers raise all types, even for valid files."""
    try:
        yield
    except Error, MemoryError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        hint = "That is unsupported, unless the file is incomplete. Save it as CSV or Parquet."
        if isinstance(error, EOFError | zlib.error):
            hint = "It is corrupt or truncated: save it again."
        problem = f"cannot read {name} as {format_name} ({summarize_error(error)})."
        raise Error(f"{problem} {hint}") from error


def summarize_error(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:120]


def format_selection_hint(source: Source, table_names: list[str]) -> str:
    path = "-" if source.original_name else source.path
    return f"Write {path}:NAME with one of: {format_list(table_names, 40)}."
