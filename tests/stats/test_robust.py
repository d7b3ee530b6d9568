import numpy as np
import pytest

from anomcli.stats.robust import find_inliers


@pytest.mark.parametrize("distribution", ["lognormal", "standard_cauchy", "exponential"])
@pytest.mark.parametrize("d", [1, 4])
def test_heavy_tail_is_not_trimmed(distribution, d):
    x = getattr(np.random.default_rng(0), distribution)(size=(5000, d))
    assert find_inliers(x, 0.001).mean() > 0.995


@pytest.mark.parametrize(("d", "shift", "std"), [(1, 10, 1), (5, 0, 30), (30, 2, 1), (30, 3, 0.01)])
def test_20_percent_outliers_are_trimmed(d, shift, std):
    x = np.random.default_rng(0).normal(size=(2000, d))
    x[::5] = x[::5] * std + shift
    assert find_inliers(x, 0.001).tolist() == (np.arange(2000) % 5 > 0).tolist()


@pytest.mark.parametrize("background_rate", [0, 0.02])
@pytest.mark.parametrize(
    ("rows", "low", "high"),
    [(slice(500, 540), 400, 600), (slice(None, None, 5), 100, 1000), (slice(400), 50, 51)],
)
def test_outliers_in_mostly_zero_column_are_trimmed(background_rate, rows, low, high):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(30, 2, 2000), rng.poisson(background_rate, 2000)])
    x[rows, 1] = rng.integers(low, high, len(x[rows]))
    inlier_mask = find_inliers(x, 0.001)
    assert not inlier_mask[rows].any() and inlier_mask[x[:, 1] < low].mean() > 0.995


def test_occasionally_set_flag_is_not_trimmed():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(30, 2, 2000), rng.random(2000) < 0.05])
    assert find_inliers(x, 0.001).mean() > 0.995
