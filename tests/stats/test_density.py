"""Compare densities with SciPy, and missing values with the conditional Gaussian formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from anomcli.stats.contributions import compute_contributions
from anomcli.stats.density import Density, Mixture

SEEDS = st.integers(0, 10_000)


def generate_mixture(rng, k, d):
    factors = rng.normal(size=(k, d, d + 2))
    covariances = factors @ factors.swapaxes(1, 2)
    return Mixture(rng.dirichlet(np.ones(k)), rng.normal(size=(k, d)), covariances)


def compute_reference_log_density(mixture, row):
    components = map(multivariate_normal, mixture.means, mixture.covariances)
    return logsumexp([component.logpdf(row) for component in components], b=mixture.weights)


def compute_conditional(mixture, row, missing_mask):
    """Return the mean and covariance of the missing values of `row`, given the others."""
    mean, sigma, present_mask = mixture.means[0], mixture.covariances[0], ~missing_mask
    cross = sigma[missing_mask][:, present_mask]
    slopes = cross @ np.linalg.inv(sigma[present_mask][:, present_mask])
    covariance = sigma[missing_mask][:, missing_mask] - slopes @ cross.T
    return mean[missing_mask] + slopes @ (row - mean)[present_mask], covariance


@given(SEEDS, st.integers(1, 6))
def test_grouped_mixtures_match_scipy(seed, d):
    rng = np.random.default_rng(seed)
    mixtures = [generate_mixture(rng, k, d) for k in (1, 3, 2)]
    x, groups = rng.normal(0, 3, (12, d)), rng.integers(3, size=12)
    expected = list(map(compute_reference_log_density, [mixtures[group] for group in groups], x))
    actual = Density(mixtures).compute_log_density(x, groups)
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


def test_missing_values_give_expected_log_density():
    rng = np.random.default_rng(0)
    mixture, row = generate_mixture(rng, 1, 5), rng.normal(0, 3, 5)
    missing_mask = np.array([True, False, True, True, False])
    samples, conditional = (
        np.tile(row, (100_000, 1)),
        compute_conditional(mixture, row, missing_mask),
    )
    samples[:, missing_mask] = rng.multivariate_normal(*conditional, len(samples))
    expected = multivariate_normal(mixture.means[0], mixture.covariances[0]).logpdf(samples).mean()
    actual = Density([mixture]).compute_log_density(np.where(missing_mask, np.nan, row)[None])
    assert actual == pytest.approx(expected, abs=0.02)


@given(SEEDS)
def test_top_column_reports_conditional_mean(seed):
    rng = np.random.default_rng(seed)
    mixture, row = generate_mixture(rng, 1, 4), rng.normal(0, 9, 4)
    contributions = compute_contributions(Density([mixture]), row[None])
    expected = compute_conditional(mixture, row, np.arange(4) == contributions.columns[0, 0])[0]
    assert contributions.expected[0, :1] == pytest.approx(expected)


@given(SEEDS, st.integers(0, 3))
def test_single_deviating_column_ranks_first(seed, column):
    mixture = generate_mixture(np.random.default_rng(seed), 1, 4)
    row = mixture.means + 9 * (np.arange(4) == column)
    assert compute_contributions(Density([mixture]), row).columns[0, 0] == column
