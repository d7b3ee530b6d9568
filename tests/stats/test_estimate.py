import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from anomcli.config import ModelConfig
from anomcli.stats.density import Density
from anomcli.stats.estimate import TrainingStatistics, estimate_baselines
from tests.support import generate_correlated_rows


def fit_estimate(x, **options):
    return estimate_baselines(TrainingStatistics.from_rows(x), ModelConfig(**options))


def score_rows(estimate, x):
    return Density([estimate.pooled.mixture], estimate.transform).compute_log_density(x)


def flag_rows(estimate, x):
    return score_rows(estimate, x) < estimate.pooled.log_threshold


def generate_clusters(n, seed=0):
    centres = np.random.default_rng(1).normal(0, 12, (4, 3))
    return generate_correlated_rows(n, 3, seed) + centres[np.arange(n) % 4]


def measure_false_alarm_rate(generate_rows, n, seed_count, **options):
    rates = []
    for seed in range(seed_count):
        x = generate_rows(n + 2000, seed)
        estimate = fit_estimate(x[:n], false_alarm_rate=0.01, **options)
        rates.append(flag_rows(estimate, x[n:]).mean())
    return np.mean(rates)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize(("row_count", "d"), [(100, 25), (3000, 3)])
def test_new_rows_are_flagged_at_requested_rate(row_count, d, robust):
    def generate_rows(n, seed):
        return generate_correlated_rows(n, d, seed)

    assert 0.007 < measure_false_alarm_rate(generate_rows, row_count, 30, robust=robust) < 0.014


@pytest.mark.parametrize(
    ("generate_rows", "options"),
    [
        (generate_clusters, {"components": 4}),
        (generate_clusters, {"components": 16}),
        (lambda n, seed: np.exp(generate_correlated_rows(n, 3, seed) - 10), {"transform": True}),
        (lambda n, seed: np.exp(generate_correlated_rows(n, 3, seed) - 10), {}),
        (lambda n, seed: generate_correlated_rows(n, 5, seed), {"covariance": "diag"}),
    ],
)
def test_rate_holds_for_other_distributions(generate_rows, options):
    assert 0.003 < measure_false_alarm_rate(generate_rows, 2000, 5, **options) < 0.016


@pytest.mark.parametrize("outlier_std", [0.01, 1, 50])
def test_robust_fit_ignores_20_percent_outliers(outlier_std):
    inliers = generate_correlated_rows(2000, 5)
    outliers = 60 + outlier_std * np.random.default_rng(1).normal(size=(500, 5))
    estimate = fit_estimate(np.vstack([inliers, outliers]), robust=True)
    np.testing.assert_allclose(estimate.mean, inliers.mean(axis=0), atol=0.02)
    np.testing.assert_allclose(estimate.covariance, np.cov(inliers.T), atol=0.05)
    assert flag_rows(estimate, outliers).all()


def test_robust_fit_handles_ties():
    x = np.array([0.5, 0.1, 0.1, 0.1, 0.957, 0.1, 0.1, 0.1, 0.4285, 0.1])[:, None]
    assert score_rows(fit_estimate(x, robust=True), x).argmin() == 4


def test_mixture_likelihood_matches_scikit_learn():
    x, held_out = generate_clusters(4000), generate_clusters(4000, seed=1)
    reference = GaussianMixture(4, random_state=0).fit(x).score(held_out)
    assert score_rows(fit_estimate(x, components=4), held_out).mean() > reference - 0.01


@pytest.mark.parametrize(
    ("x", "expected"), [(generate_correlated_rows(2000, 3), 1), (generate_clusters(2000), 4)]
)
def test_auto_finds_component_count(x, expected):
    assert len(fit_estimate(x, components="auto").pooled.mixture.weights) == expected


def test_no_component_collapses_onto_duplicate_rows():
    x = np.vstack([generate_correlated_rows(500, 2), np.zeros((50, 2))])
    covariances = fit_estimate(x, components=3).pooled.mixture.covariances
    assert np.linalg.eigvalsh(covariances).min() > 1e-3


def test_more_components_than_distinct_rows():
    estimate = fit_estimate(np.tile([[0.0, 1], [1, 5]], (50, 1)), components=8)
    assert flag_rows(estimate, np.array([[0.0, 1], [1, 5], [9, 9]])).tolist() == [0, 0, 1]
