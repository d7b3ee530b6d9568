from pathlib import Path

import numpy as np
import pytest

import anomcli
from anomcli.alerting.events import AlertDetail, Incident
from anomcli.reporting.incidents import ReportedIncident, select_worst_incidents
from tests.support import write_csv, write_file


@pytest.fixture
def faulty_hosts(host_files, cli):
    """Host a's thr freezes and later empties, and host b stops on the last day."""
    cli("fit train.csv --by host --false-alarm-rate 1e-7")
    header, *lines = Path("new.csv").read_text().splitlines()
    rows = [line.split(",") for line in lines]
    for row in rows[100:200:2]:
        row[3] = "300"
    for row in rows[300:400:2]:
        row[3] = ""
    remaining = [row for row in rows if row[1] == "a" or row[0] < "2026-03-06"]
    write_file("new.csv", "\n".join([header, *map(",".join, remaining), ""]))


def test_incidents_of_every_kind_match_the_alerts(faulty_hosts, cli):
    incidents = cli("report new.csv --format json").json["data"]["incidents"]
    opened = [row for row in cli("score new.csv --alerts").rows if row["event"] == "opened"]
    expected = [(row["kind"], [row["host"]], row["time"]) for row in opened]
    assert [(i["kind"], i["key"], i["first_time"]) for i in incidents] == expected
    assert [incident["kind"] for incident in incidents] == ["frozen", "empty", "anomaly", "silent"]
    assert [incident["is_open"] for incident in incidents] == [False, False, False, True]


def test_a_silent_host_is_reported_under_its_group(faulty_hosts, cli):
    output = cli("report new.csv --group b --plots plots").out
    assert "silent" in output and "frozen" not in output
    assert Path("plots/incidents.png").exists()


def test_many_anomalies_do_not_displace_a_frozen_column():
    anomalies = [
        Incident((), worst_detail=AlertDetail(severity=value)) for value in np.arange(2.0, 50)
    ]
    worst = select_worst_incidents(
        map(ReportedIncident.from_incident, [*anomalies, Incident((), "frozen")]), 3
    )
    assert [incident.kind for incident in worst] == ["anomaly", "frozen", "anomaly"]
    assert [incident.severity for incident in worst[::2]] == [49, 48]


def test_incident_outlasts_the_flags_of_an_adaptive_model():
    times = np.datetime64("2026-03-01T00:00") + np.arange(2_000) * np.timedelta64(10, "m")
    values = np.random.default_rng(0).uniform(48, 52, 2_000) + 50 * (np.arange(2_000) >= 600)
    rows = list(zip(times, values.round(3), strict=True))
    model = anomcli.fit(write_csv("train.csv", rows[:500], "time,lat"), adaptive=True)
    report = model.report(write_csv("new.csv", rows[500:], "time,lat"))
    (incident,) = report.incidents
    assert incident.is_open and incident.flagged_count < 1_000 and incident.last_row == 1_500
    assert model.report("new.csv", from_="2026-03-14").incident_count == 1
