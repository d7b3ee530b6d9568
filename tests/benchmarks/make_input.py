"""Write one benchmark input: `python -m tests.benchmarks.make_input ROWS-COLUMNS[-KIND].SUFFIX`."""

import gzip
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy.io import savemat


def generate_frame(n, d, kind):
    """Return `n` rows of a host column and `d` correlated metrics. One in 2,000 is anomalous."""
    rng = np.random.default_rng(d)
    mixing = np.eye(d) + rng.normal(0, 0.5 / d**0.5, (d, d))
    means = rng.uniform(30, 600, d)
    mode_means, mode_stds = rng.normal(0, 2, (8, d)), rng.uniform(0.5, 1.5, (8, d))
    rng = np.random.default_rng([n, d, len(kind)])
    z = rng.standard_normal((n, d)) @ mixing
    if kind == "modes":
        modes = rng.choice(8, n, p=np.arange(2, 10) / 44)
        z = z * mode_stds[modes] + mode_means[modes]
    is_anomaly = rng.random(n) < max(0.0005, 50 / n * (kind == "labelled"))
    z[is_anomaly, rng.integers(d, size=is_anomaly.sum())] += 8
    x = (means * (1 + z / 12)).round(4)
    if kind == "gaps":
        x[rng.random(x.shape) < 0.05] = np.nan
    hosts = pl.Series("host", [f"web-{number:03}" for number in range(1000)])
    frame = pl.DataFrame(x, [f"metric_{index}" for index in range(d)]).fill_nan(None)
    frame = frame.insert_column(0, hosts.gather(rng.integers(1000, size=n)))
    # The number is the host count. Each host has one row a minute.
    if match := re.fullmatch(r"(past|next)(\d+)", kind):
        minutes, host_indices = np.divmod(np.arange(n), int(match[2]))
        minutes -= (minutes[-1] + 1) * (match[1] == "past")
        times = pl.from_epoch(pl.Series("time", 1_770_000_000 + 60 * minutes)).dt.to_string("%F %T")
        return frame.with_columns(hosts.gather(host_indices)).insert_column(0, times)
    return frame.with_columns(label=is_anomaly.astype(int)) if kind == "labelled" else frame


def write_input(path):
    row_count, column_count, kind = [*path.stem.split("-"), ""][:3]
    frame = generate_frame(int(row_count), int(column_count), kind)
    match path.suffix:
        case ".csv" if kind == "european":
            frame.write_csv(path, separator=";", decimal_comma=True)
        case ".csv":
            frame.write_csv(path)
        case ".txt":
            frame.write_csv(path, separator=" ")
        case ".gz":
            with path.with_suffix(".csv").open("rb") as source, gzip.open(path, "wb", 6) as target:
                shutil.copyfileobj(source, target)
        case ".parquet":
            frame.write_parquet(path)
        case ".jsonl":
            frame.write_ndjson(path)
        case ".npy":
            np.save(path, frame.drop("host").to_numpy(order="c"))
        case ".mat":
            savemat(path, {"X": frame.drop("host").to_numpy()})
        case ".xlsx":
            frame.write_excel(path)


if __name__ == "__main__":
    write_input(Path(sys.argv[1]))
