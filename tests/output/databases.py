"""Real databases. Each opener yields a function that stores a frame and runs a query on it."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import polars as pl
import pytest


def _create_query_runner(connection, placeholder):
    types = {pl.Float64: "DOUBLE PRECISION", pl.Int64: "BIGINT", pl.String: "TEXT"}

    def quote_name(name):
        return '"' + name.replace('"', '""') + '"'

    def run_query(name, frame, query, **column_types):
        columns = [
            f"{quote_name(c)} {column_types.get(c) or types.get(dtype, 'TIMESTAMP')}"
            for c, dtype in frame.schema.items()
        ]
        connection.execute(f"DROP TABLE IF EXISTS {quote_name(name)}")
        connection.execute(f"CREATE TABLE {quote_name(name)} ({', '.join(columns)})")
        rows = frame.with_columns(pl.col(pl.Datetime).cast(pl.String)).rows()
        values = ", ".join([f"({', '.join([placeholder] * frame.width)})"] * len(rows))
        cells = [cell for row in rows for cell in row]
        connection.execute(f"INSERT INTO {quote_name(name)} VALUES {values}", cells)
        return connection.execute(query).fetchall()

    return run_query


@contextmanager
def open_sqlite():
    with closing(sqlite3.connect(":memory:")) as connection:
        yield _create_query_runner(connection, "?")


@contextmanager
def open_duckdb():
    with pytest.importorskip("duckdb").connect() as connection:
        yield _create_query_runner(connection, "?")


@contextmanager
def open_postgres():
    """Start a temporary cluster that listens only on a Unix socket in its directory."""
    psycopg = pytest.importorskip("psycopg")
    pg_ctl = shutil.which("pg_ctl") or max(
        Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=""
    )
    if not pg_ctl:
        pytest.skip("needs PostgreSQL")
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as directory:

        def run_pg_ctl(*arguments):
            command = [pg_ctl, "--silent", "-D", f"{directory}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=directory)

        if user:
            shutil.chown(directory, user)
        run_pg_ctl("init", "-o", "--no-sync --auth trust --username test -E UTF8 --locale C.UTF-8")
        run_pg_ctl("start", "-l", "log", "-o", f"-F -h '' -k {directory}")
        try:
            with psycopg.connect(
                host=directory, user="test", dbname="postgres", autocommit=True
            ) as db:
                yield _create_query_runner(db, "%s")
        finally:
            run_pg_ctl("stop", "-m", "immediate")


@contextmanager
def open_spark():
    if not os.environ.get("ANOMCLI_TEST_SPARK"):
        pytest.skip("ANOMCLI_TEST_SPARK is not set")
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    for key in ("host", "bindAddress"):
        builder = builder.config(f"spark.driver.{key}", "127.0.0.1")
    with builder.getOrCreate() as session, tempfile.TemporaryDirectory() as directory:

        def run_query(name, frame, query):
            frame.write_parquet(path := tempfile.mkdtemp(dir=directory) + "/rows.parquet")
            session.read.parquet(path).createOrReplaceTempView(f"`{name}`")
            return [tuple(row) for row in session.sql(query).collect()]

        yield run_query
