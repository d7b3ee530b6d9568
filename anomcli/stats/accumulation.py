"""Accumulate training statistics from a stream of batches, in bounded memory."""

import tempfile
from collections.abc import Iterator

import numpy as np

from anomcli.frozen import Frozen
from anomcli.stats.arrays import Floats, Ints
from anomcli.stats.estimate import TrainingStatistics
from anomcli.stats.missing_values import find_incomplete_rows, run_em
from anomcli.stats.moments import Moments
from anomcli.stats.sampling import ReservoirSampler, compute_sample_size

_SPOOL_BLOCK_CELLS = 1 << 21


class BatchMoments(Frozen):
    """A batch of training rows with its moments, which a worker thread can compute."""

    x: Floats  # (n, d)
    groups: Ints  # (n,), numbered within the batch
    complete_moments: Moments  # of the rows with no missing value
    incomplete_rows: Ints  # indices of the other rows

    @classmethod
    def from_rows(cls, x: Floats, groups: Ints, group_count: int) -> BatchMoments:
        if not np.isnan(x.sum()):
            return cls(x, groups, Moments.from_rows(x, groups, group_count), np.zeros(0, np.intp))
        is_complete = ~find_incomplete_rows(x)
        moments = Moments.from_rows(x[is_complete], groups[is_complete], group_count)
        return cls(x, groups, moments, np.flatnonzero(~is_complete))


class StatisticsAccumulator:
    """Merges batches. Incomplete rows are spooled to disk, as EM needs an estimate of Σ first."""

    def __init__(self, d: int) -> None:
        self.row_count = 0
        self.missing_counts = np.zeros(d, np.intp)
        self._moments = Moments.create_empty(1, d)
        self._sampler = ReservoirSampler(d, compute_sample_size(d))
        self._incomplete_sampler = ReservoirSampler(d, max(compute_sample_size(d) // 10, 3 * d))
        self._spool = tempfile.SpooledTemporaryFile(8 << 20)  # noqa: SIM115

    def add_batch(self, batch: BatchMoments, group_indices: Ints) -> None:
        """Merge `batch`. `group_indices` maps its group numbers to those of the whole input."""
        previous_count = len(self._moments.counts)
        group_count = max(int(group_indices.max(initial=0)) + 1, previous_count)
        if group_count > previous_count:
            self._moments = self._moments.reindex_groups(np.arange(previous_count), group_count)
        self._moments += batch.complete_moments.reindex_groups(group_indices, group_count)
        groups = group_indices[batch.groups]
        self._sampler.add_rows(batch.x, groups)
        self.row_count += len(groups)
        if len(batch.incomplete_rows):
            x, groups = batch.x[batch.incomplete_rows], groups[batch.incomplete_rows]
            self.missing_counts += np.isnan(x).sum(axis=0)
            self._incomplete_sampler.add_rows(x, groups)
            self._spool.write(np.column_stack([x, groups]).tobytes())

    def compute_statistics(self, columns: Ints) -> TrainingStatistics:
        """Return the statistics of `columns`. No batch can be added afterwards."""
        group_count = len(self._moments.counts)
        with self._spool:
            x, groups, _ = self._incomplete_sampler.get_sample()
            x, groups = _select_columns(x, columns, groups)
            row_counts = np.zeros(group_count)
            for _, block_groups in self._read_spool(columns):
                row_counts += np.bincount(block_groups, minlength=group_count)
            weights = row_counts / np.maximum(np.bincount(groups, minlength=group_count), 1)
            blocks = self._read_spool(columns) if row_counts.sum() > len(x) else None
            moments = run_em(self._moments.select_columns(columns), x, groups, weights, blocks)
        x, groups, uniform_mask = self._sampler.get_sample()
        return TrainingStatistics(moments, *_select_columns(x, columns, groups, uniform_mask))

    def _read_spool(self, columns: Ints) -> Iterator[tuple[Floats, Ints]]:
        """Yield the incomplete rows and their groups, in blocks independent of the batch size."""
        width = len(self.missing_counts) + 1
        self._spool.seek(0)
        while block := self._spool.read(8 * width * (_SPOOL_BLOCK_CELLS // width)):
            rows = np.frombuffer(block).reshape(-1, width)
            x, groups = _select_columns(rows[:, :-1], columns, rows[:, -1].astype(np.intp))
            yield x, groups


def _select_columns(x: Floats, columns: Ints, *row_arrays: np.ndarray) -> list[np.ndarray]:
    """Return `columns` of `x`, and `row_arrays` (n,), without the rows that then have no value."""
    x = x if len(columns) == x.shape[1] else x[:, columns]
    is_empty = np.isnan(x).all(axis=1)
    return [array[~is_empty] if is_empty.any() else array for array in (x, *row_arrays)]
