"""The options that decide which alerts are raised."""

import re
from collections.abc import Sequence
from datetime import timedelta

from anomcli.errors import Error, quote_text
from anomcli.frozen import Frozen

DEFAULT_GAP, DEFAULT_MIN_GROUP_SIZE = 30, 3
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}


class AlertOptions(Frozen):
    gap: int = DEFAULT_GAP
    min_group_size: int = DEFAULT_MIN_GROUP_SIZE  # 0 for no groups
    reminder_seconds: float | None = None
    accepted_ids: Sequence[str] = ()  # of incidents, or "all"


def parse_reminder_interval(value: str | timedelta) -> float:
    """Return the seconds in a duration such as `12h` or `1h30m`."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    else:
        text, part = str(value).lower(), r"\s*(\d+(?:\.\d+)?)\s*([smhdw])"
        parts = re.findall(part, text) if re.fullmatch(rf"({part})+\s*", text) else []
        seconds = sum(float(count) * _UNIT_SECONDS[unit] for count, unit in parts)
    if seconds <= 0:
        raise Error(
            f"--remind takes a duration such as 30m, 12h or 1d, not {quote_text(str(value))}."
        )
    return seconds
