"""Join long tables that hold different metrics, since a wide row has a value from each."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from anomcli.errors import Error, format_list
from anomcli.limits import MAX_PIVOT_ROWS
from anomcli.listener import Listener
from anomcli.model.fitted import FittedModel
from anomcli.pipeline.file_keys import assign_file_keys, match_file_keys
from anomcli.pipeline.pivot.detection import is_metric_name_column, is_value_column
from anomcli.pipeline.pivot.expressions import (
    NAME_LABEL,
    assign_expression_names,
    is_expression,
    match_expression_names,
    read_cells,
)
from anomcli.readers.columns.names import normalize_name
from anomcli.readers.columns.schema import FILE_COLUMN, ColumnOptions
from anomcli.readers.opening import is_plain_text, open_table
from anomcli.readers.options import JoinedData, ReadOptions, Source
from anomcli.readers.table import Table

_GetOptions = Callable[[Source], ReadOptions]


def prepare_training_sources(
    sources: Sequence[Source],
    options: ReadOptions,
    column_options: ColumnOptions,
    listener: Listener,
) -> tuple[list[Source], tuple[str, ...]]:
    """Return `sources`, keyed or joined for `fit`, and the metrics named after their files."""
    by = list(map(normalize_name, column_options.by))
    if FILE_COLUMN in by:
        return assign_file_keys(sources), ()
    if column_options.pivot == () or len(sources) < 2:
        return list(sources), ()
    names = assign_expression_names(sources, options)
    if not names and not _has_disjoint_metrics(sources, lambda _: options, by):
        return list(sources), ()
    joined = _join_sources(sources, lambda _: options, names, listener)
    return [joined], tuple(dict.fromkeys(names.values()))


def prepare_sources(
    model: FittedModel,
    sources: Sequence[Source],
    read_options: Mapping[str, Any],
    listener: Listener,
    is_resuming: bool = False,
) -> list[Source]:
    """Return `sources`, keyed or joined for `model`. If `is_resuming`, logs are not joined."""
    if model.schema.by_file:
        return match_file_keys(model, sources, listener)
    pivot, by = model.schema.pivot, list(map(normalize_name, model.schema.by))
    files = (Path(source.path) for source in sources if source.is_file)
    if not pivot or FILE_COLUMN in by or (is_resuming and any(map(is_plain_text, files))):
        return list(sources)
    get_options = partial(model.build_read_options, read_options)
    names = match_expression_names(pivot.file_metrics, sources, get_options, listener)
    if not names and not _has_disjoint_metrics(sources, get_options, by):
        return list(sources)
    return [_join_sources(sources, get_options, names, listener)]


def _has_disjoint_metrics(
    sources: Sequence[Source], get_options: _GetOptions, by: Sequence[str]
) -> bool:
    if len(sources) < 2 or not all(source.can_be_reread for source in sources):
        return False
    first = _read_head_metrics(sources[0], get_options, by)
    others = (_read_head_metrics(source, get_options, by) for source in sources[1:])
    return bool(first) and any(metrics and metrics.isdisjoint(first) for metrics in others)


def _join_sources(
    sources: Sequence[Source],
    get_options: _GetOptions,
    names: Mapping[Source, str],
    listener: Listener,
) -> Source:
    """Concatenate `sources` in memory. `names` has the metric name of each expression."""
    frames, starts, locators = list[pl.DataFrame](), [0], list[Callable[[int], str]]()
    for source in sources:
        with open_table(source, get_options(source)) as table:
            for warning in table.warnings:
                listener.warning(warning)
            for parsed in read_cells(table):
                parsed.raise_first_problem(parsed.batch.problems)
                frame = _rename_columns(parsed.result, table)
                if source in names and is_expression(table):
                    name = pl.lit(names[source], pl.Categorical)
                    frame = frame.insert_column(1, name.alias(NAME_LABEL))
                frames.append(frame)
                starts.append(starts[-1] + len(frame))
                locators.append(parsed.make_locator())
                if starts[-1] > MAX_PIVOT_ROWS:
                    raise Error(
                        f"{format_list(map(str, sources), 3)} hold different metrics, and more "
                        f"than the limit of {MAX_PIVOT_ROWS:,} rows. Merge them in time order."
                    )
    if not frames:
        return sources[0]

    def locate_row(row: int) -> str:
        index = bisect_right(starts, row) - 1
        return locators[index](row - starts[index])

    frame = pl.concat(frames, how="diagonal_relaxed")
    return Source("-", data=JoinedData(frame, tuple(sources), locate_row))


def _read_head_metrics(
    source: Source, get_options: _GetOptions, by: Sequence[str]
) -> set[tuple[object, ...]]:
    """Return the metrics in the table's head; none unless it is long and has decimal points."""
    with suppress(Error), open_table(source, get_options(source)) as table:
        names = list(map(normalize_name, table.names))
        columns = [
            i for i, name in enumerate(names) if is_metric_name_column(name) and name not in by
        ]
        if columns and any(map(is_value_column, names)) and table.number_format.decimal != ",":
            return set(table.head[:, columns].rows())
    return set()


def _rename_columns(cells: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Categorical columns keep their dtype, so that the label `cpu="0"` is not a number."""
    return pl.DataFrame(
        column.cast(pl.Categorical if dtype == pl.Categorical else pl.String).alias(name)
        for column, dtype, name in zip(cells, table.head.dtypes, table.names, strict=True)
    )
