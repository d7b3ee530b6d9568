"""The detector of `--adaptive`: each series is scored against its own past."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from anomcli.errors import Error
from anomcli.frozen import replace
from anomcli.limits import MAX_ADAPTIVE_CELLS
from anomcli.model.detectors.gaussian import GaussianDetector
from anomcli.model.detectors.protocol import DetectorInput, TemporalFeatures, TrainingSample
from anomcli.model.fitted import FittedModel
from anomcli.model.series_arrays import Arrays, Key, SeriesStore, add_prefix, select_prefix
from anomcli.model.view_scores import ViewScores, get_drop_ratio, get_signs, score_view
from anomcli.stats.adaptive import settings, training
from anomcli.stats.adaptive.learning import LearningMode
from anomcli.stats.adaptive.migration import migrate_state
from anomcli.stats.adaptive.settings import Priors, Settings
from anomcli.stats.adaptive.state import create_state
from anomcli.stats.adaptive.stepping import iter_steps
from anomcli.stats.adaptive.views import StepResults
from anomcli.stats.arrays import Floats, Ints

_PREFIX = "adaptive."


class AdaptiveDetector(GaussianDetector):
    is_stateful = is_adaptive = True
    _mode = LearningMode()

    @staticmethod
    def validate_size(series: Sequence[Key], feature_count: int) -> None:
        if len(series) * feature_count > MAX_ADAPTIVE_CELLS:
            raise Error(
                f"--adaptive takes at most {MAX_ADAPTIVE_CELLS:,} series × features, not "
                f"{len(series):,} × {feature_count:,}. Fit a model for each part of the series."
            )

    def prepare_model(self, sample: TrainingSample) -> FittedModel:
        y = self._model.first_view.density.apply_transform(sample.x)
        stds = training.estimate_stds(y, sample.groups, len(sample.keys))
        priors = training.estimate_priors(y, stds, self._get_counter_resolutions())
        return replace(self._model, priors=priors)

    def iter_training_passes(self, store: SeriesStore, sample: TrainingSample) -> Iterator[None]:
        """The first pass learns the profiles, and the second, with those fixed, the allowances.

        The last builds the history, which so holds no errors from before the profiles existed.
        """
        self._mode = LearningMode(is_training=True)
        yield
        state, y = (
            select_prefix(store.arrays, _PREFIX),
            self._model.first_view.density.apply_transform(sample.x),
        )
        stds = training.estimate_stds(y, sample.groups, len(sample.keys))
        state["stds"][[store.index[key] for key in sample.keys]] = stds
        if self._settings.has_profiles and state["visit_counts"].any():
            excesses = training.RecurringExcesses(state)
            self._mode = LearningMode(True, updates_profiles=False, excesses=excesses)
            training.restart_state(state, self._settings)
            yield
            self._mode = LearningMode(True, updates_profiles=False)
            if excesses.store_allowances(state, self._settings):
                training.restart_state(state, self._settings)
                yield
        training.finish_training(state, self._settings)

    def create_state(self, series_count: int) -> Arrays:
        return add_prefix(create_state(series_count, self._settings), _PREFIX)

    def migrate_state(self, state: Arrays) -> Arrays:
        if _PREFIX + "spreads" not in state:
            return state
        migrated = migrate_state(select_prefix(state, _PREFIX), self._settings)
        others = {name: array for name, array in state.items() if not name.startswith(_PREFIX)}
        return others | add_prefix(migrated, _PREFIX)

    def update_state(self, state: Arrays, batch: DetectorInput) -> TemporalFeatures:
        timing = batch.timing
        assert timing is not None
        index, y = (
            timing.series_index,
            self._model.first_view.density.apply_transform(batch.features),
        )
        columns = y.T.take(index.order, axis=1)
        arrays = index.segments, columns, timing.local_times, ~timing.is_late
        steps = list(iter_steps(select_prefix(state, _PREFIX), *arrays, self._settings, self._mode))
        if self._mode.is_training:
            return TemporalFeatures()
        results = StepResults(steps, columns, self._settings, self._to_input_units)
        if self._model.schema.tolerances:
            tolerance_columns = np.flatnonzero(self._model.tolerance_amounts.any(axis=0))
            results.apply_tolerances(tolerance_columns, self._model.compute_tolerances)
        order = index.order[results.order]
        positions = np.empty_like(order)
        positions[order] = np.arange(len(order))
        ratio = np.sqrt(get_drop_ratio(self._model))
        return TemporalFeatures(
            None,
            results.build_views(),
            order,
            lambda rows: results.build_forecasts(positions[rows], ratio),
        )

    def score_views(self, batch: DetectorInput, features: TemporalFeatures) -> list[ViewScores]:
        if not features.views:  # Single rows, such as a plot's grid, have only the fixed view.
            return super().score_views(batch, features)
        first, *others = (score_view(self._model, view, features.order) for view in features.views)
        return [replace(first, is_primary=True), *others]

    @cached_property
    def _settings(self) -> Settings:
        model = self._model
        priors = model.priors or self._derive_priors()
        step, rate = model.training.step or 0, model.config.false_alarm_rate
        return Settings(step, rate, priors, get_signs(model).astype(float), settings.CONSTANTS)

    def _derive_priors(self) -> Priors:
        """A model of format 2 has no priors, but it has each column's range."""
        model = self._model
        bounds = np.array([(profile.low, profile.high) for profile in model.training.profiles]).T
        y = model.first_view.density.apply_transform(np.linspace(bounds[0], bounds[1], 1_001))
        stds = np.ptp(y, axis=0, keepdims=True) / 6
        return training.estimate_priors(y, stds, self._get_counter_resolutions())

    def _get_counter_resolutions(self) -> Floats:
        """Return one count a row for each counter that is not transformed, else NaN."""
        model, resolutions = self._model, np.full(len(self._model.mean), np.nan)
        for index in model.schema.counter_indices:
            # A counter of seconds or of other fractions may rise by much less than 1.
            profile, count = model.training.profiles[index], 1 / (model.training.step or 1)
            if profile.high == profile.low or profile.high - profile.low > count / 2:
                resolutions[index] = count
        transform = model.first_view.transform
        return np.where(transform.widths > 0, np.nan, resolutions) if transform else resolutions

    def _to_input_units(self, y: Floats, columns: Ints, is_bounded: bool = True) -> Floats:
        """Undo the transform. If `is_bounded`, stay within each column's evident range."""
        transform = self._model.first_view.transform
        values = transform.invert_values(y, columns) if transform else y
        lows, highs = self._model.evident_bounds
        return values.clip(lows[columns], highs[columns]) if is_bounded else values
