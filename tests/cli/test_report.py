from pathlib import Path

import numpy as np
import pytest

from tests.support import SAMPLES, format_csv_rows, generate_correlated_rows, write_csv, write_file


def test_report_describes_the_model_the_data_and_the_threshold(cli):
    cli(f"fit {SAMPLES}/monday.csv --by host")
    cli(f"tune {SAMPLES}/tuesday.csv")
    output = cli(f"report {SAMPLES}/tuesday.csv").out
    titles = ["Against the labels", "Groups", "Worst rows", "Incidents", "Strongest correlations"]
    assert all(title in output for title in [*titles, "< chosen", "moved"])
    assert max(map(len, output.splitlines())) <= 80


def test_json_agrees_with_score(cli, small_blocks):
    cli(f"fit {SAMPLES}/monday.csv")
    data = cli(f"report {SAMPLES}/tuesday.csv --format json").json["data"]
    scored = cli(f"score {SAMPLES}/tuesday.csv")
    assert data["flagged"] == len(scored.rows)
    assert data["labels"]["true_positives"] == sum(scored.column("label", int))
    assert data["worst_rows"][0]["row"] == scored.numbers[scored.scores.argmin()]
    assert data["incident_count"] == len(cli(f"score {SAMPLES}/tuesday.csv --incidents").rows)


def test_mean_shift_and_empty_count_of_each_feature(square, cli):
    report = cli(f"report {write_csv('a.csv', [[2, None], [4, -1]])} --format json").json
    assert [(f["moved"], f["empty"]) for f in report["features"]] == [(3, 0), (-1, 1)]


def test_explicit_read_option_overrides_the_saved_one(cli):
    cli(
        f"fit {write_file('a.csv', format_csv_rows(generate_correlated_rows(51, 2)))} --skip-rows 1"
    )
    counts = [
        cli(f"report --format json {options}").json["data"]["rows"]
        for options in ("", "--skip-rows 0")
    ]
    assert counts == [50, 51]


def test_quiet_keeps_warnings_about_unscored_columns(square, cli):
    result = cli(f"report {write_csv('a.csv', [[0, None]] * 5)} -q --html report.html")
    assert result.out == "" and "c2: no value" in result.err
    assert "c2: no value" in Path("report.html").read_text()


def test_a_counter_is_shown_as_a_rate(fit, cli):
    fit(np.c_[np.arange(100), np.arange(100) ** 2], "--time t --counters n", header="t,n")
    assert "n per second" in cli("report").out


def test_400_features_fit_80_columns(fit, cli):
    fit(np.random.default_rng(0).normal(size=(30, 400)).round(2))
    lines = cli("report").out.splitlines()
    assert max(map(len, lines)) <= 80 and len(lines) < 80


def test_missing_training_file_reports_only_the_model(fit, cli):
    fit(generate_correlated_rows(50, 2))
    Path("train.csv").unlink()
    assert "One Gaussian" in cli("report").out
    assert cli("report --format json").json["data"] is None


@pytest.mark.parametrize("command", ["fit train.csv", "report", "score new.csv --format table"])
def test_names_are_shown_as_typed(fit, cli, command):
    names = ["latency[ms]", "disk[/var]", "a:smile:b", "<b>", "$x^$"]
    fit(generate_correlated_rows(50, 5), header=",".join(names))
    write_csv("new.csv", [[99] * 5], ",".join(names))
    words = cli(command).out.split()
    assert all(name in words for name in names)
