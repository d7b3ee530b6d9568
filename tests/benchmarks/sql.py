"""Compare `score` with DuckDB running the query of `score --sql`, on the same Parquet file."""

import resource
import shlex
import sys

from tests.benchmarks.timing import ANOMCLI, ensure_input, print_header, print_row, run_command

DUCKDB_SCRIPT = (
    "import duckdb, sys; duckdb.sql(sys.stdin.read()).write_csv('/dev/null', use_tmp_file=False)"
)


def measure_cpu_time(command):
    """Return the minimum CPU time of three runs, which other load affects little, as text."""
    seconds = []
    for _ in range(3):
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        megabytes = run_command(command).megabytes
        seconds.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start)
    return f"{min(seconds):.1f} s, {megabytes:,.0f} MB"


def main():
    print_header("model", "`score`", "DuckDB")
    train, data = ensure_input("200000-11-modes.parquet"), ensure_input("5000000-11-modes.parquet")
    for options in ("", "--by host", "--transform --components 8"):
        run_command(f"{ANOMCLI} fit {train} {options} -o sql.json -q")
        run_command(f"{ANOMCLI} score -m sql.json --sql '\"{data}\"' --dialect duckdb > query.sql")
        duckdb_command = f"{shlex.join([sys.executable, '-c', DUCKDB_SCRIPT])} < query.sql"
        timings = map(measure_cpu_time, [f"{ANOMCLI} score -m sql.json {data} -q", duckdb_command])
        print_row(f"`fit {options}".strip() + "`", *timings)


if __name__ == "__main__":
    main()
