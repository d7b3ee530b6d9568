import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import gaussian_kde, multivariate_normal

import anomcli
from anomcli.config import ModelConfig
from anomcli.stats.contributions import compute_contributions
from anomcli.stats.density import Density, Mixture
from anomcli.stats.estimate import TrainingStatistics, estimate_baselines
from tests.support import generate_correlated_rows, read_model_json


def create_kernel_mixture(seed, centre_count=40):
    x = generate_correlated_rows(centre_count, 4, seed)
    return Mixture(np.full(centre_count, 1 / centre_count), x, np.cov(x.T)[None] / 9)


def expand_covariances(mixture):
    covariances = np.repeat(mixture.covariances, len(mixture.weights), axis=0)
    return Mixture(mixture.weights, mixture.means, covariances)


def generate_incomplete_rows(n):
    x = 1.5 * generate_correlated_rows(n, 4, 9)
    x[np.random.default_rng(0).random(x.shape) < 0.25] = np.nan
    return x


def generate_ring(n, seed):
    angles, noise = np.random.default_rng(seed).normal(size=(2, n))
    return (10 + noise[:, None] / 5) * np.column_stack([np.cos(9 * angles), np.sin(9 * angles)])


def test_log_density_matches_scipy():
    mixture, x = create_kernel_mixture(0), generate_correlated_rows(130, 4, 1)
    expected = gaussian_kde(mixture.means.T, 1 / 3).logpdf(x.T)
    assert Density([mixture]).compute_log_density(x) == pytest.approx(expected, rel=1e-10)


def test_missing_column_gives_marginal_plus_constant():
    mixture, x = create_kernel_mixture(0), generate_correlated_rows(9, 4, 1)
    kernels = [
        multivariate_normal(mean[1:], mixture.covariances[0, 1:, 1:]) for mean in mixture.means
    ]
    marginal = logsumexp([kernel.logpdf(x[:, 1:]) for kernel in kernels], axis=0)
    x[:, 0] = np.nan
    assert np.ptp(Density([mixture]).compute_log_density(x) - marginal) < 1e-9


def test_scores_and_contributions_match_equivalent_mixture():
    gaussian = Mixture.from_gaussian(np.ones(4), np.eye(4))
    mixtures = [create_kernel_mixture(0), gaussian, create_kernel_mixture(1, centre_count=7)]
    densities = Density(mixtures), Density(list(map(expand_covariances, mixtures)))
    x, groups = generate_incomplete_rows(300), np.arange(300) % 3
    actual, expected = (density.compute_log_density(x, groups) for density in densities)
    assert actual == pytest.approx(expected, rel=1e-10)

    rows = np.isnan(x).sum(axis=1) < 2
    actual, reference = (compute_contributions(d, x[rows], groups[rows]) for d in densities)
    mask = actual.is_significant
    assert np.array_equal(mask, reference.is_significant)
    assert actual.expected[mask] == pytest.approx(reference.expected[mask])


def test_score_is_finite_and_independent_of_batch():
    density, x = Density([create_kernel_mixture(0, 301)]), generate_incomplete_rows(120)
    x[0], x[1, 0] = [1e308, -1e308, 0, np.nan], 1e308
    batch_scores = density.compute_log_density(x)
    assert np.isfinite(batch_scores).all() and batch_scores[:2].max() < -1e100
    assert [density.compute_log_density(row[None])[0] for row in x] == batch_scores.tolist()


@pytest.mark.parametrize("options", [{}, {"covariance": "diag"}, {"transform": True}])
def test_rate_holds_and_ring_centre_is_flagged(options):
    config = ModelConfig(components="kernel", false_alarm_rate=0.01, **options)
    estimate = estimate_baselines(TrainingStatistics.from_rows(generate_ring(2500, 0)), config)
    density = Density([estimate.pooled.mixture], estimate.transform)
    threshold = estimate.pooled.log_threshold
    assert estimate.pooled.mixture.means.shape == (2000, 2)
    assert 0.002 < np.mean(density.compute_log_density(generate_ring(3000, 1)) < threshold) < 0.02
    assert density.compute_log_density(np.zeros((1, 2)))[0] < threshold


def test_mixed_scales_ties_constants_collinearity_and_missing_values():
    def generate_table(seed):
        a, b = generate_ring(400, seed).round().T
        return np.column_stack([1e-6 * a, 1e9 + b, a + b, np.full(400, 0.1)])

    training, new_rows = generate_table(0), generate_table(1)
    training[::9, 0] = new_rows[::7, 1] = np.nan
    new_rows[1, 3], new_rows[2, 2] = 0.11, new_rows[2, 2] + 0.5
    scores = anomcli.fit(training, features="*", components="kernel").score(new_rows)
    assert scores["flagged"][1:3].all() and scores["flagged"].sum() < 6
    assert scores["reason"][1] == "x4=0.11 (expected 0.1)"


def test_model_file_stores_centres_and_one_covariance():
    training, new_rows = generate_ring(200, 0), generate_ring(50, 1)
    model = anomcli.fit(training, components="kernel")
    assert any("holds training rows" in note for note in model.notes)
    model.save("model.json")
    mixture = read_model_json()["views"][0]["pooled"]["mixture"]
    assert mixture["means"] == training.tolist() and len(mixture["covariances"]) == 1
    assert anomcli.load("model.json").score(new_rows).equals(model.score(new_rows))


def test_one_sided_column_is_measured_from_nearest_centre():
    a = np.random.default_rng(0).uniform(0, 100, 500)
    training = np.column_stack([a, a + np.random.default_rng(1).normal(size=500)])
    model = anomcli.fit(training, covariance="diag", components="kernel", only_high="x2")
    rows = np.array([[5.0, 25], [95, 75], [50, 70], [50, 30]])
    assert model.score(rows)["flagged"].to_list() == [True, False, True, False]
