"""Write files so that each is complete or untouched, and never one of the inputs."""

import fcntl
import glob
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from anomcli.errors import Error


@contextmanager
def open_atomic(path: Path, mode: int | None = None) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only if the block ends without an error.

    Its permission bits are `mode`; by default those of `path`, or the umask's for a new file.
    """
    # A device or a pipe cannot be replaced, and nor may the file behind `-o /dev/stdout >> log`.
    is_descriptor = str(path.absolute()).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    if is_descriptor or (path.exists() and not path.is_file()):
        with path.open("ab") as stream:
            yield stream
        return
    target = path.resolve()
    prefix = f".{target.name[:100]}."
    temporary_path = target.with_name(f"{prefix}{os.urandom(4).hex()}.tmp")
    _remove_stale_files(target.parent, f"{glob.escape(prefix)}{'[0-9a-f]' * 8}.tmp")
    try:
        previous = target.stat() if target.exists() else None
        if mode is None and previous:
            mode = stat.S_IMODE(previous.st_mode)
        with _create_locked_file(temporary_path, 0o666 if mode is None else 0o600) as stream:
            if previous:
                with suppress(PermissionError):
                    os.chown(temporary_path, previous.st_uid, previous.st_gid)
            if mode is not None:
                temporary_path.chmod(mode)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            temporary_path.replace(target)
    except OSError as error:
        if error.filename in (None, str(temporary_path)):
            raise Error(f"cannot write {path}: {error.strerror or error}.") from error
        raise
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def _create_locked_file(path: Path, mode: int) -> BinaryIO:
    """Create `path` with a lock, which marks it as in use until it is closed."""
    while True:
        stream = open(path, "xb", opener=partial(os.open, mode=mode))  # noqa: SIM115
        with suppress(OSError):  # Some file systems have no locks.
            fcntl.flock(stream, fcntl.LOCK_EX)
        if path.exists():  # Another process may have removed it before it was locked.
            return stream
        stream.close()


def _remove_stale_files(directory: Path, pattern: str) -> None:
    """Remove the temporary files matching `pattern` that are unlocked, as SIGKILL leaves them."""
    for path in filter(Path.is_file, directory.glob(pattern)):
        with suppress(OSError), path.open("rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()


def reject_overwrite(output: Path | int, inputs: Iterable[str | Path]) -> None:
    """Raise if `output`, a path or a descriptor, is one of the files that this run depends on."""
    for name in inputs:
        is_same = (
            isinstance(output, Path) and name != "-" and output.resolve() == Path(name).resolve()
        )
        with suppress(OSError):
            source = os.stat(sys.stdin.fileno() if name == "-" else name)  # noqa: PTH116
            is_same = os.path.samestat(source, os.stat(output))  # noqa: PTH116
            is_same &= os.path.isfile(output)  # noqa: PTH113
        if is_same:
            display_name = output if isinstance(output, Path) else name
            raise Error(f"{display_name} is also an input of this run. Write to another file.")
