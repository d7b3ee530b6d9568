"""Time series that are nested in JSON documents."""

import json

import pytest

from tests.support import write_file

SECONDS = [1772409600 + 60 * minute for minute in range(12)]
DATES = [f"2026-03-02T00:{minute:02}:00Z" for minute in range(12)]
METRICS = {"cpu": [19, 20, 21] * 4, "load": [1, 1, 3, 3] * 3}
ROWS = list(zip(*METRICS.values(), strict=True))


def pair_values(times, values):
    return list(zip(times, values, strict=True))


def nest_series(build_record):
    return {"status": "ok", "series": [build_record(*item) for item in METRICS.items()]}


def build_parallel_reply(*names):
    series = [
        {"Id": n, "Label": n.upper(), "Timestamps": DATES, "Values": METRICS[n]} for n in names
    ]
    return {"Results": series}


DOCUMENTS = {
    "time first": nest_series(
        lambda n, v: {"tags": [f"kind:{n}"], "length": 12, "points": pair_values(SECONDS, v)}
    ),
    "value first": nest_series(lambda n, v: {"target": n, "points": pair_values(v, SECONDS)}),
    "objects": nest_series(
        lambda n, v: {
            "id": f"/vm/{n}",
            "name": {"value": n},
            "parts": [
                {"data": [{"at": t, "mean": x, "max": None} for t, x in pair_values(DATES, v)]}
            ],
        }
    ),
    "nested mapping": nest_series(lambda n, v: {"metric": n, "dps": dict(pair_values(SECONDS, v))}),
    "keyed pairs": {name: pair_values(SECONDS, values) for name, values in METRICS.items()},
    "parallel arrays": METRICS | {"time": SECONDS},
    "columns": {name: dict(pair_values(SECONDS, values)) for name, values in METRICS.items()},
    "row numbers": {name: dict(enumerate(values)) for name, values in METRICS.items()},
    "index": {t: dict(pair_values(METRICS, row)) for t, row in pair_values(DATES, ROWS)},
    "split": {"columns": list(METRICS), "index": SECONDS, "data": ROWS},
    "schema": {
        "schema": {"fields": [{"name": name} for name in METRICS]},
        "data": [dict(pair_values(METRICS, row)) for row in ROWS],
    },
    "nested table": [
        {"columns": ["time", *METRICS], "values": [[t, *r] for t, r in pair_values(DATES, ROWS)]}
    ],
    "records with no times": [
        {"cpu": cpu, "load": float(load), "events": [{"time": DATES[0], "code": 7}]}
        for cpu, load in ROWS
    ],
    "records with events": [
        {"time": t, "cpu": cpu, "load": load, "events": [{"time": t, "code": 7}]}
        for t, (cpu, load) in pair_values(DATES, ROWS)
    ],
}


def save_document(document, name="d.json"):
    return write_file(name, json.dumps(document))


@pytest.mark.parametrize("structure", DOCUMENTS)
def test_structure_is_fitted_and_scored(cli, structure):
    summary = cli(f"fit {save_document(DOCUMENTS[structure])} --format json").json
    assert (summary["features"], summary["mu"], summary["rows"]) == (["cpu", "load"], [20, 2], 12)
    assert len(cli("score d.json --all").rows) == 12


def test_values_with_the_magnitude_of_times(cli):
    values = [1_800_000_000 + offset for offset in METRICS["cpu"]]
    path = save_document([{"target": "memory", "points": pair_values(values, SECONDS)}])
    assert cli(f"fit {path} --format json").json["mu"] == [1_800_000_020]


def test_one_metric_in_each_file(cli):
    paths = [save_document(build_parallel_reply(name), f"{name}.json") for name in METRICS]
    assert cli(f"fit {paths[0]} --format json").json["features"] == ["cpu"]
    assert cli(f"fit {' '.join(paths)} --format json").json["mu"] == [20, 2]
    assert len(cli(f"score {save_document(build_parallel_reply(*METRICS))} --all").rows) == 12


def test_model_of_the_outer_records_still_reads_them(cli):
    cli(f"fit {save_document([{'size': 1}, {'size': 3}])}")
    path = save_document([{"size": 2, "points": pair_values(SECONDS, METRICS["cpu"])}])
    assert len(cli(f"score {path} --all").rows) == 1


def test_failed_series_is_reported(cli):
    document = DOCUMENTS["value first"]
    failed = {"target": "net", "points": [], "statusCode": "Forbidden"}
    path = save_document({"series": [*document["series"], failed]})
    cli(f"fit {path}")
    assert '"Forbidden" for net' in cli(f"score {path}").err


def test_metadata_and_identical_labels_are_rejected(error):
    unknown = nest_series(lambda n, v: {"length": len(n), "points": [[x, x, x] for x in v]})
    assert "nested arrays at points" in error(f"fit {save_document(unknown)}")
    unlabelled = nest_series(lambda _, v: {"points": pair_values(SECONDS, v)})
    assert "the same labels" in error(f"fit {save_document(unlabelled)}")


def test_selection_hint_works(cli, error):
    path = save_document(DOCUMENTS["value first"] | {"hosts": [{"size": 1}, {"size": 3}]})
    assert "hosts, series.points" in error(f"fit {path}")
    assert cli(f"fit {path}:hosts --format json").json["mu"] == [2]
    assert cli(f"fit {path}:series.points --format json").json["mu"] == [20, 2]


def test_consecutive_arrays_are_one_table(cli):
    path = write_file("d.jsonl", '[{"size": 1}, {"size": 2}]\n[]\n[{"size": 6}]\n')
    assert cli(f"fit {path} --format json").json["mu"] == [3]


def build_pair_reply(start, stop):
    return nest_series(
        lambda n, v: {"target": n, "step": 60, "points": pair_values(SECONDS, v)[start:stop]}
    ) | {"version": 1}


def save_lines(documents):
    return write_file("d.json", "".join(json.dumps(document) + "\n" for document in documents))


@pytest.mark.parametrize("bounds", [[(0, 10), (10, 12)], [(0, 0), (0, 12)]])
def test_single_line_replies_are_joined(cli, bounds):
    path = save_lines(build_pair_reply(*pair) for pair in bounds)
    summary = cli(f"fit {path} --format json").json
    assert (summary["features"], summary["mu"], summary["rows"]) == (["cpu", "load"], [20, 2], 12)
    assert len(cli(f"score {path} --all").rows) == 12


def test_json_lines_with_short_series_are_rows(cli):
    path = save_lines({"cpu": cpu, "events": [[SECONDS[0], 7]]} for cpu in METRICS["cpu"])
    assert cli(f"fit {path} --format json").json["features"] == ["cpu"]
    assert len(cli(f"score {path} --all").rows) == 12


def test_reply_with_empty_series_has_no_rows(cli):
    cli(f"fit {save_document(build_pair_reply(0, 12))}")
    path = save_document(build_pair_reply(0, 0))
    assert cli(f"score {path} --all").rows == []
    assert "has no rows" in cli(f"fit {path} -o empty.json", status=2).err


def test_records_with_empty_arrays_are_rows(cli):
    path = save_document([{"cpu": f"{cpu}%", "tags": []} for cpu in METRICS["cpu"]])
    assert cli(f"fit {path} --format json").json["rows"] == 12
