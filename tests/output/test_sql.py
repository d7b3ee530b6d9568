"""The generated query matches `score` on real databases."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import anomcli
from anomcli.api import Model, ModelResult, get_result
from anomcli.frozen import replace
from anomcli.output.sql import build_select_statement
from tests.output import databases
from tests.support import generate_correlated_rows

SPECIAL_NAMES = ['cpu "%" `x`', "a.b'); DROP TABLE t; --\\", "sélect"]
HOSTS = ["web-1", "o'Brien\\", "Éa", "db", "DB", "7", ""]


@pytest.fixture(scope="module", params=["sqlite", "duckdb", "postgres", "spark"])
def query(request):
    """Yield a function that returns (id, log_density, flagged, severity) rows; NULL is NaN."""
    with getattr(databases, f"open_{request.param}")() as database:

        def run_query(model, frame, all_rows=True, table="metrics", **column_types):
            statement = build_select_statement(
                get_result(model).fitted, table, request.param, all_rows
            )
            assert "\r" not in statement  # The sqlite3 shell drops a CR before a newline.
            indexed = frame.select(pl.int_range(pl.len()).alias("id"), pl.all())
            rows = database(table, indexed, statement, **column_types)
            assert {len(row) for row in rows} == {frame.width + 4}
            return np.array(sorted((row[0], *row[-3:]) for row in rows), float)

        yield run_query


def make_frame(row_count, seed=0, names=SPECIAL_NAMES):
    """Return skewed rows in two clusters, offset by host. `seed` also scales the added noise."""
    rng = np.random.default_rng(seed)
    hosts = np.arange(row_count) % len(HOSTS)
    x = generate_correlated_rows(row_count, len(names), seed) + rng.normal(
        0, 4 * seed, (row_count, len(names))
    )
    x += hosts[:, None] + 9 * rng.integers(2, size=(row_count, 1))
    x[:, 0] = np.exp(x[:, 0] / 3)
    times = [datetime(2026, 1, 1) + timedelta(minutes=37 * index) for index in range(row_count)]
    return pl.DataFrame(x, names).with_columns(host=pl.Series(HOSTS)[hosts], time=pl.Series(times))


def assert_matches_score(query, model, frame, **options):
    scores = model.score(frame).select("log_density", "flagged", "severity").to_numpy()
    np.testing.assert_allclose(query(model, frame, **options)[:, 1:], scores, rtol=1e-11, atol=1e-8)
    assert 0 < scores[:, 1].sum() < len(scores)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"covariance": "diag", "by": ["host"]},
        {"transform": True, "components": 3},
        {"transform": True, "components": "auto", "by": ["host"]},
        {"components": "kernel"},
        {"components": "kernel", "transform": True, "by": ["host"]},
        {"by": ["hour"]},
        {"by": ["weekday"]},
        {"by": ["host", "weekend"]},
    ],
    ids=str,
)
def test_query_matches_score_for_each_model_type(query, options):
    assert_matches_score(
        query,
        anomcli.fit(make_frame(1400), **options),
        make_frame(70, seed=1),
        table='the "odd" table',
    )


def test_keys_are_matched_as_score_matches_them(query):
    hosts = ["WEB-1", " web-1\t", "Db", "DB", "db", "ÉA", "E\u0301a", "7.00", "70", "new", "", None]
    model = anomcli.fit(make_frame(700), by="host")
    assert_matches_score(
        query, model, make_frame(48, seed=1).with_columns(host=pl.Series(hosts * 4))
    )
    assert_matches_score(query, model, make_frame(48, seed=1).with_columns(host=7.0))


def test_subset_and_guard_views_with_a_changed_threshold(query):
    model = anomcli.fit(make_frame(700), by="host", transform=True)
    view = get_result(model).fitted.first_view
    views = (
        replace(view, columns=(2, 0)),
        replace(view, is_guard=True),
        replace(view, columns=(1,)),
    )
    fitted = replace(get_result(model).fitted, views=views, log_epsilon=model.log_epsilon - 2)
    assert_matches_score(query, Model(ModelResult(fitted)), make_frame(70, seed=1))


@pytest.mark.parametrize("options", [{}, {"transform": True, "components": 2}], ids=str)
def test_extreme_values_and_integers(query, options):
    train = make_frame(400, names=["a", "b", "c"]).select("a", "b", "c")
    train = pl.concat([train, train.select(-pl.all())]).with_columns(pl.col("c").cast(pl.Int64))
    values = [0.0, 5e-324, -1e-200, 1e-30, 3.0, -1e40, 1e149, 1.7e308, -1.7e308]
    frame = pl.DataFrame([(a, b, 7) for a in values for b in values], ["a", "b", "c"], orient="row")
    assert_matches_score(query, anomcli.fit(train, **options), frame)


def test_rows_that_cannot_be_scored_are_returned_with_nulls(query):
    model = anomcli.fit(
        pl.DataFrame(generate_correlated_rows(99, 2), ["a", "severity"]), na=["-200"]
    )
    frame = pl.DataFrame(
        {"a": [10, 99, None, np.nan, np.inf, -np.inf, -200], "severity": 10.0}, strict=False
    )
    rows = query(model, frame, all_rows=False)
    assert rows[:, 0].tolist() == [1, 2, 3, 4, 5, 6]
    assert rows[0, 2] == 1 and np.isnan(rows[1:, 1:]).all()


def test_a_time_that_is_not_iso_is_not_scored(query):
    times = pl.Series(["2026-01-04T09:30:00+02:00", "2026-01-04", "04/01/2026 09:30", None])
    model, frame = anomcli.fit(make_frame(1400), by="hour"), make_frame(4).with_columns(time=times)
    rows = query(model, frame)
    assert np.isnan(rows[:, 1]).tolist() == [False, False, True, False]
    expected = model.score(frame[[0, 1, 3]])["log_density"]
    np.testing.assert_allclose(rows[[0, 1, 3], 1], expected, atol=1e-8)


@pytest.mark.parametrize("part", ["hour", "weekday", "weekend"])
def test_invalid_date_or_clock_time_is_not_scored(query, part):
    valid = ["2026-03-07 10:00:00", "2024-02-29 23:59:59", "2000-02-29 00:00:00"]
    valid += ["2026-12-31 10:00:00", "2026-01-31 10:00:00"]
    dates = ["2026-02-30", "2026-02-29", "2100-02-29", "2026-04-31", "2026-01-32", "0000-00-00"]
    dates += ["2026-13-01", "2026-01-00", "yyyy-mm-dd"]
    invalid = [*dates, *(f"{date} 10:00:00" for date in dates), "never"]
    invalid += [f"2026-03-02 {clock}" for clock in ("25:00:00", "10:60:00", "10:00:61", "1x:00")]
    model = anomcli.fit(make_frame(1400), by=part)
    frame = make_frame(len(valid + invalid)).with_columns(time=pl.Series(valid + invalid))
    rows = query(model, frame)
    expected = model.score(frame[: len(valid)])["log_density"]
    np.testing.assert_allclose(rows[: len(valid), 1], expected, atol=1e-8)
    assert np.isnan(rows[len(valid) :, 1:]).all()


@pytest.mark.parametrize("option", ["by", "categorical", "given"])
def test_key_is_spelled_as_the_database_exports_it(query, option, request):
    control_keys = ("TEXT", ["a\rb", "a\r\nb", "a\nb"])
    cases = {
        "sqlite": [("BOOLEAN", ["1", "0"]), control_keys],
        "duckdb": [("BOOLEAN", ["true", "false"]), control_keys],
        "postgres": [
            ("BOOLEAN", ["t", "f"]),
            ("BOOLEAN", ["true", "false"]),
            ("INET", ["192.0.2.1", "2001:db8::1", "192.0.2.1/24"]),
            ("INET", ["192.0.2.1/32", "2001:db8::1/128"]),
            ("CHAR(8)", ["web", "db"]),
            control_keys,
        ],
    }.get(request.node.callspec.params["query"]) or pytest.skip("needs SQL column types")
    for column_type, keys in cases:
        indices = np.arange(120) % len(keys)
        cpu = np.random.default_rng(0).normal(20 + 60 * indices)
        train = pl.DataFrame({"key": pl.Series(keys)[indices], "cpu": cpu})
        model = anomcli.fit(train, **{option: ["key"]})
        frame = pl.DataFrame({"key": keys * 2, "cpu": np.repeat([80.0, 900.0], len(keys))})
        assert_matches_score(query, model, frame, key=column_type)


def test_sqlite_does_not_cast_text_to_zero():
    model = anomcli.fit(pl.DataFrame({"a": np.linspace(-1, 1, 50)}))
    statement = build_select_statement(
        get_result(model).fitted, "main.metrics", "sqlite", all_rows=True
    )
    with databases.open_sqlite() as database:
        rows = database("metrics", pl.DataFrame({"a": ["0.5", "ERR", ""]}), statement)
    assert [row[2] for row in rows] == [0, None, None]


@pytest.mark.parametrize(
    ("options", "expected_option"),
    [
        ({"smooth": 5}, "--smooth"),
        ({"counters": ["sélect"]}, "counters"),
        ({"only_high": ["sélect"]}, "--only-high"),
        ({"by": "hour", "timezone": "Europe/Berlin"}, "--timezone"),
    ],
)
def test_unsupported_model_is_rejected(options, expected_option):
    model = anomcli.fit(make_frame(1400), **options)
    with pytest.raises(anomcli.Error, match=expected_option):
        build_select_statement(get_result(model).fitted, "metrics", "duckdb", all_rows=False)


def test_oversized_model_is_rejected():
    frame = pl.DataFrame(generate_correlated_rows(600, 60)).with_columns(
        host=pl.Series(["a", "b"] * 300)
    )
    with pytest.raises(anomcli.Error, match="too large for a query"):
        build_select_statement(
            get_result(anomcli.fit(frame, by="host")).fitted, "t", "postgres", all_rows=False
        )


def test_the_command_prints_a_query_that_runs(cli, square):
    statement = cli("score --sql metrics --dialect sqlite").out
    with databases.open_sqlite() as database:
        rows = database("metrics", pl.DataFrame({"c1": [0, 9], "c2": [1, 0]}), statement)
    assert [(row[:2], row[3]) for row in rows] == [((9, 0), 1)]


@pytest.mark.parametrize(
    ("dialect", "table", "expected"),
    [
        ("postgres", 'Ops."Web Metrics"', '"ops"."Web Metrics"'),
        ("duckdb", "Data/May.parquet", '"Data/May.parquet"'),
        ("duckdb", '"May.parquet"', '"May.parquet"'),
        ("spark", "a; DROP TABLE b", "`a; DROP TABLE b`"),
    ],
)
def test_table_name_is_quoted_for_the_dialect(dialect, table, expected):
    statement = build_select_statement(
        get_result(anomcli.fit(make_frame(50))).fitted, table, dialect, all_rows=True
    )
    assert f"FROM {expected} AS" in statement


@pytest.mark.parametrize(
    ("dialect", "category", "expected"), [("spark", "b", "spark"), ("duckdb", "b\0c", "NUL")]
)
def test_unsupported_text_column_is_rejected(dialect, category, expected):
    frame = make_frame(50).with_columns(host=pl.Series(["a", category] * 25))
    fitted = get_result(anomcli.fit(frame, categorical=["host"])).fitted
    with pytest.raises(anomcli.Error, match=f"--categorical or --given, as .*{expected}"):
        build_select_statement(fitted, "metrics", dialect, all_rows=False)
