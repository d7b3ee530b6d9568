from pathlib import Path

import numpy as np
import pytest

from tests.support import (
    SQUARES,
    generate_correlated_rows,
    read_model_json,
    run_process,
    write_csv,
    write_file,
)


def test_summary_has_the_parameters_and_the_next_command(cli):
    result = cli(f"fit {write_csv('a.csv', [['x', 1, 10], ['y', 3, 30]], 'host,cpu,disk')}")
    lines = [line.split() for line in result.out.splitlines()]
    assert ["host", "text"] in lines and ["disk", "feature", "20.0", "10.0"] in lines
    assert "anomcli score" in result.err


def test_quiet_prints_nothing(cli):
    result = cli(f"fit {write_csv('a.csv', SQUARES)} -q")
    assert result.out + result.err == ""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "empty"),
        ("a,b\n", "0 rows"),
        ("a,b\n1,2\n", "1 row"),
        ("a,b\nx,y\nz,w\n", "no numeric column"),
        ("a,b\n1,2\n3,oops\n5,6\n", "line 3, column b: 'oops' is not a number"),
        ("a,b\n1,2\n3,inf\n5,6\n", "line 3, column b"),
    ],
)
def test_bad_input_leaves_the_existing_model_unchanged(square, error, text, expected):
    before = Path("model.json").read_bytes()
    assert expected in error(f"fit {write_file('bad.csv', text)}")
    assert Path("model.json").read_bytes() == before


def test_labelled_anomalies_are_left_out(fit):
    assert fit([[1, 0], [3, 0], [900, 1]], header="a,label")["mu"] == [2]


def test_several_inputs_are_matched_by_name(cli):
    first, second = (
        write_csv("a.csv", [[1, 10]] * 2, "a,b"),
        write_csv("b.csv", [[30, 3]] * 2, "B,a"),
    )
    assert cli(f"fit {first} {second} --format json").json["mu"] == [2, 20]


def test_output_overwrites_only_a_model_or_an_empty_file(error, cli):
    data = write_csv("a.csv", SQUARES)
    assert "not a model" in error(f"fit {data} -o {write_file('notes.txt', 'precious')}")
    assert "also an input" in error(f"fit {data} -o {data}")
    cli(f"fit {data} -o {write_file('empty.json', '')}")
    assert Path("notes.txt").read_text() == "precious"


def test_overwriting_a_tuned_model_prints_a_note(square, cli):
    cli(f"tune {write_csv('val.csv', [[0, 0, 0], [9, 9, 1]], 'c1,c2,label')}")
    assert "tuned ε is gone" in cli("fit train.csv").err


def test_environment_variable_sets_the_model_path(cli, monkeypatch):
    monkeypatch.setenv("ANOMCLI_MODEL", "other.json")
    cli(f"fit {write_csv('a.csv', SQUARES)}")
    assert len(cli("score a.csv --all").rows) == 200
    assert not Path("model.json").exists()


def test_na_option_is_saved_in_the_model(fit, score):
    assert fit([[1, 1], [-200, 2], [3, 4], [2, 3]], "--na -200")["rows"] == 4
    assert score([[-200, 2]]).flags == [0]


@pytest.mark.parametrize(
    ("transform", "hint"),
    [
        (lambda z: z, None),
        (lambda z: np.exp(1.5 * z), "--transform"),
        (lambda z: z + 12 * (np.arange(len(z)) % 2), "--components auto"),
        (lambda z: z * np.where(np.arange(len(z)) % 8, 1, 40), "--robust"),
    ],
)
def test_a_hint_when_the_data_is_far_from_gaussian(cli, transform, hint):
    notes = cli(
        f"fit {write_csv('a.csv', transform(np.random.default_rng(0).normal(size=1000)))}"
    ).err
    assert hint in notes if hint else "Hint" not in notes


def test_scattered_empty_cells_leave_the_estimate_within_sampling_error(fit):
    x = generate_correlated_rows(8000, 5)
    fit(np.where(np.random.default_rng(1).random(x.shape) < 0.2, np.nan, x))
    standard_error = 1 / np.sqrt(len(x))
    np.testing.assert_allclose(read_model_json()["mu"], x.mean(axis=0), atol=3 * standard_error)
    np.testing.assert_allclose(read_model_json()["sigma"], np.cov(x.T), atol=6 * standard_error)


@pytest.mark.parametrize("options", ["", "--robust --transform --components 2"])
def test_a_file_with_no_complete_row(fit, score, options):
    x = generate_correlated_rows(3000, 3)
    incomplete = x.copy()
    incomplete[np.arange(len(x)), np.arange(len(x)) % 3] = np.nan
    fit(incomplete, options)
    np.testing.assert_allclose(read_model_json()["sigma"], np.cov(x.T), atol=0.15)
    assert sum(score(x).flags) < 20


@pytest.mark.parametrize(
    "option", ["--false-alarm-rate nan", "--false-alarm-rate 1", "--components 0", "--encoding x"]
)
def test_a_bad_option_is_named(error, option):
    assert option.split()[0] in error(f"fit a.csv {option}")


def test_fit_does_not_import_scipy(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    imported = run_process(
        "fit", write_csv("a.csv", generate_correlated_rows(300, 3)), "--robust"
    ).err
    assert "numpy" in imported and "scipy" not in imported


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("ai4i.csv --label Machine_failure", "label away: TWF, HDF, PWF, OSF."),
        ("air-quality.csv", "--na -200"),
        ("card-fraud.csv", "--robust, then score --top 50"),
        ("card-fraud.csv --ignore Class", "--robust, then score --top 50"),
    ],
)
def test_notes_on_real_files(cli, data, arguments, expected):
    assert expected in cli(f"fit {data}/exports/{arguments}").err


@pytest.mark.parametrize("option", ["", "--ignore Class"])
def test_a_robust_fit_ranks_frauds_first(cli, data, option):
    path = data / "exports" / "card-fraud.csv"
    cli(f"fit {path} --robust {option}")
    result = cli(f"score {path} --all")
    assert np.array(result.column("Class", float))[np.argsort(result.scores)[:50]].sum() >= 45
