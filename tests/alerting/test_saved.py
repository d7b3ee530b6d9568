"""The tracker's part of the state file."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given

import anomcli
from anomcli.alerting.events import AlertDetail, Incident, LogClock, RowLocation
from anomcli.alerting.saved import SavedClocks, SavedIncident, SavedLogClock, SavedTracker
from anomcli.json_file import convert_document, serialize_json
from tests.alerting.logs import (
    HEADER,
    make_fault,
    make_rows,
    run_cron_job,
)
from tests.corruption import corrupt_document
from tests.support import append_text, format_csv_rows, parse_strict_json, write_csv, write_file


def test_saved_keys_are_stable_and_every_field_round_trips():
    first, last = RowLocation(1, "00:01", 60.0), RowLocation(2, "00:02", 120.0)
    detail = AlertDetail("c2=9", (1,), 2.5, -40.0, 3, (-2, 1), 2)
    paging_fields = "worsened", detail, True, 11.0, 12.0, detail
    incident = Incident(("a",), "frozen", "0123", first, last, 4, 5, detail, 6, *paging_fields)
    clock = LogClock(7, last, 8.0, True)
    clocks = SavedClocks((SavedLogClock.from_clock(clock),), 9.0, 10.0)
    saved = SavedTracker((SavedIncident.from_incident(incident),), ("c1", "c2"), None, clocks)
    document = json.loads(serialize_json(saved))
    expected_last = {"row": 2, "time": "00:02", "instant": 120}
    expected_detail = {"reason": "c2=9", "columns": [1], "severity": 2.5, "log_density": -40}
    expected_detail |= {"view": 3, "symptoms": [-2, 1], "major_count": 2}
    assert document == {
        "open_incidents": [
            {
                "key": ["a"],
                "kind": "frozen",
                "id": "0123",
                "first": {"row": 1, "time": "00:01", "instant": 60},
                "last": expected_last,
                "count": 4,
                "worst_row": 5,
                "worst": expected_detail,
                "tick": 6,
                "muted_event": "worsened",
                "muted": expected_detail,
                "has_record": True,
                "recorded_at": 11,
                "paged_at": 12,
                "paged": expected_detail,
            }
        ],
        "features": ["c1", "c2"],
        "series": None,
        "clocks": {
            "logs": [{"number": 7, "last": expected_last, "idle": 8, "stopped": True}],
            "arrived": 9,
            "delivery": 10,
        },
        "model": None,
        "lifecycles": [],
        "groups": [],
        "resolved_groups": {},
    }
    loaded = convert_document(document, SavedTracker)
    assert loaded.open_incidents[0].to_incident({0: 0, 1: 1}) == incident
    assert loaded.clocks.logs[0].to_clock() == clock


@pytest.mark.parametrize("options", [{}, {"alerts": True}, {"incidents": True}])
def test_the_state_does_not_grow_as_hosts_and_logs_are_replaced(options):
    rows = []
    for run in range(-5, 0):
        rows += make_rows(range(run * 500 * 61, (run + 1) * 500 * 61, 61), ["a", f"pod-{run}"])
    model, sizes = anomcli.fit(write_csv("train.csv", rows, HEADER), by="host", smooth=2), []
    for run in range(6):
        start = run * 500 * 61
        minutes = range(start, start + 500 * 61, 61)
        log = write_csv(f"{run}.csv", make_rows(minutes, ["a", f"pod-{run}"]), HEADER)
        os.utime(log, (1e9 + 60 * start,) * 2)
        model.score(log, state="state.json", **options)
        Path(log).unlink()
        sizes.append(Path("state.json").stat().st_size)
    assert sizes[-1] < 1.02 * sizes[3]


def test_a_corrupt_tracker_gives_a_result_or_an_error_message(model, cli):
    run_cron_job(model, make_rows(range(9), "abd", make_fault("a", {range(9): lambda *_: (9, 0)})))
    append_text("log.csv", format_csv_rows(make_rows(range(9, 50), "ac")))
    state = parse_strict_json(Path("state.json").read_text())
    series = state["alerts"].pop("series")

    @given(corrupt_document(state["alerts"]))
    def check_status(tracker_text):
        template = json.dumps(state | {"alerts": {"series": series, "rest": 0}})
        write_file("state.json", template.replace('"rest": 0}', tracker_text[1:]))
        assert cli("score log.csv --alerts --state state.json", status=None).status in (0, 2)

    check_status()
