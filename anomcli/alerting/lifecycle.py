"""The state machine of one series' anomalies. It takes one row at a time.

    NORMAL ── a flagged row ──► OPEN ── recovered, new_baseline, accepted ──► SETTLING
       ▲                         ▲                                              │
       │                         └──────── a flagged row, or a relapse ─────────┤
       └──────────────── the detector agrees with the baselines ────────────────┘

The detector keeps adapting, so an open incident is judged against the baselines from before it.
They are retained while the series settles, because the detector then flags normal rows.
"""

import math
from enum import Enum, auto
from typing import NamedTuple, Protocol

from msgspec import Struct

from anomcli.alerting.baselines import MAJOR_SEVERITY, PERIODS_PER_DAY, Baseline, Excess, Row
from anomcli.alerting.events import SECONDS_PER_DAY, Resolution
from anomcli.frozen import replace

_MAX_SETTLING_ROWS = 1_000  # The detector's level has caught up by then.
_MAX_EXCESS_SECONDS, _MAX_EXCESSES = SECONDS_PER_DAY / 4, 24
_ESCALATION_FACTOR = 3


class Phase(Enum):
    NORMAL = auto()
    OPEN = auto()
    SETTLING = auto()


class Effect(Enum):
    """What a row does to the incident."""

    NONE = auto()
    OPENS = auto()
    MAY_WORSEN = auto()  # `escalation.py` decides
    SPREADS = auto()  # the same, with a further column at fault
    RESUMES = auto()  # the same fault, after empty or muted rows or a refit
    EXTENDS = auto()  # the known fault, which the detector still flags


class Transition(NamedTuple):
    effect: Effect = Effect.NONE
    columns: tuple[int, ...] = ()  # those at fault in the row
    resolution: Resolution | None = None
    baselines: dict[int, Baseline] | None = None  # those of an incident that opens or resolves


_NO_TRANSITION = Transition()


class Context(Protocol):
    """What the state machine needs to know of the model and the batch."""

    gap: int
    is_adaptive: bool
    period_rows: int  # in an eighth of a day

    def create_baseline(self, row: Row, column: int) -> Baseline: ...

    def shift_value(self, value: float, column: int, shift: float) -> float:
        """Add `shift`, in a baseline's units, to a `value` in input units."""


class Lifecycle(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Its dicts are keyed by feature index. Field names are keys of the state file."""

    faults: dict[int, Baseline] = {}  # of the open incident
    retained: dict[int, Baseline] = {}
    excesses: dict[int, list[Excess]] = {}  # accepted
    incident_id: str = ""  # of the latest incident, as are the other fields
    candidates: dict[int, Excess] = {}  # accepted with it, even after it has resolved
    flagged_times: tuple[float, float] | None = None  # the first and the last, in local seconds
    row_count: int = 0  # of rows that have values in the columns at fault
    quiet_count: int = 0  # of the latest such rows that are normal
    last_tick: int = 0  # of the latest such row that was not muted
    last_severity: float = 0  # of its last flagged row
    has_no_history: bool = False  # Format 1 stored no severities to compare with.
    is_refitted: bool = False  # whether `faults` come from another model
    migrated_columns: tuple[int, ...] = ()  # at fault in a state of format 2, with no baselines yet

    @property
    def phase(self) -> Phase:
        if self.faults or self.migrated_columns:
            return Phase.OPEN
        return Phase.SETTLING if self.retained else Phase.NORMAL

    def take_migrated_columns(self) -> tuple[int, ...]:
        columns, self.migrated_columns = self.migrated_columns, ()
        return columns

    def adopt_model(self, index_map: dict[int, int], is_adaptive: bool) -> None:
        """Follow a refit. `index_map` maps the earlier feature indices to the present ones."""
        had_faults = bool(self.faults)
        self.faults, self.retained, self.excesses, self.candidates = (
            _map_keys(self.faults, index_map),
            {} if is_adaptive else _map_keys(self.retained, index_map),
            _map_keys(self.excesses, index_map),
            _map_keys(self.candidates, index_map),
        )
        if had_faults and not self.faults:  # Its columns are gone, so any normal rows resolve it.
            self.migrated_columns = (0,)
        self.is_refitted = bool(self.faults)

    def advance(self, row: Row, context: Context) -> Transition:
        earlier_faults = self.faults if self.is_refitted else {}
        if earlier_faults and (transition := self._apply_refit(row, context)):
            return transition
        self._revert_accepted_levels(row, context)
        columns = self._find_faulty_columns(row, context)
        if self.phase is Phase.OPEN:
            transition = self._advance_incident(row, columns, context)
            if earlier_faults and transition.effect is Effect.MAY_WORSEN:
                is_known = all(
                    _is_known_fault(earlier_faults.get(c), row.inputs[c]) for c in columns
                )
                return transition._replace(effect=Effect.RESUMES) if is_known else transition
            return transition
        if not columns or row.is_muted:
            return _NO_TRANSITION
        self.flagged_times, self.row_count = None, 0
        transition = self._advance_incident(row, columns, context)
        baselines = transition.baselines or dict(self.faults)
        return transition._replace(effect=Effect.OPENS, baselines=baselines)

    def accept_incident(self) -> dict[int, Baseline]:
        """Make the present levels and the latest incident's excess normal. Return its baselines."""
        baselines, self.migrated_columns = self._close_incident({}) if self.faults else {}, ()
        for column, baseline in baselines.items():
            if not self.quiet_count or abs(baseline.deviation) > baseline.mean_width:
                self._retain_baseline(column, baseline, (baseline.deviation, baseline.value))
                if column in self.candidates:
                    self.retained[column].previous = replace(baseline, periods=[])
        for column, excess in self.candidates.items():
            self.excesses[column] = [*self.excesses.get(column, ()), excess][-_MAX_EXCESSES:]
        self.candidates = {}
        return baselines

    def _revert_accepted_levels(self, row: Row, context: Context) -> None:
        """Drop an accepted level that ends within half a day, as it was only a daily excess."""
        for column, baseline in list(self.retained.items()):
            if not (previous := baseline.previous):
                continue
            is_back = previous.contains(row.values[column]) > baseline.contains(row.values[column])
            baseline.return_count = (baseline.return_count + 1) * is_back
            baseline.row_count += 1
            if baseline.return_count > context.gap:
                del self.retained[column]
                if context.is_adaptive:
                    self._retain_baseline(column, previous, None)
            elif not is_back and baseline.row_count > context.period_rows * PERIODS_PER_DAY / 2:
                baseline.previous = None

    def _find_faulty_columns(self, row: Row, context: Context) -> tuple[int, ...]:
        """Return the flagged columns that no baseline explains, and those that have relapsed."""
        if not (row.culprits or self.retained):
            return ()
        columns = [column for column in row.culprits if not self._is_excused(row, column, context)]
        if columns and columns[0] != next(iter(row.culprits)):  # The rest must count alone.
            columns = [column for column in columns if row.culprits[column] > 1]
        for column, baseline in list(self.retained.items()) if context.is_adaptive else ():
            baseline.rows_left -= 1
            has_settled = baseline.compute_drift(row, column) <= baseline.mean_width / 2
            if baseline.rows_left < 0 or (has_settled and not row.culprits):
                del self.retained[column]
            elif column not in columns and baseline.is_relapse(row, column):
                columns += [] if self._is_accepted_excess(row, column) else [column]
        return tuple(columns)

    def _is_excused(self, row: Row, column: int, context: Context) -> bool:
        retained, fault = self.retained.get(column), self.faults.get(column)
        return (
            self._is_accepted_excess(row, column)
            or bool(retained and retained.contains(row.values[column]))
            or bool(retained and retained.return_count)
            or bool(fault and context.is_adaptive and fault.is_return(row, column))
        )

    def _is_accepted_excess(self, row: Row, column: int) -> bool:
        excesses = self.excesses.get(column, ())
        return any(excess.covers(row.inputs[column], row.local_time) for excess in excesses)

    def _advance_incident(self, row: Row, columns: tuple[int, ...], context: Context) -> Transition:
        is_counted = bool(columns) and not row.is_muted
        effect = self._record_faults(row, columns, context) if is_counted else Effect.NONE
        faults, is_quiet = self.faults, not columns
        if any(math.isnan(row.inputs[column]) for column in faults):
            if columns:
                self._reset_quiet_rows()
            return Transition(effect, columns)
        self.row_count += 1
        self.last_tick = self.last_tick if row.is_muted else row.tick
        for column, baseline in faults.items():
            baseline.add_row(row, column)
            is_quiet &= not context.is_adaptive or baseline.contains(row.values[column])
        if is_quiet:
            self.quiet_count += 1
        else:
            self._reset_quiet_rows()
        if self.quiet_count >= context.gap:
            if not context.is_adaptive or not context.gap or self._has_normal_means():
                return Transition(effect, columns, "recovered", self._close_incident({}, context))
            self._reset_quiet_rows()
        if context.is_adaptive and self.row_count % context.period_rows == 0:
            if levels := self._find_new_levels(context):
                for column, baseline in faults.items():
                    baseline.deviation, baseline.value = levels[column]
                return Transition(effect, columns, "new_baseline", self._close_incident(levels))
            for baseline in faults.values():
                baseline.start_period()
        return Transition(effect, columns)

    def _record_faults(self, row: Row, columns: tuple[int, ...], context: Context) -> Effect:
        faults, effect = self.faults, Effect.MAY_WORSEN
        if any(c not in faults and row.culprits.get(c, 0) >= MAJOR_SEVERITY for c in columns):
            effect = Effect.SPREADS
        elif all(column in faults for column in columns):
            is_interrupted = not self.quiet_count and row.tick - self.last_tick > context.gap
            if context.is_adaptive and not any(faults[c].is_further_fault(row, c) for c in columns):
                effect = Effect.EXTENDS
            elif is_interrupted and row.severity < _ESCALATION_FACTOR * self.last_severity:
                effect = Effect.RESUMES
        for column in columns:
            if column not in faults:
                faults[column] = baseline = context.create_baseline(row, column)
                if context.is_adaptive and (earlier := self.retained.pop(column, None)):
                    baseline.centre, baseline.level = earlier.centre, earlier.level
                    baseline.above, baseline.below = earlier.above, earlier.below
                    baseline.before, baseline.bounds = earlier.before, earlier.bounds
                    baseline.mean_width = earlier.mean_width
        if not math.isnan(time := row.local_time):
            self.flagged_times = (self.flagged_times or (time,))[0], time
        if self.has_no_history and effect is not Effect.EXTENDS:
            effect = Effect.RESUMES
        self.last_severity, self.has_no_history = row.severity, False
        return effect

    def _reset_quiet_rows(self) -> None:
        self.quiet_count = 0
        for baseline in self.faults.values():
            baseline.quiet_total = 0

    def _has_normal_means(self) -> bool:
        """A small shift leaves each row within the band, but not their mean."""
        count = self.quiet_count
        return all(
            baseline.contains(
                baseline.centre + baseline.quiet_total / count,
                max(baseline.mean_width / baseline.width, count**-0.5),
            )
            for baseline in self.faults.values()
        )

    def _find_new_levels(self, context: Context) -> dict[int, tuple[float, float]]:
        """Return each column's shift and its new level in input units, if all are acceptable."""
        levels = {}
        for column, baseline in self.faults.items():
            if (shift := baseline.find_steady_shift()) is None:
                return {}
            levels[column] = shift, context.shift_value(baseline.before, column, shift)
            if not baseline.is_moderate(*levels[column]):
                return {}
        is_shifted = any(abs(levels[c][0]) > b.mean_width / 2 for c, b in self.faults.items())
        is_recovering = self.quiet_count >= context.period_rows * PERIODS_PER_DAY / 2
        return levels if is_shifted or not is_recovering else {}

    def _apply_refit(self, row: Row, context: Context) -> Transition | None:
        """Accept the incident if the new model expects its level. Otherwise take new baselines."""
        if any(math.isnan(row.inputs[column]) for column in self.faults):
            return _NO_TRANSITION
        self.is_refitted, faults = False, self.faults
        is_shifted = any(not b.bounds[0] <= row.inputs[c] <= b.bounds[1] for c, b in faults.items())
        if is_shifted and not row.culprits:
            for column, baseline in faults.items():
                baseline.value, baseline.deviation = row.inputs[column], math.inf
            self.faults = {}
            return Transition(resolution="accepted", baselines=faults)
        self.faults = {column: context.create_baseline(row, column) for column in faults}
        return None

    def _close_incident(
        self, new_levels: dict[int, tuple[float, float]], context: Context | None = None
    ) -> dict[int, Baseline]:
        baselines, self.faults, self.candidates, self.is_refitted = self.faults, {}, {}, False
        times = self.flagged_times
        for column, baseline in baselines.items():
            if times and times[1] - times[0] <= _MAX_EXCESS_SECONDS:
                self.candidates[column] = baseline.build_excess(*times)
            if column in new_levels or (context and context.is_adaptive):
                self._retain_baseline(column, baseline, new_levels.get(column))
        return baselines

    def _retain_baseline(
        self, column: int, baseline: Baseline, new_level: tuple[float, float] | None
    ) -> None:
        self.retained[column] = copy = replace(baseline, periods=[], rows_left=_MAX_SETTLING_ROWS)
        if new_level:
            copy.move_centre(*new_level)


def _is_known_fault(baseline: Baseline | None, value: float) -> bool:
    """Return whether `value`, in input units, is no escalation of the fault of `baseline`."""
    if baseline is None:
        return False
    return abs(value - baseline.before) < _ESCALATION_FACTOR * abs(baseline.value - baseline.before)


def _map_keys[T](values: dict[int, T], index_map: dict[int, int]) -> dict[int, T]:
    return {index_map[index]: value for index, value in values.items() if index in index_map}
