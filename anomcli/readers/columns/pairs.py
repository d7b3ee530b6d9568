"""Read a column of pairs, such as `12.3MiB / 1.9GiB`, as the extra columns NAME/1 and NAME/2."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from anomcli.frozen import replace
from anomcli.readers.columns.names import locate_names
from anomcli.readers.columns.numbers import parse_numbers
from anomcli.readers.options import ReadOptions
from anomcli.readers.table import Batch, ColumnRequest, Job, Table

# A unit is required, because `03 / 2026` can be a date. `-- / --` is a pair of empty cells.
_PAIR_PATTERN = r"^\s*[\d.,]+ ?[A-Za-zµ%/]+ +/ +[\d.,]+ ?[A-Za-zµ%/]+\s*$"
_PART_PATTERNS = {"/1": r"^\s*(.*?)\s*(?: / |$)", "/2": r" / \s*(.*?)\s*$"}  # by name suffix


def remove_pair_columns(options: ReadOptions) -> ReadOptions:
    """Return `options` for a reader, which must not expect the columns that are added later."""
    added = {name + suffix for name in _find_saved_pairs(options) for suffix in _PART_PATTERNS}
    if not added or not (schema := options.expected_schema):
        return options
    names = tuple(name for name in schema.names if name not in added)
    units = {name: unit for name, unit in schema.units.items() if name not in added}
    return replace(options, expected_schema=replace(schema, names=names, units=units))


def add_pair_columns(table: Table, options: ReadOptions) -> Table:
    """Append two columns for each column of pairs. A model gets those that it was fitted with."""
    if options.expected_schema:
        names = _find_saved_pairs(options)
    else:
        texts = (i for i, column in enumerate(table.column_types) if column.kind == "text")
        named = (i for i in texts if i not in table.unnamed_indices)  # A model saves only names.
        names = [table.names[i] for i in named if _has_pairs(table.head.to_series(i))]
    parts = {
        name + suffix: (index, pattern)
        for name, index in zip(names, locate_names(names, table.names), strict=True)
        for suffix, pattern in _PART_PATTERNS.items()
        if index is not None and name + suffix not in table.names
    }
    if not parts:
        return table
    width = len(table.names)
    sources = dict(enumerate(parts.values(), width))

    def extract_part(cells: pl.Series, index: int) -> pl.Series:
        return cells.cast(pl.String).str.extract(sources[index][1]).alias(str(index))

    def append_parts(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.hstack([extract_part(frame.to_series(sources[i][0]), i) for i in sources])

    def run_job(job: Job, request: ColumnRequest) -> Batch:
        batch = job()
        added = pl.DataFrame([extract_part(batch.get_column(sources[i][0]), i) for i in sources])
        units = {i - width: unit for i, unit in request.units.items() if i >= width}
        numbers, bad_cells = parse_numbers(added, units, table.number_format)
        values = np.empty((len(batch), len(request.units)), order="F")
        is_added = np.array(list(request.units)) >= width
        values[:, ~is_added], values[:, is_added] = batch.values, numbers
        problems = [replace(bad, column_index=width + (bad.column_index or 0)) for bad in bad_cells]
        return replace(
            batch,
            values=values,
            get_column=lambda i: added[str(i)] if i >= width else batch.get_column(i),
            get_cells=lambda row_indices: append_parts(batch.get_cells(row_indices)),
            problems=[*batch.problems, *problems],
        )

    def iter_jobs(request: ColumnRequest) -> Iterator[Job]:
        units = {index: unit for index, unit in request.units.items() if index < width}
        jobs = table.iter_jobs(replace(request, units=units))
        return (partial(run_job, job, request) for job in jobs)

    head, names = append_parts(table.head), [*table.names, *parts]
    return replace(table, names=names, head=head, iter_jobs=iter_jobs, column_type_cache=[])


def _find_saved_pairs(options: ReadOptions) -> list[str]:
    names = dict.fromkeys(options.expected_names)
    return [name for name in names if all(name + suffix in names for suffix in _PART_PATTERNS)]


def _has_pairs(cells: pl.Series) -> bool:
    if cells.dtype != pl.String or not cells.str.contains(" / ", literal=True).any():
        return False
    return 2 * cells.str.contains(_PAIR_PATTERN).sum() > cells.str.contains("[0-9]").sum()
