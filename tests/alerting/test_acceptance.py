import os
import pty

import pytest

import anomcli
from tests.alerting.fleet import (
    DAY,
    HOUR,
    STEP_INDEX,
    add_offset,
    fit_fleet,
    for_each_model,
    generate_fleet,
    list_events,
    score_run,
    select_rows,
)
from tests.support import ROOT, read_model_json, run_process, write_file

START, NOW, END = 100, 100 + 3 * HOUR, 4 * DAY
ACCEPTED = ("accepted", "h0")


def generate_shift(hosts=(0,), host_count=1):
    return add_offset(generate_fleet(END, host_count), "memory", 40, START, END, hosts)


@for_each_model
@pytest.mark.parametrize("has_new_rows", [True, False])
def test_accepted_level_is_normal_and_a_further_fault_pages(adaptive, has_new_rows):
    model, frame = fit_fleet(adaptive), add_offset(generate_shift(), "memory", 80, 3 * DAY, END)
    [opened] = score_run(model, frame, 0, NOW)
    stop = NOW + HOUR * has_new_rows
    [accepted] = score_run(model, frame, NOW, stop, accept=opened.id)
    assert (accepted.id, accepted.event, accepted.resolution) == (opened.id, "resolved", "accepted")
    assert [(r.event, r.step) for r in score_run(model, frame, stop, END)] == [("opened", 3 * DAY)]


@for_each_model
def test_id_accepts_only_its_incident_and_all_accepts_the_rest(adaptive):
    model = fit_fleet(adaptive, 6)
    frame = add_offset(generate_shift([0, 1], 6), "latency", 100, START, END, [2])
    first, *_ = score_run(model, frame, 0, NOW)
    assert list_events(score_run(model, frame, NOW, DAY, accept=first.id)) == [ACCEPTED]
    records = score_run(model, frame, DAY, END, accept="all")
    assert list_events(records) == [("accepted", "h1"), ("accepted", "h2")]


@for_each_model
def test_group_id_accepts_every_member(adaptive):
    model, frame = fit_fleet(adaptive, 6), generate_shift(range(5), 6)
    [group] = score_run(model, frame, 0, NOW)
    [record] = score_run(model, frame, NOW, END, accept=group.id)
    assert (record.id, record.resolution, record.series_count) == (group.id, "accepted", 5)


@for_each_model
@pytest.mark.parametrize("accept_step", [START + 4, START + 6 * HOUR], ids=["open", "resolved"])
@pytest.mark.parametrize("host_count", [1, 6])
def test_accepted_daily_excess_is_normal_only_at_its_time_of_day(adaptive, accept_step, host_count):
    model, frame = fit_fleet(adaptive, host_count), generate_fleet(END, host_count)
    for start in (*range(START, END, DAY), END - 50):
        frame = add_offset(frame, "latency", 100, start, start + 6, range(host_count))
    opened, *_ = score_run(model, frame, 0, accept_step)
    records = score_run(model, frame, accept_step, END, accept=opened.id)
    assert [r.step for r in records if r.event != "resolved"] == [END - 50]


@for_each_model
def test_accepted_silent_series_is_forgotten(adaptive):
    model, frame = fit_fleet(adaptive, 6), generate_fleet(END, 6).remove(select_rows(START, END))
    [silent] = score_run(model, frame, 0, DAY)
    assert list_events(score_run(model, frame, DAY, 2 * DAY, accept=silent.id)) == [ACCEPTED]
    assert score_run(model, frame, 2 * DAY, END) == []


def test_accepted_new_series_does_not_reopen():
    model, frame = fit_fleet(False, 6), generate_fleet(DAY, 7)
    [new] = score_run(model, frame, 0, START)
    assert (new.kind, new.host) == ("new", "h6")
    assert list_events(score_run(model, frame, START, NOW, accept=new.id)) == [("accepted", "h6")]
    assert score_run(model, frame, NOW, DAY) == []


def test_refit_accepts_a_new_series():
    frame = generate_fleet(DAY, 7)
    score_run(fit_fleet(False, 6), frame, 0, START)
    assert list_events(score_run(fit_fleet(False, 7), frame, START, DAY)) == [("accepted", "h6")]


@for_each_model
@pytest.mark.parametrize("includes_shift", [True, False])
def test_refit_accepts_only_a_level_that_it_was_trained_on(adaptive, includes_shift):
    frame = generate_shift()
    score_run(fit_fleet(adaptive), frame, 0, 3 * DAY)
    training = frame if includes_shift else generate_fleet(END, seed=2, max_noise=4)
    training = training.filter(STEP_INDEX.is_between(START, 3 * DAY - 1))
    model = anomcli.fit(training, by="host", adaptive=adaptive, false_alarm_rate=1e-6)
    assert list_events(score_run(model, frame, 3 * DAY, END)) == [ACCEPTED] * includes_shift


@pytest.fixture
def incident_id():
    """The id of an open anomaly in state.json."""
    fit_fleet(False).save("model.json")
    return score_run(fit_fleet(False), generate_shift(), 0, NOW)[0].id


def test_unknown_id_is_reported_and_the_others_are_accepted(cli, incident_id):
    result = cli(f"score log.csv --state state.json --accept abc --accept {incident_id}", status=2)
    assert "--accept abc: no open or recent incident" in result.err
    assert result.column("resolution") == ["accepted"]


@pytest.mark.parametrize("stdin_kind", ["terminal", "pipe", "null"])
def test_accept_needs_no_data(incident_id, stdin_kind):
    checkpoints, descriptors = read_model_json("state.json")["inputs"], pty.openpty()
    options = {"terminal": {"stdin": descriptors[1]}, "pipe": {"input": b""}, "null": {}}
    arguments = "score", "--state", "state.json", "--accept", incident_id
    result = run_process(*arguments, **options[stdin_kind])
    for descriptor in descriptors:
        os.close(descriptor)
    assert (result.status, result.column("resolution")) == (0, ["accepted"]), result.err
    assert read_model_json("state.json")["inputs"] == checkpoints
    assert score_run(fit_fleet(False), generate_shift(), NOW, END) == []


def test_incident_of_format_2_is_accepted_by_its_id(cli):
    fixtures = ROOT / "tests" / "fixtures"
    write_file("state.json", (fixtures / "state-2-hosts.json").read_bytes())
    [incident] = read_model_json("state.json")["alerts"]["open_incidents"]
    line = f"score -m {fixtures}/model-2-hosts.json --state state.json --accept {incident['id']}"
    assert [(row["id"], row["resolution"]) for row in cli(line).rows] == [
        (incident["id"], "accepted")
    ]
