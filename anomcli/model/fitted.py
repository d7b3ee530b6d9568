"""The fitted model: its columns, its views of them, and the threshold."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from anomcli.config import ModelConfig
from anomcli.frozen import Frozen, field, replace
from anomcli.model.context import Context
from anomcli.model.detectors import get_detector_class
from anomcli.model.detectors.protocol import Detector
from anomcli.model.series_arrays import Key, SeriesArrays
from anomcli.model.view import View
from anomcli.readers.columns.schema import Schema
from anomcli.readers.options import ExpectedSchema, ReadOptions, Source
from anomcli.stats.adaptive.settings import Priors
from anomcli.stats.arrays import Floats, Ints
from anomcli.stats.density import Baseline, Calibration
from anomcli.stats.profile import Profile
from anomcli.stats.sweep import Confusion


class TrainingMetadata(Frozen):
    """What the model records about its training data."""

    sources: tuple[Source, ...]
    read_options: ReadOptions
    anomaly_count: int  # labelled rows that were left out
    trimmed_fraction: float  # the fraction of rows that a robust fit excluded
    empty_cell_counts: tuple[int, ...]  # for each feature
    profiles: tuple[Profile, ...]
    calibration: Calibration | None = None  # the threshold's results on held-out rows
    step: float | None = None  # the median seconds between the rows of a series


class Tuning(Frozen):
    """How ε was chosen from labelled rows."""

    source: str
    beta: float
    steps: int | None
    confusion: Confusion
    cross_validated: Confusion
    # A subset of the thresholds that were evaluated, strictest first, with every one near the best.
    log_thresholds: Floats
    flagged_counts: tuple[int, ...]
    true_positive_counts: tuple[int, ...]
    best_index: int
    profiles: tuple[Profile, ...]  # empty if the validation rows were the training rows

    def get_confusion(self, index: int) -> Confusion:
        anomalies, rows = self.confusion.anomaly_count, self.confusion.row_count
        return Confusion.from_counts(
            self.true_positive_counts[index], self.flagged_counts[index], anomalies, rows
        )


class AlertTuning(Frozen):
    """How ε was chosen from the times of known incidents."""

    source: str
    log_epsilon: float
    incident_count: int
    detected_count: int
    false_alert_count: int
    days: float


class FittedModel(Frozen):
    schema: Schema
    config: ModelConfig
    mean: Floats  # (d,), of all groups together and in the user's units
    covariance: Floats  # (d, d), likewise
    views: tuple[View, ...]  # the first is of the row itself, and ε is on its scale
    log_epsilon: float
    training: TrainingMetadata
    tuning: Tuning | None = None
    priors: Priors | None = None  # of an adaptive detector
    series_state: SeriesArrays = field(default_factory=SeriesArrays)  # after the last training row
    series_statistics: SeriesArrays = field(default_factory=SeriesArrays)
    alert_tuning: AlertTuning | None = None
    context: Context | None = None  # of --categorical and --given

    @cached_property
    def detector(self) -> Detector:
        return get_detector_class(self.config)(self)

    @property
    def first_view(self) -> View:
        return self.views[0]

    @property
    def full_view(self) -> View:
        """The view of all features: the first, or its guard after a feature selection."""
        return self.views[-1] if self.views[-1].is_guard else self.first_view

    @property
    def half_lives(self) -> list[float]:
        """Those of the views that score an exponentially weighted mean."""
        return [view.half_life for view in self.views if view.half_life]

    @property
    def pooled(self) -> Baseline:
        return self.first_view.pooled

    @property
    def groups(self) -> Mapping[Key, Baseline]:
        return self.first_view.groups

    @property
    def is_stateful(self) -> bool:
        """Whether a row's result depends on the rows before it."""
        return bool(self.schema.counter_indices) or self.detector.is_stateful

    @property
    def is_timed(self) -> bool:
        """Whether the training rows had times that put them in order."""
        return self.training.step is not None

    @property
    def stds(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))

    @cached_property
    def evident_bounds(self) -> tuple[Floats, Floats]:
        """Each feature's lower and upper bound (d,): 0, and 1 or 100, if training shows them."""
        lows, highs = np.array([(p.low, p.high) for p in self.training.profiles]).T
        is_fraction = (lows >= 0) & (lows < highs) & np.isin(highs, (1, 100))
        return np.where(lows >= 0, 0, -np.inf), np.where(is_fraction, highs, np.inf)

    @cached_property
    def tolerance_amounts(self) -> Floats:
        """Each feature's absolute and relative tolerance (2, d); 0 where it has none."""
        amounts = {t.column: (t.absolute, t.relative) for t in self.schema.tolerances}
        return np.array([amounts.get(name, (0.0, 0.0)) for name in self.schema.feature_names]).T

    def compute_tolerances(self, expected: Floats, columns: Ints | slice = slice(None)) -> Floats:
        """Return the smallest deviation from `expected` (..., d) that counts, in input units.

        `columns` holds the feature index of each value. A feature with no tolerance has 0.
        """
        absolute, relative = self.tolerance_amounts[:, columns]
        return np.maximum(absolute, relative * np.abs(np.nan_to_num(expected, posinf=0, neginf=0)))

    @cached_property
    def baseline_indices(self) -> dict[Key, int]:
        """Each group's index among a view's baselines."""
        return {key: index for index, key in enumerate(self.groups, 1)}

    @cached_property
    def threshold_offsets(self) -> Floats:
        """How far the threshold of each of the first view's baselines lies above ln ε."""
        return self.first_view.log_thresholds - self.pooled.log_threshold

    @cached_property
    def means_and_stds(self) -> tuple[Floats, Floats]:
        """Each baseline's mean and σ (g, d), in the user's units."""
        means, stds, transform = [self.mean], [self.stds], self.full_view.transform
        for group in self.full_view.groups.values():
            mean, std = group.mixture.compute_means_and_stds()
            if transform:
                mean, std = transform.invert_means_and_stds(mean, std)
            means.append(mean)
            stds.append(std)
        return np.array(means), np.array(stds)

    @property
    def expected_flag_rate(self) -> float:
        """The fraction of normal rows that should be flagged."""
        measured_rate = self.tuning.cross_validated.false_alarm_rate if self.tuning else 0
        return max(self.config.false_alarm_rate, measured_rate)

    def build_read_options(
        self, overrides: Mapping[str, Any], source: Source | None = None
    ) -> ReadOptions:
        """Return the options for `source`. The layout options of `fit` apply to its files only."""
        saved, schema = self.training.read_options, self.schema
        features = set(schema.feature_names)
        paths = {training_source.path for training_source in self.training.sources} - {"-"}
        is_training_file = source is not None and source.to_absolute().path in paths
        options = replace(saved if is_training_file else ReadOptions(), **overrides)
        expected = ExpectedSchema(
            tuple(column.name for column in schema.columns if schema.named),
            {column.name: column.unit for column in schema.columns if column.name in features},
            schema.decimal,
        )
        if pivot := schema.pivot:
            expected = ExpectedSchema(pivot.names, {pivot.value: pivot.unit}, schema.decimal)
        return replace(
            options, na=tuple(dict.fromkeys(saved.na + options.na)), expected_schema=expected
        )
