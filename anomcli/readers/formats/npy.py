"""Load NumPy's .npy and .npz files. Nothing is ever unpickled."""

import zipfile
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from anomcli.readers.formats.variables import Deferred, Matrix, Variables, collect_variables


def load_npy(path: Path) -> Variables:
    array = np.load(path, mmap_mode="r")
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        return collect_variables({"data": array})
    # A new memory map for each batch releases the pages that earlier batches read.
    return {"data": Matrix(array.shape, lambda rows: np.array(np.load(path, mmap_mode="r")[rows]))}


def load_npz(path: Path) -> Variables:
    arrays = {}
    with np.load(path) as npz_file, zipfile.ZipFile(path) as archive:
        for name in npz_file:
            with archive.open(f"{name}.npy") as stream:
                is_v1 = npy.read_magic(stream) == (1, 0)
                header = (npy.read_array_header_1_0 if is_v1 else npy.read_array_header_2_0)(stream)
            arrays[name] = Deferred(header[0], partial(npz_file.get, name))
        return collect_variables(arrays)
