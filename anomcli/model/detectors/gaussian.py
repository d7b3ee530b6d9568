"""The fixed detector: each row is scored by itself, under the densities that `fit` estimated."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from anomcli.model.detectors.protocol import DetectorInput, TemporalFeatures, TrainingSample
from anomcli.model.fitted import FittedModel
from anomcli.model.series_arrays import Arrays, Key, SeriesStore
from anomcli.model.view_scores import ViewScores, score_fixed_view
from anomcli.stats.arrays import Floats, Ints


class GaussianDetector:
    is_stateful: ClassVar[bool] = False
    is_adaptive: ClassVar[bool] = False

    def __init__(self, model: FittedModel) -> None:
        self._model = model

    @staticmethod
    def estimate_drift_variance(x: Floats, groups: Ints, group_count: int) -> Floats | None:
        return None

    @staticmethod
    def validate_size(series: Sequence[Key], feature_count: int) -> None:
        pass

    def prepare_model(self, sample: TrainingSample) -> FittedModel:
        return self._model

    def iter_training_passes(self, store: SeriesStore, sample: TrainingSample) -> Iterator[None]:
        yield

    def migrate_state(self, state: Arrays) -> Arrays:
        return state

    def create_state(self, series_count: int) -> Arrays:
        return {}

    def update_state(self, state: Arrays, batch: DetectorInput) -> TemporalFeatures:
        return TemporalFeatures()

    def score_views(self, batch: DetectorInput, features: TemporalFeatures) -> list[ViewScores]:
        return [
            score_fixed_view(self._model, view, values, batch)
            for view in self._model.views
            if (values := features.smoothed if view.half_life else batch.features) is not None
        ]
