"""Read a JSON document: an array of records, an object that holds one, or a query response."""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import polars as pl

from anomcli.errors import Error
from anomcli.frozen import replace
from anomcli.limits import MAX_DOCUMENT_BYTES
from anomcli.readers.columns.names import locate_names
from anomcli.readers.formats import points
from anomcli.readers.formats.frames import create_column_table
from anomcli.readers.formats.prometheus import create_prometheus_table, is_prometheus_response
from anomcli.readers.formats.read_errors import format_selection_hint, summarize_error
from anomcli.readers.formats.response_status import describe_status, is_status_field
from anomcli.readers.formats.series import Series, create_series_table, find_series
from anomcli.readers.options import ReadOptions, Source
from anomcli.readers.table import HEAD_ROWS, MIN_INFERENCE_ROWS, Table

type Record = dict[str, Any]

# An array, or an object that continues after its first line and is not a truncated log line.
_MULTILINE = re.compile(
    r'\s*(\[\s*([{\]]|\[\s*["\d]|\Z)|\{.*\[[ \t\r]*\n|\{(.*[{,])?[ \t\r]*\n(?!\{"))'
)
_TIME = r"(\d{9}|\d{4}-\d\d-\d\d)"
_SINGLE_LINE = re.compile(rf'\s*\{{.*(":\s*\[\s*([{{\[\]]|"?{_TIME})|"(result|error)Type")')
_INDEX_KEY = re.compile(rf'\{{\s*"{_TIME}[^"]*":|\A\s*\{{("[^"]*":\s*\{{)?"0":')
_PROMETHEUS = re.compile(r'\s*\{.*"data":\s*\{\s*"resultType"')
_NON_WHITESPACE = re.compile(r"\S")


def has_document_prefix(stream: io.BufferedReader, options: ReadOptions) -> bool:
    """Return whether `stream` starts like a JSON document rather than like JSON Lines."""
    prefix = _peek_text(stream, options.encoding)
    if _MULTILINE.match(prefix) or _PROMETHEUS.match(prefix):
        return True
    # A row on a live pipe must not wait for a second line: {"cpu": 3, "disks": [{"used": 1}]}
    before_array = re.sub(r'"[^"]*":\s*\Z', "", prefix.partition("[")[0])
    features = options.expected_schema.units if options.expected_schema else ()
    if "\n" in prefix.strip():
        return _has_response_line(stream, prefix.strip().split("\n", 2)[:2], options)
    if prefix.lstrip().startswith("{") and _INDEX_KEY.search(prefix):
        return not any(re.search(rf"(^|\.)(0\b|{_TIME})", n) for n in options.expected_names)
    if any(f'"{name.split(".")[0]}"' in before_array for name in features):
        return False
    is_incomplete = not stream.seekable() and prefix.startswith("{") and "\n" not in prefix
    return is_incomplete or bool(_SINGLE_LINE.match(prefix))


def read_document(stream: io.BufferedReader, source: Source, options: ReadOptions) -> Table | bytes:
    """Return the document's table, or the bytes consumed if `stream` proves to be JSON Lines."""
    name, variable = str(source.container), source.variable
    is_multiline = _MULTILINE.match(_peek_text(stream, options.encoding))
    content = _read_limited(stream.read if is_multiline else lambda _: _read_line(stream), name)
    documents = _decode_documents(content, name, options.encoding)
    if documents and all(map(is_prometheus_response, documents)):
        documents += _decode_documents(_read_limited(stream.read, name), name, options.encoding)
        return create_prometheus_table(documents, name, options)
    if len(documents) > 1 and all(isinstance(document, list) for document in documents):
        documents = [[item for document in documents for item in document]]
    if len(documents) != 1:
        raise Error(f"{name} is not one JSON document. `jq -c .` makes JSON Lines of several.")
    arrays = dict(_find_record_arrays(envelope := documents[0], ""))
    tables = [*arrays.values(), [envelope] if isinstance(envelope, dict) else []]
    all_series = [] if _has_model_features(tables, options) else list(find_series(envelope))
    if not is_multiline and not arrays and not all_series and not stream.seekable():
        return content
    if not is_multiline and (second_line := _read_line(stream)).strip():
        if not _has_response_line(stream, [content, second_line], options):
            return content + second_line
        remainder = second_line + _read_limited(stream.read, name)
        for document in _decode_documents(remainder, name, options.encoding):
            documents.append(document)
            for path, array in _find_record_arrays(document, ""):
                arrays[path] = arrays.get(path, []) + array
        all_series = [
            replace(series, parents=series.parents or (document,))
            for document in documents
            for series in find_series(document)
        ]
    elif not is_multiline and not arrays and not all_series:
        return content + second_line
    if not variable:
        arrays = {k: v for k, v in arrays.items() if not is_status_field(k, v)} or arrays
        arrays = {k: v for k, v in arrays.items() if _has_numbers(v, k, all_series)} or arrays
    if selected := _select_series(all_series, arrays, source):
        records = {id(record): record for series in selected for record in series.parents}
        records |= {id(r): r for key in arrays for r in arrays[key] if _is_within(selected[0], key)}
        warnings = _describe_statuses(str(source), documents, records.values())
        return replace(create_series_table(str(source), selected, options), warnings=warnings)
    keys = [key for key in arrays if arrays[key] or variable] or list(arrays)
    if not keys:
        raise Error(f"{name} holds no array of records, such as " + '[{"cpu": 3}, {"cpu": 4}].')
    index = locate_names([variable], keys)[0] if variable else 0
    if index is None or (not variable and len(keys) > 1 and arrays[keys[0]]):
        problem = f"no array named {variable}" if variable else "several arrays"
        raise Error(f"{name} has {problem}. {format_selection_hint(source, keys)}")
    if not variable and not options.expected_schema:
        _reject_metadata(name, arrays[keys[index]])
    for document in documents:
        if isinstance(document, dict):
            document.pop(keys[index], None)
    return _build_table(str(source), documents, arrays[keys[index]], options)


def _describe_statuses(name: str, documents: list[Any], records: Iterable[Record]) -> list[str]:
    warnings = [w for document in documents[1:] for w in describe_status(name, document)]
    return list(dict.fromkeys([*describe_status(name, documents[0], records), *warnings]))


def _has_response_line(
    stream: io.BufferedReader, lines: Sequence[str | bytes], options: ReadOptions
) -> bool:
    """Return whether the first two `lines` are query responses rather than rows of JSON Lines."""
    try:
        objects = [json.loads(lines[0])]
        with suppress(ValueError):  # The second line can be truncated.
            objects.append(json.loads(lines[1]))
    except ValueError, RecursionError:
        return False
    all_series = [series for node in objects for series in find_series(node)]
    if not all_series or (options.is_live and not stream.seekable()):
        return False
    if options.expected_schema:
        columns = points.transpose_records([node for node in objects if isinstance(node, dict)])
        return columns.keys().isdisjoint(options.expected_schema.units)
    return any(len(cells) >= MIN_INFERENCE_ROWS for s in all_series for cells in s.columns.values())


def _has_empty_series(records: list[Record], options: ReadOptions) -> bool:
    """Return whether each of `records` has an empty array, and no number varies among them."""
    if not all(map(_has_empty_array, records)):
        return False
    columns = points.transpose_records(records)
    features = options.expected_schema.units if options.expected_schema else ()
    varying = (cell for cells in columns.values() if len({*map(str, cells)}) > 1 for cell in cells)
    has_data = any(isinstance(c, int | float) or re.match(r"\W*\d", str(c)) for c in varying)
    return columns.keys().isdisjoint(features) and not has_data


def _has_empty_array(record: Record) -> bool:
    arrays = [value for value in record.values() if isinstance(value, list)]
    nested = (array for array in arrays if points.is_array_of(array, dict))
    return [] in arrays or any(all(map(_has_empty_array, array)) for array in nested)


def _has_model_features(tables: list[list[Record]], options: ReadOptions) -> bool:
    """Return whether the model was fitted on the records themselves, not on series in them."""
    features = set(options.expected_schema.units if options.expected_schema else ())
    heads = (points.transpose_records(records[:HEAD_ROWS]) for records in tables)
    return bool(features) and any(features <= columns.keys() for columns in heads)


def _is_within(series: Series, path: str) -> bool:
    return not path or f"{series.path}.".startswith(f"{path}.")


def _has_numbers(records: list[Record], path: str, all_series: Sequence[Series] = ()) -> bool:
    """Return whether `records` can be data, unlike an array of column descriptions."""
    if not records or any(_is_within(s, path) for s in all_series) or _expand_series(records[0]):
        return True
    return any(map(points.is_numeric, points.transpose_records(records[:HEAD_ROWS]).values()))


def _select_series(
    all_series: list[Series], arrays: dict[str, list[Record]], source: Source
) -> list[Series]:
    """Return the series to read; none if an array in `arrays` is the table."""
    selected = [series for series in all_series if _is_within(series, source.variable or "")]
    for path, records in arrays.items() if selected else ():
        if any(_is_within(series, path) for series in selected):
            if all(_expand_series(record) is not None for record in records):
                return []
        elif not source.variable and len(records) > 1 and _has_numbers(records, path):
            if points.find_time_names(points.transpose_records(records)):
                return []
            if selected[0].path:
                hint = format_selection_hint(source, [path, *{s.path: s for s in selected}])
                raise Error(f"{source} has several arrays. {hint}")
    return selected


def _reject_metadata(name: str, records: list[Record]) -> None:
    """Raise an error if `records` only describe longer arrays of an unknown structure."""
    for key, value in points.flatten_object(records[0] if records else {}):
        is_long = isinstance(value, list) and len(value) > max(len(records), MIN_INFERENCE_ROWS)
        if is_long and isinstance(value[0], list | dict):
            raise Error(
                f"{name} has nested arrays at {key}, which are not points with a time and a "
                "number. Convert the rows to model to JSON Lines, with one object on each line."
            )


def _build_table(
    name: str, documents: list[Any], records: list[Record], options: ReadOptions
) -> Table:
    """Return the table of `records`, warning of each failure that they or `documents` report."""
    from anomcli.readers.text.jsonl import build_records_table

    rows, series = [], []
    for record in records:
        if (expanded := _expand_series(record)) is None:
            rows.append(record)
        else:
            rows += expanded
            series.append(record)
    if not series and _has_empty_series(records, options):
        rows, series = [], records
    warnings = _describe_statuses(name, documents, series)
    # With one series, no label distinguishes metrics, so its first label is made the metric name.
    is_single = len(records) == 1 and not options.expected_schema
    if rows and len(series) == len(records) and (is_single or "metric" in options.expected_names):
        keys = [
            key for key, value in series[0].items() if isinstance(value, str) and key in rows[0]
        ]
        if keys and "values" in map(str.lower, rows[0]):
            rows = [row | {"metric": row.get("metric", row.get(keys[0]))} for row in rows]
    if rows:
        return replace(build_records_table(name, rows, options), warnings=warnings)
    if records and (warnings or not options.expected_schema):
        raise Error(" ".join([f"{name} has no rows.", *warnings]))
    names = options.expected_schema.names if options.expected_schema else ()
    table = create_column_table(name, [pl.Series(n, [], pl.String) for n in names], options)
    return replace(table, warnings=warnings)


def _read_limited(read_bytes: Callable[[int], bytes], name: str) -> bytes:
    if len(content := read_bytes(MAX_DOCUMENT_BYTES + 1)) > MAX_DOCUMENT_BYTES:
        raise Error(
            f"{name} is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MB for a JSON "
            "document. Split it, or make JSON Lines of it, which are streamed."
        )
    return content


def _peek_text(stream: io.BufferedReader, encoding: str) -> str:
    return stream.peek(1 << 16).decode(encoding, "replace").removeprefix("\ufeff")


def _read_line(stream: io.BufferedReader) -> bytes:
    """Read up to the end of the next non-blank line."""
    lines = [stream.readline(MAX_DOCUMENT_BYTES + 1)]
    while lines[-1].removeprefix(codecs.BOM_UTF8).isspace():
        lines.append(stream.readline(MAX_DOCUMENT_BYTES + 1))
    return b"".join(lines)


def _decode_documents(content: bytes, name: str, encoding: str) -> list[Any]:
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
        with suppress(msgspec.DecodeError):
            return [msgspec.json.decode(text)]
        documents, end = [], 0  # `json` is slower, but accepts NaN and reports an error's line.
        while match := _NON_WHITESPACE.search(text, end):
            document, end = json.JSONDecoder().raw_decode(text, match.start())
            documents.append(document)
        return documents
    except UnicodeError as error:
        raise Error(f"{name} is not {encoding} text. Name its encoding with --encoding.") from error
    except (ValueError, RecursionError) as error:
        raise Error(f"{name} is not one whole JSON document ({summarize_error(error)}).") from error


def _expand_series(record: Record) -> list[Record] | None:
    """Return the rows of `{"Id": "cpu", "Timestamps": [...], "Values": [...]}`, or else None."""
    if list not in map(type, record.values()):
        return None
    record = {key: value for key, value in record.items() if not is_status_field(key, value)}
    arrays = {key: value for key, value in record.items() if isinstance(value, list)}
    is_parallel = len(arrays) > 1 and len(set(map(len, arrays.values()))) == 1
    if not is_parallel or not all(isinstance(value, str | list) for value in record.values()):
        return None
    rows = zip(*arrays.values(), strict=True)
    return [record | dict(zip(arrays, row, strict=True)) for row in rows]


def _find_record_arrays(value: Any, path: str) -> Iterator[tuple[str, list[Record]]]:
    """Yield each array of records in `value` with its dotted path, such as `data.items`."""
    if isinstance(value, list) and all(isinstance(record, dict) for record in value):
        yield path, value
    elif isinstance(value, dict) and path.count(".") < 10:
        for key, child in value.items():
            yield from _find_record_arrays(child, f"{path}.{key}" if path else key)
