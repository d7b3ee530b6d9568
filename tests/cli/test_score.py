from pathlib import Path

import numpy as np
import pytest

from tests.support import generate_correlated_rows, write_csv, write_file


def test_flagged_rows_come_in_order_with_cells_as_typed(square, cli):
    text = "id,c1,c2,zip\n1234567890123456789,9.50,0,007\n2,0,0,008\n3,1e1,+0,009\n"
    result = cli(f"score {write_file('a.csv', text)}")
    lines = result.out.splitlines()
    assert lines[0] == "row,id,c1,c2,zip,log_density,flagged,reason,severity"
    assert lines[1].startswith("1,1234567890123456789,9.50,0,007,-46.96287706640")
    assert lines[2].startswith("3,3,1e1,+0,009,")
    assert "3 rows: 1 normal, 2 flagged" in result.err


def test_columns_are_matched_by_name(fit, score, error):
    fit(generate_correlated_rows(50, 2), header="a,b")
    expected = score([[9, 12]], header="a,b").scores
    assert score([[12, "x", 9]], header=" B ,host,a").scores == expected
    assert "no column named b" in error(f"score {write_csv('c.csv', [[9, 1]], 'a,c')}")


def test_columns_without_names_are_matched_by_position(square, cli, error):
    assert cli(f"score {write_file('a.csv', 'x,0,0' + chr(10) + 'y,9,0')}").numbers == [2]
    assert "counts must agree" in error(f"score {write_file('b.csv', '1,2,3' + chr(10) + '4,5,7')}")


def test_an_input_column_with_an_output_name_is_renamed(square, score):
    (row,) = score([[0, 0, "r", "why"]], header="c1,c2,row,reason").rows
    assert (row["row"], row["row_2"], row["reason_2"]) == ("1", "r", "why")


def test_several_inputs_get_a_file_column(square, cli):
    files = write_csv("a.csv", [[0, 0], [9, 0]]), write_csv("b.csv", [["h", 0, 8]], "host,c2,c1")
    rows = cli(f"score {' '.join(files)}").rows
    actual = [(row["file"], row["row"], row["c1"], row["host"]) for row in rows]
    assert actual == [("a.csv", "2", "9", ""), ("b.csv", "1", "8", "h")]


def test_formulas_are_escaped_in_csv_and_unchanged_in_json(square, score):
    cells = ["=1+1", "@x", "-a", "+b", "-5", "plain"]
    rows, header = [[cell, -1, 0] for cell in cells], "=name,c1,c2"
    result = score(rows, header=header)
    assert result.column("'=name") == ["'=1+1", "'@x", "'-a", "'+b", "-5", "plain"]
    assert result.column("c1") == ["-1"] * 6
    assert [row["=name"] for row in score(rows, "--format jsonl", header).objects] == cells


def test_reason_that_starts_like_a_formula_is_escaped(fit, score):
    fit([-1, 1] * 50, header="=a")
    assert score([9], header="=a").column("reason") == ["'=a=9 (expected 0)"]


def test_json_lines_has_numbers_as_numbers(square, score):
    rows = [["007", 12, 9.5, None], ["008", 13, None, None]]
    first, _ = score(rows, "--format jsonl", "zip,n,c1,c2").objects
    assert [first[key] for key in ("zip", "n", "c1", "c2")] == ["007", 12, 9.5, None]
    assert first["flagged"] is True


@pytest.mark.parametrize(("name", "prefix"), [("out.csv", "row,"), ("out.jsonl", '{"row":1')])
def test_the_suffix_picks_the_format(square, score, name, prefix):
    assert score([[9, 0]], f"-o {name}").out == ""
    assert Path(name).read_text().startswith(prefix)


@pytest.mark.parametrize("name", ["train.csv", "model.json", "link.csv"])
def test_an_input_is_never_overwritten(square, error, name):
    Path("link.csv").symlink_to("train.csv")
    assert "also an input" in error(f"score train.csv -o {name}")


def test_bad_cell_is_reported_and_later_rows_are_scored(square, cli):
    result = cli(f"score {write_csv('a.csv', [[9, 'oops'], [0, 0], [0, 9]])}", status=2)
    assert "a.csv, line 2, column c2: 'oops'" in result.err
    assert result.numbers == [1, 3]


def test_header_only_input_succeeds(square, cli, error):
    assert cli(f"score {write_file('a.csv', 'c1,c2' + chr(10))}").rows == []
    assert "empty" in error(f"score {write_file('b.csv', '')}")


def test_quiet_prints_nothing_unless_a_row_is_flagged(square, cli):
    result = cli("score train.csv -q --fail-on-anomaly")
    assert result.out + result.err == ""
    result = cli(f"score {write_csv('a.csv', [[9, 0]])} -q --fail-on-anomaly", status=1)
    assert (result.numbers, result.err) == ([1], "")


def test_epsilon_for_one_run(square, score):
    assert score([[0, 0], [1, 1]], "--epsilon 0.1").flags == [0, 1]
    assert score([[40, 0], [50, 0]], "--epsilon 1e-400").flags == [0, 1]


def test_table_without_a_terminal_truncates_no_number(fit, score):
    fit(generate_correlated_rows(100, 11))
    row = (generate_correlated_rows(1, 11) * 12345.678).round(3)
    words = score(row, "--format table").out.split()
    assert all(str(value) in words for value in row[0])


def test_a_reason_explains_a_broken_relation(fit, score):
    z = np.random.default_rng(0).normal(size=(2000, 3))
    fit(np.column_stack([z[:, 0], 2 * z[:, 0] + z[:, 1] / 10, z[:, 2]]), header="a,b,c")
    (reason,) = score([[1, -2, 2]], header="a,b,c").column("reason")
    clauses = {c[0]: float(c.split("expected ")[1][:-1]) for c in reason.split("; ")}
    assert clauses == pytest.approx({"a": -1, "b": 2}, abs=0.05)


def test_stale_baseline_is_reported(fit, score):
    fit(generate_correlated_rows(500, 3))
    new = generate_correlated_rows(200, 3, seed=1)
    assert "stale" not in score(new).err
    notes = score(new + np.array([0, 20, 0])).err
    assert "stale" in notes and "What moved: c2 " in notes
