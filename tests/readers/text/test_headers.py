"""Headers that change within a file, and resuming from the checkpoint of an earlier run."""

import gzip
import json
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anomcli.limits import MAX_LINE_BYTES
from anomcli.readers.columns.names import locate_names
from anomcli.readers.opening import open_table
from anomcli.readers.options import ExpectedSchema, ReadOptions, Source
from anomcli.readers.table import ColumnRequest, Header, Position
from anomcli.readers.text import lines
from anomcli.readers.text.delimited import resume_table
from tests.support import write_file

HEADER = "time,host,lat,thr\n"
MODEL = ExpectedSchema(("time", "host", "lat", "thr"), {"lat": "", "thr": ""}, ".")
FILE, LOG = ReadOptions(expected_schema=MODEL), ReadOptions(expected_schema=MODEL, is_growing=True)
ROW, VALUES = "10:00,web,30,300\n", [30, 300]


@dataclass
class ReadResult:
    values: list  # of the rows that have at least one value
    problems: list  # (line number, message)
    warnings: list
    checkpoint: tuple  # the offset, position and header for `resume_table`

    @property
    def problem_lines(self):
        return [line for line, _ in self.problems]


def locate_messages(batch, bad_cells, line_offset):
    line_indices = range(len(batch)) if batch.line_indices is None else batch.line_indices
    return sorted(
        (line_offset + line_indices[row_index] + 1, cells.format_message(index))
        for cells in bad_cells
        for index, row_index in enumerate(cells.row_indices)
    )


def read_features(content, options=FILE, checkpoint=None):
    """Read the model's features from a file of `content`, starting at `checkpoint` if given."""
    with open_table(Source(write_file("log", content)), options) as opened:
        table = resume_table(opened, *checkpoint) if checkpoint else opened
        indices = locate_names(MODEL.units, table.names) if table.has_names else [2, 3]
        values, problems, warnings = [], [], []
        row_count, line_count = table.start.row_count, table.start.line_count
        for job in table.iter_jobs(ColumnRequest(dict.fromkeys(indices, ""))):
            batch = job()
            rows = np.where(np.isnan(batch.values), None, batch.values).tolist()
            values += [row for row in rows if row != [None, None]]
            problems += locate_messages(batch, batch.problems, line_count)
            warnings += locate_messages(batch, batch.warnings, line_count)
            row_count += len(batch)
            line_count += len(batch) + batch.extra_line_count
        checkpoint = (table.reader.offset, Position(row_count, line_count), table.get_header())
        return ReadResult(values, problems, warnings, checkpoint)


HEADER_CHANGES = {
    "swapped": "time,host,thr,lat\n10:01,web,301,900\n",
    "wider": "time,host,zone,lat,thr,mem\n10:01,web,eu,900,301,5\n",
    "narrower": "lat,thr\n900,301\n",
    "renamed": "when,server,LAT,thr\n10:01,web,900,301\n",
    "quoted": '"time","thr","host","lat"\n10:01,301,"web",900\n',
    "commented": "# time,thr,lat\n10:01,301,900\n",
}


@pytest.mark.parametrize("options", [FILE, LOG, ReadOptions()])
@pytest.mark.parametrize("row_count", [2, 100])
@pytest.mark.parametrize("change", HEADER_CHANGES)
def test_a_changed_header_is_followed(small_blocks, change, row_count, options):
    row = HEADER_CHANGES[change].partition("\n")[2]
    result = read_features(
        HEADER + ROW * row_count + HEADER_CHANGES[change] + row * 49 + HEADER + ROW, options
    )
    assert result.values == [VALUES] * row_count + [[900, 301]] * 50 + [VALUES]
    assert not result.problems


def test_missing_feature_is_reported_once_per_run(small_blocks):
    text = HEADER + ROW * 50 + "time,host,latency,thr\n" + ROW * 200
    first = read_features(text, LOG)
    assert first.values == [VALUES] * 50 + [[None, 300]] * 200
    assert [(line, "has no lat" in message) for line, message in first.problems] == [(52, True)]
    second = read_features(text + ROW * 200, LOG, first.checkpoint)
    assert second.values == [[None, 300]] * 200
    assert second.problem_lines == [253]
    restored = read_features(text + HEADER + ROW, LOG, first.checkpoint)
    assert (restored.values, restored.problems) == ([VALUES], [])


CHUNKS = [ROW, ROW * 30, HEADER, "\n", "10:00,web,ERR,1\n", "half\n", "time,thr\n10:02,7\n"]


@settings(max_examples=settings().max_examples // 2)
@given(
    chunks=st.lists(st.sampled_from(CHUNKS + list(HEADER_CHANGES.values())), max_size=8),
    size=st.integers(60, 900),
    fraction=st.floats(0, 1),
    compress=st.sampled_from([bytes, gzip.compress]),
)
def test_result_is_independent_of_block_size_and_resuming(
    monkeypatch, chunks, size, fraction, compress
):
    text = (HEADER + ROW + "".join(chunks)).encode()
    with monkeypatch.context() as patch:
        expected = read_features(text, LOG)
        patch.setattr(lines, "BLOCK_BYTES", size)
        patch.setattr(lines, "_HEAD_BYTES", size)
        assert read_features(compress(text), LOG) == expected
        first = read_features(text[: len(HEADER) + int(fraction * len(text))], LOG)
        second = read_features(compress(text), LOG, first.checkpoint)
    assert first.values + second.values == expected.values
    assert second.checkpoint[:2] == expected.checkpoint[:2]


BAD_LINES = {
    "end of a row": b"0,300",
    "start of a row": b"10:00,w",
    "ERR": b"10:00,web,ERR,ERR",
    "words": b"web,db,up,down",
    "bad bytes": b"\xff\xfe10:00,web,\xff,\xff",
    "a quote": b'10:00,"web,30,300',
    "too long": b"x" * (MAX_LINE_BYTES + 9),
}


@pytest.mark.parametrize("row_count", [0, 1, 60])
@pytest.mark.parametrize("name", BAD_LINES)
def test_bad_first_line_of_rotated_log_is_reported_once(name, row_count):
    checkpoint = (0, Position(), Header(("time", "host", "thr", "lat"), ","))
    text = BAD_LINES[name] + b"\n" + ROW.encode() * row_count
    first = read_features(text, LOG, checkpoint)
    second = read_features(text + ROW.encode(), LOG, first.checkpoint)
    assert {line for line, _ in first.problems + second.problems} == {1}
    assert not (first.problems and second.problems)
    assert first.values + second.values == [[300, 30]] * (row_count + 1)


@pytest.mark.parametrize("name", ["end of a row", "ERR", "bad bytes"])
def test_bad_first_line_without_checkpoint_is_reported(name):
    result = read_features(BAD_LINES[name] + b"\n" + ROW.encode() * 3, LOG)
    assert ({line for line, _ in result.problems}, result.values) == ({1}, [VALUES] * 3)


@pytest.mark.parametrize("row_count", [1, 5])
def test_a_stray_json_line_does_not_make_a_log_json(row_count):
    text = HEADER + ROW * row_count + '{"level": "error"}\n'
    first = read_features(text, LOG)
    assert (first.values, first.problem_lines) == ([VALUES] * row_count, [row_count + 2])
    assert read_features(text + ROW, LOG, first.checkpoint).values == [VALUES]


def test_log_allows_invalid_utf8_in_unused_column_name():
    assert read_features("time,hôte,lat,thr\n".encode("cp1252") + ROW.encode(), LOG).values == [
        VALUES
    ]


def test_truncated_row_does_not_set_log_width():
    checkpoint = (6, Position(1, 1), Header(("", ""), ","))
    assert read_features("0,300\n" + ROW * 3, LOG, checkpoint).values == [VALUES] * 3
    checkpoint = (0, Position(), Header(("",) * 4, ","))
    assert read_features("0,300\n", LOG, checkpoint).problem_lines == [1]


def test_saved_header_applies_only_if_new_log_has_none():
    checkpoint = (0, Position(), Header(("thr", "lat"), ";"))
    assert read_features(HEADER + ROW, LOG, checkpoint).values == [VALUES]
    assert read_features(bytes(5000) + b"300;30\n", LOG, checkpoint).values == [VALUES]


@pytest.mark.parametrize("host", ["web", '"web"'])
def test_row_after_nuls_is_read(host):
    result = read_features(HEADER + ROW + "\0" * 99 + f"10:01,{host},900,1\n" + ROW, LOG)
    assert result.values == [VALUES, [900, 1], VALUES]
    assert [(line, "NUL" in message) for line, message in result.problems] == [(3, True)]


def test_rows_between_stray_quotes_are_read():
    text = HEADER + ROW + '10:00,"cut,30,300\n' + ROW * 20 + '10:00,disk 5",30,300\n' + ROW
    for result in (read_features(text), read_features(text, LOG)):
        assert (len(result.values), result.problem_lines) == (23, [3])


def format_jsonl(*records):
    return "".join(json.dumps({"time": "10:00", **record}) + "\n" for record in records)


JSON_ROW = format_jsonl({"lat": 30, "thr": 300})


@pytest.mark.parametrize("row_count", [0, 1, 1500])
@pytest.mark.parametrize(
    "replacement", [{"latency": 30}, {"lat": {"p50": 30}}, {"lat": {"is": "up"}}]
)
def test_renamed_or_nested_json_feature_is_reported(small_blocks, replacement, row_count):
    renamed = format_jsonl({**replacement, "thr": 300})
    text = JSON_ROW * row_count + renamed * 90
    first = read_features(text, LOG)
    assert first.values == [VALUES] * row_count + [[None, 300]] * 90
    assert [(line, "no lat" in text) for line, text in first.problems] == [(row_count + 1, True)]
    assert len(read_features(text + renamed, LOG, first.checkpoint).problems) == 1


def test_absent_json_key_is_not_reported_as_rename():
    incomplete = format_jsonl({"thr": 300}, {"thr": 301, "note": "x"})
    for text in (
        incomplete,
        format_jsonl({"lat": 1, "thr": 2, "new": 3}, {"thr": 2, "new": 3}) + incomplete,
    ):
        result = read_features(text)
        assert (result.values[-2:], result.problems) == ([[None, 300], [None, 301]], [])


@pytest.mark.parametrize("row_count", [0, 2])
@pytest.mark.parametrize(
    "fragment",
    ["300}", '{"time": "10:00", "la', "x" * (MAX_LINE_BYTES + 9)],
    ids=["end", "start", "long"],
)
def test_truncated_first_object_of_rotated_log_is_reported(fragment, row_count):
    checkpoint = (0, Position(), read_features(JSON_ROW, LOG).checkpoint[2])
    result = read_features(fragment + "\n" + JSON_ROW * row_count, LOG, checkpoint)
    assert (result.problem_lines, result.values) == ([1], [VALUES] * row_count)
