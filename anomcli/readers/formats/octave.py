"""Load the text format that Octave's `save` writes by default.

Each variable is a run of `# key: value` lines, starting with its name, and then its data.
"""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from anomcli.readers.formats.variables import Variables, collect_variables


class _Entry(Struct):
    header: dict[str, str]
    lines: list[str] = []


def load_octave(path: Path) -> Variables:
    entries: list[_Entry] = []
    with path.open(encoding="utf-8", errors="replace") as stream:
        for line in stream:
            key, colon, value = line[1:].partition(":") if line[0] in "#%" else ("", "", "")
            if key.strip() == "name":
                entries.append(_Entry({}))
            if entries and colon:
                entries[-1].header[key.strip()] = value.strip()
            elif entries and line[0] not in "#%" and line.strip():
                if not line.endswith("\n"):
                    raise ValueError("the last line is truncated")
                entries[-1].lines.append(line)
    remaining = iter(entries)
    return collect_variables({e.header["name"]: _parse_entry(e, remaining) for e in remaining})


def _parse_entry(entry: _Entry, following: Iterator[_Entry]) -> Any:
    """Return `entry`'s value, consuming its members or captured variables from `following`."""
    kind = entry.header["type"].removeprefix("global ")
    if kind == "cell" or ("length" in entry.header and "string" not in kind):
        member_count = prod(_parse_shape(entry)) if kind == "cell" else int(entry.header["length"])
        members = {}
        for _ in range(member_count):
            member = next(following)
            members[member.header["name"]] = _parse_entry(member, following)
        return members if kind == "scalar struct" else None
    if "complex" in kind or not kind.endswith("matrix") or "permutation" in kind:
        return None

    shape = _parse_shape(entry)
    text = " ".join(entry.lines[1:] if "ndims" in entry.header else entry.lines)
    dtype = kind.split()[0] if "int" in kind else float
    numbers = np.array(text.replace("NA", "NaN").split(), dtype=dtype)
    if kind.startswith("sparse"):
        from scipy.sparse import coo_array

        rows, columns, values = numbers.reshape(int(entry.header["nnz"]), 3).T
        return coo_array((values, (rows.astype(int) - 1, columns.astype(int) - 1)), shape=shape)
    if "diagonal" in kind:
        return None
    # A matrix with `ndims` is written one value a line, column by column.
    return numbers.reshape(shape, order="F" if "ndims" in entry.header else "C")


def _parse_shape(entry: _Entry) -> tuple[int, ...]:
    sizes = entry.lines[0].split() if "ndims" in entry.header else None
    shape = tuple(map(int, sizes or (entry.header["rows"], entry.header["columns"])))
    if min(shape) < 0:
        raise ValueError(f"{entry.header['name']} has the negative shape {shape}")
    return shape
