import pytest

from tests.support import write_csv


def run_report(cli, options):
    return cli(f"report new.csv {options} --format json").json["data"]


@pytest.mark.parametrize(
    ("options", "row_count"),
    [
        ("--group B", 432),
        ("--to 2026-03-04", 288),
        ("--from 2026-03-05 --to 2026-03-05 --group a", 144),
        ("--from '2026-03-05 11:00' --to 2026-03-05T12:00", 14),
        ("--from 2026-03-06T23:00:00+01:00", 24),
        ("--group b,11", 18),
    ],
)
def test_scope_selects_rows(host_files, cli, options, row_count):
    cli("fit train.csv --by host,hour")
    assert run_report(cli, options)["rows"] == row_count


@pytest.mark.parametrize(
    "fit_options", ["--smooth 6", "--adaptive", "--adaptive --only-high lat", ""]
)
def test_scope_does_not_change_scores_or_incidents(host_files, cli, fit_options):
    cli(f"fit train.csv --by host {fit_options}")
    start = "2026-03-05 11:30"
    scored = [r for r in cli("score new.csv").rows if r["host"] == "b" and r["time"] >= start]
    worst = max(scored, key=lambda row: float(row["severity"]))
    data, unscoped = run_report(cli, f"--group b --from '{start}'"), run_report(cli, "")
    assert (data["flagged"], data["worst_rows"][0]["reason"]) == (len(scored), worst["reason"])
    overlapping = [
        i for i in unscoped["incidents"] if i["key"] == ["b"] and i["last_time"] >= start
    ]
    assert data["incidents"] == overlapping != []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--group c", "The data has: a, b."),
        ("--from yesterday", "not a time like the data's"),
        ("--from 11:00", "not a time like the data's"),
        ("--from 2026-03-06 --to 2026-03-05", "later than --to"),
        ("--from 2027-01-01", "no rows"),
    ],
)
def test_invalid_or_empty_scope_is_an_error(host_files, cli, error, options, message):
    cli("fit train.csv --by host")
    assert message in error(f"report new.csv {options}")


def test_scope_requires_groups_and_dates(square, error):
    assert "--by" in error("report --group a")
    assert "no dates" in error("report --from 2026-03-01")


def test_period_accepts_numeric_times(cli):
    cli(f"fit {write_csv('new.csv', [[i, i % 7] for i in range(200)], 'cycle,x')} --time cycle")
    assert run_report(cli, "--from 10 --to 19")["rows"] == 10


def test_known_incidents_are_evaluated_within_the_scope(host_files, cli):
    cli("fit train.csv --by host --false-alarm-rate 1e-7")
    windows = [
        ["2026-03-05 10:40", "2026-03-05 13:00", "b"],
        ["2026-03-06 01:00", "2026-03-06 02:00", "a"],
    ]
    option = f"--windows {write_csv('known.csv', windows, 'start,end,host')}"
    unscoped = run_report(cli, option)["windows"]
    assert [window["delay"] for window in unscoped["windows"]] == [1200, None]
    assert (unscoped["caught"], unscoped["false_alerts"], unscoped["alert_f1"]) == (1, 0, 2 / 3)
    assert "after 20 minutes" in cli(f"report new.csv {option}").out
    for scope, expected in {
        "--group a": (1, 0),
        "--group b": (1, 1),
        "--to 2026-03-05": (1, 1),
    }.items():
        scoped = run_report(cli, f"{option} {scope}")["windows"]
        assert (scoped["incidents"], scoped["caught"], scoped["false_alerts"]) == (*expected, 0)
