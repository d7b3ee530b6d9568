"""The path from `--prometheus` to a webhook, with the real programs and docs/cron.md."""

import json
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlencode

import polars as pl
import pytest

from tests.series import generate_fleet, write_frame
from tests.support import ROOT, append_text, write_file

PROGRAMS = ("prometheus-node-exporter", "prometheus-alertmanager", "prometheus")
PAGE = (ROOT / "docs/cron.md").read_text()
BY_COLUMNS = {"web": "host", "db": "instance"}  # by monitor
FAILING_HOSTS = {"web": ["a", "b", "c"], "db": ["d"]}
GROUP_INTERVAL_SECONDS, TIMEOUT_SECONDS = 1, 90

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, PROGRAMS)), reason=f"one of {PROGRAMS} is not installed"
)


def wait_until(get_result):
    """Return the first truthy result. A server that is still starting raises ConnectionError."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(ConnectionError):
            if result := get_result():
                return result
        time.sleep(0.1)
    pytest.fail(f"no result within {TIMEOUT_SECONDS} seconds")


def fetch_data(address, path, **parameters):
    """Return the `data` of a response of the Prometheus API."""
    connection = HTTPConnection(address, timeout=TIMEOUT_SECONDS)
    try:
        connection.request("GET", f"/api/v1/{path}?{urlencode(parameters)}")
        response = connection.getresponse()
        if response.status == 503:
            raise ConnectionError("Prometheus is not ready")
        return json.load(response)["data"]
    finally:
        connection.close()


def allocate_addresses(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{probe.getsockname()[1]}" for probe in probes]


@pytest.fixture
def webhook():
    """Yield the URL of a webhook, and the list of notifications that it has received."""
    notifications = []

    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            notifications.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", notifications
        server.shutdown()


@pytest.fixture
def prometheus(webhook):
    """Start PROGRAMS, with shorter intervals than documented. Yield the address of Prometheus."""
    exporter, alertmanager, address = addresses = allocate_addresses(len(PROGRAMS))
    rules, route = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    overrides = {
        "url": webhook[0],
        "group_wait": "2s",
        "group_interval": f"{GROUP_INTERVAL_SECONDS}s",
    }
    for key, value in overrides.items():
        route, count = re.subn(rf"\b{key}: .*", f"{key}: {value}", route)
        assert count == 1
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "250ms"},
        "rule_files": [write_file("rules.yml", rules)],
        "scrape_configs": [{"job_name": "node", "static_configs": [{"targets": [exporter]}]}],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]},
    }
    Path("textfiles").mkdir()
    options = [
        "--collector.disable-defaults --collector.textfile --web.disable-exporter-metrics"
        " --collector.textfile.directory=textfiles",
        f"--config.file={write_file('route.yml', route)} --storage.path=alertmanager"
        " --cluster.listen-address=",
        f"--config.file={write_file('config.yml', json.dumps(config))} --storage.tsdb.path=tsdb",
    ]
    with ExitStack() as stack:
        for program, listen_address, arguments in zip(PROGRAMS, addresses, options, strict=True):
            command = [program, f"--web.listen-address={listen_address}", *arguments.split()]
            log = stack.enter_context(Path(f"{program}.log").open("w"))
            stack.callback(stack.enter_context(subprocess.Popen(command, stderr=log)).kill)
        yield address


def test_an_outage_gives_one_firing_and_one_resolved_notification(prometheus, webhook, cli):
    notifications = webhook[1]

    def run_query(query):
        return fetch_data(prometheus, "query", query=query)["result"]

    def score_rows(first_step, step_count, excess=0):
        """Append rows to each monitor's log, with `excess` added to `lat` of FAILING_HOSTS."""
        for monitor, hosts in FAILING_HOSTS.items():
            latency = pl.col("lat") + excess * pl.col("host").is_in(hosts)
            rows = generate_fleet(step_count, "abcd", first_step).with_columns(latency)
            append_text(f"{monitor}.csv", rows.write_csv(include_header=False))
            cli(
                f"score {monitor}.csv -m {monitor}.json --state {monitor}.state --alerts -q"
                f" --prometheus textfiles/{monitor}.prom"
            )

    for monitor, by in BY_COLUMNS.items():
        rows = generate_fleet(300, "abcd").rename({"host": by})
        write_frame(rows.clear(), f"{monitor}.csv")
        options = f"--by {by} --adaptive --false-alarm-rate 1e-6 -o {monitor}.json"
        cli(f"fit {write_frame(rows, 'train.csv')} {options}")
    score_rows(300, 10)
    wait_until(lambda: fetch_data(prometheus, "alertmanagers")["activeAlertmanagers"])
    wait_until(lambda: len(run_query("anomcli_last_run_timestamp_seconds")) == len(BY_COLUMNS))

    score_rows(310, 10, excess=100)
    (query,) = re.findall(r"```promql\n(.*?)```", PAGE, re.DOTALL)
    wait_until(lambda: run_query('anomcli_value{host="a", column="lat"} > 100'))
    results = run_query(query.replace("$host", "a").replace("$column", "lat"))
    results.sort(key=lambda result: float(result["value"][1]))
    names = [result["metric"]["__name__"].removeprefix("anomcli_") for result in results]
    assert names == ["lower_bound", "expected", "upper_bound", "value"]

    score_rows(320, 10, excess=100)
    wait_until(lambda: len(notifications) >= 2)
    score_rows(330, 100)
    wait_until(lambda: len(notifications) >= 4)
    time.sleep(1.5 * GROUP_INTERVAL_SECONDS)  # A redundant notification would arrive by then.

    for monitor, label in {"web": "host", "db": "exported_instance"}.items():
        received = [
            (body["status"], sorted(alert["labels"][label] for alert in body["alerts"]))
            for body in notifications
            if body["groupLabels"]["monitor"] == monitor
        ]
        assert received == [(status, FAILING_HOSTS[monitor]) for status in ("firing", "resolved")]
