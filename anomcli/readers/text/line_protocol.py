"""Parse InfluxDB line protocol: `measurement,tag=value field=1.5,count=2i timestamp`."""

import re

_NAME = r"(?:\\.|[^\\ ,=])++"
_VALUE = (
    r'"(?:\\.|[^\\"])*+"|-?\d++i|\d++u|[+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?'
    r"|[tT](?:rue)?|TRUE|[fF](?:alse)?|FALSE"
)
_FIELD = rf"({_NAME})=({_VALUE})(?=[, ]|$)"
_POINT = (
    rf"(?P<measurement>{_NAME})(?P<tags>(?:,{_NAME}={_NAME})*+)"
    rf" ++(?P<fields>{_FIELD}(?:,{_FIELD})*+)(?: ++(?P<time>-?\d++))?"
)

INVALID_POINT_MESSAGE = "the line is not line protocol: measurement,tag=value field=1.5 timestamp"


def is_line_protocol(lines: list[bytes]) -> bool:
    """Return whether at least half of the first `lines`, without comments, are points."""
    lines = [line for line in lines if line.strip()[:1] not in b"#"][:20]
    # A log line such as `12:00:01 cpu=3` starts with a time, not with a measurement.
    candidates = (line for line in lines if b"=" in line and not line[:1].isdigit())
    return 2 * sum(parse_point(line) is not None for line in candidates) >= max(len(lines), 1)


def parse_point(line: bytes) -> dict[tuple[str, ...], str | float] | None:
    """Return the cells of `line` by key, or None if it is invalid. Only fields are numbers."""
    if not (point := re.fullmatch(_POINT, line.decode(errors="replace").strip("\0\ufeff \t\r\n"))):
        return None
    cells: dict[tuple[str, ...], str | float] = {
        ("time",): point["time"] and int(point["time"][:20]),
        ("measurement",): _unescape_name(point["measurement"]),
    }
    tags = re.findall(f"({_NAME})=({_NAME})", point["tags"])
    items: list[tuple[str, str | float]] = [(key, _unescape_name(value)) for key, value in tags]
    items += [(key, _parse_value(value)) for key, value in re.findall(_FIELD, point["fields"])]
    for key, value in items:
        name = _unescape_name(key)
        while (name,) in cells:  # A tag and a field can have the same key.
            name += "_2"
        cells[name,] = value
    return cells


def _unescape_name(text: str) -> str:
    return re.sub(r"\\([ ,=])", r"\1", text) if "\\" in text else text


def _parse_value(text: str) -> str | float:
    if text[0] == '"':
        return re.sub(r'\\(["\\])', r"\1", text[1:-1])
    if text[0].isalpha():
        return text[0] in "tT"
    return int(text[:-1]) if text[-1] in "iu" and len(text) < 22 else float(text.rstrip("iu"))
