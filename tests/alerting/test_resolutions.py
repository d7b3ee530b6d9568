import polars as pl
import pytest

from tests.alerting.fleet import (
    DAY,
    HOUR,
    STEP_INDEX,
    add_offset,
    fit_fleet,
    for_each_model,
    generate_fleet,
    list_events,
    score_alerts,
    select_rows,
    set_values,
)

OPENED, WORSENED, RECOVERED = ("opened", "h0"), ("worsened", "h0"), ("recovered", "h0")


@for_each_model
def test_three_day_outage_recovers_only_after_its_end(adaptive):
    frame = add_offset(generate_fleet(7 * DAY), "latency", 570, DAY, 4 * DAY)
    records = score_alerts(fit_fleet(adaptive), frame)
    assert list_events(records) == [OPENED, RECOVERED]
    assert [record.step for record in records] == [DAY, 4 * DAY + 29]
    assert records[0].id == records[1].id and "(was " in records[1].reason


@for_each_model
def test_full_disk_stays_open(adaptive):
    disk = (pl.col("disk") + 30 * (STEP_INDEX - DAY) / DAY).clip(upper_bound=100).round(2)
    frame = set_values(generate_fleet(8 * DAY), "disk", disk, DAY, 8 * DAY)
    records = score_alerts(fit_fleet(adaptive), frame)
    anomalies = list_events(record for record in records if record.kind == "anomaly")
    assert anomalies[0] == OPENED and set(anomalies[1:]) <= {WORSENED}
    assert all(record.event != "resolved" for record in records)


def test_lasting_moderate_rise_becomes_the_new_baseline():
    frame = add_offset(generate_fleet(7 * DAY), "memory", 9, DAY, 7 * DAY)
    records = score_alerts(fit_fleet(True), frame)
    assert list_events(records) == [OPENED, ("new_baseline", "h0")]
    assert 2 * DAY - 1 <= records[1].step <= 3 * DAY
    now, before = records[1].reason.removesuffix(")").partition("memory=")[2].split(" (was ")
    assert (float(now), float(before)) == pytest.approx((59, 50), abs=0.5)


@pytest.mark.parametrize(("adaptive", "offset"), [(False, 9), (True, 40)])
def test_lasting_rise_stays_open_if_large_or_if_the_model_is_fixed(adaptive, offset):
    frame = add_offset(generate_fleet(6 * DAY), "memory", offset, DAY, 6 * DAY)
    assert list_events(score_alerts(fit_fleet(adaptive), frame)) == [OPENED]


@for_each_model
@pytest.mark.parametrize("has_rows", [True, False])
def test_missing_values_do_not_resolve_an_outage(adaptive, has_rows):
    frame = add_offset(generate_fleet(3 * DAY), "latency", 570, DAY, DAY + 10 * HOUR)
    gap = DAY + 3 * HOUR, DAY + 7 * HOUR
    frame = (
        set_values(frame, "latency", None, *gap) if has_rows else frame.remove(select_rows(*gap))
    )
    records = [r for r in score_alerts(fit_fleet(adaptive), frame) if r.kind == "anomaly"]
    assert list_events(records) == [OPENED, RECOVERED]
    assert records[1].step == DAY + 10 * HOUR + 29


@for_each_model
@pytest.mark.parametrize("pause", [3 * HOUR, 12 * HOUR])
@pytest.mark.parametrize("offset", [570, 40])
def test_second_outage_soon_after_a_long_one_pages(adaptive, pause, offset):
    frame = add_offset(generate_fleet(7 * DAY), "latency", 570, DAY, 4 * DAY)
    start = 4 * DAY + pause
    frame = add_offset(frame, "latency", offset, start, start + 5 * HOUR)
    records = score_alerts(fit_fleet(adaptive), frame)
    assert list_events(records) == [OPENED, RECOVERED] * 2
    assert [record.step for record in records[2:]] == [start, start + 5 * HOUR + 29]


@for_each_model
@pytest.mark.parametrize(("column", "offset"), [("memory", 30), ("latency", 900)])
def test_further_fault_worsens_the_open_incident(adaptive, column, offset):
    frame = add_offset(generate_fleet(5 * DAY), "latency", 100, DAY, 4 * DAY)
    frame = add_offset(frame, column, offset, 3 * DAY, 3 * DAY + HOUR)
    records = score_alerts(fit_fleet(adaptive), frame)
    assert list_events(records) == [OPENED, WORSENED, RECOVERED]
    assert records[1].step == 3 * DAY and records[1].reason.startswith(column)
    assert records[2].step >= 4 * DAY


def test_large_shift_soon_after_a_long_outage_is_no_new_baseline():
    frame = add_offset(generate_fleet(6 * DAY), "disk", 600, 100, 100 + 2 * DAY)
    frame = add_offset(frame, "disk", 50, 100 + 3 * DAY, 6 * DAY)
    assert list_events(score_alerts(fit_fleet(True), frame)) == [OPENED, RECOVERED, OPENED]
