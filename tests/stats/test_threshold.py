"""The threshold gives the requested false-alarm rate on new rows."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from anomcli.config import ModelConfig
from anomcli.stats.density import Density
from anomcli.stats.estimate import TrainingStatistics, estimate_baselines
from anomcli.stats.gaussian_fit import GaussianFit, compute_held_out_drops
from anomcli.stats.moments import Moments
from anomcli.stats.threshold import (
    assign_time_folds,
    compute_distance_quantile,
    estimate_threshold,
    score_held_out,
)
from tests.support import generate_correlated_rows

OPTIONS = [{}, {"covariance": "diag"}, {"transform": True}, {"robust": True}]


def fit_estimate(x, groups=None, **options):
    group_count = 1 if groups is None else groups.max() + 1
    statistics = TrainingStatistics.from_rows(x, groups, group_count)
    return estimate_baselines(statistics, ModelConfig(**options))


def flag_rows(estimate, rows, groups=0):
    baselines = estimate.groups or [estimate.pooled]
    density = Density([baseline.mixture for baseline in baselines], estimate.transform)
    thresholds = np.array([baseline.log_threshold for baseline in baselines])
    return density.compute_log_density(np.array(rows, float), groups) < thresholds[groups]


def measure_false_alarm_rate(generate_rows, n, seed_count=10, **options):
    samples = (generate_rows(np.random.default_rng(seed), n + 20_000) for seed in range(seed_count))
    return np.mean([flag_rows(fit_estimate(x[:n], **options), x[n:]).mean() for x in samples])


def generate_lognormal(rng, n):
    return rng.lognormal(size=(n, 1))


def generate_server_metrics(rng, n):
    return rng.normal([30, 300], [2, 20], (n, 2))


@pytest.mark.parametrize("rate", [0.5, 0.01, 1e-6, 1e-20])
@pytest.mark.parametrize(("d", "n"), [(1, 3), (2, 307), (25, 100), (11, 5e6), (1000, 20_000)])
def test_distance_quantile_matches_f_distribution(rate, d, n):
    statistic = compute_distance_quantile(rate, d, n) * (n - d) / (n + 1) / d
    assert stats.f.sf(statistic, d, n - d) == pytest.approx(rate, rel=0.05, abs=0)


def test_folds_are_contiguous_within_each_group():
    assert assign_time_folds(np.array([0, 1, 0, 0, 1, 0]), 2).tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("sampling_step", [1, 2])
def test_held_out_drops_match_refits(sampling_step):
    x, config = generate_correlated_rows(400, 3), ModelConfig(false_alarm_rate=0.01)
    rows, moments = np.arange(0, 400, sampling_step), Moments.from_rows(x)
    fit, groups = GaussianFit.from_moments(moments, False), np.zeros(len(rows), np.intp)
    drops, _ = compute_held_out_drops(fit, moments, x[rows], groups, config)
    scale = compute_distance_quantile(0.01, 3, 400) / compute_distance_quantile(0.01, 3, 360)
    for fold in np.split(np.arange(len(rows)), len(rows) // 40):
        training = np.delete(x, rows[fold], axis=0)
        refit = stats.multivariate_normal(training.mean(axis=0), np.cov(training.T, bias=True))
        expected = (refit.logpdf(refit.mean) - refit.logpdf(x[rows[fold]])) * scale
        np.testing.assert_allclose(drops[fold], expected, rtol=1e-9)


def test_threshold_works_with_any_scoring_function():
    x, new_x = np.split(np.random.default_rng(0).laplace(size=23_000), [3000])
    folds = assign_time_folds(np.zeros(len(x), np.intp))
    scores = score_held_out(folds, lambda fold, rows: -abs(x[rows] - np.median(x[folds != fold])))
    assert 0.0002 < np.mean(-abs(new_x) < estimate_threshold(scores, 0.001)) < 0.002


def test_rate_holds_for_diagonal_fit_of_correlated_columns():
    def generate_rows(rng, n):
        return rng.normal(size=(n, 1)) + rng.normal(0, 0.2, (n, 10))

    assert 0.0001 < measure_false_alarm_rate(generate_rows, 300, covariance="diag") < 0.003


@pytest.mark.parametrize(("n", "robust", "max_rate"), [(288, False, 0.01), (20_000, True, 0.002)])
def test_rate_holds_for_heavy_tail(n, robust, max_rate):
    assert 0.0005 < measure_false_alarm_rate(generate_lognormal, n, robust=robust) < max_rate


def test_rate_holds_for_smoothed_rows():
    def generate_rows(rng, n):
        return lfilter([0.15], [1, -0.85], rng.normal(size=(n + 50, 4)), axis=0)[50:]

    assert 0.0001 < measure_false_alarm_rate(generate_rows, 300, seed_count=20) < 0.003


@pytest.mark.parametrize("options", [*OPTIONS, {"components": 3}])
def test_lower_rate_gives_lower_threshold(options):
    x = np.random.default_rng(0).lognormal(size=(1400, 2))
    estimates = (fit_estimate(x, false_alarm_rate=rate, **options) for rate in (0.01, 0.001, 1e-6))
    assert np.diff([estimate.pooled.log_threshold for estimate in estimates]).max() < -1


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize(("n", "start", "length"), [(2000, 700, 15), (20_000, 1980, 60)])
def test_one_incident_does_not_set_threshold(options, n, start, length):
    x = generate_server_metrics(np.random.default_rng(0), n)
    x[start : start + length, 0] += 270
    assert flag_rows(fit_estimate(x, **options), [[300, 300], [30, 300]]).tolist() == [True, False]


def test_recurring_spike_is_normal():
    x = generate_server_metrics(np.random.default_rng(0), 7 * 288)
    x[np.arange(len(x)) % 288 < 5, 0] += 270
    assert flag_rows(fit_estimate(x), [[300, 300], [900, 300]]).tolist() == [False, True]


def test_small_groups_share_threshold():
    hosts, rates = np.arange(22_880) % 10, []
    for rng in map(np.random.default_rng, range(10)):
        x = np.column_stack([generate_server_metrics(rng, 22_880), rng.poisson(0.02, 22_880)])
        estimate = fit_estimate(x[:2880], hosts[:2880])
        assert flag_rows(estimate, [[90, 300, 0], [30, 300, 9]], hosts[:2]).all()
        rates.append(flag_rows(estimate, x[2880:], hosts[2880:]).mean())
    assert np.mean(rates) < 0.003


def test_large_group_threshold_ignores_heavy_tailed_group():
    rng, hosts = np.random.default_rng(0), np.arange(12_000) % 2
    x = np.where(hosts[:, None], generate_lognormal(rng, 12_000), rng.normal(size=(12_000, 1)))
    assert flag_rows(fit_estimate(x, hosts), [[4.5], [10]], hosts[:2]).tolist() == [True, False]


def test_calibration_reports_held_out_rows_and_drift():
    x = generate_server_metrics(np.random.default_rng(0), 5000)
    calibration = fit_estimate(x, false_alarm_rate=0.01).calibration
    assert calibration.row_count == 5000
    assert 0.007 < calibration.flagged_fraction < 0.013
    assert calibration.drift < 0.5
    x[:, 0] += np.linspace(0, 12, len(x))
    assert fit_estimate(x).calibration.drift > 3


def test_incident_on_every_host_does_not_set_shared_threshold():
    hosts = np.arange(2880) // 288
    x = generate_server_metrics(np.random.default_rng(0), len(hosts))
    x[(np.arange(2880) % 288 - 25 * hosts) // 8 == 1, 0] += 270
    assert flag_rows(fit_estimate(x, hosts), [[300, 300], [30, 450]], hosts[:2]).all()


@pytest.mark.parametrize("options", [*OPTIONS, {"components": "auto"}])
def test_thresholds_are_independent_of_group_order_and_numbering(options):
    x, hosts = np.random.default_rng(0).lognormal(size=(900, 2)), np.arange(900) % 3
    order = np.argsort(hosts, kind="stable")
    interleaved = fit_estimate(x, hosts, **options)
    contiguous = fit_estimate(x[order], 2 - hosts[order], **options)
    expected = [
        baseline.log_threshold for baseline in (contiguous.pooled, *contiguous.groups[::-1])
    ]
    actual = [baseline.log_threshold for baseline in (interleaved.pooled, *interleaved.groups)]
    assert actual == pytest.approx(expected)
