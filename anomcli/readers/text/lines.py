"""Read a file or a live pipe as blocks of complete UTF-8 lines."""

import codecs
import io
import os
import re
import select
import time
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from anomcli.errors import Error
from anomcli.limits import MAX_LINE_BYTES
from anomcli.readers.options import ReadOptions

BLOCK_BYTES = 6 << 20
_MAX_BLOCK_CELLS = 6 << 20
_HEAD_BYTES = 256 << 10
_HEAD_LINES = 40
_CPU_CACHE_BYTES = 512 << 10
_LIVE_TIMEOUT_SECONDS = 0.2

LINE_TOO_LONG_MESSAGE = (
    f"a row is longer than the limit of {MAX_LINE_BYTES >> 20} MB. "
    "Is a quote left open, or is this not a text table?"
)
LONG_LINE_PLACEHOLDER = "(too-long)"  # replaces the line in a log, or every run would stop at it


class LineTooLongError(Exception):
    pass


class LineReader:
    def __init__(self, stream: io.BufferedIOBase, name: str, options: ReadOptions) -> None:
        self._stream, self.name, self.options = stream, name, options
        self._decoder = None
        if codecs.lookup(options.encoding).name not in ("utf-8", "utf-8-sig"):
            errors = "replace" if options.is_growing else "strict"
            self._decoder = codecs.getincrementaldecoder(options.encoding)(errors)
        has_descriptor = isinstance(stream, io.BufferedReader)
        self.is_file = has_descriptor and stream.seekable()
        self.is_live = options.is_live and has_descriptor and not stream.seekable()
        self.buffer = b""  # read but not yet consumed, as UTF-8
        self.bytes_read = 0
        self.start_offset: int | None = None  # of the text in the stream; set by `peek_head`
        self.is_eof = False

    @property
    def offset(self) -> int:
        """The number of consumed bytes of the stream, in its original encoding."""
        if self._decoder is None:
            return self.bytes_read - len(self.buffer)
        encoding = self.options.encoding
        buffered = len(self.buffer.decode().encode(encoding, "replace")) - len("".encode(encoding))
        return self.bytes_read - buffered - len(self._decoder.getstate()[0])

    def seek(self, offset: int) -> None:
        self.bytes_read = self._stream.seek(offset)
        self.buffer, self.is_eof = b"", False
        if self._decoder:
            self._decoder.setstate((b"", self._decoder.getstate()[1]))

    def peek_tail(self, size: int) -> bytes | None:
        """Return the last `size` bytes of an uncompressed UTF-8 file, or None for other input."""
        if not self.is_file or self._decoder:
            return None
        descriptor = self._stream.fileno()
        return os.pread(descriptor, size, max(os.fstat(descriptor).st_size - size, 0))

    def peek_head(self, is_sufficient: Callable[[bytes], bool]) -> bytes:
        """Return the first lines. A live pipe is read only until they satisfy `is_sufficient`."""
        if self.start_offset is None:
            self.start_offset = self.bytes_read
        while not self.is_eof and len(self.buffer) <= MAX_LINE_BYTES:
            self.buffer += self._read_chunk(max(_HEAD_BYTES, len(self.buffer)))
            head = self.buffer[: find_last_line_end(self.buffer)]
            line_count = max(count_character(head, "\n"), count_character(head, "\r"))
            is_full = line_count >= _HEAD_LINES + self.options.skip_rows
            if is_full or (self.is_live and is_sufficient(head)):
                break
        self.buffer = self.buffer.removeprefix(codecs.BOM_UTF8)
        if _has_long_line(self.buffer):
            if not self.options.is_growing:
                raise Error(f"{self.name}, line 1: {LINE_TOO_LONG_MESSAGE}")
            self._replace_long_line()
            return self.peek_head(is_sufficient)
        return self.buffer if self._is_complete else self.buffer[: find_last_line_end(self.buffer)]

    def iter_blocks(
        self, column_count: int, use_small_blocks: bool, find_end: Callable[[bytes], int] = len
    ) -> Iterator[bytes]:
        """Yield blocks of complete lines. Lines after the offset `find_end` stay in `buffer`."""
        size = BLOCK_BYTES * 2 // 3 if use_small_blocks else BLOCK_BYTES
        while True:
            if self._is_complete and self.buffer and not self.buffer.endswith(b"\n"):
                self.buffer += b"\n"
            data = self.buffer
            end = find_end(data[: find_last_line_end(data)])
            self.buffer = data[end:]
            yield from _split_large_block(data[:end], column_count)
            del data
            if self.is_eof:
                return
            is_buffer_full = len(self.buffer) > MAX_LINE_BYTES
            self.buffer += self._read_chunk(size)
            if is_buffer_full or _has_long_line(self.buffer):
                if not self.options.is_growing:
                    raise LineTooLongError
                self._replace_long_line()

    @property
    def _is_complete(self) -> bool:
        return self.is_eof and not self.options.is_growing

    def _replace_long_line(self) -> None:
        while b"\n" not in self.buffer and not self.is_eof:
            self.buffer = self._read_chunk(BLOCK_BYTES)
        self.buffer = f"{LONG_LINE_PLACEHOLDER}\n".encode() + self.buffer.partition(b"\n")[2]

    def _read_chunk(self, size: int) -> bytes:
        if self.is_file:  # Reading up to a newline avoids a copy of the block.
            lookahead = os.pread(self._stream.fileno(), 1 << 14, self._stream.tell() + size)
            size += lookahead.find(b"\n") + 1
        data = self._read_available(size) if self.is_live else self._stream.read(size)
        self.bytes_read += len(data)
        self.is_eof = not data
        try:
            return self._decoder.decode(data, self._is_complete).encode() if self._decoder else data
        except UnicodeError as error:
            message = f"{self.name} is not {self.options.encoding} text. Check --encoding."
            raise Error(message) from error

    def _read_available(self, size: int) -> bytes:
        """Block until data arrives, then read up to `size` bytes until the timeout."""
        chunks = [self._stream.read1(size)]
        deadline = time.monotonic() + _LIVE_TIMEOUT_SECONDS
        while chunks[-1] and (size := size - len(chunks[-1])) > 0:
            timeout = deadline - time.monotonic()
            if timeout <= 0 or not select.select([self._stream], [], [], timeout)[0]:
                break
            chunks.append(self._stream.read1(min(size, 1 << 20)))
        return b"".join(chunks)


def strip_escape_codes(data: bytes) -> bytes:
    """Remove the ANSI control sequences that set colours, move the cursor or clear a terminal."""
    return re.sub(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\(B)", b"", data) if b"\x1b" in data else data


def find_last_line_end(data: bytes) -> int:
    """Return the offset after the last complete line. A final CR is ignored: LF can follow."""
    newline = data.rfind(b"\n")
    return max(newline, data.rfind(b"\r", newline + 1, -1)) + 1


def _split_large_block(block: bytes, column_count: int) -> Iterator[bytes]:
    """Yield `block` in parts if it has so many short lines that parsing would exhaust memory."""
    line_count = 251 * block[::251].count(b"\n")  # A cheap estimate is sufficient.
    middle = block.find(b"\n", len(block) // 2) + 1
    is_large = line_count * (column_count + 8) > _MAX_BLOCK_CELLS and line_count > 2000
    if is_large and 0 < middle < len(block) and block.count(b'"', 0, middle) % 2 == 0:
        yield from _split_large_block(block[:middle], column_count)
        yield from _split_large_block(block[middle:], column_count)
    elif block:
        yield block


def _has_long_line(data: bytes) -> bool:
    return len(data) > MAX_LINE_BYTES and not find_last_line_end(data[: MAX_LINE_BYTES + 2])


def count_character(block: bytes, character: str) -> int:
    """Count like `bytes.count`, but faster and without holding the GIL."""
    return sum(int(np.count_nonzero(mask)) for mask in _iter_masks(block, character))


def take_lines(block: bytes, line_indices: NDArray[np.intp]) -> bytes:
    """Return the selected lines, located by rank in a newline bitmap of 64-bit words."""
    bitmap = b"".join(np.packbits(mask).tobytes() for mask in _iter_masks(block, "\n"))
    words = np.frombuffer(bitmap + bytes(-len(bitmap) % 8), np.uint64)
    cumulative_counts = np.cumsum(np.bitwise_count(words), dtype=np.intp)
    word_indices = np.searchsorted(cumulative_counts, line_indices, side="right")
    ranks = line_indices - cumulative_counts[word_indices] + np.bitwise_count(words[word_indices])
    bits = np.unpackbits(words[word_indices].view(np.uint8)).reshape(-1, 64)
    ends = 64 * word_indices + (bits.cumsum(axis=1) > ranks[:, None]).argmax(axis=1)
    return b"".join([block[block.rfind(b"\n", 0, end) + 1 : end + 1] for end in ends.tolist()])


def _iter_masks(block: bytes, character: str) -> Iterator[NDArray[np.bool_]]:
    data = np.frombuffer(block, np.uint8)
    for start in range(0, len(data), _CPU_CACHE_BYTES):
        yield data[start : start + _CPU_CACHE_BYTES] == ord(character)
