"""Open any input as a table. The format is detected from magic bytes, not the file suffix."""

import io
import os
import re
import shutil
import stat
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from anomcli.errors import Error
from anomcli.frozen import replace
from anomcli.readers.columns.pairs import add_pair_columns, remove_pair_columns
from anomcli.readers.formats.compression import ZIP_MAGIC, list_zip_members, open_decompressed
from anomcli.readers.formats.convention import TRAINING_VARIABLES
from anomcli.readers.formats.documents import has_document_prefix, read_document
from anomcli.readers.formats.read_errors import wrap_read_errors
from anomcli.readers.options import JoinedData, ReadOptions, Source
from anomcli.readers.table import Table
from anomcli.readers.text.delimited import open_delimited
from anomcli.readers.text.jsonl import JSON_LINES, open_records
from anomcli.readers.text.lines import LineReader, strip_escape_codes

_PEEK_BYTES = 1 << 16
_MAGIC_PATTERNS = {
    "MATLAB": rb"MATLAB [57]\.\d MAT-file|(?s:.{124})(\0[\1\2]IM|[\1\2]\0MI)"
    # v4 starts with five small integers, in either byte order, and a name.
    rb"|(?s:[\0-\x34]\0{3}.{8}[\0\1]\0{3}[^\0]\0{3}|\0\0[\3\4].{9}\0{3}[\0\1]\0{3}[^\0])\w",
    "Octave text": rb"(# Created by Octave.*\n)?# name: .*\n# type: |# Created by Octave",
    "R data": rb"RD[XAB][23]\n|X\n\0\0\0[\2\3]|A\n[23]\n\d{6}\n\d{6}\n",
    ".npy": rb"\x93NUMPY",
    ".npz": ZIP_MAGIC + rb"(?s:.{26})[^\0]*?\.npy",
    "a workbook": ZIP_MAGIC + rb"|\xd0\xcf\x11\xe0",
    "ARFF": rb"(\xef\xbb\xbf)?(\s*%.*\n)*+\s*(?i:@relation)\s",
    "Arrow": rb"ARROW1\0\0",
    "an Arrow stream": rb"\xff{4}(?s:..)\0\0",
    "Parquet": rb"PAR1[\0-\x08\x0e-\x1f]",
}
# The first object may follow a line that log rotation has truncated.
_JSONL_PATTERN = rb'(\xef\xbb\xbf)?\s*((#|//|```).*\n\s*)?\{\s*"|(.*\n){1,3}\{\s*".*\}\r?\n'
_ARRAY_LINES_PATTERN = rb"(\xef\xbb\xbf)?\s*\[\s*\{[^[\n]*\}\s*\]\s*\n\s*\[\s*\{"


@contextmanager
def open_table(
    source: Source, options: ReadOptions, variable_names: tuple[str, ...] = TRAINING_VARIABLES
) -> Iterator[Table]:
    """Open `source`. `variable_names` are the default variables or sheets if it names none."""
    with _open_source(source, remove_pair_columns(options), variable_names) as table:
        yield add_pair_columns(table, options)


@contextmanager
def _open_source(
    source: Source, options: ReadOptions, variable_names: tuple[str, ...]
) -> Iterator[Table]:
    if source.data is not None:
        from anomcli.readers.formats.frames import open_object

        if isinstance(source.data, JoinedData):
            table = open_object(source.data.frame, str(source), options)
            yield replace(table, locate_row=source.data.locate_row)
        else:
            yield open_object(source.data, str(source), options)
        return
    with ExitStack() as stack:
        raw = open_bytes(source, stack)
        is_zip = raw.peek(len(ZIP_MAGIC)).startswith(ZIP_MAGIC)
        if is_zip and not raw.seekable():
            raw = open_bytes(Source(str(_spool_stream(raw, stack))), stack)
        stream = open_decompressed(raw, str(source.container), source.variable)
        status = os.fstat(raw.fileno())
        is_plain_file = stream is raw and stat.S_ISREG(status.st_mode)
        if format := _detect_format(stream):
            is_on_disk = is_plain_file and source.is_file
            path = Path(source.path) if is_on_disk else _spool_stream(stream, stack)
            with wrap_read_errors(str(source), format), warnings.catch_warnings(action="ignore"):
                table = _open_binary(format, path, source, options, variable_names)
        elif re.match(_ARRAY_LINES_PATTERN, _peek_start(stream)):
            hint = "`jq -c '.[]'` converts it to JSON Lines."
            raise Error(f"{source} has an array of records on each line. {hint}")
        else:
            is_document = not options.is_growing and has_document_prefix(stream, options)
            document = read_document(stream, source, options) if is_document else b""
            if isinstance(document, Table):
                table = document
            elif source.variable and not (is_zip and source.variable in list_zip_members(raw)):
                raise Error(f"{source.container} is text, with no variable {source.variable}.")
            else:
                table = open_text(stream, source, options, document)
                table = replace(table, size=status.st_size if is_plain_file else None)
        yield table


def open_text(
    stream: io.BufferedReader, source: Source, options: ReadOptions, prefix: bytes = b""
) -> Table:
    """Open a stream of text lines. `prefix` holds any JSON that was already read from it."""
    name = str(source)
    reader = LineReader(stream, name, options)
    reader.buffer = prefix.decode(options.encoding, "replace").encode()
    reader.bytes_read = len(prefix) or _skip_leading_nuls(stream)
    start = b"" if prefix or options.is_growing else strip_escape_codes(_peek_start(stream))
    if prefix or re.match(_JSONL_PATTERN, start):
        return open_records(reader, name, options, JSON_LINES)
    return open_delimited(reader, name, options)


def is_plain_text(path: Path) -> bool:
    """Return whether `path` is uncompressed, line-oriented text, which can be appended to."""
    with ExitStack() as stack:
        raw = open_bytes(Source(str(path)), stack)
        is_other_format = _detect_format(raw) or has_document_prefix(raw, ReadOptions())
        return not is_other_format and open_decompressed(raw, str(path)) is raw


def _peek_start(stream: io.BufferedReader) -> bytes:
    return stream.peek(_PEEK_BYTES)[:_PEEK_BYTES]


def _detect_format(stream: io.BufferedReader) -> str | None:
    start = _peek_start(stream)
    return next((name for name, magic in _MAGIC_PATTERNS.items() if re.match(magic, start)), None)


def _skip_leading_nuls(stream: io.BufferedReader) -> int:
    """Skip and count the NULs at the start of a log that was truncated while open for writing."""
    nul_count = 0
    if stream.peek(4).startswith(bytes(4)):
        while (start := stream.peek(_PEEK_BYTES)).startswith(b"\0"):
            nul_count += len(stream.read(len(start) - len(start.lstrip(b"\0"))))
    return nul_count


def open_bytes(source: Source, stack: ExitStack) -> io.BufferedReader:
    """Return the raw bytes of `source` as a stream, which `stack` closes."""
    try:
        if source.path == "-":
            return io.BufferedReader(io.FileIO(sys.stdin.fileno(), closefd=False), _PEEK_BYTES)
        stream: io.BufferedReader = io.BufferedReader(io.FileIO(source.path), _PEEK_BYTES)
    except OSError as error:
        raise Error(f"cannot read {source}: {error.strerror}.") from error
    # Closing the buffer would block on a thread that is still reading from an idle pipe.
    stack.callback(stream.raw.close)
    return stream


def _spool_stream(stream: io.BufferedReader, stack: ExitStack) -> Path:
    """Copy `stream` to a temporary file, because binary formats need random access."""
    import tempfile

    file = stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, file)
    file.flush()
    return Path(file.name)


def _open_binary(
    format: str, path: Path, source: Source, options: ReadOptions, variable_names: tuple[str, ...]
) -> Table:
    from anomcli.readers.formats import arff, columnar, excel, matlab, npy, octave, r, variables

    name = str(source.container)
    if format in ("Parquet", "Arrow", "an Arrow stream"):
        if source.variable:
            raise Error(f"{name} is one table, with no variable {source.variable}.")
        return columnar.open_columnar(format, path, name, options)
    if format == "a workbook":
        sheet, text = excel.convert_sheet_to_csv(path, source, variable_names)
        name = str(replace(source, variable=sheet))
        options = replace(options, delimiter=",", encoding="utf-8", is_growing=False)
        table = open_delimited(LineReader(io.BytesIO(text), name, options), name, options)
        return replace(table, reader=None)
    loaders = {
        "MATLAB": matlab.load_matlab,
        "Octave text": octave.load_octave,
        "R data": r.load_r,
        "ARFF": arff.load_arff,
        ".npy": npy.load_npy,
        ".npz": npy.load_npz,
    }
    return variables.select_table(loaders[format](path), source, options, variable_names)
