"""Deliver records to the standard input of the `--exec` command."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import BinaryIO, cast

from anomcli.errors import Error
from anomcli.listener import Listener
from anomcli.scoring.records import Records, RecordWriter
from anomcli.scoring.scoring import Sink

_DEFAULT_TIMEOUT_SECONDS = 45  # less than the next run's timeout for the state lock
_RETRY_SECONDS = 10


@contextmanager
def open_command_sink(
    command: str,
    open_sink: Callable[[AbstractContextManager[BinaryIO]], Sink],
    is_live: bool,
    listener: Listener,
) -> Iterator[RecordWriter]:
    """Spool any records to a file, and run `command` on it at exit, or per batch if `is_live`.

    A failed delivery must not end a live input: it is retried, and is an error only at exit.
    """
    timeout, retry_time = _get_timeout(), 0.0
    pending_files: list[BinaryIO] = []
    write_spool: RecordWriter | None = None

    def deliver_pending() -> None:
        nonlocal write_spool
        spool_stack.close()
        write_spool = None
        while pending_files:
            _run_command(command, pending_files[0], timeout)
            pending_files.pop(0).close()

    def write_records(records: Records) -> None:
        nonlocal write_spool, retry_time
        if len(records.frame):
            if write_spool is None:
                pending_files.append(cast(BinaryIO, tempfile.TemporaryFile()))  # noqa: SIM115
                write_spool = spool_stack.enter_context(open_sink(nullcontext(pending_files[-1])))
            write_spool(records)
        if is_live and time.monotonic() >= retry_time:
            try:
                deliver_pending()
            except Error as error:
                listener.warning(str(error))
                retry_time = time.monotonic() + _RETRY_SECONDS

    with ExitStack() as spool_stack:
        try:
            yield write_records
        except BaseException:
            if is_live:  # A live input usually ends by a signal, and cannot be read again.
                with suppress(Error):
                    deliver_pending()
            raise
        deliver_pending()


def _run_command(command: str, stdin: BinaryIO, timeout: float) -> None:
    """Run `command` in a new process group, so that a timeout kills its children too."""
    stdin.flush()
    os.lseek(stdin.fileno(), 0, os.SEEK_SET)
    with subprocess.Popen(command, shell=True, stdin=stdin, process_group=0) as process:
        try:
            status = process.wait(timeout)
            failure = f"failed with status {status}" if status else None
        except subprocess.TimeoutExpired:
            failure = f"was stopped after {timeout:g} seconds (see ANOMCLI_EXEC_TIMEOUT)"
        finally:
            if process.returncode is None:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
    if failure:  # The message omits `command`, which may contain a secret webhook URL.
        raise Error(f"the --exec command {failure}, so its records are still to be delivered.")


def _get_timeout() -> float:
    value = os.environ.get("ANOMCLI_EXEC_TIMEOUT") or _DEFAULT_TIMEOUT_SECONDS
    with suppress(ValueError):
        if 0 < float(value) < 1e6:
            return float(value)
    raise Error(f"ANOMCLI_EXEC_TIMEOUT={value} is not a number of seconds between 0 and 1,000,000.")
