import numpy as np
import pytest

from tests.support import write_csv

START = np.datetime64("2026-03-01T00:00")


@pytest.fixture
def host_files():
    """Write three days each of two hosts to train.csv and new.csv, in which b has an outage."""

    def write_days(name, first_day):
        rng = np.random.default_rng(first_day)
        rows = []
        for step in range(144 * first_day, 144 * (first_day + 3)):
            time = str(START + np.timedelta64(10 * step, "m")).replace("T", " ")
            for host, mean in (("a", 30), ("b", 60)):
                latency = mean + 20 * (step % 144 >= 72) + rng.normal()
                latency += 200 * (host == "b" and 144 * 4 + 66 <= step < 144 * 4 + 78)
                rows.append([time, host, round(latency, 3), round(rng.normal(300, 20), 3)])
        return write_csv(name, rows, "time,host,lat,thr")

    return write_days("train.csv", 0), write_days("new.csv", 3)
