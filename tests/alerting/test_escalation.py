"""When an open incident is reported as worsened."""

import numpy as np
import pytest

from tests.alerting.logs import HEADER, collect_alerts, make_fault, make_rows, train_model
from tests.support import append_text, format_csv_rows, write_csv


def test_oscillation_alerts_once_and_growth_at_each_tripling(model):
    def add_oscillation(minute, host, _, c2):
        return host == "a" and (6 + 5 * np.sin(minute / 3 + 1), c2)

    def add_growth(minute, host, _, c2):
        return host == "a" and (5 * 1.005**minute, c2)

    alerts = collect_alerts(model, make_rows(range(900), fault=add_oscillation))
    assert [alert.event for alert in alerts] == ["opened"]
    alerts = collect_alerts(model, make_rows(range(900), fault=add_growth))
    assert np.diff([alert.minute for alert in alerts]) == pytest.approx([220] * 4, abs=20)


@pytest.mark.parametrize("options", [{}, {"smooth": 5}, {"transform": True}])
def test_a_changed_constant_masks_no_later_fault(options):
    model = train_model(lambda minute, host, c1, c2: (3, c2), **options)
    spikes = dict.fromkeys([range(100, 104), range(300, 304)], lambda *_: (4, 30))
    fault = make_fault("a", {range(400): lambda _, c2: (4, c2)} | spikes)
    rows = make_rows(range(400), fault=lambda minute, host, _, c2: fault(minute, host, 3, c2))
    events = [(alert.event, alert.minute) for alert in collect_alerts(model, rows)]
    assert events == [("opened", 0), ("worsened", 100), ("worsened", 300)]
    assert model.score("new.csv", alerts=True)["reason"][1].startswith("c2=30 (expected")


def test_incidents_are_written_again_when_they_worsen(model):
    fault = make_fault(
        "a", {range(300): lambda c1, c2: (1e3 + c1, c2), range(210, 212): lambda c1, _: (c1, 30)}
    )
    write_csv("log.csv", [], HEADER)
    runs = []
    for start in (0, 100, 200):
        append_text("log.csv", format_csv_rows(make_rows(range(start, start + 100), "a", fault)))
        incidents = model.score("log.csv", incidents=True, state="state.json")
        runs.append(incidents.select("first_row", "last_row", "worst_row").rows())
    assert runs == [[(1, 100, 1)], [], [(1, 300, 211)]]
    assert incidents["reason"][0].startswith("c2=30")
