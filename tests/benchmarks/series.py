"""Time stateful models, alerts and --state, relative to a plain model on the same rows."""

import sys

from tests.benchmarks.paths import build_fit_command, build_score_command
from tests.benchmarks.timing import (
    WORK_DIRECTORY,
    ensure_input,
    print_relative_timings,
    run_command,
)

FIT_OPTIONS = {"plain": "", "smooth": "--smooth 10", "adaptive": "--adaptive"}


def prepare_cron_command(source, model_name, options=""):
    """Return a command that appends 5,000 rows of `source` to a new log, and scores them."""
    log = f"{model_name}{options}.log"
    run_command(f"rm -f {log}.json; head -n 1 {source} > {log}")
    append = f"n=$(wc -l < {log}); head -n $((n + 5000)) {source} | tail -n 5000 >> {log}"
    score = build_score_command(f"{log} --state {log}.json {options}", model_name)
    run_command(command := f"{append}; {score}")
    return command


def main():
    for host_count, training_row_count in ((1, 20_000), (1_000, 300_000)):
        fit_arguments = ensure_input(f"{training_row_count}-11-past{host_count}.csv") + " --by host"
        source = ensure_input(f"1000000-11-next{host_count}.csv")
        one_sided = f"{fit_arguments} --adaptive --only-high metric_0,metric_1"
        run_command(build_fit_command(one_sided, "sided"))
        print_relative_timings(
            f"`fit --by host`, {training_row_count:,} rows of {host_count:,}",
            {
                model_name: build_fit_command(f"{fit_arguments} {options}", model_name)
                for model_name, options in FIT_OPTIONS.items()
            },
        )
        script = f"import anomcli; anomcli.load('adaptive.json').score('{source}', alerts=True)"
        alerts = f"{source} --alerts"
        print_relative_timings(
            f"`score`, 1M × 11 rows of {host_count:,}",
            {
                "plain": build_score_command(source),
                "plain, `--alerts`": build_score_command(alerts),
                "plain, `--top 50`": build_score_command(f"{source} --top 50"),
                "smooth": build_score_command(source, "smooth"),
                "adaptive": build_score_command(source, "adaptive"),
                "adaptive, `--alerts`": build_score_command(alerts, "adaptive"),
                "the same from Python": f'{sys.executable} -c "{script}"',
                "the same with `--only-high` on two columns": build_score_command(alerts, "sided"),
            },
        )
    print_relative_timings(
        "`--state`, 5 new rows for each of 1,000 hosts",
        {
            "plain": prepare_cron_command(source, "plain"),
            "adaptive": prepare_cron_command(source, "adaptive"),
            "adaptive, `--alerts`": prepare_cron_command(source, "adaptive", "--alerts"),
        },
    )
    state_size = (WORK_DIRECTORY / "adaptive--alerts.log.json").stat().st_size
    print(f"\nThat state has {state_size / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
