import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As the program sets it, before NumPy loads.

import shlex
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from anomcli.cli.main import run_command
from anomcli.readers.text import lines
from tests.support import SQUARES, Result, write_csv

settings.register_profile(
    "quick",
    max_examples=int(os.environ.get("ANOMCLI_TEST_EXAMPLES", 24)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

_DATA = os.environ.get("ANOMCLI_TEST_DATA") and Path(os.environ["ANOMCLI_TEST_DATA"]).resolve()


@pytest.fixture(autouse=True)
def scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("ANOMCLI_MODEL", "ANOMCLI_DEBUG", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def data():
    """The directory of other people's files, which are not part of the project."""
    if not _DATA:
        pytest.skip("ANOMCLI_TEST_DATA is not set")
    return _DATA


@pytest.fixture
def cli(capfd):
    """Run a command line in this process, which is much quicker than starting one."""

    def invoke(line, status=0):
        capfd.readouterr()
        result = Result(run_command(shlex.split(line)), *capfd.readouterr())
        assert "unexpected" not in result.err
        assert status is None or result.status == status, result.err
        return result

    return invoke


@pytest.fixture
def error(cli):
    """The message of a command line that must fail."""

    def invoke(line):
        message = cli(line, status=2).err
        assert message.startswith("anomcli: ")
        return message

    return invoke


@pytest.fixture
def fit(cli):
    """Fit model.json on some rows, and return what fit says of it as JSON."""

    def invoke(rows, options="", header=None):
        return cli(f"fit {write_csv('train.csv', rows, header)} --format json {options}").json

    return invoke


@pytest.fixture
def score(cli):
    """Score all of some rows."""

    def invoke(rows, options="", header=None):
        return cli(f"score {write_csv('new.csv', rows, header)} --all {options}")

    return invoke


@pytest.fixture
def square(fit):
    """A model of the columns c1 and c2, with μ = 0 and Σ = I."""
    fit(SQUARES)


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a few kilobytes span many blocks."""
    monkeypatch.setattr(lines, "BLOCK_BYTES", 700)
    monkeypatch.setattr(lines, "_HEAD_BYTES", 700)
