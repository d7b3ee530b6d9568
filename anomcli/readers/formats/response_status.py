"""Find the fields in which a JSON response reports that its data is incomplete or failed."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from anomcli.errors import format_list

_MAX_QUOTED_CHARACTERS = 300
_SUCCESS = re.compile("complete|ok|success", re.IGNORECASE)
_FAILURE = re.compile("partial|incomplete|error|fail", re.IGNORECASE)


def is_status_field(key: str, value: Any) -> bool:
    """Return whether a field is a status, unlike `"errors": [0, 2]` or `"statusCode": 404`."""
    match key.lower().replace("_", ""), value:
        case "warnings" | "messages" | "errors", list():
            return all(map(_is_message, value))
        case "statuscode", str():
            return value.isalpha()
        case ("ispartial", bool()) | ("nexttoken", str()):
            return True
    return False


def describe_status(
    name: str, envelope: Any, series: Iterable[Mapping[str, Any]] = ()
) -> list[str]:
    """Return a warning for each distinct failure in the top-level `envelope` or in `series`."""
    failures = _quote_failures(envelope) if isinstance(envelope, dict) else []
    # In a series, `status` is usually a label, so it is checked only at the top level.
    match envelope:
        case {"status": str(status)} if _FAILURE.search(status):
            failures.append(_quote_field("status", status))
    series_names: dict[str, list[str]] = {}
    for index, record in enumerate(series, 1):
        labels = (v for k, v in record.items() if isinstance(v, str) and not is_status_field(k, v))
        series_name = next(labels, f"series {index}")
        for failure in _quote_failures(record):
            series_names.setdefault(failure, []).append(series_name)
    failures += [f"{failure} for {format_list(names)}" for failure, names in series_names.items()]
    return [f"{name} may be incomplete: it reports {failure}." for failure in failures]


def _is_message(value: Any) -> bool:
    """Return whether `value` is a string, or an object of strings, that contains a letter."""
    parts = value.values() if isinstance(value, dict) else [value]
    return all(isinstance(part, str) for part in parts) and any(map(str.isalpha, "".join(parts)))


def _quote_failures(fields: Mapping[str, Any]) -> list[str]:
    return [
        _quote_field(key, item)
        for key, value in fields.items()
        if value and is_status_field(key, value)
        if not (isinstance(value, str) and _SUCCESS.fullmatch(value))
        for item in (value if isinstance(value, list) else [value])
    ]


def _quote_field(key: str, value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return f"{key}: {text[:_MAX_QUOTED_CHARACTERS]}" + "..." * (len(text) > _MAX_QUOTED_CHARACTERS)
