"""`WRITERS` maps each supported format to a function from (matrix, column names) to bytes."""

import bz2
import gzip
import io
import lzma
import sys
import tempfile
import zipfile
from compression import zstd
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import rdata
from scipy.io import savemat

from tests.support import format_csv_rows

requires_matio = pytest.mark.skipif(
    sys.version_info >= (3, 15) and find_spec("matio") is None,
    reason="mat-io needs h5py, which has no build for this Python version",
)


def _encode_csv(x, names):
    return (",".join(names) + "\n" + format_csv_rows(x)).encode()


def _encode_aligned(x, names):
    rows = [names, *x.tolist()]
    return "".join("".join(f"{cell!s:>26}" for cell in row) + "\n" for row in rows).encode()


def _encode_octave(x, _):
    header = f"# Created by Octave\n# name: X\n# type: matrix\n# rows: {len(x)}\n"
    body = "".join(" " + " ".join(map(str, row)) + "\n" for row in x.tolist())
    return f"{header}# columns: {x.shape[1]}\n{body}\n\n".encode()


def _encode_arff(x, names):
    attributes = "".join(f"@attribute {name} numeric\n" for name in names)
    rows = "".join(",".join(map(str, row)).replace("nan", "?") + "\n" for row in x.tolist())
    return f"% Sites, rigs\n% 1, 2\n@relation r\n{attributes}@data\n{rows}".encode()


def _to_polars(x, names):
    return pl.DataFrame(x, names, orient="row").fill_nan(None)


def _to_pandas(x, names):
    return pd.DataFrame(x, columns=pd.Index(names, dtype=object))


def _wrap_stream_writer(write):
    def encode_table(x, names):
        buffer = io.BytesIO()
        write(buffer, x, names)
        return buffer.getvalue()

    return encode_table


def _wrap_path_writer(suffix, write):
    def encode_table(x, names):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, f"data{suffix}")
            write(str(path), x, names)
            return path.read_bytes()

    return encode_table


def _compress_csv(module, x, names):
    return module.compress(_encode_csv(x, names))


def _save_with_matio(path, variables, version):
    import matio

    matio.save_to_mat(path, variables, version=version)


def create_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


WRITERS = {
    "csv": _encode_csv,
    "european": lambda x, names: _encode_csv(x, names).replace(b",", b";").replace(b".", b","),
    "windows": lambda x, names: b"\xef\xbb\xbf" + _encode_csv(x, names).replace(b"\n", b"\r\n"),
    "tabs": lambda x, names: _encode_csv(x, names).replace(b",", b"\t"),
    "padded": lambda x, names: b"An export\n\n" + _encode_csv(x, names).replace(b",", b" , "),
    "quoted": lambda x, names: _to_polars(x, names).write_csv(quote_style="always").encode(),
    "aligned": _encode_aligned,
    "gzip": partial(_compress_csv, gzip),
    "bzip2": partial(_compress_csv, bz2),
    "xz": partial(_compress_csv, lzma),
    "zstd": partial(_compress_csv, zstd),
    "zip": lambda x, names: create_zip({"data.csv": _encode_csv(x, names)}),
    "jsonl": lambda x, names: _to_polars(x, names).write_ndjson().encode(),
    "json": lambda x, names: _to_polars(x, names).write_json().encode(),
    "parquet": _wrap_stream_writer(lambda file, x, names: _to_polars(x, names).write_parquet(file)),
    "feather": _wrap_stream_writer(
        lambda file, x, names: _to_polars(x, names).write_ipc(file, compression="lz4")
    ),
    "arrow stream": _wrap_stream_writer(
        lambda file, x, names: _to_polars(x, names).write_ipc_stream(file)
    ),
    "arff": _encode_arff,
    "xlsx": _wrap_stream_writer(lambda file, x, names: _to_polars(x, names).write_excel(file)),
    "npy": _wrap_stream_writer(lambda file, x, _: np.save(file, x)),
    "npz": _wrap_stream_writer(lambda file, x, _: np.savez_compressed(file, X=x)),
    "mat4": _wrap_stream_writer(lambda file, x, _: savemat(file, {"X": x}, format="4")),
    "mat5": _wrap_stream_writer(lambda file, x, _: savemat(file, {"X": x})),
    "mat7": _wrap_stream_writer(lambda file, x, _: savemat(file, {"X": x}, do_compression=True)),
    "mat7.3": _wrap_path_writer(
        ".mat", lambda file, x, _: _save_with_matio(file, {"X": x}, "v7.3")
    ),
    "mat table": _wrap_path_writer(
        ".mat", lambda file, x, names: _save_with_matio(file, {"t": _to_pandas(x, names)}, "v7")
    ),
    "octave": _encode_octave,
    "rds": _wrap_path_writer(
        ".rds", lambda file, x, names: rdata.write_rds(file, _to_pandas(x, names))
    ),
    "RData": _wrap_path_writer(".rda", lambda file, x, _: rdata.write_rda(file, {"X": x})),
}
FORMAT_PARAMETERS = [
    pytest.param(name, marks=requires_matio if name in ("mat7.3", "mat table") else ())
    for name in WRITERS
]
