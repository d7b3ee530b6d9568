"""The saved state: its size, and results that do not depend on where runs end."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import anomcli
from tests.stats.adaptive.support import DAY, WEEK, build_times, generate_hosts
from tests.support import read_model_json

ROW_COUNT = 1_800


def generate_fleet(host_indices, row_count, first_step):
    """Return hosts with two related columns, a nightly job and 3% of empty cells."""
    frame = generate_hosts(host_indices, row_count, first_step, error_rate=0.05)
    random = np.random.default_rng(first_step)
    frame = frame.with_columns(
        cache=3 * pl.col("memory") + random.normal(0, 0.2, len(frame)),
        latency=pl.col("latency") + 40 * (pl.col("time").dt.strftime("%H:%M") == "02:10"),
    )
    return frame.with_columns(
        pl.when(pl.Series(random.random(len(frame)) > 0.03)).then(name)
        for name in ("latency", "memory", "cache")
    )


@pytest.fixture(scope="module")
def single_run():
    """Return a model, rows that include a new host and faults, and their scores in one run."""
    model = anomcli.fit(generate_fleet([0, 1], WEEK, 0), by="host", adaptive=True)
    frame, index = generate_fleet([0, 1, 2], 2 * ROW_COUNT // 5, WEEK), pl.int_range(pl.len())
    is_gap = (pl.col("host") == "h1") & index.is_between(600, 1_000)
    frame = frame.filter(~is_gap)[:ROW_COUNT].with_columns(
        latency=pl.col("latency") + 60 * index.is_between(300, 450) + 90 * (index % 401 == 0),
        memory=pl.col("memory") + 3 * (index > 1_300),
    )
    return model, frame, model.score(frame)


@settings(max_examples=5)
@given(boundaries=st.sets(st.integers(1, ROW_COUNT - 1), min_size=1, max_size=6))
@example(boundaries={1, 2, 3, 95, 96, 97, 350, 864})
def test_run_boundaries_do_not_change_results(single_run, boundaries):
    model, frame, expected = single_run
    log, state, runs = Path("log.csv"), Path("state.json"), []
    state.unlink(missing_ok=True)
    log.write_text(frame.clear().write_csv())
    for start, stop in pairwise([0, *sorted(boundaries), ROW_COUNT]):
        with log.open("a") as stream:
            stream.write(frame[start:stop].write_csv(include_header=False))
        runs.append(model.score(log, state=state).select("flagged", "severity", "log_density"))
    actual = pl.concat(runs)
    assert 100 < expected["flagged"].sum() < ROW_COUNT / 2
    assert actual["flagged"].to_list() == expected["flagged"].to_list()
    # The sums are in float32, and BLAS orders them by the shape of the batch.
    for name in ("severity", "log_density"):
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-4, atol=1e-4)


def generate_wide_rows(host_names, row_count, first_step):
    """Return 11 correlated columns with a daily cycle."""
    steps = np.repeat(first_step + np.arange(row_count), len(host_names))
    noise = np.random.default_rng(first_step).normal(size=(len(steps), 12))
    x = 50 + noise[:, 1:] + noise[:, :1] + 5 * np.sin(2 * np.pi * steps / DAY)[:, None]
    return pl.DataFrame(x).with_columns(build_times(steps), host=pl.Series(host_names * row_count))


def measure_state_bytes(model, frame):
    """Return the size of the series' arrays, without the checkpoint and the scored samples."""
    Path("state.json").unlink(missing_ok=True)
    frame.write_parquet("rows.parquet")
    model.score("rows.parquet", state="state.json")
    return len(json.dumps(read_model_json("state.json")["memory"]))


def test_state_size_per_series():
    """The differences leave out what a file holds once, such as the names of the arrays."""
    model = anomcli.fit(generate_wide_rows(["a"], WEEK, 0), by="host", adaptive=True)
    mature_rows = 13 * WEEK + 31  # The history is full, and the last block almost so.
    one, two = (
        measure_state_bytes(model, generate_wide_rows(names, mature_rows, WEEK))
        for names in (["a"], ["a", "b"])
    )
    few, many = (
        measure_state_bytes(model, generate_wide_rows([f"n{i}" for i in range(count)], 5, WEEK))
        for count in (10, 110)
    )
    assert two - one <= 20_000 and (many - few) / 100 <= 1_200
