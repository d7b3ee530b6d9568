"""What `--given` and `--categorical` add to a fixed model's first view."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from anomcli.frozen import Frozen, replace
from anomcli.stats.arrays import Floats, Ints
from anomcli.stats.frequencies import Frequencies
from anomcli.stats.regression import Conditions, Regression
from anomcli.stats.view_output import CategoryClauses, ViewOutput

type Categories = Mapping[str, np.ndarray]
"""By column name, each row's value (n,) as a string. It is "" if the cell is empty."""

_MIN_RELATIVE_EXCESS = 0.3  # to be named in a reason, as a fraction of the largest
_MAX_NAMED_COLUMNS, _MAX_VALUE_LENGTH = 3, 60


class Adjustment(Frozen):
    """Maps n rows to the values that they would have under average conditions, and back."""

    x: Floats  # (n, d), adjusted
    centres: Floats  # (n, d): each row's group mean
    effects: Floats  # (n, d)
    inflations: Floats  # (n,): of the residuals' σ, as the coefficients are uncertain
    drops: Floats  # (n,): in ln p, from missing conditions

    def restore_values(self, features: Ints, rows: Ints, columns: Ints, values: Floats) -> Floats:
        """Undo the adjustment. `columns` (r, k) are indices into `features`."""
        cells = rows, features[columns]
        centres = self.centres[cells]
        return centres + self.effects[cells] + (values - centres) * self.inflations[rows]


class Context(Frozen):
    frequencies: tuple[Frequencies, ...] = ()
    regression: Regression | None = None

    @property
    def log_peak(self) -> float:
        return sum(table.log_peak for table in self.frequencies)

    def adjust_rows(
        self, conditions: Conditions, x: Floats, centres: Floats, responses: list[int]
    ) -> Adjustment:
        """Remove the effects of the conditions from the columns `responses` of `x` (n, d)."""
        assert self.regression is not None
        centres, effects = np.broadcast_to(centres, x.shape), np.zeros(x.shape)
        with np.errstate(over="ignore", invalid="ignore"):
            prediction = self.regression.predict_rows(conditions, (x - centres)[:, responses])
            effects[:, responses], inflations = prediction[0], np.sqrt(1 + prediction[1])
            adjusted = centres + (x - centres - effects) / inflations[:, None]
        return Adjustment(adjusted, centres, effects, inflations, prediction[2])

    def compute_category_drops(
        self, categories: Categories, row_count: int, is_training: bool = False
    ) -> Floats:
        """Return each categorical column's drop in ln p (n, c). An absent one counts as empty."""
        drops = np.empty((row_count, len(self.frequencies)))
        for index, table in enumerate(self.frequencies):
            values = categories.get(table.column)
            drops[:, index] = (
                table.mean_drop if values is None else table.compute_drops(values, is_training)
            )
        return drops

    def add_categories(self, output: ViewOutput, categories: Categories) -> ViewOutput:
        """Add the ln frequencies to `output`, whose peak and threshold include them already."""
        drops = self.compute_category_drops(categories, len(output.values))
        log_density = output.log_density + self.log_peak
        # A normal row lies about 1/2 below the peak for each numeric column.
        numeric_excesses = output.log_peak - log_density - output.values.shape[1] / 2
        explain: Callable[[Ints], CategoryClauses] = partial(
            self._explain_rows, categories, drops, numeric_excesses
        )
        log_density -= drops.sum(axis=1)
        return replace(
            output, log_density=log_density, category_drops=drops, explain_categories=explain
        )

    def _explain_rows(
        self, categories: Categories, drops: Floats, numeric_excesses: Floats, rows: Ints
    ) -> CategoryClauses:
        excesses = drops[rows] - [table.mean_drop for table in self.frequencies]
        largest, numeric = excesses.max(axis=1), numeric_excesses[rows]
        limits = np.maximum(_MIN_RELATIVE_EXCESS * np.fmax(largest, numeric), 1)
        texts = np.full(len(rows), "", object)
        for index in np.flatnonzero(largest > limits).tolist():
            order = np.argsort(-excesses[index], kind="stable")[:_MAX_NAMED_COLUMNS]
            tables = [self.frequencies[c] for c in order if excesses[index, c] > limits[index]]
            texts[index] = "; ".join(
                _describe_value(t, categories[t.column][rows[index]]) for t in tables
            )
        is_first = (largest > limits) & (largest > numeric)
        return CategoryClauses(texts, is_first, is_first & (numeric < limits))


def gather_conditions(
    names: Sequence[str], feature_names: list[str], x: Floats, categories: Categories
) -> Conditions:
    """Return the `--given` columns. A categorical one that is absent counts as empty."""
    empty = np.full(len(x), "", object)
    return {
        name: x[:, feature_names.index(name)]
        if name in feature_names
        else categories.get(name, empty)
        for name in names
    }


def _describe_value(table: Frequencies, value: str) -> str:
    text = value if len(value) <= _MAX_VALUE_LENGTH else f"{value[:_MAX_VALUE_LENGTH]}…"
    count = table.counts.get(value, 0)
    return f"{table.column}={text} (in {count:,} of {table.row_count:,} training rows)"
