"""Which faults an adaptive model flags, and the reason that it gives for each."""

import re

import numpy as np
import pytest

import anomcli
from tests.stats.adaptive.support import (
    DAY,
    HOUR,
    TRAINING_ROWS,
    WEEK,
    build_frame,
    fit_and_score,
    generate_noise,
    generate_split_noise,
    get_flagged_indices,
)


def parse_reason(template, reason):
    """Return the numbers at each {} of `template`, which must match the start of `reason`."""
    match = re.match(re.escape(template).replace(r"\{\}", r"(-?[\d.e+-]+)"), reason or "")
    assert match, reason
    return [float(number) for number in match.groups()]


@pytest.mark.parametrize("amplitude", [0, 8])
def test_noise_is_not_flagged(amplitude):
    x = generate_noise(20_000) + amplitude * np.sin(np.arange(20_000) * 2 * np.pi / 1440)[:, None]
    assert get_flagged_indices(fit_and_score(x, 10_000, step_seconds=60)) == []


def test_correlated_noise_stays_within_false_alarm_rate():
    x, _ = generate_split_noise(14)
    assert fit_and_score(x + 3 * generate_noise(len(x), seed=1)[:, :1])["flagged"].mean() < 1e-3


def test_false_alarm_rate_sets_sensitivity():
    x = np.random.default_rng(0).standard_t(5, (4 * WEEK, 3))
    counts = [fit_and_score(x, false_alarm_rate=r)["flagged"].sum() for r in (1e-3, 0.01, 0.1)]
    assert counts[0] < counts[1] < counts[2] < 0.1 * 2 * WEEK
    assert counts[0] < 1e-3 * 2 * WEEK


@pytest.mark.parametrize("value", [65, 1e6, 1e300, -np.inf])
def test_spike_flags_only_its_row_and_masks_no_later_spike(value):
    x, new = generate_split_noise(3)
    new[100, 0], new[700, 0] = value, 63
    scores = fit_and_score(x)
    assert get_flagged_indices(scores) == [100, 700]
    assert parse_reason("cpu=63 (expected {})", scores["reason"][700]) == pytest.approx([50], abs=1)


def test_small_sustained_shift_is_flagged():
    x, new = generate_split_noise(1)
    new[20:, 1] += 3
    scores = fit_and_score(x)
    assert 20 <= get_flagged_indices(scores)[0] < 60
    reason = scores.filter(scores["reason"].str.contains("averaged"))["reason"][0]
    mean, expected = parse_reason("memory={}, averaged over 12 rows (expected {})", reason)
    assert 201 < mean < 204 and expected == pytest.approx(200, abs=0.5)


@pytest.mark.parametrize("shift", [13, 1e4])
@pytest.mark.parametrize("amplitude", [0, 5])
def test_level_shift_opens_one_incident_and_masks_no_later_spike(shift, amplitude):
    x, new = generate_split_noise(5)
    x += amplitude * np.sin(np.arange(len(x)) * 2 * np.pi / DAY)[:, None]
    new[50:, 1] += shift
    new[4 * DAY, 1] += 20
    frame = build_frame(x)
    model = anomcli.fit(frame[:TRAINING_ROWS], adaptive=True)
    alerts = model.score(frame[TRAINING_ROWS : TRAINING_ROWS + 4 * DAY], alerts=True)
    assert alerts.filter(event="opened")["row"].to_list() == [51]
    assert model.score(frame[TRAINING_ROWS:])["flagged"][4 * DAY]


def test_long_outage_stays_flagged_and_masks_no_later_spike():
    x, new = generate_split_noise(3)
    new[50:150, 0] += 3000
    new[700, 0] += 15
    flagged = get_flagged_indices(fit_and_score(x))
    assert flagged[:100] == list(range(50, 150)) and 700 in flagged


def test_outage_stays_flagged_after_three_days_of_training():
    x = generate_noise(600)
    x[500:513, 0] += 40
    flagged = get_flagged_indices(fit_and_score(x, 432, step_seconds=600))
    assert flagged == list(range(68, 81))


@pytest.mark.parametrize("factor", [4, 0.02])
def test_noise_change_is_flagged(factor):
    x, new = generate_split_noise(1)
    new[50:, 2] = 10 + factor * (new[50:, 2] - 10)
    scores = fit_and_score(x)
    assert 50 <= get_flagged_indices(scores)[0] < 50 + 100
    reasons = scores.filter(scores["flagged"] & scores["reason"].str.contains("moves"))["reason"]
    value, expected = parse_reason("queue moves by {} a row (expected {})", reasons[0])
    assert expected == pytest.approx(2 / np.sqrt(np.pi), rel=0.15)
    assert value / expected == pytest.approx(factor, rel=0.5, abs=0.15)


def test_broken_relation_is_flagged():
    x, new = generate_split_noise(1)
    x[:, 1] = 4 * x[:, 0] + (x[:, 1] - 200) / 5
    new[100, :2] = 51, 198
    scores = fit_and_score(x)
    assert get_flagged_indices(scores) == [100]
    reason = scores["reason"][100]
    name, value, expected = ("cpu", 51, 49.5) if reason.startswith("cpu") else ("memory", 198, 204)
    numbers = parse_reason(name + "={} (expected {} given the other columns)", reason)
    assert numbers == pytest.approx([value, expected], abs=0.5)


@pytest.mark.parametrize(("step_seconds", "max_days"), [(60, 3), (300, 2), (3600, 2)])
def test_slow_leak_is_flagged(step_seconds, max_days):
    """At one row a minute the level follows this leak, which only the 3-day trend then shows."""
    day_rows = 86_400 // step_seconds
    x = generate_noise(20 * day_rows)
    x[14 * day_rows :, 1] += np.linspace(0, 20, 6 * day_rows)
    flagged = get_flagged_indices(fit_and_score(x, 14 * day_rows, step_seconds))
    assert flagged[0] <= max_days * day_rows
    assert set(range(5 * day_rows, 6 * day_rows)) <= set(flagged)


def test_leak_reason_gives_its_rate_and_omits_a_trained_trend():
    x, new = generate_split_noise(6)
    x[:, 2] += np.arange(len(x)) / DAY * 5
    new[:, 1] += np.linspace(0, 20, 6 * DAY)
    reason = fit_and_score(x)["reason"][-1]
    rates = parse_reason("memory keeps changing by {} a day (expected {})", reason)
    assert rates == pytest.approx([20 / 6, 0], abs=0.5) and "queue" not in reason
    assert not fit_and_score(x, only_low="memory")["flagged"].any()


@pytest.mark.parametrize(("option", "expected"), [("only_high", 50), ("only_low", 150)])
def test_one_sided_column_flags_only_that_side(option, expected):
    x, new = generate_split_noise(1)
    new[50, 0], new[150, 0], new[250, 1] = 70, 30, 180
    assert get_flagged_indices(fit_and_score(x, **{option: "cpu"})) == [expected, 250]


def test_gaps_irregular_steps_and_empty_cells_are_not_flagged():
    random = np.random.default_rng(0)
    steps = np.cumsum(random.uniform(0.3, 1.7, 3 * WEEK) + 400 * (random.random(3 * WEEK) < 0.002))
    x = generate_noise(len(steps)) + 10 * np.sin(steps * 2 * np.pi / DAY)[:, None]
    x[random.random(x.shape) < 0.05] = x[-900:-300, 1] = np.nan
    x[-1] = 90, np.nan, 10
    scores = fit_and_score(x, steps=steps)
    assert get_flagged_indices(scores) == [WEEK - 1]
    assert scores["reason"][-1].startswith("cpu=90 ") and "memory" not in scores["reason"][-1]


def test_transform_gives_reasons_in_input_units():
    x, _ = generate_split_noise(1)
    x[:, 0] = np.exp(x[:, 0] - 45)
    x[-1, 0] = 9e6
    scores = fit_and_score(x, transform=True)
    assert get_flagged_indices(scores) == [DAY - 1]
    value, expected = parse_reason("cpu={} (expected {})", scores["reason"][-1])
    assert value == 9e6 and 80 < expected < 280


def test_expected_value_of_nonnegative_column_is_not_negative():
    """The level falls to 0 before the daily trough, so level plus profile is negative there."""
    x, new = generate_split_noise(1)
    x[:, 2] = np.abs(x[:, 2] - 10 + 40 * (np.arange(len(x)) % DAY < 20 * HOUR))
    new[:, 2] = np.abs(generate_noise(DAY, seed=1)[:, 2] - 10)
    new[21 * HOUR, 2] = 500
    reason = fit_and_score(x)["reason"][21 * HOUR]
    assert parse_reason("queue=500 (expected {}", reason) == [0]
