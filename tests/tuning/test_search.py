import numpy as np
import polars as pl
import pytest

import anomcli
from anomcli.api import get_result
from anomcli.stats.sweep import Confusion
from anomcli.tuning import search
from tests.support import generate_correlated_rows, read_model_json, write_csv

HEADER = "a,b,label"


def make_three_modes(normal_count, anomaly_count, seed):
    """The anomalies lie between the modes, where one Gaussian is densest."""
    x = generate_correlated_rows(normal_count + anomaly_count, 2, seed)
    x[:normal_count] += 20 * np.array([[0, -1], [1, 1], [-1, 1]])[np.arange(normal_count) % 3]
    return [[*row, int(index >= normal_count)] for index, row in enumerate(x.tolist())]


def test_search_finds_a_mixture_and_prints_options_that_reproduce_it(fit, cli):
    fit(make_three_modes(600, 0, 0), header=HEADER)
    write_csv("val.csv", make_three_modes(300, 30, 1), HEADER)
    assert cli("tune val.csv --format json").json["f1"] < 0.5
    result = cli("tune val.csv --search --format json").json
    assert result["f1"] > 0.95 and "--components" in result["fit_options"]
    cli(f"fit train.csv {result['fit_options']} -o copy.json")
    assert read_model_json("copy.json")["views"] == read_model_json()["views"]


def test_search_prefers_the_default_model_when_candidates_tie(fit, cli):
    fit(generate_correlated_rows(500, 2), header="a,b")
    rows = [[*row, 0] for row in generate_correlated_rows(200, 2, 1).tolist()] + [[40, -9, 1]] * 5
    output = cli(f"tune {write_csv('val.csv', rows, HEADER)} --search").out
    assert next(line for line in output.splitlines() if "< chosen" in line).split()[0] == "(none)"


def test_candidates_are_evaluated_on_held_out_rows(fit, cli):
    """The labels are random, so only an overfitted mixture would have an AUC far from 0.5."""
    x = generate_correlated_rows(700, 12)
    fit([[*row, int(index < 200)] for index, row in enumerate(x.tolist())], "--label c13")
    aucs = [c["auc"] for c in cli("tune --search --format json").json["candidates"]]
    assert aucs == pytest.approx([0.5] * len(aucs), abs=0.08)


def test_train_option_replaces_a_moved_training_file(fit, cli, error, tmp_path):
    fit(make_three_modes(200, 0, 0), header=HEADER)
    (tmp_path / "train.csv").rename("moved.csv")
    write_csv("val.csv", make_three_modes(100, 10, 1), HEADER)
    assert "--train" in error("tune val.csv --search")
    assert cli("tune val.csv --search --train moved.csv --format json").json["f1"] > 0.9


def test_search_handles_groups_and_empty_cells(fit, cli):
    def make_rows(*arguments):
        return [
            ["xy"[index % 2], a, None if index % 9 == 0 else b, label]
            for index, (a, b, label) in enumerate(make_three_modes(*arguments))
        ]

    fit(make_rows(900, 0, 0), "--by host", f"host,{HEADER}")
    write_csv("val.csv", make_rows(300, 30, 1), f"host,{HEADER}")
    result = cli("tune val.csv --search --format json").json
    assert result["f1"] > 0.9 and "--by host" in result["fit_options"]


def make_hosts(normal_count, anomaly_count, seed, missing_fraction=0):
    """Two hosts with twelve columns. The known fault is a mild rise in c3 and c8."""
    rng = np.random.default_rng(seed)
    row_count = normal_count + anomaly_count
    x, label = rng.normal(50, 2, (row_count, 12)), np.arange(row_count) >= normal_count
    x[np.ix_(label, [2, 7])] += 5
    x[1::2] += 30
    x[rng.random(x.shape) < missing_fraction] = np.nan
    frame = pl.DataFrame(x, [f"c{index + 1}" for index in range(12)])
    return frame.with_columns(host=np.resize(["a", "b"], len(x)), label=label.astype(int))


def compute_f1(model, frame):
    flagged = model.score(frame)["flagged"].to_numpy() > 0
    return Confusion.from_masks(flagged, frame["label"].to_numpy() > 0).compute_f_score()


@pytest.fixture(scope="module")
def selected_model(tmp_path_factory):
    """A model that was saved and loaded, and its validation rows. Some have no selected feature."""
    train, validation = (
        make_hosts(800, 0, 0, missing_fraction=0.05),
        make_hosts(600, 60, 1, missing_fraction=0.05),
    )
    path = tmp_path_factory.mktemp("selected_model") / "model.json"
    anomcli.fit(train, by="host").tune(validation, search=True, train=train).save(path)
    incomplete = make_hosts(3, 3, 2).select("c1", "host", "label")
    return anomcli.load(path), pl.concat([validation, incomplete], how="diagonal")


def test_search_selects_the_faulty_features(selected_model):
    model, _ = selected_model
    first, guard = get_result(model).fitted.views
    assert set(first.columns) == {2, 7} and guard.is_guard and guard.columns is None
    default_model = anomcli.fit(make_hosts(800, 0, 0), by="host").tune(make_hosts(600, 60, 1))
    test = make_hosts(2000, 200, 3)
    assert compute_f1(model, test) > compute_f1(default_model, test) + 0.1


@pytest.mark.parametrize("options", [{}, {"steps": 1000}, {"beta": 100}])
def test_score_matches_the_tuning_confusion_matrix(selected_model, options):
    model, validation = selected_model
    guard_rows = validation.head(2).with_columns(c1=pl.lit(500.0))
    validation = pl.concat([validation, guard_rows])
    model = model.tune(validation, **options)
    tuning = get_result(model).fitted.tuning
    assert compute_f1(model, validation) == tuning.confusion.compute_f_score()
    assert tuning.get_confusion(tuning.best_index) == tuning.confusion
    model.save("copy.json")
    assert anomcli.load("copy.json").log_epsilon == model.log_epsilon


@pytest.mark.parametrize("is_missing", [False, True])
@pytest.mark.parametrize("log_epsilon", [None, -1e6])
def test_the_guard_flags_a_new_kind_of_fault(selected_model, is_missing, log_epsilon):
    model, _ = selected_model
    selected = [model.features[index] for index in get_result(model).fitted.first_view.columns]
    dropped = next(name for name in model.features if name not in selected)
    rows = pl.DataFrame({name: [50.0, 50.0] for name in model.features} | {dropped: [50.0, 75.0]})
    rows = rows.with_columns(
        *(pl.lit(np.nan).alias(name) for name in selected * is_missing), host=pl.lit("a")
    )
    scores = model.score(rows, log_epsilon=log_epsilon)
    assert scores["flagged"].to_list() == [False, True]
    assert scores["severity"][0] < 1 < scores["severity"][1]
    assert scores["reason"][1].startswith(f"{dropped}=75 (expected ")


def test_commands_accept_a_model_with_selected_features(cli):
    make_hosts(800, 0, 0).write_csv("train.csv")
    make_hosts(600, 60, 1).write_csv("val.csv")
    cli("fit train.csv --by host")
    assert "then run tune --search again" in " ".join(cli("tune val.csv --search").out.split())
    result = cli("tune val.csv --format json").json
    assert cli("report val.csv --format json").json["data"]["labels"]["f1"] == result["f1"]
    assert cli("report val.csv --html page.html").status == 0


def test_few_anomalies_disable_feature_selection():
    train = make_hosts(300, 0, 0)
    model = anomcli.fit(train).tune(make_hosts(200, 19, 1), search=True, train=train)
    assert not any(candidate.config.feature_selection for candidate in get_result(model).candidates)


def test_overfitted_selection_does_not_inflate_the_cross_validated_f1():
    rng = np.random.default_rng(0)
    train, validation = rng.normal(size=(2, 150, 60))
    model = get_result(
        anomcli.fit(train).tune(validation, np.arange(150) < 24, search=True, train=train)
    ).fitted
    assert model.config.feature_selection and model.tuning.confusion.compute_f_score() > 0.55
    assert model.tuning.cross_validated.compute_f_score() < 0.33


@pytest.mark.parametrize(
    "options",
    [{"components": 64}, {"components": "kernel"}, {"components": "kernel", "smooth": 1}, {}],
)
def test_cross_validation_on_training_rows_predicts_test_f1(options):
    def make_rows(normal_count, seed):
        x = np.random.default_rng(seed).normal(
            size=(normal_count + normal_count // 10, 12 if options else 150)
        )
        label = np.arange(len(x)) % 11 == 0
        x[label] *= 1.3 if options else 1.08
        return pl.DataFrame(x).with_columns(label=label.astype(int))

    train = make_rows(800, 0)
    model = anomcli.fit(train, **options).tune(train)
    tuning = get_result(model).fitted.tuning
    assert tuning.confusion.compute_f_score() == compute_f1(model, train)
    assert tuning.cross_validated.compute_f_score() == pytest.approx(
        compute_f1(model, make_rows(4000, 1)), abs=0.08
    )
    assert tuning.confusion.compute_f_score() > tuning.cross_validated.compute_f_score() + 0.05


def test_the_guard_is_not_transformed_even_where_that_suits_the_known_fault(monkeypatch):
    # Normal scores would win here with all features, and so need no guard.
    configs = [config for config in search._GAUSSIAN_CONFIGS if not config.rank]
    monkeypatch.setattr(search, "_GAUSSIAN_CONFIGS", configs)
    train, validation = np.random.default_rng(0).lognormal(size=(2, 400, 6))
    validation[:40, 0] /= 300
    model = anomcli.fit(train).tune(validation, np.arange(400) < 40, search=True, train=train)
    fitted = get_result(model).fitted
    assert fitted.config.feature_selection.transform and not fitted.views[1].transform
    assert model.score(np.array([[1.0, 1, 1, 1, 1, 300]]))["reason"][0].startswith("x6=300")


def test_search_preserves_counters_series_statistics_and_one_sided_columns():
    def add_counter(frame):
        return frame.with_columns(sent_total=(pl.col("c1").cum_sum() * 100).round().over("host"))

    train, validation = add_counter(make_hosts(500, 0, 0)), add_counter(make_hosts(300, 40, 1))
    before = anomcli.fit(train, by="host", counters="sent_total", only_high="c3", ignore="c1")
    after = before.tune(validation, search=True, train=train)
    original, tuned = (get_result(model).fitted for model in (before, after))
    assert tuned.config.feature_selection and tuned.schema == original.schema
    assert tuned.series_statistics is original.series_statistics
    assert tuned.series_state is original.series_state
    assert compute_f1(after, validation) == tuned.tuning.confusion.compute_f_score() > 0.7
    assert not after.score(validation.head(1).with_columns(c3=pl.lit(-500.0)))["flagged"][0]
