"""Compare the robust fit and the mixture with scikit-learn's, as processes on the same file."""

import pickle

import numpy as np

import anomcli
from tests.benchmarks.timing import (
    ANOMCLI,
    WORK_DIRECTORY,
    build_rival_command,
    ensure_input,
    measure_commands,
    print_header,
    print_row,
    run_command,
)


def compare_held_out_densities():
    """Return the mean ln p of held-out rows under both fitted mixtures, as text."""
    x = np.load(WORK_DIRECTORY / ensure_input("50000-11-modes.npy"))
    log_density = anomcli.load(WORK_DIRECTORY / "model.json").score(x)["log_density"].mean()
    rival_mixture = pickle.loads((WORK_DIRECTORY / "estimate.pickle").read_bytes())
    return f"{log_density:.3f}, {rival_mixture.score(x):.3f}"


def main():
    print_header("job", "anomcli", "scikit-learn", "held-out ln p, ours and theirs")
    for options, job, file_name, round_count in (
        ("--robust", "robust", "100000-11.npy", 1),
        ("--components 8", "mixture", "1000000-11-modes.npy", 3),
    ):
        commands = (
            f"{ANOMCLI} fit -q {ensure_input(file_name)} {options}",
            f"{build_rival_command('estimators')} {job} {file_name}",
        )
        timing, rival_timing = measure_commands(commands, round_count)
        print_row(
            f"`fit {options}`, {file_name}",
            timing,
            f"**{rival_timing.seconds / timing.seconds:.1f}x** ({rival_timing})",
            compare_held_out_densities() if job == "mixture" else "",
        )
    run_command(f"{ANOMCLI} fit -q {ensure_input('10000-30.csv')}")
    timing = run_command(f"{ANOMCLI} tune -q --search {ensure_input('10000-30-labelled.csv')}")
    print_row("`tune --search`, 10,000 × 30", timing, "", "")


if __name__ == "__main__":
    main()
