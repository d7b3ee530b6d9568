"""Text exported by loggers and monitoring tools. Any file that fits must also score."""

import gzip
import json
import subprocess
import sys

import pytest

from anomcli.readers.text import batching
from tests.support import write_file

ROW_COUNT = 12
A_CELLS = [f"{30 + index * 7 % 5 / 4}" for index in range(ROW_COUNT)]
B_CELLS = [f"{300 + index * index % 7}.5" for index in range(ROW_COUNT)]


def format_rows(template):
    """Return ROW_COUNT lines with the measurements {a} and {b}, the time {t} and the index {i}."""
    return "".join(
        template.format(a=A_CELLS[i], b=B_CELLS[i], i=i, t=f"10:{i:02}:00") + "\n"
        for i in range(ROW_COUNT)
    )


EXPORTS = {
    "four header lines": '"Logger","Orchard","1","os1","p.prog"\n"TIMESTAMP","RECORD","a","b"\n'
    '"TS","RN","degC","V"\n"","","Avg","Smp"\n' + format_rows('"2026-02-02 {t}",{i},{a},{b}'),
    "annotations": "#group,false,false,false,false,false\n"
    "#datatype,string,long,time,double,double\n"
    "#default,mean,,,,\n,result,table,_time,a,b\n" + format_rows(",,0,2026-02-02T{t}Z,{a},{b}"),
    "names like numbers": "time,a,50%,90%,99%,b\n"
    + format_rows("{t},{a},ROW_COUNT/A,ROW_COUNT/A,ROW_COUNT/A,{b}"),
    "numbers in the preamble": "Bench\t\nChannels\t2\t\t\nSamples\t30\t30\t\nX0\t0.0E+0\t0.0E+0\t\n"
    "***End***\t\t\t\nX_Value\ta\tb\tComment\n" + format_rows("\t{a}\t{b}"),
    "settings as wide as the data": "Gain,10,10\nScale,2,5\nLabel,,\nTIME,a,b\n"
    + format_rows("{i}e-6,{a},{b}"),
    "pairs": "Device,Foo,\nInterval,5,\nhost,a,b\n" + format_rows("web{i},{a},{b}"),
    "a table of settings": "lat,lon,height,zone\n52.5,13.4,38,GMT\n\nt,a,b\n"
    + format_rows("{t},{a},{b}"),
    "a footer of two lines": "Date,Time,a,b,\n"
    + format_rows("2.2.2026,{t},{a},{b},")
    + "Date,Time,a,b,\n,,Board: Acme,Chip: Acme\n",
    "a footer of pairs": "t,a,b\n"
    + format_rows("{t},{a},{b}")
    + "\nExported,2026-02-02\nRows,12\n",
    "a query's result": " host | a | b\n------+---+---\n"
    + format_rows(" x | {a} | {b}")
    + "(12 rows)\n\n",
    "spaces in the last column": "#  Time  a  b  Command\n"
    + format_rows(" {t}  {a}  {b}  worker -n {i}"),
    "spaces in the last name": "Disk a b Mounted on\n" + format_rows("sda {a} {b} /mnt/{i}"),
    "a time in the header": "Linux 5.4 (box) 02/02/26 x86 (4 CPU)\n\n09:59:00 AM CPU a b\n"
    + format_rows("{t} AM all {a} {b}").replace("10:06", "\n10:05:00 AM CPU a b\n10:06")
    + "Average: all 30.5 302\n",
    "a header above each row": format_rows("#  Time  a  b  Command\n {t}  {a}  {b}  java -jar x\n"),
    "a mark before the names": "#Version: 1.0\n#Fields: time uri a b\n"
    + format_rows("{t} /x {a} {b}"),
    "a rule under each name": "name: cpu\ntime a b\n---- --- ---\n" + format_rows("{t} {a} {b}"),
    "commented units": "#t a b\n#hr degT m/s\n" + format_rows("{t} {a} {b}"),
    "a word where the time belongs": "t,a,b\nTicker,ACME,ACME\nDate,,\n"
    + format_rows("{t},{a},{b}"),
    "full-width units": "t,a,b\n,℃,\uff05\n" + format_rows("{t},{a},{b}"),
    "a German footer": "t;a;b\n"
    + format_rows("{t};{a};{b}")
    + "Summe;366;3630\nMittelwert;30;302\n",
    "statistics": "t,a,b\n"
    + format_rows("{t},{a},{b}")
    + "\nMax,31,305\nStd Dev,0.4,1\nCount,12,12\n",
    "a last column that starts with a mark": "a b Command\n" + format_rows("{a} {b} ./run -n {i}"),
    "words for empty": "t,a,b,c\n"
    + format_rows("{t},{a},{b},unavailable").replace("unavailable", "unknown", 3),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_is_fitted_and_scored(cli, name):
    summary = cli(f"fit {write_file('data', EXPORTS[name])} --format json").json
    assert (summary["features"], summary["rows"]) == (["a", "b"], ROW_COUNT)
    assert cli("score data --all").column("b") == B_CELLS


@pytest.mark.parametrize(
    ("line", "expected", "option"),
    [
        ("pending item,", "delete it", None),
        ("10:30:00,RESTART\t(4 CPU)", "delete it", None),
        ("10:30:00,Socket closed early,300", "--ignore", "--ignore a"),
    ],
)
def test_text_line_between_rows_is_an_error(cli, error, line, expected, option):
    before, after = "t,a,b\n" + format_rows("{t},{a},{b}"), format_rows("1{t},{a},{b}")
    write_file("data", f"{before}{line}\n{after}")
    message = error("fit data")
    assert (
        f"line {ROW_COUNT + 2}" in message
        and expected in message
        and "another table" not in message
    )
    cli(f"fit data {option}" if option else f"fit {write_file('data', before + after)}")


def test_numeric_preamble_error_suggests_skip_rows(cli, error):
    write_file("data", "Gain,1,3\nOffset,0.5,0.25\nname,a,b\n" + format_rows("ann,{a},{b}"))
    assert "--skip-rows 2" in error("fit data")
    assert cli("fit data --skip-rows 2 --format json").json["features"] == ["a", "b"]


def test_long_preamble_error_suggests_skip_rows(cli, error):
    write_file("data", "Gain,1\n" * 60 + "t,a,b\n" + format_rows("{t},{a},{b}"))
    assert "line 61" in (message := error("fit data")) and "--skip-rows" in message
    assert cli("fit data --skip-rows 60 --format json").json["features"] == ["a", "b"]


def test_spaced_units_in_aligned_text_do_not_turn_a_column_to_text(error):
    write_file("data", "host a b\n" + format_rows("web {a} ms {b} MB"))
    assert "the row has 5 fields" in error("fit data")


@pytest.fixture
def model(cli):
    write_file("train", "user,lat,thr\n" + format_rows("ann,{a},{b}") * 9)
    cli("fit train")


USERS = "user,lat,thr\nann,30,300\nbob,31,304\n"


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("last_line", "is_row"),
    [
        ("max,900,300", True),
        ("max,30,301", True),
        ("Total,900,604", True),
        ("max,31,304", False),
        ("Total,61,604", False),
        ("Total,61,", False),
        ("Total,62,604", False),
        ("Total,61,303", False),
        ("Average,30.5,302", False),
        ("Median,30.5,302", False),
    ],
)
def test_summary_row_is_skipped_only_if_it_matches_the_totals(
    model, cli, last_line, is_row, compress
):
    result = cli(f"score {write_file('data', compress((USERS + last_line).encode()))} --all")
    assert len(result.rows) == 2 + is_row


def test_summary_row_is_verified_if_names_start_with_underscore(model, cli):
    write_file("data", "user,lat,thr\n_apt,30,300\n_ssh,31,302\nmax,900,300\n")
    assert cli("score data").column("user") == ["max"]


def test_short_last_row_is_not_a_footer(model, cli):
    write_file("data", "time,user,lat,thr\n" + format_rows("{t},ann,{a},{b}") + "\nann,900,300\n")
    assert "the row has 3 fields" in cli("score data", status=2).err


def test_total_in_time_column_is_skipped(model, cli):
    write_file("data", "time,lat,thr\n10:00,30,300\n10:01,31,302\nTotal,900,900\n")
    assert len(cli("score data --all").rows) == 2


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_jsonl_comments_are_skipped(cli, ending):
    lines = ["```json", "# export", *(json.dumps({"a": index}) for index in (1, 2, 6)), "```", ""]
    assert cli(f"fit {write_file('data', ending.join(lines))} --format json").json["mu"] == [3]


def test_totals_accumulate_across_blocks(model, cli, small_blocks):
    write_file("data", USERS + "cy,30,300\n" * 900 + "Total,27061,270604\nmax,900,300\n")
    assert cli("score data").column("user") == ["max"]


@pytest.mark.parametrize("header", ["user,lat,thr\n", ""])
def test_rows_above_wider_header_are_not_titles(model, cli, header):
    write_file(
        "data",
        f"{header}ann,30,301\nann,900,301\nuser,mem,lat,thr\n" + format_rows("ann,5,{a},{b}"),
    )
    result = cli("score data --all")
    assert (result.flags[:2], len(result.rows)) == ([0, 1], ROW_COUNT + 2)


def test_fit_warns_when_later_header_adds_a_column(cli):
    write_file("data", "t,a\n" + format_rows("{t},{a}") + "t,a,mem\n" + format_rows("1{t},{a},{b}"))
    result = cli("fit data --format json")
    assert result.json["rows"] == 2 * ROW_COUNT and "adds mem" in result.err


def test_first_row_of_bad_cells_is_not_a_header(model, cli):
    write_file("data", "ann,ERR,ERR\nbob,900,300")
    result = cli("score data", status=2)
    assert "line 1" in result.err and result.column("user") == ["bob"]


@pytest.mark.parametrize(
    ("cells", "mean"),
    [
        (["1.03 s", "855 ms", "1.115 s"], 1000),
        (["1 GiB", "512 MiB", "1.5 GiB"], 1024),
        (["0 b/s", "1 kb/s", "250 B/s"], 1000),
        (["950", "1.05k", "1K"], 1000),
        (["0", "0", "6 kB"], 2),
        (["900 Mbits/sec", "1.1 Gbits/sec"], 1000),
    ],
)
def test_related_units_are_converted(fit, cells, mean):
    assert fit(cells)["mu"] == [pytest.approx(mean)]


@pytest.mark.parametrize(
    ("unit", "cell", "equivalent"),
    [
        (" ms", "0.9 s", "900 ms"),
        (" ms", "900", "900 ms"),
        (" kB", "7.2 Mb", "900 kB"),
        ("", "0.9k", "900"),
        ("", "900%", "900"),
        ("", "900 ms", "900"),
    ],
)
def test_cells_are_converted_to_the_model_unit(fit, score, unit, cell, equivalent):
    fit([f"{value}{unit}" for value in (800, 950, 1000)], header="lat [ms]")
    assert score([cell], header="lat [ms]").scores == score([equivalent], header="lat [ms]").scores


@pytest.mark.parametrize(("unit", "cell"), [("", "300 ms"), ("", "3 kW"), (" ms", "300 MB")])
def test_incompatible_unit_is_an_error(fit, error, unit, cell):
    fit([f"{value}{unit}" for value in (280, 300, 330)], header="thr")
    write_file("new", f"thr\n{cell}")
    assert "the values are in" in error("score new")


def test_decimal_mark_defaults_to_that_of_training_data(cli):
    write_file("train", "lat;req\n28,8;1.538\n30,5;1.435\n31,5;1.501\n")
    cli("fit train")
    texts = ("lat;req\n30;1.510\n", "lat;req\n30,0;1510\n", "lat,req\n30.0,1510\n")
    assert len({cli(f"score {write_file('new', text)} --all").scores[0] for text in texts}) == 1


@pytest.mark.parametrize("line", ["1\n", "user,lat,thr\n"])
def test_reading_stops_if_most_lines_are_invalid(model, cli, monkeypatch, line):
    monkeypatch.setattr(batching, "MAX_UNREAD_LINES", 500)
    write_file("data", gzip.compress((USERS + "cy,30,300\n" * 110 + line * 9000).encode()))
    assert "not a table" in cli("score data", status=2).err


def test_blank_lines_do_not_count_as_invalid(model, cli):
    write_file("data", gzip.compress((USERS + "\n" * 3_000_000 + "cy,900,300\nx\n").encode()))
    result = cli("score data", status=2)
    assert result.column("user") == ["cy"] and "line 3000005" in result.err


@pytest.mark.parametrize("brackets", [('{"k":', "}"), ("[", "]")])
def test_deeply_nested_json(cli, brackets):
    deep = f'{{"a": 5, "c": {brackets[0] * 900}1{brackets[1] * 900}}}\n'
    write_file("data", deep + "".join(json.dumps({"a": index % 7}) + "\n" for index in range(20)))
    assert cli("fit data --format json").json["features"] == ["a"]
    assert len(cli("score data --all").rows) == 21


def test_large_quoted_cell_preserves_csv_field_size_limit(cli):
    write_file("data", 'a,note\n1,"' + "x" * 200_000 + '"\n\n2,y\n4,z\n')
    assert cli("fit data --format json").json["rows"] == 3
    code = "import csv, anomcli.readers.opening; print(csv.field_size_limit())"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"131072\n"


@pytest.mark.parametrize("row_count", [1, 20, 1000])
@pytest.mark.parametrize("has_small_blocks", [False, True])
def test_rows_between_stray_quotes_are_scored(model, cli, request, row_count, has_small_blocks):
    if has_small_blocks:
        request.getfixturevalue("small_blocks")
    write_file("data", USERS + '"cut,30,300\n' + "cy,900,300\n" * row_count + 'disk 5",900,300\n')
    result = cli("score data -q", status=2)
    assert "line 4: a quote is opened and never closed" in result.err
    assert result.numbers[-row_count - 1 :] == list(range(4, row_count + 5))


@pytest.mark.parametrize(
    "note", ["two\nlines", "Address:\n12, Main St, Leeds\nUK", "Log:\n1, 2, 3\nwas printed\ntwice"]
)
def test_a_multiline_cell_stays_one_cell(square, cli, note):
    write_file("data", "c1,c2,note\n" + "0,0,ok\n" * 5 + f'9,0,"{note}"\n0,0,ok\n')
    result = cli("score data --all")
    assert result.column("note")[5:] == [note, "ok"]
    assert ("look like rows" in result.err) == ("," in note)
