"""JSON documents, and the responses of Prometheus's query API."""

import gzip
import json
import select
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anomcli.readers.formats import documents
from anomcli.readers.opening import is_plain_text, open_table
from anomcli.readers.options import ReadOptions, Source
from tests.support import run_process, start_process, write_file

RECORDS = [{"host": "a", "cpu": {"user": 1}}, {"cpu": {"user": 3}}, {"cpu": {"user": float("nan")}}]


def save_response(result, kind="matrix", **fields):
    content = {"status": "success", "data": {"resultType": kind, "result": result}, **fields}
    return write_file("response.json", json.dumps(content))


def read_table(name):
    with open_table(Source(name), ReadOptions()) as table:
        return table


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize(
    "document", [RECORDS, {"label": "x", "none": [], "codes": [1], "data": {"items": RECORDS}}]
)
def test_an_array_of_records(cli, document, indent):
    text = json.dumps(document, indent=indent)
    for content in (
        text,
        f"\ufeff\n{text}\n\n".replace("\n", "\r\n"),
        gzip.compress(text.encode()),
    ):
        summary = cli(f"fit {write_file('d', content)} --format json").json
        assert (summary["features"], summary["mu"]) == (["cpu.user"], [2])
        assert not is_plain_text(Path("d"))


def test_a_long_line_through_a_pipe():
    content = json.dumps({"items": RECORDS[:2] * 5000}).encode()
    assert run_process("fit", "-", "--format", "json", input=content).json["rows"] == 10_000


def test_several_arrays(cli, error):
    write_file("d", json.dumps({"old": RECORDS, "new": [{"n": 4}, {"n": 6}]}))
    assert "d:NAME with one of: old, new" in error("fit d")
    assert "no array named other" in error("fit d:other")
    assert cli("fit d:new --format json").json["mu"] == [5]


def test_json_lines_with_arrays_are_streamed(cli):
    lines = [json.dumps({"n": n, "pad": "x" * 70_000, "disks": [{"used": 1}]}) for n in (1, 3)]
    assert cli(f"fit {write_file('d', chr(10).join(lines))} --format json").json["mu"] == [2]
    with start_process("score", "-", "--all") as score_process:
        score_process.stdin.write(b'{"n": 90, "disks": [{"used": 1}]}\n')
        assert select.select([score_process.stdout], [], [], 30)[0]
        assert score_process.stdout.readline() and b"90" in score_process.stdout.readline()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('[{"a": 1},\n{"a": 2', "line 2"),
        ('{\n"a": 1}\n{\n"a": 2}', "jq -c"),
        ('{\n"a": [1, 2]}', "no array of records"),
        ('[{"a":' * 50_000, "not one whole JSON document"),
        ("[" + '{"a": 1},' * 200_000, "larger than the limit of 1 MB"),
    ],
    ids=range(5),
)
def test_invalid_document_error(error, monkeypatch, text, expected):
    monkeypatch.setattr(documents, "MAX_DOCUMENT_BYTES", 1 << 20)
    assert expected in error(f"fit {write_file('d', text)}")


@pytest.mark.parametrize("fragment", ["{", '{"a": 1,', '{"a": {'])
def test_log_with_a_truncated_first_line_is_plain_text(fragment):
    assert is_plain_text(Path(write_file("log", fragment + '\n{"a": 1}\n')))


def test_empty_array_gives_no_rows(square, cli):
    assert cli(f"""score {write_file("d", '{"Datapoints": []}')} --all""").rows == []


def test_range_query_with_different_label_sets():
    first = {"metric": {"cpu": "0"}, "values": [[1770000000.5, "1e3"], [1770000060, "NaN"]]}
    second = {"metric": {"value": "x", "cpu": "1"}, "values": [[1770000000, "+Inf"]]}
    table = read_table(save_response([first, second]))
    assert table.names == ["time", "cpu", "value_2", "value"]
    assert [column_type.kind for column_type in table.column_types] == [
        "text",
        "text",
        "text",
        "number",
    ]
    assert table.head.rows() == [
        ("2026-02-02 02:40:00.500+00:00", "0", None, "1e3"),
        ("2026-02-02 02:41:00+00:00", "0", None, "NaN"),
        ("2026-02-02 02:40:00+00:00", "1", "x", "+Inf"),
    ]


@pytest.mark.parametrize(("separator", "indent"), [("", None), ("\n", None), ("\n", 2)])
def test_concatenated_responses_form_one_table(cli, error, separator, indent):
    def encode_response(name):
        values = [[1770000000 + 60 * index, str(index % len(name))] for index in range(9)]
        content = Path(
            save_response([{"metric": {"__name__": name}, "values": values}])
        ).read_text()
        return json.dumps(json.loads(content), indent=indent) + separator

    summary = cli(
        f"fit {write_file('d', encode_response('cpu') + encode_response('load'))} --format json"
    ).json
    assert (summary["features"], summary["rows"]) == (["cpu", "load"], 9)
    failure = '{"status":"error","errorType":"timeout","error":"too slow"}'
    assert "too slow" in error(f"fit {write_file('d', encode_response('cpu') + failure)}")


def test_records_of_parallel_arrays(cli):
    times = [f"2026-02-02T10:0{index}:00+00:00" for index in range(3)]
    records = [
        {"Id": name, "Label": name.upper(), "Timestamps": times, "Values": values}
        for name, values in (("cpu", [1, 2, 6]), ("net", [10, 30, 20]))
    ]
    summary = cli(f"fit {write_file('d', json.dumps({'Results': records}))} --format json").json
    assert (summary["features"], summary["mu"]) == (["cpu", "net"], [3, 20])
    assert len(cli("score d --all").rows) == 3


def test_instant_vector_and_scalar_results():
    sample = [1770000000, "2"]
    assert (
        read_table(save_response([{"metric": {"a": "b"}, "value": sample}], "vector")).head.width
        == 3
    )
    assert read_table(save_response(sample, "scalar")).head.rows() == [
        ("2026-02-02 02:40:00+00:00", "2")
    ]


def test_scoring_nan_inf_and_an_empty_result(cli):
    def save_values(*texts):
        samples = [[1770000000 + 60 * index, text] for index, text in enumerate(texts)]
        return save_response([{"metric": {"instance": "a"}, "values": samples}])

    cli(f"fit {save_values(*'1231232132')} --by instance")
    assert cli(f"score {save_values('2', 'NaN', '+Inf', '-Inf')}").numbers == [3, 4]
    assert cli(f"score {save_response([])}").rows == []


@settings(max_examples=settings().max_examples // 2)
@given(random=st.randoms(use_true_random=False))
def test_mutated_response_gives_a_result_or_an_error(cli, random):
    edge_values = [
        None,
        True,
        -1,
        1e308,
        10**30,
        "",
        "NaN",
        "x",
        "\ud800",
        [],
        {},
        [[]],
        [{}],
        [1, "2"],
    ]
    values = [[1770000000 + 60 * index, str(index % 3)] for index in range(4)]
    series = [{"metric": {"__name__": name}, "values": values} for name in "ab"]
    document = parent = json.loads(Path(save_response(series, warnings=["slow"])).read_text())
    while True:
        key = random.choice(list(parent if isinstance(parent, dict) else range(len(parent))))
        if not isinstance(parent[key], dict | list) or random.random() < 0.2:
            break
        parent = parent[key]
    parent[key] = random.choice(edge_values)
    assert cli(f"fit {write_file('d', json.dumps(document))}", status=None).status in (0, 2)


def test_error_response_and_native_histograms(error):
    write_file("d", '{"status":"error","errorType":"bad_data","error":"unclosed left parenthesis"}')
    assert "error from Prometheus: unclosed left parenthesis" in error("fit d")
    assert "not a valid Prometheus response" in error(f"fit {save_response([], warnings=True)}")
    assert "histogram_quantile" in error(f"fit {save_response([{'metric': {}, 'histograms': []}])}")
