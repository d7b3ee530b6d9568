import re

import numpy as np
import pytest

import anomcli
from anomcli.api import get_result
from anomcli.output.describe_tuning import build_sweep_blocks
from anomcli.output.formatting import format_epsilon, format_mean_and_std
from tests.support import read_model_json, write_csv


def generate_labelled_rows(row_count, anomaly_count, shift, column_count=2):
    x = np.random.default_rng(1).normal(size=(row_count, column_count))
    x[:anomaly_count, 0] += shift
    return x, (np.arange(row_count) < anomaly_count).astype(int)


def fit_noise():
    return anomcli.fit(np.random.default_rng(0).normal(size=(500, 2)))


def test_sweep_table_spans_the_trade_off():
    tuning = get_result(fit_noise().tune(*generate_labelled_rows(3000, 300, 3))).fitted.tuning
    table = build_sweep_blocks(tuning)[0]
    (first_precision, first_recall), (last_precision, last_recall) = (
        map(float, table.rows[index][2:4]) for index in (0, -1)
    )
    assert min(first_precision, last_recall) > 0.9 and max(first_recall, last_precision) < 0.2
    assert table.rows[table.highlighted_row][-1] == "< chosen"


def test_sweep_plot_of_equal_steps_has_only_measured_points():
    scores = pytest.importorskip("anomcli.output.plots.scores")
    model = get_result(fit_noise().tune(*generate_labelled_rows(200, 20, 6), steps=1000)).fitted
    lines = scores.draw_sweep(model, model.tuning).panels[0].axes[0].lines
    assert [line.get_linestyle() for line in lines[:3]] == ["None"] * 3


def test_repeat_command_reproduces_the_searched_model(fit, cli):
    x, labels = generate_labelled_rows(100, 4, 8, column_count=3)
    options = "--ignore c --only-high a --tolerance b=0.5 --tolerance b=10% --na=-99"
    fit(x[4:].tolist(), options, "a,b,c")
    write_csv("v.csv", np.c_[x, labels].tolist(), "a,b,c,label")
    output = " ".join(cli("tune v.csv --search").out.split())
    arguments = re.search("`anomcli fit DATA (.*)`, then run tune again", output)[1]
    cli(f"fit train.csv {arguments} -o copy.json")
    for key in ("schema", "recipe", "mu"):
        assert read_model_json("copy.json")[key] == read_model_json()[key]
    assert "--na -99" in arguments


@pytest.mark.parametrize(
    ("log_epsilon", "expected"),
    [(np.log(4.413211e-3), "0.004413"), (np.log(8.990853e-5), "8.991e-05"), (1178, "exp(1178.00)")],
)
def test_epsilon_has_four_digits(log_epsilon, expected):
    assert format_epsilon(log_epsilon) == expected


def test_threshold_outside_the_double_range_is_only_a_logarithm(fit):
    description = fit((np.random.default_rng(0).normal(size=(30, 4)) * 1e-90).tolist())[
        "description"
    ]
    assert "when ln p(x) < ln ε = 8" in description


@pytest.mark.parametrize(
    ("mean", "std", "expected"),
    [
        (14.11222, 1.35374, ["14.11", "1.35"]),
        (-0.00001, 0.99996, ["0.00", "1.00"]),
        (1.9979e12, 99658203747, ["1.9979e+12", "9.97e+10"]),
        (3.21e-7, 1.5e-7, ["3.21e-07", "1.50e-07"]),
    ],
)
def test_mean_and_std_share_a_notation(mean, std, expected):
    assert format_mean_and_std(mean, std) == expected


def test_fit_table_scales_byte_sizes(cli):
    write_csv("t.csv", [[7_500_000_000], [8_500_000_000]] * 2, "memory_bytes")
    assert re.search(r"8\.000 GB +0\.500 GB", cli("fit t.csv").out)
