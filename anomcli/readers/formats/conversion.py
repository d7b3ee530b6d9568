"""Convert NumPy and pandas columns to Polars series of the same type, without PyArrow."""

from typing import Any

import numpy as np
import polars as pl

_TICKS_PER_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}


def convert_numpy_vector(name: str, array: np.ndarray) -> pl.Series:
    """NaN, NaT, None and masked values become null."""
    if np.ma.isMaskedArray(array):
        masked_indices = np.flatnonzero(np.ma.getmaskarray(array))
        return convert_numpy_vector(name, np.ma.getdata(array)).scatter(masked_indices, None)
    kind = array.dtype.kind
    if kind in "Mm":
        unit = np.datetime_data(array.dtype)[0]
        if unit not in _TICKS_PER_SECOND and (kind, unit) != ("M", "D"):
            unit = "ns" if unit in ("ps", "fs", "as") else "ms"
        return pl.Series(name, array.astype(f"{kind}8[{unit}]"))
    if kind in "OT":
        strings = [None if cell is None or cell != cell else str(cell) for cell in array]
        return pl.Series(name, strings, pl.String)
    if kind not in "biuf":
        return pl.Series(name, array.astype(str))
    native_dtype = np.dtype("u1") if kind == "b" else array.dtype.newbyteorder("=")
    if kind == "f" and array.dtype.itemsize not in (4, 8):
        native_dtype = np.dtype("f8")
    return pl.Series(name, array.astype(native_dtype, copy=False), nan_to_null=True)


def convert_to_seconds(durations: pl.Series) -> pl.Series:
    """Divide in NumPy, since Polars converts 104 ms to 0.10400000000000001."""
    scale = _TICKS_PER_SECOND[durations.dtype.time_unit]  # type: ignore[attr-defined]
    return convert_numpy_vector(durations.name, durations.to_physical().to_numpy() / scale)


def convert_pandas_frame(frame: Any) -> list[pl.Series]:
    """Return the named or temporal index levels of a frame or series, and then its columns."""
    frame = frame.to_frame() if frame.ndim == 1 else frame
    columns = [
        _convert_pandas_series("time" if level.name is None else str(level.name), level.to_series())
        for level in map(frame.index.get_level_values, range(frame.index.nlevels))
        if level.name is not None or level.dtype.kind in "Mm" or hasattr(level, "to_timestamp")
    ]
    labels = frame.columns
    is_numbered = labels.inferred_type == "integer" and labels.is_monotonic_increasing
    has_no_names = is_numbered and labels[0] == 0
    for label, column in frame.items():
        name = ".".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)
        columns.append(_convert_pandas_series("" if has_no_names else name, column))
    return columns


def _convert_pandas_series(name: str, column: Any) -> pl.Series:
    if hasattr(column.array, "to_timestamp"):  # A period becomes its start time.
        column = column.dt.to_timestamp()
    if column.dtype.kind == "M" and (zone := column.dt.tz) is not None:
        if str(zone) == "UTC" or hasattr(zone, "key"):
            utc_times = _convert_pandas_series(name, column.dt.tz_convert(None))
            return utc_times.dt.replace_time_zone("UTC").dt.convert_time_zone(str(zone))
    elif column.dtype.kind in "iufbMm":
        dtype = getattr(column.dtype, "numpy_dtype", column.dtype)
        if column.dtype.kind in "fMm" or not isinstance(dtype, np.dtype):
            return convert_numpy_vector(name, np.asarray(column))
        masked = np.ma.array(column.to_numpy(dtype, na_value=0), mask=column.isna())
        series = convert_numpy_vector(name, masked)
        return series.cast(pl.Boolean) if column.dtype.kind == "b" else series
    # Polars has no fixed-offset zones, so such times become strings too.
    strings = pl.Series(name, column.astype("string").to_numpy(object, na_value=None), pl.String)
    return strings.cast(pl.Categorical) if column.dtype == "category" else strings
