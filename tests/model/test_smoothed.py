"""The false-alarm rate and sensitivity of `--smooth` on short series."""

import numpy as np
import polars as pl
import pytest

import anomcli


def generate_engines(seed, row_count, d):
    x = np.random.default_rng(seed).standard_normal((100 * row_count, d))
    return pl.DataFrame(x).with_columns(engine=np.repeat(np.arange(100), row_count))


@pytest.mark.parametrize(
    ("row_count", "d", "options"),
    [
        (50, 10, {"smooth": 10}),
        (50, 3, {"smooth": 10, "covariance": "diag"}),
        (50, 3, {"smooth": 10, "transform": True}),
        (50, 3, {"smooth": 10, "components": "kernel"}),
        (200, 5, {"smooth": 50}),
    ],
)
def test_short_series_keep_the_false_alarm_rate(row_count, d, options):
    model = anomcli.fit(generate_engines(0, row_count, d), by="engine", **options)
    assert model.score(generate_engines(1, row_count, d))["flagged"].mean() < 0.004


def test_short_autocorrelated_series_keep_the_false_alarm_rate():
    x = np.random.default_rng(0).standard_normal((2, 5001, 5))
    engines = np.repeat(np.arange(100), 50)
    training, test = (pl.DataFrame(a[1:] + 0.5 * a[:-1]).with_columns(engine=engines) for a in x)
    assert anomcli.fit(training, by="engine", smooth=10).score(test)["flagged"].mean() < 0.004


def test_short_series_still_reveal_a_small_shift():
    training = generate_engines(0, 50, 10)
    shifted = generate_engines(1, 50, 10).with_columns(pl.col("column_0") + 2)
    assert anomcli.fit(training, by="engine").score(shifted)["flagged"].mean() < 0.05
    assert anomcli.fit(training, by="engine", smooth=10).score(shifted)["flagged"].mean() > 0.5
