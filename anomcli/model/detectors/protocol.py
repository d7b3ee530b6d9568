"""The interface of a detector, and the data that passes through it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Protocol

import numpy as np

from anomcli.frozen import Frozen, field, replace
from anomcli.model.series_arrays import Arrays, Key, SeriesStore
from anomcli.model.view import POOLED
from anomcli.stats.arrays import Bools, Floats, Ints, StackIndex
from anomcli.stats.series import SeriesIndex
from anomcli.stats.view_output import Forecasts, ViewOutput

if TYPE_CHECKING:
    from anomcli.model.fitted import FittedModel
    from anomcli.model.view_scores import ViewScores


class TrainingSample(Frozen):
    x: Floats  # (n, d)
    groups: Ints  # (n,): indices into `keys`
    keys: Sequence[Key]


class RowTiming(Frozen):
    """When n rows occurred. The arrays (n,) are in the order of `series_index`."""

    series_index: SeriesIndex  # its series are indices into the state's arrays
    elapsed: Floats  # seconds since the previous row of the series; NaN if unknown
    local_times: Floats  # local seconds since 1970; NaN if unknown
    is_late: Bools  # a late row is scored, but does not update the state


class DetectorInput(Frozen):
    features: Floats  # (n, d); a counter is a rate
    baseline_indices: StackIndex = POOLED
    timing: RowTiming | None = None  # required by `update_state`
    # (n,): the rows in which one-sided columns and tolerances apply, which is slow. Default: all.
    one_sided_mask: Bools | None = None
    categories: Mapping[str, np.ndarray] = field(default_factory=dict)  # strings (n,), by column


class TemporalFeatures(Frozen):
    """What the earlier rows of their series contribute to n rows."""

    smoothed: Floats | None = None  # (n, d)
    views: Sequence[ViewOutput] = ()  # of the rows in `order`
    order: Ints | None = None
    get_forecasts: Callable[[Ints], Forecasts] | None = None  # takes row indices

    def select_rows(self, mask: Bools) -> TemporalFeatures:
        smoothed = None if self.smoothed is None else self.smoothed[mask]
        if self.order is None:
            return TemporalFeatures(smoothed)
        positions = np.flatnonzero(mask[self.order])
        order = (np.cumsum(mask) - 1)[self.order[positions]]
        views = [_take_rows(view, positions) for view in self.views]
        indices, get_all = np.flatnonzero(mask), self.get_forecasts
        return TemporalFeatures(
            smoothed, views, order, get_all and (lambda rows: get_all(indices[rows]))
        )


def _take_rows(view: ViewOutput, indices: Ints) -> ViewOutput:
    row_count, get_contexts = len(view.log_density), view.get_contexts
    return replace(
        view,
        values=view.values[indices],
        log_density=view.log_density[indices],
        log_peak=np.broadcast_to(view.log_peak, row_count)[indices],
        log_threshold=np.broadcast_to(view.log_threshold, row_count)[indices],
        get_density=lambda rows: view.get_density(indices[rows]),
        to_input_units=lambda rows, *rest: view.to_input_units(indices[rows], *rest),
        get_contexts=get_contexts and (lambda rows, columns: get_contexts(indices[rows], columns)),
    )


class Detector(Protocol):
    """Scores rows for one model. Only `update_state` mutates anything."""

    is_stateful: ClassVar[bool]  # whether a row's score depends on earlier rows
    is_adaptive: ClassVar[bool]  # whether its baselines keep moving after training

    def __init__(self, model: FittedModel) -> None: ...

    @staticmethod
    def estimate_drift_variance(x: Floats, groups: Ints, group_count: int) -> Floats | None:
        """Return the variance (g, d) to add to that of the training rows x (n, d), if any."""

    @staticmethod
    def validate_size(series: Sequence[Key], feature_count: int) -> None:
        """Raise `Error` if the state of these training series would be too large."""

    def prepare_model(self, sample: TrainingSample) -> FittedModel:
        """Return the model with what `update_state` needs to process the training rows."""

    def iter_training_passes(self, store: SeriesStore, sample: TrainingSample) -> Iterator[None]:
        """Yield each time that the training rows are to pass through `update_state`."""

    def migrate_state(self, state: Arrays) -> Arrays:
        """Return `state`, with this detector's arrays converted if they are of an older format."""

    def create_state(self, series_count: int) -> Arrays:
        """Return the arrays, by their stored names, of series that have had no rows."""

    def update_state(self, state: Arrays, batch: DetectorInput) -> TemporalFeatures:
        """Advance `state` in place. Batches must come in order."""

    def score_views(self, batch: DetectorInput, features: TemporalFeatures) -> list[ViewScores]:
        """Score the rows in each view. This may run on any thread."""
