"""Accumulate a report's row statistics, batch by batch."""

import heapq
from collections import Counter

import numpy as np

from anomcli.model.series_arrays import Key
from anomcli.pipeline.counts import ScoreCounter
from anomcli.pipeline.scored_batch import ScoredBatch
from anomcli.reporting.evaluation import select_labelled_rows
from anomcli.reporting.report_data import WorstRow
from anomcli.reporting.row_sample import RowSampler
from anomcli.stats.arrays import Bools, Floats

_MAX_WORST_ROWS = 20


class RowAggregator:
    def __init__(self, counts: ScoreCounter) -> None:
        feature_count = len(counts.model.mean)
        self.counts, self.sampler = counts, RowSampler(feature_count)
        self.worst_rows: list[WorstRow] = []
        self.labelled_batches: list[tuple[Floats, Bools]] = []
        self.group_row_counts, self.group_flagged_counts = Counter[Key](), Counter[Key]()
        self.empty_cell_counts, self._z_counts = np.zeros((2, feature_count), np.intp)
        self._z_sums = np.zeros(feature_count)

    def add_batch(self, scored: ScoredBatch, row_offset: int) -> None:
        """`row_offset` is the number of rows in earlier inputs."""
        self.counts.add_batch(scored)
        self.sampler.add_batch(scored, row_offset)
        self.labelled_batches.append(select_labelled_rows(scored))
        self._update_worst_rows(scored)
        x, groups = scored.batch.x, scored.batch.groups
        means, stds = (array[scored.baseline_indices] for array in scored.model.means_and_stds)
        with np.errstate(all="ignore"):
            z = (x - means) / stds
        is_finite = np.isfinite(z)
        self._z_sums += z.clip(-1e100, 1e100, out=z).sum(axis=0, where=is_finite)
        self._z_counts += is_finite.sum(axis=0)
        self.empty_cell_counts += np.isnan(x).sum(axis=0)
        if scored.model.groups:
            row_counts = np.bincount(groups.codes).tolist()
            flagged_counts = np.bincount(groups.codes, scored.scores.flagged).astype(int).tolist()
            self.group_row_counts.update(dict(zip(groups.values, row_counts, strict=True)))
            self.group_flagged_counts.update(dict(zip(groups.values, flagged_counts, strict=True)))

    @property
    def mean_shifts(self) -> Floats:
        """The mean z-scores (d,), rounded because a sum's last digits depend on the batch size."""
        return (self._z_sums / np.where(self._z_counts > 0, self._z_counts, np.nan)).round(8) + 0.0

    def _update_worst_rows(self, scored: ScoredBatch) -> None:
        batch, severity = scored.batch, scored.scores.severity
        is_full = len(self.worst_rows) == _MAX_WORST_ROWS
        indices = np.flatnonzero(severity > (self.worst_rows[-1].severity if is_full else 1))
        indices = indices[np.argsort(-severity[indices], kind="stable")[:_MAX_WORST_ROWS]]
        columns = (
            batch.row_numbers[indices].tolist(),
            batch.get_time_text(indices).to_list(),
            [batch.series.values[code] for code in batch.series.codes[indices]],
            scored.scores.log_density[indices].tolist(),
            scored.format_reasons(indices).to_list(),
            severity[indices].tolist(),
            [str(batch.input.source)] * len(indices),
        )
        candidates = [*self.worst_rows, *map(WorstRow, *columns)]
        self.worst_rows = heapq.nlargest(_MAX_WORST_ROWS, candidates, key=lambda row: row.severity)
