"""Documents for `--format json`. Their keys are interface, so none is taken from a field name."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from anomcli.alerting.evaluation import AlertMetrics
from anomcli.config import ModelConfig
from anomcli.model.file import compute_epsilon
from anomcli.model.fitted import FittedModel, Tuning
from anomcli.output.describe_model import (
    describe_model,
    describe_threshold,
    find_top_correlations,
    get_display_stds,
)
from anomcli.output.describe_report import get_feature_names
from anomcli.output.fit_options import format_fit_options
from anomcli.reporting.incidents import ReportedIncident
from anomcli.reporting.report_data import ReportData
from anomcli.reporting.state_report import OpenIncident, StateReport
from anomcli.stats.sweep import Confusion
from anomcli.tuning.search import Candidate

if TYPE_CHECKING:
    from anomcli.tuning.windows import AlertSweep

Document = dict[str, Any]


def build_fit_document(model: FittedModel) -> Document:
    return {
        "description": f"{describe_model(model)} {describe_threshold(model)}",
        "rows": model.pooled.row_count,
        "features": model.schema.feature_names,
        "mu": model.mean,
        "std": get_display_stds(model),
        "columns": [{"name": c.name, "role": c.role, "unit": c.unit} for c in model.schema.columns],
        "tolerances": [
            {"column": t.column, "absolute": t.absolute, "relative": t.relative}
            for t in model.schema.tolerances
        ],
        "categorical": model.schema.categorical,
        "given": model.schema.given,
        "groups": len(model.groups),
        "components": len(model.pooled.mixture.weights),
        "fit_options": format_fit_options(model),
        **_encode_threshold(model.log_epsilon),
    }


def build_tuning_document(model: FittedModel, candidates: Sequence[Candidate]) -> Document:
    assert model.tuning is not None
    return _encode_tuning(model.tuning) | {
        "fit_options": format_fit_options(model),
        "candidates": [
            {
                "fit_options": " ".join(candidate.config.list_options()),
                "recipe": _encode_config(candidate.config),
                "average_precision": candidate.average_precision,
                "auc": candidate.auc,
                "chosen": candidate.is_selected,
            }
            for candidate in candidates
        ],
    }


def build_alert_sweep_document(sweep: AlertSweep) -> Document:
    points = zip(sweep.severities, sweep.log_thresholds, sweep.metrics, strict=True)
    return {
        "log_epsilon": sweep.log_thresholds[sweep.best_index],
        "beta": sweep.beta,
        **_encode_alert_metrics(sweep.metrics[sweep.best_index]),
        "sweep": [
            {"cut": severity, "log_epsilon": log_epsilon, **_encode_alert_counts(metrics)}
            for severity, log_epsilon, metrics in points
        ],
    }


def _encode_alert_metrics(metrics: AlertMetrics) -> Document:
    return _encode_alert_counts(metrics) | {
        "days": metrics.duration_days,
        "uncovered": metrics.uncovered_count,
        "delay_unit": "seconds" if metrics.is_delay_in_seconds else "rows",
        "windows": [
            {"start": window.start, "end": window.end, "key": window.key, "delay": window.delay}
            for window in metrics.windows
        ],
    }


def build_report_document(
    model: FittedModel, report: ReportData | None, state: StateReport | None
) -> Document:
    names, stds = get_feature_names(model, report), get_display_stds(model)
    return {
        "model": build_fit_document(model),
        "features": [
            {
                "name": names[index],
                "mu": model.mean[index],
                "std": stds[index],
                "skew": profile.skew,
                "histogram": {
                    "low": profile.low,
                    "high": profile.high,
                    "shares": profile.fractions,
                },
                "empty_in_training": model.training.empty_cell_counts[index],
                "empty": report.empty_cell_counts[index] if report else None,
                "moved": report.mean_shifts[index] if report else None,
            }
            for index, profile in enumerate(model.training.profiles)
        ],
        "correlations": [
            {"features": [names[i], names[j]], "r": r} for i, j, r in find_top_correlations(model)
        ],
        "tuning": model.tuning and _encode_tuning(model.tuning),
        "data": report and _encode_report_data(report),
        "state": state and _encode_state(state),
    }


def _encode_state(state: StateReport) -> Document:
    return {
        "path": state.path,
        "tracks_incidents": state.tracks_incidents,
        "latest_time": state.latest_time,
        "open_incidents": [_encode_open_incident(incident) for incident in state.incidents],
        "checkpoints": [
            {"path": log.path, "rows": log.row_count, "offset": log.offset, "modified": log.mtime}
            for log in state.checkpoints
        ],
    }


def _encode_open_incident(incident: OpenIncident) -> Document:
    return {
        "id": incident.id,
        "key": incident.key,
        "kind": incident.kind,
        "file": incident.file,
        "first_row": incident.first.row_number,
        "first_time": incident.first.time_text,
        "severity": incident.severity,
        "reason": incident.reason,
        "values": [{"column": v.column, "now": v.now, "before": v.before} for v in incident.values],
        "series_count": incident.series_count,
        "members": [_encode_open_incident(member) for member in incident.members],
    }


def _encode_report_data(report: ReportData) -> Document:
    labels = None
    if metrics := report.label_metrics:
        labels = _encode_confusion(metrics.confusion)
        labels |= {"average_precision": metrics.average_precision, "auc": metrics.auc}
    return {
        "name": report.name,
        "rows": report.counts.row_count,
        "normal": report.counts.normal_count,
        "flagged": report.counts.flagged_count,
        "unscored": report.counts.unscored_count,
        "labels": labels,
        "earlier_uses": report.earlier_uses,
        "groups": [
            {"key": key, "rows": row_count, "flagged": report.group_flagged_counts[key]}
            for key, row_count in sorted(report.group_row_counts.items())
        ],
        "worst_rows": [
            {
                "row": row.row_number,
                "time": row.time,
                "key": row.key,
                "log_density": row.log_density,
                "reason": row.reason,
                "severity": row.severity,
                "file": row.file,
            }
            for row in report.worst_rows
        ],
        "incident_count": report.incident_count,
        "incidents": [_encode_incident(incident) for incident in report.incidents],
        "windows": report.alert_metrics and _encode_alert_metrics(report.alert_metrics),
        "notes": report.warnings + report.notes,
    }


def _encode_incident(incident: ReportedIncident) -> Document:
    return {
        "key": incident.key,
        "kind": incident.kind,
        "is_open": incident.is_open,
        "first_row": incident.first_row,
        "last_row": incident.last_row,
        "first_time": incident.first_time,
        "last_time": incident.last_time,
        "count": incident.flagged_count,
        "worst_row": incident.worst_row,
        "log_density": incident.log_density,
        "reason": incident.reason,
        "severity": incident.severity,
    }


def _encode_config(config: ModelConfig) -> Document:
    selection = None
    if s := config.feature_selection:
        selection = {"columns": s.columns, "transform": s.transform, "widths": s.widths}
    return {
        "covariance": config.covariance,
        "robust": config.robust,
        "components": config.components,
        "transform": config.transform,
        "false_alarm_rate": config.false_alarm_rate,
        "rank": config.rank,
        "adaptive": config.adaptive,
        "smooth": config.smooth,
        "focus": selection,
    }


def _encode_tuning(tuning: Tuning) -> Document:
    return {
        **_encode_threshold(tuning.log_thresholds[tuning.best_index]),
        **_encode_confusion(tuning.confusion),
        "beta": tuning.beta,
        "f_beta": tuning.confusion.compute_f_score(tuning.beta),
        "cross_validated_f1": tuning.cross_validated.compute_f_score(),
        **_encode_weighted_metrics(tuning),
        "flag_everything_f1": tuning.confusion.flag_all_rows().compute_f_score(),
        "sweep": [
            _encode_threshold(log_epsilon) | _encode_confusion(tuning.get_confusion(index))
            for index, log_epsilon in enumerate(tuning.log_thresholds)
        ],
    }


def _encode_weighted_metrics(tuning: Tuning) -> Document:
    confusion, cross_validated, beta = tuning.confusion, tuning.cross_validated, tuning.beta
    if confusion.true_positive_weight is None:
        return {}
    return {
        "weighted_recall": confusion.true_positive_weight / confusion.anomaly_count,
        "weighted_f_beta": confusion.compute_weighted_f_score(beta),
        "cross_validated_weighted_f_beta": cross_validated.compute_weighted_f_score(beta),
    }


def _encode_threshold(log_epsilon: float) -> Document:
    return {"epsilon": compute_epsilon(log_epsilon), "log_epsilon": log_epsilon}


def _encode_confusion(confusion: Confusion) -> Document:
    return {
        "f1": confusion.compute_f_score(),
        "precision": confusion.precision,
        "recall": confusion.recall,
        "true_positives": confusion.true_positives,
        "false_positives": confusion.false_positives,
        "false_negatives": confusion.false_negatives,
        "true_negatives": confusion.true_negatives,
    }


def _encode_alert_counts(metrics: AlertMetrics) -> Document:
    return {
        "incidents": len(metrics.windows),
        "caught": metrics.detected_count,
        "false_alerts": metrics.false_alert_count,
        "false_alerts_a_day": metrics.false_alerts_per_day,
        "alert_f1": metrics.compute_f_score() if metrics.windows else None,
    }
