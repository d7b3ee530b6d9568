"""Compare alerts on real time series with other detectors'; measure slow faults and throughput.

Arguments select parts to run: ours, rivals, slow_faults, throughput.
"""

import sys
import time
from functools import partial

import numpy as np
import polars as pl

import anomcli
from anomcli.cli.main import run_command
from tests.benchmarks.streaming_corpora import add_timestamps, iter_corpora
from tests.benchmarks.streaming_rivals import RIVALS, find_alert_rows, score_half_space_trees
from tests.benchmarks.timing import WORK_DIRECTORY, get_data_directory, print_header, print_row

SKAB_TRAINING_ROWS = 400
TRAIN_PATH, TEST_PATH, MODEL_PATH, OUTPUT_PATH = (
    WORK_DIRECTORY / name for name in ("train.csv", "later.csv", "series.json", "out.csv")
)


def fit_and_score(frame, training_row_count, fit_options, score_options):
    frame[:training_row_count].write_csv(TRAIN_PATH)
    frame[training_row_count:].write_csv(TEST_PATH)
    for command in (
        ["fit", TRAIN_PATH, "-o", MODEL_PATH, *fit_options],
        ["score", TEST_PATH, "-m", MODEL_PATH, "-o", OUTPUT_PATH, *score_options],
    ):
        if run_command([*map(str, command), "-q"]):
            raise SystemExit(f"failed: {command}")
    return pl.read_csv(OUTPUT_PATH, infer_schema_length=None)


def print_alert_metrics(detectors):
    """Print each detector's F1 (caught of incidents, false alerts) by corpus, and the mean."""
    corpora = list(iter_corpora())
    print_header("detector", *(corpus.name for corpus in corpora), "mean")
    for name, detect_alerts in detectors.items():
        scores, cells = zip(*(c.evaluate_detector(detect_alerts) for c in corpora), strict=True)
        print_row(name, *cells, f"{np.mean(scores):.3f}")


def detect_anomcli_alerts(series, has_times=True, **fit_options):
    """Return the alerts' row indices, counted from the end of training."""
    frame = series.frame if has_times else series.frame.drop("timestamp")
    n = series.training_row_count
    records = anomcli.fit(frame[:n], **fit_options).score(frame[n:], alerts=True)
    alerts = records.filter(pl.col("event").is_in(["opened", "worsened"]))
    return alerts["row"].cast(int).to_numpy() - 1


def detect_rival_alerts(score_rows, series):
    """Not every rival accepts empty cells, so they take the previous value."""
    frame = series.frame.fill_null(strategy="forward").fill_null(strategy="backward")
    x = frame.drop("timestamp").to_numpy().astype(float)
    return find_alert_rows(score_rows(x, series.training_row_count, frame["timestamp"]))


def evaluate_anomcli():
    adaptive = partial(detect_anomcli_alerts, adaptive=True)
    print_alert_metrics(
        {
            "`fit --adaptive`": adaptive,
            "`fit --adaptive`, no time column": partial(adaptive, has_times=False),
            "`fit`": detect_anomcli_alerts,
        }
    )


def evaluate_rivals():
    print_alert_metrics({name: partial(detect_rival_alerts, f) for name, f in RIVALS.items()})


def evaluate_slow_faults():
    print_header("SKAB", "row F1", "false alarms", "missed")
    for options in ([], ["--smooth", "10"]):
        flags, labels = [], []
        for path in sorted((get_data_directory() / "skab").glob("*.csv")):
            frame = pl.read_csv(path, separator=";", infer_schema_length=None)
            metrics = frame.drop("anomaly", "changepoint")
            records = fit_and_score(metrics, SKAB_TRAINING_ROWS, options, ["--all"])
            flags += (records["flagged"] == 1).to_list()
            labels += (frame["anomaly"][SKAB_TRAINING_ROWS:] == 1).to_list()
        flags, labels = np.array(flags), np.array(labels)
        f1 = 2 * (flags & labels).sum() / (flags.sum() + labels.sum())
        rates = f"{flags[~labels].mean():.1%}", f"{1 - flags[labels].mean():.1%}"
        print_row(f"`{' '.join(['fit', *options])}`", f"{f1:.3f}", *rates)


def measure_throughput():
    """anomcli's time includes fitting and reading CSV. HalfSpaceTrees gets an array."""
    x = np.random.default_rng(0).normal(50, 5, (1_000_000, 11)).round(4)
    frame, subset_size = add_timestamps(x, 60), 50_000
    print_header("one series of 11 columns", "rows a CPU-second")
    for name, row_count, run_detector in (
        ("`--adaptive`", len(x), lambda: fit_and_score(frame, subset_size, ["--adaptive"], [])),
        ("HalfSpaceTrees", subset_size, lambda: score_half_space_trees(x[:subset_size], 1000)),
    ):
        start = time.process_time()
        run_detector()
        print_row(name, f"{round(row_count / (time.process_time() - start), -3):,.0f}")


PARTS = {
    "ours": evaluate_anomcli,
    "rivals": evaluate_rivals,
    "slow_faults": evaluate_slow_faults,
    "throughput": measure_throughput,
}

if __name__ == "__main__":
    WORK_DIRECTORY.mkdir(exist_ok=True)
    for part_name in sys.argv[1:] or PARTS:
        PARTS[part_name]()
