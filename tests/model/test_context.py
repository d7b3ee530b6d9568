"""--rank, --categorical and --given, against SciPy and against known effects."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm, rankdata

import anomcli
from anomcli.stats.rank import fit_ranks


def generate_engines(seed, low=0, high=50, effect=lambda setting: 2 * setting, row_count=2_000):
    random = np.random.default_rng(seed)
    setting, mode = random.uniform(low, high, row_count), random.choice(["a", "b"], row_count)
    noise = random.normal(size=(2, row_count))
    temp, pressure = 20 + effect(setting) + 9 * (mode == "b") + noise[0], 5 + setting / 2 + noise[1]
    return pl.DataFrame({"setting": setting, "mode": mode, "temp": temp, "pressure": pressure})


def generate_orders(seed, row_count=3_000):
    random = np.random.default_rng(seed)
    countries = random.choice(["US", "DE", "NA"], row_count, p=[0.7, 0.2, 0.1])
    columns = {"order": [f"o{i}" for i in range(row_count)], "country": countries}
    return pl.DataFrame(columns | {"amount": random.normal(50, 5, row_count)})


def reload_model(model, tmp_path):
    model.save(tmp_path / "model.json")
    return anomcli.load(tmp_path / "model.json")


def test_normal_scores_match_scipy_and_keep_far_values_in_order():
    random = np.random.default_rng(0)
    x = np.c_[
        random.lognormal(size=2_000), random.exponential(size=2_000) * (np.arange(2_000) < 99)
    ]
    transform = fit_ranks(x)
    expected = norm.ppf((rankdata(x, axis=0) - 0.5) / len(x))
    assert np.abs(transform.transform_rows(x) - expected).max() < 0.05
    far = np.array([[-5.0, -1], [100, 100], [1e4, 1e4], [1e9, 1e9]])
    scores = transform.transform_rows(far)
    assert (np.diff(scores, axis=0) > 1).all()
    assert transform.invert_values(scores) == pytest.approx(far)


def test_a_rank_model_has_unit_variances_despite_ties(tmp_path):
    random = np.random.default_rng(0)
    x = np.c_[random.normal(size=3_000), random.random(3_000) < 0.02, np.zeros(3_000)]
    model = reload_model(anomcli.fit(x, rank=True, features="*"), tmp_path)
    records = model.score(np.array([[0, 0, 0], [0, 1, 0], [12, 0, 0], [0, 0, 1], [np.nan, 0, 0]]))
    assert records["flagged"].to_list() == [False, False, True, True, False]
    assert records["log_density"][0] == pytest.approx(3 * norm.logpdf(0), abs=0.01)


def test_categories_add_their_log_frequencies(tmp_path):
    train = generate_orders(0)
    model = reload_model(anomcli.fit(train, categorical="auto"), tmp_path)
    rows = pl.DataFrame({"country": ["US", "NA", "XX", None], "amount": [50.0, 50, 58, 50]})
    records, plain = model.score(rows, contributions=True), anomcli.fit(train).score(rows)
    counts = np.array([(train["country"] == name).sum() for name in ("US", "NA", "XX")])
    differences = (records["log_density"] - plain["log_density"]).to_numpy()
    assert differences[:3] == pytest.approx(np.log((counts + 0.5) / (3_000 + 2)))
    assert records["flagged"].to_list() == [False, False, True, False]
    assert records["reason"][2] == "country=XX (in 0 of 3,000 training rows)"
    assert records["contribution_country"][2] > 0.8
    assert model.score(rows, alerts=True)["reason"].to_list() == [records["reason"][2]]


@pytest.mark.parametrize(
    "options",
    [
        {"given": "setting,mode"},
        {"given": "setting", "by": "mode"},
        {"given": "setting,mode", "rank": True},
        {"given": "setting,mode", "robust": True, "transform": True},
    ],
)
def test_given_extrapolates_to_another_operating_range(tmp_path, options):
    model = reload_model(anomcli.fit(generate_engines(0), **options), tmp_path)
    healthy = generate_engines(1, 80, 100)
    assert model.score(healthy)["flagged"].mean() < 0.01
    records = model.score(healthy.with_columns(pl.col("temp") + 8))
    assert records["flagged"].mean() > 0.97
    assert records["reason"].drop_nulls().str.starts_with("temp=").all()


def test_given_follows_a_curve_but_does_not_extrapolate_it():
    def compute_effect(setting):
        return 10 * np.sin(setting / 6)

    model = anomcli.fit(generate_engines(0, effect=compute_effect), given="setting,mode")
    inside = generate_engines(1, effect=compute_effect)
    assert model.score(inside)["flagged"].mean() < 0.005
    assert model.score(inside.with_columns(pl.col("temp") + 8))["flagged"].mean() > 0.99
    assert model.score(generate_engines(2, 80, 100, compute_effect))["flagged"].mean() < 0.01


def test_an_empty_condition_is_marginalized():
    train, rows = generate_engines(0).filter(mode="a"), generate_engines(1).filter(mode="a")[:50]
    rows = rows.with_columns(pl.col("temp") + pl.int_range(50), setting=pl.lit(None, pl.Float64))
    given, marginal = anomcli.fit(train, given="setting"), anomcli.fit(train, ignore="setting")
    actual, expected = (model.score(rows)["log_density"].to_numpy() for model in (given, marginal))
    assert actual - actual[0] == pytest.approx(expected - expected[0], rel=0.02, abs=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"given": "load"}, "no column named load"),
        ({"given": "fixed"}, "--given fixed is constant"),
        ({"given": "amount,fixed"}, "none left to judge"),
        ({"categorical": "order"}, "more than 10,000 values"),
        ({"given": "amount", "adaptive": True}, "--given cannot be combined with --adaptive"),
        ({"rank": True, "transform": True}, "--rank cannot be combined with --transform"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(anomcli.Error, match=message):
        anomcli.fit(generate_orders(0, 10_001).with_columns(fixed=1.5), **options)
