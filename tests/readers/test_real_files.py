"""Third-party exports whose correct interpretation is known."""

import pytest

from tests.readers.writers import requires_matio
from tests.support import write_file


@pytest.fixture
def fit_file(cli, data):
    return lambda name, options="": cli(f"fit {data}/{name} {options} --format json").json


@pytest.mark.parametrize(
    ("name", "options", "row_count", "feature_count"),
    [
        ("matlab/octave-text.mat", "", 3, 2),
        pytest.param("matlab/tables-v7.mat:table_numeric", "", 3, 2, marks=requires_matio),
        ("exports/air-quality.csv", "", 9357, 13),
        ("exports/perfmon.csv", "", 1000, 4),
        ("exports/nvidia-smi.csv", "", 1000, 4),
        ("exports/dstat.csv", "", 148, None),
        ("exports/vmstat.txt", "", None, 17),
        ("exports/cmapss-engines.txt", "--ignore x1,x2", 1000, 24),
        ("exports/ai4i.csv", "--label Machine_failure --ignore TWF,HDF,PWF,OSF,RNF", None, 5),
        ("exports/vm-bono.csv", "", None, 6),
        ("servers/machine-1-6.npz", "", None, 38),
    ],
)
def test_row_and_feature_counts(cli, data, fit_file, name, options, row_count, feature_count):
    assert feature_count in (None, len(fit_file(name, options)["features"]))
    assert row_count in (None, len(cli(f"score {data}/{name} --all").rows))


@requires_matio
def test_matlab_v73_with_labels(cli, fit_file):
    assert len(fit_file("matlab/smtp-v73.mat")["features"]) == 3
    report = cli("report --format json").json["data"]
    assert report["rows"] == 95_156 and report["labels"]["true_positives"] > 0


def test_tune_defaults_to_the_x_and_y_variables(cli, fit_file):
    fit_file("matlab/cardio.mat")
    assert cli("tune --format json").json["f1"] > 0.5


def test_octave_values(fit_file):
    assert fit_file("matlab/octave-text.mat")["mu"] == [3, 4]


@requires_matio
def test_matlab_table_column_names(fit_file):
    assert "x1" not in fit_file("matlab/tables-v7.mat:table_numeric")["features"]


@pytest.mark.parametrize("na_value", ["-200", "-200,0"])
def test_numeric_na_value(fit_file, na_value):
    model = fit_file("exports/air-quality.csv", f"--na {na_value}")
    feature_index = model["features"].index("T")
    assert model["mu"][feature_index] == pytest.approx(18.318, abs=0.1)
    assert model["std"][feature_index] == pytest.approx(8.83, abs=0.05)


@pytest.mark.parametrize(
    ("name", "column", "role"),
    [
        ("r-write-csv.csv", "x1", "index"),
        ("pandas-index.csv", "x1", "index"),
        ("ai4i.csv", "UDI", "index"),
        ("card-fraud.csv", "Class", "label"),
        ("skab-valve.csv", "anomaly", "label"),
    ],
)
def test_inferred_role(fit_file, name, column, role):
    assert {c["name"]: c["role"] for c in fit_file(f"exports/{name}")["columns"]}[column] == role


def test_a_long_table_has_a_baseline_for_each_series(fit_file):
    model = fit_file("exports/grafana-long.csv", "--by Series")
    assert model["groups"] > 1 and len(model["features"]) == 1


def test_two_tables_in_one_file(cli, error, data):
    path = data / "exports" / "sadf-two-tables.txt"
    assert "line 6: another table" in error(f"fit {path}")
    first_table = write_file("first.txt", "".join(path.read_text().splitlines(keepends=True)[:5]))
    model = cli(f"fit {first_table} --format json").json
    assert (model["rows"], model["columns"][0]["name"]) == (4, "hostname")


def test_text_blocks_are_rejected(error, data):
    assert "not a table" in error(f"fit {data}/exports/iostat-blocks.txt")
