"""Run the manual's `console` examples on the sample data, and write their output and plot in."""

import os
import pty
import re
import shutil
import subprocess
import sys
import tempfile
import termios
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "docs" / "tutorial.md"]
_PLOT_COMMAND = (
    "anomcli fit sample_data/data.mat -q --names 'Latency (ms),Throughput (mb/s)'"
    " && anomcli tune -q && anomcli report sample_data/data.mat:Xval -q --plots ."
)


def run_in_terminal(command: str, directory: Path) -> str:
    """What a command shows on a plain terminal of 80 columns."""
    parent_fd, child_fd = pty.openpty()
    termios.tcsetwinsize(child_fd, (24, 80))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
    environment = {"PATH": path, "TERM": "dumb", "PYTHONUTF8": "1"}
    shown = b""
    with subprocess.Popen(
        command, shell=True, cwd=directory, env=environment, stdout=child_fd, stderr=child_fd
    ) as run:
        os.close(child_fd)
        with suppress(OSError):
            while chunk := os.read(parent_fd, 1 << 16):
                shown += chunk
    os.close(parent_fd)
    if run.returncode:
        raise RuntimeError(f"{command} failed: {shown.decode()}")
    text = "\n".join(line.rstrip() for line in shown.decode().splitlines()).strip("\n")
    return re.sub(r"\n{3,}", "\n\n", text) + "\n" * bool(text)


def refresh_page(page: str, directory: Path) -> str:
    """The page with each example's present output."""
    shutil.copytree(ROOT / "sample_data", directory / "sample_data", dirs_exist_ok=True)

    def rerun_block(block: re.Match[str]) -> str:
        commands = re.findall(r"^\$ (.*)", block[0], re.MULTILINE)
        return (
            "```console\n"
            + "".join(f"$ {c}\n{run_in_terminal(c, directory)}" for c in commands)
            + "```"
        )

    return re.sub(r"```console\n.*?```", rerun_block, page, flags=re.DOTALL)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for page in PAGES:
            page.write_text(refresh_page(page.read_text(), Path(scratch, page.stem)))
        run_in_terminal(_PLOT_COMMAND, Path(scratch, "README"))
        shutil.copy(Path(scratch, "README", "scatter.png"), ROOT / "docs")
