"""A column's baseline from before an incident, and the tests of a row against it.

For an adaptive model, values are those after any transform, less their seasonal part. For a fixed
one, and in fields that say so, they are in input units.
"""

from typing import NamedTuple

from msgspec import Struct, field

from anomcli.alerting.events import SECONDS_PER_DAY

PERIODS_PER_DAY = 8
MAJOR_SEVERITY = 2  # of a column that is a fault in its own right
_MAX_RELATIVE_SHIFT = 0.5  # of a new baseline
_MAX_DRIFT_FRACTION = 0.15  # of a steady shift, from one half-day or day to the next
_EXCESS_MARGIN, _EXCESS_MARGIN_SECONDS = 1.5, 1_800


class Row(NamedTuple):
    """One row of a series. The first four lists have an entry for each feature."""

    inputs: list[float]  # in input units; NaN if empty
    values: list[float]
    forecasts: list[float]
    levels: list[float]
    position: int  # in the `SeriesBatch`
    tick: int
    local_time: float
    severity: float
    is_muted: bool
    culprits: dict[int, float]  # if flagged: the severity of each column at fault, worst first


class Period(Struct, array_like=True):
    """The deviations from the baseline during an eighth of a day."""

    count: int = 0
    total: float = 0
    squares: float = 0
    has_changed: bool = False


class Excess(Struct, frozen=True, forbid_unknown_fields=True):
    """A range of values, in input units, that is normal at one time of day."""

    start: float  # in local seconds
    duration: float
    low: float
    high: float

    def covers(self, value: float, local_time: float) -> bool:
        is_in_period = (local_time - self.start) % SECONDS_PER_DAY <= self.duration
        return is_in_period and self.low <= value <= self.high


class Baseline(Struct, forbid_unknown_fields=True):
    centre: float
    level: float  # the detector's own, which follows a lasting fault
    above: float  # the width of the band on each side
    below: float
    mean_width: float  # of the band for the mean of many rows
    before: float  # in input units, as are the next three: the value that was expected
    bounds: tuple[float, float]
    value: float  # the latest
    extremes: tuple[float, float]
    deviation: float = 0  # of the latest value
    quiet_total: float = 0  # of the deviations in the current run of quiet rows
    periods: list[Period] = field(default_factory=lambda: [Period()])
    rows_left: int = 0  # for which it is retained after its incident
    is_accepted: bool = False  # whether its centre has moved to a new level
    previous: Baseline | None = None  # while an accepted level may prove to be a brief excess
    row_count: int = 0  # since its acceptance, while there is a `previous`
    return_count: int = 0  # of the latest rows that are back within `previous`

    @property
    def width(self) -> float:
        return min(self.above, self.below)

    def contains(self, value: float, factor: float = 1) -> bool:
        return -factor * self.below <= value - self.centre <= factor * self.above

    def compute_drift(self, row: Row, column: int) -> float:
        """Return how far the detector has followed the fault."""
        return max(abs(row.forecasts[column] - self.centre), abs(row.levels[column] - self.level))

    def is_return(self, row: Row, column: int) -> bool:
        """Return whether a flagged value is only a return to the baseline."""
        value = row.values[column]
        return self.contains(value) and 2 * abs(value - self.centre) < self.compute_drift(
            row, column
        )

    def is_further_fault(self, row: Row, column: int) -> bool:
        """Return whether a flagged value is a surprise that is large beside the known fault."""
        value, forecast = row.values[column], row.forecasts[column]
        is_between = min(forecast, self.centre) <= value <= max(forecast, self.centre)
        limit = max(0.7 * self.width, abs(forecast - self.centre) / 2)
        return not is_between and abs(value - forecast) > limit

    def is_relapse(self, row: Row, column: int) -> bool:
        """Return whether the fault is back while the detector is still used to it."""
        value, forecast = row.values[column], row.forecasts[column]
        is_expected = abs(value - forecast) < abs(value - self.centre) / 2
        return is_expected and not (self.is_accepted or self.contains(value, 2))

    def add_row(self, row: Row, column: int) -> None:
        value, period = row.inputs[column], self.periods[-1]
        self.deviation = deviation = row.values[column] - self.centre
        self.quiet_total += deviation
        period.count += 1
        period.total += deviation
        period.squares += deviation * deviation
        period.has_changed |= value != self.value and period.count > 1
        self.value = value
        self.extend_extremes(value, value)

    def extend_extremes(self, low: float, high: float) -> None:
        self.extremes = min(self.extremes[0], low), max(self.extremes[1], high)

    def start_period(self) -> None:
        self.periods = [*self.periods[1 - 2 * PERIODS_PER_DAY :], Period()]

    def find_steady_shift(self) -> float | None:
        """Return the mean deviation of the last day, unless that was noisy, drifting or stuck."""
        day, earlier = self.periods[-PERIODS_PER_DAY:], self.periods[:-PERIODS_PER_DAY]
        if not earlier:
            return None
        shift, count = _compute_mean(day), sum(period.count for period in day)
        if sum(period.squares for period in day) / count - shift**2 > (self.width / 2) ** 2:
            return None
        if abs(shift) <= self.mean_width / 2:
            return shift
        # The daily profile may have absorbed a leak's slope, so the same hours are compared too.
        half = PERIODS_PER_DAY // 2
        pairs = (day[half:], day[:half]), (day[-len(earlier) :], earlier)
        drifts = [_compute_mean(later) - _compute_mean(first) for later, first in pairs]
        is_steady = max(map(abs, drifts)) <= min(
            self.mean_width / 3, _MAX_DRIFT_FRACTION * abs(shift)
        )
        return shift if is_steady and any(period.has_changed for period in day) else None

    def is_moderate(self, shift: float, shifted_value: float) -> bool:
        """Return whether the new level, `shifted_value` in input units, is near the old one."""
        is_near = abs(shifted_value - self.before) <= _MAX_RELATIVE_SHIFT * abs(self.before)
        return is_near or abs(shift) <= self.mean_width

    def move_centre(self, shift: float, before: float) -> None:
        self.bounds = self.bounds[0] + before - self.before, self.bounds[1] + before - self.before
        self.level = self.centre = self.centre + shift
        self.before, self.is_accepted = before, True

    def build_excess(self, first_time: float, last_time: float) -> Excess:
        """Return the range of the incident, with margins, at its local time of day."""
        low, high = (self.before + _EXCESS_MARGIN * (x - self.before) for x in self.extremes)
        duration = last_time - first_time + 2 * _EXCESS_MARGIN_SECONDS
        start = (first_time - _EXCESS_MARGIN_SECONDS) % SECONDS_PER_DAY
        return Excess(start, duration, min(low, self.bounds[0]), max(high, self.bounds[1]))


def _compute_mean(periods: list[Period]) -> float:
    return sum(period.total for period in periods) / sum(period.count for period in periods)
