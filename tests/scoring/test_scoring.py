"""`score --state` reports each row of a growing log exactly once."""

import gzip
import json
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anomcli.readers.text import lines
from tests.corruption import corrupt_document
from tests.scoring.log_rows import HEADER, make_anomalies, make_normal_rows
from tests.support import ROOT, Result, append_text, run_process, start_process, write_file

ARGUMENTS = ["score", "log.csv", "--state", "seen.json", "-q"]
pytestmark = pytest.mark.usefixtures("square")


@pytest.fixture
def run_score(cli):
    return lambda options="", status=0: cli(f"{' '.join(ARGUMENTS)} {options}", status)


def test_appended_rows_are_reported_once_and_row_numbers_continue(run_score):
    write_file("log.csv", HEADER + make_normal_rows(2) + make_anomalies("a"))
    assert run_process(*ARGUMENTS).numbers == [3]
    assert run_score() == Result(0, "", "")
    append_text("log.csv", make_normal_rows(1) + make_anomalies("b"))
    assert run_score().numbers == [5]


@settings(max_examples=settings().max_examples // 3)
@given(
    split_offsets=st.lists(st.integers(0, 150), max_size=4), ending=st.sampled_from(["\n", "\r\n"])
)
def test_each_row_is_reported_once_wherever_writes_are_split(run_score, split_offsets, ending):
    text = (
        HEADER
        + make_anomalies("a")
        + make_normal_rows(3)
        + make_anomalies('"b\nb"', "c")
        + "\n"
        + make_normal_rows(9)
        + "d,0,19.5\n"
    )
    text = text.replace("\n", ending).encode()
    Path("seen.json").unlink(missing_ok=True)
    write_file("log.csv", "")
    reported = []
    for start, end in pairwise([0, *sorted(split_offsets), len(text)]):
        with Path("log.csv").open("ab") as log:
            log.write(text[start:end])
        reported += [(row["row"], row["c2"]) for row in run_score().rows]
    assert reported == [("1", "0"), ("5", "0"), ("6", "0"), ("16", "19.5")]


def rename_log():
    Path("log.csv").rename("log.csv.1")


def copy_log():
    shutil.copy("log.csv", "log.csv.1")


def compress_log():
    write_file("log.csv.1.gz", gzip.compress(Path("log.csv").read_bytes()))
    Path("log.csv").unlink()


@pytest.mark.parametrize("rotate", [rename_log, copy_log, compress_log])
def test_rotation_loses_no_row(run_score, rotate):
    write_file("log.csv", HEADER + make_anomalies("a"))
    run_score()
    append_text("log.csv", make_anomalies("b"))
    rotate()
    write_file("log.csv", HEADER + make_anomalies("c") + make_normal_rows(9))
    assert run_score().column("id") == ["b", "c"]
    assert run_score().rows == []


@pytest.mark.parametrize(
    "content",
    [
        HEADER + make_anomalies("b"),
        HEADER + make_anomalies("b") + make_normal_rows(99),
        make_anomalies("b", "c"),
    ],
)
def test_a_replaced_or_truncated_file_is_read_from_the_start(run_score, content):
    write_file("log.csv", HEADER + make_normal_rows(5) + make_anomalies("a"))
    run_score()
    write_file("log.csv", content)
    first = run_score(status=2).rows[0]
    assert (first["row"], first["id"]) == ("1", "b")


def test_an_empty_log_is_not_an_error(run_score):
    write_file("log.csv", "")
    assert run_score() == Result(0, "", "")


@pytest.mark.parametrize("preceding_count", [1, 3000])
@pytest.mark.parametrize(
    "line",
    [b"x,oops,0", b"x,1", b"x,1,2,3,4", b'"x,0,0', b"\xff,0,0", b"\0" * 4000, b"x" * (3 << 20)],
    ids=["cell", "short", "long", "quote", "encoding", "zeros", "oversized"],
)
def test_one_invalid_line_does_not_block_later_runs(run_score, monkeypatch, line, preceding_count):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 1 << 20)
    write_file(
        "log.csv",
        (HEADER + make_normal_rows(preceding_count)).encode()
        + line
        + b"\n"
        + make_anomalies("a").encode(),
    )
    first = run_score(status=2)
    assert f"line {preceding_count + 2}" in first.err
    assert first.column("id") == ["a"]
    append_text("log.csv", make_anomalies("b"))
    assert run_score().column("id") == ["b"]


def test_concurrent_runs_report_each_row_once():
    write_file("log.csv", HEADER + (make_normal_rows(999) + make_anomalies("a")) * 50)
    runs = [start_process(*ARGUMENTS) for _ in range(2)]
    results = [Result(0, *(text.decode() for text in run.communicate())) for run in runs]
    assert [run.returncode for run in runs] == [0, 0]
    assert [row for result in results for row in result.numbers] == list(range(1000, 50_001, 1000))


def test_a_killed_run_loses_no_row(run_score):
    write_file("log.csv", HEADER + make_anomalies("a") * 20_000)
    with start_process(*ARGUMENTS) as run:
        run.stdout.readline()  # The rest does not fit in the pipe, so the run cannot finish.
        run.kill()
    assert len(run_score().rows) == 20_000


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_loses_no_row(run_score):
    write_file("log.csv", HEADER + make_anomalies("a"))
    with Path("/dev/full").open("wb") as full_device:
        result = run_process(*ARGUMENTS, stdout=full_device)
    assert result.status == 2 and "No space" in result.err
    assert run_score().column("id") == ["a"]


def test_an_incident_is_reported_when_it_starts_and_not_again(run_score):
    write_file("log.csv", HEADER + make_normal_rows(3) + make_anomalies("a"))
    assert run_score("--incidents").column("first_row") == ["4"]
    for appended in (
        make_anomalies("b"),
        make_normal_rows(20),
        make_normal_rows(9) + make_anomalies("c"),
    ):
        append_text("log.csv", appended)
        assert run_score("--incidents").out == ""
    append_text("log.csv", make_normal_rows(30) + make_anomalies("d"))
    assert run_score("--incidents").column("first_row") == ["66"]


def test_inputs_that_cannot_be_resumed(error):
    write_file("log.csv", gzip.compress((HEADER + make_normal_rows(1)).encode()))
    assert "cannot resume log.csv" in error(" ".join(ARGUMENTS))
    assert (
        "cannot resume standard input" in run_process("score", "--state", "s", input=b"1,2\n").err
    )


def test_a_file_that_is_not_a_state_is_not_overwritten(error):
    write_file("log.csv", HEADER + make_normal_rows(1))
    write_file("seen.json", "precious")
    assert "not a usable state file" in error(" ".join(ARGUMENTS))
    assert Path("seen.json").read_text() == "precious"


@pytest.fixture
def version_1_state():
    """The saved state of a log that ended in an open incident, moved to this directory."""
    state = json.loads((ROOT / "tests/fixtures/state-1.json").read_text())
    state["inputs"] = {str(Path("log.csv").absolute()): state["inputs"]["/var/log/log.csv"]}
    write_file(
        "log.csv",
        HEADER
        + make_normal_rows(3)
        + make_anomalies("a")
        + make_anomalies("b")
        + make_normal_rows(40)
        + make_anomalies("c"),
    )
    return state


def test_a_version_1_state_is_resumed(run_score, version_1_state):
    write_file("seen.json", json.dumps(version_1_state))
    assert run_score("--incidents").column("first_row") == ["46"]


@given(data_strategy=st.data())
def test_a_corrupt_state_gives_a_result_or_an_error(run_score, version_1_state, data_strategy):
    write_file("seen.json", data_strategy.draw(corrupt_document(version_1_state)))
    assert run_score("--incidents", status=None).status in (0, 2)
