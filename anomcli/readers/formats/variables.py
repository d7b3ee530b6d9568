"""Select a table from a file of named variables."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np
import polars as pl

from anomcli.errors import Error, format_count
from anomcli.frozen import Frozen, replace
from anomcli.limits import MAX_LOADED_CELLS
from anomcli.readers.columns.names import deduplicate_names, locate_names
from anomcli.readers.formats import convention, frames
from anomcli.readers.formats.conversion import convert_numpy_vector, convert_pandas_frame
from anomcli.readers.formats.read_errors import format_selection_hint, wrap_read_errors
from anomcli.readers.options import ReadOptions, Source
from anomcli.readers.table import Batch, ColumnRequest, Indices, Table


class Matrix(Frozen):
    """A numeric matrix whose rows are read on demand."""

    shape: tuple[int, int]
    read_rows: frames.RowReader

    @classmethod
    def from_array(cls, array: np.ndarray) -> Matrix:
        matrix = array[:, None] if array.ndim == 1 else array
        return cls(matrix.shape, matrix.__getitem__)


class Unreadable(Frozen):
    """A variable that failed to load. It raises an error only if it is selected."""

    message: str
    shape: tuple[int, int]


class Deferred(Frozen):
    """A value whose shape is known before it is loaded."""

    shape: tuple[int, ...]
    load: Callable[[], Any]


Variable = Matrix | list[pl.Series]
Variables = dict[str, Variable | Unreadable]


def collect_variables(
    values: Mapping[Any, Any], convert: Callable[[Any], Any] = lambda value: value, prefix: str = ""
) -> Variables:
    """Return the tabular `values` by name. A struct's fields are named `struct.field`.

    `convert` maps a library's value to an array, a frame, a list of columns or a dict of values.
    """
    variables: Variables = {}
    for key, value in values.items():
        name, shape = f"{prefix}{key}", (0, 0)
        try:
            with wrap_read_errors(name, "a table"):
                if isinstance(value, Deferred):
                    if prod(value.shape) > MAX_LOADED_CELLS:
                        shape = (prod(value.shape), 1)  # It stays a candidate for selection.
                    check_cell_count(name, value.shape)
                    value = value.load()
                if isinstance(value := convert(value), Mapping):
                    fields = collect_variables(value, convert, f"{name}.")
                    variables |= _combine_fields(name, fields) | fields
                elif (variable := _convert_value(name, value)) is not None:
                    variables[name] = variable
        except Error as error:
            variables[name] = Unreadable(str(error), shape)
    return variables


def check_cell_count(name: str, shape: tuple[int, ...]) -> None:
    if (cell_count := int(prod(shape))) > MAX_LOADED_CELLS:
        raise Error(
            f"{name} has {cell_count:,} cells; the limit in this format is {MAX_LOADED_CELLS:,}. "
            "Save it as Parquet or CSV, which are streamed."
        )


def select_table(
    variables: Variables, source: Source, options: ReadOptions, default_names: tuple[str, ...]
) -> Table:
    """Return `source.variable`, else the first of `default_names`, else the only table."""
    name = _select_name(variables, source, default_names)
    variable = _require_readable(variables[name], source)
    table_name = str(replace(source, variable=name))
    if isinstance(variable, Matrix):
        if default_names == convention.LABEL_VARIABLES and variable.shape[0] == 1:
            variable = Matrix.from_array(variable.read_rows(slice(1)).T)
        table = frames.create_matrix_table(table_name, variable.shape, variable.read_rows, options)
    else:
        table = frames.create_column_table(table_name, variable, options)
    table = replace(table, has_validation=convention.has_validation(name, variables))
    if (label_name := convention.get_label_variable(name)) is None or label_name not in variables:
        return table
    labels = _require_readable(variables[label_name], source)
    label_name, row_count = label_name.rpartition(".")[2], _get_shape(variable)[0]
    if len(label_column := _to_column(labels)) == row_count:
        return _append_labels(table, label_column, label_name)
    expected, actual = format_count(row_count, "row"), format_count(_count_cells(labels), "label")
    message = f"{table_name} has {expected}, but {label_name} has {actual}."
    return replace(table, label_mismatch=message)


def _select_name(variables: Variables, source: Source, default_names: tuple[str, ...]) -> str:
    names = list(variables)
    for name in (source.variable,) if source.variable else default_names:
        fields = [other for other in names if other.endswith(f".{name}")]
        if name in variables or len(fields) == 1:
            return name if name in variables else fields[0]
    if not names:
        raise Error(f"{source.container} holds no numeric matrix or table.")
    if source.variable:
        if (index := locate_names([source.variable], names)[0]) is not None:
            return names[index]
        problem = f"has no table named {source.variable}"
    else:
        tables = [name for name in names if _count_cells(variables[name]) > 1]
        candidates = [name for name in tables if name.rpartition(".")[0] not in tables] or names
        if len(candidates) == 1:
            return candidates[0]
        problem = f"has no variable named {' or '.join(default_names)}"
    raise Error(f"{source.container} {problem}. {format_selection_hint(source, names)}")


def _require_readable(variable: Variable | Unreadable, source: Source) -> Variable:
    if isinstance(variable, Unreadable):
        raise Error(f"{source.container}: {variable.message}")
    return variable


def _append_labels(table: Table, labels: pl.Series, name: str) -> Table:
    label_index = len(table.names)
    labels, batch_size = labels.alias(str(label_index)), frames.compute_batch_size(label_index)

    def build_batch(job: Callable[[], Batch], start: int) -> Batch:
        batch = job()
        batch_labels = labels.slice(start, len(batch))

        def get_column(index: int) -> pl.Series:
            return batch_labels if index == label_index else batch.get_column(index)

        def get_cells(row_indices: Indices | None) -> pl.DataFrame:
            selected = batch_labels if row_indices is None else batch_labels.gather(row_indices)
            return batch.get_cells(row_indices).hstack([selected])

        return replace(batch, get_column=get_column, get_cells=get_cells)

    def iter_jobs(request: ColumnRequest) -> Iterator[Callable[[], Batch]]:
        if label_index in request.units:
            raise Error(f"{name} is the label of {table.name}, so it cannot be a feature.")
        for batch_index, job in enumerate(table.iter_jobs(request)):
            yield partial(build_batch, job, batch_index * batch_size)

    names = deduplicate_names([*table.names, name])
    head = table.head.hstack([labels.head(table.head.height)])
    return replace(table, names=names, head=head, iter_jobs=iter_jobs, label_column=label_index)


def _combine_fields(struct_name: str, fields: Variables) -> Variables:
    """Return the struct as one table if its non-scalar `fields` are vectors of equal length."""
    vectors = {
        name.removeprefix(f"{struct_name}."): field
        for name, field in fields.items()
        if not isinstance(field, Unreadable) and _count_cells(field) > 1
    }
    shapes = {_get_shape(vector) for vector in vectors.values()}
    if len(set(map(prod, shapes))) != 1 or any(min(shape) > 1 for shape in shapes):
        return {}
    return {struct_name: [_to_column(vector).alias(name) for name, vector in vectors.items()]}


def _convert_value(name: str, value: Any) -> Variable | None:
    if isinstance(value, pl.Series):
        return Matrix.from_array(value.to_numpy()) if value.dtype.is_float() else [value.alias("")]
    if isinstance(value, list):
        return value if all(isinstance(column, pl.Series) for column in value) else None
    if hasattr(value, "iloc"):
        return convert_pandas_frame(value)
    if hasattr(value, "tocsr"):
        check_cell_count(name, value.shape)
        value.tocsc().check_format(full_check=True)
        sparse = value.tocsr()
        return Matrix(sparse.shape, lambda rows: sparse[rows].toarray())
    if not hasattr(value, "dtype"):  # An opaque object of the library.
        return None
    array = np.asarray(value)
    if array.dtype.names and array.ndim == 1:
        columns = [_convert_vector(field, array[field]) for field in array.dtype.names]
        return [column for column in columns if column is not None]
    if array.dtype.kind in "biuf" and array.ndim in (1, 2):
        return Matrix.from_array(array)
    column = _convert_vector("", array)
    return [column] if column is not None and len(column) > 1 else None


def _convert_vector(name: str, array: np.ndarray) -> pl.Series | None:
    """Return a vector of numbers, times or strings as a column; None for any other `array`."""
    if array.dtype.names or array.dtype.kind == "c" or array.size != max(array.shape, default=-1):
        return None
    if array.dtype.kind != "O":
        return convert_numpy_vector(name, array.ravel())
    cells = [np.ravel(cell) for cell in array.ravel()]
    if any(cell.size > 1 or cell.dtype.kind in "OV" for cell in cells):
        return None
    return pl.Series(name, [str(cell[0]) if cell.size else None for cell in cells], pl.String)


def _to_column(vector: Variable) -> pl.Series:
    if isinstance(vector, Matrix):
        return convert_numpy_vector("", vector.read_rows(slice(None)).ravel())
    return vector[0]


def _get_shape(variable: Variable | Unreadable) -> tuple[int, int]:
    if not isinstance(variable, list):
        return variable.shape
    return len(variable[0]) if variable else 0, len(variable)


def _count_cells(variable: Variable | Unreadable) -> int:
    return prod(_get_shape(variable))
