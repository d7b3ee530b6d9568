"""Time format inference, UTC offsets and time zones."""

import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

import anomcli
from anomcli.api import get_result
from anomcli.errors import Error
from anomcli.output.sql import build_select_statement
from anomcli.readers.columns.times import describe_invalid_time, infer_time_parser
from anomcli.readers.columns.zones import format_zoned_times
from tests.output import databases
from tests.support import write_csv, write_file

START = datetime(2026, 2, 12, tzinfo=UTC)


def read_times(cells, zone=None):
    return infer_time_parser(pl.Series(cells[:100]), "data", None).parse_times(
        pl.Series(cells), zone
    )


def read_timestamps(cells):
    return read_times(cells).timestamps.tolist()


@pytest.mark.parametrize(
    ("time_format", "offset_seconds"),
    [
        ("%d/%b/%Y:%H:%M:%S +0100", 3600),
        ("%a %b %e %H:%M:%S %Y", 0),
        ("%a %b %e %H:%M:%S UTC %Y", 0),
        ("%Y-%m-%d %H:%M:%S,250", -0.25),
        ("%Y-%m-%d %H:%M:%S -0500 EST", -18000),
        ("%Y%m%d%H%M%S", 0),
        ("%Y%m%d%H%M", 0),
        ("%Y%m%dT%H%M%SZ", 0),
        ("%b %d, %Y @ %H:%M:%S.000", 0),
        ("%d.%m.%Y, %H:%M", 0),
        ("%m/%d/%Y, %I:%M:%S.000 %p", 0),
    ],
)
def test_format_is_inferred(time_format, offset_seconds):
    times = [START + timedelta(hours=hour) for hour in range(60)]
    assert read_timestamps([t.strftime(time_format) for t in times]) == [
        t.timestamp() - offset_seconds for t in times
    ]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["-4e-03", "0.0E+00"], [-0.004, 0]),
        (["0", "0,5", "1"], [0, 0.5, 1]),
        (["9999999", "12340101"], [9999999, 12340101]),
        (["2001010100", "2001010110"], [2001010100, 2001010110]),
    ],
)
def test_plain_numbers_are_parsed_as_seconds(cells, expected):
    assert read_timestamps(cells) == expected


def test_ambiguous_thousands_separator_is_rejected():
    with pytest.raises(Error, match="as a time"):
        read_timestamps(["999", "1,000"])


@pytest.mark.parametrize(
    ("cell", "zone", "expected"),
    [
        ("20260302T101500+0100", None, "2026-03-02T09:15Z"),
        ("20260302T101500.5-03", None, "2026-03-02T13:15:00.5Z"),
        ("20260302T101500,250Z", "Asia/Tokyo", "2026-03-02T10:15:00.25Z"),
        ("20260302T1015+0530", None, "2026-03-02T04:45Z"),
        ("2026-03-02 10.15.00 +0100", None, "2026-03-02T09:15Z"),
        ("2026-03-02", "Europe/Berlin", "2026-03-01T23:00Z"),
        ("2026-10-25 02:30:00 CEST", None, "2026-10-25T00:30Z"),
        ("2026-10-25 02:30:00 CET", "Europe/Berlin", "2026-10-25T01:30Z"),
        ("2026-07-01 12:00:00 CET", "Europe/Berlin", "2026-07-01T11:00Z"),
        ("2026-07-01 12:00:00 JST", "Europe/Berlin", "2026-07-01T03:00Z"),
        ("Sun Oct 25 02:30:00 CET 2026", None, "2026-10-25T01:30Z"),
        ("Sun Oct 25 02:30:00 PM -03 2026", None, "2026-10-25T17:30Z"),
        ("2026-07-01 12:00:00 IST", "Asia/Kolkata", "2026-07-01T06:30Z"),
        ("2026-07-01 12:00:00 IST", "Europe/Dublin", "2026-07-01T11:00Z"),
        ("2026-01-01 12:00:00 CST", "Asia/Shanghai", "2026-01-01T04:00Z"),
        ("2012-07-01 12:00:00 MSK", "UTC", "2012-07-01T08:00Z"),
        ("2014-07-01 12:00:00 MSK", "Europe/Moscow", "2014-07-01T08:00Z"),
        ("2014-12-01 12:00:00 MSK", "Europe/Moscow", "2014-12-01T09:00Z"),
        ("2026-07-01 12:00:00 MESZ", "Europe/Berlin", "2026-07-01T10:00Z"),
        ("2026-10-25 02:30:00", "Europe/Berlin", "2026-10-25T00:30Z"),
        ("2026-03-29 02:30:00", "Europe/Berlin", "2026-03-29T01:30Z"),
    ],
)
def test_zone_determines_the_timestamp(cell, zone, expected):
    assert read_times([cell], zone).timestamps[0] == datetime.fromisoformat(expected).timestamp()


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin"])
@pytest.mark.parametrize("abbreviation", ["IST", "CST", "PST"])
def test_an_ambiguous_abbreviation_is_not_converted(abbreviation, zone):
    cell = f"2026-01-05 12:00:00 {abbreviation}"
    times = read_times([cell], zone)
    assert np.isnan([times.timestamps, times.local]).all()
    assert f"{abbreviation} stands for several UTC offsets" in describe_invalid_time(cell)


def test_an_ambiguous_abbreviation_is_an_error_only_where_its_offset_matters(cli):
    rows = [[f"2026-01-05 12:{minute:02}:00 IST", minute % 7] for minute in range(60)]
    write_csv("train.csv", rows, "time,cpu")
    cli("fit train.csv --by hour")
    assert "12:00:00 IST" in cli("fit train.csv --by hour --timezone UTC", status=2).err
    mixed = read_times(["2026-01-05 12:00:00 IST", "2026-01-05 12:00:00 UTC"])
    assert np.isnan(mixed.timestamps).tolist() == [True, False]


@pytest.mark.parametrize(("daylight", "standard"), [("PDT", "PST"), ("CDT", "CST")])
def test_an_ambiguous_pair_is_ordered_within_and_between_runs(daylight, standard):
    cells = [f"2025-11-02 01:55:00 {daylight}", f"2025-11-02 01:00:00 {standard}"]
    first, second = read_timestamps(cells)
    assert second - first == 300
    assert [read_timestamps([cell])[0] for cell in cells] == [first, second]


@pytest.mark.parametrize(
    "zone", ["Europe/Berlin", "America/Vancouver", "Australia/Lord_Howe", "Africa/Casablanca"]
)
def test_conversions_agree_with_zoneinfo(zone):
    zone_info = ZoneInfo(zone)
    times = [START + timedelta(minutes=30 * step, seconds=-(step % 2)) for step in range(17_520)]
    naive = [time.replace(tzinfo=None) for time in times]
    converted = [time.astimezone(zone_info) for time in times]
    assert read_times(list(map(str, times)), zone).local.tolist() == [
        time.replace(tzinfo=UTC).timestamp() for time in converted
    ]
    assert read_times(list(map(str, naive)), zone).timestamps.tolist() == [
        time.replace(tzinfo=zone_info).timestamp() for time in naive
    ]
    column = pl.Series([None, *times]).dt.convert_time_zone(zone)
    assert format_zoned_times(column, zone).to_list() == [None, *map(str, converted)]


@pytest.mark.parametrize("source", ["parquet", "arrow", "pandas"])
def test_a_typed_column_uses_the_zone_database(source):
    zone = ZoneInfo("America/Vancouver")
    times = [datetime(2026, 12, 1, tzinfo=UTC) + timedelta(hours=hour) for hour in range(960)]
    local = [time.astimezone(zone) for time in times]
    load = [100.0 * time.hour + index % 7 for index, time in enumerate(local)]
    model = anomcli.fit(
        pl.DataFrame({"time": map(str, local), "load": load}), by="hour", counters="none"
    )
    frame = pl.DataFrame({"time": pl.Series(times).dt.convert_time_zone(zone.key), "load": load})
    frame.write_parquet("new.parquet")
    frame.write_ipc("new.arrow")
    data = pd.DataFrame({"time": local, "load": load}) if source == "pandas" else f"new.{source}"
    assert model.score(data)["flagged"].to_list() == [False] * 960


@pytest.mark.parametrize("time_format", ["%F %T %Z", "%Y%m%dT%H%M%S%z", "%a %b %d %T %Z %Y"])
@pytest.mark.parametrize("option", ["", "--timezone Europe/Berlin"])
def test_the_repeated_hour_is_scored_once(cli, time_format, option):
    start, zone = datetime(2026, 10, 24, 12, tzinfo=UTC), ZoneInfo("Europe/Berlin")
    times = [(start + timedelta(minutes=5 * step)).astimezone(zone) for step in range(174)]
    rows = [[time.strftime(time_format), 18 + step * 3 % 5] for step, time in enumerate(times)]
    rows[160][1] = 90
    cli(f"fit {write_csv('train.csv', rows[:140], 'time,cpu')} {option}")
    for export in (rows[140:156], rows[150:]):
        write_file("export.json", json.dumps([{"time": time, "cpu": cpu} for time, cpu in export]))
        result = cli("score export.json --state s.json --all")
    assert result.flags == [0] * 4 + [1] + [0] * 13


@pytest.mark.parametrize("options", ["", "--adaptive", "--by hour"])
def test_the_skipped_hour_is_scored(cli, options):
    start = datetime(2026, 3, 22)
    rows = [[start + timedelta(minutes=10 * step), 18 + step * 3 % 5] for step in range(1044)]
    rows[1023][1] = 90
    cli(f"fit {write_csv('train.csv', rows[:1008], 'time,cpu')} --timezone Europe/Berlin {options}")
    result = cli(f"score {write_csv('new.csv', rows[1008:], 'time,cpu')} --state s.json --all")
    assert len(result.rows) == 36
    assert result.rows[15]["time"] == "2026-03-29 02:30:00" and result.flags[15] == 1


@pytest.mark.parametrize("time_format", ["%Y%m%dT%H%M%S+0200", "%Y%m%dT%H%M%SZ", "%Y%m%dT%H%M"])
def test_basic_iso_8601_is_the_time_column(time_format):
    times = [START + timedelta(minutes=5 * step) for step in range(60)]
    rows = [
        [time.strftime(time_format), 30_000 * step + step % 7] for step, time in enumerate(times)
    ]
    schema = get_result(
        anomcli.fit(write_csv("train.csv", rows, "when,requests_total"))
    ).fitted.schema
    assert (schema.time, schema.counter_indices) == (("when",), [0])


def test_sql_agrees_on_abbreviations_and_leaves_basic_iso_8601_unscored():
    times = [START + timedelta(hours=hour) for hour in range(960)]
    load = [100.0 * time.hour + index % 7 for index, time in enumerate(times)]
    model = anomcli.fit(pl.DataFrame({"time": times, "load": load}), by="hour", counters="none")
    cells = ["2026-03-02 10:15:00 CET", "20260302T101500+0100", "2026-03-02T1015"]
    frame = pl.DataFrame({"time": cells, "load": 1003.0})
    with databases.open_sqlite() as database:
        rows = database(
            "t",
            frame,
            build_select_statement(get_result(model).fitted, "t", "sqlite", all_rows=True),
        )
    expected = model.score(frame.head(1))["log_density"][0]
    assert [row[2] for row in rows] == [pytest.approx(expected), None, None]
