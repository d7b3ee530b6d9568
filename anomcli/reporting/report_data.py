"""The result of `report`, before it is formatted."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from anomcli.alerting.evaluation import AlertMetrics
from anomcli.frozen import Frozen
from anomcli.model.series_arrays import Key
from anomcli.pipeline.counts import ScoreCounter
from anomcli.pipeline.feature_batch import FeatureBatch
from anomcli.reporting.evaluation import LabelMetrics
from anomcli.reporting.incidents import ReportedIncident
from anomcli.reporting.row_sample import RowSample
from anomcli.reporting.state_report import StateReport
from anomcli.reporting.traces import Trace
from anomcli.stats.arrays import Floats, Ints

AxisKind = Literal["date", "time", "row"]
"""What orders the rows. A "time" is a plain number, such as a cycle count."""


class WorstRow(Frozen):
    row_number: int  # within `file`
    time: str | None
    key: Key  # the values of the `--by` columns
    log_density: float
    reason: str
    severity: float
    file: str


class ReportData(Frozen):
    """Counts are exact. Rows and incidents are bounded subsets that include the worst."""

    name: str
    input_count: int
    is_training: bool  # whether the input is exactly the training data
    earlier_uses: list[str]  # "training" and "validation", if any input was used for that
    counts: ScoreCounter
    feature_names: list[str]  # as spelled in the input
    has_times: bool
    axis_kind: AxisKind
    is_reordered: bool  # whether any input had to be sorted by time
    sample: RowSample | None
    worst_rows: list[WorstRow]  # flagged rows only
    empty_cell_counts: Ints  # (d,)
    mean_shifts: Floats  # (d,): the mean z-score under each row's baseline; NaN if unknown
    group_row_counts: Counter[Key]
    group_flagged_counts: Counter[Key]
    label_metrics: LabelMetrics | None
    incidents: list[ReportedIncident]  # the worst, in time order
    incident_count: int
    alert_metrics: AlertMetrics | None  # against `--windows`
    notes: list[str]
    warnings: list[str]  # about data that was not scored
    traces: Sequence[Trace] = ()
    state: StateReport | None = None

    @property
    def is_series(self) -> bool:
        """Whether row order, and therefore incidents, are meaningful."""
        return self.has_times or self.counts.model.is_stateful or self.alert_metrics is not None

    @property
    def ranked_features(self) -> list[int]:
        """Feature indices, sorted by how often reasons name them and then by mean shift."""
        named = self.sample.top_features.ravel() if self.sample else np.zeros(0, np.intp)
        reason_counts = np.bincount(named[named >= 0], minlength=len(self.feature_names))
        return np.lexsort((-np.abs(np.nan_to_num(self.mean_shifts)), -reason_counts)).tolist()

    def get_positions(self, rows: RowSample | FeatureBatch, row_offset: int = 0) -> Floats:
        """Return the row numbers or the timestamps of `rows`, according to `axis_kind`."""
        return rows.row_numbers + float(row_offset) if self.axis_kind == "row" else rows.timestamps

    def get_span(self, incident: ReportedIncident) -> tuple[float, float]:
        """Return the first and last row number or timestamp, according to `axis_kind`."""
        if self.axis_kind == "row":
            return incident.first_row, incident.last_row
        return incident.first_timestamp, incident.last_timestamp
