"""Monitoring with extreme values in the input, or with a corrupt model or state file."""

import json
import random
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

import anomcli
from tests.corruption import ODD_VALUES, iter_paths, with_value
from tests.support import append_text, format_csv_rows, write_csv, write_file

HEADER = "time,host,cpu,memory,requests_total"


def make_rows(row_count):
    noise = np.random.default_rng(0).uniform(-1, 1, (row_count, 3))
    return [
        [
            datetime(2026, 3, 2) + timedelta(minutes=5 * index),
            "a",
            30 + cpu,
            55 + memory,
            900 * index + jitter,
        ]
        for index, (cpu, memory, jitter) in enumerate((noise * [2, 1, 50]).round(2).tolist())
    ]


@pytest.mark.parametrize(
    ("column", "corrupt_value", "row_count"),
    [
        (3, lambda _: "inf", 40),
        (3, lambda value: value * 1e300, 40),
        (3, lambda _: 55, 1000),
        (4, lambda _: 2**64, 1),
        (0, lambda time: time.replace(year=2099), 40),
        (0, lambda time: time.replace(year=1970), 40),
    ],
    ids=["infinite", "huge", "constant", "counter", "future", "past"],
)
def test_an_adaptive_model_recovers(column, corrupt_value, row_count):
    rows = make_rows(1500 + row_count)
    model = anomcli.fit(write_csv("train.csv", rows[:600], HEADER), by="host", adaptive=True)
    for row in rows[620 : 620 + row_count]:
        row[column] = corrupt_value(row[column])
    rows[-1][3] += 10
    alerts = model.score(write_csv("log.csv", rows[600:], HEADER), alerts=True, state="state.json")
    assert alerts.select("event", "row").row(-1) == ("opened", len(rows) - 600)
    assert (
        alerts["event"].to_list().count("opened") == alerts["event"].to_list().count("resolved") + 1
    )


@pytest.mark.parametrize("name", ["model.json", "state.json"])
def test_a_corrupt_file_gives_a_result_or_an_error(cli, name):
    rows = make_rows(260)
    for row in rows[210:]:
        row[3] = 70
    cli(f"fit {write_csv('train.csv', rows[:200], HEADER)} --by host --adaptive")
    write_csv("log.csv", rows[200:240], HEADER)
    command = "score log.csv --alerts --state state.json --prometheus out.prom -q"
    assert {"anomaly", "frozen"} <= set(cli(command).column("kind"))
    append_text("log.csv", format_csv_rows(rows[240:]))
    originals = {
        file_name: Path(file_name).read_text() for file_name in ("model.json", "state.json")
    }
    document, rng = json.loads(originals[name]), random.Random(0)
    paths = [path for path in iter_paths(document) if path and "arrays" not in path[:-2]]
    for path in rng.sample(paths, 30):
        for file_name, text in originals.items():
            write_file(
                file_name,
                with_value(document, path, rng.choice(ODD_VALUES)) if file_name == name else text,
            )
        result = cli(command, status=None)
        assert result.status == 0 or (result.status, result.err.count("\n")) == (2, 1)
