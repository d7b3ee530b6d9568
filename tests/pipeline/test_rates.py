"""The detection of counters, and their rates across resets, gaps, missing samples and wraps."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import anomcli
from anomcli.api import get_result
from anomcli.frozen import replace
from anomcli.model.series_arrays import SeriesArrays
from anomcli.pipeline.series_state import SeriesStateStage
from tests.series import START, write_frame

TRAINING_ROWS = 140


def generate_counts(row_count, start=100_000, increase=6_000):
    """Return readings whose rate is `increase` a minute, within 2%."""
    return start + np.cumsum(increase + increase // 100 * (np.arange(row_count) * 3 % 5 - 2.0))


def build_frame(counts, first=0, name="requests_total"):
    steps = range(first, first + len(counts))
    times = [str(START + timedelta(minutes=step)) for step in steps]
    frame = pl.DataFrame({"time": times, "cpu": [17.0 + step * 3 % 7 for step in steps]})
    return frame.with_columns(pl.Series(name, np.array(counts, float), nan_to_null=True))


def fit_counts(counts, name="requests_total", **options):
    return get_result(anomcli.fit(build_frame(counts, name=name), **options)).fitted


def find_flagged_rows(model, counts):
    return model.score(build_frame(counts, TRAINING_ROWS))["flagged"].arg_true().to_list()


@pytest.fixture(scope="module")
def model():
    """Its last reading is 940,000."""
    return anomcli.fit(build_frame(generate_counts(TRAINING_ROWS)))


TRAINING_COUNTS = {
    "dip": [*generate_counts(70), 519_999, *generate_counts(69, 519_999)],
    "stale reading": np.where(np.arange(140) == 70, 519_999, generate_counts(140)),
    "two resets": [*generate_counts(70), 3_000, 2_500, *generate_counts(68, 2_500)],
    "frequent resets": np.tile(generate_counts(15, -3_000), 9),
    "crash loop": [*generate_counts(70), *range(3_000, 2_900, -10), *generate_counts(60, 2_910)],
    "zero": np.where(np.arange(140) == 70, 0, generate_counts(140)),
    "gap": [*generate_counts(70), *[np.nan] * 60, *generate_counts(70, 520_000)],
}


@pytest.mark.parametrize("case", TRAINING_COUNTS)
def test_discontinuities_do_not_bias_training(case):
    fitted = fit_counts(TRAINING_COUNTS[case])
    assert fitted.schema.counter_indices == [1]
    assert fitted.mean[1] == pytest.approx(100, abs=0.2)
    assert fitted.stds[1] == pytest.approx(1.4, abs=0.1)


def test_rate_across_missing_training_rows_is_excluded():
    frame = build_frame(TRAINING_COUNTS["gap"]).drop_nulls()
    assert get_result(anomcli.fit(frame)).fitted.stds[1] == pytest.approx(1.4, abs=0.1)


@pytest.mark.parametrize(
    ("name", "values", "is_counter"),
    [
        ("errors_total", [0] * 50, True),
        ("errors_total.eth0", [7] * 50, True),
        ("errors_total", ([0] * 5 + [1] * 10) * 4, True),
        ("memory_total_bytes", [7] * 50, False),
        ("order_total", np.random.default_rng(0).lognormal(3, 1, 50), False),
        ("order_total", np.random.default_rng(0).normal(100, 5, 50), False),
        ("refund_total", [0, 0, 0, 0, 0, 0, 25] * 9, False),
        ("balance_total", range(-25, 25), False),
        ("errors_total", [7, *[np.nan] * 48, 7], False),
        ("heap", np.tile(np.linspace(5e8, 3.7e9, 14), 9), False),
    ],
)
def test_counter_detection(name, values, is_counter):
    assert bool(fit_counts(values, name).schema.counter_indices) == is_counter


def test_constant_total_flags_only_its_increases():
    model = anomcli.fit(build_frame([7] * TRAINING_ROWS))
    assert find_flagged_rows(model, [7] * 5 + [8] * 20 + [508] * 20) == [5, 25]


SCORING_CASES = {
    "restart": ([946_000, 3_000, 9_000], []),
    "restart at zero": ([946_000, 0, 6_000, 12_000], []),
    "two restarts": ([946_000, 3_000, 2_500, 8_500], []),
    "burst with reset": ([946_000, 300_000, 306_000], [1]),
    "dip": ([946_000, 945_999, 952_000], []),
    "stale reading": ([946_000, 945_999, 958_000], []),
    "crash loop": ([946_000, 3_000, 2_990, 2_980, 2_970, 8_970], [3, 4]),
    "zeros": ([0, 952_000, 0, 964_000, 970_000], []),
    "burst after zero": ([946_000, 0, 1_958_000], [2]),
    "gap": ([946_000, *[np.nan] * 12, 952_000, 958_000], []),
    "zero after gap": ([946_000, *[np.nan] * 12, 0, 958_000], []),
}


@pytest.mark.parametrize("case", SCORING_CASES)
def test_flags_at_discontinuities(model, case):
    counts, expected_rows = SCORING_CASES[case]
    assert find_flagged_rows(model, counts) == expected_rows


@pytest.mark.parametrize("case", SCORING_CASES)
def test_overlapping_runs_equal_one_run(model, case):
    frame = build_frame(SCORING_CASES[case][0], TRAINING_ROWS)
    ends = sorted({1, 2, *range(len(frame) - 2, len(frame) + 1)})
    runs = [model.score(frame[:end], state="state.json") for end in ends]
    np.testing.assert_allclose(pl.concat(runs)["severity"], model.score(frame)["severity"])


@pytest.mark.parametrize("case", SCORING_CASES)
def test_backfilled_rows_equal_rows_in_order(model, case):
    counts = [*generate_counts(5, 910_000), *SCORING_CASES[case][0], np.nan]
    frame = build_frame(counts, TRAINING_ROWS + 30)
    model.score(frame[[0, 1, 2, 3, 4, -1]], state="state.json")
    actual = model.score(frame, state="state.json")["severity"]
    np.testing.assert_allclose(actual, model.score(frame)["severity"][5:-1])


def test_crash_loop_opens_an_alert(cli, model):
    model.save("model.json")
    frame = build_frame([946_000, *range(3_000, 2_900, -10)], TRAINING_ROWS)
    result = cli(f"score {write_frame(frame, 'new.csv')} --alerts")
    assert result.column("event") == ["opened"]
    assert "requests_total=49.7/s" in result.out


def test_counter_with_a_longer_interval_than_its_rows_has_rates():
    counts = np.where(np.arange(600) % 15, np.nan, generate_counts(600))
    assert fit_counts(counts).mean[1] == pytest.approx(100)


def test_32_bit_wraps_have_rates(small_blocks):
    increases = np.diff(generate_counts(TRAINING_ROWS + 61, increase=3e8))
    increases[TRAINING_ROWS + 10 : TRAINING_ROWS + 20] *= 4
    counts = np.cumsum(increases) % 2**32
    counts[TRAINING_ROWS + 20 + np.argmin(counts[TRAINING_ROWS + 20 :])] = 0
    frame = build_frame(counts, name="ifInOctets")
    model = anomcli.fit(write_frame(frame[:TRAINING_ROWS], "train.csv"))
    assert model.score(frame[TRAINING_ROWS:])["flagged"].arg_true().to_list() == [*range(10, 20)]


def test_restart_below_the_32_bit_limit_is_no_wrap():
    model = anomcli.fit(build_frame(generate_counts(TRAINING_ROWS, 4e9)))
    assert find_flagged_rows(model, [3_000, 9_000]) == []


@pytest.mark.parametrize(
    ("counts", "has_burst"),
    [([3_000, 9_000], False), ([0, 3_712_000], False), ([300_000, 306_000], True)],
    ids=["restart", "zero", "burst with reset"],
)
def test_adaptive_model_flags_only_a_burst(counts, has_burst):
    model = anomcli.fit(build_frame(generate_counts(600)), adaptive=True)
    assert model.score(build_frame(counts, 600))["flagged"].any() == has_burst


def test_version_2_state_gets_the_missing_arrays(model):
    fitted = get_result(model).fitted
    arrays = {name: a for name, a in fitted.series_state.arrays.items() if "earlier" not in name}
    saved = SeriesArrays(fitted.series_state.keys, arrays | {"last_gap": np.array([60.0])})
    actual = SeriesStateStage.from_model(replace(fitted, series_state=saved)).to_saved().arrays
    assert actual.keys() == fitted.series_state.arrays.keys()
    assert np.isnan(actual["earlier_counts"]).all()
    assert actual["earlier_counted_at"][0, 0] == actual["counted_at"][0] - 60
