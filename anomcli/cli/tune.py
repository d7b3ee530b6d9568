"""The `tune` command."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from anomcli.cli import options as shared
from anomcli.cli.summary import format_command, print_summary
from anomcli.files import reject_overwrite
from anomcli.limits import MAX_STEPS
from anomcli.output.messages import Messages
from anomcli.readers.options import Source

_add_data_option = partial(click.option, metavar="[DATA]", is_flag=False, flag_value="")


@click.command(cls=shared.SectionedCommand)
@click.argument("data", nargs=-1, type=shared.DATA)
@_add_data_option("--xval", help="The validation rows: a file or a variable.")
@_add_data_option("--yval", help="Their labels: a file or a variable.")
@click.option("--label", metavar="COL[=VALUE]", help="The column of labels, as for fit.")
@click.option("--weight", metavar="COL", help="Count each anomaly by this amount at stake.")
@click.option("--windows", metavar="FILE", type=shared.DATA, help="Known incidents: start, end.")
@shared.add_model_option("-m", "--model", help="The model to tune.")
@click.option("-o", "--output", type=shared.FILE, help="Save here, and leave the model as it is.")
@click.option(
    "--steps",
    metavar="N",
    type=click.IntRange(1, MAX_STEPS),
    help="Try N equal steps, as the textbook does, not every threshold.",
)
@click.option(
    "--beta",
    type=shared.create_range_type("b", 1e-6, 1e6, "a positive number, such as 2"),
    default=1.0,
    help="Count recall B times as much as precision.  [default: 1]",
)
@click.option("--search", is_flag=True, help="Also try other kinds of model, and keep the best.")
@click.option(
    "--train",
    type=shared.DATA,
    multiple=True,
    help="The training rows for --search, if they have moved.",
)
@shared.add_format_option
@shared.add_quiet_option
@shared.add_read_options
def tune(
    data: tuple[Source, ...],
    model_path: Path,
    output: Path | None,
    output_format: str,
    quiet: bool,
    **options: Any,
) -> None:
    """Choose the threshold ε with the best F1 on labelled rows.

    \b
    Examples:
      anomcli tune --xval --yval
      anomcli tune labelled.csv --label failed
      anomcli tune last-month.csv --windows incidents.csv
      anomcli tune --xval rows.npy --yval labels.npy --search

    With no DATA, the rows and labels come from the file that the model was fitted on. Labels
    are 0/1, true/false, yes/no or normal/anomaly.
    """
    from anomcli import api
    from anomcli.model.file import check_replaceable
    from anomcli.output.describe_alerts import build_alert_sweep_blocks
    from anomcli.output.describe_tuning import build_tuning_summary
    from anomcli.output.json_documents import build_alert_sweep_document, build_tuning_document

    model, output = api.load(model_path), output or model_path
    sources = [*data, *options["train"], options["windows"]]
    sources += [Source.from_argument(options[name]) for name in ("xval", "yval") if options[name]]
    reject_overwrite(output, [source.path for source in sources if source])
    check_replaceable(output)
    with Messages(quiet) as messages:
        model = model.tune(data, listener=messages.listener, **options)
    model.save(output)
    result = api.get_result(model)
    print_result = partial(print_summary, output_format, quiet)
    if result.alert_sweep:
        print_result(build_alert_sweep_blocks, build_alert_sweep_document, result.alert_sweep)
    else:
        print_result(build_tuning_summary, build_tuning_document, result.fitted, result.candidates)
    hint = f"{format_command('score DATA', output)}, or {format_command('report', output)}"
    messages.print_info(*model.notes, f"Saved {output}. Next: {hint}.")
