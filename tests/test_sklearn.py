"""The scikit-learn estimator, and the index of a pandas frame."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import anomcli
from anomcli.sklearn import GaussianDetector
from tests.support import ROOT


def generate_noise(row_count=400):
    return np.random.default_rng(0).normal(size=(row_count, 2))


def test_estimator_passes_the_scikit_learn_checks():
    check_estimator(GaussianDetector(), on_skip=None)


def test_parameters_match_the_options_of_fit():
    parameters = inspect.signature(anomcli.fit).parameters.values()
    expected = {p.name: p.default for p in parameters if p.kind == p.KEYWORD_ONLY}
    del expected["pivot"], expected["listener"]
    expected["power_transform"] = expected.pop("transform")
    assert GaussianDetector().get_params() == expected | {
        "counters": "none",
        "false_alarm_rate": 0.05,
    }


def test_every_array_column_is_a_feature():
    row_numbers = np.arange(400)
    x = np.column_stack([row_numbers, 1.7e9 + 60 * row_numbers, row_numbers % 2, generate_noise()])
    for data in x, pd.DataFrame(x):
        assert GaussianDetector().fit(data).model_.features == ["x1", "x2", "x3", "x4", "x5"]
    assert GaussianDetector(by="x3", ignore="x1").fit(x).model_.features == ["x2", "x4", "x5"]


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_predict_matches_the_flags_with_groups_and_missing_values(frame_type):
    x = generate_noise() * np.tile([1, 100], 200)[:, None]
    x[0], x[1, 0] = np.nan, np.nan
    frame = frame_type({"host": ["web", "db"] * 200, "a": x[:, 0], "b": x[:, 1]})
    options = {"by": "host", "false_alarm_rate": 0.05}
    expected = anomcli.fit(frame, **options).score(frame)["flagged"].fill_null(False).to_numpy()
    detector = pickle.loads(pickle.dumps(GaussianDetector(**options).fit(frame)))
    assert expected[::2].any() and expected[1::2].any()
    assert np.array_equal(detector.predict(frame) == -1, expected)
    assert np.array_equal(detector.decision_function(frame) < 0, expected)
    assert detector.score_samples(frame)[0] == 0


def test_grid_search_over_a_pipeline_selects_the_full_covariance():
    x = generate_noise() @ [[1, 1], [0, 0.05]]
    y = np.where(np.arange(400) % 40, 1, -1)
    x[y == -1] = [0.5, -0.5]
    pipeline = make_pipeline(StandardScaler(), GaussianDetector()).set_output(transform="pandas")
    grid = {"gaussiandetector__covariance": ["diag", "full"]}
    search = GridSearchCV(pipeline, grid, scoring="roc_auc", cv=2, error_score="raise").fit(x, y)
    assert search.best_index_ == 1 and search.best_score_ > 0.99


def test_invalid_parameter_raises_value_error():
    with pytest.raises(ValueError, match="covariance is `full` or `diag`"):
        GaussianDetector(covariance="tied").fit(generate_noise())


def test_import_is_lazy_and_names_the_missing_extra():
    script = (
        "import sys, anomcli; assert not {'sklearn', 'numpy', 'polars'} & set(sys.modules);"
        "sys.modules['sklearn'] = None; anomcli.sklearn"
    )
    process = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True)
    assert b"pip install '.[sklearn]'" in process.stderr


def test_named_pandas_index_is_not_a_feature():
    frame = pd.DataFrame(generate_noise(), columns=["a", "b"]).rename_axis("sample")
    assert anomcli.fit(frame[frame.a > -1]).features == ["a", "b"]
    frame.index = pd.Index(np.random.default_rng(0).permutation(90_000)[:400], name="customer")
    model = anomcli.fit(frame)
    assert model.features == ["a", "b"]
    scores = model.score(frame)
    assert scores["customer"].to_list() == frame.index.to_list()
    assert anomcli.fit(frame, features="customer,a").features == ["customer", "a"]


@pytest.mark.parametrize(
    "times", [pd.date_range("2026-01-01", periods=400, freq="h"), 1.7e9 + 3600 * np.arange(400)]
)
@pytest.mark.parametrize("hosts", [["web", "db"], [7, 9]])
def test_pandas_index_serves_as_time_and_group(times, hosts):
    index = pd.MultiIndex.from_arrays([times, hosts * 200], names=["when", "host"])
    frame = pd.DataFrame(generate_noise(), index, ["a", "b"])
    actual, expected = (anomcli.fit(f, by="host,weekend") for f in (frame, frame.reset_index()))
    assert actual.features == ["a", "b"]
    assert actual.score(frame).equals(expected.score(frame.reset_index()))
