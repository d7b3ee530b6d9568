from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def log_directory(square, monkeypatch):
    """Isolate the log from other tests' directories, which the search for rotations would visit."""
    Path("app").mkdir()
    Path("model.json").rename("app/model.json")
    monkeypatch.chdir("app")
