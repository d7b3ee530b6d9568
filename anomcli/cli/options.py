"""Options and argument types that several commands share."""

import functools
import signal
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from typing import Any

import click

from anomcli.readers.options import Source

Command = Callable[..., Any]

DEFAULT_MODEL_PATH = Path("model.json")
FILE = click.Path(dir_okay=False, readable=False, path_type=Path)


class ExitStatus(IntEnum):
    SUCCESS = 0
    FLAGGED = 1
    FAILED = 2


class SectionedCommand(click.Command):
    """A command whose help lists its options under headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        heading = "Options"
        for option in self.get_params(ctx):
            heading = "Options" if "--help" in option.opts else getattr(option, "heading", heading)
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def start_section(heading: str) -> Callable[[Command], Command]:
    """Start a help section at the option that is declared next."""

    def set_heading(command: Any) -> Any:
        command.__click_params__[-1].heading = heading
        return command

    return set_heading


def create_param_type(name: str, parse: Callable[[str], Any], expected: str = "") -> Any:
    """Return a Click type. If `parse` raises or returns None, its error names `expected`."""

    class ParsedType(click.ParamType):  # type: ignore[type-arg]
        def convert(
            self, value: Any, param: click.Parameter | None, ctx: click.Context | None
        ) -> Any:
            try:
                result = parse(value) if isinstance(value, str) else value
            except ValueError, ArithmeticError, LookupError:
                result = None
            if result is None:
                self.fail(f"'{value}' is not {expected}.", param, ctx)
            return result

    ParsedType.name = name
    return ParsedType()


def create_range_type(name: str, low: float, high: float, expected: str) -> Any:
    """Return a Click type of floats in (`low`, `high`). Unlike click.FloatRange, it rejects NaN."""
    return create_param_type(name, lambda s: float(s) if low < float(s) < high else None, expected)


DATA = create_param_type("data", Source.from_argument)


def add_columns_option(flag: str, help: str) -> Callable[[Command], Command]:
    """Add a repeatable option that takes comma-separated column names."""
    return click.option(
        flag, metavar="A,B", multiple=True, callback=lambda _, __, texts: ",".join(texts), help=help
    )


def add_model_option(*flags: str, help: str) -> Callable[[Command], Command]:
    help += "  [default: $ANOMCLI_MODEL or model.json]"
    return click.option(
        *flags,
        "model_path",
        type=FILE,
        default=DEFAULT_MODEL_PATH,
        envvar="ANOMCLI_MODEL",
        help=help,
    )


add_format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "json"]),
    default="table",
    help="Rich tables, or one JSON object.",
)
add_quiet_option = click.option(
    "-q", "--quiet", is_flag=True, help="Print no summary, hints or progress."
)

_READ_OPTIONS = [
    click.option("--delimiter", metavar="CHAR", help="A character, `tab` or `space`."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--header/--no-header", default=None, help="Whether a row names the columns."),
    click.option(
        "--skip-rows", metavar="N", type=click.IntRange(0, 10**6), help="Skip the first N lines."
    ),
    click.option("--na", metavar="TEXT", multiple=True, help="Read this as an empty cell too."),
    click.option("--encoding", metavar="NAME", help="The text's encoding.  [default: utf-8]"),
    click.option(
        "--time-format", metavar="FORMAT", help="How times are written, such as '%d/%m/%Y %H:%M'."
    ),
]


def add_read_options(command: Command) -> Command:
    """Add the options of `ReadOptions`, and import Polars before `command` runs."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> Any:
        _import_polars()
        return command(**arguments)

    for option in reversed(_READ_OPTIONS):
        run_command = option(run_command)
    return start_section("Reading")(run_command)


def _import_polars() -> None:
    """Restore the SIGINT handler after the import: Polars's cannot interrupt a blocked read."""
    import polars  # noqa: F401

    signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))
