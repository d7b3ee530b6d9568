"""Properties of the records of random histories. ANOMCLI_TEST_SEEDS sets their number."""

import os
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest

from tests.alerting.fleet import (
    DAY,
    HOUR,
    STEP_INDEX,
    add_offset,
    fit_fleet,
    for_each_model,
    generate_fleet,
    score_alerts,
    score_run,
    select_rows,
    set_values,
    write_windows,
)
from tests.support import read_model_json

HOST_COUNT, STEP_COUNT, SEED_COUNT = 6, 5 * DAY, int(os.environ.get("ANOMCLI_TEST_SEEDS", 3))


class Fault(NamedTuple):
    column: str
    start: int
    stop: int
    hosts: list[int]


def generate_history(rng, seed):
    """Return rows with faults, empty cells and missing rows; the faults; and a muted window."""
    frame, faults = generate_fleet(STEP_COUNT, HOST_COUNT, seed=seed, max_noise=np.inf), []

    def choose_span(lengths):
        start = int(rng.integers(HOUR, STEP_COUNT - HOUR))
        hosts = rng.choice(HOST_COUNT, rng.choice([1, 1, 2, 4, 6]), replace=False).tolist()
        return start, min(start + int(rng.choice(lengths)), STEP_COUNT), hosts

    for _ in range(5):
        column = str(rng.choice(["latency", "memory", "disk"]))
        faults.append(fault := Fault(column, *choose_span([1, 6, 3 * HOUR, 10 * HOUR, 2 * DAY])))
        frame = add_offset(frame, column, int(rng.choice([50, 150, 600])), *fault[1:])
    frame = set_values(frame, "latency", None, *choose_span([3, 4 * HOUR]))
    frame = frame.remove(select_rows(*choose_span([3, 4 * HOUR])))
    start, stop, hosts = choose_span([HOUR, 8 * HOUR])
    return frame, faults, Fault("", start, stop, hosts)


def check_event_order(records):
    events = defaultdict(list)
    for record in records:
        events[record.id].append(record.event)
    for first, *others in events.values():
        assert first == "opened" and "opened" not in others and "resolved" not in others[:-1]


def find_open_ids(records, step):
    latest = {record.id: record for record in records if record.step <= step}
    return {id_ for id_, record in latest.items() if record.event != "resolved"}


def check_fault(fault, host, first_step, faults, records):
    """`records` are the anomaly records of `host`, with no groups."""
    assert find_open_ids(records, first_step)
    assert not [r for r in records if r.resolution and first_step <= r.step < fault.stop]
    is_known = any(  # The column may still belong to an earlier fault's incident.
        other is not fault
        and other.column == fault.column
        and host in other.hosts
        and other.start <= first_step < other.stop + 6 * HOUR
        for other in faults
    )
    page_steps = [record.step for record in records if record.event != "resolved"]
    assert is_known or any(first_step - 10 <= step <= first_step for step in page_steps)


def check_saved_incidents_are_paged():
    """Each open incident has its own record, or is a member of an open group that has one."""
    saved = read_model_json("state.json")["alerts"]
    member_ids = {id_ for group in saved.get("groups", ()) for id_ in group["members"]}
    for incident in saved.get("open_incidents", ()):
        is_paged = incident.get("has_record", True) or incident["id"] in member_ids
        assert is_paged or incident.get("muted_event") == "opened"


@for_each_model
@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_random_history(adaptive, seed):
    rng, model = np.random.default_rng(seed), fit_fleet(adaptive, HOST_COUNT)
    frame, faults, window = generate_history(rng, seed)
    mute = write_windows(*((f"h{host}", window.start, window.stop - 1) for host in window.hosts))
    records = score_alerts(model, frame, mute=mute, remind="20h")
    ungrouped = score_alerts(model, frame, mute=mute, min_group_size=0)
    check_event_order(records)
    check_event_order(ungrouped)

    for fault, host in [(f, host) for f in faults for host in f.hosts]:
        rows = frame.filter(select_rows(fault.start, fault.stop, [host]))
        rows = rows.drop_nulls(fault.column).remove(select_rows(*window[1:]))
        if (first_step := rows.select(STEP_INDEX.min()).item()) is None:
            continue
        own = [r for r in ungrouped if r.kind == "anomaly" and r.host == f"h{host}"]
        check_fault(fault, host, first_step, faults, own)
        pages = [r for r in records if r.kind == "anomaly" and r.host in (f"h{host}", None)]
        for step in {first_step, *(r.step for r in pages if first_step < r.step < fault.stop)}:
            assert find_open_ids(pages, step)
    for record in records:
        if record.kind == "anomaly" and record.event != "resolved" and record.host:
            assert (
                int(record.host[1:]) not in window.hosts
                or not window.start <= record.step < window.stop
            )

    resumed, cuts = [], {0, STEP_COUNT, *(fault.start + 1 for fault in faults[:2])}
    for start, stop in pairwise(sorted({*cuts, *rng.integers(1, STEP_COUNT, 2).tolist()})):
        resumed += score_run(model, frame, start, stop, mute=mute, remind="20h")
        check_saved_incidents_are_paged()
    assert [record[:-1] for record in resumed] == [record[:-1] for record in records]
    actual, expected = ([record.severity or 0 for record in rs] for rs in (resumed, records))
    assert actual == pytest.approx(expected, rel=1e-5)  # The adaptive detector uses float32.
