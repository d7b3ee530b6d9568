"""No command's result depends on where the input is split into blocks."""

from unittest.mock import patch

import numpy as np
import polars as pl
import pytest

from anomcli.parallel import run_in_order
from anomcli.readers.text import lines
from tests.series import generate_fleet, replace_cells, write_frame


def make_labelled_frame(first):
    frame = generate_fleet(150, first=first).with_columns(label=0)
    frame = replace_cells(frame, range(7, 300, 37), "thr", None)
    anomaly_rows = [40, 42, 44, 201, 290]
    return replace_cells(
        replace_cells(frame, anomaly_rows, "lat", pl.col("lat") + 25), anomaly_rows, "label", 1
    )


def is_approx_equal(first, second):
    if isinstance(first, dict):
        return first.keys() == second.keys() and is_approx_equal(
            [*first.values()], [*second.values()]
        )
    if isinstance(first, list):
        return len(first) == len(second) and all(map(is_approx_equal, first, second))
    return first == (pytest.approx(second, rel=1e-4) if isinstance(first, float) else second)


@pytest.mark.parametrize(
    ("fit_options", "block_bytes"),
    [("--counters none", 1900), ("--by host --smooth 4", 2500), ("--by host --adaptive", 3700)],
)
def test_results_are_independent_of_block_size(cli, fit_options, block_bytes):
    (
        write_frame(make_labelled_frame(0), "train.csv"),
        write_frame(make_labelled_frame(150), "new.csv"),
    )

    def run_commands():
        return [
            cli(f"fit train.csv {fit_options} --format json").json,
            cli("tune new.csv --format json").json,
            cli("report new.csv --format json").json,
            *(
                cli(f"score new.csv {option} --format jsonl").objects
                for option in ("--all", "--top 7", "--incidents", "--alerts")
            ),
        ]

    expected = run_commands()
    with patch.multiple(lines, BLOCK_BYTES=block_bytes, _HEAD_BYTES=block_bytes):
        for actual_result, expected_result in zip(run_commands(), expected, strict=True):
            assert is_approx_equal(actual_result, expected_result)


@pytest.mark.parametrize("stage", ["iterating", "running"])
def test_thread_pool_propagates_panic(stage):
    def raise_panic():
        raise pl.exceptions.PanicException("simulated panic")

    def iter_jobs():
        yield lambda: 1
        yield raise_panic if stage == "running" else raise_panic()

    outputs = run_in_order(iter_jobs())
    assert next(outputs) == 1
    with pytest.raises(pl.exceptions.PanicException):
        next(outputs)


def test_top_returns_most_severe_rows(cli, small_blocks):
    cli(f"fit {write_frame(generate_fleet(200), 'train.csv')} --by host")
    all_rows = cli(f"score {write_frame(make_labelled_frame(200), 'new.csv')} --all")
    top = cli("score new.csv --top 12")
    order = np.argsort(-np.array(all_rows.column("severity", float)), kind="stable")[:12]
    assert top.numbers == (order + 1).tolist()
    assert all(top.column("reason")) and 0 in top.flags
