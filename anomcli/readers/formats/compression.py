"""Decompress gzip, bzip2, xz, Zstandard and zip streams, detected by their magic bytes."""

import importlib
import io
import re
from functools import partial
from typing import Any, cast

from anomcli.errors import Error, format_list
from anomcli.readers.formats.read_errors import wrap_read_errors

ZIP_MAGIC = b"PK\x03\x04"
_MODULES_BY_MAGIC = {
    rb"\x1f\x8b": "gzip",
    rb"BZh[1-9](1AY&SY|\x17rE8P)": "bz2",
    rb"\xfd7zXZ\0": "lzma",
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": "compression.zstd",
}
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "META-INF/manifest.xml"}


def open_decompressed(
    stream: io.BufferedReader, name: str, zip_member: str | None = None
) -> io.BufferedReader:
    """Return a decompressing reader, seekable if `stream` is; or `stream` if it is uncompressed."""
    if stream.peek(len(ZIP_MAGIC)).startswith(ZIP_MAGIC) and stream.seekable():
        with wrap_read_errors(name, "a zip archive"):
            stream = _open_zip_member(stream, name, zip_member)
    prefix = stream.peek(16)
    for magic, module_name in _MODULES_BY_MAGIC.items():
        if re.match(magic, prefix):
            decompressor = importlib.import_module(module_name).open(stream)
            return cast(io.BufferedReader, _ErrorWrappingReader(decompressor, name))
    return stream


def list_zip_members(stream: io.BufferedReader) -> list[str]:
    """Return the files in a zip archive, except hidden ones such as macOS's `._data.csv`."""
    from zipfile import ZipFile

    return [path for path in ZipFile(stream).namelist() if re.search(r"(^|/)[^./][^/]*$", path)]


def _open_zip_member(stream: io.BufferedReader, name: str, member: str | None) -> io.BufferedReader:
    """Open `member` or the only file. Return `stream` itself for a workbook or an .npz file."""
    from zipfile import ZipFile

    members = list_zip_members(stream)
    if _WORKBOOK_MEMBERS.intersection(members) or all(path.endswith(".npy") for path in members):
        stream.seek(0)
        return stream
    if len(members) > 1 and member not in members:
        hint = f"Write {name}:NAME with one of: {format_list(members)}."
        raise Error(f"{name} holds several files. {hint}")
    member = member if member in members else members[0]
    return cast(io.BufferedReader, _ErrorWrappingReader(ZipFile(stream).open(member), name))


class _ErrorWrappingReader(io.BufferedIOBase):
    """A proxy for `stream` that converts decompression failures to an `Error` with `name`."""

    def __init__(self, stream: Any, name: str) -> None:
        self._stream: io.BufferedReader = stream
        self._wrap_errors = partial(wrap_read_errors, name, "compressed data")

    def read(self, size: int | None = -1) -> bytes:
        with self._wrap_errors():
            return self._stream.read(size)

    def peek(self, size: int) -> bytes:
        with self._wrap_errors():
            return self._stream.peek(size)

    def seek(self, offset: int, whence: int = 0) -> int:
        with self._wrap_errors():
            return self._stream.seek(offset, whence)

    def readline(self, size: int | None = -1) -> bytes:
        with self._wrap_errors():
            return self._stream.readline(size)

    def tell(self) -> int:
        return self._stream.tell()
