"""Read one record per line: JSON Lines, flattened to dotted column names, or line protocol."""

import json
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import polars as pl

from anomcli.errors import Error
from anomcli.frozen import Frozen, field, replace
from anomcli.limits import MAX_JSON_DEPTH
from anomcli.readers.columns import names
from anomcli.readers.columns.numbers import BadCells, NumberFormat, parse_numbers
from anomcli.readers.options import ReadOptions
from anomcli.readers.table import HEAD_ROWS, Batch, ColumnRequest, Header, Job, JobFactory, Table
from anomcli.readers.text import batching, line_protocol
from anomcli.readers.text.lines import LineReader, count_character, strip_escape_codes

KeyPath = tuple[str, ...]
Record = dict[KeyPath, Any]
ParsedBlock = tuple[Batch, dict[int, BadCells]]  # with a problem for each renamed feature, by index

JSON_LINES = Header((), "{")
LINE_PROTOCOL = Header((), "=")
RECORD_FORMATS = (JSON_LINES, LINE_PROTOCOL)
_COMMENT_PREFIXES = (b"#", b"//", b"```")
_BATCH_CELLS = 200_000
_NOT_OBJECT = "the line is not one whole JSON object. `jq -c '.[]'` turns an array into such lines."


def open_records(reader: LineReader, name: str, options: ReadOptions, format: Header) -> Table:
    """Open lines in `format`, one of `RECORD_FORMATS`."""
    head = strip_escape_codes(reader.peek_head(lambda head: bool(head.strip())))
    parsed = (_parse_record(line, format) for line in head.splitlines()[:HEAD_ROWS])
    records = [record for record in parsed if record is not None]
    if not any(records) and not (options.is_growing and options.expected_schema):
        raise Error(f"{name}, line 1: {_NOT_OBJECT}")
    parser = replace(_JsonParser.from_records(name, records, options), format=format)

    def iter_jobs(request: ColumnRequest) -> Iterator[Job]:
        blocks = reader.iter_blocks(len(parser.keys), request.needs_all_cells)
        parse_jobs = (partial(parser.parse_block, block, request) for block in blocks)
        return batching.finalize_in_order(parse_jobs, parser.report_renamed, reader)

    table = parser.build_table(name, records, iter_jobs)
    if format == LINE_PROTOCOL:  # A tag such as `core=0` is categorical, not a feature.
        text_keys = {key for record in records for key in record if isinstance(record[key], str)}
        columns = pl.col([str(i) for i, key in enumerate(parser.keys) if key in text_keys])
        table = replace(table, head=table.head.with_columns(columns.cast(pl.Categorical)))
    return replace(table, reader=reader, get_header=lambda: format, has_lines=True)


def build_records_table(name: str, items: Sequence[dict[str, Any]], options: ReadOptions) -> Table:
    records = [dict(_flatten_object(item)) for item in items]
    if not any(records):
        raise Error(f"{name} has no rows.")
    parser = _JsonParser.from_records(name, records, options)

    def iter_jobs(request: ColumnRequest) -> Iterator[Job]:
        chunks = batched(records, max(_BATCH_CELLS // len(parser.keys), 1), strict=False)
        parse_jobs = (partial(parser.parse_rows, chunk, request) for chunk in chunks)
        return batching.finalize_in_order(parse_jobs, parser.report_renamed)

    return replace(parser.build_table(name, records, iter_jobs), size=len(records))


class _JsonParser(Frozen):
    keys: list[KeyPath]
    number_format: NumberFormat
    # By feature index, the normalized names that cannot be a new name of that feature.
    known_names: dict[int, set[str]] = field(default_factory=dict)
    reported_indices: set[int] = field(default_factory=set)  # features reported as renamed
    format: Header = JSON_LINES

    @classmethod
    def from_records(cls, name: str, records: list[Record], options: ReadOptions) -> _JsonParser:
        keys = list(dict.fromkeys(key for record in records for key in record))
        names.check_column_count(name, len(keys))
        number_format = NumberFormat(options.decimal or ".", options.na)
        if not (schema := options.expected_schema) or not schema.names:
            return cls(keys, number_format)
        # A feature that is not in the first rows becomes a column, null until a row has it.
        required = list(schema.units if keys else schema.names)
        missing = names.find_missing_names(required, _to_names(keys))
        if missing == required and not options.is_growing:  # This is not the model's data.
            return cls(keys, number_format)
        keys += [tuple(name.split(".")) for name in missing]
        key_sets, known_names = {frozenset(record) for record in records}, {}
        for index in names.locate_names(schema.units, _to_names(keys)):
            assert index is not None
            siblings = {".".join(k) for group in key_sets if keys[index] in group for k in group}
            known_names[index] = set(map(names.normalize_name, siblings.union(schema.names)))
        return cls(keys, number_format, known_names)

    def build_table(self, name: str, records: list[Record], iter_jobs: JobFactory) -> Table:
        head = self._build_frame(records[:HEAD_ROWS])
        return Table(name, _to_names(self.keys), frozenset(), head, self.number_format, iter_jobs)

    def parse_block(self, block: bytes, request: ColumnRequest) -> ParsedBlock:
        block = strip_escape_codes(block)
        batch = self._parse_with_polars(block, request)
        return self._parse_lines(block, request) if batch is None else (batch, {})

    def report_renamed(self, parsed: ParsedBlock) -> Batch:
        """Return the batch, with a problem for each renamed feature that is not yet reported."""
        batch, renamed = parsed
        problems = [renamed[index] for index in renamed if index not in self.reported_indices]
        self.reported_indices.update(renamed)
        return replace(batch, problems=[*batch.problems, *problems])

    def parse_rows(self, records: Sequence[Record | None], request: ColumnRequest) -> ParsedBlock:
        """Convert `records`, in which None represents a line that is not a JSON object."""
        objects = [record or {} for record in records]
        frame = self._build_frame(objects)
        values, problems = parse_numbers(frame, request.units, self.number_format)
        if len(invalid_indices := np.flatnonzero([record is None for record in records])):
            is_json = self.format == JSON_LINES
            message = _NOT_OBJECT if is_json else line_protocol.INVALID_POINT_MESSAGE
            problems.append(BadCells(invalid_indices, None, lambda _: message))
        if request.needs_all_columns:
            problems += self._find_late_key(objects)
        incomplete = (index for index in self.known_names if frame.to_series(index).has_nulls())
        renamed = {i: problem for i in incomplete if (problem := self._find_rename(objects, i))}
        return Batch(values, frame.to_series, partial(batching.take_rows, frame), problems), renamed

    def _build_frame(self, records: list[Record]) -> pl.DataFrame:
        columns = {}
        for index, key in enumerate(self.keys):
            dotted = (".".join(key),)  # {"cpu.user": 1} is equivalent to {"cpu": {"user": 1}}.
            columns[str(index)] = [_to_text(r[key] if key in r else r.get(dotted)) for r in records]
        return pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String))

    def _parse_with_polars(self, block: bytes, request: ColumnRequest) -> Batch | None:
        if not block.startswith(b"{"):
            return None
        try:
            frame = self._read_ndjson(block, {i for i, unit in request.units.items() if not unit})
            is_regular = frame.height == count_character(block, "\n")
            if not is_regular or self._has_new_keys(block, frame, request):
                return None
        except pl.exceptions.PolarsError, RecursionError:
            return None
        values, problems = parse_numbers(frame, request.units, self.number_format)
        get_cells = partial(batching.reparse_rows, self._read_ndjson, block, frame.height)
        return Batch(values, frame.to_series, get_cells, problems)

    def _has_new_keys(self, block: bytes, frame: pl.DataFrame, request: ColumnRequest) -> bool:
        """Return whether `block` can have a key that is new to `fit`, or a renamed feature."""
        incomplete = {index for index in self.known_names if frame.to_series(index).has_nulls()}
        if not incomplete and not request.needs_all_columns:
            return False
        # Each key has a colon. If the non-null cells account for all colons, no key is new.
        cell_count = sum(column.count() for column in frame)
        if count_character(block, ":") == cell_count + batching.count_in_cells(frame, ":"):
            keys = {key for key, column in zip(self.keys, frame, strict=True) if column.count()}
        else:
            keys = set(_iter_keys(pl.scan_ndjson(block, infer_schema_length=None).collect_schema()))
        added = {".".join(key) for key in keys.difference(self.keys)}
        if added and (request.needs_all_columns or not added.isdisjoint(_to_names(self.keys))):
            return True
        unreported = (index for index in incomplete if index not in self.reported_indices)
        present = {names.normalize_name(".".join(key)) for key in keys}
        return any(present - self.known_names[index] for index in unreported)

    def _read_ndjson(self, block: bytes, numeric_indices: Container[int] = ()) -> pl.DataFrame:
        tree: dict[str, Any] = {}
        for index, (*parents, leaf) in enumerate(self.keys):
            node = tree
            for parent in parents:
                if not isinstance(node := node.setdefault(parent, {}), dict):
                    raise pl.exceptions.SchemaError(f"key {parent} is both a value and an object")
            dtype = pl.Float64 if index in numeric_indices else pl.String
            if node.setdefault(leaf, dtype) != dtype:
                raise pl.exceptions.SchemaError(f"key {leaf} is both a value and an object")
        frame = pl.read_ndjson(block, schema=_to_dtype(tree).to_schema())
        columns = []
        for index, (root, *children) in enumerate(self.keys):
            column = frame.get_column(root)
            for child in children:
                column = column.struct.field(child)
            columns.append(column.alias(str(index)))
        return pl.DataFrame(columns)

    def _parse_lines(self, block: bytes, request: ColumnRequest) -> ParsedBlock:
        lines = block.splitlines()
        nonblank = [i for i, line in enumerate(lines) if line.strip()] if block.strip() else []
        rows = [index for index in nonblank if not lines[index].startswith(_COMMENT_PREFIXES)]
        records = [_parse_record(lines[index], self.format) for index in rows]
        batch, renamed = self.parse_rows(records, request)
        blank_count, extra_count = len(lines) - len(nonblank), len(lines) - len(rows)
        counts = {"blank row": blank_count, "comment line": extra_count - blank_count}
        batch = replace(batch, line_indices=np.array(rows, np.intp), extra_line_count=extra_count)
        return replace(batch, skipped_counts=counts), renamed

    def _find_rename(self, records: list[Record], feature_index: int) -> BadCells | None:
        """Report the first row that has a new numeric key or an object instead of the feature."""
        feature, known_names = self.keys[feature_index], self.known_names[feature_index]
        name = ".".join(feature)
        for row_index, record in enumerate(records):
            if feature in record or (name,) in record:
                continue
            for key, value in record.items():
                is_number, key_name = type(value) in (int, float), ".".join(key)
                is_new = is_number and names.normalize_name(key_name) not in known_names
                if is_new or key[: len(feature)] == feature:
                    message = (
                        f"the row has no {name}, but a new key, {key_name}. Such rows are scored "
                        "without it. If it was renamed, fit again."
                    )
                    return BadCells.from_row(row_index, message)
        return None

    def _find_late_key(self, records: list[Record]) -> list[BadCells]:
        known_keys = set(self.keys)
        for row_index, record in enumerate(records):
            for key, value in record.items():
                if key not in known_keys and type(value) in (int, float):
                    message = (
                        f"the key {'.'.join(key)} is not in the first rows. Add it to the first "
                        "(null will do), or name the columns to model with --features."
                    )
                    return [BadCells.from_row(row_index, message)]
        return []


def _to_names(keys: list[KeyPath]) -> list[str]:
    return names.deduplicate_names([".".join(key) for key in keys])


def _iter_keys(schema: Mapping[str, Any], parents: KeyPath = ()) -> Iterator[KeyPath]:
    for key, dtype in schema.items():
        if isinstance(dtype, pl.Struct) and len(parents) < MAX_JSON_DEPTH:
            yield from _iter_keys(dtype.to_schema(), (*parents, key))
        else:
            yield (*parents, key)


def _parse_record(line: bytes, format: Header) -> Record | None:
    if format == LINE_PROTOCOL:
        return None if line.startswith(b"#") else line_protocol.parse_point(line)
    try:
        value = json.loads(line.lstrip(b"\0"))
        return dict(_flatten_object(value)) if isinstance(value, dict) else None
    except ValueError, RecursionError:
        return None


def _flatten_object(node: dict[str, Any], parents: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in node.items():
        if isinstance(value, dict) and len(parents) < MAX_JSON_DEPTH:
            yield from _flatten_object(value, (*parents, key))
        else:
            yield (*parents, key), value


def _to_text(value: Any) -> str | None:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON allows unpaired surrogates.
    try:
        return None if value is None else json.dumps(value)
    except RecursionError:
        return "..."


def _to_dtype(node: Any) -> Any:
    if isinstance(node, dict):
        return pl.Struct({key: _to_dtype(child) for key, child in node.items()})
    return node
