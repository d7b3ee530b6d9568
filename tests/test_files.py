"""Atomic replacement of files, when writers are killed or concurrent."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from anomcli.files import open_atomic

KILLED_WRITER = """
import os, pathlib, signal, sys
from anomcli.files import open_atomic
with open_atomic(pathlib.Path(sys.argv[1])):
    os.kill(os.getpid(), signal.SIGKILL)
"""


def list_names():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.parametrize("name", ["s.json", "web[1].prom"])
def test_the_next_write_removes_a_killed_writers_temporary_file(name):
    writer = subprocess.run([sys.executable, "-c", KILLED_WRITER, name], check=False)
    assert writer.returncode == -signal.SIGKILL
    assert len(list_names()) == 1
    Path(f".{name}.notes.tmp").touch()
    with open_atomic(Path(name)) as stream:
        stream.write(b"new")
    assert list_names() == [f".{name}.notes.tmp", name]


def test_a_concurrent_writer_keeps_its_temporary_file():
    path = Path("out")
    with open_atomic(path) as first:
        first.write(b"first")
        with open_atomic(path) as second:
            second.write(b"second")
    assert (path.read_bytes(), list_names()) == (b"first", ["out"])
