"""Run each series' state machine over a batch, and turn its transitions into incident updates."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from anomcli.alerting.baselines import Baseline, Row
from anomcli.alerting.descriptions import describe_baselines, describe_resolutions
from anomcli.alerting.escalation import detect_escalations
from anomcli.alerting.events import AlertDetail, AlertEvent, IncidentUpdate
from anomcli.alerting.flags import FlaggedRows
from anomcli.alerting.lifecycle import Effect, Lifecycle, Phase, Transition
from anomcli.alerting.rows import MAX_VALUE, BatchContext
from anomcli.alerting.runs import summarize_runs
from anomcli.alerting.series_batch import SeriesBatch
from anomcli.frozen import replace
from anomcli.model.series_arrays import Key, SeriesStore
from anomcli.stats.arrays import Ints

_MIN_BULK_ROWS = 16


class AnomalyScan:
    """One batch's pass through the state machines, which it updates in place."""

    def __init__(self, batch: SeriesBatch, flagged_positions: Ints, gap: int) -> None:
        self._batch, self._gap = batch, gap
        self._flags = flags = FlaggedRows(batch, flagged_positions)
        self._context = BatchContext(batch, flags, gap)
        self._effects = np.full(len(flagged_positions), Effect.NONE.value)
        self._opening_positions, self._updates = list[int](), list[IncidentUpdate]()
        self._resolved: list[tuple[IncidentUpdate, Mapping[int, Baseline]]] = []
        is_last = np.diff(flagged_positions, append=np.iinfo(np.intp).max) > gap
        self._cluster_ends = np.flatnonzero(is_last)  # of flagged rows at most `gap` apart

    def run(
        self,
        lifecycles: dict[Key, Lifecycle],
        store: SeriesStore,
        tracks_escalation: bool,
        retirements: Mapping[Key, Sequence[int]],
    ) -> list[IncidentUpdate]:
        """Return the updates. Those of one row are in the order in which they apply.

        `retirements` holds the row indices at which series lose their state machines.
        """
        batch, flags, segments = self._batch, self._flags, self._batch.segments
        flag_counts = np.diff(
            flags.positions.searchsorted(np.append(segments.starts, len(batch.order)))
        )
        bounds = np.c_[segments.starts, segments.ends + 1, flag_counts].tolist()
        keys = batch.get_keys(segments.starts)
        for key in retirements.keys() - keys:
            lifecycles.pop(key, None)
        for key, (start, stop, flag_count) in zip(keys, bounds, strict=True):
            for row_index in sorted(retirements.get(key, ())):
                end = start + int(batch.order[start:stop].searchsorted(row_index))
                self._scan_series(key, lifecycles.pop(key, Lifecycle()), start, end)
                start = end
            if flag_count or key in lifecycles:
                self._scan_series(key, lifecycles.setdefault(key, Lifecycle()), start, stop)
        updates = list(self._build_run_updates())
        if tracks_escalation:
            updates += self._build_escalations(store)
        return [*updates, *self._updates, *self._build_resolutions()]

    def _scan_series(self, key: Key, lifecycle: Lifecycle, position: int, stop: int) -> None:
        flagged, context = self._flags.positions, self._context
        while position < stop:
            if self._is_idle(lifecycle):  # Only a flagged row can change it.
                index = int(flagged.searchsorted(position))
                position = int(flagged[index]) if index < len(flagged) else stop
            for row in context.iter_rows(position, stop):
                for column in lifecycle.take_migrated_columns():
                    lifecycle.faults[column] = context.create_training_baseline(row, column)
                transition, position = lifecycle.advance(row, context), row.position + 1
                if transition.columns or transition.resolution:
                    self._record_transition(key, row, transition)
                    position = self._skip_known_fault(lifecycle, row, stop)
                if position > row.position + 1 or self._is_idle(lifecycle):
                    break

    def _is_idle(self, lifecycle: Lifecycle) -> bool:
        is_settled = lifecycle.phase is Phase.SETTLING and not self._context.is_adaptive
        is_settled = is_settled and not any(b.previous for b in lifecycle.retained.values())
        return is_settled or lifecycle.phase is Phase.NORMAL

    def _skip_known_fault(self, lifecycle: Lifecycle, row: Row, stop: int) -> int:
        """Return the next position to scan. A fixed model's flood of flags is taken in bulk."""
        flags, rows = self._flags, self._batch.scored.batch
        has_exceptions = lifecycle.retained or lifecycle.excesses or rows.is_muted is not None
        if self._context.is_adaptive or has_exceptions or not lifecycle.faults:
            return row.position + 1
        first, series_stop = flags.positions.searchsorted([row.position + 1, stop]).tolist()
        last = int(self._cluster_ends[self._cluster_ends.searchsorted(first - 1)])
        last = min(last, int(series_stop) - 1)
        if last - first < _MIN_BULK_ROWS:
            return row.position + 1
        is_new = np.delete(flags.is_culprit[first:last], list(lifecycle.faults), axis=1).any(axis=1)
        last = first + int(np.append(is_new, True).argmax())
        self._effects[first:last] = Effect.MAY_WORSEN.value
        position = int(flags.positions[last])
        values = rows.x[self._batch.order[row.position : position]].clip(-MAX_VALUE, MAX_VALUE)
        for column, baseline in lifecycle.faults.items():
            cells = np.append(values[:, column], baseline.value)
            baseline.extend_extremes(float(np.nanmin(cells)), float(np.nanmax(cells)))
        lifecycle.last_tick = int(self._batch.ticks[position]) - 1
        return position

    def _record_transition(self, key: Key, row: Row, transition: Transition) -> None:
        effect, columns, resolution, baselines = transition
        row_index, scored = int(self._batch.order[row.position]), self._batch.scored
        names = scored.batch.input.column_mapping.feature_names
        if effect is Effect.OPENS:
            self._opening_positions.append(row.position)
        if columns and columns[0] in row.culprits:
            index = int(self._flags.positions.searchsorted(row.position))
            self._effects[index] = effect.value
            if len(columns) < len(row.culprits):
                self._flags.excuse_cells(index, columns)
        elif effect is Effect.OPENS and baselines:  # A relapse, which the detector did not flag.
            (reason,) = describe_baselines(scored.model, names, [baselines])
            symptoms = tuple(int(np.copysign(1 + c, b.deviation)) for c, b in baselines.items())
            distance = max(abs(b.deviation) / b.width for b in baselines.values())
            detail = AlertDetail(reason, columns, distance, symptoms=symptoms)
            self._updates.append(IncidentUpdate(row_index, key, "anomaly", "opened", detail))
        if resolution:
            severity = None if np.isnan(row.severity) else row.severity
            detail = AlertDetail(severity=severity)
            update = IncidentUpdate(row_index, key, "anomaly", "resolved", detail)
            self._resolved.append((update._replace(resolution=resolution), baselines or {}))

    def _build_resolutions(self) -> Iterator[IncidentUpdate]:
        scored = self._batch.scored
        incidents = [(update.resolution, baselines) for update, baselines in self._resolved]
        names = scored.batch.input.column_mapping.feature_names
        details = describe_resolutions(scored.model, names, incidents)
        for (update, _), detail in zip(self._resolved, details, strict=True):
            yield update._replace(detail=replace(detail, severity=update.detail.severity))

    def _build_run_updates(self) -> Iterator[IncidentUpdate]:
        indices, openings = (
            np.flatnonzero(self._effects != Effect.NONE.value),
            {*self._opening_positions},
        )
        runs = summarize_runs(self._batch, self._flags, indices, self._opening_positions)
        for position, run, detail in runs:
            event: AlertEvent | None = "opened" if position in openings else None
            row_index = int(self._batch.order[position])
            yield IncidentUpdate(row_index, run.key, "anomaly", event, detail, run=run)

    def _build_escalations(self, store: SeriesStore) -> Iterator[IncidentUpdate]:
        batch, flags, effects = self._batch, self._flags, self._effects
        is_tracked = (effects != Effect.NONE.value) & (effects != Effect.EXTENDS.value)
        columns = detect_escalations(batch, flags, np.flatnonzero(is_tracked), self._gap, store)
        indices = flags.positions.searchsorted(list(columns))
        indices = indices[effects[indices] == Effect.MAY_WORSEN.value]
        indices = np.union1d(indices, np.flatnonzero(effects == Effect.SPREADS.value))
        positions = flags.positions[indices]
        details = flags.build_details(
            indices, [columns.get(position) for position in positions.tolist()]
        )
        for position, key, detail in zip(
            positions, batch.get_keys(positions), details, strict=True
        ):
            event: AlertEvent = "worsened" if position in columns else "opened"
            yield IncidentUpdate(int(batch.order[position]), key, "anomaly", event, detail)
