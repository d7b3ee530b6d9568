import pytest

import anomcli
from tests.alerting.fleet import (
    DAY,
    HOUR,
    add_offset,
    fit_fleet,
    for_each_model,
    generate_fleet,
    score_alerts,
    score_run,
    select_rows,
    write_windows,
)
from tests.support import SQUARES

START, INTERVAL = 100, 12 * HOUR


def generate_outage(hosts):
    return add_offset(generate_fleet(2 * DAY, 6), "latency", 100, START, START + 30 * HOUR, hosts)


def list_reminder_steps(records):
    return [record.step for record in records if record.event == "reminder"]


@for_each_model
@pytest.mark.parametrize("host_count", [1, 6])
def test_open_incident_or_group_is_repeated(adaptive, host_count):
    records = score_alerts(fit_fleet(adaptive, 6), generate_outage(range(host_count)), remind="12h")
    assert [record.event for record in records] == ["opened", "reminder", "reminder", "resolved"]
    assert list_reminder_steps(records) == [START + INTERVAL, START + 2 * INTERVAL]
    assert {(record.id, record.series_count) for record in records} == {(records[0].id, host_count)}
    assert records[1].reason.endswith(records[0].reason)


def test_worsened_record_restarts_the_interval():
    frame = add_offset(generate_outage([0]), "memory", 30, START + 70, START + 80)
    records = score_alerts(fit_fleet(False, 6), frame, remind="12h")
    assert list_reminder_steps(records) == [START + 70 + INTERVAL, START + 70 + 2 * INTERVAL]


def test_silent_series_is_repeated_across_runs():
    model, frame = fit_fleet(False, 6), generate_fleet(2 * DAY, 6).remove(select_rows(START, 999))
    runs = (0, 200), (200, 200), (200, 300), (300, 2 * DAY)
    records = [record for run in runs for record in score_run(model, frame, *run, remind="12h")]
    assert [(r.event, r.kind) for r in records] == [("opened", "silent")] + 3 * [
        ("reminder", "silent")
    ]
    assert records == score_alerts(model, frame, remind="12h")


@pytest.mark.parametrize(
    ("host_count", "pattern", "expected_step"),
    [(1, "h0", 301), (1, "h1", 244), (6, "h*", 301), (6, "h0", 244)],
)
def test_reminder_waits_while_all_its_series_are_muted(host_count, pattern, expected_step):
    frame, mute = generate_outage(range(host_count)), write_windows((pattern, 200, 300))
    records = score_alerts(fit_fleet(False, 6), frame, remind="12h", mute=mute)
    assert list_reminder_steps(records) == [expected_step, expected_step + INTERVAL]


def test_reminders_require_dates():
    with pytest.raises(anomcli.Error, match="--remind needs dates"):
        anomcli.fit(SQUARES).score(SQUARES, alerts=True, remind="1h")
