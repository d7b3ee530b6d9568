"""Load .RData and .rds files with rdata's parser. Its converter aborts on any unknown object."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from anomcli.errors import import_extra
from anomcli.readers.formats.conversion import convert_numpy_vector
from anomcli.readers.formats.variables import Variables, check_cell_count, collect_variables

_LATIN_1_FLAG = 4
_SECONDS_PER_UNIT = {"secs": 1, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}


def load_r(path: Path) -> Variables:
    parser = import_extra("rdata", "formats", "Reading R's files").parser
    with path.open("rb") as stream:
        is_workspace = stream.read(2) == b"RD"
    constructors = dict(parser.DEFAULT_ALTREP_MAP)
    for kind in (b"compact_intseq", b"compact_realseq"):
        constructors[kind] = partial(_expand_sequence, constructors[kind])
    extension = ".rda" if is_workspace else ".rds"
    root = parser.parse_file(path, extension=extension, altrep_constructor_dict=constructors).object
    nodes = dict(_iter_pairlist(root)) if is_workspace else {"data": root}
    return collect_variables(nodes, _convert_node)


def _expand_sequence(constructor: Callable[[Any], Any], state: Any) -> Any:
    """Check the length first, since R stores 1:n in a few bytes for any n."""
    check_cell_count("a sequence", (state.value[0],))
    return constructor(state)


def _iter_pairlist(node: Any) -> Iterator[tuple[str, Any]]:
    """Yield the (name, node) pairs of a workspace, or of an object's attributes."""
    while node is not None and node.info.type.name == "LIST":
        yield _decode_string((node.tag.referenced_object or node.tag).value) or "", node.value[0]
        node = node.value[1]


def _decode_string(node: Any) -> str | None:
    encoding = "latin-1" if node.info.gp & _LATIN_1_FLAG else "utf-8"
    return None if node.value is None else node.value.decode(encoding, "replace")


def _decode_strings(node: Any) -> list[Any]:
    return list(map(_decode_string, node.value)) if node and node.info.type.name == "STR" else []


def _convert_node(node: Any) -> Any:
    """Return a value for `collect_variables`; None for functions, environments and the like."""
    kind, attributes = node.info.type.name, dict(_iter_pairlist(node.attributes))
    classes, names = (_decode_strings(attributes.get(key)) for key in ("class", "names"))
    if kind == "VEC" and "POSIXlt" in classes:
        return _convert_posixlt({n: part.value for n, part in zip(names, node.value, strict=True)})
    if kind == "VEC":
        members = list(zip(names or range(1, len(node.value) + 1), node.value, strict=True))
        if "data.frame" not in classes:
            return dict(members)
        return [column for name, member in members for column in _convert_member(str(name), member)]
    if kind == "STR":
        return pl.Series(_decode_strings(node), dtype=pl.String)
    if kind not in ("LGL", "INT", "REAL"):
        return None
    vector = _convert_vector(node.value, classes, attributes)
    if len(shape := attributes["dim"].value if "dim" in attributes else []) < 2:
        return vector.cast(pl.Boolean) if kind == "LGL" else vector
    names = _decode_strings(attributes["dimnames"].value[-1]) if "dimnames" in attributes else []
    if not names or len(shape) > 2:
        return vector.to_numpy().reshape(shape, order="F")
    height = int(shape[0])
    return [vector.slice(i * height, height).alias(name or "") for i, name in enumerate(names)]


def _convert_member(name: str, node: Any) -> list[pl.Series]:
    """Return the columns of a data frame's member: several for a matrix, as `scale` returns."""
    if isinstance(value := _convert_node(node), np.ndarray) and value.ndim == 2:
        value = [convert_numpy_vector(str(i), column) for i, column in enumerate(value.T, 1)]
    if isinstance(value, list):
        return [c.alias(f"{name}.{c.name}" if len(value) > 1 else name) for c in value]
    return [value.alias(name)] if isinstance(value, pl.Series) else []


def _convert_vector(array: np.ndarray, classes: list[str], attributes: dict[str, Any]) -> pl.Series:
    if "integer64" in classes:  # The bytes of each double hold an int64.
        integers = array.astype(float).view(np.int64)
        return convert_numpy_vector("", np.ma.masked_equal(integers, np.iinfo(np.int64).min))
    column = convert_numpy_vector("", array)
    if "factor" in classes:
        levels = pl.Series(_decode_strings(attributes["levels"]), dtype=pl.Categorical)
        return levels.gather(column - 1)
    if "Date" in classes:
        return column.cast(pl.Int32, strict=False).cast(pl.Date)
    if "difftime" in classes:
        return column.cast(pl.Float64) * _SECONDS_PER_UNIT[_decode_strings(attributes["units"])[0]]
    if "POSIXct" in classes:
        zone = None  # Without a `tzone`, R uses the local zone.
        with suppress(LookupError, ValueError, OSError):
            zone = ZoneInfo(_decode_strings(attributes["tzone"])[0])
        times = [
            str(datetime.fromtimestamp(seconds, UTC).astimezone(zone)) if is_finite else None
            for seconds, is_finite in zip(column, column.is_finite(), strict=True)
        ]
        return pl.Series(times, dtype=pl.String)
    return column


def _convert_posixlt(fields: dict[str, np.ndarray]) -> pl.Series:
    keys = ("year", "mon", "mday", "hour", "min", "sec")
    year, month, day, hour, minute, second = (convert_numpy_vector(k, fields[k]) for k in keys)
    minutes = pl.datetime(year + 1900, month + 1, day, hour, minute)
    return pl.select(minutes + pl.duration(microseconds=pl.lit(second * 1e6).round())).to_series()
