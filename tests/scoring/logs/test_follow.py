"""However a log changes between runs, each row is scored, or the run reports data loss."""

import bz2
import gzip
import json
import lzma
import os
import shutil
from compression import zstd
from pathlib import Path

import numpy as np
import pytest

from anomcli.readers.text import lines
from anomcli.scoring.logs.snapshot import Snapshot
from tests.scoring.log_rows import HEADER, make_anomalies, make_normal_rows
from tests.scoring.logs.simulation import LogSimulation, read_new_ids
from tests.support import Result, append_text, write_file

NO_OUTPUT = Result(0, "", "")
COMPRESSORS = {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}


@pytest.fixture
def run_score(cli):
    return lambda logs="log.csv", status=0: cli(f"score {logs} --state seen.json -q", status)


@pytest.fixture
def scored_log(run_score):
    """A log that a run has scored."""
    write_file("log.csv", HEADER + make_normal_rows(3) + make_anomalies("old"))
    run_score()


def rotate_log(destination, new_content=HEADER):
    Path(destination).parent.mkdir(exist_ok=True)
    if compressor := COMPRESSORS.get(destination.rpartition(".")[2]):
        write_file(destination, compressor.compress(Path("log.csv").read_bytes()))
        Path("log.csv").unlink()
    else:
        Path("log.csv").rename(destination)
    write_file("log.csv", new_content)


def copy_and_truncate(destination, new_content=""):
    shutil.copy("log.csv", destination)
    write_file("log.csv", new_content)


def get_ids(result):
    return result.column("id")


def make_json_lines(count, **cells):
    return (json.dumps({"id": "ok", **cells}) + "\n") * count


@pytest.mark.parametrize("seed", range(int(os.environ.get("ANOMCLI_TEST_EXAMPLES", 10))))
def test_no_simulated_sequence_loses_or_repeats_a_row(seed):
    simulation = LogSimulation(seed, Path.cwd())
    simulation.run_steps(20)
    simulation.check_invariants()


@pytest.mark.parametrize("initial", ["", HEADER])
@pytest.mark.parametrize(
    "rotate", [rotate_log, copy_and_truncate, lambda destination: rotate_log(f"{destination}.gz")]
)
def test_a_job_that_runs_just_after_each_rotation(run_score, initial, rotate):
    write_file("log.csv", initial)
    assert run_score() == NO_OUTPUT
    for name in "ab":
        write_file("log.csv", HEADER + make_anomalies(name))
        rotate("log.csv.1")
        assert get_ids(run_score()) == [name]
    assert run_score() == NO_OUTPUT


@pytest.mark.parametrize(
    "names",
    [
        "log.csv.3 log.csv.2 log.csv.1",
        "log.csv.3.xz log.csv.2.bz2 log.csv.1.zst",
        "log.3.csv.gz log.2.csv.gz log.1.csv",
        "log.csv-20260102.gz log.csv-20260103.gz log.csv-20260104",
        "log_part7.csv.gz log_part8.csv log_part9.csv",
        "old/log.csv.3 old/log.csv.2.gz old/log.csv.1",
        "../old/log.csv.3.gz ../old/log.csv.2.gz ../old/log.csv.1.gz",
    ],
)
def test_rotated_files_are_read_oldest_first(run_score, scored_log, names):
    for name, destination in zip("abc", names.split(), strict=True):
        append_text("log.csv", make_anomalies(name))
        rotate_log(destination)
    append_text("log.csv", make_anomalies("d"))
    result = run_score()
    assert (get_ids(result), result.numbers) == (list("abcd"), [5, 1, 1, 1])
    assert run_score() == NO_OUTPUT


def test_many_rotations_leave_a_small_checkpoint(run_score, scored_log):
    for number in range(40, 0, -1):
        append_text("log.csv", make_anomalies(number))
        rotate_log(f"log.csv.{number}.gz")
    assert get_ids(run_score()) == [str(number) for number in range(40, 0, -1)]
    assert run_score() == NO_OUTPUT
    assert Path("seen.json").stat().st_size < 8000


@pytest.mark.parametrize("destination", ["log.csv.1", "old/log.csv.1", "yesterday.txt"])
def test_rows_appended_to_a_rotated_file_are_scored(run_score, scored_log, destination):
    rotate_log(destination, HEADER + make_normal_rows(2))
    assert run_score() == NO_OUTPUT
    for row, name in enumerate("ab", 5):
        append_text(destination, make_anomalies(name))
        result = run_score()
        assert (get_ids(result), result.numbers) == ([name], [row])


def test_a_first_run_skips_old_rotations_and_watches_them(run_score):
    write_file("log.csv.2.gz", gzip.compress((HEADER + make_anomalies("older")).encode()))
    write_file("log.csv", HEADER + make_anomalies("a"))
    write_file("log.csv.1", HEADER + make_anomalies("old") + make_normal_rows(20_000))
    assert get_ids(run_score()) == ["a"]
    append_text("log.csv.1", make_anomalies("late"))
    assert run_score().numbers == [20_002]
    rotate_log("log.csv.0", HEADER + make_anomalies("b"))
    assert get_ids(run_score()) == ["b"]


def test_files_that_only_share_the_stem_are_ignored(run_score, scored_log):
    append_text("log.csv", make_anomalies("a"))
    rotate_log("log.csv.1.gz")
    Path("../other").mkdir()
    unrelated_names = [
        "log2.csv",
        "log2.csv.1",
        "log-1.csv",
        "log.5.csv",
        "log.csv.bak",
        "logins.csv",
    ]
    unrelated_names += [
        "log.csv.1.txt",
        "log-20260104.csv",
        "../other/log.csv",
        "../other/log.csv.1",
    ]
    for name in unrelated_names:
        write_file(name, HEADER + make_anomalies("unrelated"))
    assert get_ids(run_score()) == ["a"]
    assert run_score() == NO_OUTPUT


def test_a_glob_that_matches_the_rotated_files_too(run_score):
    def score_glob():
        return get_ids(run_score(" ".join(sorted(map(str, Path().glob("log.csv*"))))))

    write_file("log.csv", HEADER + make_anomalies("a"))
    rotate_log("log.csv.1.gz", HEADER + make_anomalies("b"))
    assert score_glob() == ["a", "b"]
    append_text("log.csv", make_anomalies("c"))
    Path("log.csv.1.gz").rename("log.csv.2.gz")
    rotate_log("log.csv.1", HEADER + make_anomalies("d"))
    assert score_glob() == ["c", "d"]
    rotate_log("log.csv.old", HEADER + make_anomalies("e"))
    append_text("log.csv.old", make_anomalies("f"))
    assert score_glob() == ["f", "e"]
    assert score_glob() == []


def test_a_symlink_that_is_retargeted_to_a_new_file(run_score):
    for day, names in ((1, ["a"]), (2, None), (3, ["b", "2", "3"])):
        write_file(f"app-0{day}.csv", HEADER + make_anomalies("a" if day == 1 else day))
        Path("log.csv").unlink(missing_ok=True)
        Path("log.csv").symlink_to(f"app-0{day}.csv")
        if names:
            assert get_ids(run_score()) == names
        else:
            append_text("app-01.csv", make_anomalies("b"))


def test_files_with_the_same_rows_are_distinguished(run_score):
    write_file("log.csv", HEADER + make_anomalies("a"))
    run_score()
    rotate_log("log.csv.2", HEADER + make_anomalies("a"))
    rotate_log("log.csv.1", HEADER + make_anomalies("a"))
    assert get_ids(run_score()) == ["a", "a"]


@pytest.mark.parametrize(
    "lose_rows",
    [
        lambda: write_file("log.csv", HEADER),
        lambda: (rotate_log("log.csv.1"), Path("log.csv.1").unlink()),
        lambda: (rotate_log("log.csv.3"), rotate_log("log.csv.1")),
        lambda: (
            rotate_log("log.csv.2"),
            write_file("log.csv.1.gz", gzip.compress(b"a,9,0\n")[:15]),
        ),
    ],
    ids=["truncated", "deleted", "gap", "damaged"],
)
def test_possible_data_loss_is_reported_once(run_score, scored_log, lose_rows):
    lose_rows()
    append_text("log.csv", make_anomalies("b"))
    result = run_score(status=2)
    assert result.err.count("may have been lost") == 1 and get_ids(result) == ["b"]
    assert run_score() == NO_OUTPUT


@pytest.mark.parametrize("initial", ["", HEADER])
def test_a_log_with_no_rows_that_was_filled_and_emptied(run_score, initial):
    os.utime(write_file("log.csv", initial), (1e9, 1e9))
    run_score()
    append_text("log.csv", make_anomalies("a"))
    write_file("log.csv", initial)
    assert "may have been lost" in run_score(status=2).err
    assert run_score() == NO_OUTPUT


def test_an_overlapping_export_is_not_reported_as_data_loss(cli):
    rows = [f"2026-01-04 10:{minute:02}:00,{minute % 7},{minute % 3}\n" for minute in range(60)]
    write_file("train.csv", "time,c1,c2\n" + "".join(rows[:40]))
    cli("fit train.csv")
    for start, end, expected_count in ((40, 50, 10), (45, 57, 7)):
        write_file("log.csv", "time,c1,c2\n" + "".join(rows[start:end]))
        assert len(cli("score log.csv --state seen.json --all -q").rows) == expected_count


def test_a_missing_log_does_not_stop_the_others(run_score, scored_log):
    append_text("log.csv", make_anomalies("a"))
    result = run_score("gone.csv log.csv", status=2)
    assert "gone.csv" in result.err and get_ids(result) == ["a"]
    assert run_score() == NO_OUTPUT


@pytest.mark.parametrize(("destination", "interim_ids"), [("log.csv.1", ["a"]), ("../../away", [])])
def test_a_log_that_is_temporarily_missing(run_score, scored_log, destination, interim_ids):
    append_text("log.csv", make_anomalies("a"))
    Path("log.csv").rename(destination)
    assert get_ids(run_score(status=2)) == interim_ids
    if not interim_ids:
        Path(destination).rename("log.csv")
    append_text("log.csv", make_anomalies("b"))
    assert interim_ids + get_ids(run_score()) == ["a", "b"]


def test_the_last_line_of_a_finished_file_needs_no_newline(run_score, scored_log):
    append_text("log.csv", "a,9,0")
    rotate_log("log.csv.1", HEADER + make_anomalies("b"))
    assert get_ids(run_score()) == ["a", "b"]


def test_copytruncate_in_the_middle_of_a_run(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 9000)
    monkeypatch.setattr(lines, "_HEAD_BYTES", 9000)
    names, checkpoints, problems = [f"r{number}" for number in range(40_000)], {}, []
    write_file("log.csv", HEADER + make_anomalies(*names[:20_000]))
    rows = read_new_ids(checkpoints, problems)
    scored = [next(rows)]
    copy_and_truncate("log.csv.1", make_anomalies(*names[20_000:]))
    scored += rows
    assert len(scored) < 20_000
    assert (scored + list(read_new_ids(checkpoints, problems)), problems) == (names, [])


def test_resuming_a_large_log_reads_few_bytes(run_score, monkeypatch):
    write_file("log.csv", HEADER + make_normal_rows(500_000))
    run_score()
    append_text("log.csv", make_anomalies("a"))
    counts, readinto = [], Snapshot.readinto
    monkeypatch.setattr(
        Snapshot, "readinto", lambda *args: counts.append(readinto(*args)) or counts[-1]
    )
    assert run_score().numbers == [500_001]
    assert sum(counts) < 600_000


def test_a_partial_first_line_is_reported_once(run_score, scored_log):
    append_text("log.csv", "split,0")
    copy_and_truncate("log.csv.1", ",0\n" + make_normal_rows(2) + make_anomalies("a"))
    result = run_score(status=2)
    assert result.err.count("log.csv, line 1") == 1 and get_ids(result) == ["a"]
    append_text("log.csv", make_anomalies("b"))
    assert get_ids(run_score()) == ["b"]


@pytest.mark.parametrize("zero_count", [5, 124, 100_000])
def test_a_log_that_starts_with_zeros(run_score, scored_log, zero_count):
    copy_and_truncate("log.csv.1", "\0" * zero_count + make_anomalies("a") + make_normal_rows(3))
    assert get_ids(run_score()) == ["a"]
    append_text("log.csv", make_anomalies("b"))
    assert get_ids(run_score()) == ["b"]


@pytest.mark.parametrize("header", ["", HEADER])
def test_a_first_row_with_no_numbers_is_reported_once(run_score, scored_log, header):
    rotate_log("log.csv.1", header + "x,ERR,ERR\n" + make_normal_rows(2) + make_anomalies("a"))
    result = run_score(status=2)
    assert "ERR" in result.err and get_ids(result) == ["a"]
    assert run_score() == NO_OUTPUT


def test_a_new_header_applies_in_later_runs_too(run_score, scored_log):
    append_text("log.csv", "id,c2,c1\n" + make_anomalies("a"))
    assert run_score().column("reason")[0].startswith("c2=9")
    append_text("log.csv", make_anomalies("b"))
    assert run_score().column("reason")[0].startswith("c2=9")
    copy_and_truncate("log.csv.1", make_anomalies("c"))
    assert run_score().column("reason")[0].startswith("c2=9")


@pytest.mark.parametrize("cells", [{"renamed": 9}, {"c1": {"p50": 9}}])
def test_a_permanently_missing_feature_is_a_problem(run_score, cells):
    write_file("log.jsonl", make_json_lines(30, c1=0, c2=0))
    run_score("log.jsonl")
    for _ in range(2):
        append_text("log.jsonl", make_json_lines(30, c2=0, **cells))
        assert "c1" in run_score("log.jsonl", status=2).err


@pytest.mark.parametrize("is_rotated", [False, True])
def test_rows_that_lack_a_feature_are_scored_on_the_rest(run_score, is_rotated):
    write_file("log.jsonl", make_json_lines(30, c1=0, c2=0))
    run_score("log.jsonl")
    if is_rotated:
        Path("log.jsonl").rename("log.jsonl.1")
    append_text("log.jsonl", make_json_lines(4, c2=0) + make_json_lines(1, id="a", c2=9))
    result = run_score("log.jsonl")
    assert "c1" in result.err and get_ids(result) == ["a"]


def test_rows_with_no_values_are_reported_even_when_quiet(run_score, scored_log):
    append_text("log.csv", "x,,\n" * 100)
    assert "100 rows" in run_score().err


def test_a_refit_on_a_rotated_log_with_no_header(cli, error):
    rows = np.random.default_rng(0).normal(size=(60, 2)).tolist()
    write_file(
        "log.csv.1", "".join(f"web{index % 2},{a},{b}\n" for index, (a, b) in enumerate(rows))
    )
    assert "--names" in error("fit log.csv.1 --by host")
    cli("fit log.csv.1 --by host --names host,c1,c2")
    write_file("log.csv", "host,c1,c2\nweb1,0,0\nweb0,9,0\n")
    assert cli("score log.csv --state seen.json").numbers == [2]
