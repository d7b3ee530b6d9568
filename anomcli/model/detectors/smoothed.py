"""The detector of `--smooth`: a second fixed view scores an exponentially weighted mean."""

import numpy as np

from anomcli.frozen import replace
from anomcli.model.detectors.gaussian import GaussianDetector
from anomcli.model.detectors.protocol import DetectorInput, TemporalFeatures, TrainingSample
from anomcli.model.fitted import FittedModel
from anomcli.model.series_arrays import Arrays, add_prefix, select_prefix
from anomcli.stats import smoothing
from anomcli.stats.arrays import Floats, Ints

_PREFIX = "smooth."
_MAX_OFFSET_STDS = 100
"""A value of 1e300 must not keep a mean out of bounds for hundreds of half-lives."""
_RESTART_HALF_LIVES = 10
"""The mean restarts after a gap of this length."""


class SmoothedDetector(GaussianDetector):
    is_stateful = True

    @staticmethod
    def estimate_drift_variance(x: Floats, groups: Ints, group_count: int) -> Floats:
        """A baseline that never moves must be wide where the training rows had not settled."""
        return smoothing.estimate_drift_variance(x, groups, group_count)

    def prepare_model(self, sample: TrainingSample) -> FittedModel:
        model, view = self._model, self._model.first_view
        return replace(model, views=(view, replace(view, half_life=model.config.smooth)))

    def create_state(self, series_count: int) -> Arrays:
        return add_prefix(smoothing.create_state(series_count, len(self._model.mean)), _PREFIX)

    def update_state(self, state: Arrays, batch: DetectorInput) -> TemporalFeatures:
        """A row's smoothed value is its baseline's mean plus the recent mean offset from it."""
        model, timing, x = self._model, batch.timing, batch.features
        assert timing is not None
        if timing.is_late.all():
            return TemporalFeatures()
        index, elapsed = (
            timing.series_index.select_positions(~timing.is_late),
            timing.elapsed[~timing.is_late],
        )
        view, half_life, segments = model.first_view, model.config.smooth or 1, index.segments
        baselines = np.broadcast_to(batch.baseline_indices, len(x))[index.order]
        means, stds = (array[baselines] for array in view.means_and_stds)
        with np.errstate(over="ignore"):
            offsets = view.density.apply_transform(x[index.order]) - means
        offsets = offsets.clip(-_MAX_OFFSET_STDS * stds, _MAX_OFFSET_STDS * stds)

        # Each run of rows between long gaps is smoothed as a separate series.
        max_gap = _RESTART_HALF_LIVES * half_life * (model.training.step or np.inf)
        is_restart = (elapsed < 0) | (elapsed > max_gap)
        is_run_start = is_restart.copy()
        is_run_start[segments.starts] = True
        run_indices, state = np.cumsum(is_run_start) - 1, select_prefix(state, _PREFIX)
        run_state = {
            name: array[segments.series_indices[is_run_start]] * ~is_restart[is_run_start, None]
            for name, array in state.items()
        }
        offsets, excess = smoothing.compute_exponential_means(
            offsets, run_indices, run_state, half_life
        )
        for name, array in state.items():
            array[segments.unique_series] = run_state[name][run_indices[segments.ends]]
        smoothed = np.full(x.shape, np.nan)
        smoothed[index.order] = means + offsets / excess
        return TemporalFeatures(
            view.transform.invert_values(smoothed) if view.transform else smoothed
        )
