"""Alerts about columns that are frozen or empty."""

import pytest

import anomcli
from tests.alerting.logs import (
    HEADER,
    collect_alerts,
    make_fault,
    make_rows,
    run_cron_job,
    train_model,
)
from tests.support import write_csv


@pytest.mark.parametrize(("kind", "value", "start"), [("frozen", 0.5, 30), ("empty", None, 29)])
def test_a_stale_column_alerts_unless_training_had_such_runs(model, kind, value, start):
    fault = make_fault(
        "c", {range(10, 200): lambda _, c2: (value, c2), range(100, 150): lambda *_: (value, value)}
    )
    assert collect_alerts(model, make_rows(range(250), fault=fault)) == [
        ("opened", kind, "c", start),
        ("worsened", kind, "c", start + 90),
        ("resolved", kind, "c", 200),
    ]
    tolerant_model = train_model(make_fault("c", {range(-90, -50): lambda *_: (value, value)}))
    assert collect_alerts(tolerant_model, ["new.csv"]) == []


def train_labelled_model(fault, labelled_minutes):
    minutes = range(-400, 0)
    rows = zip(make_rows(minutes, "a", fault), minutes, strict=True)
    labelled_rows = [[*row, int(minute in labelled_minutes)] for row, minute in rows]
    return anomcli.fit(write_csv("train.csv", labelled_rows, f"{HEADER},label"), by="host")


@pytest.mark.parametrize(("kind", "value", "start"), [("frozen", 0.5, 30), ("empty", None, 29)])
def test_labelled_training_rows_do_not_raise_the_limit(kind, value, start):
    fault = make_fault(
        "a", dict.fromkeys([range(-200, -100), range(10, 99)], lambda _, c2: (value, c2))
    )
    model = train_labelled_model(fault, range(-200, -100))
    alerts = collect_alerts(model, make_rows(range(120), "a", fault))
    assert alerts == [("opened", kind, "a", start), ("resolved", kind, "a", 99)]


def test_labelled_training_rows_do_not_split_a_run():
    labelled_minutes = range(-400, 0, 10)

    def make_error_count(minute, _, c1, c2):
        return 9 * (minute in labelled_minutes), c2

    model = train_labelled_model(make_error_count, labelled_minutes)
    assert collect_alerts(model, make_rows(range(200), "a", make_error_count)) == []


def test_a_refit_that_drops_a_frozen_column_resolves_it(model):
    fault = make_fault("a", {range(50): lambda _, c2: (0, c2)})
    assert len(run_cron_job(model, make_rows(range(50), fault=fault))) == 1
    alerts = run_cron_job(train_model(ignore="c1"), make_rows([50]))
    assert alerts == [("resolved", "frozen", "a", 50)]
