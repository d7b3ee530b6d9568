"""A row's result depends on the model and the earlier rows of its series, and on nothing else."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anomcli
from anomcli.api import get_result
from tests.series import generate_fleet, replace_cells, write_frame
from tests.support import append_text, read_model_json, run_process, write_file

FIT_OPTIONS = {"counters": {}, "smooth": {"smooth": 5}, "adaptive": {"adaptive": True}}


@pytest.fixture(scope="module", params=FIT_OPTIONS)
def model(request):
    return anomcli.fit(generate_fleet(400), by="host", **FIT_OPTIONS[request.param])


def get_sorted_severities(frame):
    return frame.sort("time", "host")["severity"].to_numpy()


def assert_close(first, second):
    np.testing.assert_allclose(first, second, rtol=1e-4)


def test_score_ignores_later_rows_and_other_series(model):
    new = replace_cells(generate_fleet(100, first=400), [150], "lat", 90)
    expected = model.score(new)
    assert_close(model.score(new[:120])["severity"], expected["severity"][:120])
    assert_close(
        model.score(new.filter(host="b"))["severity"], expected.filter(host="b")["severity"]
    )
    assert expected["flagged"][150]


@settings(max_examples=3)
@given(split_points=st.lists(st.integers(1, 199), max_size=3))
def test_runs_with_state_equal_one_run(model, split_points):
    new = replace_cells(generate_fleet(100, first=400), range(100, 130), "lat", 34)
    lines = new.write_csv().splitlines(keepends=True)
    Path("seen.json").unlink(missing_ok=True)
    actual = []
    for end in [*sorted(split_points), 200]:
        write_file("log.csv", "".join(lines[: end + 1]))
        scores = model.score("log.csv", state="seen.json")
        actual += scores["severity"].to_list() if len(scores) else []
    assert_close(actual, model.score(new)["severity"])


def test_files_in_any_order_equal_one_file(model):
    new = generate_fleet(100, first=400)
    parts = [write_frame(new[120:], "later.csv"), write_frame(new[:120], "earlier.csv")]
    assert_close(get_sorted_severities(model.score(parts)), get_sorted_severities(model.score(new)))


@pytest.mark.parametrize("shuffle", [False, True], ids=["newest first", "shuffled"])
def test_a_file_out_of_order_equals_a_sorted_one(model, shuffle, small_blocks):
    new = replace_cells(generate_fleet(100, first=400), [150], "lat", 90)
    unsorted = new.sample(fraction=1, shuffle=True, seed=1) if shuffle else new.reverse()
    scores = model.score(write_frame(unsorted, "a.csv"))
    assert scores["time"].to_list() == unsorted["time"].to_list()
    assert_close(get_sorted_severities(scores), get_sorted_severities(model.score(new)))


@pytest.mark.parametrize("kind", FIT_OPTIONS)
def test_unsorted_training_file_or_pipe_equals_sorted_one(cli, kind):
    options = {"counters": [], "smooth": ["--smooth", "5"], "adaptive": ["--adaptive"]}[kind]
    unsorted = generate_fleet(200).sample(fraction=1, shuffle=True, seed=1).write_csv().encode()
    if kind == "adaptive":
        assert run_process("fit", "-", "--by", "host", *options, input=unsorted).status == 0
    else:
        cli(f"fit {write_file('mixed.csv', unsorted)} --by host {' '.join(options)}")
    reference, new = (
        anomcli.fit(generate_fleet(200), by="host", **FIT_OPTIONS[kind]),
        generate_fleet(50, first=200),
    )
    assert_close(
        anomcli.load("model.json").score(new)["severity"], reference.score(new)["severity"]
    )


def score_with_late_row(model, frame, late_value, run_ends):
    """Insert a late row at index 150, and return its severity and those of the other rows."""
    late = replace_cells(frame[[100]], [0], "lat", late_value)
    rows = pl.concat([frame[:150], late, frame[150:]])
    Path("seen.json").unlink(missing_ok=True)
    runs = [
        model.score(write_frame(rows[:end], "log.csv"), state="seen.json")["severity"]
        for end in (150, *run_ends, len(rows))
    ]
    severities = pl.concat(runs).to_numpy()
    return severities[150], np.delete(severities, 150)


def test_late_row_is_scored_but_not_learned(model, request):
    new = generate_fleet(100, first=400)
    severity, others = score_with_late_row(model, new, 900, [])
    assert severity > 1
    assert_close(others, score_with_late_row(model, new, 31, [])[1])
    # In an adaptive model it takes a position in its block, as a row of empty cells does.
    tolerance = 0.1 if request.node.callspec.params["model"] == "adaptive" else 0
    np.testing.assert_allclose(others, model.score(new)["severity"], rtol=1e-4, atol=tolerance)


def test_flagged_late_row_does_not_make_scores_depend_on_runs(model):
    new = replace_cells(generate_fleet(400, first=400), [200], "lat", 60)
    assert_close(*(score_with_late_row(model, new, 900, ends)[1] for ends in ([], [152])))


def test_one_row_from_the_far_future_does_not_make_the_rest_late(model):
    new = replace_cells(generate_fleet(200, first=400), [10], "time", pl.lit("2099-01-01 00:00:00"))
    new = replace_cells(new, range(300, 400), "sent_total", pl.col("sent_total") + 10**6)
    scores = model.score(write_frame(new, "log.csv"), state="seen.json")
    assert scores["reason"][300].startswith("sent_total=")


@pytest.mark.parametrize(
    "rows",
    [generate_fleet(400), generate_fleet(200, first=9_000), generate_fleet(200, "z", 400)],
    ids=["replay", "gap", "new"],
)
def test_replay_gap_or_new_series_causes_no_flags(model, rows):
    assert model.score(rows)["flagged"].mean() < 0.01


def test_replayed_untimed_training_rows_reset_state():
    x = np.random.default_rng(0).normal(size=(400, 2))
    model = anomcli.fit(x, smooth=10)
    restarted = model.score(x)["severity"]
    continued = model.score(x[1:])["severity"]
    assert restarted.max() < 1.05
    assert restarted[1] != pytest.approx(continued[0], rel=1e-3)


def test_a_counter_is_modelled_by_its_rate_through_resets_and_gaps(cli):
    output = cli(f"fit {write_frame(generate_fleet(200, 'a'), 'a.csv')}").out
    assert [line.split()[1] for line in output.splitlines() if "sent_total" in line] == ["counter"]
    new = generate_fleet(60, "a", 200).with_columns(pl.col("sent_total") - 11_970_000)
    new = replace_cells(new, [20], "sent_total", None)
    new = replace_cells(new, range(40, 60), "sent_total", pl.col("sent_total") + 90_000)
    result = cli(f"score {write_frame(new[:10].vstack(new[15:]), 'b.csv')}")
    assert result.numbers == [36]
    assert result.column("reason")[0].split("=")[0] == "sent_total"
    assert "/s (expected 20" in result.column("reason")[0]


@pytest.mark.parametrize(
    ("counters", "expected_indices"), [("none", []), ("'*_total'", [2]), ("lat", [0])]
)
def test_counters_option_overrides_inference(cli, counters, expected_indices):
    cli(f"fit {write_frame(generate_fleet(200, 'a'), 'a.csv')} --counters {counters}")
    assert get_result(anomcli.load("model.json")).fitted.schema.counter_indices == expected_indices


def test_sawtooth_gauge_is_not_a_counter():
    frame = generate_fleet(300, "a").with_columns(heap=100 + 90 * (pl.int_range(300) % 8))
    assert get_result(anomcli.fit(frame)).fitted.schema.counter_indices == [2]


def test_smoothing_detects_small_level_shift():
    new = replace_cells(generate_fleet(100, "a", 2_000), range(40, 100), "lat", pl.col("lat") + 4)
    assert anomcli.fit(generate_fleet(2_000, "a")).score(new)["flagged"][40:].mean() < 0.1
    scores = anomcli.fit(generate_fleet(2_000, "a"), smooth=12).score(new)
    assert not scores["flagged"][:40].any() and scores["flagged"][60:].all()
    value, expected = scores["reason"][99].removeprefix("lat=").split(", averaged over 12 rows")
    assert float(value) == pytest.approx(34, abs=0.7)
    assert expected.startswith((" (expected 29.", " (expected 30"))


def test_refit_replaces_saved_series_state():
    anomcli.fit(generate_fleet(200), by="host").score(
        write_frame(generate_fleet(20, first=200), "log.csv"), state="s"
    )
    model, new = (
        anomcli.fit(generate_fleet(300), by="host", smooth=5),
        generate_fleet(20, first=300),
    )
    append_text("log.csv", new.write_csv(include_header=False))
    assert_close(model.score("log.csv", state="s")["severity"], model.score(new)["severity"])


def test_overlapping_ranges_give_each_row_once(model):
    new, actual = generate_fleet(100, first=400), []
    for rows in (new[:90], new[41:150].reverse(), new[100:150], new[120:]):
        actual.append(model.score(rows, state="seen.json").select("time", "host", "severity"))
    assert [len(scores) for scores in actual] == [90, 60, 0, 50]
    assert_close(get_sorted_severities(pl.concat(actual)), get_sorted_severities(model.score(new)))


def make_office_load(start, days):
    """Return a load that is high from 9 to 17 in Berlin, where DST starts on 2026-03-29."""
    times = [start + timedelta(minutes=15 * index) for index in range(96 * days)]
    is_busy = np.array(
        [9 <= time.astimezone(ZoneInfo("Europe/Berlin")).hour < 17 for time in times]
    )
    load = 100 * is_busy + np.random.default_rng(days).uniform(0, 5, len(times))
    return pl.DataFrame({"time": [time.strftime("%FT%TZ") for time in times], "load": load})


@pytest.mark.parametrize(("zone", "flag_count"), [("Europe/Berlin", 0), (None, 16)])
def test_hour_groups_use_timezone(zone, flag_count):
    model = anomcli.fit(
        make_office_load(datetime(2026, 2, 1, tzinfo=UTC), 50), by="hour", timezone=zone
    )
    assert (
        model.score(make_office_load(datetime(2026, 3, 30, tzinfo=UTC), 2))["flagged"].sum()
        == flag_count
    )


def test_times_with_offsets_are_ordered_in_utc():
    model = anomcli.fit(generate_fleet(200, "a"))
    time_texts = ["02:50:00+02:00", "02:55:00+02:00", "02:00:00+01:00", "02:05:00+01:00"]
    new = generate_fleet(4, "a", 200).with_columns(time="2026-10-25T" + pl.Series(time_texts))
    assert model.score(new.drop("lat").with_columns(lat=30))["severity"][1:].max() < 1


def test_naive_and_utc_times_can_be_mixed(cli, small_blocks):
    frame = replace_cells(generate_fleet(600, "a"), range(100, 600), "time", pl.col("time") + "Z")
    assert cli(f"fit {write_frame(frame, 'a.csv')} --by hour --format json").json["groups"] == 24


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--adaptive --smooth 5", "Choose one"),
        ("--adaptive --robust", "does not go with"),
        ("--adaptive --by hour", "by itself"),
        ("--smooth 0", "half-life"),
        ("--timezone Mars/Base", "not a time zone"),
        ("--only-high lat --only-low 'l*'", "both"),
        ("--counters nothing", "no column named nothing"),
    ],
)
def test_invalid_fit_options_are_rejected(error, options, message):
    assert message in error(f"fit {write_frame(generate_fleet(50), 'a.csv')} {options}")


def test_monotonic_gauge_is_not_a_counter(fit):
    rows = [
        [f"2026-03-02 10:{index:02}", 50 + index**2 / 99, index**2 + index % 2, index**3]
        for index in range(60)
    ]
    fit(rows, header="time,disk_pct,attempts,temp_files_total")
    roles = [column["role"] for column in read_model_json()["schema"]["columns"]]
    assert roles[1:] == ["feature", "counter", "counter"]


def test_series_state_size_limit_is_enforced(error, monkeypatch):
    monkeypatch.setattr("anomcli.model.series_arrays.MAX_MEMORY_BYTES", 20_000)
    assert "Group by fewer values" in error(
        f"fit {write_frame(generate_fleet(150), 't.csv')} --by host --adaptive"
    )


@pytest.mark.parametrize("kind", ["--smooth 5", "--adaptive"])
def test_one_sided_flags_match_those_of_all_option(cli, kind):
    cli(f"fit {write_frame(generate_fleet(400), 'train.csv')} --by host --only-high lat {kind}")
    new = replace_cells(
        replace_cells(generate_fleet(200, first=400), [50], "lat", -90), range(250, 300), "lat", 90
    )
    flagged = cli(f"score {write_frame(new, 'new.csv')}").rows
    assert flagged == [row for row in cli("score new.csv --all").rows if row["flagged"] == "1"]
    assert {"51", "251"} & {row["row"] for row in flagged} == {"251"}
