import numpy as np
import pytest
from sklearn.metrics import f1_score

from anomcli.stats.sweep import LabelledScores, cross_validate_threshold, sweep_thresholds
from anomcli.tuning.weights import normalize_weights
from tests.support import write_csv


def write_validation(amounts=(1, 1, 1000)):
    """Write two obvious anomalies, and one that is less extreme than three normal rows."""
    rows = [[x, amount, 1] for x, amount in zip((9, 8, 3), amounts, strict=True)]
    return write_csv("v.csv", rows + [[x, 5, 0] for x in (6, 5, 4, 1, 0)], "x,amount,label")


def test_weighted_sweep_matches_scikit_learn():
    rng = np.random.default_rng(0)
    labels = np.arange(60) < 20
    scores, weights = rng.normal(size=60) - labels, normalize_weights(rng.pareto(1, 60), labels)
    data = LabelledScores.from_unsorted(scores, labels, np.full(60, 9.0), -99, weights)
    sweep, sample_weight = sweep_thresholds(data), np.where(labels, weights, 1)
    expected = [f1_score(labels, scores < t, sample_weight=sample_weight) for t in sweep.thresholds]
    assert sweep.best_index == np.argmax(expected)
    confusion = cross_validate_threshold(data)
    assert 0 < confusion.compute_weighted_f_score() != confusion.compute_f_score()


def test_large_weight_moves_the_threshold(fit, cli):
    fit([-1, 1], header="x")
    assert cli(f"tune {write_validation()} --format json").json["true_positives"] == 2
    result = cli("tune v.csv --weight amount --format json").json
    assert result["true_positives"] == 3
    assert result["weighted_f_beta"] == pytest.approx(2 / 3)
    assert "weighted F1" in cli("tune v.csv --weight amount").out


def test_weight_column_may_be_a_feature(fit, cli):
    fit([[x, amount] for x in (-1, 1) for amount in (-1e5, 1e5)], header="x,amount")
    result = cli(f"tune {write_validation()} --weight amount --format json").json
    assert result["weighted_recall"] == pytest.approx(1)


def test_empty_weight_counts_as_the_mean():
    weights = normalize_weights(np.array([1, np.nan, 3, 50]), np.arange(4) < 3)
    assert weights.tolist() == [0.5, 1, 1.5, 0]


@pytest.mark.parametrize(
    ("amounts", "options", "message"),
    [
        ((1, -2, 3), "--weight amount", "row 2, column amount: --weight must be"),
        ((1, 2, "high"), "--weight amount", "row 3, column amount: --weight must be"),
        ((0, 0, 0), "--weight amount", "0 or empty for every anomaly"),
        ((1, 2, 3), "--weight cost", "no column named cost, which --weight needs"),
        ((1, 2, 3), "--weight amount --search", "--search cannot be combined with --weight"),
        ((1, 2, 3), "--weight amount --windows v.csv", "--weight"),
    ],
)
def test_invalid_weight_is_rejected(fit, error, amounts, options, message):
    fit([-1, 1], header="x")
    assert message in error(f"tune {write_validation(amounts)} {options}")
