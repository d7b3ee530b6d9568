"""`score --weight` and `score --contributions`."""

import math
import re

import numpy as np
import polars as pl
import pytest

import anomcli
from tests.support import SQUARES, append_text, write_csv

HEADER = "a,b,amount"
PAYMENTS = [[0.5, 1, 1e12], [50, 0, 10], [0, 8, 500], [9, 0, 10], [0, 0, 5]]


@pytest.fixture
def payments(fit):
    fit(SQUARES, header="a,b")
    return write_csv("new.csv", PAYMENTS, HEADER)


@pytest.fixture(scope="module")
def training():
    values = np.random.default_rng(0).normal(size=(600, 3))
    values[:, 1] += values[:, 0]
    return pl.DataFrame(values, schema=["a", "b", "c"])


def test_top_ranks_by_expected_loss_then_severity(cli, payments):
    result = cli(f"score {payments} --top 5 --weight amount")
    assert result.numbers == [3, 2, 4, 1, 5]
    assert result.column("expected_loss", float) == pytest.approx([500, 10, 10, 0, 0])


def test_table_keeps_the_ranking_by_expected_loss(cli, payments):
    lines = cli(f"score {payments} --weight amount --contributions --format table").out.splitlines()
    assert [line.split()[0] for line in lines[2:]] == ["3", "2", "4"]
    assert "100%" in lines[2]


def test_ranking_spans_batches(cli, payments, small_blocks):
    amounts = np.random.default_rng(0).permutation(3000)
    write_csv(payments, [[20, 0, int(amount)] for amount in amounts], HEADER)
    assert cli(f"score {payments} --top 3 --weight amount").column("amount", int) == [
        2999,
        2998,
        2997,
    ]


def test_weight_may_be_a_feature_and_probability_is_half_at_epsilon(training):
    model, row = anomcli.fit(training), pl.DataFrame({"a": [0.0], "b": [0.0], "c": [4.0]})
    log_density = model.score(row)["log_density"][0]
    assert model.score(row, weight="c", log_epsilon=log_density)["expected_loss"][0] == 2


@pytest.mark.parametrize("cell", ["-5", "many", "inf"])
def test_invalid_weight_is_an_error(cli, payments, cell):
    append_text(payments, f"0,0,{cell}\n")
    message = cli(f"score {payments} --top 2 --weight amount", 2).err
    assert "row 6, column amount: --weight must be" in message


def test_invalid_weight_does_not_block_a_log(cli, payments):
    append_text(payments, "0,0,-5\n")
    command = f"score {payments} --weight amount --state state.json"
    assert cli(command, 2).numbers == [2, 3, 4]
    append_text(payments, "9,9,7\n")
    assert cli(command).numbers == [7]


def test_empty_weight_ranks_above_normal_rows(cli, payments):
    append_text(payments, "30,0,\n")
    result = cli(f"score {payments} --top 4 --weight amount")
    assert result.numbers == [3, 2, 4, 6]
    assert "empty in 1 row" in result.err


@pytest.mark.parametrize(
    ("name", "expected"), [("cost", "no column named cost"), ("a*", "one column")]
)
def test_weight_must_match_one_column(cli, payments, name, expected):
    assert expected in cli(f"score {payments} --top 2 --weight {name}", 2).err


@pytest.mark.parametrize("option", ["--weight amount", "--contributions"])
@pytest.mark.parametrize(
    "mode", ["--alerts new.csv", "--incidents new.csv", "--sql t --dialect sqlite"]
)
def test_refusal_names_both_options(cli, payments, option, mode):
    message = cli(f"score {option} {mode}", 2).err
    assert option.split()[0] in message
    assert mode.split()[0] in message


def test_independent_contributions_are_fractions_of_squared_z_scores(cli, payments):
    write_csv(
        payments, [[3, 4, 1], [None, 9, 1], [None, None, 1], [0, 0, 1], [1e300, 1, 1]], HEADER
    )
    result = cli(f"score {payments} --all --contributions")
    assert result.column("contribution_a", float) == pytest.approx([0.36, 0, None, 0, 1])
    assert result.column("contribution_b", float) == pytest.approx([0.64, 1, None, 0, 0])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"covariance": "diag", "transform": True},
        {"components": 2},
        {"components": "kernel"},
        {"smooth": 5},
        {"adaptive": True},
        {"only_high": "a", "tolerance": "c=1"},
    ],
    ids=str,
)
def test_contributions_sum_to_one_and_agree_with_reasons(training, options):
    generator = np.random.default_rng(1)
    values = training.to_numpy()[:200] + generator.choice([0, 0, 0, 9, -14], (200, 3))
    values[::7, 2] = np.nan
    model = anomcli.fit(training, **options)
    result = model.score(pl.DataFrame(values, schema=training.columns), top=100, contributions=True)
    assert len(result) == 100
    for row in result.iter_rows(named=True):
        fractions = {name: row[f"contribution_{name}"] for name in "abc"}
        named = re.findall(r"(?:^|; )([abc])\b", row["reason"])
        assert sum(fractions.values()) == pytest.approx(1)
        assert named
        assert named == sorted(fractions, key=fractions.get, reverse=True)[: len(named)]


def test_epsilon_and_log_epsilon_must_agree(training):
    model = anomcli.fit(training)
    with pytest.raises(anomcli.Error, match="disagree"):
        model.score(training, epsilon=1e-300, log_epsilon=0.0)
    assert model.score(training, epsilon=2.0, log_epsilon=math.log(2))["flagged"].all()


def test_tune_refuses_weight_with_windows(training):
    with pytest.raises(anomcli.Error, match=r"--weight.*--windows"):
        anomcli.fit(training).tune(training, windows=training, weight="c")
