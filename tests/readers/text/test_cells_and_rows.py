"""Comments, structs, leading totals, pairs, terminal output and line protocol."""

import json
from pathlib import Path

import polars as pl
import pytest

import anomcli
from anomcli.readers.opening import open_table
from anomcli.readers.options import ReadOptions, Source
from anomcli.readers.text.line_protocol import parse_point
from tests.support import append_text, read_model_json, write_file

HEADER = "\x1b[2J\x1b[HCONTAINER ID   CPU %    MEM USAGE / LIMIT\n"


def read_head(text):
    with open_table(Source(write_file("input", text)), ReadOptions()) as table:
        return dict(zip(table.names, (column.to_list() for column in table.head), strict=True))


def format_screens(values):
    return "".join(f"{HEADER}a1b2   {x % 3}.5%    {x}MiB / 1.9GiB  \n" for x in values)


def format_points(indices, scale=10**9):
    times = {i: (1772409600 + 60 * i) * scale for i in indices}
    return "".join(f"system,core={i % 2} load={i % 7}i {time}\n" for i, time in times.items())


def test_arff_comments_are_dropped_outside_quotes():
    header = "@relation r\n@attribute a numeric\n@attribute b string\n@data\n"
    head = read_head(header + "1,x % restarted, then idle\n% note\n2,'5 % up'%note\n3%,y\n")
    assert head == {"a": ["1", "2", "3%"], "b": ["x", "5 % up", "y"]}


def test_parquet_struct_matches_json_lines_model(cli):
    frame = pl.DataFrame([{"load": i % 5, "cpu": {"user": 20 + i % 3}} for i in range(30)])
    frame.write_ndjson("train.jsonl")
    pl.DataFrame([{"load": 2, "cpu": {"user": x}} for x in (21, 90)]).write_parquet("new.parquet")
    cli("fit train.jsonl")
    result = cli("score new.parquet")
    assert "cpu.user=90" in result.out
    assert "1 normal, 1 flagged" in result.err


@pytest.mark.parametrize(
    ("first_row", "key", "row_count"),
    [
        ("Service total,60,6", "2026-03-0", 3),
        ("Total,60,6", "web-", 3),
        ("total eclipse,25,2", "web-", 4),
        ("max,900,300", "web-", 4),
    ],
)
def test_leading_row_is_skipped_only_if_it_is_a_summary(first_row, key, row_count):
    rows = "".join(f"{key}{i},{10 * i},{i}\n" for i in (1, 2, 3))
    assert len(read_head(f"key,a,b\n{first_row}\n{rows}")["a"]) == row_count


def test_point_has_escapes_and_typed_fields():
    line = rb'my\ disk,path=a\,b\=c,n=1 n=-2i,free=3u,x=1e3,ok=T,note="a \"b\", c=1 d" 17'
    cells = {key: value for (key,), value in parse_point(line).items()}
    assert cells == {"time": 17, "measurement": "my disk", "path": "a,b=c", "n": "1"} | {
        "n_2": -2,
        "free": 3,
        "x": 1000.0,
        "ok": True,
        "note": 'a "b", c=1 d',
    }


@pytest.mark.parametrize("line", [b"cpu", b"cpu a=", b"cpu a=word", b'cpu a="x', b"a=1 b=2"])
def test_invalid_point_is_rejected(line):
    assert parse_point(line) is None


@pytest.mark.parametrize("scale", [1, 10**3, 10**6, 10**9])
def test_timestamp_precision_is_inferred(cli, scale):
    write_file("train.lp", format_points(range(120), scale))
    output = " ".join(cli("fit train.lp --by hour").out.split())
    assert "1 feature" in output
    assert "2 groups" in output


def test_line_protocol_log_is_resumed(cli):
    cli(f"fit {write_file('log', format_points(range(40)))}")
    assert "Scored 40 rows" in cli("score log --state state").err
    append_text("log", format_points([40]) + "system,core=0 load=9")
    assert "Scored 1 row" in cli("score log --state state").err
    append_text("log", "9i 1772419600000000000\n")
    assert "load=99" in cli("score log --state state").out
    append_text("log", "truncated\n")
    assert "not line protocol" in cli("score log --state state", status=None).err


def test_terminal_log_with_pairs_is_resumed(cli):
    cli(f"fit {write_file('log', format_screens(80 + 7 * i % 13 for i in range(30)))}")
    assert "Scored 30 rows" in cli("score log --state state").err
    append_text("log", format_screens([90]) + "a1b2   1.5%    1.5GiB / 1.9GiB\n")
    result = cli("score log --state state")
    assert "1 normal, 1 flagged" in result.err
    assert "MEM USAGE / LIMIT/1=1536" in result.out


def test_pairs_need_units():
    head = read_head("month,io,n\n03 / 2026,1kB / 2MB,1\n04 / 2026,-- / --,2\n")
    assert list(head) == ["month", "io", "n", "io/1", "io/2"]
    assert (head["io/1"], head["io/2"]) == (["1kB", "--"], ["2MB", "--"])


def test_model_without_pairs_gets_no_pair_columns(cli):
    cli(f"fit {write_file('train.csv', 'io,n\nx,1\ny,2\nz,4\n')}")
    output = cli(f"score {write_file('new.csv', 'io,n\n1kB / 2kB,2\n')} --all").out
    assert output.startswith("row,io,n,log_density")


def test_frame_with_pairs_and_structs_is_scored():
    rows = [{"io": f"{i % 5}kB / {i % 7}kB", "cpu": {"user": i % 3}} for i in range(40)]
    model = anomcli.fit(pl.DataFrame(rows))
    assert sorted(model.features) == ["cpu.user", "io/1", "io/2"]


def test_array_lines_hint_gives_json_lines(cli, error):
    arrays = [[{"cpu": i}, {"cpu": 2 * i}] for i in range(5)]
    write_file("arrays", "\n".join(map(json.dumps, arrays)))
    assert "jq -c '.[]'" in error("fit arrays")
    write_file("lines", "".join(f"\x1b[H{json.dumps(x)}\n" for array in arrays for x in array))
    assert "10 rows" in cli("fit lines").out


def test_headerless_pairs_remain_text():
    assert list(read_head("1kB / 2kB,1,5\n2kB / 2kB,2,3\n3kB / 2kB,4,4\n")) == ["x1", "x2", "x3"]


def test_a_quoted_carriage_return_stays_in_its_cell(cli):
    rows = "".join(f'"{host}",{index % 7}\n' for index in range(40) for host in ("a\rb", "a\r\nb"))
    Path("train.csv").write_bytes(f"host,cpu\n{rows}".encode())
    cli("fit train.csv --by host")
    keys = [group["key"] for group in read_model_json()["views"][0]["groups"]]
    assert sorted(keys) == [["a\r\nb"], ["a\rb"]]
