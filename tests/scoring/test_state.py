"""The state file: corruption, permissions and migration, and options that interact with it."""

import gzip
import json
import shlex
import stat
from pathlib import Path

import pytest

from tests.scoring.log_rows import HEADER, make_anomalies, make_normal_rows
from tests.support import append_text, write_file

COMMAND = "score log.csv --state seen.json -q"
CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[:200],
    "zeros": lambda content: bytes(len(content)),
    "schema": lambda content: content.replace(b'"offset"', b'"offsex"'),
}
pytestmark = pytest.mark.usefixtures("square")


@pytest.fixture(autouse=True)
def log_directory(square, monkeypatch):
    """Isolate the log from other tests' directories, which the search for rotations would visit."""
    Path("my app").mkdir()
    Path("model.json").rename("my app/model.json")
    monkeypatch.chdir("my app")
    write_file("log.csv", HEADER + make_normal_rows(3) + make_anomalies("a"))


def get_mode(name):
    return stat.S_IMODE(Path(name).stat().st_mode)


def rotate_twice():
    write_file(
        "log.csv.2.gz", gzip.compress((Path("log.csv").read_text() + make_anomalies("b")).encode())
    )
    write_file("log.csv.1", HEADER + make_anomalies("c"))
    write_file("log.csv", HEADER + make_anomalies("d"))


def run_recovery(cli, message):
    assert "delete seen.json and run the command once" in message
    rotated_files = message.partition("added to its inputs: ")[2].splitlines()[0]
    assert [Path(path).name for path in shlex.split(rotated_files)] == ["log.csv.2.gz", "log.csv.1"]
    Path("seen.json").unlink()
    return cli(f"{COMMAND} {rotated_files}")


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_a_corrupt_state_is_reported_once_and_recovery_loses_no_row(cli, kind):
    cli(COMMAND)
    rotate_twice()
    content = CORRUPTIONS[kind](Path("seen.json").read_bytes())
    write_file("seen.json", content)
    result = cli(COMMAND, status=2)
    assert result.column("id") == ["d"]
    assert not content or Path("seen.json.corrupt").read_bytes() == content
    append_text("log.csv", make_anomalies("e"))
    assert cli(COMMAND).column("id") == ["e"]
    assert run_recovery(cli, result.err).column("id") == list("abcde")
    append_text("log.csv", make_anomalies("f"))
    assert cli(COMMAND).column("id") == ["f"]


@pytest.mark.parametrize("content", ["unrelated", '{"format": "anomcli-state", "version": 99}'])
def test_recovery_from_a_rejected_state_loses_no_row(cli, error, content):
    rotate_twice()
    write_file("seen.json", content)
    message = error(COMMAND)
    assert Path("seen.json").read_text() == content
    assert run_recovery(cli, message).column("id") == list("abcd")


def test_corruption_is_reported_again_after_a_failed_delivery(cli, error):
    cli(COMMAND)
    write_file("seen.json", "")
    assert "truncated to 0 bytes" in error(f"{COMMAND} --exec false")
    assert "truncated to 0 bytes" in error(COMMAND)


def test_an_empty_file_is_valid_until_a_state_is_saved(cli, error):
    Path("seen.json").touch()
    assert "seen.json is not" not in error(f"{COMMAND} --exec false")
    assert cli(COMMAND).column("id") == ["a"]


def test_a_new_state_is_private_and_contains_no_log_line(cli):
    append_text("log.csv", "token=SECRET,0,0\n")
    cli(COMMAND)
    assert get_mode("seen.json") == 0o600
    assert "SECRET" not in Path("seen.json").read_text()


@pytest.mark.parametrize(("log_mode", "expected"), [(0o600, 0o600), (0o640, 0o660), (0o644, 0o664)])
def test_an_existing_state_is_no_more_readable_than_its_input(cli, log_mode, expected):
    Path("seen.json").touch()
    Path("seen.json").chmod(0o664)
    Path("log.csv").chmod(log_mode)
    cli(COMMAND)
    assert get_mode("seen.json") == expected


@pytest.mark.parametrize("line", ["x,0,0\n", "é,0,0\r\n\r\n", "x" * 500 + ",0,0\n"], ids=range(3))
def test_migration_hashes_the_last_line_of_version_2(cli, line):
    append_text("log.csv", line)
    cli(COMMAND)
    state, key = json.loads(Path("seen.json").read_text()), str(Path("log.csv").absolute())
    checkpoint = state["inputs"][key]
    expected = checkpoint.pop("last_line_hash")
    checkpoint["last_line"] = f"\n{line}".encode()[-256:].decode("latin-1")
    checkpoint["rotated"] = [checkpoint | {"last_line": "", "path": "log.csv.1"}]
    write_file(
        "seen.json",
        json.dumps({"format": state["format"], "version": 2, "inputs": {key: checkpoint}}),
    )
    cli(f"score {write_file('other.csv', HEADER + make_normal_rows(1))} --state seen.json")
    migrated = json.loads(Path("seen.json").read_text())["inputs"][key]
    assert expected and migrated["last_line_hash"] == expected


def test_top_warns_of_the_flagged_rows_that_it_omits(cli):
    append_text("log.csv", make_anomalies("b") * 15)
    assert cli("score log.csv --top 3 -q").err == ""
    result = cli(f"{COMMAND} --top 3")
    assert len(result.rows) == 3
    assert "--top 3 omitted 13 flagged rows" in result.err
    append_text("log.csv", make_anomalies("c") * 3)
    assert cli(f"{COMMAND} --top 3").err == ""


@pytest.mark.parametrize(
    "content", [None, "x,y,z\n1,2,3\n", '{"x\n'.encode("utf-16")], ids=range(3)
)
def test_an_unreadable_input_leaves_the_metrics_unchanged(cli, content):
    if content:
        write_file("other.csv", content)
    write_file("web.prom", "previous")
    result = cli(f"{COMMAND} other.csv --prometheus web.prom", status=2)
    assert result.column("id") == ["a"]
    assert Path("web.prom").read_text() == "previous"


def test_a_bad_cell_still_updates_the_metrics(cli):
    append_text("log.csv", "x,oops,0\n")
    cli(f"{COMMAND} --alerts --prometheus web.prom", status=2)
    assert 'anomcli_bad_cells{monitor="web"} 1' in Path("web.prom").read_text()
