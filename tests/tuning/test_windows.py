from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import anomcli
from anomcli.alerting.evaluation import AlertMetrics, WindowResult
from anomcli.api import ModelResult, get_result
from anomcli.listener import Listener
from anomcli.output.describe_alerts import build_alert_metrics_blocks, build_alert_sweep_blocks
from anomcli.output.json_documents import build_alert_sweep_document
from anomcli.readers.options import Source
from anomcli.readers.text import lines
from anomcli.tuning.windows import _select_threshold, tune_by_windows
from tests.support import write_csv, write_file

MINUTE_COUNT = 1440
FAULTS = [("a", 200, 9), ("b", 500, 12), ("a", 900, 10), ("b", 1300, 0)]
SPIKES = [("a", 50), ("b", 700), ("a", 1100)]


def get_time(minute):
    return datetime(2026, 3, 2) + timedelta(minutes=int(minute))


def make_rows(start, seed, has_faults):
    rng = np.random.default_rng(seed)
    x = {host: rng.uniform(-1.7, 1.7, (MINUTE_COUNT, 2)) for host in "ab"}
    for host, minute, size in FAULTS * has_faults:
        x[host][minute + 2 : minute + 6, 0] += size
    for host, minute in SPIKES * has_faults:
        x[host][minute] = 0, 5
    return [
        [get_time(start + minute), host, *x[host][minute]]
        for minute in range(MINUTE_COUNT)
        for host in "ab"
    ]


def fit_model(**options):
    write_csv("new.csv", make_rows(0, 1, has_faults=True), "time,host,cpu,load")
    write_csv("train.csv", make_rows(-MINUTE_COUNT, 0, has_faults=False), "time,host,cpu,load")
    return anomcli.fit("train.csv", by="host", **options)


def run_tuning(model, windows, data="new.csv"):
    source = Source(windows) if isinstance(windows, str) else Source("-", data=windows)
    fitted, sweep = tune_by_windows(
        get_result(model).fitted, [Source(data)], source, {}, Listener()
    )
    return anomcli.Model(ModelResult(fitted)), sweep


def write_windows(format_time=str, header="host,start,end"):
    rows = [
        [host, format_time(get_time(minute)), format_time(get_time(minute + 5))]
        for host, minute, _ in FAULTS
    ]
    return write_csv("known.csv", rows, header)


@pytest.mark.parametrize("options", [{}, {"adaptive": True}, {"smooth": 5}])
def test_metrics_of_each_threshold_match_score_alerts(options, monkeypatch):
    model = fit_model(**options)
    monkeypatch.setattr(lines, "BLOCK_BYTES", 70_000)
    monkeypatch.setattr(lines, "_HEAD_BYTES", 70_000)
    model, sweep = run_tuning(model, write_windows())
    for index in (0, 8, sweep.best_index):
        alerts = model.score("new.csv", alerts=True, log_epsilon=sweep.log_thresholds[index])
        alerts = alerts.filter(pl.col("event") != "resolved").select("host", "row").rows()
        in_window = np.array(
            [
                [h == host and -10 <= (row - 1) // 2 - t <= 15 for host, t, _ in FAULTS]
                for h, row in alerts
            ]
        )
        metrics = sweep.metrics[index]
        assert (metrics.detected_count, metrics.false_alert_count) == (
            in_window.any(0).sum(),
            (~in_window.any(1)).sum(),
        )
    assert model.log_epsilon == sweep.log_thresholds[sweep.best_index]
    assert metrics.compute_f_score() == max(other.compute_f_score() for other in sweep.metrics)


def test_threshold_separates_spikes_from_faults():
    model, sweep = run_tuning(fit_model(), write_windows())
    document = build_alert_sweep_document(sweep)
    assert (document["caught"], document["incidents"], document["false_alerts"]) == (3, 4, 0)
    assert document["alert_f1"] == 6 / 7
    assert [window["delay"] for window in document["windows"]] == [120, 120, 120, None]
    assert document["sweep"][8]["false_alerts_a_day"] == pytest.approx(3, rel=0.01)
    assert "caught 3 of 4 incidents" in build_alert_sweep_blocks(sweep)[1]
    rows = build_alert_metrics_blocks(sweep.metrics[sweep.best_index])[0].rows
    assert [row[-1] for row in rows[2:]] == ["after 2 minutes", "missed"]
    model.save("model.json")
    assert get_result(anomcli.load("model.json")).fitted.alert_tuning.detected_count == 3


@pytest.mark.parametrize(
    "windows",
    [
        lambda: write_windows(lambda time: time.strftime("%Y-%m-%dT%H:%M")),
        lambda: write_windows(lambda time: f"{time + timedelta(hours=2)}+02:00"),
        lambda: write_windows(lambda time: int((time - datetime(1970, 1, 1)).total_seconds())),
        lambda: write_windows(lambda time: int((time - get_time(0)).total_seconds()) // 30 + 1),
        lambda: write_windows(header="note,Start,End"),
        lambda: pl.read_csv(write_windows(), try_parse_dates=True),
    ],
)
def test_window_time_formats_are_equivalent(windows):
    _, sweep = run_tuning(fit_model(), windows())
    assert sweep.metrics[sweep.best_index].compute_f_score() == 6 / 7


@pytest.mark.parametrize("text", ["", "start,end\n", "start,end"])
def test_without_incidents_the_threshold_exceeds_every_false_alert(text):
    model, _ = run_tuning(untuned := fit_model(), write_file("none.csv", text))
    assert model.log_epsilon < untuned.log_epsilon
    assert model.score("new.csv", alerts=True).is_empty()
    assert run_tuning(untuned, "none.csv", "train.csv")[0].log_epsilon == untuned.log_epsilon


@pytest.mark.parametrize(
    ("false_alert_count", "flagged_count", "expected"), [(3, 100, 0), (3, 900, 8), (500, 100, 8)]
)
def test_sensitive_threshold_cannot_win_by_chance_or_by_flagging_all(
    false_alert_count, flagged_count, expected
):
    def make_metrics(delay, false_alert_count):
        return AlertMetrics(
            "known", [WindowResult("1", "2", (), delay)], 0, false_alert_count, 1000, None, False
        )

    metrics = [make_metrics(0, false_alert_count)] + [make_metrics(None, 0)] * 31
    assert _select_threshold(metrics, np.full(32, flagged_count), 1) == expected


def test_date_covers_a_whole_day_and_uncovered_windows_are_excluded():
    rows = "a,2026-03-02,2026-03-02\nc,2026-03-02,2026-03-02\na,2025-01-01 09:00,2025-01-02\n,,\n"
    metrics = run_tuning(fit_model(), write_file("known.csv", f"host,start,end\n{rows}"))[
        1
    ].metrics[8]
    assert (
        metrics.detected_count,
        len(metrics.windows),
        metrics.uncovered_count,
        metrics.false_alert_count,
    ) == (1, 1, 2, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("from,to\n1,2", "needs the columns start and end"),
        ("start,end\n02/03/2026,02/03/2026", "is not a clear time"),
        ("start,end\n9,2", "ends before it starts"),
        ("start,end\n9,\n1,2", "needs both a start and an end"),
        ("start,end\n10:00,10:30", "Write it as new.csv does, such as 2026-03-02 00:00:00"),
        ("start,end\n2020-01-01,2020-01-02", "no incident in known.csv lies in the data"),
    ],
)
def test_invalid_windows_raise_errors(text, message):
    with pytest.raises(anomcli.Error, match=message):
        run_tuning(fit_model(), write_file("known.csv", text))
