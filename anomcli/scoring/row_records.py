"""The default records of `score`: input rows as they were written, with their scores."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from anomcli.errors import Error
from anomcli.frozen import Frozen, replace
from anomcli.model.contributions import compute_contribution_fractions
from anomcli.model.fitted import FittedModel
from anomcli.model.reasons import Explanations, explain_rows
from anomcli.pipeline.feature_batch import FeatureBatch, MappedInput
from anomcli.pipeline.inputs import Inputs
from anomcli.pipeline.reading import Pipeline
from anomcli.pipeline.scored_batch import ScoredBatch, format_input_reasons
from anomcli.readers.columns.names import deduplicate_names, locate_names
from anomcli.scoring.expected_loss import WeightColumn, compute_expected_losses
from anomcli.scoring.records import (
    CONTRIBUTION_PREFIX,
    RecordRanking,
    Records,
    RecordWriter,
    argsort_descending,
    repeat_text,
)
from anomcli.stats.arrays import Bools, Floats, Ints

_MIN_BATCH_CELLS = 50_000  # amortizes the fixed cost of building a batch of records
_LOSS_COLUMN = "expected_loss"
_SCORE_COLUMNS = {
    "log_density": pl.Float64,
    "flagged": pl.Boolean,
    "reason": pl.String,
    "severity": pl.Float64,
}


class RowOptions(Frozen):
    all_rows: bool
    top: int | None
    weight: str | None  # the name or pattern of a column
    contributions: bool


def write_rows(
    model: FittedModel,
    pipeline: Pipeline,
    inputs: Inputs,
    options: RowOptions,
    flags_only: bool,
    on_batch: Callable[[ScoredBatch], None],
    write: RecordWriter,
) -> None:
    """Write the flagged rows or `all_rows`, in input order; or the `top` worst rows."""
    layout, top, top_ranking = None, options.top, RecordRanking(options.top)

    def score_batch(
        weight_column: WeightColumn | None, batch: FeatureBatch
    ) -> tuple[ScoredBatch, Floats | None, _SelectedRows | None]:
        scored = ScoredBatch.from_batch(model, batch, flags_only)
        scores, weights = (
            scored.scores,
            weight_column.parse_weights(batch) if weight_column else None,
        )
        losses = [] if weights is None else [compute_expected_losses(scores, weights)]
        if top:
            keys = [*losses, scores.severity]
            indices = np.flatnonzero(~(keys[0] < top_ranking.min_value) & ~np.isnan(keys[-1]))
            indices = np.sort(indices[argsort_descending([key[indices] for key in keys])[:top]])
        else:
            indices = np.flatnonzero(scores.flagged)
        if not (options.all_rows or len(indices)):
            return scored, weights, None
        return scored, weights, _SelectedRows.from_batch(scored, indices, losses, options)

    def iter_selected_rows(mapped_input: MappedInput) -> Iterator[_SelectedRows]:
        weight_column = None
        if options.weight is not None:
            weight_column = WeightColumn(options.weight, mapped_input, pipeline.listener)
        results = pipeline.map_batches(mapped_input, partial(score_batch, weight_column))
        for batch, (scored, weights, selected) in results:
            if weight_column and weights is not None:
                weight_column.validate_weights(batch, weights)
            on_batch(replace(scored, batch=batch))
            if selected:
                yield replace(selected, row_numbers=batch.row_numbers[selected.row_numbers])
        if weight_column:
            weight_column.warn_of_empty_weights()

    for mapped_input in inputs.mapped_inputs:
        if layout is None:
            optional_names = [_LOSS_COLUMN] * (options.weight is not None)
            if options.contributions:
                feature_names = [
                    *mapped_input.column_mapping.feature_names,
                    *model.schema.categorical,
                ]
                optional_names += [CONTRIBUTION_PREFIX + name for name in feature_names]
            headers = [*inputs.column_names, mapped_input.table.names]
            layout = _RowLayout(headers, inputs.has_several_inputs, optional_names)
            write(layout.build_header())
        by_row = RecordRanking(None, by_row=True)
        min_cells = 0 if mapped_input.is_live else _MIN_BATCH_CELLS
        for selected in _merge_batches(iter_selected_rows(mapped_input), min_cells):
            if not selected.is_reordered:  # A log is sorted in parts, and only some need it.
                by_row = _flush_ranking(by_row, write)
            records = layout.build_records(model, mapped_input, selected)
            if top or selected.is_reordered:
                (top_ranking if top else by_row).add_records(records)
            else:
                write(records)
        _flush_ranking(by_row, write)
    _flush_ranking(top_ranking, write)


def _flush_ranking(ranking: RecordRanking, write: RecordWriter) -> RecordRanking:
    """Write the records of `ranking`, and return an empty ranking by row number."""
    for records in ranking.iter_ranked():
        write(records)
    return RecordRanking(None, by_row=True)


def _merge_batches(batches: Iterable[_SelectedRows], min_cells: int) -> Iterator[_SelectedRows]:
    """Yield batches of at least `min_cells` cells. Buffered rows are flushed if reading fails."""
    buffered = []
    try:
        for batch in batches:
            buffered.append(batch)
            if sum(len(part.row_numbers) for part in buffered) * batch.cells.width >= min_cells:
                yield _SelectedRows.concatenate(buffered)
                buffered = []
    except Error:
        yield from [_SelectedRows.concatenate(buffered)] if buffered else []
        raise
    if buffered:
        yield _SelectedRows.concatenate(buffered)


class _SelectedRows(Frozen):
    """The n rows to write, with their scores. Each array has shape (n,)."""

    row_numbers: Ints  # indices into the batch, until the batch has been numbered
    cells: pl.DataFrame  # as written in the input
    log_density: Floats
    flagged: Bools
    severity: Floats
    optional_values: Floats  # (n, k): any expected loss, then any contributions
    has_reason: Bools
    explanations: Explanations  # of the rows that have a reason
    is_valid: bool  # whether every feature cell is a number or empty
    is_reordered: bool  # whether the rows were sorted by time

    @classmethod
    def from_batch(
        cls, scored: ScoredBatch, explained: Ints, losses: list[Floats], options: RowOptions
    ) -> _SelectedRows:
        """Select the rows at the indices `explained`, or `all_rows`. Runs on a worker thread."""
        batch, scores, all_rows = scored.batch, scored.scores, options.all_rows
        indices = np.arange(len(batch.raw)) if all_rows else explained
        optional_values = [np.zeros((len(indices), 0)), *(loss[indices] for loss in losses)]
        if options.contributions:
            feature_count = len(batch.input.column_mapping.feature_names)
            optional_values.append(compute_contribution_fractions(scores, indices, feature_count))
        return cls(
            indices,
            batch.raw.get_cells(None if all_rows else indices),
            scores.log_density[indices],
            scores.flagged[indices],
            scores.severity[indices],
            np.column_stack(optional_values),
            scores.flagged if all_rows else np.ones(len(indices), dtype=bool),
            explain_rows(scores, explained),
            not batch.problems,
            batch.is_reordered,
        )

    @classmethod
    def concatenate(cls, parts: Sequence[_SelectedRows]) -> _SelectedRows:
        return cls(
            np.concatenate([part.row_numbers for part in parts]),
            pl.concat([part.cells for part in parts], how="vertical_relaxed"),
            np.concatenate([part.log_density for part in parts]),
            np.concatenate([part.flagged for part in parts]),
            np.concatenate([part.severity for part in parts]),
            np.concatenate([part.optional_values for part in parts]),
            np.concatenate([part.has_reason for part in parts]),
            Explanations.concatenate([part.explanations for part in parts]),
            all(part.is_valid for part in parts),
            any(part.is_reordered for part in parts),
        )


class _RowLayout:
    """The output columns: `file` and `row`, the union of the inputs' columns, and the scores."""

    def __init__(
        self, headers: Iterable[Sequence[str]], has_file_column: bool, optional_names: list[str]
    ) -> None:
        self._input_names: list[str] = []
        for names in headers:
            indices = locate_names(names, self._input_names)
            self._input_names += [name for name, i in zip(names, indices, strict=True) if i is None]
        self._leading = ["file", "row"] if has_file_column else ["row"]
        self._trailing = _SCORE_COLUMNS | dict.fromkeys(optional_names, pl.Float64)
        names = deduplicate_names(self._input_names, reserved=[*self._leading, *self._trailing])
        self._names = [*self._leading, *names, *self._trailing]

    def build_header(self) -> Records:
        dtypes = [pl.String, pl.Int64][-len(self._leading) :] + [pl.String] * len(self._input_names)
        dtypes += self._trailing.values()
        return Records.from_columns(self._names, (pl.Series(dtype=dtype) for dtype in dtypes))

    def build_records(
        self, model: FittedModel, source: MappedInput, rows: _SelectedRows
    ) -> Records:
        table, row_count = source.table, len(rows.row_numbers)
        reasons = format_input_reasons(rows.explanations, model, source)
        if len(reasons) < row_count:
            reasons = reasons.clear(row_count).scatter(np.flatnonzero(rows.has_reason), reasons)
        severity = pl.Series(rows.severity, nan_to_null=True)
        flagged = pl.Series(rows.flagged).set(severity.is_null(), None)
        input_indices, cells = (
            locate_names(self._input_names, table.names),
            rows.cells.get_columns(),
        )
        columns = [repeat_text(str(source.source), row_count) for _ in self._leading[1:]]
        columns.append(pl.Series(rows.row_numbers))
        output_indices = {i: j for j, i in enumerate(input_indices, len(columns)) if i is not None}
        columns += [repeat_text(None, row_count) if i is None else cells[i] for i in input_indices]
        columns += [pl.Series(rows.log_density, nan_to_null=True), flagged, reasons, severity]
        columns += [pl.Series(values, nan_to_null=True) for values in rows.optional_values.T]
        feature_units = source.column_mapping.request.units
        units = {i: t.unit for i, t in enumerate(table.column_types) if t.kind != "text"}
        units.update(feature_units)
        return Records(
            self._names,
            Records.from_columns(self._names, columns).frame,
            {output_indices[i]: unit for i, unit in units.items() if i in output_indices},
            frozenset(output_indices[i] for i in feature_units if i in output_indices),
            rows.is_valid,
            table.number_format,
            tuple(name for name in (_LOSS_COLUMN, "severity") if name in self._trailing),
        )
