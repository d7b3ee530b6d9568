"""`--exec` and `--prometheus`, with a real curl, promtool and node_exporter on the loopback."""

import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.series import generate_fleet, replace_cells, write_frame
from tests.support import ROOT, append_text, run_process, start_process, write_csv, write_file

MONITOR_COMMAND = "score log.csv --state seen.json --alerts -q"
EXPORTER = shutil.which("prometheus-node-exporter") or shutil.which("node_exporter")
SPECIAL_HOSTS = ['a"} 1\nevil{x="', "back\\slash", "$(touch pwned)", "ünï"]


@pytest.fixture
def log(square):
    write_csv("log.csv", [[0, 0], [9, 0]])


def parse_events(text):
    return [json.loads(line)["event"] for line in text.splitlines()]


def test_command_runs_only_when_there_are_events(log, cli):
    for _ in range(2):
        assert cli(f"{MONITOR_COMMAND} --exec 'cat >> sent; echo run >> runs'").out == ""
    assert parse_events(Path("sent").read_text()) == ["opened"]
    assert Path("runs").read_text() == "run\n"


@pytest.mark.parametrize(("output_format", "prefix"), [("csv", "id,event"), ("table", " id ")])
def test_command_and_output_file_get_the_requested_format(log, cli, output_format, prefix):
    cli(f"{MONITOR_COMMAND} --exec 'cat > sent' --format {output_format} -o copy")
    assert Path("sent").read_text().startswith(prefix)
    assert Path("sent").read_text() == Path("copy").read_text()


@pytest.mark.skipif(
    not (shutil.which("curl") and shutil.which("jq")), reason="curl or jq is not installed"
)
@pytest.mark.parametrize("http_status", [301, 503])
def test_documented_webhook_script_is_retried_after_a_failure(log, cli, monkeypatch, http_status):
    page = (ROOT / "docs/cron.md").read_text()
    (script,) = re.findall(r"cat > notify <<'END'\n(.*?)^END", page, re.DOTALL | re.MULTILINE)
    Path(write_file("notify", script)).chmod(0o755)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    bodies = []

    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(http_status if len(bodies) == 1 else 200)
            self.send_header("Location", "/moved")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        write_file("webhook-url", f"http://127.0.0.1:{server.server_port}/secret")
        line = f"{MONITOR_COMMAND} --exec './notify secret'"
        failure = cli(line, status=2).err
        cli(line), cli(line)
        server.shutdown()
    assert f"HTTP status {http_status}" in failure and "secret" not in failure
    assert len(bodies) == 2 and bodies[0] == bodies[1]
    assert json.loads(bodies[1])["text"].startswith("opened ")


def test_timeout_kills_the_command_and_its_children(log, cli):
    command = "sleep 600 & echo $! > child; wait"
    environment = os.environ | {"ANOMCLI_EXEC_TIMEOUT": "0.5"}
    result = run_process(*MONITOR_COMMAND.split(), "--exec", command, env=environment)
    assert result.status == 2 and "was stopped after 0.5 seconds" in result.err
    status = Path(f"/proc/{Path('child').read_text().strip()}/status")
    assert not status.exists() or "zombie" in status.read_text()
    assert cli(MONITOR_COMMAND).column("event") == ["opened"]


def test_live_input_delivers_immediately_and_continues_after_a_failure(square):
    command = "test -e failed && cat || { touch failed; echo no; exit 1; }"
    with start_process("score", "--alerts", "-q", "--exec", command) as child:
        child.stdin.write(b"c1,c2\n9,0\n")
        assert child.stdout.readline() == b"no\n"
        out, err = child.communicate(b"0,0\n1,1\n" * 20)
    assert (child.returncode, parse_events(out)) == (0, ["opened", "resolved"])
    assert b"warning: the --exec command failed" in err


def test_sigterm_retries_a_failed_delivery(square):
    command = "test -e failed && cat || { touch failed; exit 1; }"
    with start_process("score", "--alerts", "-q", "--exec", command) as child:
        child.stdin.write(b"c1,c2\n9,0\n")
        assert b"failed" in child.stderr.readline()
        child.terminate()
        assert (parse_events(child.stdout.read()), child.wait()) == (["opened"], 143)


def test_sigterm_during_delivery_repeats_the_delivery(square):
    command = "test -e begun && cat || { touch begun; echo begun; sleep 30; }"
    with start_process("score", "--alerts", "-q", "--exec", command) as child:
        child.stdin.write(b"c1,c2\n9,0\n")
        assert child.stdout.readline() == b"begun\n"
        child.terminate()
        assert (parse_events(child.stdout.read()), child.wait()) == (["opened"], 143)


def test_fail_on_anomaly_exits_with_1_while_an_incident_is_open(log, cli):
    statuses = []
    for new_rows in ("", "", "0,0\n" * 5, "0,0\n1,1\n" * 20, ""):
        append_text("log.csv", new_rows)
        statuses.append(cli(f"{MONITOR_COMMAND} --fail-on-anomaly", status=None).status)
    assert statuses == [1, 1, 1, 0, 0]


@pytest.fixture
def metrics(cli):
    """Return a metrics file in which the first of SPECIAL_HOSTS has an open incident."""
    renamed = {"host": "Host Name"}
    cli(
        f"fit {write_frame(generate_fleet(100, SPECIAL_HOSTS).rename(renamed), 'a.csv')}"
        " --by 'Host Name'"
    )
    write_frame(
        replace_cells(generate_fleet(5, SPECIAL_HOSTS, 100), [16], "lat", 900).rename(renamed),
        "log.csv",
    )
    Path("textfiles").mkdir()
    cli(f"{MONITOR_COMMAND} --prometheus textfiles/web.prom --exec cat")
    assert not Path("pwned").exists()
    return Path("textfiles/web.prom")


def test_series_metrics_persist_after_a_run_with_no_rows(metrics, cli):
    def read_samples():
        lines = [line for line in metrics.read_text().splitlines() if not line.startswith("#")]
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}

    labels = r'{monitor="web",host_name="a\"} 1\nevil{x=\""'
    assert read_samples()['anomcli_rows{monitor="web",verdict="flagged"}'] == 1
    cli(f"{MONITOR_COMMAND} --prometheus {metrics}")
    samples = read_samples()
    assert samples['anomcli_rows{monitor="web",verdict="flagged"}'] == 0
    assert samples[f"anomcli_severity{labels}}}"] > 10
    assert samples[f'anomcli_open_incidents{labels},kind="anomaly"}}'] == 1
    assert samples['anomcli_last_run_timestamp_seconds{monitor="web"}'] > 1.7e9
    assert os.listdir("textfiles") == ["web.prom"]  # noqa: PTH208


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_the_file(metrics):
    result = subprocess.run(
        ["promtool", "check", "metrics"], input=metrics.read_bytes(), capture_output=True
    )
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.skipif(not EXPORTER, reason="node_exporter is not installed")
def test_node_exporter_serves_the_metrics(metrics):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = [
        f"--web.listen-address=127.0.0.1:{port}",
        "--collector.disable-defaults",
        "--collector.textfile",
        "--collector.textfile.directory=textfiles",
    ]
    with subprocess.Popen([EXPORTER, *options], stderr=subprocess.DEVNULL) as exporter:
        try:
            for _ in range(200):
                try:
                    (connection := HTTPConnection("127.0.0.1", port, timeout=10)).connect()
                    break
                except ConnectionError:
                    time.sleep(0.05)
            connection.request("GET", "/metrics")
            served = connection.getresponse().read().decode().splitlines()
        finally:
            exporter.kill()
    assert "node_textfile_scrape_error 0" in served
    assert sum(line.startswith("anomcli_severity{") for line in served) == len(SPECIAL_HOSTS)
    assert not any(line.startswith("evil") for line in served)


def test_an_input_is_not_overwritten_by_the_metrics(log, error):
    assert "also an input" in error(f"{MONITOR_COMMAND} --prometheus log.csv")
    assert "go together" in error(f"score {write_file('a.csv', '')} --sql t")
