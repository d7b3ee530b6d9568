"""The `report` command."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from anomcli.cli import options as shared
from anomcli.cli.options import ExitStatus
from anomcli.cli.summary import print_summary
from anomcli.errors import Error, import_extra
from anomcli.files import reject_overwrite
from anomcli.output.messages import Messages
from anomcli.readers.options import Source

_DIRECTORY = click.Path(file_okay=False, path_type=Path)


@click.command(cls=shared.SectionedCommand)
@click.argument("data", nargs=-1, type=shared.DATA)
@shared.add_model_option("-m", "--model", help="The model to describe.")
@click.option("--state", type=shared.FILE, help="List the open incidents in this state file.")
@click.option("--html", type=shared.FILE, help="Write one self-contained page, with plots.")
@click.option("--plots", metavar="DIR", type=_DIRECTORY, help="Write the plots as PNG files.")
@shared.add_format_option
@shared.add_quiet_option
@shared.start_section("Filters")
@click.option("--group", metavar="VALUE", help="Only the rows with this value of --by.")
@click.option("--from", "from_", metavar="TIME", help="Only the rows from this time on.")
@click.option("--to", metavar="TIME", help="Only the rows up to this time, or through this day.")
@click.option(
    "--mute", metavar="FILE", type=shared.DATA, help="Periods with no alerts: start, end."
)
@shared.start_section("Testing")
@click.option("--label", metavar="COL[=VALUE]", help="The column of labels, as for fit.")
@click.option("--windows", metavar="FILE", type=shared.DATA, help="Known incidents: start, end.")
@shared.add_read_options
def report(
    data: tuple[Source, ...],
    model_path: Path,
    html: Path | None,
    plots: Path | None,
    output_format: str,
    quiet: bool,
    **options: Any,
) -> ExitStatus:
    """Describe the model, and how data looks under it.

    \b
    Examples:
      anomcli report
      anomcli report --state state.json
      anomcli report today.csv --html report.html
      anomcli report week/*.csv --group web-2 --from 2026-01-07 --to 2026-01-08
      anomcli report test.csv --label failed --format json

    DATA is by default what the model was fitted on, if it is still there.
    With --state there is no default.
    """
    from anomcli import api
    from anomcli.output.describe_report import build_report_sections
    from anomcli.output.describe_state import build_state_sections
    from anomcli.output.json_documents import build_report_document
    from anomcli.reporting.builder import get_default_sources
    from anomcli.reporting.state_report import StateReport

    model = api.load(model_path)
    fitted = api.get_result(model).fitted
    sources = [*(data or get_default_sources(fitted)), *fitted.training.sources]
    sources += [options["windows"], options["mute"]]
    input_paths = [str(model_path), *(source.path for source in sources if source)]
    if state_path := options["state"]:
        input_paths.append(str(state_path))
        if plots and not data:
            raise Error("--plots needs DATA, as --state has no plots.")
    if html:
        reject_overwrite(html, input_paths)
    if has_plots := bool(html or plots):
        import_extra("anomcli.output.page", "plot", "Drawing plots")
    with Messages(quiet) as messages:
        result = model.report(data, traces=has_plots, listener=messages.listener, **options)
        report_data = None if isinstance(result, StateReport) else result
        state = result if isinstance(result, StateReport) else result.state if result else None
        is_state_only = bool(state and not report_data)
        sections = build_state_sections(fitted, state) if state else []
        sections += [] if is_state_only else build_report_sections(fitted, report_data)
        if has_plots:
            from anomcli.output.page import write_page
            from anomcli.output.plots.rendering import render_plots, write_plots

            messages.update_progress("Drawing", None)
            rendered_plots = [] if is_state_only else render_plots(fitted, report_data)
            if plots:
                write_plots(rendered_plots, plots, input_paths)
            if html:
                write_page(html, fitted, report_data, state, sections, rendered_plots)

    blocks = [block for section in sections for block in section.blocks]
    build_document = partial(build_report_document, fitted, report_data, state)
    print_summary(output_format, quiet and has_plots, lambda: blocks, build_document)
    notes = [f"Wrote {path}." for path in (html, plots) if path]
    if notes or not is_state_only:
        messages.print_info(*notes or ["For plots, add --html report.html."])
    return ExitStatus.FAILED if messages.has_problems else ExitStatus.SUCCESS
