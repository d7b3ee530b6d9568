"""The manual says what the program does."""

import email
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from anomcli.cli.main import anomcli
from docs.refresh import PAGES, refresh_page
from tests.support import ROOT, SAMPLES, append_text, parse_strict_json, write_file

DOCS = ROOT / "docs"


@pytest.mark.parametrize("name", anomcli.commands)
def test_every_option_is_documented(name):
    common, *sections = (DOCS / "commands.md").read_text().split("\n## ")
    (item,) = [section for section in sections if section.startswith(name)]
    text = common + item + (DOCS / "input.md").read_text().split("## Options")[1]
    options = [p for p in anomcli.commands[name].params if isinstance(p, click.Option)]
    flags = {flag for option in options for flag in option.opts + option.secondary_opts}
    assert flags <= set(re.findall(r"`(--?[a-z-]+)", text))


def test_every_json_key_is_documented(cli):
    fitted = cli(f"fit {SAMPLES}/data.mat --format json").json
    tuned, report = cli("tune --format json").json, cli("report --format json").json
    text = (DOCS / "commands.md").read_text().split("## JSON")[1] + (DOCS / "report.md").read_text()
    listed = re.findall(r"`(\w+)`", text)
    assert {*fitted, *tuned, *report, *report["data"]} <= set(listed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_show_their_real_output(page, tmp_path):
    assert refresh_page(page.read_text(), tmp_path).split() == page.read_text().split()


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *DOCS.glob("*.md")]:
        for name, anchor in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / (name or page.name)
            assert target.exists()
            if anchor:
                assert f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower()


@pytest.mark.skipif(not shutil.which("jq"), reason="jq is not installed")
def test_the_cron_page_runs_with_an_empty_environment(tmp_path):
    shutil.copy(SAMPLES / "history.csv", "metrics.csv.1")
    shutil.copy(SAMPLES / "this-week.csv", "metrics.csv")
    mocks = {
        "mail": 'echo "$2" >> sent',
        "sendmail": "cat > report.eml",
        "curl": "cat >> posted; printf 200",
    }
    for name, script in mocks.items():
        Path(write_file(name, f"#!/bin/sh\n{script}\n")).chmod(0o755)
    write_file("webhook-url", "unused")
    directories = "/usr/sbin|/var/log|/srv/monitor|/var/lib/prometheus/node-exporter"
    page = re.sub(directories, str(tmp_path), (DOCS / "cron.md").read_text())
    path = f"{Path(sys.executable).parent}:{tmp_path}:{Path(shutil.which('jq')).parent}:/bin"

    def run_shell(script):
        command = ["/bin/sh", "-c", f"export PATH={path}; {script}"]
        done = subprocess.run(command, env={}, capture_output=True, text=True, input="")
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    fit, send_report, *scripts, case = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    monitor, report = re.findall(r"^(?:[\d*/]+ ){5}(.*)", page, re.MULTILINE)
    assert run_shell(fit) == "" and "latency_ms=" in run_shell(monitor)
    assert "".join(map(run_shell, [monitor, send_report, report, *scripts])) == ""
    assert (
        "opened web-1 2026-02-27 15:30: latency_ms="
        in parse_strict_json(Path("posted").read_text())["text"]
    )
    assert "anomcli_severity" in Path("web.prom").read_text()
    append_text("metrics.csv", "2026-03-02 00:00,web-1,oops,20,60,\n")
    assert "could not read" in run_shell(case)
    assert Path("sent").read_text() == "Alerts\nAnomalies\n"
    message = email.message_from_bytes(Path("report.eml").read_bytes())
    assert (message["To"], message.get_filename()) == ("oncall@example.com", "report.html")
    assert message.get_payload(decode=True) == Path("report.html").read_bytes()


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_the_rules():
    rules, _route = re.findall(r"```yaml\n(.*?)```", (DOCS / "cron.md").read_text(), re.DOTALL)
    assert (
        subprocess.run(["promtool", "check", "rules", write_file("a.yml", rules)]).returncode == 0
    )
