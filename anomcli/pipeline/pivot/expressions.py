"""Name the results of Prometheus expressions, which have no metric name, after their files."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import polars as pl

from anomcli.errors import Error, format_list
from anomcli.listener import Listener
from anomcli.pipeline.cursor import BatchResult, Cursor
from anomcli.readers.columns.names import deduplicate_names, normalize_name
from anomcli.readers.opening import open_table
from anomcli.readers.options import ReadOptions, Source
from anomcli.readers.table import ColumnRequest, Table

NAME_LABEL = "__name__"


def is_prometheus_response(table: Table) -> bool:
    """Return whether the columns of `table` are `time`, categorical labels and a text `value`."""
    return (
        table.reader is None
        and (table.names[0], table.names[-1]) == ("time", "value")
        and table.head.dtypes[-1] == pl.String
        and all(dtype == pl.Categorical for dtype in table.head.dtypes[1:-1])
    )


def is_expression(table: Table) -> bool:
    return is_prometheus_response(table) and NAME_LABEL not in table.names


def assign_expression_names(sources: Sequence[Source], options: ReadOptions) -> dict[Source, str]:
    """Return the metric name of each expression in `sources`; none if all are one expression.

    A file belongs to the first metric that it does not conflict with, as another time range does.
    """
    metrics, indices, has_names = list[pl.DataFrame](), dict[Source, int](), False
    for source in sources:
        with open_table(source, options) as table:
            if not is_expression(table):
                if NAME_LABEL not in table.names:
                    return {}
                has_names = True
                continue
            if table.head.is_empty():
                continue
            samples = _read_samples(table)
        matches = (i for i, metric in enumerate(metrics) if not _has_conflict(samples, metric))
        indices[source] = index = next(matches, len(metrics))
        metrics[index : index + 1] = [pl.concat([*metrics[index : index + 1], samples])]
    if len(metrics) + has_names < 2:
        return {}
    first_sources = {index: source for source, index in reversed(indices.items())}
    stems = [_get_stem(first_sources[i]) or f"value{i + 1}" for i in range(len(metrics))]
    names = deduplicate_names(stems)
    return {source: names[index] for source, index in indices.items()}


def match_expression_names(
    metrics: Sequence[str],
    sources: Sequence[Source],
    get_options: Callable[[Source], ReadOptions],
    listener: Listener,
) -> dict[Source, str]:
    """Map each expression in `sources` to one of `metrics`: by file name, or else by order."""

    def is_candidate(source: Source) -> bool:
        if not source.can_be_reread:
            return len(sources) > 1
        with open_table(source, get_options(source)) as table:
            return is_expression(table) or table.head.is_empty()

    expressions, names = list(filter(is_candidate, sources if metrics else ())), {}
    for source in expressions:
        stem = normalize_name(_get_stem(source))
        if matches := [metric for metric in metrics if normalize_name(metric) in stem]:
            names[source] = max(matches, key=len)
    if not (unmatched := [source for source in expressions if source not in names]):
        return names
    unused = [metric for metric in metrics if metric not in names.values()]
    paths = format_list(map(str, unmatched))
    if len(unused) != len(unmatched):
        raise Error(
            f"{paths} has no metric name. Put one of {format_list(metrics)} in "
            "each file's name, or give one file for each, in that order."
        )
    listener.note(f"Read {paths} as {format_list(unused)}, in that order.")
    return names | dict(zip(unmatched, unused, strict=True))


def _get_stem(source: Source) -> str:
    """Return the file name without its extension; empty for a pipe or a frame."""
    return Path(source.path).stem if source.is_file and not source.original_name else ""


def read_cells(table: Table) -> Iterator[BatchResult[pl.DataFrame]]:
    return Cursor(table).map_batches(ColumnRequest({}), lambda batch: batch.get_cells(None))


def _read_samples(table: Table) -> pl.DataFrame:
    """Return each sample's `key`, a hash of its time and labels, and its `value`."""
    cells = pl.concat(parsed.result for parsed in read_cells(table)).cast(pl.String)
    cells.columns = table.names
    pairs = (pl.lit(f"{name}=") + pl.col(name) for name in sorted(table.names[:-1]))
    return cells.select(key=pl.concat_str(pairs, ignore_nulls=True).hash(), value="value")


def _has_conflict(samples: pl.DataFrame, other: pl.DataFrame) -> bool:
    """Return whether most shared samples differ. One may, as a range's last point is revised."""
    shared = samples.join(other, on="key")
    different = shared.filter(pl.col("value") != pl.col("value_right"))
    return len(different) > len(shared) / 2 and len(shared) > min(len(samples), len(other)) / 10
