import os
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat
from sklearn.metrics import f1_score

from tests.support import (
    SAMPLES,
    SQUARE,
    generate_correlated_rows,
    read_model_json,
    write_csv,
    write_file,
)


@pytest.fixture
def tune(cli):
    def run_tune(rows, labels, options=""):
        x = np.array(rows, dtype=float).reshape(len(labels), -1).tolist()
        header = ",".join(f"c{index + 1}" for index in range(len(x[0]))) + ",label"
        write_csv("val.csv", [[*row, label] for row, label in zip(x, labels, strict=True)], header)
        return cli(f"tune val.csv --format json {options}").json

    return run_tune


def test_exhaustive_sweep_outperforms_equal_steps(fit, tune):
    fit([-1, 1])
    assert tune([0, 5, 6, 8], [0, 0, 1, 1])["f1"] == 1
    assert read_model_json()["log_epsilon"] == pytest.approx(-0.918939 - (25 + 36) / 4, abs=1e-6)
    assert tune([0, 5, 6, 8], [0, 0, 1, 1], "--steps 1000")["f1"] == pytest.approx(0.8)


@pytest.mark.parametrize("labels", [[0, 0, 1, 1], [0, 1, 0, 1]])
def test_no_threshold_splits_a_tie(fit, tune, labels):
    fit([-1, 1])
    assert tune([0, 3, 3, 4], labels)["f1"] == pytest.approx(0.8)


def test_extreme_anomaly_does_not_make_the_threshold_extreme(square, tune, score):
    tune([*SQUARE, [1e6, 0]], [0, 0, 0, 0, 1])
    assert score([[20, 0], [1, 1]]).flags == [1, 0]


def test_beta_trades_precision_for_recall(fit, tune):
    fit([-1, 1])
    rows, labels = [0, 0.5, 2, 3, 4, 5, 6], [0, 0, 1, 0, 0, 1, 1]
    assert tune(rows, labels, "--beta 0.5")["precision"] == 1
    assert tune(rows, labels, "--beta 3")["recall"] == 1


@pytest.mark.parametrize("options", ["", "--steps 50", "--search"])
def test_score_gives_the_f1_that_tune_printed(fit, tune, cli, options):
    fit(generate_correlated_rows(300, 3))
    x, labels = generate_correlated_rows(400, 3, seed=1), (np.arange(400) % 9 == 0).astype(int)
    x[labels == 1, 0] += 2.5
    x[::11, 1] = x[5] = x[9] = np.nan
    document = tune(x, labels, options)
    flags = [flag or 0 for flag in cli("score val.csv --all").flags]
    assert f1_score(labels, flags) == pytest.approx(document["f1"])
    assert document["flag_everything_f1"] == pytest.approx(f1_score(labels, np.ones(400)))
    assert document["flag_everything_f1"] < document["cross_validated_f1"] <= document["f1"] + 0.02


@pytest.mark.parametrize("labels", ["0 1", "false TRUE", "No yes", "normal anomaly", "0.0 1.0"])
def test_label_codings(fit, tune, labels):
    fit([-1, 1])
    assert tune([0, 9], labels.split())["f1"] == 1


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("0 0 0", "labelled normal"),
        ("1 1 1", "labelled an anomaly"),
        ("0 1", "3 rows, but y.csv has 2 labels"),
        ("1 1 -1", "±1"),
    ],
)
def test_unusable_labels_leave_the_model_untouched(fit, error, labels, expected):
    fit([-1, 1])
    before = Path("model.json").read_bytes()
    files = (
        f"--xval {write_csv('x.csv', [0, 1, 9])} --yval {write_csv('y.csv', labels.split(), 'y')}"
    )
    assert expected in error(f"tune {files}")
    assert Path("model.json").read_bytes() == before


def test_text_labels_without_a_header(fit, cli):
    fit([-1, 1])
    labels = write_file("y.txt", "normal\nnormal\nanomaly\n")
    assert cli(f"tune --xval {write_csv('x.csv', [0, 1, 9])} --yval {labels} --format json").json[
        "f1"
    ]


@pytest.mark.parametrize("options", ["", "--xval --yval", "--xval Xval --yval yval"])
def test_training_file_is_found_from_another_directory(cli, monkeypatch, options):
    cli(f"fit {os.path.relpath(SAMPLES / 'data.mat')}")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert "< chosen" in cli(f"tune {options} -m ../model.json").out
    assert read_model_json("../model.json")["tuning"]["source"] == "data.mat:Xval"


def test_mat_file_without_validation_variables(cli):
    savemat("d.mat", {"X": [*SQUARE, [9, 9]], "y": [0, 0, 0, 0, 1]})
    assert cli("fit d.mat --format json").json["rows"] == 4
    assert cli("tune --format json").json["f1"] == 1


def test_output_leaves_the_model_as_it_is(square, tune):
    tune([[0, 0], [9, 9]], [0, 1], "-o other.json")
    assert read_model_json()["tuning"] is None
    assert read_model_json("other.json")["tuning"]


def test_a_feature_cannot_be_the_label(fit, error):
    fit([[1, 0], [2, 1], [4, 0]], header="a,failed")
    assert "as a feature" in error("tune train.csv --label failed")


def test_missing_training_file_is_an_error(square, error):
    Path("train.csv").unlink()
    assert "anomcli tune DATA" in error("tune")
