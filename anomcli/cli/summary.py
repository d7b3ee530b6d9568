"""Print a command's result, and format the suggested next command."""

import os
import shlex
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from anomcli.cli.options import DEFAULT_MODEL_PATH
from anomcli.output.formatting import DisplayBlock


def print_summary[*Args](
    output_format: str,
    quiet: bool,
    build_blocks: Callable[[*Args], Iterable[DisplayBlock]],
    build_document: Callable[[*Args], Any],
    *args: *Args,
) -> None:
    """Print `build_document(*args)` as JSON, or else `build_blocks(*args)` unless `quiet`."""
    if output_format == "json":
        from anomcli.json_file import serialize_json

        sys.stdout.buffer.write(serialize_json(build_document(*args)))
    elif not quiet:
        from anomcli.output.terminal import Terminal

        Terminal(sys.stdout).print_blocks(build_blocks(*args))
    sys.stdout.flush()


def format_command(arguments: str, model_path: Path) -> str:
    """Return an anomcli command line, with -m unless `model_path` is the default."""
    if model_path != Path(os.environ.get("ANOMCLI_MODEL") or DEFAULT_MODEL_PATH):
        arguments += f" -m {shlex.quote(str(model_path))}"
    return f"`anomcli {arguments}`"
