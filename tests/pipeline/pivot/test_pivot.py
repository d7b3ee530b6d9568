"""A long table scores like its wide equivalent, however its rows are ordered or split."""

import json
import select
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anomcli
from anomcli.pipeline.pivot import wide_table as pivot
from anomcli.pipeline.pivot.row_assignment import assign_rows
from tests.support import (
    append_text,
    format_csv_rows,
    generate_correlated_rows,
    read_model_json,
    run_process,
    start_process,
    write_csv,
    write_file,
)

START = 1_770_000_000
LONG_HEADER = "time,host,metric,value"
METRICS = ["cpu", "disk", "load", "mem"]


def make_tables(steps=40, hosts=2, width=3, seed=0, missing_rate=0.0, jitter=0, first=0):
    """Return the rows of a wide table and of its long equivalent, in time order."""
    random = np.random.default_rng(seed)
    x = generate_correlated_rows(steps * hosts, width, seed).round(3)
    x[:, 1:][random.random((len(x), width - 1)) < missing_rate] = np.nan
    wide, long = [], []
    for index, values in enumerate(x.tolist()):
        time, host = START + 60 * (first + index // hosts), f"h{index % hosts}"
        wide.append([time, host, *values])
        delays = random.integers(jitter + 1, size=width) * (np.arange(width) > 0)
        samples = zip(delays.tolist(), METRICS, values, strict=False)
        long += [[time + delay, host, name, v] for delay, name, v in samples if v == v]
    return wide, long


def get_scores(result):
    """Return each row's score by its time and host."""
    times = zip(result.column("time", int), result.column("host"), strict=True)
    return dict(zip(times, result.scores.tolist(), strict=True))


@pytest.fixture
def model(cli):
    return cli(f"fit {write_csv('train.csv', make_tables()[1], LONG_HEADER)} --by host")


@pytest.fixture
def score_wide(cli, model):
    """Return a function from wide rows to their scores."""
    header = "time,host,cpu,disk,load"
    return lambda wide: get_scores(cli(f"score {write_csv('wide.csv', wide, header)} --all"))


@settings(max_examples=max(settings().max_examples // 5, 5))
@given(
    seed=st.integers(0, 999),
    hosts=st.integers(1, 3),
    width=st.integers(2, 4),
    missing_rate=st.sampled_from([0, 0.2]),
    jitter=st.sampled_from([0, 20]),
    order=st.sampled_from(["shuffled", "by metric", "newest first"]),
)
def test_long_table_equals_wide_table(cli, seed, hosts, width, missing_rate, jitter, order):
    wide, long = make_tables(30, hosts, width, seed, missing_rate, jitter)
    long += long[::7]
    if order == "shuffled":
        long = [long[index] for index in np.random.default_rng(seed).permutation(len(long))]
    else:
        long.sort(key=lambda row: row[2] if order == "by metric" else -row[0])
    outcomes = []
    for name in (
        write_csv("wide.csv", wide, ",".join(["time", "host", *METRICS[:width]])),
        write_csv("long.csv", long, LONG_HEADER),
    ):
        cli(f"fit {name} --by host -q")
        saved = read_model_json()
        numbers = [*saved["mu"], *np.ravel(saved["sigma"]), saved["log_epsilon"]]
        outcomes.append((numbers, get_scores(cli(f"score {name} --all"))))
    assert outcomes[1][0] == pytest.approx(outcomes[0][0], rel=1e-6)
    assert outcomes[1][1] == pytest.approx(outcomes[0][1], rel=1e-5)


@given(
    st.lists(
        st.tuples(st.integers(0, 1), st.integers(0, 2), st.integers(0, 30)), min_size=1, unique=True
    )
)
def test_assign_rows_matches_reference_loop(samples):
    rows, row_metrics, start = {}, set(), None
    for slot in sorted({(series, time) for series, _, time in samples}):
        metrics = {metric for series, metric, time in samples if (series, time) == slot}
        if start is None or slot[0] != start[0] or slot[1] >= start[1] + 5 or row_metrics & metrics:
            start, row_metrics = slot, set()
        rows[slot], row_metrics = start, row_metrics | metrics
    starts = sorted(set(rows.values()))
    series, metrics, times = np.array(samples).T
    actual = assign_rows(series, metrics, times.astype(float), np.ones(len(times)), 10.0)[0]
    assert actual.tolist() == [starts.index(rows[series, time]) for series, _, time in samples]


def test_fit_reports_pivot_and_options_override_it(cli, model):
    assert "Pivoted 240 long rows into 80 wide rows of 3 metrics" in model.out + model.err

    def fit_features(options):
        return cli(f"fit train.csv --format json {options}").json["features"]

    assert fit_features("")[:2] == ["h0.cpu", "h0.disk"]
    assert fit_features("--pivot metric,host --features '*.h1'") == ["cpu.h1", "disk.h1", "load.h1"]
    assert fit_features("--by host --ignore disk") == ["cpu", "load"]
    for options in ("--pivot none", "--by host,metric", "--features value"):
        assert fit_features(options) == ["value"]


def test_only_distinguishing_columns_name_metrics(cli):
    units = {"cpu": "%", "disk": "GB", "load": ""}
    rows = [
        [time, units[name], name, "prod", "high" if value > 10 else "ok", f"r{index}", value]
        for index, (time, _, name, value) in enumerate(make_tables(hosts=1, jitter=3)[1])
    ]
    name = write_csv("d.csv", rows, "time,unit,metric,job,status,request,value")
    assert cli(f"fit {name} --format json").json["features"] == ["cpu", "disk", "load"]


def test_events_are_not_a_long_table(cli):
    random = np.random.default_rng(0)
    times = START + random.exponential(100, 300).cumsum().astype(int)
    rows = [[time, f"c{random.integers(6)}x", random.normal()] for time in times.tolist()]
    name = write_csv("d.csv", rows, "time,customer,value")
    assert cli(f"fit {name} --format json").json["features"] == ["value"]


def test_pivot_by_name_and_its_errors(cli, error):
    rows = [
        [time, METRICS.index(name), value, 1.5] for time, _, name, value in make_tables(hosts=1)[1]
    ]
    write_csv("d.csv", rows, "time,probe,level,gain")
    assert "level, gain. Leave others out with --ignore" in error("fit d.csv --pivot probe")
    assert "both" in error("fit d.csv --pivot probe --by probe")
    assert cli("fit d.csv --pivot probe --ignore gain --format json").json["features"] == [*"012"]
    assert len(cli("score d.csv --all").rows) == 40


def test_pivot_prefers_numeric_column_named_value(cli):
    rows = [
        [100 + METRICS.index(name), time, v, v * 7] for time, _, name, v in make_tables(hosts=1)[1]
    ]
    name = write_csv("d.csv", rows, "itemid,clock,value,ns")
    assert cli(f"fit {name} --pivot itemid --format json").json["features"] == ["100", "101", "102"]


def test_units_are_parsed_per_metric(cli, model, small_blocks):
    expected_mean, units = read_model_json()["mu"], {"cpu": "%", "disk": " ms", "load": ""}
    rows = [[*row[:3], f"{row[3]}{units[row[2]]}"] for row in make_tables()[1]]
    cli(f"fit {write_csv('d.csv', rows, LONG_HEADER)} --by host")
    assert read_model_json()["mu"] == pytest.approx(expected_mean)
    rows[1][3], rows[4][3] = "1.03 s", "10%"
    result = cli(f"score {write_csv('d.csv', rows, LONG_HEADER)} --all", status=2)
    assert result.column("disk", float)[:2] == [1030, None]
    assert result.err.count("column value") == 1 and "line 6, column value" in result.err


def test_text_metric_is_skipped_with_warning(cli):
    rows = [[*row[:3], "on" if row[2] == "disk" else row[3]] for row in make_tables()[1]]
    result = cli(f"fit {write_csv('d.csv', rows, LONG_HEADER)} --by host --format json -q")
    assert result.json["features"] == ["cpu", "load"] and "disk" in result.err
    assert len(cli("score d.csv --all").rows) == 80


def test_metric_names_are_case_sensitive_only_within_a_row(cli):
    long = make_tables(hosts=1, width=2)[1]
    renamed = [[*row[:2], row[2].upper(), row[3]] for row in long]
    for rows, count in (long[:40] + renamed[40:], 2), (long + renamed, 4):
        assert (
            len(cli(f"fit {write_csv('d.csv', rows, LONG_HEADER)} --format json").json["mu"])
            == count
        )


def test_files_with_a_metric_each_are_joined(cli, error, model):
    mean, scores = read_model_json()["mu"], get_scores(cli("score train.csv --all"))
    for name in METRICS[:3]:
        write_csv(name, [row for row in make_tables()[1] if row[2] == name], LONG_HEADER)
    assert get_scores(cli("score cpu disk load --all")) == scores
    assert cli("report cpu disk load --format json").json["data"]["rows"] == 80
    assert cli("fit cpu disk load --by host --format json").json["mu"] == pytest.approx(mean)
    assert cli("fit cpu disk --by host,metric --format json").json["groups"] == 4
    assert "join them" in error("fit cpu disk --by file -q").splitlines()[-1]


def test_a_document_does_not_wait_for_a_metric_that_it_lacks(cli, model):
    records = [
        dict(zip(LONG_HEADER.split(","), row, strict=True)) for row in make_tables(3, 1, width=2)[1]
    ]
    assert len(cli(f"score {write_file('d', json.dumps(records))} --state state --all").rows) == 3


def test_second_value_at_same_time_is_scored(cli, model):
    long = make_tables(3, 1)[1]
    result = cli(
        f"score {write_csv('d.csv', [*long, [START, 'h0', 'cpu', 900], long[4]], LONG_HEADER)}"
        " --all"
    )
    assert (result.column("cpu", float)[1], result.flags) == (900, [0, 1, 0, 0])


def test_a_row_is_labelled_an_anomaly_if_any_value_is(cli):
    rows = [[*row, int(index == 4)] for index, row in enumerate(make_tables(hosts=1)[1])]
    assert (
        cli(f"fit {write_csv('d.csv', rows, LONG_HEADER + ',label')} --format json").json["rows"]
        == 39
    )


def test_tune_on_a_long_table(cli, model):
    long = make_tables(seed=1)[1]
    rows = [
        [*row[:3], 900 if index % 50 == 0 else row[3], int(index % 50 == 0)]
        for index, row in enumerate(long)
    ]
    assert (
        cli(f"tune {write_csv('d.csv', rows, LONG_HEADER + ',label')} --format json").json["f1"]
        == 1
    )


def test_times_in_another_format_than_training_had(cli, model):
    rows = [["2026-02-02T10:00:00Z", "h0", name, 10] for name in METRICS[:3]]
    assert len(cli(f"score {write_csv('d.csv', rows, LONG_HEADER)} --all").rows) == 1


def test_future_timestamp_does_not_block_later_runs(cli, model):
    long = make_tables(3, 1)[1]
    write_csv("log", [[START + 10**8, "h0", "cpu", 10], *long[:3]], LONG_HEADER)
    cli("score log --state state")
    for rows, count in (long[3:5], 0), (long[5:], 2):
        append_text("log", format_csv_rows(rows))
        assert len(cli("score log --state state --all").rows) == count


def test_bad_cells_are_reported_with_line_numbers(cli, error, model):
    long = make_tables()[1]
    long[10][3], long[20][0] = "oops", "noon"
    result = cli(f"score {write_csv('d.csv', long, LONG_HEADER)} --all", status=2)
    assert "line 12, column value" in result.err and "line 22, column time" in result.err
    assert len(result.rows) == 80
    assert "line 12, column value" in error("fit d.csv --by host")


def test_unknown_metric_is_reported(cli, model):
    result = cli(f"score {write_csv('d.csv', make_tables(width=4)[1], LONG_HEADER)} --all -q")
    assert result.err.count("no metric mem") == 1 and len(result.rows) == 80
    others = write_csv("d.csv", [[START, "h0", "mem", 1]], LONG_HEADER)
    assert "none of the model's metrics" in cli(f"score {others}", status=2).err


def test_sorted_file_is_streamed_and_unsorted_file_is_limited(
    cli, error, score_wide, monkeypatch, request
):
    wide, long = make_tables(200, missing_rate=0.2, jitter=20, seed=1)
    unstreamed = cli(f"score {write_csv('d.csv', long, LONG_HEADER)} --all")
    assert get_scores(unstreamed) == score_wide(wide)
    request.getfixturevalue("small_blocks")
    monkeypatch.setattr(pivot, "_ORDER_CHECK_SAMPLES", 50)
    monkeypatch.setattr(pivot, "MAX_PIVOT_ROWS", 300)
    assert cli("score d.csv --all").rows == unstreamed.rows
    assert "limit of 300 rows" in error(f"score {write_csv('d.csv', long[::-1], LONG_HEADER)}")
    assert (
        "back in time" in cli(f"score {write_csv('d.csv', [*long, long[0]], LONG_HEADER)} -q").err
    )


@settings(max_examples=max(settings().max_examples // 8, 5))
@given(seed=st.integers(0, 999), split_points=st.lists(st.integers(0, 100), min_size=3, max_size=5))
def test_runs_under_state_give_the_rows_of_one_run(cli, score_wide, seed, split_points):
    wide, long = make_tables(20, seed=seed, missing_rate=0.15, jitter=20)
    last = make_tables(1, first=20)
    wide, long = wide + last[0], long + last[1]
    Path("state").unlink(missing_ok=True)
    write_file("log", LONG_HEADER + "\n")
    rows = []
    for start, end in zip([0, *sorted(split_points)], [*sorted(split_points), None], strict=True):
        append_text("log", format_csv_rows(long[start:end]))
        rows += get_scores(cli("score log --state state --all")).items()
    assert sorted(rows) == sorted(score_wide(wide).items())


def test_incomplete_row_times_out(cli, model, monkeypatch):
    def score_appended(rows):
        append_text("log", format_csv_rows(rows))
        return cli("score log --state state --all").numbers

    write_file("log", LONG_HEADER + "\n")
    long = make_tables(20, 1)[1]
    stopped = [row for row in long[3:] if row[2] != "load"]
    assert (score_appended(long[:2]), score_appended([]), score_appended(long[2:3])) == (
        [],
        [],
        [1],
    )
    assert score_appended(stopped[:10]) == []
    assert score_appended(stopped[10:24]) == list(range(2, 14))
    assert (score_appended(stopped[24:27]), score_appended([])) == ([14], [])
    now = pivot.time.time()
    monkeypatch.setattr(pivot.time, "time", lambda: now + 3600)
    assert (score_appended([]), score_appended([])) == ([15], [])


def test_live_pipe_emits_complete_row_immediately(model):
    with start_process("score", "-") as scoring:
        rows = [[START, "h0", name, 900] for name in METRICS[:3]]
        scoring.stdin.write(f"{LONG_HEADER}\n{format_csv_rows(rows)}".encode())
        assert select.select([scoring.stdout], [], [], 30)[0]
        assert b"cpu" in scoring.stdout.readline() and b"900" in scoring.stdout.readline()


@pytest.mark.parametrize(("steps", "hosts"), [(8000, 2), (15, 1200)])
def test_piped_export_sorted_by_metric_is_pivoted(score_wide, steps, hosts):
    wide, long = make_tables(steps, hosts)
    content = LONG_HEADER + "\n" + format_csv_rows(sorted(long, key=lambda row: row[2]))
    assert get_scores(run_process("score", "-", "--all", input=content.encode())) == score_wide(
        wide
    )


def test_data_frame_is_pivoted(score_wide):
    wide, long = make_tables()
    frame = pl.DataFrame(long, LONG_HEADER.split(","), orient="row")
    scores = anomcli.fit(frame, by=["host"]).score(frame)["log_density"]
    assert scores.to_list() == pytest.approx(list(score_wide(wide).values()), rel=1e-5)


@pytest.mark.parametrize("names", [["up"], ["cpu", "disk"]])
def test_prometheus_response_is_grouped_by_instance(cli, names):
    def save_response(hosts, **extra_fields):
        result = [
            {
                "metric": {"__name__": name, "instance": host, "job": "node"},
                "values": [
                    [START + 60 * n, str(v)]
                    for n, v in enumerate(generate_correlated_rows(30, 2)[:, index])
                ],
            }
            for index, name in enumerate(names)
            for host in hosts
        ]
        content = {
            "status": "success",
            "data": {"resultType": "matrix", "result": result},
            **extra_fields,
        }
        return write_file("reply.json", json.dumps(content))

    fitted = cli(f"fit {save_response('ab')} --by instance --format json").json
    assert (fitted["features"], fitted["groups"]) == (names, 2)
    result = cli(f"score {save_response('a', warnings=['partial response'])} --all -q")
    assert len(result.rows) == 30 and "partial response" in result.err
    assert cli(f"score {save_response('')} --all").rows == []


def test_a_real_export_with_five_rows_a_second(cli, data):
    name = data / "exports" / "grafana-long.csv"
    assert cli(f"fit {name} --by Series --format json").json["groups"] == 4
    fitted = cli(f"fit {name} --format json").json
    assert fitted["features"] == [f"Probe-{n}" for n in (1, 2, 3, 4)]
    assert fitted["rows"] > 1400
