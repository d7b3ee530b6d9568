"""A series is identified by its full label set, and a file by a distinguishing path suffix."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support import (
    append_text,
    format_csv_rows,
    read_model_json,
    run_process,
    write_csv,
    write_file,
)

START = 1_770_000_000
HEADER = "time,host,metric,device,value"


def make_series(steps, level=20, spike=None, **labels):
    """Return a series of a Prometheus response, with the value 900 at step `spike`."""
    values = [[START + 60 * n, str(900 if n == spike else level + n % 5 - 2)] for n in steps]
    return {"metric": {"instance": "web-1", **labels}, "values": values}


def make_disk_series(steps, level=20, spike=None, **labels):
    return make_series(steps, level, spike, **{"__name__": "io", "device": "sda"} | labels)


def save_response(name, *series):
    data = {"resultType": "matrix", "result": series}
    return write_file(name, json.dumps({"status": "success", "data": data}))


def make_rows(steps, devices=("sda",), spike=None):
    """Return rows for `HEADER`. Only `sda` and `vda` are at the trained level."""
    return [
        [START + 60 * n, "h", metric, device, 900 if n == spike else level + n % 5 - 2]
        for n in steps
        for metric, device, level in [
            *(("io", name, 20 if name in ("sda", "vda") else 500) for name in devices),
            ("load", "", 5),
        ]
    ]


@pytest.fixture
def score_response(cli):
    cli(f"fit {save_response('train.json', make_disk_series(range(100)))} --by instance")
    return lambda *series, options="": cli(
        f"score {save_response('new.json', *series)} --all {options}"
    )


@pytest.fixture
def csv_model(cli):
    cli(f"fit {write_csv('train.csv', make_rows(range(100)), HEADER)} --by host")


@pytest.mark.parametrize("labels", [{"device": "dm-0"}, {"device": "sdb"}, {"partition": "1"}])
def test_second_label_set_is_left_out(score_response, labels):
    steps = range(100, 110)
    result = score_response(
        make_disk_series(steps, 500, **labels), make_disk_series(steps, spike=105)
    )
    assert result.flags == [0] * 5 + [1] + [0] * 4
    [(name, value)] = labels.items()
    assert f'{{{name}="{value}"}} of io is left out' in result.err


def test_second_label_set_does_not_fill_gaps(score_response):
    trained = make_disk_series([101, 102, 103, 106, 107, 108])
    assert (
        score_response(trained, make_disk_series(range(100, 110), 500, device="b")).flags == [0] * 6
    )


def test_state_records_second_label_set(score_response):
    steps, state = range(100, 110), "--state state.json"
    score_response(make_disk_series(steps), make_disk_series(steps, 500, device="b"), options=state)
    result = score_response(make_disk_series(range(110, 114), 500, device="b"), options=state)
    assert result.rows == [] and "left out" in result.err


@pytest.mark.parametrize("overlap", [0, 3])
def test_changed_label_is_still_scored(score_response, overlap):
    result = score_response(
        make_disk_series(range(100, 105 + overlap)),
        make_disk_series(range(105, 120), spike=110, version="2"),
    )
    assert result.flags == [0] * 10 + [1] + [0] * 9
    assert '{version="2"} of io is the only label set' in result.err


def test_new_host_gets_the_labels_of_the_others(score_response):
    steps = range(100, 110)
    result = score_response(
        make_disk_series(steps, 500, instance="web-2", device="b"),
        make_disk_series(steps, spike=100, instance="web-2"),
    )
    assert result.flags == [1] + [0] * 9


def test_label_sets_are_selected_per_host(cli):
    first, second = range(100), range(100, 110)
    other = {"instance": "web-2", "device": "nvme"}
    training = make_disk_series(first), make_disk_series(first, **other)
    cli(f"fit {save_response('train.json', *training)} --by instance")
    new = make_disk_series(second), make_disk_series(second, 500, device="nvme")
    result = cli(
        f"score {save_response('new.json', *new, make_disk_series(second, **other))} --all"
    )
    assert result.flags == [0] * 20 and result.err.count("left out") == 1


def test_labels_of_every_training_file_are_saved(cli):
    save_response("1.json", make_disk_series(range(50), version="1"))
    save_response("2.json", make_disk_series(range(50, 100), version="2"))
    cli("fit 1.json 2.json --by instance")
    label_sets = read_model_json()["schema"]["pivot"]["label_sets"]
    assert [entry["labels"]["version"] for entry in label_sets] == ["1", "2"]
    assert "label set" not in cli("score 2.json").err


def test_expression_keeps_its_label_set(cli):
    name = save_response("train.json", make_series(range(100), device="eth0"))
    assert cli(f"fit {name} --by instance --format json").json["features"] == ["value"]
    new = make_series(range(9), 500, device="br0"), make_series(range(9), spike=0, device="eth0")
    assert cli(f"score {save_response('new.json', *new)} --all").flags == [1] + [0] * 8


def test_version_2_model_follows_oldest_label_set(score_response):
    model = read_model_json() | {"version": 2}
    for key in ("label_sets", "ignored_columns", "file_metrics"):
        del model["schema"]["pivot"][key]
    write_file("model.json", json.dumps(model))
    trained = make_disk_series(range(100, 110))
    assert (
        score_response(trained, make_disk_series(range(103, 110), 500, device="b")).flags
        == [0] * 10
    )
    result = score_response(trained, make_disk_series(range(100, 110), 500, device="b"))
    assert len(result.rows) == 20 and "is mixed with another label set" in result.err


def test_sample_attributes_are_not_labels(cli):
    def write_rows(name, steps, spike=None):
        rows = make_rows(steps, spike=spike)
        rows = [[*row, f"r{row[0]}{row[2]}", "high" if row[4] > 99 else "ok"] for row in rows]
        return write_csv(name, rows, HEADER + ",request,status")

    cli(f"fit {write_rows('train.csv', range(100))} --by host")
    assert "label set" not in cli(f"score {write_rows('new.csv', range(100, 103))}").err
    assert cli(f"score {write_rows('new.csv', range(100, 103), 101)} --all").flags == [0, 1, 0]


@pytest.mark.parametrize("chunk_size", [2, 7])
def test_log_results_are_independent_of_chunk_size(cli, csv_model, chunk_size):
    rows = make_rows(range(2)) + make_rows(range(2, 4), ("dm-0", "sda"))
    rows += make_rows(range(4, 8), ("vda",), spike=4)
    write_file("log", HEADER + "\n")
    flags = []
    for start in range(0, len(rows), chunk_size):
        append_text("log", format_csv_rows(rows[start : start + chunk_size]))
        flags += cli("score log --state state.json --all").flags
    assert flags == [0, 0, 0, 0, 1, 0, 0, 0]


def test_piped_export_leaves_no_pending_samples(csv_model):
    def score_rows(rows):
        content = f"{HEADER}\n{format_csv_rows(rows)}".encode()
        return run_process("score", "-", "--state", "state.json", "--all", input=content)

    rows = make_rows(range(100, 103))
    assert score_rows(rows[:5]).column("io", float) == [18, 19, 20]
    rows[5][4] = 900
    assert score_rows(rows[5:]).column("load", float) == [900]
    rows[4][4] = 800
    assert score_rows(rows[2:]).column("io", float) == [800]


def test_expressions_are_named_after_their_files(cli, error):
    for name, level in ("cpu", 20), ("latency", 400):
        save_response(f"{name}.json", make_series(range(100), level))
        save_response(f"{name}-2.json", make_series(range(100, 110), level, spike=100 + level))
    fitted = cli("fit cpu.json cpu-2.json latency.json latency-2.json --by instance --format json")
    assert (fitted.json["features"], fitted.json["rows"]) == (["cpu", "latency"], 110)
    assert cli("score latency-2.json cpu-2.json --all").column("cpu", float)[:2] == [18, 19]
    save_response("a.json", make_series(range(3), spike=1))
    save_response("b.json", make_series(range(3), 400))
    assert cli("score a.json b.json --all").column("cpu", float) == [18, 900, 20]
    assert "a.json has no metric name" in error("score a.json")


def test_joined_files_keep_their_paths(cli):
    rows = make_rows(range(100))
    write_csv("io.csv", rows[::2], HEADER)
    write_csv("load.csv", rows[1::2], HEADER)
    assert "io.csv, load.csv" in " ".join(cli("fit io.csv load.csv").out.split())
    paths = [Path(source["path"]).name for source in read_model_json()["training"]["sources"]]
    assert paths == ["io.csv", "load.csv"]
    assert cli("report --format json").json["data"]["rows"] == 100
    rows[19][4] = "oops"
    write_csv("load.csv", rows[1::2], HEADER)
    assert "load.csv, line 11, column value" in cli("score io.csv load.csv", status=2).err


def write_host_file(path, values):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return write_csv(path, [[value] for value in values], "cpu")


def test_files_with_one_name_are_separate_groups(cli):
    noise = np.random.default_rng(0).normal(size=200)
    write_host_file("a/metrics.csv", noise + 10)
    write_host_file("b/metrics.csv", noise + 100)
    cli("fit a/metrics.csv b/metrics.csv --by file")
    keys = [group["key"] for group in read_model_json()["views"][0]["groups"]]
    assert keys == [["a/metrics.csv"], ["b/metrics.csv"]]
    for path in "a/metrics.csv", "today/a/metrics.csv":
        assert cli(f"score {write_host_file(path, [100, 55, 10])} --all").flags == [1, 1, 0]


def test_names_that_collide_in_scoring_are_reported(cli):
    for path in "vm.csv", "a/vm.csv", "b/vm.csv":
        write_host_file(path, [9, 10, 11] * 20)
    cli("fit vm.csv --by file")
    assert "a/vm.csv, b/vm.csv all match" in cli("score a/vm.csv b/vm.csv").err
    assert "a/vm.csv" in cli("score vm.csv a/vm.csv -q").err
