from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import anomcli
from anomcli.alerting.mute import MuteSchedule
from anomcli.api import get_result
from anomcli.listener import Listener
from anomcli.pipeline.reading import Pipeline
from anomcli.pipeline.series_state import SeriesStateStage
from anomcli.readers.options import Source
from tests.alerting.fleet import (
    add_offset,
    fit_fleet,
    for_each_model,
    generate_fleet,
    list_events,
    score_alerts,
    select_rows,
    write_windows,
)
from tests.alerting.logs import HEADER, format_time, make_fault, make_rows, train_model
from tests.support import write_csv, write_file

HOSTS = ["web-1", "web-2", "db[1]", "NA", "007"]


def read_schedule(model, text):
    source = Source(write_file("mute.csv", text))
    return MuteSchedule.from_source(source, get_result(model).fitted.schema)


def read_batch(model, schedule, rows, state_stage=None):
    fitted = get_result(model).fitted
    pipeline = schedule.attach_to(Pipeline.from_model(fitted, {}, Listener(), state_stage))
    with pipeline.open_input(Source(write_csv("new.csv", rows, HEADER))) as mapped_input:
        [(batch, _)] = pipeline.map_batches(mapped_input, len)
    return batch


@pytest.mark.parametrize(
    ("pattern", "expected_hosts"),
    [("WEB-*", HOSTS[:2]), ("web", []), ("", HOSTS), *((host, [host]) for host in HOSTS[2:])],
)
def test_patterns_select_the_muted_series(model, pattern, expected_hosts):
    text = f"host,start,end,owner\n{pattern},{format_time(2)},{format_time(3)},ops\n"
    schedule = read_schedule(model, text)
    batch = read_batch(model, schedule, make_rows(range(5), HOSTS))
    expected = [
        minute in (2, 3) and host in expected_hosts for minute in range(5) for host in HOSTS
    ]
    assert batch.is_muted.tolist() == expected
    assert batch.take_rows(np.arange(10, 15)).is_muted.tolist() == expected[10:15]
    assert schedule.match_series((), batch).sum() == (0 if pattern else 10)
    assert schedule.match_series(("web-9",), batch).sum() == 10 * ("web-1" in expected_hosts)


def test_windows_may_overlap_lack_an_end_or_lie_outside_the_data(model):
    windows = [
        "a,2020-01-01,2020-01-02",
        f"a,{format_time(0)},{format_time(2)}",
        f"a,{format_time(1)},{format_time(1)}",
        f"a,{format_time(4)},",
        "b,2040-01-01,",
    ]
    schedule = read_schedule(model, "\n".join(["host,start,end", *windows]))
    batch = read_batch(model, schedule, make_rows(range(6), "a"))
    assert batch.is_muted.tolist() == [True, True, True, False, True, True]
    assert [schedule.is_muted_at_end(key) for key in [("a",), ("b",), ()]] == [True, False, False]


def test_local_and_zoned_windows_keep_their_own_scales(model):
    text = "start,end\n2026-03-02 00:01,2026-03-02 00:01\n2026-03-01 22:03Z,2026-03-01 22:03Z\n"
    rows = [[f"{time}+02:00", *cells] for time, *cells in make_rows(range(5), "a")]
    batch = read_batch(model, read_schedule(model, text), rows)
    assert np.flatnonzero(batch.is_muted).tolist() == [1, 3]


@pytest.mark.parametrize("zone", [UTC, None])
def test_run_without_rows_uses_the_wall_clock(model, zone):
    now = datetime.now(zone).replace(microsecond=0)
    before, after = now - timedelta(minutes=5), now + timedelta(minutes=5)
    schedule = read_schedule(model, f"host,start,end\na,{before},{after}\nb,{after},\n")
    assert [schedule.is_muted_at_end((host,)) for host in "ab"] == [True, False]


@pytest.mark.parametrize("text", ["", "start,end\n", "start,end,comment\n2020-01-01,2020-01-01,x"])
def test_file_without_current_windows_mutes_nothing(model, text):
    assert not read_batch(model, read_schedule(model, text), make_rows(range(3))).is_muted.any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hostname,start,end\na,2026-03-02,", "hostname cannot select series.*--by host"),
        ("host,start,until\na,2026-03-02,2026-03-03", "needs the columns start and end"),
        ("host,start,end\na,,2026-03-02", "needs a start"),
        ("host,start,end\na,2026-03-02,soon", "'soon' is not a clear time"),
        ("host,start,end\na,2026-03-02,NA", "'NA' is not a clear time"),
        ("host,start,end\na,1400,1500", "'1400' is not a clear time"),
        ("start,end,host\n2026-03-02,2026-03-03,a\n2026-03-02,2026-03-03\n", "line 3"),
    ],
)
def test_ambiguous_mute_file_raises_an_error(model, text, message):
    with pytest.raises(anomcli.Error, match=message):
        read_batch(model, read_schedule(model, text), make_rows(range(3)))


def test_muted_rows_do_not_train_the_adaptive_detector():
    model = train_model(adaptive=True)

    def compute_state(offset, muted_host):
        stage = SeriesStateStage.from_model(get_result(model).fitted)
        schedule = read_schedule(model, f"host,start,end\n{muted_host},{format_time(10)},\n")
        fault = make_fault("a", {range(10, 60): lambda c1, c2: (c1 + offset, c2)})
        read_batch(model, schedule, make_rows(range(60), fault=fault), stage)
        return np.concatenate([a.ravel() for a in stage.to_saved().arrays.values()], dtype=float)

    assert np.array_equal(compute_state(0, "a"), compute_state(2, "a"), equal_nan=True)
    assert not np.array_equal(compute_state(0, "b"), compute_state(2, "b"), equal_nan=True)


def test_counters_advance_in_muted_rows():
    def make_counter_rows(minutes):
        return make_rows(
            minutes, "a", lambda minute, _, c1, c2: (c1, 120 * (minute + 400) + 30 * c2)
        )

    training_path = write_csv("train.csv", make_counter_rows(range(-400, 0)), HEADER)
    model = anomcli.fit(training_path, by="host", counters="c2", adaptive=True)
    muted, unmuted = (
        read_batch(model, read_schedule(model, text), make_counter_rows(range(9)))
        for text in (f"start,end\n{format_time(2)},{format_time(5)}\n", "")
    )
    assert muted.is_muted.sum() == 4
    assert muted.x[:, 1].tolist() == unmuted.x[:, 1].tolist() == [3, 2, 1, 2, 3, 2, 1, 2, 3]


@for_each_model
@pytest.mark.parametrize("kind", ["anomaly", "silent"])
@pytest.mark.parametrize(("stop", "expected_steps"), [(180, []), (300, [201])])
def test_fault_opens_only_if_it_outlasts_the_window(adaptive, kind, stop, expected_steps):
    frame = add_offset(generate_fleet(500, 6), "latency", 100, 110, stop)
    frame = frame.remove(select_rows(110, stop)) if kind == "silent" else frame
    records = score_alerts(fit_fleet(adaptive, 6), frame, mute=write_windows(("h0", 100, 200)))
    assert list_events(records) == [("opened", "h0"), ("recovered", "h0")] * len(expected_steps)
    assert [(r.kind, r.step) for r in records[:1]] == [(kind, step) for step in expected_steps]


@for_each_model
@pytest.mark.parametrize(("stop", "expected_steps"), [(180, []), (300, [201])])
def test_incident_worsens_only_after_the_window(adaptive, stop, expected_steps):
    frame = add_offset(generate_fleet(500), "latency", 100, 50, 400)
    frame = add_offset(frame, "memory", 30, 110, stop)
    records = score_alerts(fit_fleet(adaptive), frame, mute=write_windows(("h0", 100, 200)))
    assert [(record.event, record.step) for record in records] == [
        ("opened", 50),
        *(("worsened", step) for step in expected_steps),
        ("resolved", 429),
    ]


@for_each_model
def test_muted_member_that_outlasts_its_group_is_paged_after_the_window(adaptive):
    frame = add_offset(generate_fleet(500, 6), "latency", 100, 50, 90, range(6))
    frame = add_offset(frame, "latency", 100, 90, 500, [0, 1])
    records = score_alerts(fit_fleet(adaptive, 6), frame, mute=write_windows(("h0", 100, 200)))
    assert list_events(records) == [
        ("opened", None),
        ("opened", "h1"),
        ("opened", "h0"),
        ("recovered", None),
    ]
    assert 149 <= records[1].step < 200 and records[2].step == records[3].step == 201
