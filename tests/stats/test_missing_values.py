import numpy as np
import pytest

from anomcli.stats.missing_values import estimate_moments
from tests.support import generate_correlated_rows


def estimate_mean_and_covariance(x):
    moments = estimate_moments(x, np.zeros(len(x), np.intp), 1)
    return moments.means[0], moments.covariances[0]


@pytest.mark.parametrize("step", [3, 100, 1000])
@pytest.mark.parametrize("noise_std", [1, 0.1, 0.001])
def test_sparse_column_converges_to_maximum_likelihood(step, noise_std):
    """With one incomplete column, that is the regression on the complete rows."""
    x, noise = np.random.default_rng(0).normal(size=(2, 10_000))
    y = np.where(np.arange(len(x)) % step, np.nan, 5 + x + noise_std * noise)
    slope, intercept = np.polyfit(x[::step], y[::step], 1)
    residual_variance = np.var(y[::step] - slope * x[::step])
    mean, covariance = estimate_mean_and_covariance(np.column_stack([x, y]))
    assert mean[1] == pytest.approx(intercept + slope * x.mean(), abs=0.05 * noise_std)
    assert np.linalg.det(covariance) / covariance[0, 0] == pytest.approx(residual_variance, rel=0.1)


def test_variance_is_preserved_with_many_missing_values():
    x = generate_correlated_rows(1200, 80)
    incomplete = x.copy()
    incomplete[::2, 40:] = np.nan
    ratios = np.diag(estimate_mean_and_covariance(incomplete)[1]) / x.var(axis=0)
    assert ratios[40:].mean() == pytest.approx(1, abs=0.03)
