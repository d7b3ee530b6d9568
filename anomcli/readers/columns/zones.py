"""UTC offsets from `zoneinfo`. The database that is compiled into Polars may be outdated."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from anomcli.errors import Error, quote_text

type Seconds = NDArray[np.float64]

_DAY = 86_400  # seconds
_EPOCH = datetime(1970, 1, 1)
_DAY_RANGE = (-718_000, 2_932_000)  # Days since 1970 that are within the range of `datetime`.
_UTC_NAMES = ("Z", "UTC", "GMT")


@cache
def load_zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError) as error:
        message = f"{quote_text(name)} is not a time zone, such as Europe/Berlin or UTC."
        raise Error(message) from error


def parse_offset(text: str) -> int | None:
    """Return the offset in seconds of Z, UTC, GMT, +01, +0100 or +01:00; None for other `text`."""
    if match := re.match(r"([+-])(\d\d):?(\d\d)?", text):
        return int(match[1] + "60") * (60 * int(match[2]) + int(match[3] or 0))
    return 0 if text in _UTC_NAMES else None


def get_timestamp_offsets(timestamps: Seconds, zone: str) -> Seconds:
    """Return the UTC offset in seconds of `zone` at each of `timestamps`."""
    zone_info = load_zone(zone)
    return _evaluate_offsets(timestamps, lambda second: datetime.fromtimestamp(second, zone_info))


def get_local_offsets(local: Seconds, zone: str) -> Seconds:
    """Return the UTC offset of each `local` time in `zone`.

    A repeated or skipped local time gets the offset from before the transition, as in PEP 495.
    """
    epoch = _EPOCH.replace(tzinfo=load_zone(zone))
    return _evaluate_offsets(local, lambda second: epoch + timedelta(seconds=second))


def format_zoned_times(times: pl.Series, zone: str) -> pl.Series:
    """Return a Datetime column as ISO 8601 text, with the local time and UTC offset of `zone`."""
    utc = times.to_physical().cast(pl.Datetime(times.dtype.time_unit))  # type: ignore[attr-defined]
    if (fixed_offset := parse_offset(zone)) is not None:
        return _format_with_offset(utc, fixed_offset)
    offsets = get_timestamp_offsets(utc.dt.epoch("s").cast(pl.Float64).to_numpy(), zone)
    text = pl.Series(times.name, dtype=pl.String).clear(len(times))
    for offset in np.unique(offsets[~np.isnan(offsets)]):
        rows = np.flatnonzero(offsets == offset)
        # ISO 8601 offsets have no seconds, unlike those of local mean time.
        text.scatter(rows, _format_with_offset(utc.gather(rows), 60 * round(offset / 60)))
    return text


def resolve_designators(
    designators: pl.Series, local: Seconds, zone: str | None
) -> tuple[Seconds, NDArray[np.bool_]]:
    """Return the UTC offset of each designator (Z, +01:00, CET), and a mask of the ambiguous ones.

    The offset is NaN for a null, and for an abbreviation that the zone database lacks.
    """
    names = designators.drop_nulls().unique().to_list()
    fixed = {name: parse_offset(name) for name in names}
    offsets = designators.replace_strict(fixed, default=None, return_dtype=pl.Float64).to_numpy()
    is_ambiguous = np.zeros(len(local), bool)
    abbreviations = [name for name in names if fixed[name] is None]
    if not abbreviations:
        return offsets, is_ambiguous
    offsets = offsets.copy()
    years = pl.Series(local * 1e3, nan_to_null=True).cast(pl.Datetime("ms")).dt.year().clip(2, 9998)
    for name in abbreviations:
        has_name = designators == name
        for year in years.filter(has_name).drop_nulls().unique():
            rows = (has_name & (years == year)).arg_true().to_numpy()
            zone_offsets = [o for n, o in _list_abbreviations(zone or "UTC", year) if n == name]
            if zone and len(zone_offsets) > 1:  # The zone redefined it, as MSK in 2014.
                offsets[rows] = get_local_offsets(local[rows], zone)
            elif zone_offsets:
                offsets[rows] = zone_offsets[0]
            else:
                offsets[rows], is_ambiguous[rows] = _resolve_abbreviation(name, year, names, zone)
    return offsets, is_ambiguous


def has_several_offsets(abbreviation: str) -> bool:
    """Return whether zones differ in the offset of `abbreviation` in the current year."""
    return len(_count_zones_by_offset(abbreviation, datetime.now(UTC).year)) > 1


def _count_zones_by_offset(abbreviation: str, year: int) -> Counter[float]:
    zones = _list_all_abbreviations(year)
    return Counter(offset for pairs in zones for name, offset in pairs if name == abbreviation)


def _resolve_abbreviation(
    name: str, year: int, designators: list[str], zone: str | None
) -> tuple[float, bool]:
    """Return the offset of `name` over all zones, and whether its ambiguity affects the result.

    Without a `zone` to convert to, a constant error in the offset changes neither the local times
    nor their differences. So an ambiguous `name` is accepted if it is the only one of the
    `designators`, or if one zone uses them all (PST and PDT). It gets the offset of most zones,
    which keeps a run with only PST consistent with an earlier run with only PDT.
    """
    zones, counts = _list_all_abbreviations(year), _count_zones_by_offset(name, year)
    if len(counts) < 2:
        return next(iter(counts), np.nan), False
    offset, zone_count = counts.most_common(1)[0]
    if 2 * zone_count <= counts.total():
        offset = 0.0
    is_consistent = len(designators) == 1 or any(
        (name, offset) in pairs and dict(pairs).keys() >= set(designators) for pairs in zones
    )
    return offset, bool(zone) or not is_consistent


@cache
def _list_abbreviations(zone: str, year: int) -> set[tuple[str | None, float]]:
    """Return the (abbreviation, offset) pairs of `zone` in `year`, sampled once a quarter."""
    zone_info = load_zone(zone)
    samples = [datetime(year, month, 1, tzinfo=zone_info) for month in (1, 4, 7, 10)]
    samples.append(datetime(year, 12, 31, 23, 59, tzinfo=zone_info))
    return {(sample.tzname(), _get_offset(sample)) for sample in samples}


@cache
def _list_all_abbreviations(year: int) -> list[set[tuple[str | None, float]]]:
    return [_list_abbreviations(zone, year) for zone in _list_zones()]


@cache
def _list_zones() -> set[str]:
    from zoneinfo import available_timezones

    return available_timezones()


def _evaluate_offsets(seconds: Seconds, to_datetime: Callable[[int], datetime]) -> Seconds:
    """Return the offset of `to_datetime` at each of `seconds`; NaN where `seconds` is NaN.

    It is evaluated at both ends of each distinct day, and transitions are found by bisection.
    """
    days = pl.Series(np.floor(seconds / _DAY), nan_to_null=True).drop_nulls().clip(*_DAY_RANGE)
    starts: list[int] = []
    offsets = [np.nan]
    for day in days.cast(pl.Int64).unique().sort():
        span = range(day * _DAY, (day + 1) * _DAY)
        first, last = _get_offset(to_datetime(span[0])), _get_offset(to_datetime(span[-1]))
        if first != offsets[-1]:
            starts.append(span[0])
            offsets.append(first)
        if last != first:
            index = bisect_left(span, True, key=lambda s: _get_offset(to_datetime(s)) == last)
            starts.append(span[index])
            offsets.append(last)
    result = np.array(offsets)[np.searchsorted(starts, seconds, side="right")]
    return np.where(np.isnan(seconds), np.nan, result)


def _get_offset(time: datetime) -> float:
    return (time.utcoffset() or timedelta()).total_seconds()


def _format_with_offset(utc: pl.Series, offset: int) -> pl.Series:
    delta = timedelta(seconds=offset)
    suffix = _EPOCH.replace(tzinfo=timezone(delta)).strftime("%:z")
    return (utc + delta).dt.to_string("%F %T%.f" + suffix)
