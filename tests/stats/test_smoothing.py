import numpy as np
import pytest

from anomcli.stats.smoothing import compute_exponential_means, create_state, estimate_drift_variance


def compute_reference_means(values, half_life):
    means = np.full(values.shape, np.nan)
    for row, column in np.argwhere(~np.isnan(values)):
        history = values[: row + 1, column]
        weights = 0.5 ** (np.arange(row, -1, -1) / half_life) * ~np.isnan(history)
        means[row, column] = np.average(np.nan_to_num(history), weights=weights)
    return means


@pytest.mark.parametrize("seed", range(5))
def test_means_match_definition_for_any_batch_boundaries(seed):
    rng = np.random.default_rng(seed)
    series = rng.choice(5, 700, p=[0.6, 0.3, 0, 0.09, 0.01])
    values = np.where(rng.random((700, 2)) < 0.1, np.nan, rng.normal(5, 1, (700, 2)))
    state, means = create_state(5, 2), np.empty_like(values)
    for rows in np.split(np.arange(700), np.sort(rng.integers(0, 700, 3 * seed))):
        rows = rows[np.argsort(series[rows], kind="stable")]
        means[rows] = compute_exponential_means(values[rows], series[rows], state, 7)[0]
    for index in range(5):
        mask = series == index
        np.testing.assert_allclose(means[mask], compute_reference_means(values[mask], 7))


def test_std_ratio_corrects_variance_during_warm_up():
    values = np.random.default_rng(0).standard_normal((4000 * 60, 1))
    series = np.repeat(np.arange(4000), 60)
    means, std_ratios = compute_exponential_means(values, series, create_state(4000, 1), 5)
    stds = (means / std_ratios).reshape(4000, 60).std(axis=0)
    np.testing.assert_allclose(stds, stds[-1], rtol=0.06)
    assert std_ratios[59] == pytest.approx(1, abs=1e-3)


def test_infinity_decays_and_affects_no_earlier_row_or_other_series():
    values = np.ones((2000, 1))
    values[5], values[998] = np.inf, -np.inf
    means, _ = compute_exponential_means(values, np.repeat([0, 1], 1000), create_state(2, 1), 1)
    np.testing.assert_allclose(means[np.r_[:5, 900:998, 1000:2000]], 1)


def test_only_nonstationary_column_gets_drift_variance():
    x = np.random.default_rng(0).standard_normal((4000, 4))
    x[:, 1], x[:, 2], x[:, 3] = x[:, 1].cumsum(), np.sin(np.arange(4000) / 9), 0
    x[::7, 1] = np.nan
    noise, random_walk, cycle, constant = estimate_drift_variance(x, np.zeros(4000, int), 1)[0]
    assert max(noise, cycle) < 0.001 and constant == 0 and random_walk > np.nanvar(x[:, 1])
