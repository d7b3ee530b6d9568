"""Count the pages for one simulated week of 50 hosts with nine faults.

Usage: python -m tests.benchmarks.fleet [SEED...]

Three weeks without faults train the model. All four weeks have deploys, nightly backups and
autoscaled hosts, and the last has a public holiday.
"""

import io
import json
import re
import subprocess
import sys
from datetime import datetime, timedelta
from fnmatch import fnmatch
from typing import NamedTuple

import numpy as np
import polars as pl

from tests.benchmarks.timing import ANOMCLI, WORK_DIRECTORY, print_header, print_row

HOUR, DAY, WEEK = 12, 288, 7 * 288  # in steps of five minutes
TEST_START, STEP_COUNT = 3 * WEEK, 4 * WEEK
HOLIDAY = 25  # the index of the last Friday
WORKDAYS = [day for day in range(28) if day % 7 < 5 and day != HOLIDAY]
STEPS = np.arange(STEP_COUNT)
TIMES = np.array([str(datetime(2026, 6, 1) + timedelta(minutes=5 * i)) for i in range(STEP_COUNT)])
SERVICE_SIZES = {"web": 30, "api": 14, "db": 6}
GAUGES, COUNTERS = ("cpu", "memory", "latency", "disk"), ("requests_total", "errors_total")
OUTPUT_DIRECTORY = WORK_DIRECTORY / "fleet"
DEFAULT_SEEDS = range(10)


class Window(NamedTuple):
    host: str  # a name or a pattern; empty for every host
    first_step: int
    last_step: int
    comment: str
    symptom: str = ""  # the column at fault, or the kind of incident


class Host:
    """The metrics of a healthy host. A counter's array holds its increase in each step."""

    def __init__(self, random, traffic, is_database=False, active_steps=slice(None)):
        load = traffic * np.exp(generate_autoregression(random, 0.02, HOUR))
        backup_cpu = 25 * (is_database & (STEPS // HOUR % 24 == 2))
        cpu = 8 + random.uniform(40, 50) * load + backup_cpu
        memory = random.uniform(45, 60) + generate_autoregression(random, 0.8, HOUR)
        latency = random.uniform(30, 40) * (1 + 0.3 * load)
        disk = random.uniform(35, 50) + STEPS / (10 * DAY)
        self.metrics = {
            "cpu": random.normal(cpu, 1.5),
            "memory": random.normal(memory, 0.2),
            "latency": latency * np.exp(0.04 * random.standard_t(5, STEP_COUNT)),
            "disk": disk + generate_autoregression(random, 0.1, 6 * HOUR),
            "requests_total": random.poisson(12_000 * load),
            "errors_total": random.poisson(0 if is_database else 0.05, STEP_COUNT),
        }
        self.active_steps, self.restart_steps = active_steps, []

    def restart_at(self, step):
        """Reset the counters. The dip in memory and the excess in latency decay exponentially."""
        elapsed = STEPS[step:] - step
        self.metrics["memory"][step:] -= 8 * np.exp2(-elapsed / 3)
        self.metrics["latency"][step:] *= 1 + 0.6 * np.exp2(-elapsed)
        self.restart_steps.append(step)

    def build_frame(self, name):
        columns = {column: self.metrics[column].round(2)[self.active_steps] for column in GAUGES}
        steps = STEPS[self.active_steps]
        for column in COUNTERS:
            runs = np.split(self.metrics[column][steps], steps.searchsorted(self.restart_steps))
            columns[column] = np.concatenate([run.cumsum() for run in runs])
        return pl.DataFrame({"time": TIMES[steps], "host": name, **columns})


def generate_autoregression(random, sigma, half_life):
    """Return a stationary AR(1) process. `half_life` is in steps."""
    coefficient = 2 ** (-1 / half_life)
    values = random.normal(0, sigma * np.sqrt(1 - coefficient**2), STEP_COUNT).tolist()
    values[0] = random.normal(0, sigma)
    for step in range(1, STEP_COUNT):
        values[step] += coefficient * values[step - 1]
    return np.array(values)


def generate_traffic(random):
    """Traffic peaks at 14:00. The peak is 45% as high at weekends and on the holiday."""
    amplitude = np.where(np.isin(STEPS // DAY, WORKDAYS), 0.75, 0.75 * 0.45)
    profile = np.exp(-np.square((STEPS % DAY - 14 * HOUR) / (4.5 * HOUR)))
    return (0.25 + amplitude * profile) * np.exp(generate_autoregression(random, 0.03, 2 * HOUR))


def apply_deploys(random, hosts):
    """Restart one service on each workday, five hosts a step. Return the test week's windows."""
    windows = []
    for day in WORKDAYS:
        service = "api" if day % 2 else "web"
        start = day * DAY + random.integers(10 * HOUR, 16 * HOUR)
        for index in range(SERVICE_SIZES[service]):
            hosts[f"{service}-{index}"].restart_at(start + index // 5)
        windows.append(Window(f"{service}-*", start, start + 2 * HOUR, "deploy"))
    return [window for window in windows if window.first_step >= TEST_START]


def generate_autoscaled_hosts(random, traffic):
    """Return four hosts for each workday, which start by 11:00 and stop after 16:00."""
    hosts = {}
    for day in np.repeat(WORKDAYS, 4):
        first, last = day * DAY + random.integers([9 * HOUR, 16 * HOUR], [11 * HOUR, 19 * HOUR])
        name = f"web-{random.bytes(3).hex()}"
        hosts[name] = Host(random, traffic, active_steps=slice(first, last + 1))
    return hosts


def schedule_faults(random):
    """Return the 14 windows of the nine faults, each with the size of its fault."""

    def create_window(host, day, length, comment, symptom="latency", max_delay=2 * HOUR):
        first = TEST_START + int(day * DAY) + random.integers(max_delay)
        return Window(host, first, min(first + length, STEP_COUNT) - 1, comment, symptom)

    api = [f"api-{index}" for index in random.choice(SERVICE_SIZES["api"], 6, replace=False)]
    return {
        create_window(api[0], 0.2, 2 * DAY, "long outage"): 15,
        **{create_window(api[1], d + 0.8, 6, "daily outage", max_delay=1): 8 for d in range(5)},
        create_window(api[2], 1.1, WEEK, "full disk", "disk"): 60,
        create_window(api[3], 0.1, WEEK, "memory leak", "memory"): 4,
        create_window("db-1", 2.3, 8, "error burst", "errors_total"): 400,
        create_window(api[4], 3.1, WEEK, "dead host", "silent"): None,
        create_window("web-*", 5.5, 9, "shared outage"): 6,
        create_window("web-new", 6.1, WEEK, "faulty new host"): 12,
        create_window(api[5], 6.2, 1, "spike, then outage", max_delay=1): 500,
        create_window(api[5], 6.5, 2 * HOUR, "spike, then outage"): 4,
    }


def inject_fault(host, window, size):
    """`size` is a factor for latency, a count for errors, and otherwise an increase per day."""
    steps = STEPS[window.first_step : window.last_step + 1]
    match window.symptom:
        case "silent":
            host.active_steps = slice(window.first_step)
        case "latency":
            host.metrics["latency"][steps] *= size
        case "errors_total":
            host.metrics["errors_total"][steps] += size
        case column:
            values = host.metrics[column]
            values[steps] = np.minimum(values[steps] + size * (steps - steps[0]) / DAY, 100)


def write_windows(file_name, windows):
    rows = [(w.host, TIMES[w.first_step], TIMES[w.last_step], w.comment) for w in windows]
    frame = pl.DataFrame(rows, ["host", "start", "end", "comment"], orient="row")
    frame.write_csv(OUTPUT_DIRECTORY / file_name)


def write_scenario(seed):
    """Write train.csv, test.csv, incidents.csv and maintenance.csv. Return the faults' windows."""
    random = np.random.default_rng(seed)
    traffic, faults = generate_traffic(random), schedule_faults(random)
    hosts = {
        f"{service}-{index}": Host(random, traffic, is_database=service == "db")
        for service, size in SERVICE_SIZES.items()
        for index in range(size)
    }
    holiday = Window("", HOLIDAY * DAY + 7 * HOUR, HOLIDAY * DAY + 19 * HOUR, "public holiday")
    maintenance = [holiday, *apply_deploys(random, hosts)]
    hosts |= generate_autoscaled_hosts(random, traffic)
    boot_step = next(window.first_step for window in faults if window.host == "web-new")
    hosts["web-new"] = Host(random, traffic, active_steps=slice(boot_step, None))
    for window, size in faults.items():
        for name in (name for name in hosts if fnmatch(name, window.host)):
            inject_fault(hosts[name], window, size)
    frame = pl.concat(host.build_frame(name) for name, host in hosts.items())
    frame, is_test = frame.sort("time", maintain_order=True), pl.col("time") >= TIMES[TEST_START]
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    frame.filter(~is_test).write_csv(OUTPUT_DIRECTORY / "train.csv")
    frame.filter(is_test).write_csv(OUTPUT_DIRECTORY / "test.csv")
    write_windows("incidents.csv", faults)
    write_windows("maintenance.csv", maintenance)
    return list(faults)


def run_anomcli(arguments):
    return subprocess.check_output(f"{ANOMCLI} {arguments}", shell=True, cwd=OUTPUT_DIRECTORY)


def collect_records(options=""):
    output = run_anomcli(f"score -q test.csv --alerts {options}")
    return pl.read_csv(io.BytesIO(output), infer_schema=False).to_dicts()


def count_pages(records):
    return sum(record["event"] in ("opened", "worsened") for record in records)


def mentions_fault(record, window):
    """Return whether `record` names the window's host and symptom. A group's reason names hosts."""
    hosts = [record["host"]] if record["host"] else re.findall(r"(\w+-\w+): ", record["reason"])
    has_symptom = window.symptom == record["kind"] or window.symptom in record["reason"]
    return has_symptom and any(fnmatch(host, window.host) for host in hosts)


def is_resolved_early(window, records):
    """Return whether an incident that mentions the fault resolves within its window."""
    start, end = TIMES[window.first_step], TIMES[window.last_step]
    records = [record for record in records if start <= record["time"] <= end]
    incident_ids = {record["id"] for record in records if mentions_fault(record, window)}
    return any(record["event"] == "resolved" and record["id"] in incident_ids for record in records)


def measure_seed(seed):
    """Return the two page counts, and the comments of missed and of early resolved windows."""
    windows = write_scenario(seed)
    run_anomcli("fit -q train.csv --by host --adaptive")
    runs = collect_records(), collect_records("--mute maintenance.csv")
    # Records do not list a group's members, so `report` matches the pages to the windows.
    report = json.loads(run_anomcli("report -q test.csv --windows incidents.csv --format json"))
    results = zip(windows, report["data"]["windows"]["windows"], strict=True)
    missed = [window.comment for window, result in results if result["delay"] is None]
    resolved = {w.comment for w in windows for records in runs if is_resolved_early(w, records)}
    return *map(count_pages, runs), missed, sorted(resolved)


def measure_fleet_pages(seeds=DEFAULT_SEEDS):
    titles = (
        "pages by default",
        "pages with `--mute`",
        "known windows with no page",
        "faults called resolved while they last",
    )
    print_header("seed", *titles)
    counts = []
    for seed in seeds:
        *page_counts, missed, resolved = measure_seed(seed)
        print_row(seed, *page_counts, "; ".join(missed) or 0, "; ".join(resolved) or 0)
        counts.append([*page_counts, len(missed), len(resolved)])
    print_row("mean", *(f"{mean:.1f}" for mean in np.mean(counts, axis=0)))
    print_row("worst", *np.max(counts, axis=0))


if __name__ == "__main__":
    measure_fleet_pages([int(argument) for argument in sys.argv[1:]] or DEFAULT_SEEDS)
