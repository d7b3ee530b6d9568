"""Small tables, and ways to run the program, that many tests share."""

import csv
import io
import json
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "sample_data"
PROGRAM = [sys.executable, "-m", "anomcli"]
SQUARE = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
SQUARES = np.tile(SQUARE, (50, 1))


def parse_strict_json(text):
    def reject_constant(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=reject_constant)


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return parse_strict_json(self.out)

    @property
    def objects(self):
        return [parse_strict_json(line) for line in self.out.split("\n") if line]

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out, newline="")))

    def column(self, name, kind=str):
        return [kind(row[name]) if row[name] else None for row in self.rows]

    @property
    def numbers(self):
        return self.column("row", int)

    @property
    def scores(self):
        return np.array(self.column("log_density", float), dtype=float)

    @property
    def flags(self):
        return self.column("flagged", int)


def format_csv_rows(rows):
    """Rows of values as CSV lines. NaN and None are empty cells."""

    def format_cell(value):
        return "" if value is None or value != value else str(value)

    rows = rows.tolist() if isinstance(rows, np.ndarray) else rows
    rows = [row if isinstance(row, list | tuple) else [row] for row in rows]
    return "".join(",".join(map(format_cell, row)) + "\n" for row in rows)


def write_csv(name, rows, header=None):
    """Write a CSV file. The columns are c1, c2, ... unless `header` names them."""
    text = format_csv_rows(rows)
    width = text.partition("\n")[0].count(",") + 1
    header = header or ",".join(f"c{index + 1}" for index in range(width))
    return write_file(name, f"{header}\n{text}")


def write_file(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def append_text(name, text):
    with Path(name).open("a") as stream:
        stream.write(text)


def read_model_json(name="model.json"):
    return parse_strict_json(Path(name).read_text())


def generate_correlated_rows(rows, columns, seed=0):
    """Gaussian rows. The seed changes the rows, but not their distribution."""
    mixing = np.eye(columns) + np.random.default_rng(columns).normal(0, 0.3, (columns, columns))
    return np.random.default_rng(seed).standard_normal((rows, columns)) @ mixing + 10


def run_process(*arguments, **options):
    """Run the real program to its end."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 60} | options
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run([*PROGRAM, *map(str, arguments)], check=False, **options)
    return Result(done.returncode, (done.stdout or b"").decode(), done.stderr.decode())


def start_process(*arguments, **options):
    """Start the real program, with a pipe on each of its streams."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    # A shell starts background jobs with SIGINT ignored, which the program would inherit.
    pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen([*PROGRAM, *arguments], bufsize=0, **pipes | options)
