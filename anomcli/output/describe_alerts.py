"""Tables and sentences that evaluate alerts against known incidents."""

from typing import TYPE_CHECKING

from anomcli.alerting.evaluation import AlertMetrics
from anomcli.alerting.silence import format_duration
from anomcli.errors import format_count
from anomcli.output.formatting import DisplayBlock, DisplayTable, format_density

if TYPE_CHECKING:
    from anomcli.tuning.windows import AlertSweep

_MAX_DISPLAY_WINDOWS = 50


def build_alert_metrics_blocks(metrics: AlertMetrics) -> list[DisplayBlock]:
    """Return a table of each known incident's alert delay, and a summary sentence."""
    rows = [
        ["/".join(filter(None, w.key)) or "any", w.start, w.end, _format_delay(w.delay, metrics)]
        for w in metrics.windows[:_MAX_DISPLAY_WINDOWS]
    ]
    first_column = 0 if any(any(window.key) for window in metrics.windows) else 1
    table = DisplayTable(
        f"Known incidents in {metrics.source_name}",
        ["series", "start", "end", "first alert"][first_column:],
        "tttt"[first_column:],
        [row[first_column:] for row in rows],
        f"The first {len(rows)} are shown." * (len(metrics.windows) > len(rows)),
    )
    return [table, _describe_metrics(metrics)] if rows else [_describe_metrics(metrics)]


def build_alert_sweep_blocks(sweep: AlertSweep) -> list[DisplayBlock]:
    """List the best and default thresholds, and each whose counts differ from the stricter one."""
    best = sweep.metrics[sweep.best_index]
    rows: list[list[str]] = []
    previous_counts, best_row = None, 0
    for index, metrics in enumerate(sweep.metrics):
        counts = metrics.detected_count, metrics.false_alert_count
        if is_best := index == sweep.best_index:
            best_row = len(rows)
        if is_best or sweep.severities[index] == 1 or counts != previous_counts:
            row = [
                f"{sweep.severities[index]:.3g}x",
                format_density(sweep.log_thresholds[index]),
                f"{metrics.detected_count:,} of {len(best.windows):,}" if best.windows else "",
                f"{metrics.false_alert_count:,}",
                _format_false_alert_rate(metrics),
                f"{metrics.compute_f_score(sweep.beta):.3f}" if best.windows else "",
                "< chosen" if is_best else "",
            ]
            rows.append(row)
        previous_counts = counts
    title = "Incidents caught against false alerts"
    rate_unit = _get_rate_unit(best)
    headers = ["threshold", "ε", "caught", "false", rate_unit, f"alert F{sweep.beta:g}", ""]
    caption = "A threshold of 2x flags a row that is twice as far out as fit's threshold."
    table = DisplayTable(title, headers, "nnnnnnt", rows, caption, best_row)
    return [table, f"{_describe_metrics(best)} That is optimistic, as ε was chosen on these rows."]


def _describe_metrics(metrics: AlertMetrics) -> str:
    rate = f"{_format_false_alert_rate(metrics)} {_get_rate_unit(metrics)}"
    false_alerts = f"{format_count(metrics.false_alert_count, 'false alert')} ({rate})"
    text = f"With no known incident, there were {false_alerts}."
    if metrics.windows:
        text = (
            f"Alerts caught {metrics.detected_count:,} of "
            f"{format_count(len(metrics.windows), 'incident')}, with {false_alerts}. "
            f"Alert F1 is {metrics.compute_f_score():.3f}."
        )
    if count := metrics.uncovered_count:
        text += f" Left out, as outside the data: {format_count(count, 'incident')}."
    return text


def _format_false_alert_rate(metrics: AlertMetrics) -> str:
    exposure = metrics.duration_days or max(metrics.row_count, 1) / 1000
    return f"{metrics.false_alert_count / exposure:,.2f}"


def _get_rate_unit(metrics: AlertMetrics) -> str:
    return "a day" if metrics.duration_days else "in 1,000 rows"


def _format_delay(delay: float | None, metrics: AlertMetrics) -> str:
    if not delay:
        return "missed" if delay is None else "at once"
    if metrics.is_delay_in_seconds:
        text = format_duration(abs(delay))
    else:
        text = format_count(round(abs(delay)), "row")
    return f"after {text}" if delay > 0 else f"{text} early"
