"""A view of a log file as it was when opened, unaffected by later appends and rotation."""

import hashlib
import io
import os
import shutil
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from anomcli.readers.formats.compression import open_decompressed
from anomcli.scoring.logs.checkpoint import HASHED_LINE_BYTES, Checkpoint, hash_line

_WINDOW_COUNT, _WINDOW_BYTES = 64, 4096
_BLOCK_BYTES = 1 << 20


class Snapshot(io.FileIO):
    """The decompressed content. Reads stop at its initial size, or once the file is truncated."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as raw:
            self.stat_result = os.fstat(raw.fileno())
            stream = open_decompressed(raw, str(path))
            super().__init__(os.dup(raw.fileno()) if stream is raw else _spool_stream(stream))
        self.size = self.stat_result.st_size if stream is raw else os.fstat(self.fileno()).st_size
        self.inode = self.stat_result.st_ino
        self._tail, self._terminator = self.read_before(self.size), b""

    def terminate_last_line(self, encoding: str) -> None:
        """Make reads end with a newline, which the writer of a rotated file will never add."""
        newline = "\n".encode(encoding).removeprefix("".encode(encoding))  # without a BOM
        self._terminator = b"" if self._tail.endswith(newline) else newline

    def readinto(self, buffer: Any) -> int:
        if self._terminator and self.tell() == self.size:
            buffer[: len(self._terminator)] = self._terminator
            return self.seek(len(self._terminator), os.SEEK_CUR) - self.size
        byte_count = super().readinto(memoryview(buffer)[: max(self.size - self.tell(), 0)])
        return byte_count if byte_count and self.is_intact() else 0

    def is_intact(self) -> bool:
        return self.read_before(self.size) == self._tail

    def read_before(self, end: int, byte_count: int = _WINDOW_BYTES) -> bytes:
        return os.pread(self.fileno(), min(byte_count, end), max(end - byte_count, 0))

    def compute_fingerprint(self, end: int) -> str:
        """Return the SHA-256 of evenly spaced windows of the first `end` bytes."""
        digest = hashlib.sha256(self.read_before(min(end, _WINDOW_BYTES)))
        for start, stop in pairwise(np.linspace(0, end, _WINDOW_COUNT + 1).astype(int).tolist()):
            digest.update(self.read_before(stop, min(stop - start, _WINDOW_BYTES)))
        return digest.hexdigest()

    def matches_checkpoint(self, checkpoint: Checkpoint) -> bool:
        """Return whether the file starts with the bytes that `checkpoint` fingerprinted."""
        if not (end := checkpoint.hashed_bytes or checkpoint.offset):
            return True
        return end <= self.size and self.compute_fingerprint(end) == checkpoint.fingerprint

    def contains_line(self, line_hash: str) -> bool:
        blocks = self.iter_blocks(self.size, overlap=2 * HASHED_LINE_BYTES)
        return any(line_hash in map(hash_line, block.splitlines()) for block in blocks)

    def iter_blocks(self, end: int, overlap: int = 0) -> Iterator[bytes]:
        for start in range(0, end, _BLOCK_BYTES):
            yield os.pread(self.fileno(), min(_BLOCK_BYTES + overlap, end - start), start)

    def is_copy_of(self, log: Snapshot) -> bool:
        """Return whether this is copytruncate's copy of `log`, which is not yet truncated."""
        if self.size == log.size and self.stat_result.st_mtime < log.stat_result.st_mtime:
            return False  # `log` was rewritten with the same content.
        return self.compute_fingerprint(self.size) == log.compute_fingerprint(self.size)


def _spool_stream(stream: io.BufferedReader) -> int:
    """Return the descriptor of a temporary copy, so that corruption shows before any scoring."""
    import tempfile

    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        return os.dup(copy.fileno())
