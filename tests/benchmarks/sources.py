"""Time the scoring of long tables, relative to a wide file of the same size."""

import subprocess
import sys

from tests.benchmarks.timing import ANOMCLI, WORK_DIRECTORY, print_relative_timings, run_command

ROW_COUNT, HOST_COUNT, METRIC_COUNT = 5_000_000, 50, 10
LAYOUT_TITLES = {
    "wide": "wide, as many bytes",
    "long": "long, time after time",
    "jitter": "long, times up to 5 s out of step",
    "metrics": "long, metric after metric",
}


def write_inputs():
    """Run this in a separate process, because a child's peak memory starts from its parent's."""
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(0)

    def build_frame(row_count, rows_per_sample, jitter_seconds=1, **columns):
        sample_indices = np.arange(row_count) // rows_per_sample
        seconds = 1_770_000_000 + 60 * (sample_indices // HOST_COUNT)
        seconds += rng.integers(jitter_seconds, size=row_count)
        times = pl.from_epoch(pl.Series(seconds)).dt.to_string("%F %T")
        hosts = pl.Series([f"web-{n}" for n in range(HOST_COUNT)])
        hosts = hosts.gather(sample_indices % HOST_COUNT)
        return pl.DataFrame({"time": times, "host": hosts, **columns})

    def generate_values(row_count):
        return rng.normal(100, 10, row_count).round(3)

    names = [f"metric_{n}" for n in range(METRIC_COUNT)]
    metrics = pl.Series(names).gather(np.arange(ROW_COUNT) % METRIC_COUNT)
    columns = {"metric": metrics, "value": generate_values(ROW_COUNT)}
    build_frame(ROW_COUNT, METRIC_COUNT, 6, **columns).write_csv(WORK_DIRECTORY / "jitter.csv")
    long_frame = build_frame(ROW_COUNT, METRIC_COUNT, **columns)
    long_frame.write_csv(WORK_DIRECTORY / "long.csv")
    long_frame.sort("metric", maintain_order=True).write_csv(WORK_DIRECTORY / "metrics.csv")
    columns = {name: generate_values(ROW_COUNT // 2) for name in names}
    wide_text = build_frame(ROW_COUNT // 2, 1, **columns).write_csv()
    size = (WORK_DIRECTORY / "long.csv").stat().st_size
    (WORK_DIRECTORY / "wide.csv").write_text(wide_text[: wide_text.index("\n", size) + 1])


def main():
    WORK_DIRECTORY.mkdir(exist_ok=True)
    if not (WORK_DIRECTORY / "wide.csv").exists():
        subprocess.run([sys.executable, "-m", __spec__.name, "write"], check=True)
    commands = {}
    for layout, title in LAYOUT_TITLES.items():
        run_command(f"head -500001 {layout.replace('metrics', 'long')}.csv > first.csv")
        run_command(f"{ANOMCLI} fit -q -o {layout}.json first.csv --by host")
        commands[title] = f"{ANOMCLI} score -q -m {layout}.json {layout}.csv"
    print_relative_timings(f"`score`, {ROW_COUNT // 10**6}M long rows", commands)


if __name__ == "__main__":
    write_inputs() if sys.argv[1:] else main()
