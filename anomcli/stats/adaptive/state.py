"""The arrays that the detector keeps for each series. Their names are part of the file format."""

import numpy as np

from anomcli.stats.adaptive.arrays import Array
from anomcli.stats.adaptive.settings import RESIDUAL, TREND, Settings

type State = dict[str, Array]

DAY_SLOTS, WEEK_SLOTS = 48, 168
HISTORY_ENTRIES = 96
TREND_CYCLES = 3


def create_state(series_count: int, settings: Settings) -> State:
    """Return the state of series with no past. Values are float32 offsets from `anchor`."""
    d, length = len(settings.priors.levels), settings.block_rows
    slot_count = (DAY_SLOTS + WEEK_SLOTS) * settings.has_profiles
    level_blocks = settings.constants.level_blocks

    def fill_array(value: Array | float, *shape: int, dtype: type = np.float32) -> Array:
        return np.full((series_count, *shape), value, dtype)

    return {
        "block_count": fill_array(0, dtype=np.int64),
        "epoch_end": fill_array(1, dtype=np.int64),  # a block count
        "stds": fill_array(settings.priors.stds, d),
        "prior_weight": fill_array(1),  # the fraction of the prior scales that is still a floor
        "anchor": fill_array(settings.priors.levels, d, dtype=np.float64),
        # The incomplete block.
        "pending_count": fill_array(0, dtype=np.int64),
        "pending_values": fill_array(0, d, length),
        "pending_slots": fill_array(0, length, dtype=np.int16),
        # The latest complete blocks, without their seasonal parts.
        "medians": fill_array(np.nan, d, level_blocks),
        "noise_levels": fill_array(np.nan, d, 2),
        "filter_ends": fill_array(0, d, 2),  # of the forecast and of the mean
        # For each statistic and sign, the encoded maxima of `entry_blocks` blocks each.
        "maxima": fill_array(0, d, TREND, 2, HISTORY_ENTRIES, dtype=np.uint16),
        "entry_blocks": fill_array(1, dtype=np.int64),
        # Fixed during an epoch.
        "scales": fill_array(_get_initial_scales(settings), d, TREND, 2),
        "thresholds": fill_array(settings.constants.slow_margin, TREND),
        "typical_noise": fill_array(np.nan, d),
        "coefficients": fill_array(0, d, d),  # of each column's regression on the others
        "products": fill_array(0, d, d, dtype=np.float64),  # of residuals, in prior scales
        # Each slot of the day, then each slot of the week.
        "profiles": fill_array(0, d, slot_count),
        "visit_counts": fill_array(0, slot_count, dtype=np.uint8),
        "profile_errors": fill_array(np.nan, d, 3),  # with no profile, the daily one, and both
        "allowances": fill_array(0, d, 2, slot_count, dtype=np.uint16),
        "slot_sums": fill_array(0, d, slot_count),  # of the current cycle
        "slot_counts": fill_array(0, d, slot_count, dtype=np.uint16),
        # The level at the end of recent cycles, and its typical change and that one's deviation.
        "cycle_levels": fill_array(np.nan, d, TREND_CYCLES + 1),
        "typical_trend": fill_array(0, d, 2),
        "trend_count": fill_array(0, dtype=np.int64),
        "trend": fill_array(0, d),
    }


def _get_initial_scales(settings: Settings) -> Array:
    scales = np.full((len(settings.priors.scales), TREND, 2), np.inf)
    scales[:, RESIDUAL] = settings.priors.scales[:, None]
    return scales
