"""A simulated week of monitoring, scored in cron-sized increments."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from tests.support import append_text, format_csv_rows, parse_strict_json, write_csv, write_file

HEADER = "time,host,cpu,memory,latency,temperature,requests_total"
STEP, STEPS_PER_DAY = timedelta(minutes=5), 288
TRAINING_STEPS = 7 * STEPS_PER_DAY

pytestmark = pytest.mark.parametrize("options", ["", "--adaptive"])


def format_time(step):
    return str(datetime(2026, 3, 2) + int(step) * STEP)


def to_step(day):
    """Return the step at which `day` of the monitored week begins."""
    return TRAINING_STEPS + round(day * STEPS_PER_DAY)


def simulate_hosts(has_faults):
    """Return two weeks of rows, as a list for each step."""
    rng, steps = np.random.default_rng(5), np.arange(to_step(7))
    hosts = {}
    for name in ("db", "web-1", "web-2", "web-3", "web-4")[: 4 + has_faults]:
        # The noise is bounded, so that no row is an anomaly by chance.
        x = rng.uniform(-1, 1, (len(steps), 5)) * [4, 1, 3, 0.5, 600] + [40, 55, 35, 21, 9000]
        x[:, 4] = np.cumsum(x[:, 4].round())
        hosts[name] = x
    if has_faults:
        hosts["web-1"][to_step(1) :, 1] += 15  # a deploy
        hosts["web-1"][to_step(4) : to_step(4) + 6, 2] = 3040  # an outage
        hosts["db"][to_step(1) :, 1] += np.linspace(0, 12, 6 * STEPS_PER_DAY)  # a leak of 20σ
        hosts["web-2"][to_step(2) : to_step(3), 3] = 21.1  # a frozen sensor
        hosts["web-2"][to_step(5) :, 4] -= hosts["web-2"][to_step(5), 4]  # a counter reset
        hosts["web-3"][to_step(3) : to_step(3.5)] = np.nan  # a silent host
        hosts["web-4"][: to_step(5.5)] = np.nan  # a new host
        hosts["web-4"][:, 0] += 30
    return [
        [[format_time(i), name, *x[i].round(3)] for name, x in hosts.items() if x[i, 0] > 0]
        for i in steps
    ]


def format_steps(steps):
    return format_csv_rows([row for rows in steps for row in rows])


def fit_first_week(cli, steps, options):
    write_file("train.csv", f"{HEADER}\n{format_steps(steps[:TRAINING_STEPS])}")
    write_file("week.csv", f"{HEADER}\n{format_steps(steps[TRAINING_STEPS:])}")
    cli(f"fit train.csv --by host {options}")


def test_a_week_without_faults_has_no_alerts(cli, options):
    fit_first_week(cli, simulate_hosts(has_faults=False), options)
    result = cli("score week.csv --alerts --state state.json -q --fail-on-anomaly")
    assert (result.out, result.err) == ("", "")


def test_each_fault_alerts_and_cron_runs_match_a_replay(cli, options):
    steps = simulate_hosts(has_faults=True)
    fit_first_week(cli, steps, options)
    write_csv("log.csv", [], HEADER)
    write_file("deliver", "if [ -e down ]; then rm down; exit 1; fi; cat >> sent.jsonl")
    statuses = []
    for run, start in enumerate(range(TRAINING_STEPS, len(steps), 83)):
        append_text("log.csv", format_steps(steps[start : start + 20]))
        if run % 7 == 6:
            Path("log.csv").replace("log.csv.1")
            write_csv("log.csv", [], HEADER)
        append_text("log.csv", format_steps(steps[start + 20 : start + 83]))
        if start <= to_step(4) < start + 83:
            write_file("down", "")
        command = "score log.csv --alerts --state state.json -q --exec 'sh deliver'"
        statuses.append(cli(command, status=None).status)
    assert sorted(statuses)[-2:] == [0, 2]

    sent = [parse_strict_json(line) for line in Path("sent.jsonl").read_text().splitlines()]
    replayed = cli("score week.csv --alerts --format jsonl").objects
    # An adaptive model computes in float32, whose last digit depends on the batch's shape.
    tolerance = 1e-5 if options else 0
    for actual, replay in zip(sent, replayed, strict=True):
        severity = replay["severity"] and pytest.approx(replay["severity"], rel=tolerance)
        assert actual == replay | {"row": actual["row"], "severity": severity}

    firing = [alert for alert in sent if alert["event"] != "resolved"]
    expected = [
        ("web-1", "anomaly", "memory", to_step(1), 0),
        ("web-1", "anomaly", "latency=3040", to_step(4), 0),
        ("db", "anomaly", "memory", to_step(1), 6 * STEPS_PER_DAY),
        ("web-2", "frozen", "temperature=21.1", to_step(2), 24),
        ("web-3", "silent", "no rows", to_step(3), 6),
        ("web-4", "anomaly", "cpu=", to_step(5.5), 0),
    ]
    if not options:
        expected.append(("web-4", "new", "training", to_step(5.5), 0))
    matched = []
    for host, kind, reason, start, max_delay in expected:
        matches = [alert for alert in firing if (alert["host"], alert["kind"]) == (host, kind)]
        matches = [alert for alert in matches if reason in alert["reason"]]
        assert format_time(start) <= matches[0]["time"] <= format_time(start + max_delay), reason
        matched += matches
    # An adaptive model also detects that the frozen sensor has lost its noise.
    assert all(alert in matched or alert["reason"].startswith("temperature") for alert in firing)
    assert len(firing) <= 20
    assert sum((alert["host"], alert["kind"]) == ("web-4", "anomaly") for alert in firing) == 1
    resolved_kinds = {alert["kind"] for alert in sent if alert["event"] == "resolved"}
    assert resolved_kinds >= {"frozen", "silent"}
