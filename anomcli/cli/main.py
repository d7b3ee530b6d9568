"""The entry point: process setup, and the mapping of exceptions to exit statuses."""

import ctypes
import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

import click

from anomcli import __version__
from anomcli.cli.fit import fit
from anomcli.cli.options import ExitStatus
from anomcli.cli.report import report
from anomcli.cli.score import score
from anomcli.cli.tune import tune
from anomcli.errors import Error
from anomcli.limits import BLAS_THREADS
from anomcli.output.messages import Messages

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_POLARS_SETTINGS = {
    # The default prefetches hundreds of megabytes of Parquet, with no gain in speed.
    "POLARS_ROW_GROUP_PREFETCH_SIZE": "1",
    # The default panics on a column whose zone is an offset, such as +05:30.
    "POLARS_IGNORE_TIMEZONE_PARSE_ERROR": "1",
}


class _OrderedGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_OrderedGroup,
    commands=[fit, tune, score, report],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="anomcli", message="%(prog)s %(version)s")
def anomcli() -> None:
    """Find anomalous rows in tables of measurements.

    \b
    Examples:
      anomcli fit normal.csv        learn what normal rows look like
      anomcli tune labelled.csv     choose the threshold from labels, if you have any
      anomcli score new.csv         list the anomalous rows, with reasons
      anomcli report --html r.html  look at the data, the model and the anomalies
    """


class _SignalInterrupt(BaseException):
    """Raised on a signal, so that unwinding removes partly written files."""


def main() -> NoReturn:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # Closed, as by `2>&-`.
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
    # Blocks are processed in parallel, so BLAS threads would oversubscribe the cores.
    os.environ.update(dict.fromkeys(BLAS_THREADS, "1"))
    for name, value in _POLARS_SETTINGS.items():
        os.environ.setdefault(name, value)
    if not os.environ.get("COLUMNS", "1").strip("0"):  # As some terminals and CI runners set it.
        del os.environ["COLUMNS"]
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    # Importing NumPy and Polars would trigger many collections that free nothing.
    gc.set_threshold(200_000)
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, _raise_interrupt)
    libc = ctypes.CDLL(None)
    # glibc would return each block's memory to the kernel, then page-fault it in again.
    for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD) if hasattr(libc, "mallopt") else ():
        libc.mallopt(setting, 32 << 20)
    handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(_handle_crash)
    for signal_number in (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT):
        libc.signal(signal_number, handler)
    try:
        status = run_command(sys.argv[1:])
    except _SignalInterrupt as interrupt:
        status = 128 + interrupt.args[0]
    # A normal exit would wait for a thread that is blocked on an idle pipe.
    os._exit(status)


def _raise_interrupt(signal_number: int, _frame: object) -> NoReturn:
    raise _SignalInterrupt(signal_number)


def _handle_crash(_signal_number: int) -> None:
    """Report a native crash in SciPy or Polars, where Python's signal handlers would not run."""
    os.write(2, b"anomcli: a reader crashed. Is an input damaged, or too large for memory?\n")
    os._exit(ExitStatus.FAILED)


def run_command(arguments: list[str]) -> int:
    """Return the exit status. Click's `main` is bypassed, as it maps several errors to 1."""
    try:
        try:
            with anomcli.make_context("anomcli", arguments) as context:
                status = anomcli.invoke(context) or ExitStatus.SUCCESS
        except click.exceptions.Exit as early_exit:
            status = early_exit.exit_code
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except _SignalInterrupt:
        raise
    except BaseException as error:  # A panic in Polars is not an Exception.
        with suppress(OSError):
            _print_exception(error)
        return ExitStatus.FAILED


def _print_exception(error: BaseException) -> None:
    if os.environ.get("ANOMCLI_DEBUG") == "1":
        sys.excepthook(type(error), error, error.__traceback__)
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        error.show()
        return
    if isinstance(error, click.UsageError):
        command = error.ctx.command_path if error.ctx else "anomcli"
        message = f"{error.format_message()} See `{command} --help`."
    elif isinstance(error, Error):
        message = str(error)
    elif isinstance(error, MemoryError):
        message = "there is not enough memory for this input."
    elif isinstance(error, OSError) and error.strerror:
        message = f"{error.filename or 'input or output failed'}: {error.strerror}."
    else:
        message = (
            f"unexpected {type(error).__name__}: {str(error)[:200]} (ANOMCLI_DEBUG=1 shows more)"
        )
    Messages().print_error(message)
