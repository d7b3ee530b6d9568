"""Create tables from typed data: data frames, matrices and the arguments of the Python API."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from anomcli.errors import Error
from anomcli.frozen import replace
from anomcli.readers.columns.names import check_column_count, deduplicate_names
from anomcli.readers.columns.numbers import NumberFormat, mask_na_values, parse_numbers
from anomcli.readers.columns.role_inference import infer_roles
from anomcli.readers.columns.schema import Role
from anomcli.readers.columns.zones import format_zoned_times
from anomcli.readers.formats import conversion
from anomcli.readers.formats.read_errors import summarize_error
from anomcli.readers.options import ReadOptions
from anomcli.readers.table import HEAD_ROWS, Batch, ColumnRequest, Indices, Table

type RowReader = Callable[[slice], np.ndarray]

_BATCH_CELLS = 750_000


def compute_batch_size(column_count: int) -> int:
    return max(_BATCH_CELLS // max(column_count, 1), 1)


def create_streamed_table(
    name: str,
    column_names: Sequence[str],
    row_count: int,
    head: pl.DataFrame,
    iter_frames: Callable[[], Iterator[pl.DataFrame]],
    options: ReadOptions,
    keep_types: bool = False,
) -> Table:
    """Return a table that calls `iter_frames` lazily. With `keep_types`, cells keep their dtype."""
    check_column_count(name, len(column_names))
    if not column_names:
        raise Error(f"{name} is empty.")
    number_format = NumberFormat(options.decimal or ".", options.na)

    def build_batch(frame: pl.DataFrame, request: ColumnRequest) -> Batch:
        columns = (_to_plain(c) if i in request.units else c for i, c in enumerate(frame))
        values, problems = parse_numbers(build_frame(columns), request.units, number_format)

        def get_column(index: int) -> pl.Series:
            return _to_plain(frame.to_series(index)).alias(str(index))

        def get_cells(row_indices: Indices | None) -> pl.DataFrame:
            selected = frame if row_indices is None else frame[row_indices]
            return build_frame(selected if keep_types else map(_to_plain, selected))

        return Batch(values, get_column, get_cells, problems)

    def iter_jobs(request: ColumnRequest) -> Iterator[Callable[[], Batch]]:
        return (partial(build_batch, frame, request) for frame in iter_frames())

    names = deduplicate_names(column_names)
    unnamed = frozenset(index for index, column_name in enumerate(column_names) if not column_name)
    # A categorical keeps its dtype, so that categories such as 1 and 2 are not inferred as numbers.
    head = build_frame(c if c.dtype in (pl.Categorical, pl.Enum) else _to_plain(c) for c in head)
    return Table(name, names, unnamed, head, number_format, iter_jobs, size=row_count)


def flatten_structs(columns: Iterable[pl.Series], options: ReadOptions) -> Iterator[pl.Series]:
    """Yield struct fields as columns named `cpu.user`, unless a model expects the whole struct."""
    for column in columns:
        if column.dtype == pl.Struct and column.name not in options.expected_names:
            fields = (
                field.alias(f"{column.name}.{field.name}") for field in column.struct.unnest()
            )
            yield from flatten_structs(fields, options)
        else:
            yield column


def create_column_table(
    name: str, columns: Sequence[pl.Series], options: ReadOptions, keep_types: bool = False
) -> Table:
    columns = list(flatten_structs(columns, options))
    frame = build_frame(columns)
    iter_frames = partial(frame.iter_slices, compute_batch_size(frame.width))
    names, head = [column.name for column in columns], frame.head(HEAD_ROWS)
    return create_streamed_table(name, names, frame.height, head, iter_frames, options, keep_types)


def create_matrix_table(
    name: str, shape: tuple[int, int], read_rows: RowReader, options: ReadOptions
) -> Table:
    """Return a table of unnamed numeric columns. `read_rows` returns a slice of the matrix."""
    height, width = shape
    check_column_count(name, width)
    batch_size = compute_batch_size(width)
    head = _convert_matrix(read_rows(slice(min(HEAD_ROWS, batch_size))))
    table = create_streamed_table(name, [""] * width, height, head, lambda: iter(()), options)

    def build_batch(start: int, request: ColumnRequest) -> Batch:
        matrix = read_rows(slice(start, start + batch_size))
        values = matrix[:, list(request.units)].astype(np.float64, order="F", copy=False)
        return Batch(
            mask_na_values(values, table.number_format),
            lambda index: _convert_matrix(matrix[:, [index]]).to_series(),
            lambda rows: _convert_matrix(matrix if rows is None else matrix[rows]),
        )

    def iter_jobs(request: ColumnRequest) -> Iterator[Callable[[], Batch]]:
        return (partial(build_batch, start, request) for start in range(0, height, batch_size))

    return replace(table, iter_jobs=iter_jobs)


def open_object(data: Any, name: str, options: ReadOptions) -> Table:
    """Return a table of an array, nested lists, dicts, or a Polars or pandas frame or series."""
    try:
        if isinstance(data, pl.Series):
            columns = [data]
        elif isinstance(data, pl.DataFrame | pl.LazyFrame):
            columns = data.lazy().collect().get_columns()
        elif isinstance(data[0] if isinstance(data, list) and data else data, dict):
            columns = pl.DataFrame(data, infer_schema_length=None).get_columns()
        elif hasattr(data, "iloc"):
            columns = conversion.convert_pandas_frame(data)
            level_count = len(columns) - (data.shape[1] if data.ndim == 2 else 1)
            table = create_column_table(name, columns, options, keep_types=True)
            return _exclude_index_levels(table, level_count)
        elif fields := (array := _to_2d_array(data)).dtype.names:
            columns = [conversion.convert_numpy_vector(f, array[f].ravel()) for f in fields]
        elif array.dtype.kind in "biuf" and not np.ma.isMaskedArray(array):
            return create_matrix_table(name, array.shape, array.__getitem__, options)
        else:
            columns = [conversion.convert_numpy_vector("", column) for column in array.T]
        return create_column_table(name, columns, options, keep_types=True)
    except (ValueError, TypeError, pl.exceptions.PolarsError) as error:
        hint = "Pass a path, an array with a row for each observation, or a Polars or pandas frame."
        raise Error(f"cannot read {name} as a table ({summarize_error(error)}). {hint}") from error


def _exclude_index_levels(table: Table, level_count: int) -> Table:
    """Make the first `level_count` columns categorical in the head, so none is inferred a feature.

    They identify rows, and still serve as times, labels and groups. Their cells keep their dtype.
    """
    if not level_count:
        return table
    roles = infer_roles(replace(table, head=table.head[:, :level_count], column_type_cache=[]))
    names = [str(index) for index, role in enumerate(roles) if role not in (Role.TIME, Role.LABEL)]
    head = table.head.with_columns(pl.col(names).cast(pl.String).cast(pl.Categorical))
    return replace(table, head=head)


def _to_2d_array(data: Any) -> np.ndarray:
    array = data if np.ma.isMaskedArray(data) else np.asarray(data)
    if array.ndim not in (1, 2):
        raise ValueError(f"it has {array.ndim} dimensions" if array.ndim else type(data).__name__)
    if array.dtype.kind == "c":
        raise TypeError("its numbers are complex")
    return array[:, None] if array.ndim == 1 else array


def _convert_matrix(matrix: np.ndarray) -> pl.DataFrame:
    return build_frame(conversion.convert_numpy_vector("", c) for c in np.asfortranarray(matrix).T)


def build_frame(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """Return a frame whose columns are named by their indices."""
    return pl.DataFrame([column.alias(str(index)) for index, column in enumerate(columns)])


def _to_plain(column: pl.Series) -> pl.Series:
    """Convert to numbers or strings, the only dtypes of later stages. Durations become seconds."""
    dtype = column.dtype
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        return pl.Series([None if v is None else str(v) for v in column.to_list()], dtype=pl.String)
    if dtype == pl.Duration:
        return conversion.convert_to_seconds(column)
    if isinstance(dtype, pl.Datetime):
        zone = dtype.time_zone
        return format_zoned_times(column, zone) if zone else column.dt.to_string("%F %T%.f")
    return column if dtype.is_numeric() else column.cast(pl.String)
