"""Count flagged and unscored rows, and build the summary's warnings and notes."""

from typing import Any

import numpy as np
from msgspec import Struct

from anomcli.errors import format_count, format_list
from anomcli.frozen import field
from anomcli.listener import Listener
from anomcli.model.fitted import FittedModel
from anomcli.model.reasons import round_pairs
from anomcli.model.view import POOLED
from anomcli.pipeline.cursor import BatchResult
from anomcli.pipeline.scored_batch import ScoredBatch
from anomcli.readers.columns.numbers import BadCells
from anomcli.stats.arrays import Floats, Ints

_MAX_REPORTED_PROBLEMS = 10
_MAX_REPORTED_GROUPS = 5
# A baseline is stale if the flag rate exceeds this multiple of the expected one, and both minima.
_STALE_FACTOR, _MIN_STALE_RATE, _MIN_STALE_FLAGS = 10, 0.05, 20
_MIN_EMPTY_RUN = 100
"""A feature is reported as empty if it has no value in this many final rows, or in all rows."""


def describe_misdated_row(series: str, date: str) -> str:
    subject = f"a row of {series}" if series else "a row"
    return f"{subject} is dated {date}, far ahead of the rows around it. Check that clock."


class ScoreCounter(Struct):
    model: FittedModel
    listener: Listener
    row_count: int = 0
    flagged_count: int = 0
    unscored_count: int = 0
    empty_count: int = 0  # unscored rows that had no value
    bad_cell_count: int = 0  # cells and rows that could not be parsed
    evicted_count: int = 0  # untrained series whose state was evicted
    _unknown_groups: dict[str, None] = field(default_factory=dict)  # an ordered set
    _unknown_group_row_count: int = 0
    _misdated_messages: list[str] = field(default_factory=list)
    _last_value_rows: Ints | int = 0  # (d,): the last row number at which each feature had a value
    # (4, d): over the valid cells of flagged rows, the sums of 1, x, and the baseline's μ and σ.
    _flagged_sums: Floats | int = 0

    @property
    def normal_count(self) -> int:
        return self.row_count - self.flagged_count - self.unscored_count

    def report_problems(self, parsed: BatchResult[Any], problems: list[BadCells]) -> None:
        """A `ProblemHandler` that reports the first few bad cells and does not raise."""
        limit = max(_MAX_REPORTED_PROBLEMS - self.bad_cell_count, 0)
        cells = [(bad, index) for bad in problems for index in range(len(bad.row_indices[:limit]))]
        for cell in sorted(cells, key=lambda cell: cell[0].row_indices[cell[1]])[:limit]:
            self.listener.problem(parsed.describe_problem(*cell))
        self.bad_cell_count += sum(len(problem.row_indices) for problem in problems)

    def add_batch(self, scored: ScoredBatch) -> None:
        batch, values = scored.batch, scored.batch.raw.values
        flagged, is_unscored = np.flatnonzero(scored.scores.flagged), np.isnan(scored.scores.scores)
        if len(flagged):
            x, indices = batch.x[flagged], np.broadcast_to(scored.baseline_indices, len(batch))
            terms = np.ones_like(x), x, *(a[indices[flagged]] for a in self.model.means_and_stds)
            is_valid = np.abs(x) < 1e100
            self._flagged_sums += np.array([term.sum(axis=0, where=is_valid) for term in terms])
        last_rows = np.full(values.shape[1], self.row_count + len(batch))
        for column in np.flatnonzero(np.isnan(values[-1])):
            value_rows = np.flatnonzero(~np.isnan(values[:, column]))
            last_rows[column] = self.row_count + value_rows[-1] + 1 if len(value_rows) else 0
        self._last_value_rows = np.maximum(self._last_value_rows, last_rows)
        self.row_count += len(batch)
        self.flagged_count += len(flagged)
        self.evicted_count += batch.evicted_count
        if batch.misdated_times is not None:
            indices = np.flatnonzero(~np.isnan(batch.misdated_times))[:_MAX_REPORTED_GROUPS]
            for index, text in zip(indices, batch.get_time_text(indices), strict=True):
                series = "/".join(batch.series.values[batch.series.codes[index]])
                self._misdated_messages.append(describe_misdated_row(series, text))
            del self._misdated_messages[_MAX_REPORTED_GROUPS:]
        if is_unscored.any():
            self.unscored_count += int(is_unscored.sum())
            self.empty_count += int(np.isnan(values[is_unscored]).all(axis=1).sum())
        if self.model.groups and not self.model.detector.is_adaptive:
            is_unknown = (scored.baseline_indices == POOLED) & ~is_unscored
            self._unknown_group_row_count += int(np.count_nonzero(is_unknown))
            for code in dict.fromkeys(batch.groups.codes[is_unknown].tolist()):
                self._unknown_groups["/".join(batch.groups.values[code]) or "(empty)"] = None

    def report_remaining_problems(self) -> None:
        if (count := self.bad_cell_count - _MAX_REPORTED_PROBLEMS) > 0:
            self.listener.problem(f"{format_count(count, 'more cell')} or rows could not be read.")

    def build_warnings(self) -> dict[str, str]:
        """Return warnings about unscored data, by subject. The state file stores the subjects."""
        warnings, model = {message: message for message in self._misdated_messages}, self.model
        if self.empty_count > self.bad_cell_count:  # Unreadable rows were reported already.
            rows = format_count(self.empty_count, "row")
            warnings["empty rows"] = f"{rows} had no value to score."
        run_lengths = np.broadcast_to(self.row_count - self._last_value_rows, len(model.mean))
        empty_rates = np.array(model.training.empty_cell_counts) / max(model.pooled.row_count, 1)
        is_empty = run_lengths >= min(self.row_count, _MIN_EMPTY_RUN)
        # A column that was often empty in training may have a short empty run by chance.
        is_empty &= empty_rates.clip(0, 1) ** run_lengths < 1e-3
        if is_empty.any() and not is_empty.all():
            names = format_list(np.array(model.schema.feature_names)[is_empty])
            rows = format_count(int(run_lengths[is_empty].min()), "row")
            warnings[f"empty {names}"] = (
                f"{names}: no value in the last {rows}, so only the other columns were scored."
            )
        if self._unknown_groups:
            rows = format_count(self._unknown_group_row_count, "row")
            rows += f" of {format_list(self._unknown_groups, _MAX_REPORTED_GROUPS)}"
            warnings[f"new {format_list(sorted(self._unknown_groups), 100)}"] = (
                f"{rows} got only the pooled model, as training had no such group. Fit again."
            )
        if self.evicted_count:
            warnings["evicted"] = (
                f"{self.evicted_count:,} series that training lacked were evicted, the least "
                "recently seen first, as there are too many to track. "
                "The trained series are unaffected."
            )
        return warnings

    def build_notes(self) -> list[str]:
        """Return a note if the flag rate suggests that the baseline is stale."""
        expected = self.model.expected_flag_rate
        flag_rate = self.flagged_count / max(self.row_count - self.unscored_count, 1)
        max_rate = min(max(_STALE_FACTOR * expected, _MIN_STALE_RATE), (1 + expected) / 2)
        is_stale = self.flagged_count >= _MIN_STALE_FLAGS and flag_rate > max_rate
        if not is_stale or self.model.detector.is_adaptive:
            return []
        return [
            f"{flag_rate:.0%} of rows are flagged, where the model expects {100 * expected:.2g}%. "
            f"What moved: {self._describe_shifted_features()}. If this is the new normal, the "
            "baseline is stale: fit again on recent rows, or follow it with fit --adaptive."
        ]

    def _describe_shifted_features(self) -> str:
        """List the features whose mean in the flagged rows is furthest from training's."""
        sums = np.asarray(self._flagged_sums)
        flagged_mean, training_mean, std = sums[1:] / np.maximum(sums[0], 1)
        with np.errstate(all="ignore"):
            shifts = np.nan_to_num(np.abs(flagged_mean - training_mean) / std)
        flagged_mean, training_mean = round_pairs(flagged_mean, training_mean, digits=2)
        return ", ".join(
            f"{self.model.schema.feature_names[index]} (mean {flagged_mean[index]:.15g} when "
            f"flagged, {training_mean[index]:.15g} in training)"
            for index in np.argsort(-shifts, kind="stable")[:5]
            if shifts[index] >= shifts.max() / 3
        )
