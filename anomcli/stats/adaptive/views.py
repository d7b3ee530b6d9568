"""Present the steps of a batch as one `ViewOutput` for each statistic."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from anomcli.stats.adaptive.arrays import Array
from anomcli.stats.adaptive.calibration import combine_columns
from anomcli.stats.adaptive.settings import (
    MEAN,
    NOISE,
    RELATION,
    RESIDUAL,
    SECONDS_PER_DAY,
    STDS_PER_SCALE,
    TREND,
    Settings,
)
from anomcli.stats.adaptive.state import TREND_CYCLES
from anomcli.stats.adaptive.stepping import Step
from anomcli.stats.arrays import Floats, Ints
from anomcli.stats.density import Density, Mixture
from anomcli.stats.view_output import Forecasts, ViewOutput

_TEMPLATES = (
    "{name}={value} (expected {expected})",
    "{name}={value}, averaged over 12 rows (expected {expected})",
    "{name}={value} (expected {expected} given the other columns)",
    "{name} moves by {value} a row (expected {expected})",
    "{name} keeps changing by {value} a day (expected {expected})",
)
_SEASONAL_WEIGHT = 0.75
"""A reason mentions the time of day or week if that profile has this weight."""


class StepResults:
    """The rows of a batch, step by step. `order` gives the position of each in the batch."""

    def __init__(
        self,
        steps: Sequence[Step],
        columns: Floats,
        settings: Settings,
        to_input_units: Callable[..., Floats],
    ) -> None:
        """`columns` (d, n) holds the batch's values, which `to_input_units` converts."""
        self._steps, self._columns, self._settings = steps, columns, settings
        self._to_input_units = to_input_units
        self._cells = [np.flatnonzero(step.positions >= 0) for step in steps]
        self._counts = np.array([np.count_nonzero(step.positions >= 0) for step in steps])
        self._flat_cells = np.concatenate(self._cells)
        self.order = self._concatenate_rows([step.positions for step in steps])
        self._series_counts = np.concatenate([(step.positions >= 0).sum(axis=1) for step in steps])
        self._distances = self._concatenate_rows([step.distances for step in steps]).astype(float)
        self._z = [  # (n, d) for each statistic
            self._concatenate_rows([step.z[index].swapaxes(0, 1) for step in steps]).T
            for index in range(TREND + settings.has_profiles)
        ]

    def apply_tolerances(
        self, columns: Ints, compute_tolerances: Callable[[Floats, Ints], Floats]
    ) -> None:
        """Remove from each statistic the cells of `columns` that are within their tolerance.

        The deviation is the one that a reason states; for a trend, times the days that it spans.
        """
        for rows in np.split(np.arange(len(self.order)), np.cumsum(self._counts)[:-1]):
            cells = rows[:, None], np.tile(columns, (len(rows), 1))
            zeros = np.zeros(cells[1].shape)
            levels = self._convert_values(MEAN, *cells, zeros)
            for index, (z, distances) in enumerate(zip(self._z, self._distances, strict=False)):
                if not distances[rows].any():
                    continue
                with np.errstate(all="ignore"):
                    expected = self._convert_values(index, *cells, zeros)
                    deviations = np.abs(self._convert_values(index, *cells, z[cells]) - expected)
                    deviations *= TREND_CYCLES if index == TREND else 1
                tolerances = compute_tolerances(expected if index < NOISE else levels, columns)
                is_tolerated = (deviations < tolerances) | (z[cells] == 0)
                largest = np.where(is_tolerated, np.abs(z[cells]), 0).max(axis=1)
                z[cells] = np.where(is_tolerated, np.nan, z[cells])
                remaining = np.nan_to_num(np.abs(z[rows]))
                if index == RELATION:  # A tolerated deviation also shows in its related columns.
                    remaining[remaining < 2 * largest[:, None]] = 0
                combined = combine_columns(remaining, self._settings)
                distances[rows] = np.minimum(distances[rows], combined)

    def build_views(self) -> list[ViewOutput]:
        d, steps, distances = len(self._columns), self._steps, self._distances
        density = Density([Mixture.from_gaussian(np.zeros(d), np.eye(d) / STDS_PER_SCALE**2)])
        thresholds = np.concatenate([step.thresholds for step in steps]).astype(float)
        scales = np.concatenate([step.scales[:, :, RESIDUAL].mean(axis=-1) for step in steps])
        peaks = -np.log(scales * (np.sqrt(2 * np.pi) / STDS_PER_SCALE), dtype=float).sum(axis=1)
        peaks, views = peaks.repeat(self._series_counts), []
        for index, template in enumerate(_TEMPLATES[: len(self._z)]):
            threshold_drops = (STDS_PER_SCALE * thresholds[:, index]) ** 2 / 2
            views.append(
                ViewOutput(
                    self._z[index],
                    peaks - (STDS_PER_SCALE * distances[index]) ** 2 / 2,
                    peaks,
                    peaks - threshold_drops.repeat(self._series_counts),
                    lambda _: (density, 0),
                    template,
                    partial(self._convert_values, index),
                    self._get_contexts if index <= MEAN else None,
                )
            )
        return views

    def build_forecasts(self, rows: Ints, threshold_ratio: float) -> Forecasts:
        """`threshold_ratio` is the factor by which ε has moved the thresholds."""
        result = np.empty((6, len(rows), len(self._columns)))
        step_indices = np.cumsum(self._counts).searchsorted(rows, "right")
        for index in np.unique(step_indices).tolist():
            step, in_step = self._steps[index], step_indices == index
            series, ranks = np.divmod(self._flat_cells[rows[in_step]], step.positions.shape[1])
            anchors, scales = step.anchors[series], step.scales[series]
            widths = scales[:, :, RESIDUAL] * step.thresholds[series, RESIDUAL, None, None]
            result[:, in_step] = (
                step.seasonal[series, :, ranks],
                anchors + step.forecasts[series, :, ranks],
                anchors + step.levels[series, :, ranks // self._settings.block_rows],
                np.nan_to_num(scales[:, :, MEAN].max(axis=-1), posinf=0),
                *np.moveaxis(widths * threshold_ratio, -1, 0),
            )
        seasonal, forecasts, levels, level_scales, *sides = result
        values = self._columns[:, self.order[rows]].T
        return Forecasts(values, seasonal, forecasts, levels, np.stack(sides, -1), level_scales)

    def gather_cells(self, get_array: Callable[[Step], Array], rows: Ints, columns: Ints) -> Floats:
        """Return the cells (r, k) of `rows` (r, 1) in arrays that are (s, d) or (s, d, t or b)."""
        result = np.empty(columns.shape)
        step_indices = np.cumsum(self._counts).searchsorted(rows[:, 0], "right")
        for index in np.unique(step_indices).tolist():
            step, in_step = self._steps[index], step_indices == index
            array, t = np.atleast_3d(get_array(step)), step.positions.shape[1]
            series, ranks = np.divmod(self._flat_cells[rows[in_step]], t)
            result[in_step] = array[series, columns[in_step], ranks * array.shape[2] // t]
        return result

    def _concatenate_rows(self, arrays: Sequence[Array]) -> Array:
        """Join arrays (..., s, t or b) into one (..., n), without pending rows and padding."""
        parts = []
        for step, cells, array in zip(self._steps, self._cells, arrays, strict=True):
            if (repeats := step.positions.shape[1] // array.shape[-1]) > 1:
                array = array.repeat(repeats, axis=-1)
            array = array.reshape(*array.shape[:-2], -1)
            parts.append(array if len(cells) == array.shape[-1] else array.take(cells, axis=-1))
        return np.concatenate(parts, axis=-1)

    def _convert_values(self, index: int, rows: Ints, columns: Ints, z: Floats) -> Floats:
        """Return the values, in input units, at which statistic `index` would be `z` (r, k)."""
        gather, convert = (
            partial(self.gather_cells, rows=rows, columns=columns),
            self._to_input_units,
        )

        def to_deviations(z: Floats) -> Floats:
            high, low = (gather(lambda step, i=i: step.scales[:, :, index, i]) for i in (0, 1))  # type: ignore[misc]
            with np.errstate(invalid="ignore"):
                return np.where(z == 0, 0, z * np.where(z > 0, high, low))

        base = gather(lambda step: step.anchors) + gather(lambda step: step.seasonal)
        level = base + gather(lambda step: step.levels)
        if index == MEAN:
            return convert(level + to_deviations(z), columns)
        if index == NOISE:
            change = gather(lambda step: step.typical_noise) * np.exp(to_deviations(z))
        elif index == TREND:
            settings = self._settings
            cycle_seconds = settings.cycle_blocks * settings.block_rows * settings.step_seconds
            change = gather(lambda step: step.typical_trend) + to_deviations(z)
            change *= SECONDS_PER_DAY / cycle_seconds
        else:
            values, actual_z = (
                self._columns[columns, self.order[rows]],
                gather(lambda step: step.z[index]),
            )
            expected = base + gather(lambda step: step.forecasts)
            expected = values - to_deviations(actual_z) if index == RELATION else expected
            is_actual = (z == actual_z) & (z != 0)
            return np.where(
                is_actual,
                convert(values, columns, False),
                convert(expected + to_deviations(z), columns),
            )
        return convert(level + change / 2, columns, False) - convert(
            level - change / 2, columns, False
        )

    def _get_contexts(self, rows: Ints, columns: Ints) -> Ints:
        """Return 1 where the forecast follows the daily profile, and 2 the weekly one."""
        daily, weekly = (
            self.gather_cells(lambda step, i=i: step.weights[..., i], rows, columns)  # type: ignore[misc]
            for i in (0, 1)
        )
        return (daily > _SEASONAL_WEIGHT) * (1 + (weekly > _SEASONAL_WEIGHT))
