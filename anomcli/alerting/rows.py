"""Present a batch to the state machine: its rows one by one, and new baselines for them."""

import zlib
from collections.abc import Iterator

import numpy as np

from anomcli.alerting.baselines import PERIODS_PER_DAY, Baseline, Row
from anomcli.alerting.events import SECONDS_PER_DAY
from anomcli.alerting.flags import FlaggedRows
from anomcli.alerting.series_batch import SeriesBatch
from anomcli.model.fitted import FittedModel
from anomcli.model.view_scores import get_signs
from anomcli.stats.arrays import Floats

_CHUNK_ROWS, _MAX_CHUNK_ROWS = 40, 1_024
_UNDATED_DAY_ROWS, _MIN_PERIOD_ROWS = 512, 2
_MEAN_BAND_SCALES = 2.4
_TRAINING_BAND_STDS = 3
MAX_VALUE = 1e100  # The state file has no infinities, and sums of squares must stay finite.


class BatchContext:
    def __init__(self, batch: SeriesBatch, flags: FlaggedRows, gap: int) -> None:
        self._batch, self._flags, self._model = batch, flags, batch.scored.model
        self.gap, self.is_adaptive = gap, self._model.detector.is_adaptive
        step = self._model.training.step if batch.scored.batch.input.has_dates else None
        day_rows = SECONDS_PER_DAY / step if step else _UNDATED_DAY_ROWS
        self.period_rows = max(int(np.ceil(day_rows / PERIODS_PER_DAY)), _MIN_PERIOD_ROWS)
        self._signs = get_signs(self._model)

    def iter_rows(self, start: int, stop: int) -> Iterator[Row]:
        """Yield the rows at these positions. They are read in chunks, as incidents are brief."""
        size = _CHUNK_ROWS
        while start < stop:
            yield from self._read_rows(slice(start, min(start + size, stop)))
            start, size = start + size, min(2 * size, _MAX_CHUNK_ROWS)

    def create_baseline(self, row: Row, column: int) -> Baseline:
        scored, indices = self._batch.scored, self._batch.order[row.position : row.position + 1]
        level = centre = row.levels[column]
        if get_forecasts := scored.batch.temporal_features.get_forecasts:
            forecasts = get_forecasts(indices)
            scale, seasonal = forecasts.level_scales[0, column], forecasts.seasonal[0, column]
            # The centre is fixed, so the band includes the level's normal movement.
            widths = forecasts.widths[0, column] + scale
            if 2 * abs(row.values[column] - row.forecasts[column]) > widths.min() - scale:
                # The forecast has not yet followed a sudden fault, so it is as normal as the level.
                centre = (level + row.forecasts[column]) / 2
            mean_width = min(_MEAN_BAND_SCALES * scale or np.inf, widths.min())
            widths, mean_width = widths + abs(centre - level), mean_width + abs(centre - level)
        else:
            std = self._model.means_and_stds[1][self._get_baseline_indices(indices)[0], column]
            drop = np.broadcast_to(scored.scores.views[0].max_drop, len(scored.batch))[indices[0]]
            mean_width, seasonal = std * np.sqrt(2 * max(drop, 0.5)), 0
            widths = np.full(2, mean_width)
        return self._build_baseline(row, column, centre, level, seasonal, widths, mean_width)

    def create_training_baseline(self, row: Row, column: int) -> Baseline:
        """Return the baseline of an incident from a state of format 2, which stored none."""
        index = self._get_baseline_indices(self._batch.order[row.position : row.position + 1])[0]
        mean, std = (array[index, column] for array in self._model.means_and_stds)
        centre, limit = (
            _to_model_units(self._model, value, column)
            for value in (mean, mean + _TRAINING_BAND_STDS * std)
        )
        width = max(limit - centre, self.create_baseline(row, column).width)
        return self._build_baseline(row, column, centre, centre, 0, np.full(2, width), width)

    def shift_value(self, value: float, column: int, shift: float) -> float:
        return shift_value(self._model, value, column, shift)

    def _build_baseline(
        self,
        row: Row,
        column: int,
        centre: float,
        level: float,
        seasonal: float,
        widths: Floats,
        mean_width: float,
    ) -> Baseline:
        model, expected = self._model, centre + seasonal
        lows, highs = model.evident_bounds
        before = min(
            max(_to_input_units(self._model, expected, column), lows[column]), highs[column]
        )
        if tolerance := float(model.compute_tolerances(np.array([before]), np.array([column]))[0]):
            limits = [
                _to_model_units(self._model, before + side * tolerance, column) for side in (1, -1)
            ]
            distances = np.abs(np.subtract(limits, expected))
            widths, mean_width = np.maximum(widths, distances), max(mean_width, distances.min())
        is_ignored = self._signs[column] * np.array([1, -1]) < 0
        above, below = np.where(is_ignored, MAX_VALUE, widths.clip(1 / MAX_VALUE)).tolist()
        low, high = (
            _to_input_units(self._model, expected + side, column) for side in (-below, above)
        )
        value = float(before if np.isnan(row.inputs[column]) else row.inputs[column])
        fields = float(centre), float(level), above, below, float(mean_width), float(before)
        return Baseline(*fields, (low, high), value, (value, value))

    def _read_rows(self, positions: slice) -> Iterator[Row]:
        scored, indices = self._batch.scored, self._batch.order[positions]
        rows, count = scored.batch, len(indices)
        inputs = rows.x[indices].clip(-MAX_VALUE, MAX_VALUE).tolist()
        if get_forecasts := rows.temporal_features.get_forecasts:
            result = get_forecasts(indices)
            values = (result.values - result.seasonal).clip(-MAX_VALUE, MAX_VALUE).tolist()
            forecasts, levels = result.forecasts.tolist(), result.levels.tolist()
        else:
            means = self._model.means_and_stds[0][self._get_baseline_indices(indices)].tolist()
            values, forecasts, levels = inputs, means, means
        has_dates = rows.times is not None and rows.input.has_dates
        return map(
            Row,
            inputs,
            values,
            forecasts,
            levels,
            range(positions.start, positions.stop),
            self._batch.ticks[positions].tolist(),
            rows.times.local[indices].tolist() if rows.times and has_dates else [np.nan] * count,
            scored.scores.severity[indices].clip(max=MAX_VALUE).tolist(),
            [False] * count if rows.is_muted is None else rows.is_muted[indices].tolist(),
            self._flags.list_culprits(positions),
        )

    def _get_baseline_indices(self, row_indices: np.ndarray) -> np.ndarray:
        scored = self._batch.scored
        return np.broadcast_to(scored.baseline_indices, len(scored.batch))[row_indices]


def shift_value(model: FittedModel, value: float, column: int, shift: float) -> float:
    """Add `shift`, in a baseline's units, to a `value` in input units."""
    return _to_input_units(model, _to_model_units(model, value, column) + shift, column)


def _to_model_units(model: FittedModel, value: float, column: int) -> float:
    if model.detector.is_adaptive and (transform := model.first_view.transform):
        value = transform.select_columns([column]).transform_rows(np.array([[value]]))[0, 0]
    return float(value)


def _to_input_units(model: FittedModel, value: float, column: int) -> float:
    if model.detector.is_adaptive and (transform := model.first_view.transform):
        value = transform.invert_values(np.array([value]), np.array([column]))[0]
    return float(min(max(value, -MAX_VALUE), MAX_VALUE))


def compute_model_token(model: FittedModel) -> int:
    """Return a number that a refit changes, but that tuning does not."""
    checksum = model.series_state.checksum ^ model.series_statistics.checksum
    return zlib.crc32(model.mean.tobytes(), checksum)
