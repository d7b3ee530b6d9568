"""Alerts about series and logs that stop, and the expiry of silent series."""

import time
from contextlib import nullcontext
from pathlib import Path

import pytest

import anomcli
from tests.alerting.logs import (
    HEADER,
    HOSTS,
    collect_alerts,
    format_time,
    make_rows,
    run_cron_job,
    train_model,
)
from tests.support import append_text, parse_strict_json, write_csv


@pytest.fixture
def advance_clock(monkeypatch):
    def advance_minutes(minutes):
        get_time = time.time
        monkeypatch.setattr(time, "time", lambda: get_time() + 60 * minutes)

    return advance_minutes


def count_open_incidents(model):
    summary = model.stream("log.csv", nullcontext(lambda _: None), alerts=True, state="state.json")
    return {status.key: dict(status.open_incident_counts) for status in summary.series_statuses}


def test_a_silent_host_and_a_silent_log(model):
    rows = make_rows(range(10)) + make_rows(range(10, 30), "ab")
    rows += make_rows([*range(30, 40), *range(90, 99)])
    alerts = collect_alerts(model, rows)
    assert alerts == [
        ("opened", "silent", "c", 15),
        ("resolved", "silent", "c", 30),
        ("opened", "silent", None, 39),
        ("resolved", "silent", None, 90),
    ]
    assert collect_alerts(model, sorted(rows, key=lambda row: row[1])) == alerts
    assert collect_alerts(train_model(minutes=[*range(-400, -200), *range(-180, 0)]), rows) == []


def test_a_timeout_in_cycles_is_not_formatted_as_seconds():
    def write_cycles(name, rows):
        return write_csv(
            name, [[1 + index // 3, *row[1:]] for index, row in enumerate(rows)], HEADER
        )

    model = anomcli.fit(write_cycles("train.csv", make_rows(range(99))), by="host", time="time")
    path = write_cycles("new.csv", make_rows(range(5)) + make_rows(range(30), "ab"))
    reasons = model.score(path, alerts=True)["reason"]
    assert reasons.to_list() == ["no rows for more than 5 units of time"]


def test_an_absent_host_is_silent_unless_most_hosts_are_absent(model):
    assert collect_alerts(model, make_rows(range(20), "ab")) == [("opened", "silent", "c", 6)]
    assert collect_alerts(model, make_rows(range(20), "a")) == []


def test_a_skewed_or_far_future_time_neither_causes_nor_masks_silence(model):
    skewed_rows = [
        [format_time(minute + 60 * (host == "b")), *make_rows([minute], host)[0][1:]]
        for minute in range(50)
        for host in "bac"
    ]
    assert run_cron_job(model, skewed_rows) == []
    run_cron_job(model, [["2099-01-01 00:00:00", "a", 0, 0]])
    alerts = run_cron_job(model, make_rows(range(50, 90), "ac"))
    assert [alert[:3] for alert in alerts] == [("opened", "silent", "b")]


def test_a_dead_host_is_reported_once_and_never_expires(cli):
    model = train_model(minutes=range(-400 * 61, 0, 61), smooth=2)
    rows = make_rows([0]) + make_rows(range(61, 6100, 61), "ab")
    assert len(run_cron_job(model, rows)) == 1
    for start in (100, 1000, 1100):  # The last run ends after 50 days.
        end = 1000 if start == 100 else start + 100
        assert run_cron_job(model, make_rows(range(61 * start, 61 * end, 61), "ab")) == []
    cli("score log.csv --alerts --state state.json --fail-on-anomaly --prometheus m.prom", status=1)
    lines = Path("m.prom").read_text().splitlines()
    assert [line[-2:] for line in lines if '"c"' in line and '"silent"' in line] == [" 1"]
    state = parse_strict_json(Path("state.json").read_text())
    assert state["alerts"]["series"]["keys"] == state["memory"]["keys"] == [["a"], ["b"], ["c"]]


def test_a_host_without_times_expires_by_the_wall_clock_unless_it_has_an_incident(
    cli, advance_clock
):
    write_csv("train.csv", [row[1:] for row in make_rows(range(100))], "host,c1,c2")
    cli("fit train.csv --by host")
    write_csv("log.csv", [["a", 9, 0], ["b", 0, 0], ["c", 0, 0]], "host,c1,c2")
    command = "score log.csv --alerts --state state.json --fail-on-anomaly --prometheus m.prom"
    cli(command, status=1)
    advance_clock(2000)
    cli(command, status=1)
    assert 'host="c"' in Path("m.prom").read_text()
    append_text("log.csv", "b,1,1\n")
    assert cli(command, status=1).rows == []
    assert [f'host="{host}"' in Path("m.prom").read_text() for host in HOSTS] == [True, True, False]
    assert cli(f"{command} --accept all", status=0).column("resolution") == ["accepted"]


@pytest.mark.parametrize(
    ("times", "zone"),
    [
        (["03-29 01:58", "03-29 01:59", "03-29 03:00"], None),
        (["10-25 02:58", "10-25 02:59", "10-25 03:00"], "Europe/Berlin"),
    ],
)
def test_a_daylight_saving_change_is_no_outage(times, zone):
    def make_counter(minute, _, c1, c2):
        return c1, 10**6 + 600 * minute + c2

    model = train_model(make_counter, counters="c2", timezone=zone)
    values = [row[1:] for row in make_rows(range(3), "a", make_counter)]
    rows = [[f"2026-{text}:00", *row] for text, row in zip(times, values, strict=True)]
    assert collect_alerts(model, rows) == []
    rows = [[format_time(minute), *row] for minute, row in zip([58, 59, 120], values, strict=True)]
    assert [alert.kind for alert in collect_alerts(model, rows)] == ["silent", "silent"]


@pytest.mark.parametrize(
    ("time_format", "zone", "expected_count"),
    [
        ("2026-01-11T{}:00Z", None, 2),
        ("2026-01-11T{}:00+01:00", None, 2),
        ("2026-01-11T{}:00", "UTC", 2),
        ("2026-01-11T{}:00", "Europe/Berlin", 2),
        ("2026-01-11T{}:00", None, 0),
    ],
)
def test_a_sunday_gap_is_an_outage_if_the_offset_is_constant(time_format, zone, expected_count):
    times = [time_format.format(text) for text in ("01:58", "01:59", "03:00")]
    path = write_csv("new.csv", [[text, "a", 0, 0] for text in times], HEADER)
    kinds = train_model(timezone=zone).score(path, alerts=True)["kind"]
    assert kinds.to_list() == ["silent"] * expected_count


@pytest.mark.parametrize("logs", [["log.csv"], ["a.csv", "b.csv", "c.csv"]])
def test_the_wall_clock_detects_that_every_log_has_stopped(model, advance_clock, logs):
    def run_job(minutes):
        rows = [make_rows(minutes, host) for host in HOSTS] if logs[1:] else make_rows(minutes)
        return run_cron_job(model, rows, logs)

    assert run_job(range(10)) == run_job([]) == []
    advance_clock(6)
    assert run_job([]) == [("opened", "silent", None, 9)]
    advance_clock(60)
    assert run_job([]) == []
    assert run_job(range(80, 90)) == [("resolved", "silent", None, 80)]


def test_bulk_delivery_is_reported_as_a_stopped_log_only_once(model, advance_clock):
    alerts = []
    for hour in range(4):
        alerts += run_cron_job(model, make_rows(range(60 * hour, 60 * hour + 60)))
        for _ in range(2):
            advance_clock(30)
            alerts += run_cron_job(model, [])
    assert [alert.event for alert in alerts] == ["opened", "resolved"]
    advance_clock(60)
    assert run_cron_job(model, []) == [("opened", "silent", None, 239)]


def test_one_log_for_each_host(model):
    logs = ["a.csv", "b.csv", "c.csv"]

    def run_job(minutes, hosts=HOSTS):
        rows = [make_rows(minutes, host) if host in hosts else [] for host in HOSTS]
        return run_cron_job(model, rows, logs)

    assert run_job(range(60)) == run_job(range(60, 120)) == collect_alerts(model, logs) == []
    alerts = run_job(range(120, 180), "ac")
    assert alerts == collect_alerts(model, logs) == [("opened", "silent", "b", 119)]
    assert run_job([180]) == [("resolved", "silent", "b", 180)]
