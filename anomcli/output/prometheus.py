"""Write a run's metrics in the format of node_exporter's textfile collector."""

import math
import re
import time
from pathlib import Path
from typing import get_args

from anomcli.alerting.events import IncidentKind
from anomcli.files import open_atomic
from anomcli.readers.columns.names import deduplicate_names
from anomcli.scoring.scoring import ScoreSummary

_RESERVED_LABELS = ("monitor", "kind", "le", "quantile")
_BAND_GAUGES = ("value", "lower_bound", "expected", "upper_bound")  # as in `latest_values`
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_HELP_TEXTS = {
    "severity": "Of the latest row of a series. A row above 1 is flagged.",
    "open_incidents": "Incidents that have been opened and not resolved.",
    "value": "The latest value of a column in a series. For a counter, its rate.",
    "lower_bound": "The lowest value that the model expected in place of the latest.",
    "expected": "What the model expected in place of the latest value.",
    "upper_bound": "The highest value that the model expected in place of the latest.",
    "rows": "Rows that the last run read.",
    "bad_cells": "Cells and rows that the last run could not read.",
    "last_run_timestamp_seconds": "When the last run ended.",
}


def write_prometheus(path: Path, summary: ScoreSummary) -> None:
    """Write the gauges. The `monitor` label is `path.stem`: samples must differ between files."""
    lines = []
    for name, samples in _collect_samples(summary).items():
        lines += [f"# HELP anomcli_{name} {_HELP_TEXTS[name]}", f"# TYPE anomcli_{name} gauge"]
        for labels, value in samples:
            pairs = {"monitor": path.stem, **labels}.items()
            selector = ",".join(f'{label}="{text.translate(_ESCAPES)}"' for label, text in pairs)
            lines.append(f"anomcli_{name}{{{selector}}} {value:.15g}")
    with open_atomic(path) as stream:
        stream.write("".join(f"{line}\n" for line in lines).encode(errors="replace"))


def _collect_samples(summary: ScoreSummary) -> dict[str, list[tuple[dict[str, str], float]]]:
    """Return the (labels, value) pairs of each gauge."""
    counts, schema = summary.counts, summary.counts.model.schema
    names = deduplicate_names([*map(_to_label_name, schema.by)], _RESERVED_LABELS)
    series = [(dict(zip(names, s.key, strict=False)), s) for s in summary.series_statuses]
    # A `--by` column that is named `column` keeps that label, as in the other gauges.
    (column_label,) = deduplicate_names(["column"], names)
    features = [
        (labels | {column_label: name}, values)
        for labels, status in series
        if status.latest_values is not None
        for name, values in zip(schema.feature_names, status.latest_values.tolist(), strict=True)
    ]
    return {
        "severity": [(labels, s.severity) for labels, s in series if not math.isnan(s.severity)],
        "open_incidents": [
            (labels | {"kind": kind}, status.open_incident_counts.get(kind, 0))
            for labels, status in series
            for kind in get_args(IncidentKind)
        ],
        **{
            gauge: [(labels, values[i]) for labels, values in features if math.isfinite(values[i])]
            for i, gauge in enumerate(_BAND_GAUGES)
        },
        "rows": [
            ({"verdict": "normal"}, counts.normal_count),
            ({"verdict": "flagged"}, counts.flagged_count),
            ({"verdict": "unscored"}, counts.unscored_count),
        ],
        "bad_cells": [({}, counts.bad_cell_count)],
        "last_run_timestamp_seconds": [({}, round(time.time(), 3))],
    }


def _to_label_name(column_name: str) -> str:
    """Return a valid Prometheus label name: `Host Name` becomes `host_name`."""
    label = re.sub("[^a-z0-9]+", "_", column_name.lower()).strip("_")
    return label if label[:1].isalpha() else f"by_{label}".rstrip("_")
