import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

import anomcli
from anomcli.config import ModelConfig
from anomcli.output.describe_model import describe_calibration
from anomcli.stats.density import Calibration
from anomcli.stats.estimate import TrainingStatistics, estimate_baselines
from anomcli.training.diagnostic_sample import DiagnosticSample
from anomcli.training.notes import build_fit_notes
from tests.support import generate_correlated_rows

ROW_INDICES = np.arange(2000)


def collect_notes(x, groups=None, config=None, categories=None, anomalies=None, checks_drift=True):
    """Fit `x`, and return the notes as one string."""
    config = config or ModelConfig()
    statistics = TrainingStatistics.from_rows(x, groups, 1 if groups is None else groups.max() + 1)
    sample = DiagnosticSample(x[:0] if anomalies is None else anomalies, x, categories or {})
    names = [f"c{index + 1}" for index in range(x.shape[1])]
    estimate = estimate_baselines(statistics, config)
    notes = build_fit_notes(names, estimate, statistics, config, sample, False, checks_drift)
    return " ".join(notes)


@pytest.mark.parametrize("seed", range(5))
def test_clean_data_gets_no_note(seed):
    x = generate_correlated_rows(2000, 30, seed)
    x[:, 0] = np.random.default_rng(seed).integers(-1, 20, 2000)
    x[::9, 1] = np.nan
    categories = {"room": ROW_INDICES % 7, "id": ROW_INDICES}
    assert collect_notes(x, categories=categories, anomalies=x[:50] + 40) == ""


def test_too_few_rows_for_the_rate():
    assert "1,000 or more" in collect_notes(generate_correlated_rows(300, 2))
    assert (
        collect_notes(generate_correlated_rows(300, 2), config=ModelConfig(false_alarm_rate=0.01))
        == ""
    )


def test_drift_suggests_adaptive():
    x = generate_correlated_rows(2000, 3)
    x[:, 1] += ROW_INDICES / 300
    assert "c2 drifts" in collect_notes(x) and "--adaptive" in collect_notes(x)
    assert "--adaptive" not in collect_notes(x, checks_drift=False)


def test_a_text_column_that_explains_the_variance_suggests_by():
    series = np.minimum(ROW_INDICES % 8, 2)
    x = generate_correlated_rows(2000, 1) + 10.0 ** (3 - series[:, None])
    categories = {"room": ROW_INDICES % 7, "series": series}
    hint = "Hint: series explains most of the spread of c1. Try --by series."
    assert collect_notes(x, categories=categories) == hint
    assert collect_notes(x, series, categories={"site": series // 2}) == ""


@pytest.mark.parametrize("code", [-200, -1, 9999, 999.9])
def test_a_sentinel_value_suggests_na(code):
    x = generate_correlated_rows(2000, 3)
    x[::30, 2] = code
    assert collect_notes(x).endswith(
        f"{code} in c3 looks like a code for 'missing'. If so, pass --na {code}."
    )


def test_columns_that_leak_the_label():
    x = np.column_stack([generate_correlated_rows(2000, 1), np.zeros((2000, 2))])
    anomalies = x[:40] + np.outer(ROW_INDICES[:40] % 4 == 0, [50, 1, 0])
    notes = collect_notes(x, anomalies=anomalies)
    assert "label away: c2." in notes and "any change is flagged: c3." in notes


def test_outliers_and_skew_each_get_a_hint():
    x = generate_correlated_rows(2000, 2)
    x[:, 0] = np.exp(x[:, 0])
    x[::100, 1] += 30
    assert "--robust, then score --top 50" in collect_notes(x) and "--transform" in collect_notes(x)


@pytest.mark.parametrize("adaptive", [False, True])
def test_skew_that_puts_zero_within_bounds_suggests_transform(adaptive):
    x = np.exp(7 + 0.4 * norm.ppf(np.random.default_rng(0).permutation(np.arange(1, 121)) / 121))
    assert "--transform" in collect_notes(x[:, None], config=ModelConfig(adaptive=adaptive))


def test_hints_omit_options_that_adaptive_refuses():
    x = generate_correlated_rows(2000, 2)
    x[:, 0] += 30 * (ROW_INDICES % 2)
    x[::100, 1] += 30
    notes = collect_notes(x, checks_drift=False)
    assert "--components auto" in notes and "--robust" in notes
    assert collect_notes(x, config=ModelConfig(adaptive=True), checks_drift=False) == ""


@pytest.mark.parametrize("options", [{"robust": True}, {"covariance": "diag"}, {"by": "weekend"}])
def test_the_drift_hint_omits_adaptive_where_it_is_refused(options):
    x = generate_correlated_rows(2000, 1)[:, 0] + ROW_INDICES / 300
    times = np.datetime64("2026-03-02", "ms") + ROW_INDICES * np.timedelta64(1, "m")
    notes = " ".join(anomcli.fit(pl.DataFrame({"time": times, "x": x}), **options).notes)
    assert "x drifts" in notes and "--adaptive" not in notes


def test_nearly_constant_columns_that_inflate_the_threshold():
    x = np.column_stack([generate_correlated_rows(200, 1), np.eye(200)[:, ::5]])
    assert "too far out" in collect_notes(x)


def test_a_large_trimmed_fraction():
    x = generate_correlated_rows(2000, 2) + 50 * (ROW_INDICES % 10 == 0)[:, None]
    assert "10% that were set aside" in collect_notes(x, config=ModelConfig(robust=True))


def test_the_calibration_text_gives_the_held_out_rate():
    text = describe_calibration(Calibration(row_count=4000, flagged_fraction=0.0015), 0.001)
    assert "about 0.1%" in text and "4,000 held-out" in text and "6 (0.15%)" in text
    assert "held-out" not in describe_calibration(Calibration(), 0.001)
