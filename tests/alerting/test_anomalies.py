"""How flagged rows open, extend and resolve incidents."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.alerting.logs import HEADER, collect_anomaly_events, format_time, make_fault, make_rows
from tests.support import write_csv


def test_the_records_of_one_incident(model, cli):
    fault = make_fault(
        "b", {range(5, 30): lambda c1, c2: (6 + c1, c2), range(20, 22): lambda _, c2: (40, c2)}
    )
    write_csv("new.csv", make_rows(range(70), fault=fault), HEADER)
    records = cli("score new.csv --alerts --format jsonl").objects
    assert (
        " ".join(records[0])
        == "id event kind host row time severity reason series_count resolution"
    )
    assert [record["series_count"] for record in records] == [1, 1, 1]
    assert [record["resolution"] for record in records] == [None, None, "recovered"]
    assert len({record["id"] for record in records}) == 1
    assert [(r["event"], r["row"], r["time"], r["reason"]) for r in records] == [
        ("opened", 17, format_time(5), "c1=5 (expected 0)"),
        ("worsened", 62, format_time(20), "c1=40 (expected 0)"),
        ("resolved", 179, format_time(59), "back to normal: c1=-1 (was 0)"),
    ]
    assert records[1]["severity"] == pytest.approx(8 * records[0]["severity"], rel=0.02)


def test_a_long_pause_does_not_end_an_incident(model):
    rows = make_rows([0, 1, 2, 500, 501], "a", lambda minute, host, c1, c2: (9 + c1, 0))
    assert collect_anomaly_events(model, rows) == [("opened", 0)]
    assert model.score("new.csv", incidents=True)["count"].to_list() == [5]


def test_a_late_row_does_not_put_the_first_time_after_the_last(model):
    write_csv("log.csv", make_rows([7, 9, 3, 5], "a", lambda *_: (9, 0)), HEADER)
    incidents = model.score("log.csv", incidents=True, state="state.json")
    assert incidents.select("first_time", "last_time").rows() == [(format_time(3), format_time(9))]


def test_openings_and_resolutions_match_brute_force(model):
    @given(st.lists(st.tuples(st.sampled_from([1, 1, 1, 1, 40]), st.booleans())), st.integers(0, 5))
    def check_events(steps, gap):
        expected, rows, minute = [], [], 0
        normal_count = None  # rows since the last anomaly, while an incident is open
        for step, is_anomaly in [(1, False), *steps]:
            minute += step
            rows.append([format_time(minute), "a", 9 if is_anomaly else 0, len(rows) % 2])
            if is_anomaly and normal_count is None:
                expected.append(("opened", minute))
            normal_count = 0 if is_anomaly else None if normal_count is None else normal_count + 1
            if normal_count == gap:
                expected, normal_count = [*expected, ("resolved", minute)], None
        assert collect_anomaly_events(model, rows, gap=gap) == expected

    check_events()
