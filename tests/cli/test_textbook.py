"""Reference values from the course exercise."""

import numpy as np
import pytest

from tests.support import read_model_json

ANOMALOUS_ROWS = [301, 302, 304, 305, 306, 307]


@pytest.mark.parametrize(
    ("file", "covariance", "sweep", "epsilon", "f1", "flagged"),
    [
        ("ex8data1.mat", "diag", "--steps 1000", 8.990853e-05, 0.875, ANOMALOUS_ROWS),
        ("ex8data1.mat", "full", "--steps 999", 9.074845e-05, 0.875, ANOMALOUS_ROWS),
        ("ex8data1.mat", "full", "", 9.156560e-05, 0.875, ANOMALOUS_ROWS),
        ("data1.RData", "full", "", 9.156560e-05, 0.875, ANOMALOUS_ROWS),
        ("ex8data2.mat", "diag", "--steps 1000", 1.377229e-18, 0.615385, 117),
        ("ex8data2.mat", "diag", "", 3.551366e-21, 0.75, 8),
        ("ex8data2.mat", "full", "", 4.406219e-21, 0.75, 8),
        ("data2.RData", "full", "", 4.406219e-21, 0.75, 8),
    ],
)
def test_reference_values(cli, data, file, covariance, sweep, epsilon, f1, flagged):
    path = data / "textbook" / file
    cli(f"fit {path} -o model.json --covariance {covariance}")
    tuned = cli(f"tune --xval --yval {sweep} --format json").json
    assert read_model_json()["epsilon"] == pytest.approx(epsilon, rel=1e-6, abs=0)
    assert tuned["f1"] == pytest.approx(f1, abs=1e-6)
    rows = cli(f"score {path}").numbers
    assert flagged in (rows, len(rows))


def test_untuned_model_flags_the_same_rows(cli, data):
    cli(f"fit {data}/textbook/ex8data1.mat")
    model = read_model_json()
    np.testing.assert_allclose(model["mu"], [14.11222578, 14.99771051], atol=1e-8)
    sigma = [[1.83263141, -0.22712233], [-0.22712233, 1.70974533]]
    np.testing.assert_allclose(model["sigma"], sigma, atol=1e-8)
    assert cli(f"score {data}/textbook/ex8data1.mat").numbers == ANOMALOUS_ROWS


def test_separate_npy_files(cli, data):
    directory = data / "textbook"
    cli(f"fit {directory}/X_part1.npy")
    cli(f"tune --xval {directory}/X_val_part1.npy --yval {directory}/y_val_part1.npy")
    assert read_model_json()["epsilon"] == pytest.approx(9.156560e-05, rel=1e-6)
