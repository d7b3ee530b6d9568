"""Alerts are consistent across batches, files, runs and refits."""

import gzip
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import anomcli
from anomcli.readers.text import lines
from tests.alerting.logs import (
    HEADER,
    collect_alerts,
    collect_anomaly_events,
    format_time,
    make_fault,
    make_rows,
    run_cron_job,
)
from tests.support import append_text, format_csv_rows, write_csv, write_file

FAULTS = st.tuples(
    st.sampled_from(["a", "b", "d", "abcd"]),
    st.integers(0, 120),
    st.integers(1, 60),
    st.sampled_from(["missing", "frozen", "empty", "shift", "ramp", "spike"]),
)


def make_faulty_rows(faults):
    """Each fault is (hosts, first minute, length in minutes, kind)."""
    values = {(m, host): make_rows([m], host)[0][2:] for m in range(150) for host in "abcd"}
    for hosts, start, length, kind in faults:
        for minute, host in list(values):
            if host in hosts and start <= minute < start + length:
                c1, c2 = values.pop((minute, host))
                if kind != "missing":
                    values[minute, host] = {
                        "frozen": (0.5, c2),
                        "empty": (c1, np.nan),
                        "shift": (c1 + 7, c2),
                        "ramp": (c1 * 1.2 ** (minute - start), c2),
                        "spike": (c1, c2 * 20),
                    }[kind]
    return [[format_time(minute), host, *values[minute, host]] for minute, host in sorted(values)]


def test_records_do_not_depend_on_batch_or_run_boundaries(model, monkeypatch):
    def score_records(path, **options):
        return model.score(path, alerts=True, **options).drop("row").rows()

    @settings(max_examples=settings().max_examples // 4)
    @given(st.lists(FAULTS, min_size=3, max_size=9), st.lists(st.integers(1, 500), max_size=4))
    def check_records(faults, boundaries):
        rows = make_faulty_rows(faults)
        expected = score_records(write_csv("new.csv", rows, HEADER))
        Path("state.json").unlink(missing_ok=True)
        write_csv("log.csv", [], HEADER)
        records = []
        with monkeypatch.context() as patch:
            patch.setattr(lines, "BLOCK_BYTES", 2000)
            patch.setattr(lines, "_HEAD_BYTES", 2000)
            for chunk in filter(len, np.split(np.array(rows, object), sorted(boundaries))):
                append_text("log.csv", format_csv_rows(chunk))
                records += score_records("log.csv", state="state.json")
        assert records == expected
        opened_ids = [incident_id for incident_id, event, *_ in expected if event == "opened"]
        assert len(set(opened_ids)) == len(opened_ids)

    check_records()


def test_consecutive_files_are_one_log(model):
    fault = make_fault("a", {range(40, 70): lambda c1, c2: (9 + c1, 0.1 * c2)})
    rows = make_rows(range(48), fault=fault) + make_rows(range(48, 120), "ab", fault)
    earlier, later = write_csv("2.csv", rows[:150], HEADER), write_csv("1.csv", rows[150:], HEADER)
    assert len(alerts := collect_alerts(model, [later, earlier])) == 3
    assert alerts == collect_alerts(model, rows)


def test_overlapping_newest_first_exports_give_the_alerts_of_one_log(model):
    rows = make_rows(range(90), fault=make_fault("a", {range(30, 50): lambda c1, c2: (9 + c1, c2)}))
    alerts = []
    for start in (0, 60, 150):
        alerts += collect_alerts(model, rows[start : start + 120][::-1], state="state.json")
    expected = [("opened", "anomaly", "a", 30), ("resolved", "anomaly", "a", 79)]
    assert alerts == collect_alerts(model, rows) == expected


def test_a_row_from_the_far_future_masks_no_later_row_of_an_export(model):
    rows = [*make_rows(range(9), "a")[::-1], ["2999-01-01 00:00:00", "a", 0, 0]]
    for anomalies in ([], make_rows([9], "a", lambda *_: (9, 0))):
        export = write_csv("new.csv.tmp", anomalies + rows, HEADER)
        write_file("new.csv.gz", gzip.compress(Path(export).read_bytes()))
        records = model.score("new.csv.gz", state="state.json")
        assert len(records.filter("flagged")) == len(anomalies)


def test_a_refit_leaves_incidents_open(model):
    fault = make_fault("a", {range(200): lambda _, c2: (0.5, 9 + c2)})
    alerts = run_cron_job(model, make_rows(range(50), fault=fault))
    assert [alert.kind for alert in alerts] == ["anomaly", "frozen"]
    swapped_rows = [[*row[:2], row[3], row[2]] for row in make_rows(range(-400, 0))]
    new_model = anomcli.fit(write_csv("train.csv", swapped_rows, "time,host,c2,c1"), by="host")
    assert run_cron_job(new_model, make_rows(range(50, 200), fault=fault)) == []
    append_text("log.csv", format_csv_rows(make_rows(range(200, 250))))
    reasons = new_model.score("log.csv", alerts=True, state="state.json")["reason"]
    assert reasons.to_list() == ["changing again: c1", "back to normal: c2=1 (was 0)"]


def test_a_new_host_is_reported_once_until_a_refit(model):
    rows = make_rows(range(90), "abcd", make_fault("d", {range(90): lambda c1, c2: (50 + c1, c2)}))
    alerts = run_cron_job(model, rows[:100]) + run_cron_job(model, rows[100:])
    assert alerts == [("opened", "new", "d", 0), ("opened", "anomaly", "d", 0)]
    new_model = anomcli.fit("log.csv", by="host")
    append_text("log.csv", format_csv_rows(make_rows([90], "d", lambda *_: (50, 0))))
    records = new_model.score("log.csv", alerts=True, state="state.json")
    assert records.select("event", "kind", "host", "resolution").rows() == [
        ("resolved", "new", "d", "accepted"),
        ("resolved", "anomaly", "d", "accepted"),
    ]


def test_spikes_of_a_new_host_alert_against_the_pooled_baseline(model):
    minutes = range(50, 300, 50)
    rows = make_rows(range(300), "abcd", make_fault("d", {minutes: lambda c1, c2: (50, c2)}))
    alerts = [alert for alert in collect_alerts(model, rows) if alert.event != "resolved"]
    assert alerts == [("opened", "new", "d", 0), *(("opened", "anomaly", "d", m) for m in minutes)]


def test_a_new_host_near_the_pooled_threshold_does_not_flap(model):
    mild_minutes = range(10, 400, 40)
    fault = make_fault("d", {mild_minutes: lambda *_: (5, 0), (320,): lambda *_: (50, 0)})
    rows = make_rows(range(400), "abcd", fault)
    assert collect_anomaly_events(model, rows) == [
        ("opened", 10),
        ("resolved", 40),
        ("opened", 320),
        ("resolved", 360),
    ]
    runs = [run_cron_job(model, rows[start : start + 260]) for start in range(0, len(rows), 260)]
    assert [alert for run in runs for alert in run] == collect_alerts(model, rows)


def test_switching_from_incidents_to_alerts_keeps_incidents_open(model):
    rows = make_rows(range(50), fault=make_fault("a", {range(10): lambda c1, c2: (9 + c1, c2)}))
    write_csv("log.csv", rows[:15], HEADER)
    assert len(model.score("log.csv", incidents=True, state="state.json")) == 1
    assert run_cron_job(model, rows[15:]) == [("resolved", "anomaly", "a", 39)]
