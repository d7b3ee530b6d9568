"""How alerts reach the user: tables, warnings, live pipes and interrupted runs."""

import random
import re
import shlex
import signal
import time
from pathlib import Path

import pytest

from tests.alerting.logs import HEADER, format_time, make_fault, make_rows
from tests.support import (
    append_text,
    format_csv_rows,
    parse_strict_json,
    start_process,
    write_csv,
    write_file,
)


def test_a_table_of_alerts_suits_email_and_a_narrow_terminal(model, cli, monkeypatch):
    fault = make_fault("b", {range(1): lambda *_: (40, 30)})
    write_csv("new.csv", make_rows(range(40), fault=fault), HEADER)
    command = "score new.csv --alerts --format table"
    email = cli(command).out.splitlines()
    assert email == [line.rstrip() for line in email]
    assert len(email[1]) == len(email[0]) < len(email[2])
    monkeypatch.setenv("FORCE_COLOR", "1")
    terminal = re.sub("\x1b.*?m", "", cli(command).out).splitlines()
    assert terminal[0].split() == ["event", "host", "time", "severity", "reason"]
    assert format_time(0) in terminal[2]
    assert max(map(len, terminal)) <= 80


def test_a_warning_is_given_once(model, cli):
    write_csv("log.csv", make_rows(range(3), "abcd"), HEADER)
    command = "score log.csv --alerts --state state.json -q"
    assert "pooled" in cli(command).err
    for minutes in ([], [3]):
        append_text("log.csv", format_csv_rows(make_rows(minutes, "abcd")))
        assert cli(command).err == ""


def test_a_live_pipe_gets_each_alert_immediately(model):
    rows = [*make_rows(range(20)), [format_time(20), "a", 9, 0]]
    with start_process("score", "--alerts", "--format", "jsonl") as program:
        program.stdin.write(f"{HEADER}\n{format_csv_rows(rows)}".encode())
        assert parse_strict_json(program.stdout.readline())["event"] == "opened"
        program.stdin.close()


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_a_terminated_pipe_loses_no_open_incident(model, signal_number):
    fault = make_fault("a", {range(3, 4): lambda *_: (9, 0), range(60, 61): lambda *_: (0, 9)})
    with start_process("score", "--incidents", "--format", "jsonl") as program:
        program.stdin.write(
            f"{HEADER}\n{format_csv_rows(make_rows(range(61), 'a', fault))}".encode()
        )
        assert parse_strict_json(program.stdout.readline())["first_row"] == 4
        time.sleep(0.3)
        program.send_signal(signal_number)
        assert parse_strict_json(program.stdout.readline())["first_row"] == 61
        assert program.wait(30) == 128 + signal_number


def test_a_kill_may_repeat_an_alert_but_never_loses_one(model, cli):
    def add_spikes(minute, host, *_):
        return minute % 40 == ord(host) % 40 and (9, 0)

    rows = make_rows(range(400), fault=add_spikes)
    write_csv("log.csv", [], HEADER)
    write_file("deliver", "cat > part.$$ && mv part.$$ sent.$$")
    command = "score log.csv --alerts --state state.json -q --exec 'sh deliver'"
    rng = random.Random(0)
    for start in range(0, len(rows), 300):
        append_text("log.csv", format_csv_rows(rows[start : start + 300]))
        Path("state.json.lock").unlink(missing_ok=True)
        with start_process(*shlex.split(command)) as program:
            # A kill can lose something only after the lock is acquired.
            while program.poll() is None and not Path("state.json.lock").exists():
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.12))
            program.kill()
    cli(command)
    sent = {line for path in Path().glob("sent.*") for line in path.read_text().splitlines()}
    assert sent == set(cli("score log.csv --alerts --format jsonl").out.splitlines())
    assert len(sent) > 50
