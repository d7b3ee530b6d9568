"""The library agrees with the commands, and leaves the process as it found it."""

import copy
import io
import pickle
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from threadpoolctl import threadpool_info, threadpool_limits

import anomcli
from tests.support import ROOT, SAMPLES, generate_correlated_rows, write_csv, write_file

FORMS = {
    "text": str,
    "path": Path,
    "list": lambda path: [path],
    "polars": pl.read_csv,
    "lazy": pl.scan_csv,
    "pandas": lambda path: pd.read_csv(path, parse_dates=["time"]),
    "pandas with a time index": lambda path: pd.read_csv(path, parse_dates=[0], index_col=0),
}
SCORE_COLUMNS = ["row", "log_density", "flagged", "reason", "severity"]


@pytest.mark.parametrize("form", FORMS)
def test_it_agrees_with_the_commands(cli, form):
    monday, tuesday, wednesday = (SAMPLES / f"{day}day.csv" for day in ("mon", "tues", "wednes"))
    cli(f"fit {monday} --by host --smooth 3")
    cli(f"tune {tuesday}")
    expected = pl.read_csv(
        io.StringIO(cli(f"score {wednesday} --all").out), infer_schema_length=None
    )

    given = FORMS[form]
    model = anomcli.fit(given(monday), by=["host"], smooth=3).tune(given(tuesday))
    scores = model.score(given(wednesday))
    assert scores.columns == expected.columns
    columns = [*SCORE_COLUMNS, "host", "latency_ms"]
    assert_frame_equal(scores[columns], expected[columns].cast({"flagged": pl.Boolean}))
    model.save("again.json")
    assert anomcli.load("again.json").log_epsilon == pytest.approx(
        anomcli.load("model.json").log_epsilon
    )


def test_arrays_and_their_labels(cli):
    x, new = generate_correlated_rows(300, 3), generate_correlated_rows(100, 3, seed=1)
    new[:5] += 9
    labels = np.arange(100) < 5
    np.savez("data.npz", X=x, Xval=new, yval=labels)
    cli("fit data.npz")
    fitted = anomcli.fit(x)
    tuned = fitted.tune(new, labels)
    assert tuned.log_epsilon == cli("tune --format json").json["log_epsilon"] != fitted.log_epsilon
    assert tuned.score(new)["flagged"].to_list() == labels.tolist()
    assert fitted.tune(new, labels.astype(int).tolist()).log_epsilon == tuned.log_epsilon
    np.testing.assert_allclose(tuned.sigma, np.cov(x.T, bias=True))


def test_the_input_is_left_as_it_was():
    x = np.asfortranarray(generate_correlated_rows(50, 2))
    x[3, 0] = -200
    before = x.copy()
    anomcli.fit(x, na=-200).score(x)
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: anomcli.fit("nowhere.csv"),
        lambda model: anomcli.fit([]),
        lambda model: anomcli.fit(object()),
        lambda model: anomcli.fit(np.zeros((4, 2, 2))),
        lambda model: anomcli.fit(generate_correlated_rows(9, 2), components=0),
        lambda model: anomcli.fit(generate_correlated_rows(9, 2), encoding="klingon"),
        lambda model: anomcli.load(write_file("a.json", "{}")),
        lambda model: model.score(generate_correlated_rows(5, 3)),
        lambda model: model.score(write_csv("a.csv", [[1, 2]] * 5 + [[1, "oops"]])),
        lambda model: model.score(generate_correlated_rows(5, 2), top=0, all=False),
        lambda model: model.tune(generate_correlated_rows(5, 2), [0, 1]),
        lambda model: model.tune(),
        lambda model: model.save(write_file("precious.txt", "mine")),
        lambda model: model.save("no/such/folder.json"),
    ],
)
def test_bad_input_raises_error(call):
    model = anomcli.fit(generate_correlated_rows(50, 2))
    with pytest.raises(anomcli.Error):
        call(model)


def test_a_listener_hears_of_problems_and_the_rest_is_scored():
    messages = []
    scores = anomcli.fit(generate_correlated_rows(50, 2)).score(
        write_csv("a.csv", [[10, 10], [10, 10], [90, "oops"]]),
        listener=anomcli.Listener(problem=messages.append),
    )
    assert scores["flagged"].to_list() == [False, False, True]
    assert "line 4" in messages[0]


def test_blas_is_pinned_only_while_it_works(monkeypatch):
    def count_threads():
        return {item["num_threads"] for item in threadpool_info() if item["user_api"] == "blas"}

    monkeypatch.delenv("OPENBLAS_NUM_THREADS")
    during = []
    with threadpool_limits(2):
        listener = anomcli.Listener(lambda *_: during.append(count_threads()))
        anomcli.fit(generate_correlated_rows(50, 2), listener=listener)
        assert (during[0], count_threads()) == ({1}, {2})


def test_it_prints_nothing_and_changes_nothing_process_wide():
    pl.DataFrame(generate_correlated_rows(50, 2)).write_parquet("a.parquet")
    script = f"""
import csv, gc, logging, os, signal, sys, warnings
import anomcli
assert not {{"numpy", "polars", "click"}} & set(sys.modules)
import numpy, polars, scipy.io, scipy.special
def settings():
    return (csv.field_size_limit(), list(warnings.filters), dict(os.environ), numpy.geterr(),
            gc.get_threshold(), signal.getsignal(signal.SIGINT), logging.root.handlers[:])
before = settings()
for path in ["a.parquet", "{SAMPLES}/monday.csv", "{SAMPLES}/data.mat"]:
    anomcli.fit(path, robust=True).score(path)
assert settings() == before and callable(anomcli.fit)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_the_examples_of_its_page_run():
    shutil.copytree(SAMPLES, "sample_data")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    names = {}
    exec("".join(examples), names)
    assert names["scores"]["flagged"].any()


def test_dicts_lists_of_frames_and_labels_with_an_index_of_times():
    frame = pd.DataFrame(
        generate_correlated_rows(60, 2), pd.date_range("2026-01-01", periods=60), ["a", "b"]
    )
    model = anomcli.fit(frame)
    for data in (frame.to_dict("list"), frame.to_dict("records"), [frame[:20], frame[20:]]):
        assert anomcli.fit(data).mu == pytest.approx(model.mu)
    labels = frame["a"] > 11
    assert model.tune(frame, labels).epsilon == model.tune(frame, labels.to_numpy()).epsilon


def test_the_package_lists_its_api_and_shadows_no_subpackage():
    assert set(anomcli.__all__) <= set(dir(anomcli))
    assert not {module.name for module in pkgutil.iter_modules(anomcli.__path__)} & {
        *anomcli.__all__
    }


def test_models_compare_by_value():
    x = np.random.default_rng(0).normal(size=(1000, 2))
    model = anomcli.fit(x)
    model.save("model.json")
    assert anomcli.load("model.json") == anomcli.load("model.json") == copy.deepcopy(model)
    assert pickle.loads(pickle.dumps(model)) == model != anomcli.fit(x[1:])


def test_a_listener_without_a_problem_callback_raises():
    model = anomcli.fit(np.random.default_rng(0).normal(size=(100, 2)), names="a,b")
    Path("bad.csv").write_text("a,b\n0,0\n0,oops\n1,1\n")
    with pytest.raises(anomcli.Error, match="line 3"):
        model.score("bad.csv", listener=anomcli.Listener(warning=print))
