import numpy as np
import pytest

from anomcli.config import ModelConfig
from anomcli.stats import sampling
from anomcli.stats.accumulation import BatchMoments, StatisticsAccumulator
from anomcli.stats.estimate import estimate_baselines
from tests.support import generate_correlated_rows


def test_sample_spans_input_and_keeps_small_groups():
    sampler = sampling.ReservoirSampler(1, 1000)
    for block in np.split(np.arange(100_000), 50):
        sampler.add_rows(block[:, None].astype(float), (block % 5000 == 7).astype(np.intp))
    x, groups, _ = sampler.get_sample()
    assert len(x) <= 1000 and groups.sum() == 20
    assert np.histogram(x, 10, (0, 100_000))[0].min() > 65


def test_statistics_are_independent_of_batch_size(monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_ROWS", 900)
    rng = np.random.default_rng(0)
    x, groups = np.exp(generate_correlated_rows(6000, 3) / 2), rng.geometric(0.7, 6000) - 1
    x[rng.random(6000) < 0.1, 1] = np.nan

    def fit_in_batches(batch_count):
        accumulator = StatisticsAccumulator(3)
        for rows in np.array_split(np.arange(len(x)), batch_count):
            indices, codes = np.unique(groups[rows], return_inverse=True)
            accumulator.add_batch(BatchMoments.from_rows(x[rows], codes, len(indices)), indices)
        statistics = accumulator.compute_statistics(np.arange(3))
        baselines = estimate_baselines(statistics, ModelConfig()).groups
        return statistics.x, [baseline.log_threshold for baseline in baselines]

    expected_sample, expected_thresholds = fit_in_batches(1)
    for sample, thresholds in map(fit_in_batches, (7, 500)):
        np.testing.assert_array_equal(sample, expected_sample)
        assert thresholds == pytest.approx(expected_thresholds, rel=1e-9)
