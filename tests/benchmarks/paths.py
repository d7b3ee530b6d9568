"""Time each input format and option, relative to a plain model on a clean CSV file."""

from tests.benchmarks.timing import (
    ANOMCLI,
    WORK_DIRECTORY,
    ensure_input,
    print_relative_timings,
    run_command,
)

ROW_COUNT = 1_000_000


def build_score_command(arguments, model_name="plain"):
    return f"{ANOMCLI} score -q -m {model_name}.json {arguments}"


def build_fit_command(arguments, model_name="other"):
    return f"{ANOMCLI} fit -q -o {model_name}.json {arguments}"


def main():
    def build_variant_command(suffix, row_count=ROW_COUNT):
        return build_score_command(ensure_input(f"{row_count}-11{suffix}"))

    clean, large = ensure_input(f"{ROW_COUNT}-11.csv"), ensure_input(f"{10 * ROW_COUNT}-11.csv")
    incomplete = ensure_input(f"{ROW_COUNT}-11-gaps.csv")
    print_relative_timings(
        "`fit`, 1M × 11",
        {
            "clean CSV": build_fit_command(clean, "plain"),
            "ten times the rows": build_fit_command(large),
            "5% empty cells": build_fit_command(incomplete),
            "1,000 groups": build_fit_command(f"{clean} --by host", "groups"),
            "`--robust`": build_fit_command(f"{clean} --robust"),
            "`--transform`": build_fit_command(f"{clean} --transform", "transform"),
            "`--components 8`": build_fit_command(f"{clean} --components 8", "mixture"),
        },
    )
    resume_command = build_score_command("log.csv --state seen.json")
    run_command(f"cp {large} log.csv && rm -f seen.json && {resume_command}")
    print_relative_timings(
        "`score`, 1M × 11",
        {
            "clean CSV": build_score_command(clean),
            "ten times the rows": build_score_command(large),
            "through a pipe": f"cat {clean} | {build_score_command('')}",
            "semicolons and decimal commas": build_variant_command("-european.csv"),
            "5% empty cells": build_score_command(incomplete),
            "spaces between cells": build_variant_command(".txt"),
            "gzip": build_variant_command(".gz"),
            "JSON Lines": build_variant_command(".jsonl"),
            "Parquet": build_variant_command(".parquet"),
            ".npy": build_variant_command(".npy"),
            ".mat": build_variant_command(".mat"),
            ".xlsx, a tenth of the rows": build_variant_command(".xlsx", ROW_COUNT // 10),
            "1,000 groups": build_score_command(clean, "groups"),
            "a transform": build_score_command(clean, "transform"),
            "8 components": build_score_command(clean, "mixture"),
            "`--incidents`": build_score_command(f"{clean} --incidents"),
            "`--state`, 10 rows added to 10M": f"tail {clean} >> log.csv; {resume_command}",
            "`report`": f"{ANOMCLI} report -q -m plain.json {clean}",
            "`report --html`": f"{ANOMCLI} report -q -m plain.json {clean} --html page.html",
            "`--help`": f"{ANOMCLI} --help",
        },
    )
    (WORK_DIRECTORY / "log.csv").unlink()
    print_relative_timings(
        "`score --all`, 1M × 11",
        {
            "to CSV": build_score_command(f"{clean} --all"),
            "to JSON Lines": build_score_command(f"{clean} --all --format jsonl"),
            "every row flagged": build_score_command(f"{clean} --epsilon 1"),
        },
    )
    print(f"\nThe page has {(WORK_DIRECTORY / 'page.html').stat().st_size / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
