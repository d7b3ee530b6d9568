import numpy as np
import pytest

import anomcli
from anomcli.api import get_result
from tests.support import write_csv

CONTEXT_OPTIONS = "--given load --categorical country"


@pytest.fixture(autouse=True)
def labelled_table(scratch_directory):
    """Rows 1-5 are too hot for their load, and rows 6-10 have a rare country."""
    rng = np.random.default_rng(0)
    load, indices = rng.uniform(0, 50, 400), np.arange(400)
    temperature = 2 * load + rng.uniform(-1, 1, 400) + 9 * (indices < 5)
    countries = np.where((indices >= 5) & (indices < 10), "xx", rng.choice(["de", "fr"], 400))
    columns = load, temperature, countries, (indices < 10).astype(int)
    rows = zip(*(column.tolist() for column in columns), strict=True)
    write_csv("t.csv", [list(row) for row in rows], "load,temperature,country,label")


def test_summaries_describe_the_options(cli):
    document = cli(f"fit t.csv {CONTEXT_OPTIONS} --rank --format json").json
    assert "the normal scores of 1 feature, given load" in document["description"]
    assert "Rare values of country count too" in document["description"]
    assert (document["given"], document["categorical"]) == (["load"], ["country"])
    repeated = cli(f"fit t.csv {document['fit_options']} --format json").json
    assert repeated == document
    report = cli("report").out
    assert "load (given)" in report and "Categories in training" in report


def test_tune_uses_categories_and_conditions(cli, error):
    cli(f"fit t.csv {CONTEXT_OPTIONS}")
    result = cli("tune --format json")
    assert result.json["f1"] == 1 and "not refitted" in " ".join(result.err.split())
    assert "--categorical" in error("tune --search")


def test_tune_cross_fits_normal_scores(cli):
    cli("fit t.csv --rank --covariance full")
    assert cli("tune --format json").json["true_positives"] >= 1


@pytest.mark.parametrize(
    ("options", "has_boundary", "has_density"),
    [
        ({"rank": True}, True, False),
        ({"categorical": "country"}, False, True),
        ({"given": "load"}, False, False),
    ],
)
def test_plots_draw_only_curves_that_apply(options, has_boundary, has_density):
    scatter = pytest.importorskip("anomcli.output.plots.scatter")
    distributions = pytest.importorskip("anomcli.output.plots.distributions")
    model = get_result(anomcli.fit("t.csv", **options)).fitted
    labels = [
        line.get_label()
        for draw_plot in (scatter.draw_scatter, distributions.draw_distributions)
        for line in draw_plot(model, None).panels[0].axes[0].lines
    ]
    assert ("p(x) = ε" in labels, "fitted density" in labels) == (has_boundary, has_density)
