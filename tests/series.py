"""Generated time series, for the tests of whatever remembers earlier rows."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

START = datetime(2026, 3, 2)


def generate_fleet(rows, hosts="ab", first=0, seed=0, minutes=5):
    """`rows` times for each host, from step `first`. lat is 30 ± 2, and thr 300 ± 20."""
    random, size = np.random.default_rng([seed, first]), rows * len(hosts)
    steps = np.repeat(np.arange(first, first + rows), len(hosts))
    return pl.DataFrame(
        {
            "time": [str(START + timedelta(minutes=minutes * int(step))) for step in steps],
            "host": list(hosts) * rows,
            "lat": random.normal(30, 2, size).round(3),
            "thr": random.normal(300, 20, size).round(2),
            "sent_total": 60_000 * steps + random.integers(0, 3_000, size),
        }
    )


def replace_cells(frame, rows, column, value):
    """A copy with some cells set. `value` may be an expression."""
    chosen = pl.int_range(pl.len()).is_in(list(rows))
    return frame.with_columns(pl.when(chosen).then(value).otherwise(column).alias(column))


def write_frame(frame, name):
    frame.write_csv(name)
    return name
