"""Generate hosts with a daily cycle and injected faults, and score them in one or more runs."""

from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

import anomcli
from tests.support import append_text, write_csv

START, STEP = datetime(2026, 1, 19), timedelta(minutes=5)
HOUR, DAY = 12, 288  # in steps
STEP_INDEX = ((pl.col("time") - START) / STEP).round().cast(int)

for_each_model = pytest.mark.parametrize("adaptive", [True, False], ids=["adaptive", "fixed"])


class Record(NamedTuple):
    event: str
    host: str | None
    step: int
    resolution: str | None
    series_count: int
    kind: str
    id: str
    reason: str
    severity: float | None


def format_step(step):
    return str(START + step * STEP)


def generate_fleet(stop, host_count=1, start=0, seed=1, max_noise=2):
    """Return hosts h0, h1, ... Noise is clipped at `max_noise` σ, so that it raises no alert."""
    steps = np.repeat(np.arange(start, stop), host_count)
    noise = np.random.default_rng(seed).standard_normal((len(steps), 3)).clip(-max_noise, max_noise)
    return pl.DataFrame(
        {
            "time": np.datetime64(START) + steps * np.timedelta64(STEP),
            "host": [f"h{index}" for index in range(host_count)] * (stop - start),
            "latency": (30 + 5 * np.sin(2 * np.pi * steps / DAY) + noise[:, 0]).round(2),
            "memory": (50 + noise[:, 1]).round(2),
            "disk": (60 + noise[:, 2] / 2).round(2),
        }
    )


@cache
def fit_fleet(adaptive, host_count=1):
    frame = generate_fleet(0, host_count, -14 * DAY, seed=0, max_noise=np.inf)
    options = {"adaptive": True} if adaptive else {"false_alarm_rate": 1e-6}
    return anomcli.fit(frame, by="host", **options)


def select_rows(start, stop, hosts=(0,)):
    is_host = pl.col("host").is_in([f"h{index}" for index in hosts])
    return is_host & STEP_INDEX.is_between(start, stop, closed="left")


def set_values(frame, column, value, start, stop, hosts=(0,)):
    values = pl.when(select_rows(start, stop, hosts)).then(value).otherwise(column)
    return frame.with_columns(values.alias(column))


def add_offset(frame, column, offset, start, stop, hosts=(0,)):
    return set_values(frame, column, (pl.col(column) + offset).round(2), start, stop, hosts)


def write_windows(*windows):
    """Each window is a host pattern, a start step and an inclusive end step."""
    rows = [[host, format_step(start), format_step(end)] for host, start, end in windows]
    return write_csv("windows.csv", rows, "host,start,end")


def score_alerts(model, data, **options):
    if isinstance(data, pl.DataFrame):
        data.write_csv(data := "new.csv")
    records = model.score(data, alerts=True, **options)
    records = records.with_columns(pl.col("time").str.to_datetime("%Y-%m-%dT%H:%M:%S%.f"))
    records = records.with_columns(step=STEP_INDEX)
    return [Record(*row) for row in records.select(Record._fields).rows()]


def score_run(model, frame, start, stop, **options):
    """Append the steps from `start` to `stop` to log.csv, and score it with state.json."""
    rows = frame.filter(STEP_INDEX.is_between(start, stop, closed="left"))
    append_text("log.csv", rows.write_csv(include_header=not Path("log.csv").exists()))
    return score_alerts(model, "log.csv", state="state.json", **options)


def list_events(records):
    """Return the event (or the resolution, if there is one) and the host of each record."""
    return [(record.resolution or record.event, record.host) for record in records]
