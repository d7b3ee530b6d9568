"""The records of `--incidents`."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import SQUARES, write_csv


def test_a_record_has_the_span_the_count_and_the_worst_row(square, cli):
    rows = [[f"10:0{index}", value, 0] for index, value in enumerate([0, 7, 0, 9, 8, 0])]
    (record,) = cli(
        f"score {write_csv('a.csv', rows, 'time,c1,c2')} --incidents --format jsonl"
    ).objects
    assert round(record.pop("log_density"), 3) == -42.338
    assert record.pop("severity") > 1
    assert record == {
        "first_row": 2,
        "last_row": 5,
        "first_time": "10:01",
        "last_time": "10:04",
        "count": 3,
        "worst_row": 4,
        "reason": "c1=9 (expected 0)",
    }


def test_the_default_gap_is_30(square, cli):
    rows = [[9 * (index in (0, 30, 61)), 0] for index in range(70)]
    assert cli(f"score {write_csv('a.csv', rows)} --incidents").column("count") == ["2", "1"]


def test_incidents_match_brute_force_across_blocks(fit, cli, small_blocks):
    fit([[host, *row] for row in SQUARES.tolist() for host in "ab"], "--by host", "host,c1,c2")
    row = st.tuples(st.sampled_from("ab"), st.sampled_from([0, 0, 0, 9]))

    @settings(max_examples=settings().max_examples // 2)
    @given(rows=st.lists(row, min_size=30, max_size=90), gap=st.integers(0, 6))
    def check_incidents(rows, gap):
        expected = []
        for host in "ab":
            host_rows = [(number, value) for number, (h, value) in enumerate(rows, 1) if h == host]
            last_index = None
            for index, number in ((i, n) for i, (n, value) in enumerate(host_rows) if value):
                if last_index is None or index - last_index > gap:
                    expected.append([number, number, 0])
                expected[-1][1:], last_index = [number, expected[-1][2] + 1], index
        write_csv("a.csv", [[*row, 0, "x" * 40] for row in rows], "host,c1,c2,note")
        records = cli(f"score a.csv --incidents --gap {gap} --format jsonl").objects
        assert [[i["first_row"], i["last_row"], i["count"]] for i in records] == sorted(expected)

    check_incidents()
