"""Numerical behaviour on small inputs with analytically known results."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from tests.support import SQUARE, SQUARES, generate_correlated_rows, read_model_json, write_csv

MODEL_OPTIONS = ["", "--covariance diag", "--robust", "--transform", "--components 3"]


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_estimates_and_scores_match_scipy(fit, score, covariance):
    x, x_test = generate_correlated_rows(500, 4), generate_correlated_rows(50, 4, seed=1)
    fit(x, f"--covariance {covariance}")
    sigma = np.cov(x.T, bias=True) * (np.eye(4) if covariance == "diag" else 1)
    np.testing.assert_allclose(read_model_json()["mu"], x.mean(axis=0), rtol=1e-13)
    np.testing.assert_allclose(read_model_json()["sigma"], sigma, rtol=1e-12)
    expected = multivariate_normal(x.mean(axis=0), sigma).logpdf(x_test)
    np.testing.assert_allclose(score(x_test).scores, expected, rtol=1e-11)


@pytest.mark.parametrize("options", MODEL_OPTIONS)
def test_change_in_a_constant_column_is_flagged(fit, score, options):
    fit([[1, 0], [3, 0], [2, 0]] * 50, options)
    result = score([[2, 0], [2, 500]])
    assert result.flags == [0, 1]
    assert result.column("reason")[1] == "c2=500 (expected 0)"


def test_rounding_of_a_constant_is_not_flagged(fit, score):
    fit(np.column_stack([generate_correlated_rows(999, 1), np.full(999, 0.1)]))
    values = [0.1, 0.3 - 0.2, float(np.float32(0.1)), 0.1001]
    assert score([[10, value] for value in values]).flags == [0, 0, 0, 1]


def test_very_different_scales(fit, score):
    fit(SQUARE * [1e9, 1e-3])
    assert score([[0, 0.01]]).scores[0] == pytest.approx(-65.653388, abs=1e-6)


@pytest.mark.parametrize("options", MODEL_OPTIONS)
@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), ([1e9, -1e-3, 7], [0, 5, -1e4])])
def test_units_never_change_a_flag(fit, score, options, scale, shift):
    x, x_test = (
        np.exp(generate_correlated_rows(400, 3) / 3),
        np.exp(generate_correlated_rows(300, 3, seed=1) * 0.6 - 2.7),
    )
    x_test[::7, 1] = np.nan
    fit(x, options)
    flags = score(x_test).flags
    fit(x * scale + shift, options)
    assert score(x_test * scale + shift).flags == flags
    assert 0 < sum(flags) < len(flags)


@pytest.mark.parametrize("options", ["", "--robust", "--components 2"])
def test_violation_of_an_exact_relation_is_flagged(fit, score, options):
    fit([[-1, -1], [1, 1], [0, 0]] * 50, options)
    result = score([[2, -2], [1, 1]])
    assert result.flags == [1, 0]
    assert np.isfinite(result.scores).all()


def test_rounding_in_a_relation_is_not_flagged(fit, score):
    x, x_test = (
        np.column_stack([z, z.sum(axis=1)]) for z in np.split(generate_correlated_rows(1000, 2), 2)
    )
    fit(x)
    assert sum(score(x_test).flags) <= 2
    assert all(score(x_test + np.array([0, 0, 0.001])).flags)


@pytest.mark.parametrize("repeats", [1, 3000])
def test_variance_far_from_zero(fit, small_blocks, repeats):
    fit([1000000001, 1000000003, 1000000002] * repeats)
    assert read_model_json()["sigma"] == [[pytest.approx(2 / 3, rel=1e-7)]]


def test_fewer_rows_than_columns(cli, score):
    x = generate_correlated_rows(5, 10)
    notes = cli(f"fit {write_csv('wide.csv', x)}").err
    assert "5 rows" in notes and "10 columns" in notes and "regularised" in notes
    assert not any(score(x).flags)


def test_densities_too_small_for_a_double(cli, fit, score):
    fit([-1, 1])
    np.testing.assert_allclose(score([40, 50]).scores, [-800.918939, -1250.918939], atol=1e-6)
    cli(f"tune {write_csv('val.csv', [[40, 0], [50, 1]], 'c1,label')}")
    assert score([40, 50]).flags == [0, 1]
    assert read_model_json()["epsilon"] is None


def test_densities_too_large_for_a_double(fit, score):
    fit([[0.01] * 400, [-0.01] * 400] * 3, "--covariance diag")
    assert score([[0] * 400]).scores[0] == pytest.approx(1474.5, abs=0.1)
    assert np.isfinite(read_model_json()["log_epsilon"])


def test_a_density_may_exceed_one(fit, score):
    fit([-0.001, 0.001])
    assert np.exp(score([0]).scores[0]) == pytest.approx(398.942, abs=1e-3)


@pytest.mark.parametrize("options", MODEL_OPTIONS)
def test_extreme_values_are_flagged(fit, score, options):
    fit(np.exp(generate_correlated_rows(300, 2) - 10), options)
    rows = [["inf", 1], [1e308, 1], [-1e308, 1e308], ["-inf", None]]
    objects = score(rows, "--format jsonl").objects
    assert [row["flagged"] for row in objects] == [True] * 4
    assert all(row["log_density"] < -100 and "nan" not in row["reason"].lower() for row in objects)


@pytest.mark.parametrize("unit", [1, 1e-6, 1e6])
def test_incomplete_row_is_scored_on_its_observed_cells(fit, score, unit):
    fit(SQUARES * [1, unit])
    assert score([[10, None], [0, None], [None, None]]).flags == [1, 0, None]


def test_a_broken_relation_between_ordinary_values(fit, score):
    fit([[-2, -2.1], [-1, -0.9], [1, 0.9], [2, 2.1]])
    first, second = score([[1, -1], [2, 2]]).scores
    assert first < second


def test_density_equal_to_epsilon_is_not_flagged(square, score, cli):
    value = score([[3, 3]]).column("log_density")[0]
    model = Path("model.json")
    text = model.read_text().replace(
        f'"epsilon": {read_model_json()["epsilon"]}', '"epsilon": null'
    )
    model.write_text(text.replace(str(read_model_json()["log_epsilon"]), value, 1))
    assert score([[3, 3], [3, 3.000001]]).flags == [0, 1]


@pytest.mark.parametrize("options", ["", "--transform --components 3", "--by g"])
def test_score_is_independent_of_other_rows(fit, score, options):
    def add_groups(x):
        return [["ab"[index % 2], *row] for index, row in enumerate(x.tolist())]

    header = "g," + ",".join("abcdefhijkl")
    fit(add_groups(generate_correlated_rows(600, 11)), options, header)
    x = generate_correlated_rows(500, 11, seed=1)
    x[np.random.default_rng(0).random(x.shape) < 0.05] = np.nan
    all_scores = score(add_groups(x), header=header).scores

    @given(st.lists(st.integers(0, 499), min_size=1, max_size=3))
    def check_subset(row_indices):
        subset_scores = score([add_groups(x)[index] for index in row_indices], header=header).scores
        assert subset_scores.tolist() == all_scores[row_indices].tolist()

    check_subset()


def test_the_same_input_gives_the_same_file(fit):
    files = []
    for _ in range(2):
        fit(np.exp(generate_correlated_rows(500, 3) / 2), "--robust --transform --components auto")
        files.append(Path("model.json").read_bytes())
    assert files[0] == files[1]
