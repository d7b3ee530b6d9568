"""Short-lived series, which end with no incident, and series that the user has forgotten."""

import time
from pathlib import Path

import pytest

import anomcli
from anomcli.alerting.silence import SilenceDetector
from tests.alerting.logs import (
    HEADER,
    collect_alerts,
    format_time,
    make_rows,
    run_cron_job,
    train_model,
)
from tests.support import parse_strict_json, write_csv

TRAINING_HOSTS = {
    **dict.fromkeys("ab", range(-1000, 0)),
    **{f"pod-{index}": range(-900 + 100 * index, -860 + 105 * index) for index in range(5)},
    "replaced": range(-950, -50),  # an outlier among the lifetimes
    "running": range(-30, 0),
}


def make_fleet_rows(minutes_by_host):
    rows = [row for host, minutes in minutes_by_host.items() for row in make_rows(minutes, [host])]
    return sorted(rows, key=lambda row: row[0])


def train_fleet_model(minutes_by_host=TRAINING_HOSTS, **options):
    path = write_csv("train.csv", make_fleet_rows(minutes_by_host), HEADER)
    return anomcli.fit(path, by="host", **options)


def select_silent(alerts):
    return [(alert.event, alert.host, alert.minute) for alert in alerts if alert.kind == "silent"]


def read_state_hosts():
    """Return the hosts of the tracker, the detector and the sample history."""
    state = parse_strict_json(Path("state.json").read_text())
    parts = state["alerts"]["series"], state["memory"], state["scored"]["series"]
    return [{key[0] for key in part["keys"]} for part in parts]


@pytest.mark.parametrize("run_size", [1000, 97, 31])
def test_only_series_that_end_as_in_training_are_retired(run_size, monkeypatch):
    detect_updates, retirements = SilenceDetector.detect_updates, []

    def record_retirements(detector, batch, open_keys):
        updates = detect_updates(detector, batch, open_keys)
        for update in (update for update in updates if update.resolution == "retired"):
            text = batch.scored.batch.get_time_text()[update.row_index]
            retirements.append((text, *update.key))
        return updates

    monkeypatch.setattr(SilenceDetector, "detect_updates", record_retirements)
    hosts = {
        "a": range(220),
        "b": range(10),
        "running": range(20),
        "short": range(5, 65),
        "long": range(5, 120),
        "reused": [*range(10, 70), *range(100, 160)],
    }
    model, rows, alerts = train_fleet_model(), make_fleet_rows(hosts), []
    for start in range(0, len(rows), run_size):
        alerts += run_cron_job(model, rows[start : start + run_size])
    assert select_silent(alerts) == [("opened", "b", 15), ("opened", "long", 125)]
    expected = [(25, "running"), (70, "short"), (75, "reused"), (165, "reused")]
    assert sorted(retirements) == [(format_time(minute), host) for minute, host in expected]


@pytest.mark.parametrize(("row_count", "expected"), [(0, []), (70, [("opened", "running", 75)])])
def test_a_lifetime_includes_the_training_rows(row_count, expected):
    rows = make_fleet_rows({"a": range(90), "b": range(90), "running": range(row_count)})
    assert select_silent(collect_alerts(train_fleet_model(), rows)) == expected


def test_a_new_series_is_silent_if_training_had_no_churn(model):
    rows = make_fleet_rows(dict.fromkeys("abc", range(40)) | {"pod": range(10)})
    assert select_silent(collect_alerts(model, rows)) == [("opened", "pod", 15)]


def test_a_short_lived_series_with_its_own_log_is_retired():
    logs = {"a": range(90), "b": range(20), "pod": range(20)}
    paths = [write_csv(f"{host}.csv", make_rows(logs[host], [host]), HEADER) for host in logs]
    assert select_silent(collect_alerts(train_fleet_model(), paths)) == [("opened", "b", 19)]


def test_engines_that_count_cycles_end_with_no_incident():
    rows = [
        [cycle, *row[1:]]
        for index, row_count in enumerate(range(100, 200, 20), 1)
        for cycle, row in enumerate(make_rows(range(row_count), [f"e{index}"]), 1)
    ]
    path = write_csv("engines.csv", rows, HEADER)
    assert anomcli.fit(path, by="host", time="time").score(path, alerts=True).is_empty()


def test_a_pause_between_runs_is_silent_only_if_far_longer_than_in_training():
    model = train_fleet_model({f"e{i}": range(-100 * i, 40 - 100 * i) for i in range(1, 7)})
    rows = make_fleet_rows({"f": range(40), "g": range(120, 160), "h": range(900, 940)})
    assert select_silent(collect_alerts(model, rows)) == [
        ("opened", "g", 159),
        ("resolved", "g", 900),
    ]


def test_the_state_drops_retired_series_after_a_day():
    model = train_fleet_model(smooth=2)
    run_cron_job(model, make_fleet_rows({"a": range(99), "b": range(9), "pod": range(30)}))
    assert all("pod" in hosts for hosts in read_state_hosts())
    for minutes in (range(99, 1600), [1600]):
        run_cron_job(model, make_rows(minutes, "a"))
    assert [hosts - {"replaced"} for hosts in read_state_hosts()] == [{"a", "b"}] * 3


def accept_silence(model):
    """Accept the only open incident, in a run with no new rows."""
    (incident,) = parse_strict_json(Path("state.json").read_text())["alerts"]["open_incidents"]
    records = model.score("log.csv", alerts=True, state="state.json", accept=[incident["id"]])
    assert records.select("id", "event", "kind", "resolution").rows() == [
        (incident["id"], "resolved", "silent", "accepted")
    ]


def test_a_forgotten_series_is_silent_again_only_after_it_returns(model):
    assert len(run_cron_job(model, make_rows(range(5)) + make_rows(range(5, 20), "ab"))) == 1
    accept_silence(model)
    assert run_cron_job(model, make_rows(range(20, 40), "ab")) == []
    alerts = run_cron_job(model, make_rows([40]) + make_rows(range(41, 60), "ab"))
    assert alerts == [("opened", "silent", "c", 46)]


def test_a_forgotten_silence_of_the_whole_log_does_not_reopen(monkeypatch):
    model, get_time = train_model(), time.time
    run_cron_job(model, make_rows(range(10)))
    monkeypatch.setattr(time, "time", lambda: get_time() + 3600)
    assert run_cron_job(model, []) == [("opened", "silent", None, 9)]
    accept_silence(model)
    assert run_cron_job(model, []) == run_cron_job(model, make_rows(range(80, 90))) == []
