"""A view whose densities `fit` fixed: one for each group, and one for all of them pooled."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from anomcli.frozen import Frozen
from anomcli.model.series_arrays import Key
from anomcli.stats.arrays import Floats, StackIndex, select_indices
from anomcli.stats.density import Baseline, Density
from anomcli.stats.transform import Transform
from anomcli.stats.view_output import ViewOutput

POOLED = 0
"""The index of the baseline that scores rows of no known group."""


class View(Frozen):
    """The views of one model have the same groups, in the same order."""

    pooled: Baseline
    groups: Mapping[Key, Baseline]
    transform: Transform | None = None
    # A subset of the features. The mixtures still cover all; thresholds and peaks do not.
    columns: tuple[int, ...] | None = None
    half_life: float | None = None  # in rows, if it scores their exponentially weighted mean
    is_guard: bool = False  # whether its threshold is independent of ε

    @cached_property
    def baselines(self) -> list[Baseline]:
        return [self.pooled, *self.groups.values()]

    @cached_property
    def density(self) -> Density:
        density = Density([baseline.mixture for baseline in self.baselines], self.transform)
        return density if self.columns is None else density.select_columns(list(self.columns))

    @cached_property
    def log_peaks(self) -> Floats:
        return np.array([baseline.log_peak for baseline in self.baselines])

    @cached_property
    def log_thresholds(self) -> Floats:
        return np.array([baseline.log_threshold for baseline in self.baselines])

    @cached_property
    def means_and_stds(self) -> tuple[Floats, Floats]:
        """Each baseline's mean and σ (g, d), of the transformed features."""
        means, stds = zip(
            *(baseline.mixture.compute_means_and_stds() for baseline in self.baselines), strict=True
        )
        return np.array(means), np.array(stds)

    def evaluate_rows(self, x: Floats, baseline_indices: StackIndex) -> ViewOutput:
        """Return the ln p of rows x (n, d), each under its own baseline."""
        x = x if self.columns is None else x[:, self.columns]
        log_density = self.density.compute_log_density(x, baseline_indices)
        candidates = np.flatnonzero(np.isnan(x[:, 0]))
        log_density[candidates[np.isnan(x[candidates]).all(axis=1)]] = np.nan
        averaged = f", averaged over {self.half_life:g} rows" if self.half_life else ""
        return ViewOutput(
            x,
            log_density,
            self.log_peaks[baseline_indices],
            self.log_thresholds[baseline_indices],
            lambda rows: (self.density, select_indices(baseline_indices, rows)),
            "{name}={value}" + averaged + " (expected {expected})",
        )
