"""Label rules, hints for text and zero-inflated columns, and the numbers in reasons."""

import numpy as np
import polars as pl
import pytest

import anomcli
from anomcli.errors import Error
from anomcli.model.reasons import _format_pairs
from anomcli.readers.columns.categories import parse_labels
from anomcli.readers.columns.label_rules import LabelRule, split_label_option


def write_table(name="class", normal="good", anomalies=("dos_a", "probe")):
    """Write 400 rows to data.csv, of which the first 40 are anomalies."""
    x = np.random.default_rng(0).normal(size=(400, 2))
    x[:40, 0] += 10
    labels = [*np.resize(anomalies, 40).tolist(), *[normal] * 360]
    frame = pl.DataFrame({"a": x[:, 0], "b": x[:, 1], name: labels})
    frame.write_csv("data.csv")
    return frame


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y=1", ("y=1", None)),
        ("y=1!=a, b", ("y=1", LabelRule(("a", "b"), True))),
        ("y=a=b", ("y", LabelRule(("a=b",)))),
    ],
)
def test_column_name_takes_precedence_over_rule(text, expected):
    assert split_label_option(text, ["y", "y=1"]) == expected


@pytest.mark.parametrize("text", ["y=", "=a", "y!=a,"])
def test_empty_part_of_rule_is_an_error(text):
    with pytest.raises(Error, match="empty column name or value"):
        split_label_option(text, ["y"])


def test_only_null_tokens_that_the_rule_names_are_labelled():
    cells = pl.Series(["None", "dos", "", None, "n/a", "-1.0"])
    labels, _ = parse_labels(cells, 0, rule=LabelRule(("none",), True), na=["-1"])
    assert labels.tolist() == [0, 1, -1, -1, -1, -1]


@pytest.mark.parametrize("rule", ["class=DOS*,probe", "class!=good"])
def test_tune_and_report_use_the_saved_rule(cli, rule):
    write_table()
    assert "matches" not in cli(f"fit data.csv --label {rule}").err
    assert anomcli.load("model.json").score("data.csv")["flagged"][:40].all()
    cli("tune")
    saved = cli("report data.csv --format json").out
    assert saved == cli("report data.csv --format json --label class!=good").out
    assert saved != cli("report data.csv --format json --label class=probe").out


def test_python_tune_takes_a_rule():
    frame = write_table()
    model = anomcli.fit(frame[40:].drop("class")).tune(frame, label="class!=good")
    assert model.score(frame)["flagged"].sum() == 40


def test_tune_applies_a_rule_to_a_label_file(cli):
    frame = write_table()
    frame.drop("class").write_csv("x.csv")
    frame.select("class").write_csv("y.csv")
    cli("fit data.csv --label class!=good")
    cli("tune --xval x.csv --yval y.csv --label class=dos_a,probe")
    assert anomcli.load("model.json").score(frame)["flagged"].sum() == 40


def test_value_that_matches_no_row_warns(cli):
    write_table()
    assert "no label matches prbe." in cli("fit data.csv --label class=dos*,prbe").err
    assert "no label matches x." in cli("report data.csv --label class=x").err


@pytest.mark.parametrize("na", ["-1", "pending"])
@pytest.mark.parametrize("command", ["report", "tune"])
def test_na_applies_to_labels(cli, na, command):
    write_table("label", "0", ("1", na))
    cli(f"fit data.csv --na {na}")
    assert anomcli.load("model.json").features == ["a", "b"]
    cli(f"{command} data.csv")


@pytest.mark.parametrize(
    ("name", "normal", "anomaly", "option"),
    [
        ("class", "grade_a", "grade_b", "--label class=VALUE"),
        ("class", "normal", "attack", "--label 'class!=normal'"),
        ("status", "normal", "anomaly", "--label status."),
    ],
)
def test_hint_names_the_label(cli, name, normal, anomaly, option):
    write_table(name, normal, (anomaly,))
    message = cli("fit data.csv").err
    assert option in message
    assert "--by status" not in message


def test_hints_for_rank_and_categorical_can_be_followed(cli):
    rng = np.random.default_rng(0)
    amounts = rng.exponential(size=400) * (rng.random(400) < 0.3)
    amounts[0] = 1e9
    pl.DataFrame({"a": amounts, "country": rng.choice(["de", "fr"], 400)}).write_csv("data.csv")
    message = cli("fit data.csv").err
    assert "Try --rank." in message
    assert "Try --categorical auto" in message
    assert "Hint" not in cli("fit data.csv --rank --categorical auto").err
    message = cli("fit data.csv --smooth 5").err
    assert "--rank" not in message
    assert "--categorical" not in message


@pytest.mark.parametrize("options", [{"rank": True}, {"given": "load"}])
def test_note_on_constant_column_is_true(options):
    x = np.random.default_rng(0).normal(size=(400, 2))
    model = anomcli.fit(pl.DataFrame({"load": x[:, 0], "a": x[:, 1], "c": 5.0}), **options)
    assert any("any change is flagged: c" in note for note in model.notes)
    assert model.score(pl.DataFrame({"load": [0.0], "a": [0.0], "c": [5.1]}))["flagged"][0]


def test_expected_value_is_not_negative_for_a_positive_column():
    rng = np.random.default_rng(0)
    discount = rng.uniform(0, 10, 400)
    amount = 110 - 10 * discount + rng.uniform(-5, 5, 400)
    model = anomcli.fit(pl.DataFrame({"discount": discount, "amount": amount}))
    reason = model.score(pl.DataFrame({"discount": [15.0], "amount": [100.0]}))["reason"][0]
    assert "amount=100 (expected 0)" in reason


def test_large_numbers_have_few_digits():
    cases = {
        (16123456789, 7973988088): ("16.12e9", "7.97e9"),
        (-5.0123e12, 2345678): ("-5.01e12", "2.35e6"),
        (8000000123, 8000000001): ("8000000123", "8000000001"),
        (999999, 123456): ("999999", "123456"),
        (np.inf, 1e9): ("inf", "1e9"),
    }
    values, expected = _format_pairs(*np.array(list(cases), float).T)
    assert pl.select(value=values, expected=expected).rows() == list(cases.values())


def test_tune_skips_unlabelled_rows(cli, error):
    frame = write_table("label", "0", ("1", "-1"))
    cli("fit data.csv --na -1")
    frame.filter(pl.col("label") != "-1").write_csv("labelled.csv")
    frame.filter(label="-1").write_csv("unlabelled.csv")
    model = anomcli.load("model.json")
    assert model.tune("data.csv").log_epsilon == model.tune("labelled.csv").log_epsilon
    assert "every label in unlabelled.csv is empty" in error("tune unlabelled.csv")
