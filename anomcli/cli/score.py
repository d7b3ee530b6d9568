"""The `score` command."""

import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from anomcli.cli import options as shared
from anomcli.cli.options import ExitStatus
from anomcli.errors import format_count, import_extra
from anomcli.files import open_atomic, reject_overwrite
from anomcli.frozen import Frozen, replace
from anomcli.output.formatting import format_percent
from anomcli.output.messages import Messages
from anomcli.readers.options import Source

if TYPE_CHECKING:
    from anomcli.scoring.records import Records, RecordWriter
    from anomcli.scoring.scoring import ScoreSummary, Sink

_FORMATS_BY_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_UNSUPPORTED_SUFFIXES = r"\.(xlsx?|parquet|mat|np[yz]|html|tsv|gz|bz2|xz|zst|zip)"
_MAX_TABLE_ROWS = 500
_NON_SQL_PARAMETERS = (
    *("data", "output_format", "top", "weight", "contributions", "incidents", "alerts", "state"),
    *("mute", "accept", "remind", "min_group_size", "command", "prometheus", "fail_on_anomaly"),
)


def _parse_log_epsilon(text: str) -> float | None:
    """Return ln ε. Decimal is needed because ε may underflow a double."""
    value = Decimal(text)
    return float(value.ln()) if value.is_finite() and value > 0 else None


@click.command(cls=shared.SectionedCommand)
@click.argument("data", nargs=-1, type=shared.DATA)
@shared.add_model_option("-m", "--model", help="The model to score with.")
@click.option("-o", "--output", type=shared.FILE, help="Write to a .csv or .jsonl file.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "csv", "jsonl"]),
    help="[default: table on a terminal, else csv]",
)
@click.option("--all", is_flag=True, help="Write every row, not only the flagged.")
@click.option("--top", metavar="N", type=int, help="Write the N most severe rows, worst first.")
@click.option("--weight", metavar="COL", help="The amount at stake; --top ranks by expected loss.")
@click.option("--contributions", is_flag=True, help="Add each feature's fraction of the deviation.")
@click.option(
    "--epsilon",
    "log_epsilon",
    type=shared.create_param_type("e", _parse_log_epsilon, "a positive number"),
    help="Use this ε for one run.",
)
@shared.add_quiet_option
@shared.start_section("Monitoring")
@click.option("--alerts", is_flag=True, help="Write when an incident opens, worsens or resolves.")
@click.option("--state", type=shared.FILE, help="Score only what is new since the last run.")
@click.option(
    "--mute", metavar="FILE", type=shared.DATA, help="Periods with no alerts: start, end."
)
@click.option(
    "--accept", metavar="ID", multiple=True, help="Take this incident, or all, as normal."
)
@click.option("--remind", metavar="DURATION", help="Repeat open incidents this often, such as 12h.")
@click.option(
    "--min-group-size",
    metavar="N",
    type=int,
    help="Page once if N series share a fault; 0 for never.  [default: 3]",
)
@click.option("--exec", "command", metavar="COMMAND", help="Pipe any records to this command.")
@click.option("--prometheus", type=shared.FILE, help="Write metrics for node_exporter here.")
@click.option(
    "--fail-on-anomaly", is_flag=True, help="Exit with 1 on a flagged row, or an open alert."
)
@click.option("--incidents", is_flag=True, help="Write one record for each run of flagged rows.")
@click.option(
    "--gap",
    metavar="N",
    type=click.IntRange(0, 10**15),
    help="The normal rows that resolve an incident.  [default: 30]",
)
@shared.start_section("In a database")
@click.option("--sql", metavar="TABLE", help="Print a query that scores this table.")
@click.option(
    "--dialect",
    type=click.Choice(["duckdb", "sqlite", "postgres", "spark"]),
    help="The database that is to run it.",
)
@shared.add_read_options
def score(
    data: tuple[Source, ...],
    model_path: Path,
    output: Path | None,
    output_format: str | None,
    command: str | None,
    prometheus: Path | None,
    fail_on_anomaly: bool,
    sql: str | None,
    dialect: str | None,
    quiet: bool,
    **options: Any,
) -> ExitStatus:
    """Write the rows with p(x) < ε, each with its reason.

    \b
    Examples:
      anomcli score new.csv
      anomcli score payments.csv --top 50 -o review.csv
      tail -n +1 -f metrics.csv | anomcli score --alerts --format jsonl
      anomcli score /var/log/metrics.csv --state seen.json --alerts -q --exec ./notify

    With no DATA, it reads standard input, unless --accept is given.
    """
    if (sql is None) != (dialect is None):
        raise click.UsageError("--sql and --dialect go together.")
    reads_nothing = not data and bool(options["accept"])
    if not (data or reads_nothing) and sql is None and sys.stdin.isatty():
        raise click.UsageError("Name the DATA to score, or pipe it in.")
    options["alerts"] |= bool(options["accept"]) and not any(
        options[name] for name in ("all", "top", "incidents")
    )
    output = None if output == Path("-") else output
    sources = list(dict.fromkeys(data)) or [Source("-")] * (not reads_nothing)
    used_paths: list[str | Path] = [model_path, *(source.path for source in sources)]
    for path in filter(None, (options["state"], prometheus)):
        reject_overwrite(path, used_paths)
        used_paths.append(path)
    reject_overwrite(output or sys.stdout.fileno(), used_paths)

    from anomcli import api

    model = api.load(model_path)
    if sql is not None:
        _reject_options_with_sql(click.get_current_context())
        fitted = api.get_result(model).fitted
        if options["log_epsilon"] is not None:
            fitted = replace(fitted, log_epsilon=options["log_epsilon"])
        sql_module = import_extra("anomcli.output.sql", "sql", "Writing SQL")
        statement = sql_module.build_select_statement(fitted, sql, dialect, options["all"])
        with _open_output(output) as stream:
            stream.write(f"{statement}\n".encode())
        return ExitStatus.SUCCESS
    if prometheus:
        from anomcli.output.prometheus import write_prometheus

        options["status"] = partial(write_prometheus, prometheus)
    with Messages(quiet) as messages:
        is_finite = all(source.is_file for source in sources)
        is_ranked = is_finite and not (options["all"] or options["alerts"])
        sinks = _SinkFactory(output_format, is_finite, is_ranked, messages)
        sink = sinks.open_command(command, output) if command else sinks.open_file(output)
        summary = model.stream(sources, sink, listener=messages.listener, **options)
    open_count = summary.open_incident_count
    text = _describe_counts(summary, is_resuming=bool(options["state"]))
    text = "Read no DATA (- names standard input)." if reads_nothing else text
    text += f" {open_count:,} still open." * bool(options["alerts"] and open_count)
    messages.print_info(text, *messages.notes)
    if messages.has_problems:
        return ExitStatus.FAILED
    anomaly_count = open_count if options["alerts"] else summary.counts.flagged_count
    return ExitStatus.FLAGGED if fail_on_anomaly and anomaly_count else ExitStatus.SUCCESS


def _reject_options_with_sql(context: click.Context) -> None:
    for parameter in context.command.params:
        if parameter.name in _NON_SQL_PARAMETERS and context.params[parameter.name]:
            name = "DATA" if parameter.name == "data" else parameter.opts[-1]
            raise click.UsageError(
                f"{name} cannot be combined with --sql. "
                "--sql takes no DATA, and only --all, --epsilon, -m and -o."
            )


def _describe_counts(summary: ScoreSummary, is_resuming: bool) -> str:
    counts, incident_count = summary.counts, summary.new_incident_count
    percent = format_percent(counts.flagged_count, counts.row_count)
    text = f"Scored {format_count(counts.row_count, 'row')}: {counts.normal_count:,} normal, "
    text += f"{counts.flagged_count:,} flagged as anomalous ({percent})"
    text += f", {counts.unscored_count:,} not scored." if counts.unscored_count else "."
    if incident_count is not None:
        text += f" {format_count(incident_count, 'new incident' if is_resuming else 'incident')}."
    return text


class _SinkFactory(Frozen):
    requested_format: str | None
    is_finite: bool  # whether every input is a file, so that a table can be truncated
    is_ranked: bool  # whether a table is sorted, worst first
    messages: Messages

    def open_file(self, output: Path | None) -> Sink:
        """Return a sink that writes to `output`, or to standard output if that is None."""
        suffix = output.suffix.lower() if output else ""
        if not self.requested_format and re.fullmatch(_UNSUPPORTED_SUFFIXES, suffix):
            raise click.UsageError(f"score does not write {suffix}. Name a .csv or .jsonl file.")
        is_terminal = not output and sys.stdout.isatty()
        default_format = "table" if is_terminal else _FORMATS_BY_SUFFIX.get(suffix, "csv")
        force_header = bool(output) or not self.messages.quiet
        return self._open_stream(default_format, force_header, _open_output(output))

    @contextmanager
    def open_command(self, command: str, output: Path | None) -> Iterator[RecordWriter]:
        """Send records to `command` instead of standard output, and also to any `output`."""
        from anomcli.output.delivery import open_command_sink

        open_sink, listener = partial(self._open_stream, "jsonl", False), self.messages.listener
        with open_command_sink(command, open_sink, not self.is_finite, listener) as deliver_records:
            if output is None:
                yield deliver_records
                return
            with self.open_file(output) as write_records:

                def write_and_deliver(records: Records) -> None:
                    write_records(records)
                    deliver_records(records)

                yield write_and_deliver

    def _open_stream(
        self, default_format: str, force_header: bool, target: AbstractContextManager[BinaryIO]
    ) -> Sink:
        listener, clear_progress = self.messages.listener, self.messages.clear_progress
        output_format = self.requested_format or default_format
        if output_format == "table":
            from anomcli.output.table_writer import open_table_sink

            max_rows = _MAX_TABLE_ROWS if self.is_finite and not self.requested_format else None
            return open_table_sink(target, self.is_ranked, max_rows, listener, clear_progress)
        from anomcli.output.record_writer import open_record_sink

        return open_record_sink(target, output_format, force_header, clear_progress)


def _open_output(output: Path | None) -> AbstractContextManager[BinaryIO]:
    """Buffer standard output even under PYTHONUNBUFFERED, since a raw write may be partial."""
    return open_atomic(output) if output else open(sys.stdout.fileno(), "wb", closefd=False)
