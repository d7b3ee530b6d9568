"""Successive exports under --state: each sample is scored once, or the status is 2."""

import json
import random
from collections import Counter
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anomcli
from anomcli.model import series_arrays
from anomcli.scoring import sample_history
from tests.series import generate_fleet, replace_cells, write_frame
from tests.support import append_text, run_process

GAUGES = ["time", "host", "lat", "thr"]


def fit_model(**options):
    rate = 1e-3 if options.get("adaptive") else 1e-9
    model = anomcli.fit(generate_fleet(2_000), by="host", false_alarm_rate=rate, **options)
    model.save("model.json")
    return model


def score_export(frame, *options):
    text = frame.write_csv().encode()
    return run_process("score", "-", "--state", "state.json", "-q", *options, input=text)


def list_flagged_times(model, frame):
    return model.score(frame, all=False, state="state.json")["time"].to_list()


def generate_exports(rng, final):
    """Yield overlapping, incomplete, reordered and provisional parts of a long table."""
    times = sorted({sample[0] for sample in final})
    end = 0
    while end < len(times):
        end += rng.randint(1, 25)
        window = set(times[max(end - rng.randint(25, 60), 0) : end])
        samples = [sample for sample in final if sample[0] in window]
        if rng.random() < 0.5:
            dropped = rng.choice([0.1, 0.6])
            samples = [sample for sample in samples if rng.random() > dropped]
        if rng.random() < 0.5:  # The last point is provisional, and looks normal.
            provisional = {"lat": 30.0, "thr": 300.0}
            samples = [(*s[:3], provisional[s[2]]) if s[0] == max(window) else s for s in samples]
        if rng.random() < 0.3:
            rng.shuffle(samples)
        yield samples
    yield final


@settings(max_examples=settings().max_examples // 2)
@given(seed=st.integers(0, 2**32), min_capacity=st.sampled_from([2_000, 2_000, 1]))
def test_each_final_anomalous_sample_is_reported_once_or_the_status_is_2(seed, min_capacity):
    Path("state.json").unlink(missing_ok=True)
    rng, columns = random.Random(seed), ["time", "host", "metric", "value"]

    def unpivot_frame(frame):
        return frame.select(GAUGES).unpivot(index=["time", "host"], variable_name="metric")

    model = anomcli.fit(unpivot_frame(generate_fleet(300)), by="host", false_alarm_rate=1e-12)
    final = unpivot_frame(generate_fleet(80, first=300)).sort("time").rows()
    spikes = rng.sample(range(len(final)), 25)
    for index in spikes:
        final[index] = (*final[index][:3], (5_000 if "lat" in final[index] else 50_000) + index)
    reports, problems = Counter(), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sample_history, "_MIN_CAPACITY_RANGE", (min_capacity, min_capacity))
        for samples in filter(None, generate_exports(rng, final)):
            frame = pl.DataFrame(samples, columns, orient="row")
            listener = anomcli.Listener(problem=problems.append)
            flagged = model.score(frame, all=False, state="state.json", listener=listener)
            for reason in flagged["reason"]:
                reports.update(i for i in spikes if f"={final[i][3]} " in reason)
    assert max(reports.values(), default=1) == 1
    assert problems or set(reports) == set(spikes)
    assert not problems or min_capacity == 1


@pytest.mark.parametrize("options", [{}, {"adaptive": True}])
@pytest.mark.parametrize("misdated_index", [10, 499])
def test_a_row_dated_in_the_future_hides_nothing_and_is_reported_once(options, misdated_index):
    fit_model(**options)
    rows = replace_cells(generate_fleet(610, first=2_000), range(101, 1220, 200), "lat", 200.0)
    rows = replace_cells(rows, [misdated_index], "time", pl.lit("2026-09-04 02:25:00"))
    results = [score_export(rows[start : start + 500], "--alerts") for start in (0, 400, 800)]
    opened = [row for result in results for row in result.rows if row["event"] == "opened"]
    # Until more rows come, the last row of an export is indistinguishable from a pause.
    assert Counter(row["kind"] for row in opened) == Counter(
        anomaly=6, silent=misdated_index == 499
    )
    assert [result.status for result in results] == [0, 0, 0]
    assert "".join(result.err for result in results).count("is dated 2026-09-04") == 1


@pytest.mark.parametrize("timezone", [None, "Europe/Berlin"])
def test_both_passes_of_the_repeated_hour_are_scored_once(timezone):
    model = anomcli.fit(
        generate_fleet(600, "a").select(GAUGES), timezone=timezone, false_alarm_rate=1e-9
    )
    times = [f"2026-10-25 {h:02}:{m:02}:00" for h in (0, 1, 2, 2, 3) for m in range(60)]
    rows = replace_cells(
        generate_fleet(300, "a").select(GAUGES).with_columns(time=pl.Series(times)),
        [200],
        "lat",
        90.0,
    )
    parts = [model.score(rows[start : start + 60], state="s") for start in range(0, 300, 30)]
    parts = list(filter(len, parts))
    assert pl.concat(parts).select(GAUGES).sort("thr", "lat").equals(rows.sort("thr", "lat"))
    assert pl.concat(parts)["flagged"].sum() == 1


@pytest.mark.parametrize("options", [{}, {"adaptive": True}, {"smooth": 5}])
@pytest.mark.parametrize("column", ["lat", "sent_total"])
def test_a_backfilled_anomaly_is_reported(options, column):
    model, rows = fit_model(**options), generate_fleet(100, first=2_000)
    spike = [20] if column == "lat" else range(20, 200, 2)
    rows = replace_cells(
        rows, spike, column, pl.col(column) * 2 if column == "lat" else pl.col(column) + 10**6
    )
    first = list_flagged_times(model, pl.concat([rows[:20], rows[120:]]))
    assert rows[20, "time"] not in first
    assert list_flagged_times(model, rows)[:1] == [rows[20, "time"]]
    assert list_flagged_times(model, rows) == []


def test_a_revised_count_gives_the_next_row_its_true_rate():
    model, rows = fit_model(), generate_fleet(20, "a", first=2_000)
    provisional = replace_cells(rows[:10], [9], "sent_total", pl.col("sent_total") - 40_000)
    assert list_flagged_times(model, provisional) == [rows[9, "time"]]
    assert model.score(rows, state="state.json")["flagged"].to_list() == [False] * 11


def test_rows_older_than_the_history_give_status_2_once(monkeypatch, cli):
    monkeypatch.setattr(sample_history, "_MIN_CAPACITY_RANGE", (10, 10))
    fit_model()
    rows = generate_fleet(60, first=2_000)
    for start in range(0, 120, 10):
        rows[start : start + 10].write_parquet("export.parquet")
        cli("score export.parquet --state state.json")
    rows.write_parquet("export.parquet")
    result = cli("score export.parquet --state state.json --all", status=2)
    assert "100 rows not scored" in result.err
    assert not result.rows
    assert not cli("score export.parquet --state state.json --all").rows


def test_a_refit_with_other_features_repeats_no_row():
    rows = generate_fleet(50, first=2_000)
    assert len(fit_model().score(rows[:60], state="state.json")) == 60
    assert len(fit_model(ignore="thr").score(rows, state="state.json")) == 40


@pytest.mark.parametrize("options", [{}, {"adaptive": True}])
def test_trained_series_stay_monitored_among_many_others(cli, monkeypatch, options):
    monkeypatch.setattr(series_arrays, "MAX_UNTRAINED_SERIES", 50)
    monkeypatch.setattr(sample_history, "MAX_UNTRAINED_SERIES", 50)
    fit_model(**options)
    write_frame(generate_fleet(0), "log.csv")
    for run in range(3):
        rows = replace_cells(generate_fleet(40, first=2_000 + 40 * run), [4], "lat", 90.0)
        others = generate_fleet(1, [f"pod-{run}-{n}" for n in range(300)], first=2_000 + 40 * run)
        append_text("log.csv", pl.concat([others, rows]).write_csv(include_header=False))
        result = cli("score log.csv --state state.json --alerts -q")
        anomalies = [row for row in result.rows if row["kind"] == "anomaly"]
        assert [row["host"] for row in anomalies if row["event"] == "opened"] == ["a"]
        assert ("were evicted" in result.err) == (run == 0)
    state = json.loads(Path("state.json").read_text())
    assert len(state["scored"]["series"]["keys"]) <= 52
    assert len(state["memory"]["keys"]) <= 52


@pytest.mark.parametrize("line", ["2026-03-08 23:4", "2026-03-08 23:40:00,we"])
@pytest.mark.parametrize("options", [{}, {"adaptive": True}])
def test_a_truncated_line_creates_no_series(cli, line, options):
    fit_model(**options)
    command = "score log.csv --state state.json --alerts --fail-on-anomaly -q"
    append_text(write_frame(generate_fleet(12, first=2_000), "log.csv"), line + "\n")
    first = cli(command, status=2)
    assert first.err.count("\n") == 1
    append_text("log.csv", generate_fleet(40, first=2_012).write_csv(include_header=False))
    assert (first.out, cli(command).out) == ("", "")
    state = json.loads(Path("state.json").read_text())
    assert state["memory"]["keys"] == state["alerts"]["series"]["keys"] == [["a"], ["b"]]


@pytest.mark.parametrize("output", ["--alerts", "--all"])
def test_swapped_rows_in_one_run_give_the_records_of_a_replay(cli, output):
    fit_model(adaptive=True)
    rows, order = (
        replace_cells(generate_fleet(600, first=2_000), range(50, 1200, 100), "lat", 600.0),
        list(range(1200)),
    )
    for index in range(48, 1190, 50):
        order[index], order[index + 4] = order[index + 4], order[index]
    write_frame(rows[order], "log.csv")
    expected = cli(f"score log.csv {output}").out
    assert expected.count("\n") > 4
    assert cli(f"score log.csv {output} --state state.json").out == expected
