"""Pipes, signals, exit statuses and terminals, through real processes."""

import os
import pty
import resource
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import (
    PROGRAM,
    SQUARES,
    format_csv_rows,
    run_process,
    start_process,
    write_csv,
    write_file,
)


def read_line(stream):
    assert select.select([stream], [], [], 30)[0], "no output within 30 seconds"
    return stream.readline().decode()


def run_in_terminal(*arguments):
    master_fd, slave_fd = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    output = b""
    with start_process(
        *arguments, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd, env=environment
    ):
        os.close(slave_fd)
        with suppress(OSError):
            while chunk := os.read(master_fd, 65536):
                output += chunk
    os.close(master_fd)
    return output.decode()


def test_help_loads_no_large_library():
    command = [sys.executable, "-X", "importtime", "-m", "anomcli", "score", "-h"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.index("Examples:") < result.stdout.index("Options:")
    assert not any(name in result.stderr for name in ("numpy", "polars", "rich"))


def test_scoring_a_csv_loads_only_what_it_needs(square):
    result = run_process("score", "train.csv", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    modules = {line.rpartition(" ")[2] for line in result.err.splitlines()}
    assert modules & {"numpy", "scipy", "rich", "matplotlib", "pandas"} == {"numpy"}


def test_version():
    assert run_process("--version").out.startswith("anomcli 0.")


def test_standard_input_and_statuses():
    assert run_process("fit", "-", input=format_csv_rows(SQUARES).encode()).status == 0
    flagged = run_process("score", "--fail-on-anomaly", input=b"0,0\n9,0\n")
    assert (flagged.status, flagged.numbers) == (1, [2])
    assert run_process("score", "--nonsense").status == 2


def test_a_traceback_only_on_request():
    result = run_process("fit", "missing.csv")
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert (
        "Traceback"
        in run_process("fit", "missing.csv", env=os.environ | {"ANOMCLI_DEBUG": "1"}).err
    )


def test_named_pipes(square):
    line = '"$@" score <(printf "c1,c2\\n9,0\\n") <(gzip -c train.csv) --all -q | wc -l'
    assert subprocess.check_output(["bash", "-c", line, "-", *PROGRAM]).split() == [b"202"]


@pytest.mark.parametrize("output_format", ["csv", "table"])
def test_a_closed_pipe_ends_the_run_silently(square, output_format):
    write_file("big.csv", "c1,c2\n" + "1,1\n" * 200_000)
    with start_process("score", "big.csv", "--all", "--format", output_format) as child:
        read_line(child.stdout)
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)


@pytest.mark.parametrize(
    ("prefix", "row"),
    [
        ("c1,c2\n0,0\n", "9,0\n"),
        ("procs ---cpu---\n c1  c2\n  0   0\n", "  9   0\n"),
        ('{"c1": 0, "c2": 0}\n', '{"c1": 9, "c2": 0}\n'),
    ],
)
def test_a_live_pipe_gets_each_row_while_it_is_open(square, prefix, row):
    with start_process("score", "--format", "jsonl") as child:
        child.stdin.write(prefix.encode())
        for row_number in (2, 3):
            child.stdin.write(row.encode())
            assert read_line(child.stdout).startswith(f'{{"row":{row_number},')
        child.send_signal(signal.SIGINT)
        assert (child.wait(30), child.stderr.read()) == (130, b"")


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_a_kill_leaves_the_old_output(square, signal_number):
    write_file("out.csv", "old")
    with start_process("score", "--all", "-o", "out.csv") as child:
        child.stdin.write(b"c1,c2\n9,0\n")
        deadline = time.monotonic() + 30
        while not any(path.stat().st_size for path in Path().glob(".out.csv.*")):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        child.send_signal(signal_number)
        child.wait()
    assert Path("out.csv").read_text() == "old"
    assert signal_number == signal.SIGKILL or not list(Path().glob(".out*"))


def test_a_full_disk_leaves_the_old_model(square):
    before = Path("model.json").read_bytes()
    result = run_process(
        "fit", "train.csv", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))
    )
    assert (result.status, "cannot write model.json" in result.err) == (2, True)
    assert Path("model.json").read_bytes() == before


def test_files_keep_ordinary_permissions():
    model = Path("model.json")
    run_process("fit", write_csv("a.csv", SQUARES), umask=0o022)
    assert model.stat().st_mode & 0o777 == 0o644
    model.chmod(0o640)
    run_process("fit", "a.csv")
    assert model.stat().st_mode & 0o777 == 0o640


def test_a_terminal_gets_a_table_and_no_escape_code_from_the_data(square):
    output = run_in_terminal("score", write_csv("a.csv", [["\x1b]0;x\x07", 9, 0]], "host,c1,c2"))
    assert "p(x)" in output and "4.101e-19" in output
    assert "\x1b]" not in output and "\x07" not in output


def test_score_rejects_a_terminal_as_standard_input(square):
    assert "Name the DATA" in run_in_terminal("score")


def test_closed_standard_streams_are_not_an_error(square):
    line = '"$@" score train.csv <&- >&- 2>&-'
    assert subprocess.call(["sh", "-c", line, "-", *PROGRAM]) == 0
