"""The daily and weekly profiles, and jobs that recur in the training rows."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

import anomcli
from tests.stats.adaptive.support import (
    DAY,
    HOUR,
    MONDAY,
    WEEK,
    build_frame,
    fit_and_score,
    generate_noise,
    generate_split_noise,
    get_flagged_indices,
)


def build_office_mask(row_count, has_weekends=True):
    hours = np.arange(row_count) % DAY / HOUR
    return (hours >= 9) & (hours < 17) & (has_weekends | (np.arange(row_count) % WEEK < 5 * DAY))


def test_normal_value_at_wrong_time_of_day_is_flagged():
    x, new = generate_split_noise(1)
    x[:, 0] += 20 * build_office_mask(len(x))
    new[36:48, 0] += 20
    scores = fit_and_score(x)
    assert get_flagged_indices(scores)[:12] == list(range(36, 48))
    assert scores["reason"][36].startswith("cpu=")
    assert scores["reason"][36].endswith("at this time of day)")


def test_normal_value_at_wrong_time_of_week_is_flagged():
    x = generate_noise(4 * WEEK)
    x[:, 0] += 20 * build_office_mask(len(x), has_weekends=False)
    x[-DAY:, 0] += 20 * build_office_mask(DAY)
    scores, sunday_morning = fit_and_score(x, 3 * WEEK), 6 * DAY + 9 * HOUR
    assert get_flagged_indices(scores)[0] == sunday_morning
    assert scores["reason"][sunday_morning].endswith("at this time of week)")


def test_small_shift_under_daily_profile_is_flagged():
    x, new = generate_split_noise(1)
    x[:, 1] += 20 * build_office_mask(len(x))
    new[20:, 1] += 4
    scores = fit_and_score(x)
    first = get_flagged_indices(scores)[0]
    assert 20 <= first < 60 and scores["reason"][first].startswith("memory=20")


@pytest.mark.parametrize("minutes", [1, 20])
def test_nightly_job_is_normal_only_at_its_time(minutes):
    x = generate_noise(9 * 1440)
    x[(np.arange(len(x)) - 145) % 1440 < minutes, 2] += 40
    x[-600:-580, 2] += 40
    assert get_flagged_indices(fit_and_score(x, 6 * 1440, step_seconds=60))[0] == 3 * 1440 - 600


def test_nightly_job_in_several_columns_is_normal():
    x = generate_noise(3 * WEEK)
    x[(np.arange(len(x)) - 29) % DAY < 18] += [40, 25, 0]
    assert get_flagged_indices(fit_and_score(x)) == []


def test_nightly_spike_masks_no_shift_in_another_column():
    x, new = generate_split_noise(1)
    x[100::DAY, 0] += 7
    new[90:104, 1] += 5
    assert 90 <= get_flagged_indices(fit_and_score(x))[0] < 104


@pytest.mark.parametrize(("timezone", "is_flagged"), [("Europe/Berlin", False), ("UTC", True)])
def test_profiles_follow_timezone(timezone, is_flagged):
    hours = np.arange(12 * 168 + 72)  # Daylight saving time starts on the last Sunday.
    berlin = ZoneInfo("Europe/Berlin")
    local = np.array([datetime.fromtimestamp(MONDAY + 3600 * h, berlin).hour for h in hours])
    x = generate_noise(len(hours)) + 40 * ((local >= 9) & (local < 17))[:, None]
    frame = build_frame(x, 3600).with_columns(pl.col("time").dt.epoch("s"))
    model = anomcli.fit(frame[: 11 * 168], adaptive=True, timezone=timezone)
    assert model.score(frame[11 * 168 :])["flagged"].any() == is_flagged
