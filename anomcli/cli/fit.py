"""The `fit` command."""

from pathlib import Path
from typing import Any

import click

from anomcli.cli import options as shared
from anomcli.cli.options import add_columns_option
from anomcli.cli.summary import format_command, print_summary
from anomcli.config import DEFAULT_FALSE_ALARM_RATE
from anomcli.files import reject_overwrite
from anomcli.limits import MAX_COMPONENTS
from anomcli.output.messages import Messages
from anomcli.readers.options import Source

_EXPECTED_COMPONENTS = f"`auto`, `kernel` or a number from 1 to {MAX_COMPONENTS}"


def _parse_components(text: str) -> int | str | None:
    if text in ("auto", "kernel"):
        return text
    return int(text) if 1 <= int(text) <= MAX_COMPONENTS else None


@click.command(cls=shared.SectionedCommand)
@click.argument("data", nargs=-1, required=True, type=shared.DATA)
@shared.add_model_option("-o", "--output", help="Where to save the model.")
@add_columns_option(
    "--by", "A baseline for each value of these, or `file`, `hour`, `weekday`, `weekend`."
)
@click.option("--adaptive", is_flag=True, help="Score each series by its past, and keep learning.")
@click.option(
    "--false-alarm-rate",
    type=shared.create_range_type("p", 1e-100, 1, "a fraction between 0 and 1, such as 0.001"),
    default=DEFAULT_FALSE_ALARM_RATE,
    show_default=True,
    help="The fraction of normal rows that may be flagged.",
)
@shared.add_format_option
@shared.add_quiet_option
@shared.start_section("Columns (patterns such as '*_total' work too)")
@add_columns_option("--features", "Model only these columns.")
@add_columns_option("--ignore", "Leave these columns out.")
@add_columns_option("--only-high", "Columns that matter only when they are too high.")
@add_columns_option("--only-low", "Columns that matter only when they are too low.")
@click.option(
    "--tolerance",
    metavar="COL=AMOUNT",
    multiple=True,
    help="A smaller deviation never counts: latency_ms=20, or '*=10%'. Repeatable.",
)
@add_columns_option("--counters", "Columns to model by their rate, or `none`.  [default: auto]")
@add_columns_option(
    "--pivot", "Columns that name a long table's metrics, or `none`.  [default: auto]"
)
@add_columns_option("--categorical", "Columns whose rare values count too, or `auto`.")
@add_columns_option("--given", "Operating conditions, such as load. Judge the others given these.")
@add_columns_option("--names", "Names for columns that have none.")
@click.option(
    "--label",
    metavar="COL[=VALUE]",
    help="The labels; COL!=VALUE names normal values. Anomalies are left out.",
)
@click.option("--time", metavar="COL", help="The time column, DATE,TIME or YEAR,MONTH,DAY.")
@click.option("--timezone", metavar="ZONE", help="Where hours and days are counted: Europe/Berlin.")
@shared.start_section("Kinds of fixed model")
@click.option(
    "--smooth",
    metavar="N",
    type=shared.create_param_type("n", float, "a number of rows"),
    help="Also watch the mean, with a half-life of N rows, for slow faults.",
)
@click.option("--robust", is_flag=True, help="Set gross outliers in the training rows aside.")
@click.option("--transform", is_flag=True, help="Reduce each column's skew and heavy tails first.")
@click.option("--rank", is_flag=True, help="Use normal scores, for zero-inflated columns.")
@click.option(
    "--components",
    metavar="K|auto|kernel",
    type=shared.create_param_type("k", _parse_components, _EXPECTED_COMPONENTS),
    default="1",
    help="Fit a mixture of K Gaussians, for several modes, or a kernel density.",
)
@click.option(
    "--covariance",
    type=click.Choice(["full", "diag"]),
    help="`diag` assumes independent columns.  [default: full; diag with --rank]",
)
@shared.add_read_options
def fit(
    data: tuple[Source, ...], model_path: Path, output_format: str, quiet: bool, **options: Any
) -> None:
    """Learn what normal rows look like, and save the model.

    \b
    Examples:
      anomcli fit data.mat -o model.json
      anomcli fit metrics.csv --by host --adaptive --only-high 'latency*'
      anomcli fit payments-*.csv.gz --robust --ignore Time

    DATA is a file, - for standard input, or FILE:NAME for one variable or sheet.
    """
    from anomcli import api
    from anomcli.model.file import check_replaceable

    reject_overwrite(model_path, [source.path for source in data])
    was_tuned = check_replaceable(model_path)
    options |= {name: options[name] or "auto" for name in ("counters", "pivot")}
    with Messages(quiet) as messages:
        model = api.fit(data, listener=messages.listener, **options)
    model.save(model_path)
    result = api.get_result(model)
    if output_format == "json" or not quiet:
        from anomcli.output.describe_model import build_fit_summary
        from anomcli.output.json_documents import build_fit_document

        print_summary(output_format, quiet, build_fit_summary, build_fit_document, result.fitted)
    messages.print_info(*model.notes)
    if was_tuned:
        messages.print_info(f"{model_path} was a tuned model. Its tuned ε is gone: run tune again.")
    if result.fitted.detector.is_adaptive:
        hint = f"{format_command('score DATA --alerts', model_path)}, with --state FILE under cron"
    else:
        tune = format_command("tune" if result.has_labels else "tune LABELLED", model_path)
        hint = f"{tune} to choose ε from labels, or {format_command('score DATA', model_path)}"
    messages.print_info(f"Saved {model_path}. Next: {hint}.")
