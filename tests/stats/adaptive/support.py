"""Generated series for the tests of the adaptive detector. Rows are 5 minutes apart by default."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

import anomcli

HOUR, DAY, WEEK = 12, 288, 7 * 288
TRAINING_ROWS = 2 * WEEK
MONDAY = datetime(2026, 1, 5, tzinfo=UTC).timestamp()


def generate_noise(row_count, seed=0):
    """Return cpu, memory and queue, with means of 50, 200 and 10, and σ = 1."""
    return np.random.default_rng(seed).standard_normal((row_count, 3)) + np.array([50, 200, 10])


def generate_split_noise(day_count):
    """Return the training rows and `day_count` more days, and a view of those days."""
    x = generate_noise(TRAINING_ROWS + day_count * DAY)
    return x, x[TRAINING_ROWS:]


def build_times(steps, step_seconds=300):
    return pl.from_epoch(pl.Series("time", (MONDAY + step_seconds * steps).astype(int)))


def build_frame(x, step_seconds=300, steps=None):
    frame = pl.DataFrame(x, ["cpu", "memory", "queue"], orient="row").fill_nan(None)
    steps = np.arange(len(x)) if steps is None else steps
    return frame.insert_column(0, build_times(steps, step_seconds))


def fit_and_score(x, training_rows=TRAINING_ROWS, step_seconds=300, steps=None, **options):
    frame = build_frame(x, step_seconds, steps)
    return anomcli.fit(frame[:training_rows], adaptive=True, **options).score(frame[training_rows:])


def get_flagged_indices(scores):
    return np.flatnonzero(scores["flagged"]).tolist()


def generate_hosts(host_indices, row_count, first_step=0, error_rate=None):
    """Return rows in time order: a daily cycle in latency, flat memory and optional errors."""
    steps, frames = first_step + np.arange(row_count), []
    for index in host_indices:
        random = np.random.default_rng([index, first_step])
        columns = {
            "time": build_times(steps),
            "host": [f"h{index}"] * row_count,
            "latency": random.normal(30 + 5 * np.sin(2 * np.pi * steps / DAY)),
            "memory": random.normal(50, 1, row_count),
        }
        errors = {} if error_rate is None else {"errors": random.poisson(error_rate, row_count)}
        frames.append(pl.DataFrame(columns | errors))
    return pl.concat(frames).sort("time", maintain_order=True)
