"""Six corpora of labelled time series, and the score of a detector's alerts on each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from tests.benchmarks.streaming_scores import (
    compute_alert_f1,
    compute_raw_nab_score,
    count_alert_outcomes,
    normalize_nab_score,
)
from tests.benchmarks.timing import get_data_directory

STEP_SECONDS = {"machine": 60, "omi": 300}


@dataclass(frozen=True)
class LabelledSeries:
    name: str
    frame: pl.DataFrame  # a timestamp, then the metrics
    training_row_count: int
    incidents: list  # first and last row indices, counted from the end of training


@dataclass(frozen=True)
class Corpus:
    name: str
    series: list[LabelledSeries]

    def evaluate_detector(self, detect_alerts: Callable) -> tuple[float, str]:
        """Return the alert F1 (for NAB, its score / 100), and a table cell with the counts.

        `detect_alerts` maps a series to its alerts' row indices, counted from the end of training.
        """
        pairs = [(detect_alerts(series), series.incidents) for series in self.series]
        if self.name == "NAB":
            score = normalize_nab_score(*sum(compute_raw_nab_score(*pair) for pair in pairs)) / 100
            return score, f"{score:.2f}"
        counts = sum(count_alert_outcomes(*pair) for pair in pairs)
        score = compute_alert_f1(*counts)
        return score, "{:.2f} ({} of {}, {})".format(score, *counts)


def iter_corpora() -> Iterator[Corpus]:
    for name in ("cloud", "aiops", "wsd"):
        yield Corpus(name, list(_load_kpi_series(name)))
    for name in STEP_SECONDS:
        yield Corpus(name, list(_load_server_series(name)))
    yield Corpus("NAB", list(_load_nab_series()))


def add_timestamps(x, step_seconds):
    return _build_frame(x, np.arange(len(x)) * step_seconds + 1_704_067_200)


def _build_frame(x, epoch_seconds):
    return pl.DataFrame(x).insert_column(0, pl.from_epoch(pl.Series("timestamp", epoch_seconds)))


def _find_incidents(labels):
    """Return the first and last index of each run of nonzero `labels`."""
    return list(np.flatnonzero(np.diff(np.r_[0, labels, 0])).reshape(-1, 2) - [0, 1])


def _load_kpi_series(prefix):
    for path in sorted((get_data_directory() / "kpi").glob(f"{prefix}-*.npz")):
        arrays = np.load(path)
        n, seconds = int(arrays["train_count"]), arrays["start"] + np.cumsum(arrays["steps"])
        frame = _build_frame({"value": arrays["value"].astype(float)}, seconds).fill_nan(None)
        yield LabelledSeries(path.stem, frame, n, _find_incidents(arrays["label"][n:]))


def _load_server_series(prefix):
    """The files hold no times, so they are generated from the step that their sources give."""
    for path in sorted((get_data_directory() / "servers").glob(f"{prefix}-*.npz")):
        arrays = np.load(path)
        frame = add_timestamps(np.r_[arrays["X"], arrays["Xval"]], STEP_SECONDS[prefix])
        yield LabelledSeries(path.stem, frame, len(arrays["X"]), _find_incidents(arrays["yval"]))


def _load_nab_series():
    windows = pl.read_csv(get_data_directory() / "nab-windows.csv", try_parse_dates=True)
    for path in sorted((get_data_directory() / "nab").glob("*.csv")):
        frame = pl.read_csv(path, try_parse_dates=True, infer_schema_length=None)
        n, times = min(int(0.15 * frame.height), 750), frame["timestamp"]
        incidents = [
            ((times < start).sum() - n, (times <= end).sum() - 1 - n)
            for start, end in windows.filter(file=path.name).select("start", "end").rows()
        ]
        incidents = [(first, last) for first, last in incidents if last >= 0]
        yield LabelledSeries(path.stem, frame, n, incidents)
