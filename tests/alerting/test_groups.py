import pytest

from tests.alerting.fleet import (
    DAY,
    HOUR,
    add_offset,
    fit_fleet,
    for_each_model,
    generate_fleet,
    list_events,
    score_alerts,
    select_rows,
    write_windows,
)

pytestmark = for_each_model

HOST_COUNT, START, END = 6, 100, 100 + 6 * HOUR
OPENED, RECOVERED = ("opened", None), ("recovered", None)


@pytest.fixture
def model(adaptive):
    return fit_fleet(adaptive, HOST_COUNT)


def generate_outage(hosts=range(HOST_COUNT)):
    return add_offset(generate_fleet(2 * DAY, HOST_COUNT), "latency", 100, START, END, hosts)


def test_shared_outage_pages_once(adaptive):
    frame = add_offset(generate_fleet(DAY, 20), "latency", 100, START, END, range(20))
    records = score_alerts(fit_fleet(adaptive, 20), frame)
    assert list_events(records) == [OPENED, RECOVERED]
    assert [(r.step, r.series_count) for r in records] == [(START, 20), (END + 29, 20)]
    assert records[0].reason.count("latency=") == 3 and records[0].id == records[1].id


def test_later_series_join_with_no_record(model):
    frame = add_offset(generate_outage(range(4)), "latency", 100, START + 30, END, [4, 5])
    records = score_alerts(model, frame)
    assert list_events(records) == [OPENED, RECOVERED]
    assert [record.series_count for record in records] == [4, 6]


def test_earlier_series_keeps_its_own_records(model):
    frame = add_offset(generate_outage(), "latency", 100, START - 2, START)
    records = score_alerts(model, frame)
    assert list_events(records) == [("opened", "h0"), OPENED, ("recovered", "h0"), RECOVERED]
    assert (records[0].step, records[1].series_count) == (START - 2, 6)


def test_opposite_directions_form_no_group(model):
    frame = add_offset(generate_outage([0, 1]), "latency", -29, START, END, [2, 3])
    assert {record.host for record in score_alerts(model, frame)} == {"h0", "h1", "h2", "h3"}


@pytest.mark.parametrize("delay", [0, 3, 3 * HOUR])
@pytest.mark.parametrize(("column", "offset"), [("memory", 30), ("latency", 2_000)])
def test_member_with_a_different_or_far_worse_fault_is_paged(model, column, offset, delay):
    records = score_alerts(model, add_offset(generate_outage(), column, offset, START + delay, END))
    assert list_events(r for r in records if not r.host) == [OPENED, RECOVERED]
    member_records = [record for record in records if record.host]
    assert list_events(member_records) == [("opened", "h0"), ("recovered", "h0")]
    assert column in member_records[0].reason
    assert START + delay <= member_records[0].step <= START + delay + HOUR


def test_member_that_outlasts_the_group_is_paged(model):
    records = score_alerts(model, add_offset(generate_outage(), "latency", 100, END, END + DAY))
    assert list_events(records) == [OPENED, ("opened", "h0"), RECOVERED, ("recovered", "h0")]
    assert "outlasts its group" in records[1].reason and "5 of 6 series" in records[2].reason
    assert records[3].step == END + DAY + 29


def test_min_group_size_of_zero_pages_each_series(model):
    records = score_alerts(model, generate_outage(), min_group_size=0)
    events = "opened", "recovered"
    assert list_events(records) == [(e, f"h{i}") for e in events for i in range(HOST_COUNT)]


def test_silent_series_form_a_group(model):
    frame = generate_fleet(DAY, HOST_COUNT).remove(select_rows(START, END, range(4)))
    records = score_alerts(model, frame)
    assert list_events(records) == [OPENED, RECOVERED]
    assert {(record.kind, record.series_count) for record in records} == {("silent", 4)}


def test_one_file_for_each_host_gives_the_same_records(model):
    frame, paths = add_offset(generate_outage(), "latency", 100, END, END + DAY), []
    for (host,), rows in frame.partition_by("host", as_dict=True).items():
        paths.append(f"{host}.csv")
        rows.write_csv(paths[-1])
    expected, actual = ([r[:6] for r in score_alerts(model, data)] for data in (frame, paths))
    assert actual == expected


def test_report_counts_members_as_caught(model, cli):
    model.save("model.json")
    generate_outage().write_csv("new.csv")
    path = write_windows(("h1", START, END), ("h5", START, END))
    metrics = cli(f"report new.csv --windows {path} --format json").json["data"]["windows"]
    assert (metrics["caught"], metrics["false_alerts"]) == (2, 0)
