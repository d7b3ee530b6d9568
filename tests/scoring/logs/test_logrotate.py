"""The real logrotate, in each of its styles, between runs."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.scoring.log_rows import HEADER, make_anomalies, make_normal_rows
from tests.support import append_text, write_file

LOGROTATE = shutil.which("logrotate") or shutil.which("/usr/sbin/logrotate")
ZSTD = shutil.which("zstd")
pytestmark = pytest.mark.skipif(not LOGROTATE, reason="needs logrotate")


@pytest.mark.parametrize(
    "style",
    [
        "create",
        "nocreate",
        "copytruncate",
        "create; compress",
        "copytruncate; compress; delaycompress",
        pytest.param(
            f"create; compress; compresscmd {ZSTD}; compressext .zst",
            marks=pytest.mark.skipif(not ZSTD, reason="needs zstd"),
            id="zstd",
        ),
        "create; dateext",
        "copytruncate; dateext; extension .csv; compress",
        "create; olddir old; createolddir; compress; delaycompress",
        "copytruncate; olddir ../archive; createolddir; compress; start 0",
    ],
)
def test_each_row_is_reported_once(cli, style):
    days = iter(range(10, 99))
    row_ids = (f"r{number}" for number in range(99))

    def write_rows():
        header = "" if Path("log.csv").exists() and Path("log.csv").stat().st_size else HEADER
        append_text(
            "log.csv", header + make_normal_rows(2) + make_anomalies(row_id := next(row_ids))
        )
        return row_id

    def run_logrotate():
        # Each rotation needs a date of its own, and the test cannot wait for days.
        lines = ["rotate 4", f"dateformat -%Y%m%d{next(days)}", *style.split("; ")]
        config = Path(write_file("rules", "\n".join([f'"{Path.cwd()}/log.csv" {{', *lines, "}\n"])))
        config.chmod(0o600)
        subprocess.run([LOGROTATE, "--force", "--state", "status", config], check=True)

    def run_score():
        status = 0 if Path("log.csv").exists() else 2
        result = cli("score log.csv --state seen.json -q", status)
        assert "lost" not in result.err
        return result.column("id")

    Path.cwd().chmod(0o700)
    written_ids = [write_rows()]
    for rotation_count, is_idle in ((0, False), (1, False), (3, True), (1, True), (2, False)):
        for _ in range(rotation_count):
            written_ids.append(write_rows())
            run_logrotate()
        written_ids += [] if is_idle else [write_rows()]
        assert run_score() == written_ids
        written_ids = []
    assert run_score() == []
