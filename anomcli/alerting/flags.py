"""The flagged rows of a batch: the severity of each of their cells, and their reasons."""

from collections.abc import Sequence

import numpy as np

from anomcli.alerting.baselines import MAJOR_SEVERITY
from anomcli.alerting.events import AlertDetail
from anomcli.alerting.series_batch import SeriesBatch
from anomcli.frozen import replace
from anomcli.model.reasons import Explanations, explain_rows
from anomcli.pipeline.scored_batch import ScoredBatch, format_input_reasons
from anomcli.stats.arrays import Bools, Floats, Ints

_CULPRIT_FRACTION = 0.6  # of the worst cell's severity, if a cell's own is not above 1


class FlaggedRows:
    """The arrays have an entry for each of r flagged rows."""

    def __init__(self, batch: SeriesBatch, positions: Ints) -> None:
        self._scored, self._order, self.positions = batch.scored, batch.order, positions
        scores, row_indices = batch.scored.scores, batch.order[positions]
        self._cells = np.zeros((len(positions), len(batch.scored.model.mean)))  # signed severities
        for view_index, view in enumerate(scores.views if len(positions) else ()):
            if len(flagged := np.flatnonzero(scores.severities[view_index, row_indices] > 1)):
                cells = np.ix_(flagged, view.columns)
                new, old = (
                    _score_cells(self._scored, view_index, row_indices[flagged])[0],
                    self._cells[cells],
                )
                self._cells[cells] = np.where(np.abs(new) > np.abs(old), new, old)
        self.cell_severities = np.abs(self._cells)
        self.severities = scores.severity[row_indices]
        limits = np.minimum(_CULPRIT_FRACTION * self.cell_severities.max(axis=1, keepdims=True), 1)
        self.is_culprit: Bools = self.cell_severities > limits
        self.is_culprit |= (limits == 0) & ~np.isnan(batch.scored.batch.x[row_indices])

    def list_culprits(self, positions: slice) -> list[dict[int, float]]:
        """Return `Row.culprits` for each of `positions`."""
        culprits: list[dict[int, float]] = [{} for _ in range(positions.start, positions.stop)]
        part = slice(*self.positions.searchsorted([positions.start, positions.stop]))
        rows, columns = np.nonzero(self.is_culprit[part])
        severities, offsets = self.cell_severities[part][rows, columns], self.positions[part][rows]
        fields = offsets - positions.start, columns, severities
        order = np.argsort(-severities, kind="stable")
        for offset, column, severity in zip(*(a[order].tolist() for a in fields), strict=True):
            culprits[offset][column] = severity
        return culprits

    def excuse_cells(self, index: int, columns: Sequence[int]) -> None:
        """Clear the cells of flagged row `index` that are culprits but not in `columns`."""
        is_excused = self.is_culprit[index].copy()
        is_excused[list(columns)] = False
        severities = self.cell_severities[index]
        if is_excused[severities.argmax()]:
            self.severities[index] = severities[~is_excused].max(initial=1.001)
        severities[is_excused], self.is_culprit[index, is_excused] = 0, False

    def build_details(self, indices: Ints, columns: Sequence[int | None] = ()) -> list[AlertDetail]:
        """Explain the flagged rows `indices`. A reason names its entry of `columns`, if any."""
        row_indices = self._order[self.positions[indices]]
        details = _explain_rows(self._scored, row_indices)
        for rank, (index, row_index) in enumerate(zip(indices.tolist(), row_indices, strict=True)):
            detail, severities = details[rank], self.cell_severities[index]
            column, named = columns[rank] if columns else None, detail.feature_indices[:1]
            if column is None and named and self._cells[index, named] and not severities[named]:
                column, detail = (
                    int(severities.argmax()),
                    replace(detail, severity=self.severities[index].item()),
                )
            if column is not None and (column,) != named:
                detail = _explain_feature(self._scored, row_index, column, detail)
            faults = np.flatnonzero(self.is_culprit[index])
            faults = faults[np.argsort(-severities[faults], kind="stable")]
            details[rank] = replace(
                detail,
                symptoms=tuple(
                    np.copysign(1 + faults, self._cells[index, faults]).astype(int).tolist()
                ),
                major_count=max(int(np.sum(severities[faults] >= MAJOR_SEVERITY)), 1),
            )
        return details


def _explain_rows(scored: ScoredBatch, flagged_row_indices: Ints) -> list[AlertDetail]:
    if not len(flagged_row_indices):
        return []
    row_indices, inverse = np.unique(flagged_row_indices, return_inverse=True)
    explanations = explain_rows(scored.scores, row_indices)
    columns, named_counts = explanations.columns.tolist(), explanations.is_named.sum(1).tolist()
    fields = (
        format_input_reasons(explanations, scored.model, scored.batch.input).to_list(),
        [tuple(indices[:count]) for indices, count in zip(columns, named_counts, strict=True)],
        scored.scores.severity[row_indices].tolist(),
        scored.scores.log_density[row_indices].tolist(),
        explanations.view_indices.tolist(),
    )
    details = list(map(AlertDetail, *fields))
    return [details[index] for index in inverse.tolist()]


def _score_cells(scored: ScoredBatch, view_index: int, row_indices: Ints) -> tuple[Floats, Floats]:
    """Return the signed severity (r, k) that each cell alone would give its row, and its mean.

    Fractions of the distance are unsuitable: if a constant column has changed, all others are 0.
    """
    view = scored.scores.views[view_index]
    output, positions = view.output, view.get_positions(row_indices)
    density, groups = output.get_density(positions)
    y = density.apply_transform(output.values[positions])
    components = density.find_nearest_components(y, groups)
    means = density.gaussians.means[components] + density.compute_kernel_offsets(y, groups)
    log_peaks = np.broadcast_to(output.log_peak, len(output.values))[positions]
    with np.errstate(all="ignore"):
        z = (y - means) / density.gaussians.stds[components]
        distances = np.sqrt(2 * (log_peaks - output.log_density[positions]))
        fractions = np.clip(z / distances[:, None], -1, 1)
    return fractions * scored.scores.severities[view_index, row_indices, None], means


def _explain_feature(
    scored: ScoredBatch, row_index: int, feature_index: int, detail: AlertDetail
) -> AlertDetail:
    """Return `detail` with a reason that names `feature_index`, even if another is more severe."""
    row_indices, mean = np.array([row_index]), None
    for index, candidate in enumerate(scored.scores.views):
        if scored.scores.severities[index, row_index] > 1 and feature_index in candidate.columns:
            view_index, view = index, candidate
            cell = np.flatnonzero(view.columns == feature_index)[None]
            severity, mean = (a[0, cell] for a in _score_cells(scored, index, row_indices))
            if abs(severity) > 1:
                break
    if mean is None:
        return detail
    output, positions = view.output, view.get_positions(row_indices)
    if transform := output.get_density(positions)[0].transform:
        mean = transform.invert_values(mean, cell)
    value = output.to_input_units(positions[:, None], cell, output.values[positions, cell])
    mean = output.to_input_units(positions[:, None], cell, mean)
    contexts = output.get_contexts(positions[:, None], cell) if output.get_contexts else 0 * cell
    arrays = view.columns[cell], cell >= 0, value, mean, contexts, np.zeros(1, np.intp)
    explanation = Explanations(*arrays, [output.reason_template])
    reason = format_input_reasons(explanation, scored.model, scored.batch.input).item()
    return AlertDetail(reason, (feature_index,), detail.severity, detail.log_density, view_index)
