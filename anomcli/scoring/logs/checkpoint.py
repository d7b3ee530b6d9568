"""The position that a run reached in a log. docs/logs.md describes the stored keys."""

import hashlib
from typing import Annotated

from msgspec import Meta, Struct, field

from anomcli.readers.table import Header

MAX_WATCHED_FILES = 8  # the newest rotated files, which are checked for appended rows
HASHED_LINE_BYTES = 200  # the length of the line suffix that `hash_line` covers
_PADDING = b" \t\r\n\0"  # NUL is half of a UTF-16 line ending.

Count = Annotated[int, Meta(ge=0, le=1 << 60)]


class Checkpoint(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Identifies a file under any name, and the position at which to resume it."""

    offset: Count  # in bytes
    row_count: Count = field(name="rows")
    line_count: Count = field(name="lines")
    fingerprint: str  # of the first `hashed_bytes` bytes, or `offset` bytes if that is 0
    inode: int
    mtime: float = field(name="modified")
    column_names: tuple[str, ...] = field(name="names")  # a truncated log may get no new header
    delimiter: str | None = None
    hashed_bytes: Count = field(default=0, name="hashed")
    last_line_hash: str = ""  # identifies an export that overlaps the rows already scored
    path: str = ""  # of a rotated file
    size: int | None = None  # in bytes, if the file has nothing left to score
    rotated_checkpoints: tuple[Checkpoint, ...] = field(default=(), name="rotated")

    @property
    def has_unique_fingerprint(self) -> bool:
        """False if the fingerprint covers only a header, which other files share."""
        return bool(self.row_count or self.hashed_bytes)

    @property
    def header(self) -> Header | None:
        has_header = self.column_names or self.delimiter
        return Header(self.column_names, self.delimiter) if has_header else None


def hash_line(line: bytes) -> str:
    """Return the SHA-256 of the end of `line`, without padding, or "" for a blank line."""
    content = line.strip(_PADDING)[-HASHED_LINE_BYTES:]
    return hashlib.sha256(content).hexdigest() if content else ""


def hash_last_line(text: bytes) -> str:
    """Return the hash of the last non-blank line of `text`, or "" if there is none."""
    return next(filter(None, map(hash_line, reversed(text.splitlines()))), "")
