"""The query of a model with --rank, --categorical or --given matches `score` on real databases."""

import numpy as np
import polars as pl
import pytest

import anomcli
from anomcli.api import get_result
from tests.output.test_sql import assert_matches_score, query  # noqa: F401

pytestmark = pytest.mark.parametrize("query", ["sqlite", "duckdb", "postgres"], indirect=True)

KIND = "kind'); --"
KINDS = ["tcp", "TCP", "o'Brien\\", "'); DROP TABLE metrics; -- %s\n{0}", "Éa", "7", "東京", "tcp"]


def make_frame(row_count, seed=0):
    """Return rows whose responses depend on load, speed and mode. `seed` widens the ranges."""
    rng = np.random.default_rng(seed)
    load, speed = rng.uniform(-3 - seed, 3 + seed, (2, row_count))
    noise = rng.normal(0, 0.1 + seed / 5, (2, row_count))
    modes, hosts = rng.integers(3, size=(2, row_count))
    columns = {
        "load": load,
        "speed": speed,
        "heat": 3 * np.sin(1.5 * load) + load * speed + modes + hosts + noise[0],
        "errors": np.maximum(noise[1], 0),
        "mode": pl.Series(["idle", "it's on", "7"])[modes],
        "host": pl.Series(["a", "b", "c"])[hosts],
        KIND: pl.Series(KINDS)[rng.integers(len(KINDS), size=row_count)],
    }
    return pl.DataFrame(columns)


@pytest.mark.parametrize(
    "options",
    [
        {"rank": True},
        {"rank": True, "covariance": "full", "by": "host", "categorical": [KIND, "mode"]},
        {"given": ["load", "speed", "mode"], "by": "host", "transform": True, "components": 2},
        {"given": ["mode"], "categorical": [KIND], "components": "kernel"},
        {"given": ["load", "speed"], "categorical": [KIND], "rank": True, "by": "host"},
    ],
    ids=str,
)
def test_query_matches_score_within_and_beyond_the_training_range(query, options):  # noqa: F811
    outliers = make_frame(4).with_columns(heat=pl.Series([-1e6, -50.0, 50.0, 1e14]))
    frame = pl.concat([make_frame(15), make_frame(25, seed=1), outliers])
    assert_matches_score(query, anomcli.fit(make_frame(300), **options), frame)


@pytest.mark.parametrize("options", [{"rank": True}, {"given": ["load"]}], ids=str)
def test_extreme_values(query, options):  # noqa: F811
    train = make_frame(300).select("load", heat=pl.col("load").abs() + pl.col("errors"))
    values = [0.0, 5e-324, -1e-200, 2.0, 2.05, -1e40, 1e149, -1.7e308]
    frame = pl.DataFrame([(a, b) for a in values for b in values], train.columns, orient="row")
    model = anomcli.fit(train, **options)
    if context := get_result(model).fitted.context:
        assert any(term.knots for term in context.regression.terms)
    assert_matches_score(query, model, frame)


def test_categories_are_matched_as_score_matches_them(query, request):  # noqa: F811
    kinds = [*KINDS, "Tcp", "\u00a0tcp\t\x1f", "7.00", "7,0", "7.", "70", "ñew", "NA", "-200"]
    kinds += ["", " ", None, "E\u0301a", "大阪"]
    model = anomcli.fit(make_frame(300), categorical=[KIND], na=["-200"])
    frame = make_frame(len(kinds)).with_columns(pl.Series(KIND, kinds))
    expected = model.score(frame)["log_density"].to_numpy().copy()
    if request.node.callspec.params["query"] == "sqlite":
        expected[-2:] = np.nan
    np.testing.assert_allclose(query(model, frame)[:, 1], expected, atol=1e-8)


def test_row_with_a_missing_or_unseen_condition_is_not_scored(query):  # noqa: F811
    model = anomcli.fit(make_frame(300), given=["load", "mode"])
    frame = make_frame(6).with_columns(
        load=pl.Series([1.0, None, np.inf, 1.0, 1.0, 1.0]),
        mode=pl.Series([" 7.0", "idle", "idle", "new", "", None]),
    )
    rows = query(model, frame)
    assert rows[0, 1] == pytest.approx(model.score(frame[:1])["log_density"][0], abs=1e-8)
    assert np.isnan(rows[1:, 1:]).all()
