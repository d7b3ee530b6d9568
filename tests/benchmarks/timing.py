"""Time whole processes, and print the results as Markdown tables.

This module imports nothing large, because a child's peak memory starts from that of its parent.
"""

import os
import shlex
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).parent
WORK_DIRECTORY = SOURCE_DIRECTORY.parents[1] / ".bench"
ANOMCLI = shlex.quote(str(Path(sys.executable).with_name("anomcli")))
# Installed programs have their bytecode cached.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def get_data_directory():
    """Return the directory of third-party data sets, or skip the benchmark if it is not set."""
    if not os.environ.get("ANOMCLI_TEST_DATA"):
        print("Skipped, as ANOMCLI_TEST_DATA is not set.")
        raise SystemExit
    return Path(os.environ["ANOMCLI_TEST_DATA"]).resolve()


def build_rival_command(script_name):
    return shlex.join([sys.executable, str(SOURCE_DIRECTORY / "rivals" / f"{script_name}.py")])


def ensure_input(file_name):
    """Generate the input in WORK_DIRECTORY on first use, and return `file_name`."""
    WORK_DIRECTORY.mkdir(exist_ok=True)
    marker = WORK_DIRECTORY / f"{file_name}.done"
    if not marker.exists():
        generator = SOURCE_DIRECTORY / "make_input.py"
        subprocess.run([sys.executable, generator, WORK_DIRECTORY / file_name], check=True)
        marker.touch()
    return file_name


def run_command(command):
    """Run a shell command in WORK_DIRECTORY, and return its Timing."""
    start = time.perf_counter()
    with subprocess.Popen(
        command, shell=True, cwd=WORK_DIRECTORY, stdout=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return Timing(time.perf_counter() - start, usage.ru_maxrss / 1024)


def measure_commands(commands, round_count=3):
    """Return each command's median time and peak memory. Runs alternate to even out noise."""
    rounds = [[run_command(command) for command in commands] for _ in range(round_count)]
    return [
        Timing(statistics.median(run.seconds for run in runs), max(run.megabytes for run in runs))
        for runs in zip(*rounds, strict=True)
    ]


def print_relative_timings(title, commands):
    """Print the timing of each command, by name, and its ratio to that of the first."""
    print_header(title, "took", "time ÷ first row's")
    timings = measure_commands(list(commands.values()))
    for name, timing in zip(commands, timings, strict=True):
        print_row(name, timing, f"{timing.seconds / timings[0].seconds:.2f}")


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")
