"""Evaluate reasons, incidents and groups on real series with known faults."""

import io
import subprocess
import time

import numpy as np
import polars as pl

from tests.benchmarks.fleet import measure_fleet_pages
from tests.benchmarks.timing import (
    ANOMCLI,
    WORK_DIRECTORY,
    get_data_directory,
    print_header,
    print_row,
    run_command,
)

TAXI_NORMAL_BEFORE = "2014-10-25"
TAXI_EVENTS = [
    ("2014-10-30", "2014-11-03"),
    ("2014-11-25", "2014-11-29"),
    ("2014-12-23", "2014-12-27"),
    ("2014-12-29", "2015-01-03"),
    ("2015-01-24", "2015-01-29"),
]


def run_score(arguments):
    command = f"{ANOMCLI} score -q {arguments}"
    output = subprocess.check_output(command, shell=True, cwd=WORK_DIRECTORY)
    return pl.read_csv(io.BytesIO(output), infer_schema_length=None)


def measure_reason_accuracy(directory):
    titles = "known incidents", "first column named is a culprit", "flagged", "incidents"
    print_header("server", *titles)
    totals = np.zeros(4, int)
    for path in sorted(directory.glob("machine-*.npz")):
        run_command(f"{ANOMCLI} fit -q {path}")
        # This ε flags every row, so every row has a reason.
        records = run_score(f"{path}:Xval --epsilon 1e100000")
        known_incidents = path.with_name(f"{path.stem}-culprits.txt").read_text().split()
        correct_count = 0
        for line in known_incidents:
            row_range, faulty_columns = line.split(":")
            start, end = map(int, row_range.split("-"))
            reason = records[start:end].sort("log_density")["reason"][0]
            correct_count += reason.partition("=")[0].removeprefix("x") in faulty_columns.split(",")
        incidents = run_score(f"{path}:Xval --incidents")
        counts = len(known_incidents), correct_count, incidents["count"].sum(), incidents.height
        totals += counts
        print_row(path.stem, *(f"{count:,}" for count in counts))
    print_row("all", totals[0], f"{totals[1] / totals[0]:.1%}", f"{totals[2]:,}", totals[3])


def measure_taxi_detection(path):
    frame = pl.read_csv(path)
    is_training = pl.col("timestamp") < TAXI_NORMAL_BEFORE
    frame.filter(is_training).write_csv(WORK_DIRECTORY / "taxi-normal.csv")
    frame.filter(~is_training).write_csv(WORK_DIRECTORY / "taxi-later.csv")
    print_header("taxi model", "events found", "false rows")
    for options in ("", "--by hour,weekend"):
        run_command(f"{ANOMCLI} fit -q taxi-normal.csv {options}")
        records = run_score("taxi-later.csv --all")
        days, is_flagged = records["timestamp"].str.slice(0, 10), records["flagged"] == 1
        event_masks = [(days >= first) & (days <= last) for first, last in TAXI_EVENTS]
        normal_flags = is_flagged.filter(pl.Series(~np.any(event_masks, axis=0)))
        detected_count = sum((mask & is_flagged).any() for mask in event_masks)
        print_row(
            f"`fit {options}`",
            f"{detected_count} of {len(TAXI_EVENTS)}",
            f"{normal_flags.sum()} of {len(normal_flags):,}",
        )


def measure_pipe_latency():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    delays = []
    with subprocess.Popen(
        f"{ANOMCLI} score -q --format jsonl", shell=True, cwd=WORK_DIRECTORY, **pipes
    ) as process:
        process.stdin.write(b"timestamp,value\n")
        for _ in range(10):
            start = time.perf_counter()
            process.stdin.write(b"2015-01-01 00:00:00,999999\n")
            process.stdout.readline()
            delays.append(time.perf_counter() - start)
    print(f"\nA live pipe answers in {max(delays[1:]):.2f} s ({delays[0]:.2f} s with start-up).")


if __name__ == "__main__":
    WORK_DIRECTORY.mkdir(exist_ok=True)
    measure_fleet_pages()
    measure_reason_accuracy(get_data_directory() / "servers")
    measure_taxi_detection(get_data_directory() / "exports" / "nyc-taxi.csv")
    measure_pipe_latency()
