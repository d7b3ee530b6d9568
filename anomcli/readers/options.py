"""Input sources, and the options for reading them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from anomcli.errors import Error, format_list, quote_text
from anomcli.frozen import Frozen, replace

WHITESPACE_DELIMITER = " "  # represents any run of spaces and tabs
ALIGNED_DELIMITER = "\x02"  # represents two or more spaces, so that a cell can contain one
_DELIMITER_ALIASES = {"tab": "\t", "\\t": "\t", "space": WHITESPACE_DELIMITER}


class ExpectedSchema(Frozen):
    """The schema of a model's training data, which readers use instead of inferring it."""

    names: tuple[str, ...]  # the training table's columns, in order; empty if it had no header
    units: Mapping[str, str]  # by name, for each column that the model parses as numbers
    decimal: str | None  # the decimal mark, if the training data had one


class ReadOptions(Frozen):
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    na: tuple[str, ...] = ()
    encoding: str = "utf-8"
    time_format: str | None = None
    is_live: bool = False  # emit a pipe's rows as they arrive, without waiting for a full block
    is_growing: bool = False  # the file is being appended to, so its last line can be incomplete
    expected_schema: ExpectedSchema | None = None

    @property
    def expected_names(self) -> tuple[str, ...]:
        return self.expected_schema.names if self.expected_schema else ()


# The fields of `ReadOptions` that users set.
READ_OPTION_NAMES = ("delimiter", "decimal", "header", "skip_rows", "na", "encoding", "time_format")


def validate_read_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `keywords` that are set, normalized as arguments of `ReadOptions`."""
    if unknown := [name for name in keywords if name not in READ_OPTION_NAMES]:
        raise TypeError(f"unexpected keyword argument '{unknown[0]}'")
    options = {name: value for name, value in keywords.items() if value is not None and value != ()}
    if (na := options.get("na")) is not None:
        options["na"] = tuple(map(str, na if isinstance(na, list | tuple) else [na]))
    if (char := options.get("delimiter")) is not None:
        char = options["delimiter"] = _DELIMITER_ALIASES.get(char, char)
        if len(char) != 1 or not char.isascii() or char in '"\r\n\0':
            raise Error(f"--delimiter {quote_text(char)} is not one character, `tab` or `space`.")
    if (decimal := options.get("decimal", ".")) not in (".", ","):
        raise Error(f"--decimal must be `.` or `,`, not {decimal!r}.")
    if (skip_rows := options.get("skip_rows", 0)) < 0:
        raise Error(f"--skip-rows must be at least 0, not {skip_rows}.")
    try:
        "".encode(encoding := options.get("encoding", "utf-8"))
    except (LookupError, ValueError) as error:
        message = f"--encoding {quote_text(encoding)} is not a text encoding, such as cp1252."
        raise Error(message) from error
    return options


class JoinedData(Frozen):
    """The rows of several inputs in one data frame."""

    frame: object
    sources: tuple[Source, ...]
    locate_row: Callable[[int], str]  # returns the file and line of a row index


class Source(Frozen):
    """A DATA argument: a path or `-`, and optionally the name of a variable or sheet in it."""

    path: str
    variable: str | None = None
    data: object = None  # an array or data frame to read instead of standard input
    original_name: str | None = None  # the name of the pipe that was spooled to `path`
    file_key: str | None = None  # the series key for `--by file`, if it depends on other inputs

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> object:
        return self.path, self.variable, id(self.data)

    @classmethod
    def from_argument(cls, text: str) -> Source:
        path, _, variable = text.rpartition(":")
        if path and variable and not Path(text).exists() and (path == "-" or Path(path).exists()):
            return cls(path, variable)
        return cls(text)

    @property
    def is_file(self) -> bool:
        """Whether the source is a regular file, not a pipe."""
        is_stream = self.path == "-" or self.path.startswith(("/dev/fd/", "/dev/stdin"))
        return not is_stream and Path(self.path).is_file()

    @property
    def can_be_reread(self) -> bool:
        return self.is_file or self.data is not None

    @property
    def parts(self) -> tuple[Source, ...]:
        """The inputs that were joined into this one, or only this source."""
        return self.data.sources if isinstance(self.data, JoinedData) else (self,)

    @property
    def container(self) -> Source:
        """The source of the enclosing file, without `variable`."""
        return replace(self, variable=None)

    def to_absolute(self) -> Source:
        """Return the source with an absolute path, or with `-` if it was a pipe."""
        is_persistent = self.is_file and not self.original_name
        return Source(str(Path(self.path).absolute()) if is_persistent else "-", self.variable)

    def shorten_name(self, name: str) -> str:
        """Return the `name` of a table from this source without its directory."""
        if isinstance(self.data, JoinedData):
            return format_list((part.shorten_name(str(part)) for part in self.parts), 3)
        return name.replace(self.path, Path(self.path).name, 1)

    def __str__(self) -> str:
        if isinstance(self.data, JoinedData):
            return format_list(map(str, self.parts), 3)
        if self.data is not None:
            return "the data"
        name = self.original_name or ("standard input" if self.path == "-" else self.path)
        return f"{name}:{self.variable}" if self.variable else name
