"""A real Prometheus that scrapes a real node_exporter or a mock, all on loopback."""

import json
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.support import read_model_json, write_file

PROGRAMS = ("prometheus", "prometheus-node-exporter")
QUERY = '{__name__=~"node_context_switches_total|node_cpu_seconds_total|node_load1",mode=~"|idle"}'
STEP = 0.1

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, PROGRAMS)), reason="Prometheus or node_exporter is not installed"
)


def get_free_address():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def run_program(*command):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as program:
        try:
            yield
        finally:
            program.kill()


@contextmanager
def run_prometheus(target, query):
    """Yield a function from a time range to the response, and the time of the first sample."""
    server = get_free_address()
    job = {"job_name": "node", "static_configs": [{"targets": [target]}]}
    config = {"global": {"scrape_interval": "100ms"}, "scrape_configs": [job]}
    write_file("config.yml", json.dumps(config))

    def query_range(start, end):
        parameters = {"query": query, "start": f"{start:.1f}", "end": f"{end:.1f}", "step": STEP}
        url = f"http://{server}/api/v1/query_range?{urlencode(parameters)}"
        with build_opener(ProxyHandler({})).open(url, timeout=10) as response:
            return response.read()

    options = "--config.file=config.yml", "--storage.tsdb.path=data"
    with run_program(PROGRAMS[0], f"--web.listen-address={server}", *options):
        deadline, result = time.time() + 60, []
        while not result:  # Prometheus takes five seconds to find its targets.
            assert time.time() < deadline
            time.sleep(0.2)
            with suppress(OSError):
                now = round(time.time(), 1)
                result = json.loads(query_range(now, now))["data"]["result"]
        yield query_range, now


@pytest.fixture
def node_metrics():
    address = get_free_address()
    collectors = [f"--collector.{name}" for name in ("disable-defaults", "cpu", "stat", "loadavg")]
    with (
        run_program(PROGRAMS[1], f"--web.listen-address={address}", *collectors),
        run_prometheus(address, QUERY) as server,
    ):
        yield server


class DiskExporter(BaseHTTPRequestHandler):
    """Serves the devices `sda` and `sdb`, and removable ones according to `server.schedule`."""

    def do_GET(self):
        server = self.server
        server.scrape_count += 1
        values = {"sda": 19 + server.scrape_count % 3, "sdb": 49 + server.scrape_count % 2}
        if server.schedule:
            is_spike, device = server.schedule.pop(0)
            values["sda"] += 70 * is_spike
            values |= {device: 500} if device else {}
        lines = (f'disk_io_now{{device="{name}"}} {value}\n' for name, value in values.items())
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write("".join(lines).encode())

    def log_message(self, *_):
        pass


def test_cron_loop_reports_each_spike_once_despite_label_churn(cli):
    with HTTPServer(("127.0.0.1", 0), DiskExporter) as exporter:
        exporter.scrape_count, exporter.schedule = 0, []
        threading.Thread(target=exporter.serve_forever, daemon=True).start()
        with run_prometheus(f"127.0.0.1:{exporter.server_port}", "disk_io_now") as server:
            query_range, start = server
            time.sleep(3.5)
            write_file("train.json", query_range(start, start + 3))
            cli("fit train.json --by instance --false-alarm-rate 1e-9")
            devices = ["usb0", None, "usb1", "usb0", None]
            exporter.schedule = [(3 <= n < 6, device) for device in devices for n in range(14)]
            results, deadline = [], time.time() + 60
            while True:
                is_last = not exporter.schedule
                time.sleep(0.3)
                assert time.time() < deadline
                write_file("new.json", query_range(max(start + 3, time.time() - 20), time.time()))
                results.append(cli("score new.json --state state.json --alerts --gap 3"))
                if is_last:
                    break
        exporter.shutdown()
    opened = [row for result in results for row in result.rows if row["event"] == "opened"]
    assert [row["kind"] for row in opened] == ["anomaly"] * len(devices)
    assert all("sda=" in row["reason"] for row in opened)
    assert all(name in "".join(result.err for result in results) for name in ("usb0", "usb1"))


def test_fit_on_a_query_and_score_overlapping_ranges(cli, node_metrics):
    query_range, now = node_metrics
    time.sleep(5)
    write_file("train.json", query_range(now, now + 3))
    fitted = cli("fit train.json --by instance --format json").json
    assert {"node_load1", "node_cpu_seconds_total.0"} <= set(fitted["features"])
    roles = {c["name"]: c["role"] for c in read_model_json()["schema"]["columns"]}
    assert (roles["node_context_switches_total"], roles["node_load1"]) == ("counter", "feature")

    times = []
    for start, end in (3.1, 4), (3.5, 4.8), (3.5, 4.8):
        write_file("new.json", query_range(now + start, now + end))
        times.append(cli("score new.json --state state.json --all").column("time"))
    assert list(map(len, times)) == [10, 8, 0]
    assert len({*times[0], *times[1]}) == 18
