"""Load MATLAB's binary files, v4 to v7.3."""

import sys
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from math import prod
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from anomcli.errors import Error, import_extra
from anomcli.limits import MAX_LOADED_CELLS
from anomcli.readers.formats.variables import Deferred, Variables, collect_variables

_HDF5_VERSION = 2


def load_matlab(path: Path) -> Variables:
    from scipy.io.matlab import loadmat, matfile_version, whosmat

    with path.open("rb") as stream:
        version = matfile_version(stream)[0]
        stream.seek(116)  # The v5 header's offset of subsystem data, such as `table` objects.
        has_objects = version == 1 and bool(stream.read(8).strip(b"\0 "))
    if version == _HDF5_VERSION or has_objects:
        matio = _import_matio()
        shapes = {name: shape for name, (shape, _) in matio.whosmat(str(path)).items()}
        load_values = partial(matio.load_from_mat, str(path))
    else:
        shapes = {name: shape for name, shape, _ in whosmat(path, appendmat=False)}
        load_values = partial(loadmat, path, appendmat=False, spmatrix=False)
    if version == _HDF5_VERSION:
        shapes |= _measure_structs(path, list(shapes))

    values, names_within_limit = {}, [n for n in shapes if prod(shapes[n]) <= MAX_LOADED_CELLS]
    with suppress(Exception):  # On failure, each is loaded separately to isolate the error.
        values = load_values(variable_names=names_within_limit)

    def load_variable(name: str) -> Any:
        return (values if name in values else load_values(variable_names=[name]))[name]

    deferred = {name: Deferred(shapes[name], partial(load_variable, name)) for name in shapes}
    return collect_variables(deferred, _unpack_struct)


def _import_matio() -> ModuleType:
    """Import mat-io, which the `formats` extra omits from Python 3.15 on (see pyproject.toml)."""
    purpose = "Reading MATLAB's v7.3 format or its tables"
    if sys.version_info >= (3, 15) and find_spec("matio") is None:
        major, minor = sys.version_info[:2]
        raise Error(
            f"{purpose} needs h5py, which has no build for Python {major}.{minor}. "
            "Install anomcli with the 'formats' extra on Python 3.14."
        )
    return import_extra("matio", "formats", purpose)


def _measure_structs(path: Path, names: list[str]) -> dict[str, tuple[int, ...]]:
    """Return (cell count,) for each struct of a v7.3 file, since its shape excludes its fields."""
    h5py = import_extra("h5py", "formats", "Reading MATLAB's v7.3 format")

    def count_cells(node: Any) -> int:
        return sum(map(count_cells, node.values())) if isinstance(node, h5py.Group) else node.size

    with h5py.File(path) as file:
        return {n: (count_cells(file[n]),) for n in names if isinstance(file[n], h5py.Group)}


def _unpack_struct(value: Any) -> Any:
    """Convert a struct to a dict of values, and a struct array to a dict of columns."""
    if type(value).__name__ == "MatlabFunction":
        return None
    if not isinstance(value, np.ndarray) or not value.dtype.names:
        return value
    return {key: value[key].item() if value.size == 1 else value[key] for key in value.dtype.names}
