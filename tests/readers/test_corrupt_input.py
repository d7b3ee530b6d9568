"""Any input gives a result or an error message, and never a corrupt model file."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anomcli.model.file import load_model
from tests.readers.writers import FORMAT_PARAMETERS, WRITERS
from tests.support import generate_correlated_rows, run_process, write_file

X = generate_correlated_rows(30, 2).round(2)
TEXT_FRAGMENTS = [
    *["1", "2.5", "-3", "1,5", "1.234", "1e5", "9 W", "c1", "c2", "time", "label", "Total", "NA"],
    *[",", ",", ";", "\t", " ", "|", "\n", "\n", "\n", "\r", "\r\n", '"', "#", "sep=", "---"],
    *["\0", "\ufeff", "é", "2024-01-02", "10:00", "inf", "{", '{"c1":', "}"],
]
OCTAVE_LINES = [
    *["# name: X", "# name: y", "# rows: 2", "# rows: -1", "# rows: 99999999999", "# columns: 2"],
    *[f"# type: {kind}" for kind in ("matrix", "sparse matrix", "cell", "scalar struct", "scalar")],
    *["# ndims: 2", "# length: 2", "# nnz: 1", " 1 2", " 3 5", "1 1 4", " NA Inf", "x", ""],
]


@pytest.fixture
def assert_no_crash(cli, square):
    def check_content(content):
        write_file("data", content)
        assert cli("score data --all", status=None).status in (0, 2)
        assert cli("fit data -o other.json", status=None).status in (0, 2)
        assert not Path("other.json").exists() or load_model(Path("other.json"))

    return check_content


@settings(max_examples=2 * settings().max_examples)
@given(
    prefix=st.sampled_from(["", "c1,c2\n1,2\n"]),
    fragments=st.lists(st.sampled_from(TEXT_FRAGMENTS)),
)
def test_arbitrary_text(assert_no_crash, prefix, fragments):
    assert_no_crash(prefix + "".join(fragments))


@given(lines=st.lists(st.sampled_from(OCTAVE_LINES), min_size=4))
def test_arbitrary_octave_text(assert_no_crash, lines):
    assert_no_crash("\n".join(["# Created by Octave", "# name: X", *lines, ""]))


@pytest.mark.parametrize("format_name", FORMAT_PARAMETERS)
def test_truncated_or_corrupted_file(assert_no_crash, format_name):
    content = WRITERS[format_name](X, ["c1", "c2"])

    @settings(max_examples=max(settings().max_examples // 20, 3))
    @given(offset=st.integers(0, len(content) - 1), byte=st.binary(min_size=1, max_size=1))
    def check_mutation(offset, byte):
        assert_no_crash(content[:offset])
        assert_no_crash(content[:offset] + byte + content[offset + 1 :])

    check_mutation()


def test_scipy_crash_is_reported_as_an_error():
    content = bytearray(WRITERS["mat5"](X, ["c1", "c2"]))
    content[177] = 255  # The data type of the matrix.
    result = run_process("fit", write_file("data", bytes(content)))
    # SciPy reads past the end of a lookup table, so it may fail in any way.
    assert result.status == 2 and ("crashed" in result.err or "cannot read" in result.err)
