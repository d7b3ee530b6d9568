"""Layout detection: each variant of a text table must parse like the plain CSV."""

import gzip

import pytest

from anomcli.limits import MAX_LINE_BYTES
from tests.support import read_model_json, write_file

ROWS = "1.5,20\n2.5,50\n3.5,20\n"
PLAIN_CSV = "a,b\n" + ROWS

VARIANTS = {
    "semicolons": PLAIN_CSV.replace(",", ";"),
    "tabs": PLAIN_CSV.replace(",", "\t"),
    "pipes": PLAIN_CSV.replace(",", " | "),
    "aligned": "   a    b\n 1.5   20  \n 2.5   50\n 3.5   20\n",
    "markdown": "| a | b |\n|---|---|\n| 1.5 | 20 |\n| 2.5 | 50 |\n| 3.5 | 20 |\n",
    "CRLF": PLAIN_CSV.replace("\n", "\r\n"),
    "CR": PLAIN_CSV.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + PLAIN_CSV,
    "no last line end": PLAIN_CSV.rstrip(),
    "spaces around cells": PLAIN_CSV.replace(",", " , "),
    "quoted numbers": '"a","b"\n"1.5","20"\n"2.5","50"\n"3.5","20"\n',
    "line breaks in cells": 'a,note,b\n1.5,"x\ny, z",20\n2.5,"say ""hi""",50\n3.5,5" disk,20\n',
    "trailing separators": PLAIN_CSV.replace("\n", ",\n"),
    "trailing separators below the header": "a,b\n" + ROWS.replace("\n", ",\n"),
    "title": "Export of 2024-05-01\n\n" + PLAIN_CSV,
    "padded title": "Report,\n,\n" + PLAIN_CSV,
    "comments": "# made by a script\n# interval: 5\n" + PLAIN_CSV,
    "commented header": "# " + PLAIN_CSV,
    "sep line": "sep=;\n" + PLAIN_CSV.replace(",", ";"),
    "group row": "sensors,\n" + PLAIN_CSV,
    "units row": "a,b\nms,MB/s\n" + ROWS,
    "repeated header": "a,b\n1.5,20\na,b\n2.5,50\n3.5,20\n",
    "blank rows": "\na,b\n\n1.5,20\n\n2.5,50\n3.5,20\n\n\n",
    "total row": "host,a,b\nx,1.5,20\ny,2.5,50\nz,3.5,20\nTotal,7.5,90\nAverage,2.5,30\n",
    "decimal commas": "a;b\n1,5;20\n2,5;50\n3,5;20\n",
    "quoted decimal commas": 'a,b\n"1,5",20\n"2,5",50\n"3,5",20\n',
    "units in cells": "a,b\n1.5 W,20%\n2.5 W,50%\n3.5 W,20%\n",
    "exponents": "a,b\n15e-1,2E1\n+2.5,50.\n.35e1,020\n",
    "compressed": gzip.compress(PLAIN_CSV.encode()),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_parses_like_plain_csv(cli, name):
    summary = cli(f"fit {write_file('data', VARIANTS[name])} --format json").json
    assert (summary["features"], summary["rows"]) == (["a", "b"], 3)
    assert summary["mu"] == pytest.approx([2.5, 30])
    assert cli("score data --all").numbers == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("title", "1 title line"),
        ("units row", "1 units row"),
        ("repeated header", "1 repeated header line"),
        ("total row", "2 closing summary rows"),
    ],
)
def test_summary_counts_skipped_lines(cli, name, note):
    assert note in cli(f"fit {write_file('data', VARIANTS[name])}").err


@pytest.mark.parametrize(
    ("text", "options", "names", "means"),
    [
        (ROWS, "", ["x1", "x2"], [2.5, 30]),
        (ROWS, "--names p,q", ["p", "q"], [2.5, 30]),
        ("7,8\n" + ROWS, "--header", ["7", "8"], [2.5, 30]),
        ("2023,2024\n1.5,20.0\n3.5,40.0\n", "", ["2023", "2024"], [2.5, 30]),
        ("1,2\n1.5,20.0\n3.5,38.0\n", "", ["x1", "x2"], [2, 20]),
        ("a,a\n" + ROWS, "", ["a", "a_2"], [2.5, 30]),
        ("1,2\n3,4\n" + PLAIN_CSV, "--skip-rows 2", ["a", "b"], [2.5, 30]),
        (PLAIN_CSV.replace(",", ":"), "--delimiter :", ["a", "b"], [2.5, 30]),
        ('a,b\n"1,234.5",1\n"2,234.5",3\n', "", ["a", "b"], [1734.5, 2]),
        ("a;b\n1.234,5;1\n2.234,5;3\n", "", ["a", "b"], [1734.5, 2]),
        ("a;b\n1,234;1\n2,234;3\n", "--decimal ,", ["a", "b"], [1.734, 2]),
        ("a;b\n1,234;1\n2,234;3\n", "--decimal .", ["a", "b"], [1734, 2]),
        (("é,b\n" + ROWS).encode("cp1252"), "--encoding cp1252", ["é", "b"], [2.5, 30]),
        (PLAIN_CSV.encode("utf-16"), "--encoding utf-16", ["a", "b"], [2.5, 30]),
    ],
)
def test_header_and_number_format_are_detected_or_set_by_options(cli, text, options, names, means):
    summary = cli(f"fit {write_file('data', text)} {options} --format json").json
    assert (summary["features"], summary["mu"]) == (names, pytest.approx(means))


@pytest.mark.parametrize("token", ["", " ", "NA", "n/a", "NaN", "null", "#DIV/0!", "#N/A", '""'])
def test_null_token_is_an_empty_cell(cli, token):
    cli(f"fit {write_file('data', f'{PLAIN_CSV}{token},30')}")
    assert read_model_json()["training"]["empty_cells"] == [1, 0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b\n1 kB,1\n2 W,2\n3 kB,4\n", "mixed units"),
        ("a;b\n1,234;1\n2,234;3\n", "--decimal"),
        (("é,b\n" + ROWS).encode("cp1252"), "--encoding"),
        (PLAIN_CSV.encode("utf-16"), "--encoding"),
        (bytes(range(256)) * 99, "binary"),
        (PLAIN_CSV + '"4,5\n6,7\n', "line 5: a quote"),
        (gzip.compress(PLAIN_CSV.encode() * 99)[:-12], "truncated"),
    ],
)
def test_unreadable_input_is_an_error(error, text, expected):
    assert expected in error(f"fit {write_file('data', text)}")


@pytest.mark.parametrize("row_count", [1, 30, 5000])
@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("x,1", "the row has 2 fields"),
        ("x,1,2,3", "the row has 4 fields"),
        ("x,1,oops", "column b: 'oops'"),
    ],
)
def test_invalid_row_is_reported_with_its_line_number(
    error, small_blocks, row_count, row, expected
):
    text = "host,a,b\n\n" + "x,1,2\n" * row_count + row + "\nx,3,5\ny,4,1\n"
    message = error(f"fit {write_file('data', text)}")
    assert f"line {row_count + 3}" in message and expected in message


def test_padded_numbers_are_parsed_when_all_rows_are_output(cli):
    cli(f"fit {write_file('data', PLAIN_CSV)}")
    texts = ("a,b\n1.5,20\ninf,NA\n", "a,b\n 1.5 , 20\n inf, NA\n")
    plain, padded = (cli(f"score {write_file('new', text)} --all").scores for text in texts)
    assert padded.tolist() == plain.tolist()


def test_float_after_many_integers_is_parsed_exactly(fit):
    assert fit([2] * 20_000 + [2.1])["mu"] == [pytest.approx(2 + 0.1 / 20_001, rel=1e-14)]


def test_quoted_line_breaks_across_blocks(cli, small_blocks):
    rows = [f'{index % 7},"one\n{"two " * (index % 40)}\n9,9"\n' for index in range(400)]
    write_file("data", "a,note\n" + "".join(rows))
    cli("fit data")
    assert cli("score data --all").column("a", int) == [index % 7 for index in range(400)]


def test_path_is_not_expanded_as_glob(cli):
    assert cli(f"fit '{write_file('day[1]*.csv', PLAIN_CSV)}' --format json").json["rows"] == 3


@pytest.mark.parametrize("start", ["", PLAIN_CSV * 30])
def test_line_over_length_limit_is_an_error(error, start):
    assert "limit of 16 MB" in error(
        f"fit {write_file('data', start + '1' * (MAX_LINE_BYTES + 9))}"
    )


def test_column_count_over_limit_is_an_error(error):
    text = "".join(f"{digit}," * 5000 + "1\n" for digit in "253")
    assert "limit is 4,096" in error(f"fit {write_file('data', text)}")
