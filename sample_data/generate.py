"""Make the sample files. They are generated: no real server was measured.

Run `python sample_data/generate.py [FOLDER]`. The same seed gives the same numbers.
"""

import csv
import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from scipy.io import savemat

# Each metric's level and σ, and how it follows the hidden request load, disk load and memory use.
METRICS = {
    "latency_ms": (42.0, 5.0, (0.85, 0.25, 0.0)),
    "throughput_mbps": (310.0, 38.0, (0.95, 0.0, 0.0)),
    "cpu_pct": (46.0, 8.0, (0.93, 0.1, 0.1)),
    "memory_pct": (61.0, 4.0, (0.2, 0.0, 0.9)),
    "requests_per_s": (1250.0, 150.0, (0.97, 0.0, 0.0)),
    "connections": (420.0, 45.0, (0.8, 0.0, 0.3)),
    "disk_read_mbps": (85.0, 12.0, (0.3, 0.85, 0.0)),
    "disk_write_mbps": (40.0, 7.0, (0.2, 0.8, 0.0)),
    "iowait_pct": (5.0, 0.9, (0.0, 0.9, 0.0)),
    "cache_hit_pct": (91.0, 1.5, (0.0, -0.5, 0.6)),
    "temperature_c": (58.0, 3.0, (0.7, 0.2, 0.0)),
}
LEVELS, SPREADS, LOADINGS = (np.array(part) for part in zip(*METRICS.values(), strict=True))
HOSTS = {"web-1": 0.0, "web-2": 0.4, "db-1": -1.2}  # How busy each is, in σ.

# Faults, in σ. The first kind leaves every value ordinary, so only a full covariance sees it.
FAULTS = [
    {"latency_ms": 2.1, "throughput_mbps": -2.1},
    {"latency_ms": 6.0},
    {"memory_pct": 6.0, "cache_hit_pct": -4.0},
    {"iowait_pct": 5.0, "disk_read_mbps": -3.0},
]


def generate_normal_rows(random: np.random.Generator, busy: np.ndarray) -> np.ndarray:
    """Standardised rows, one for each value of `busy`."""
    hidden = random.standard_normal((len(busy), 3))
    hidden[:, 0] += busy
    selected = np.sqrt(1 - (LOADINGS**2).sum(axis=1))
    return hidden @ LOADINGS.T + selected * random.standard_normal((len(busy), len(METRICS)))


def inject_faults(
    random: np.random.Generator, z: np.ndarray, rows: np.ndarray, fault: dict[str, float]
) -> None:
    for name, size in fault.items():
        z[rows, list(METRICS).index(name)] = size * random.uniform(0.85, 1.15, len(rows))


def write_matrices(path: Path, columns: int, rows: int, seed: int) -> None:
    random = np.random.default_rng(seed)
    train, validation = (generate_normal_rows(random, np.zeros(rows)) for _ in range(2))
    faults = [fault for fault in FAULTS if set(fault) <= set(list(METRICS)[:columns])]
    labels = np.zeros((rows, 1))
    for index, row in enumerate(random.choice(rows, rows // 25, replace=False)):
        inject_faults(random, validation, np.array([row]), faults[index % len(faults)])
        labels[row] = 1
    for index, row in enumerate(random.choice(rows, 4, replace=False)):
        inject_faults(random, train, np.array([row]), faults[index % len(faults)])
    x, xval = ((LEVELS + SPREADS * z)[:, :columns].round(2) for z in (train, validation))
    savemat(path, {"X": x, "Xval": xval, "yval": labels}, do_compression=True)


def write_log(
    path: Path, day: int, steps: int, incidents: int, labelled: bool, columns: int = 11
) -> None:
    """Every host's metrics at five-minute steps, with incidents of a few rows each."""
    random = np.random.default_rng(day)
    z = generate_normal_rows(random, np.tile(list(HOSTS.values()), steps))
    labels = np.zeros(len(z), dtype=int)
    faults = [fault for fault in FAULTS if set(fault) <= set(list(METRICS)[:columns])]
    for index in range(incidents):
        step = int((index + random.uniform(0.2, 0.7)) * steps / incidents)
        rows = (step + np.arange(random.integers(2, 4))) * len(HOSTS) + index % len(HOSTS)
        inject_faults(random, z, rows, faults[index % len(faults)])
        labels[rows] = 1
    start = datetime(2026, 3, day)
    with path.open("w", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(["time", "host", *list(METRICS)[:columns], *["label"] * labelled])
        for row, values in enumerate((LEVELS + SPREADS * z)[:, :columns]):
            step, host = divmod(row, len(HOSTS))
            time = f"{start + timedelta(minutes=5 * step):%Y-%m-%d %H:%M}"
            cells = [f"{value:.1f}" for value in values]
            writer.writerow([time, list(HOSTS)[host], *cells, *[labels[row]] * labelled])


def write_history(directory: Path) -> None:
    """Four weeks of quarter hours with a daily and a weekly rhythm. The last week has events."""
    random, week = np.random.default_rng(7), 7 * 96
    steps = np.arange(4 * week)
    hours, days = steps / 4 % 24, steps // 96
    times = [
        f"{datetime(2026, 2, 2) + timedelta(minutes=15 * int(n)):%Y-%m-%d %H:%M}" for n in steps
    ]
    rhythm = np.exp(-(((hours - 14) / 4.5) ** 2)) * np.where(days % 7 < 5, 1, 0.55)

    def select_period(day: int, start: float, length: float) -> np.ndarray:
        since = steps / 4 - (21 + day) * 24 - start
        return (since >= 0) & (since < length)

    events = {
        "deploy": ("web-1", select_period(1, 10, 24 * 7)),
        "outage": ("web-1", select_period(4, 15.5, 1)),
        "night job": ("db-1", select_period(2, 2, 1.5)),
        "frozen sensor": ("web-2", select_period(5, 6, 12)),
    }
    rows = []
    for host, busy in HOSTS.items():
        on = {name: when & (host == where) for name, (where, when) in events.items()}
        load = (0.3 + rhythm + 0.6 * on["night job"]) * (1 + busy / 4)
        load *= 1 + 0.04 * random.standard_normal(len(steps))
        latency = (24 + 14 * load) * random.lognormal(0, 0.05, len(steps)) + 900 * on["outage"]
        cpu = 8 + 45 * load + random.normal(0, 1.5, len(steps))
        memory = 48 + 5 * load + random.normal(0, 0.6, len(steps)) + 14 * on["deploy"]
        cpu[on["frozen sensor"]] = cpu[on["frozen sensor"].argmax()]
        requests = np.cumsum(9_000 * load).astype(int)
        gauges = np.char.mod("%.1f", [latency, cpu, memory])
        rows += zip(times, [host] * len(steps), *gauges, requests, strict=True)
    rows.sort()
    header = ["time", "host", "latency_ms", "cpu_pct", "memory_pct", "requests_total"]
    known = [
        [times[first], times[min(last, first + 48)], host, name]
        for name, (host, when) in events.items()
        for first, last in [np.flatnonzero(when)[[0, -1]]]
    ]
    for name, table in {
        "history.csv": [header, *rows[: 3 * week * len(HOSTS)]],
        "this-week.csv": [header, *rows[3 * week * len(HOSTS) :]],
        "incidents.csv": [["start", "end", "host", "what"], *sorted(known)],
    }.items():
        with (directory / name).open("w", newline="") as stream:
            csv.writer(stream, lineterminator="\n").writerows(table)


def write_orders(path: Path) -> None:
    """Orders, whose amount and fee follow their weight. Three of them are odd."""
    random, count = np.random.default_rng(11), 1_500
    country = random.choice(["DE", "FR", "NL", "AT"], count, p=[0.6, 0.25, 0.1, 0.05])
    weight = random.uniform(0.2, 20, count)
    amount = 15 + 6 * weight + random.normal(0, 5, count)
    fee = 4 + 0.5 * weight + random.normal(0, 0.3, count)
    country[400], fee[400], amount[800], fee[1200] = "XX", fee[400] + 1, amount[800] + 70, 0.5
    numbers = np.char.mod("%.2f", [weight, amount, fee])
    rows = zip((f"A{1000 + index}" for index in range(count)), country, *numbers, strict=True)
    with path.open("w", newline="") as stream:
        header = ["order", "country", "weight_kg", "amount", "fee"]
        csv.writer(stream, lineterminator="\n").writerows([header, *rows])


def main(directory: Path) -> None:
    write_matrices(directory / "data.mat", columns=2, rows=400, seed=1)
    write_matrices(directory / "data11.mat", columns=11, rows=1000, seed=2)
    write_log(directory / "new.csv", day=5, steps=96, incidents=2, labelled=False, columns=2)
    write_log(directory / "monday.csv", day=2, steps=288, incidents=0, labelled=False)
    write_log(directory / "tuesday.csv", day=3, steps=288, incidents=8, labelled=True)
    write_log(directory / "wednesday.csv", day=4, steps=288, incidents=3, labelled=False)
    write_history(directory)
    write_orders(directory / "orders.csv")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
