"""The tuned constants, and the settings that training fixes for one model."""

import numpy as np

from anomcli.frozen import Frozen
from anomcli.stats.arrays import Floats

RESIDUAL, MEAN, RELATION, NOISE, TREND = range(5)
"""The statistics. Those before `TREND` are scaled by their own past maxima."""

SECONDS_PER_DAY = 86_400
STDS_PER_SCALE = 2.7
"""The 90th percentile of the maximum of 32 standard normals."""


class Constants(Frozen):
    """`make bench PARTS=constants` validates these, leaving out one corpus at a time."""

    block_rows: int = 32  # 12 for rows that are half an hour or more apart
    half_life: float = 12  # in rows, of the forecast and of the mean
    reference_blocks: int = 3  # the forecast starts from the median of this many blocks
    level_blocks: int = 24  # and the level is the median of this many
    clip_scales: float = 2  # a deviation is learned as if it were at most this many scales
    profile_visits: int = 8  # a slot is the mean of about this many visits
    weight_exponent: float = 8  # a profile's weight is its error to the power of minus this
    recurring_ratio: float = 3  # a recurring excess is this many times the typical slot's
    history_blocks: int = 1536
    scale_quantile: float = 0.9  # of the blocks' maxima
    sign_floor: float = 0.25  # a scale is at least this fraction of the other sign's
    std_floor: float = 1.2  # and this many of the column's σ, if it has ever come that far
    sum_offset: float = 0.7  # each column adds what it has beyond this many scales
    history_cap: float = 8  # in scales, for each column of a past block
    tail_factors: tuple[float, ...] = (100, 40, 4)  # the quantiles' tails, in false-alarm rates
    residual_margin: float = 1.22  # of the threshold over the geometric mean of those quantiles
    slow_margin: float = 2.4  # over the last of them, for the mean, the relations and the noise
    trend_margin: float = 4  # in mean absolute deviations of the daily change


class Priors(Frozen):
    """What the training rows of all series show of each column (d,), after any transform."""

    levels: Floats  # the median
    scales: Floats  # the distance from it to the far end of the range, outliers aside
    stds: Floats  # the median series' σ
    resolutions: Floats  # the smallest difference between two values


class Settings(Frozen):
    step_seconds: float  # the median time between rows; 0 with no time column
    false_alarm_rate: float
    priors: Priors
    signs: Floats  # (d,): 1 for --only-high, -1 for --only-low, else 0
    constants: Constants

    @property
    def has_profiles(self) -> bool:
        return 0 < self.step_seconds <= SECONDS_PER_DAY

    @property
    def block_rows(self) -> int:
        return 12 if self.step_seconds >= 1_800 else self.constants.block_rows

    @property
    def cycle_blocks(self) -> int:
        """The blocks between updates of the profiles and the trend: a day's, if rows have times."""
        row_count = SECONDS_PER_DAY / self.step_seconds if self.step_seconds else 512
        return max(int(np.ceil(row_count / self.block_rows)), 1)


CONSTANTS = Constants()
