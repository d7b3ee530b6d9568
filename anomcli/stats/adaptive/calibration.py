"""Scales and thresholds, from the history of the statistics' block maxima.

An entry of the history is the maximum of k blocks, and k doubles as the series ages. The
q-quantile of a block's maximum is then the q^k-quantile of the entries.
"""

from statistics import NormalDist

import numpy as np

from anomcli.config import DEFAULT_FALSE_ALARM_RATE
from anomcli.stats.adaptive.arrays import (
    Array,
    compute_quantiles,
    decode_magnitudes,
    encode_magnitudes,
    fill_zeros,
)
from anomcli.stats.adaptive.settings import (
    MEAN,
    NOISE,
    RELATION,
    RESIDUAL,
    STDS_PER_SCALE,
    Settings,
)
from anomcli.stats.adaptive.state import HISTORY_ENTRIES, State

_MAX_SMALL_COUNT = 10
_MIN_NOISE_SCALE = 0.3  # ln of a ratio


def combine_columns(magnitudes: Array, settings: Settings) -> Array:
    """Reduce axis 1 of `magnitudes`, so that one large value or several moderate ones count."""
    offset = np.float32(settings.constants.sum_offset)
    excess = np.fmax(magnitudes, offset).sum(axis=1) - offset * magnitudes.shape[1]
    return np.minimum(np.fmax.reduce(magnitudes, axis=1), offset) + np.maximum(excess, 0)


def apply_signs(scales: Array, settings: Settings) -> Array:
    """Make `scales` (s, d, statistic, sign) infinite on the side of a column that cannot count."""
    if not settings.signs.any():
        return scales
    is_ignored = np.repeat((settings.signs[:, None] * [1, -1] < 0)[:, None], scales.shape[2], 1)
    is_ignored[settings.signs != 0, NOISE] = True
    return np.where(is_ignored, np.inf, scales)


def record_maxima(state: State, series: Array, maxima: Array) -> None:
    """Add the `maxima` (s, d, statistic, sign, b) of the series' next b blocks."""
    blocks = state["block_count"][series, None] + np.arange(maxima.shape[-1])
    entries = blocks // state["entry_blocks"][series, None] % HISTORY_ENTRIES
    codes = np.moveaxis(encode_magnitudes(maxima), -1, 1).reshape(-1, *maxima.shape[1:-1])
    cells = (series[:, None] * HISTORY_ENTRIES + entries).ravel()
    starts = np.flatnonzero(np.diff(cells, prepend=-1))
    index = cells[starts] // HISTORY_ENTRIES, ..., cells[starts] % HISTORY_ENTRIES
    state["maxima"][index] = np.maximum(state["maxima"][index], np.maximum.reduceat(codes, starts))


def reserve_entries(state: State, series: Array, settings: Settings) -> None:
    """Make space for the next epoch: merge pairs of entries, or at full span drop the oldest."""
    capacities = HISTORY_ENTRIES * state["entry_blocks"][series]
    can_grow = capacities < settings.constants.history_blocks
    if len(full := series[can_grow & (state["epoch_end"][series] > capacities)]):
        merged = np.maximum(state["maxima"][full, ..., ::2], state["maxima"][full, ..., 1::2])
        state["maxima"][full] = np.concatenate([merged, np.zeros_like(merged)], axis=-1)
        state["entry_blocks"][full] *= 2
    spans = state["entry_blocks"][series, None]
    first, stop = (-(-state[name][series, None] // spans) for name in ("block_count", "epoch_end"))
    owners, entries = np.nonzero(
        (np.arange(HISTORY_ENTRIES) - first) % HISTORY_ENTRIES < stop - first
    )
    state["maxima"][series[owners], ..., entries] = 0


def update_calibration(state: State, series: Array, settings: Settings) -> None:
    """Set the scales, then rescore the history with them to set the thresholds."""
    constants, spans = settings.constants, state["entry_blocks"][series]
    entry_count = max((-(-state["block_count"][series] // spans)).max(), 1)
    maxima = decode_magnitudes(state["maxima"][series, ..., :entry_count])
    state["scales"][series] = scales = _compute_scales(state, series, maxima, settings)

    ratios = maxima / apply_signs(scales, settings)[..., None]
    ratios = np.minimum(np.maximum(ratios[..., 0, :], ratios[..., 1, :]), constants.history_cap)
    rate = settings.false_alarm_rate
    probabilities = 1 - np.minimum(rate * np.array(constants.tail_factors), 0.9)
    distances = combine_columns(ratios, settings)[None]
    quantiles = compute_quantiles(distances, (probabilities[:, None] ** spans)[..., None])
    quantiles = np.fmax(quantiles, 1)
    thresholds = quantiles[-1]
    thresholds[:, RESIDUAL] = np.exp(np.log(quantiles[..., RESIDUAL]).mean(axis=0))
    margins = [constants.residual_margin, *[constants.slow_margin] * NOISE]
    # The margins follow the rate as a Gaussian quantile does, at a hundredth of it.
    actual, default = (NormalDist().inv_cdf(r / 100) for r in (rate, DEFAULT_FALSE_ALARM_RATE))
    state["thresholds"][series] = thresholds * margins * (actual / default)


def _compute_scales(state: State, series: Array, maxima: Array, settings: Settings) -> Array:
    constants, priors = settings.constants, settings.priors
    spans = state["entry_blocks"][series, None, None, None]
    scales = compute_quantiles(maxima, constants.scale_quantile**spans)
    is_related = scales[:, :, RELATION].max(axis=-1) < scales[:, :, RESIDUAL].max(axis=-1) / 2
    # A deviation that is small beside the column's own σ, and has been seen before, is no fault.
    peaks = np.fmax.reduce(maxima[:, :, : MEAN + 1], axis=(-1, -2))
    floors = np.minimum(peaks, state["stds"][series, :, None] * constants.std_floor / [1, 2])
    scales[:, :, : MEAN + 1] = np.maximum(scales[:, :, : MEAN + 1], floors[..., None])
    scales = np.maximum(scales, constants.sign_floor * scales[..., ::-1])
    scales *= 1 + 2 / np.maximum(state["block_count"][series, None, None, None], 1)

    # A column of small counts has at least the variance of a Poisson count.
    means = state["anchor"][series] + fill_zeros(state["typical_noise"][series]) / 2
    counts = means / priors.resolutions
    counts *= (counts >= 0) & (counts <= _MAX_SMALL_COUNT)
    resolutions = priors.resolutions * (1 + STDS_PER_SCALE * np.sqrt(counts))
    prior_scales = state["prior_weight"][series, None] * priors.scales
    floors = np.maximum(resolutions[..., None] / [1, 3, 1], prior_scales[..., None])
    scales[:, :, :NOISE] = np.maximum(scales[:, :, :NOISE], floors[..., None])
    scales[:, :, NOISE] = np.maximum(scales[:, :, NOISE], _MIN_NOISE_SCALE)
    scales[~is_related, RELATION] = np.nan
    # With no history, the residual has the prior's scale, and the other statistics do not count.
    np.copyto(
        scales[:, :, RESIDUAL], priors.scales[:, None], where=np.isnan(scales[:, :, RESIDUAL])
    )
    return np.where(np.isnan(scales), np.inf, scales)
