"""Generate logs with injected faults, and collect the alerts that they raise."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import anomcli
from tests.support import append_text, format_csv_rows, write_csv

HEADER = "time,host,c1,c2"
HOSTS = "abc"
START = datetime(2026, 3, 2)


class AlertRecord(NamedTuple):
    event: str
    kind: str
    host: str | None
    minute: float


def format_time(minute):
    return str(START + timedelta(minutes=minute))


def make_rows(minutes, hosts=HOSTS, fault=None):
    """Return rows with μ = 0 and Σ = I. `fault(minute, host, c1, c2)` may return other values."""
    rows = []
    for minute in minutes:
        for host in hosts:
            values = [(-1) ** minute, (-1) ** (minute // 2)]
            values = (fault and fault(minute, host, *values)) or values
            rows.append([format_time(minute), host, *values])
    return rows


def make_fault(faulty_host, transforms):
    """Return a fault of one host. `transforms` maps a range of minutes to a function of c1, c2."""

    def apply_fault(minute, host, *values):
        for minutes, transform in transforms.items():
            if host == faulty_host and minute in minutes:
                values = transform(*values)
        return values

    return apply_fault


def train_model(fault=None, minutes=range(-400, 0), **options):
    path = write_csv("train.csv", make_rows(minutes, fault=fault), HEADER)
    model = anomcli.fit(path, by="host", **options)
    model.save("model.json")
    return model


def collect_alerts(model, data, **options):
    """Score `data`, which is a list of rows or of paths."""
    data = write_csv("new.csv", data, HEADER) if isinstance(data[0], list) else data
    records = model.score(data, alerts=True, **options).select("event", "kind", "host", "time")
    return [
        AlertRecord(event, kind, host, (datetime.fromisoformat(time) - START).total_seconds() / 60)
        for event, kind, host, time in records.rows()
    ]


def collect_anomaly_events(model, data, **options):
    alerts = collect_alerts(model, data, **options)
    return [(alert.event, alert.minute) for alert in alerts if alert.kind == "anomaly"]


def run_cron_job(model, new_rows, logs=("log.csv",)):
    """Append `new_rows` (a list for each log, if there are several), and score with a state."""
    for log, rows in zip(logs, new_rows if len(logs) > 1 else [new_rows], strict=True):
        append_text(log, f"{HEADER}\n" * (not Path(log).exists()) + format_csv_rows(rows))
    return collect_alerts(model, list(logs), state="state.json")
