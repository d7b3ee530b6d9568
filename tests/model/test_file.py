import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anomcli.frozen import replace
from anomcli.model.file import load_model, save_model
from tests.corruption import corrupt_document, with_value
from tests.support import (
    ROOT,
    SAMPLES,
    generate_correlated_rows,
    read_model_json,
    write_csv,
    write_file,
)

FIXTURES = ROOT / "tests" / "fixtures"


def contains_document(later, earlier):
    """Whether a document has all that another has."""
    if isinstance(earlier, dict):
        return all(contains_document(later[key], value) for key, value in earlier.items())
    if isinstance(earlier, list):
        return len(later) == len(earlier) and all(map(contains_document, later, earlier))
    return later == earlier


def test_the_documented_keys(square):
    model = read_model_json()
    assert (model["format"], model["version"]) == ("anomcli-model", 3)
    assert (model["features"], model["mu"]) == (["c1", "c2"], [0, 0])
    assert model["sigma"] == [[1, 0], [0, 1]]
    assert np.log(model["epsilon"]) == pytest.approx(model["log_epsilon"])


@pytest.mark.parametrize("name", ["model-1-plain", "model-1-grouped"])
def test_version_1_opens_whole(cli, name):
    path = FIXTURES / f"{name}.json"
    save_model(load_model(path), Path("again.json"))
    before, after = read_model_json(path), read_model_json("again.json")
    assert contains_document(after | after["views"][0] | {"version": 1}, before)
    result = cli(f"score {FIXTURES}/rows.csv -m {path} --all")
    assert cli(f"score {FIXTURES}/rows.csv -m again.json --all") == result
    expected = json.loads((FIXTURES / "scores.json").read_text())[name]
    np.testing.assert_allclose(result.scores, expected["log_density"], rtol=1e-9)
    assert result.flags == expected["flagged"]


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("version", 99, "version 99"),
        ("format", "other", "anomcli-model"),
        ("sigma", [[1, 0]], "sigma has the wrong shape"),
        ("sigma", [[1, 2], [2, 1]], "not positive definite"),
        ("mu", [0, float("nan")], "finite"),
        ("mu", [0, 1e308], "too large"),
        ("epsilon", 0.5, "disagree"),
        ("epsilom", 0.5, "unknown field `epsilom`"),
        ("habits", {"keys": [[]], "checksum": 1, "arrays": {}}, "damaged"),
    ],
)
def test_a_faulty_model_gets_one_line(square, error, key, value, words):
    write_file("model.json", with_value(read_model_json(), [key], value))
    (line,) = error("score train.csv").splitlines()
    assert words in line


def test_a_large_model_keeps_every_digit(fit):
    fit(generate_correlated_rows(200, 60))
    model = load_model(Path("model.json"))
    thirds = replace(model, covariance=model.covariance / 3e9)
    save_model(thirds, Path("again.json"))
    assert (load_model(Path("again.json")).covariance == thirds.covariance).all()


def test_a_truncated_model(square, error, cli):
    write_file("model.json", Path("model.json").read_text()[:400])
    assert "cut off" in error("score train.csv")
    cli("fit train.csv")


def test_epsilon_may_be_set_by_hand(square, score, cli):
    write_file("model.json", json.dumps(read_model_json() | {"epsilon": 0.1, "log_epsilon": None}))
    assert score([[0, 0], [1, 1]]).flags == [0, 1]
    assert "by hand" in cli("report --format json").json["model"]["description"]


@given(draws=st.data())
def test_any_damage_gives_a_result_or_a_message(cli, draws):
    model = read_model_json(FIXTURES / "model-1-grouped.json")
    write_file("model.json", draws.draw(corrupt_document(model)))
    for command in ("score", "report"):
        assert cli(f"{command} {SAMPLES}/new.csv", status=None).status in (0, 2)


def test_a_huge_variance_under_a_transform_does_not_overflow(cli):
    model = read_model_json(FIXTURES / "model-1-grouped.json")
    write_file(
        "model.json", with_value(model, ["groups", 0, "mixture", "covariances", 0, 1, 1], 1e308)
    )
    assert "Warning" not in cli(f"report {SAMPLES}/new.csv").err


def test_a_key_with_a_default_may_be_missing(square, score):
    model = read_model_json()
    del model["habits"], model["recipe"]["smooth"], model["schema"]["timezone"]
    write_file("model.json", json.dumps(model))
    assert score([[0, 0], [9, 0]]).flags == [0, 1]


def test_a_training_file_whose_name_is_any_bytes(cli):
    cli(f"fit {write_csv('caf' + chr(0xDCE9) + '.csv', generate_correlated_rows(50, 2))} -q")
    assert cli("report --format json").json["data"]["rows"] == 50


@pytest.mark.parametrize("kind", ["adaptive", "smooth", "search", "pivot"])
def test_version_2_opens_whole(cli, kind):
    path = FIXTURES / f"model-2-{kind}.json"
    save_model(load_model(path), Path("again.json"))
    before, after = read_model_json(path), read_model_json("again.json")
    del before["adaptation"]  # Version 3 takes its settings from `recipe` and `training`.
    for key in ("memory", "habits"):  # Version 3 compresses the arrays, so compare checksums.
        if before[key]:
            before[key]["arrays"] = {name: {} for name in before[key]["arrays"]}
    assert contains_document(after | {"version": 2}, before)
    command = f"score {FIXTURES}/log-2.csv --all -m"
    assert cli(f"{command} again.json") == cli(f"{command} {path}")


@pytest.mark.parametrize("kind", ["smooth", "search", "pivot"])
def test_fixed_model_of_version_2_keeps_its_scores(cli, kind):
    path = FIXTURES / f"model-2-{kind}.json"
    result = cli(f"score {FIXTURES}/log-2.csv -m {path} --all")
    expected = json.loads((FIXTURES / "scores-2.json").read_text())[path.stem]
    np.testing.assert_allclose(result.column("severity", float), expected["severity"], rtol=1e-5)
    assert result.flags == expected["flagged"]


def test_adaptive_model_of_version_2_still_flags_the_outage(cli):
    """Rows 37 to 43 are the outage. Rows 131 and 133 are a fault close to the threshold."""
    result = cli(f"score {FIXTURES}/log-2.csv -m {FIXTURES}/model-2-adaptive.json")
    assert set(result.numbers) - {131, 133} == {37, 39, 41, 43}


def test_a_state_of_version_2_carries_on(cli):
    write_file("log.csv", (FIXTURES / "log-2.csv").read_text())
    write_file(
        "seen.json", (FIXTURES / "state-2.json").read_text().replace("/var/log", str(Path.cwd()))
    )
    line = f"score log.csv -m {FIXTURES}/model-2-adaptive.json --alerts"
    resumed, replayed = (
        [(row["id"], row["event"], row["row"]) for row in cli(line + state).rows]
        for state in (" --state seen.json", "")
    )
    assert resumed == replayed[1:] and resumed[0][:2] == (replayed[0][0], "resolved")
