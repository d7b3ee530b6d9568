"""Load Weka's ARFF format. SciPy's reader fails on strings, non-ASCII text and plain dates."""

import re
from pathlib import Path

import polars as pl

from anomcli.readers.formats.variables import Variables

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_COMMENT = r"(?:^|\s)%.*|% *[^,\s].*"  # not the unit of a cell such as `40%`
_ATTRIBUTE = re.compile(rf"(?im)^[ \t]*@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{|string|)")


def load_arff(path: Path) -> Variables:
    text = path.read_text("utf-8-sig", "replace")
    header, body = re.split(r"(?im)^[ \t]*@data\b", text, maxsplit=1)
    attributes, lines = _ATTRIBUTE.findall(header), pl.Series(body.split("\n"))
    lines = lines.str.replace_all(f"({_QUOTED})|{_COMMENT}", "$1").str.strip_chars()
    lines = lines.filter(lines != "").str.replace(r",\s*\{[\d.]+\}$", "")  # weights
    rows = lines.str.extract_all(rf"{_QUOTED}|[^,\s][^,\t]*").list
    if len(bad_rows := ((rows.len() != len(attributes)) | lines.str.starts_with("{")).arg_true()):
        raise ValueError(f"row {bad_rows[0] + 1} is sparse, or its length is not {len(attributes)}")
    columns = []
    for index, (name, is_text) in enumerate(attributes):
        cells = rows.get(index).str.strip_chars().replace("?", None).str.strip_chars("'\"")
        columns.append((cells.cast(pl.Categorical) if is_text else cells).alias(name.strip("'\"")))
    return {"data": columns}
