"""Compare the speed of anomcli with that of scripts that a user could write."""

from tests.benchmarks.timing import (
    ANOMCLI,
    build_rival_command,
    ensure_input,
    measure_commands,
    print_header,
    print_row,
    run_command,
)

JOB_ARGUMENTS = {
    "fit": "fit -o",
    "score": "score -m",
    "all": "score --all -m",
    "tune": "tune -o t.json -m",
}


def compare_with_rivals(job, file_name, round_count):
    commands = [
        f"{ANOMCLI} {JOB_ARGUMENTS[job]} model.json {file_name} -q",
        f"{build_rival_command('with_pandas')} {job} {file_name} model.pickle",
    ]
    if job != "tune":
        commands.append(f"{build_rival_command('with_polars')} {job} {file_name} model.npz")
    commands.append(f"{build_rival_command('parse_only')} {file_name}")
    timing, *rival_timings, parse_timing = measure_commands(commands, round_count)
    ratios = [f"**{rival.seconds / timing.seconds:.1f}x** ({rival})" for rival in rival_timings]
    row_count, column_count = file_name.removesuffix(".csv").split("-")[:2]
    name = f"`{'score --all' if job == 'all' else job}`, {int(row_count):,} × {column_count}"
    print_row(name, timing, *[*ratios, ""][:2], f"{timing.seconds / parse_timing.seconds:.2f}")


def main():
    print_header("job", "anomcli", "pandas + scikit-learn", "Polars + NumPy", "time ÷ parse floor")
    large, small = ensure_input("5000000-11.csv"), ensure_input("300-11.csv")
    run_command(f"{ANOMCLI} fit {small} -q")  # Fills the bytecode cache.
    compare_with_rivals("fit", large, 3)
    compare_with_rivals("score", large, 5)
    compare_with_rivals("fit", ensure_input("1000000-11.csv"), 3)
    compare_with_rivals("all", ensure_input("1000000-11.csv"), 3)
    compare_with_rivals("tune", ensure_input("1000000-11-labelled.csv"), 5)
    for file_name in (small, "1000000-2.csv", "1000000-40.csv", "20000-1000.csv"):
        for job in ("fit", "score"):
            compare_with_rivals(job, ensure_input(file_name), 9 if file_name == small else 3)


if __name__ == "__main__":
    main()
