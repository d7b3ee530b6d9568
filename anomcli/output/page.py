"""Write the report as one self-contained HTML page."""

import math
from base64 import b64encode
from importlib.resources import files
from pathlib import Path

import jinja2

from anomcli import __version__
from anomcli.files import open_atomic
from anomcli.model.fitted import FittedModel
from anomcli.output.describe_report import Section
from anomcli.output.formatting import escape_control_characters, format_epsilon, format_percent
from anomcli.output.plots.rendering import RenderedPlot, encode_png
from anomcli.reporting.report_data import ReportData
from anomcli.reporting.state_report import StateReport


def write_page(
    path: Path,
    model: FittedModel,
    report: ReportData | None,
    state: StateReport | None,
    sections: list[Section],
    plots: list[RenderedPlot],
) -> None:
    environment = jinja2.Environment(
        autoescape=True,
        finalize=lambda value: escape_control_characters(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["png"] = lambda image: b64encode(encode_png(image)).decode()
    template = files("anomcli.output").joinpath("page.html").read_text("utf-8")
    page = environment.from_string(template).render(
        subject=report.name if report else state.path if state else "the model",
        metrics=_build_state_metrics(state)
        | (_build_headline_metrics(model, report) if report or not state else {}),
        sections=sections,
        plots=plots,
        warnings=report.warnings if report else [],
        is_sampled=report and report.sample and not report.sample.uniform_mask.all(),
        version=__version__,
    )
    with open_atomic(path) as stream:
        stream.write(page.encode())


def _build_state_metrics(state: StateReport | None) -> dict[str, str]:
    if not (state and state.tracks_incidents):
        return {}
    count = len(state.incidents)
    return {"open incident" + "s" * (count != 1): f"{count:,}"}


def _build_headline_metrics(model: FittedModel, report: ReportData | None) -> dict[str, str]:
    """Return formatted values by name. Label metrics of `report` replace the validation score."""
    metrics, labels = {}, report.label_metrics if report else None
    if report:
        if labels and labels.confusion.anomaly_count:
            data_name = " and ".join(report.earlier_uses) or "this"
            metrics[f"F1 on {data_name} data"] = f"{labels.confusion.compute_f_score():.3f}"
        if labels and not math.isnan(labels.auc):
            metrics |= {"AP": f"{labels.average_precision:.3f}", "ROC AUC": f"{labels.auc:.3f}"}
        if (alerts := report.alert_metrics) and (window_count := len(alerts.windows)):
            metrics["known incidents caught"] = f"{alerts.detected_count:,} of {window_count:,}"
        if alerts and alerts.false_alerts_per_day is not None:
            metrics["false alerts a day"] = f"{alerts.false_alerts_per_day:,.2f}"
        if report.is_series:
            metrics["incident" + "s" * (report.incident_count != 1)] = f"{report.incident_count:,}"
        flagged_count, row_count = report.counts.flagged_count, report.counts.row_count
        metrics[f"flagged ({format_percent(flagged_count, row_count)})"] = f"{flagged_count:,}"
        metrics["rows"] = f"{row_count:,}"
    elif not model.detector.is_adaptive:
        metrics["threshold ε"] = format_epsilon(model.log_epsilon)
    if (tuning := model.tuning) and not labels:
        f_score = tuning.confusion.compute_f_score(tuning.beta)
        metrics[f"validation F{tuning.beta:g}"] = f"{f_score:.3f}"
    return metrics
