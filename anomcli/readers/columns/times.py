"""Parse time columns into timestamps, for ordering, and local times, for the hour and weekday."""

import re
from collections.abc import Sequence
from itertools import product

import numpy as np
import polars as pl
from numpy.typing import NDArray

from anomcli.errors import Error, quote_text
from anomcli.frozen import Frozen
from anomcli.readers.columns import numeric_times, zones
from anomcli.readers.columns.numbers import AMBIGUOUS_NUMBER_PATTERN

DATE_PATTERN = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d{2,4}|\d\d?\.\d\d?\.\d{4}"
    r"|\d\d?[ /-][A-Za-z]{3,9}[ /-]\d{2,4}|[A-Za-z]{3,9} +\d\d?,? \d{4}"
)
TIME_OF_DAY_PATTERN = r"\d\d?:\d\d|\d\d\.\d\d\.\d\d$"
BASIC_DATETIME_PATTERN = (  # ISO 8601 with no colons in the time of day: 20260302T101500+0100
    r"\d{4}-?[01]\d-?[0-3]\dT[0-2]\d[0-5]\d([0-6]\d([.,]\d+)?)?(Z|[+-][\d:]{2,5})?$"
)

_EPOCH_FORMAT = "%s"
_MIN_EPOCH_SECONDS = 1e8
_ELAPSED_FORMAT = "elapsed"  # A pseudo-format for plain numbers, such as seconds or cycles.
SERIAL_FORMAT = "serial"  # A pseudo-format for spreadsheets' days since 1899-12-30.
_CALENDAR_FORMATS = ("%Y %m %d", "%Y %m %d %H", "%Y %m %d %H %M", "%Y %m %d %H %M %S")
_ISO_FORMATS = ("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M")
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%B %d %Y", "%B %d, %Y", "%a, %d %b %Y"),
    *("%d/%b/%Y", "%d-%m", "%m-%d", "%b %d"),
)
_TIME_FORMATS = (
    *("%H:%M:%S", "%H:%M:%S%.f", "%H:%M:%S,%3f", "%H:%M", "%H.%M.%S"),
    *("%I:%M:%S %p", "%I:%M:%S%.f %p", "%I:%M %p"),
)
_BASIC_TIME_FORMATS = ("%H%M%S", "%H%M%S%.f", "%H%M%S,%3f", "%H%M")
_SEPARATORS = (" ", "T", ", ", "_", ":", " @ ")
_CTIME_FORMATS = ("%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S %Z %Y", "%a %b %d %I:%M:%S %p %Z %Y")
_FORMATS_BY_DIGIT_COUNT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_ZONE = r"\s*(Z|[+-]\d\d(:?\d\d)?( [A-Z]{3,5})?|\s[A-Z]{3,5})$"
# A time of day must precede the zone, since the end of the date 2026-01-04 also matches `_ZONE`.
_ZONED_TIME = rf"(:.*|(\d{{6}}|[T _]\d{{4}}|\.\d\d\.\d\d)([.,]\d+)?){_ZONE}"
_ZONE_BEFORE_YEAR = r" ([A-Z]{3,5}|[+-]\d{2,4}) \d{4}$"


class Times(Frozen):
    """Arrays (n,) of seconds since 1970; NaN where a cell is invalid or the format lacks them."""

    timestamps: NDArray[np.float64]
    local: NDArray[np.float64]  # wall-clock time


class TimeParser(Frozen):
    formats: tuple[str, ...]  # two if the order of day and month is ambiguous

    @property
    def has_date(self) -> bool:
        return len(self.formats) == 1 and bool(re.search("%[YyFDsc]|^serial$", self.formats[0]))

    @property
    def is_elapsed(self) -> bool:
        return self.formats == (_ELAPSED_FORMAT,)

    @property
    def is_sortable(self) -> bool:
        """Whether later rows have greater times, unlike times of day, which wrap at midnight."""
        return self.has_date or self.is_elapsed

    def parse_naive(self, cells: pl.Series) -> pl.Series:
        """Return the datetimes as written, ignoring UTC offsets; null where no format matches."""
        times = _parse_format(cells, self.formats[0])
        for time_format in (*self.formats[1:], *_list_format_variants(self.formats[0])):
            if times.null_count() == cells.null_count():
                break
            times = times.fill_null(_parse_format(cells, time_format))
        return times

    def parse_times(self, cells: pl.Series, zone: str | None = None) -> Times:
        """Return the times of `cells`. Local times, and cells with no offset, are in `zone` if set.

        Both times are NaN where the result depends on an ambiguous abbreviation, such as IST.
        """
        runs = cells.cast(pl.String).rle().struct  # Interleaved series repeat each time.
        cells, run_lengths = runs.field("value").str.strip_chars(), runs.field("len").to_numpy()
        unknown = np.full(len(cells), np.nan)
        if self.is_elapsed:
            timestamps, local = _parse_elapsed(cells).to_numpy(), unknown
        else:
            local = self.parse_naive(cells).dt.epoch("us").cast(pl.Float64).to_numpy() / 1e6
            offsets = np.zeros(len(cells)) if self.formats == (_EPOCH_FORMAT,) else unknown
            if self.has_date and (designators := _extract_zones(cells, self.formats[0])).count():
                offsets, is_ambiguous = zones.resolve_designators(designators, local, zone)
                local = np.where(is_ambiguous, np.nan, local)
            timestamps = local - np.nan_to_num(offsets)
            if zone and self.has_date:
                is_naive, local = np.isnan(offsets), local.copy()
                timestamps[is_naive] -= zones.get_local_offsets(local[is_naive], zone)
                aware = timestamps[~is_naive]
                local[~is_naive] = aware + zones.get_timestamp_offsets(aware, zone)
        timestamps = np.where(np.isfinite(timestamps) & self.is_sortable, timestamps, np.nan)
        return Times(timestamps.repeat(run_lengths), local.repeat(run_lengths))


def check_zone(zone: str) -> None:
    zones.load_zone(zone)


def describe_invalid_time(cell: str) -> str:
    """Return the error message for a `cell` that `TimeParser.parse_times` returned as NaN."""
    match = re.search(r" ([A-Z]{3,5})( \d{4})?$", cell)
    if match and zones.has_several_offsets(match[1]):
        hint = f"Write a numeric offset, or fit with a --timezone that uses {match[1]}."
        return f"{quote_text(cell)}: {match[1]} stands for several UTC offsets. {hint}"
    return f"{quote_text(cell)} is not a time like the others. Correct it."


def join_time_columns(columns: Sequence[pl.Series]) -> pl.Series:
    """Return the only column, or a date and a time of day or calendar fields, joined by spaces."""
    if len(columns) == 1:
        return columns[0]
    parts = [column.cast(pl.String).str.strip_chars() for column in columns]
    if len(parts) > 2:
        parts = [part.str.strip_suffix(".0") for part in parts]
    return pl.select(pl.concat_str(parts, separator=" ")).to_series()


def infer_time_parser(
    cells: pl.Series,
    location: str,
    explicit_format: str | None,
    saved_format: str | None = None,
    has_date_name: bool = False,
) -> TimeParser:
    """Use `explicit_format`, else `saved_format` if most `cells` match it, else the best match."""
    cells = cells.cast(pl.String).str.strip_chars().replace("", None).drop_nulls()
    if explicit_format:
        option = f"--time-format {explicit_format}"
        try:
            if cells.is_empty() or _count_matches(cells, explicit_format):
                return TimeParser((explicit_format,))
        except pl.exceptions.PolarsError as error:
            raise Error(f"{option} is not a complete strftime format.") from error
        raise Error(f"{location}: {quote_text(cells[0])} does not fit {option}.")
    if cells.is_empty() or (saved_format and 2 * _count_matches(cells, saved_format) > len(cells)):
        return TimeParser((saved_format or _ISO_FORMATS[0],))

    compact = re.fullmatch(r"(19|20)\d+", cells[0]) and _FORMATS_BY_DIGIT_COUNT.get(len(cells[0]))
    for time_format in [compact] if compact else _ISO_FORMATS:  # Faster than the full search.
        if _count_matches(cells, time_format) == len(cells):
            return TimeParser((time_format,))
    with_comma = cells.filter(cells.str.contains(",", literal=True))
    is_grouped = len(with_comma) and with_comma.str.contains(AMBIGUOUS_NUMBER_PATTERN % ",").all()
    if (_parse_elapsed(cells).abs() < _MIN_EPOCH_SECONDS).sum() == len(cells) and not is_grouped:
        days = _parse_elapsed(cells).to_numpy()
        is_serial = has_date_name and numeric_times.is_in_serial_range(days)
        is_serial = is_serial or numeric_times.has_serial_steps(days)
        return TimeParser((SERIAL_FORMAT if is_serial else _ELAPSED_FORMAT,))
    dated = map("".join, product(_DATE_FORMATS, _SEPARATORS, _TIME_FORMATS + _BASIC_TIME_FORMATS))
    formats = (*dated, *_CTIME_FORMATS, *_DATE_FORMATS, *_TIME_FORMATS, _EPOCH_FORMAT)
    if re.fullmatch(r"\d{4}( \d\d?){2,5}", cells[0]):
        formats = (_CALENDAR_FORMATS[cells[0].count(" ") - 2],)
    sample = cells.gather([0, len(cells) // 2])
    characters = set("".join(sample))
    candidates = (f for f in formats if characters.issuperset(re.sub(r"%[.3]?\w", "", f)))
    counts = {f: _count_matches(cells, f) for f in candidates if _count_matches(sample, f)}
    if not counts:
        raise Error(
            f"{location}: cannot read {quote_text(cells[0])} as a time. "
            "Give its format, such as --time-format '%d/%m/%Y %H:%M', or save dates as text."
        )
    best, *ties = (f for f in counts if counts[f] == max(counts.values()))
    swapped = best.replace("%d", "%_").replace("%m", "%d").replace("%_", "%m")
    return TimeParser((best, swapped) if swapped in ties else (best,))


def _count_matches(cells: pl.Series, time_format: str) -> int:
    return _parse_format(cells, time_format).count()


def _list_format_variants(time_format: str) -> list[str]:
    """Return the formats of writers that omit a zero fraction or a zero time of day."""
    if not time_format.endswith(("%S", "%S%.f")):
        return []
    date = re.split("[ T]?%H", time_format)[0]
    return [time_format.removesuffix("%.f") + "%.f", *([date] if date in _DATE_FORMATS else [])]


def _parse_format(cells: pl.Series, time_format: str) -> pl.Series:
    if time_format == _ELAPSED_FORMAT:
        return _parse_elapsed(cells).cast(pl.Int64, strict=False).cast(pl.Datetime)
    cells = cells.cast(pl.String).str.strip_chars()
    if time_format == _EPOCH_FORMAT:
        ticks = cells.cast(pl.Float64, strict=False)
        seconds = ticks / 1000 ** ((ticks.log10() - 8) // 3)  # The magnitude gives s, ms, µs or ns.
        micros = (seconds * 1e6).round().set(ticks < _MIN_EPOCH_SECONDS, None)
        return micros.cast(pl.Int64, strict=False).cast(pl.Datetime("us"))
    if time_format == SERIAL_FORMAT:
        return _parse_serials(cells)
    if time_format.endswith("%H") and "%M" not in time_format:  # Polars requires minutes.
        is_day_end = cells.str.ends_with(" 24")
        times = _parse_format(cells.str.replace(" 24$", " 0") + ":00", time_format + ":%M")
        return times + (is_day_end.cast(pl.Int64) * 86_400_000_000).cast(pl.Duration("us"))
    if re.search("%[HIT]", time_format):
        time_format = re.sub(r"\s*(%[:#]?z|%Z|Z)$", "", time_format).replace(".%f", "%.f")
        if cells.str.contains(_ZONE).any():
            cells = cells.str.replace(_ZONE, "")
    if not re.search("%[YyFDc]", time_format):
        prefixes = ("2000 ", "%Y ") if "%d" in time_format else ("2000-01-01 ", "%Y-%m-%d ")
        cells, time_format = prefixes[0] + cells, prefixes[1] + time_format
    times = cells.str.to_datetime(time_format, time_unit="us", strict=False, cache=False)
    return times.set(times.dt.year() < 1000, None)  # %Y would parse 24 as the year 24.


def _parse_serials(cells: pl.Series) -> pl.Series:
    """Round to the precision of each cell, as 45321.08333 is 02:00:00 and not 01:59:59.7."""
    days, lengths = _parse_elapsed(cells).to_numpy(), cells.str.len_chars().to_numpy()
    seconds = (np.where((days >= 0) & (days < 1e6), days, np.nan) - 25_569) * 86_400
    is_truncated = (lengths <= 10) & (np.abs((seconds + 150) % 300 - 150) < 4.4)  # 4 decimals
    resolution = np.select([is_truncated, lengths < 14], [300, 1], 1e-3)
    micros = pl.Series(np.round(seconds / resolution) * (resolution * 1e6))
    return micros.cast(pl.Int64, strict=False).cast(pl.Datetime("us"))


def _parse_elapsed(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def _extract_zones(cells: pl.Series, time_format: str) -> pl.Series:
    """Return each cell's zone designator, such as Z, +01:00 or CET; null where it has none."""
    if time_format.endswith(("%Z %Y", "%z %Y")):
        return cells.str.extract(_ZONE_BEFORE_YEAR)
    has_zone = cells.str.contains(_ZONED_TIME).fill_null(False)
    if not has_zone.any():
        return cells.clear(len(cells))
    suffixes = cells.str.slice(cells.str.replace(_ZONE, "").str.len_chars()).str.strip_chars()
    return suffixes.set(~has_zone, None)
