"""What training shows about silence: each series' timeout, and how long short-lived series last."""

from typing import Self

import numpy as np

from anomcli.frozen import Frozen
from anomcli.model.fitted import FittedModel
from anomcli.readers.columns.times import TimeParser
from anomcli.stats.arrays import Bools, Floats

# A series' timeout is this multiple of its longest training gap, and at least this many steps.
TIMEOUT_FACTOR, _MIN_TIMEOUT_STEPS = 3, 5
_MIN_TRAINING_ROWS = 20  # A series with fewer gets the longest timeout of any.
_MIN_COMPLETE_LIFETIMES = 3  # Fewer are isolated changes to a fleet, not churn.
_LIFETIME_FACTOR = 1.5  # The maximum lifetime is this multiple of the longest in training.


class SeriesLifetimes(Frozen):
    """Arrays (s + 1,) with an entry for each training series, then for any other. In seconds."""

    timeouts: Floats  # NaN if silence cannot be detected
    max_lifetimes: Floats  # up to which the series' end is no incident; NaN if it always is one
    start_times: Floats  # of the series that were active at the end of training, else NaN
    end_times: Floats  # of the last training row
    idle_timeout: float = 0  # for a log in which one series has ended and the next has not begun

    @classmethod
    def from_model(cls, model: FittedModel) -> Self:
        arrays, step = model.series_statistics.arrays, model.training.step
        if not (arrays and step):
            unknown = np.full(len(model.series_statistics.keys) + 1, np.nan)
            return cls(unknown, unknown, unknown, unknown)
        timeouts = np.maximum(TIMEOUT_FACTOR * arrays["longest_gap"], _MIN_TIMEOUT_STEPS * step)
        default_timeout = np.fmax.reduce(timeouts)
        timeouts[arrays["rows"] < _MIN_TRAINING_ROWS] = default_timeout
        starts, ends = arrays["first_time"], arrays["last_time"]
        has_begun = starts - np.fmin.reduce(starts) > timeouts
        has_ended = np.fmax.reduce(ends) - ends > timeouts
        lifetimes, is_complete = ends - starts + step, has_begun & has_ended
        has_churn = is_complete.sum() >= _MIN_COMPLETE_LIFETIMES
        is_permanent = ~(has_begun | has_ended)
        time_format = model.training.read_options.time_format
        if time_format and TimeParser((time_format,)).is_elapsed and has_ended.mean() > 0.5:
            # Each series counts time from its own start, so the longest is not a permanent one.
            is_complete, has_churn = has_ended, True
            is_permanent[:] = False
        limit = _compute_max_lifetime(lifetimes[is_complete]) if has_churn else np.nan
        return cls(
            np.append(timeouts, default_timeout),
            np.append(np.where(is_permanent | (lifetimes > limit), np.nan, limit), limit),
            np.append(np.where(has_ended, np.nan, starts), np.nan),
            np.append(ends, np.nan),
            TIMEOUT_FACTOR * _compute_longest_idle_time(starts, ends) if has_churn else 0,
        )

    @property
    def is_short_lived(self) -> Bools:
        """Whether a series had not exceeded the maximum lifetime by the end of training."""
        return ~np.isnan(self.max_lifetimes)

    @property
    def is_retired(self) -> Bools:
        """Whether a series was short-lived, and ended during training."""
        return self.is_short_lived & np.isnan(self.start_times) & ~np.isnan(self.end_times)


def _compute_max_lifetime(lifetimes: Floats) -> float:
    """Ignore outliers on a log scale, such as a long-lived host that was added and removed."""
    lower, upper = np.quantile(lifetimes, [0.25, 0.75], method="lower")
    is_inlier = lifetimes <= upper * max(upper / lower, 2) ** 2
    return _LIFETIME_FACTOR * float(lifetimes[is_inlier].max())


def _compute_longest_idle_time(starts: Floats, ends: Floats) -> float:
    """Return the longest interval that is in no series' range from `starts` to `ends`."""
    order = np.argsort(starts)
    return float(
        np.fmax.reduce(starts[order][1:] - np.fmax.accumulate(ends[order])[:-1], initial=0)
    )
