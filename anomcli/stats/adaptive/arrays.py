"""Array operations along the last axis, in which NaN marks a missing value."""

from functools import cache
from typing import Any

import numpy as np

type Array = Any
"""An array of float32 or of integers. NumPy's overloads make a precise type slow to check."""


def compute_quantiles(values: Array, quantiles: Array | float) -> Array:
    """Interpolate `quantiles`, which broadcast against the other axes. NumPy's own is slower."""
    values = np.sort(values)
    counts = values.shape[-1] - np.count_nonzero(np.isnan(values), axis=-1, keepdims=True)
    positions = np.maximum(counts - 1, 0) * np.asarray(quantiles, np.float32)[..., None]
    lower = positions.astype(np.intp)
    below, above = (np.take_along_axis(values, i, -1) for i in (lower, lower + (positions > lower)))
    return (below + (above - below) * (positions - lower))[..., 0].astype(np.float32)


def compute_medians(values: Array) -> Array:
    """Return the medians, or NaN where all values are missing."""
    ranked, count = np.sort(values), values.shape[-1]
    if np.isnan(ranked[..., -1]).any():
        return compute_quantiles(ranked, 0.5)
    return (ranked[..., (count - 1) // 2] + ranked[..., count // 2]) / 2


def compute_rolling_medians(values: Array, width: int, count: int) -> Array:
    """Return the medians of the last `count` windows of `width` values."""
    windows = np.lib.stride_tricks.sliding_window_view(values, width, axis=-1)
    return compute_medians(windows[..., -count:, :])


def fill_forward(values: Array) -> Array:
    if not (is_missing := np.isnan(values)).any():
        return values
    sources = np.maximum.accumulate(np.arange(values.shape[-1]) * ~is_missing, axis=-1)
    return np.take_along_axis(values, sources, -1)


def fill_zeros(values: Array) -> Array:
    return np.where(np.isnan(values), 0, values)


@cache
def build_filter(half_life: float, length: int) -> tuple[Array, Array]:
    """Return the weights of an exponentially weighted mean after 0 to `length` rows.

    They are those of the rows (length, length + 1), and of the initial value (length + 1,).
    """
    decay = 0.5 ** (1 / half_life)
    lags = np.arange(length + 1) - np.arange(length)[:, None] - 1
    weights = np.where(lags >= 0, (1 - decay) * decay ** np.abs(lags), 0)
    return weights.astype(np.float32), (decay ** np.arange(length + 1)).astype(np.float32)


def round_mantissas(values: Array, bit_count: int) -> Array:
    """Round to float32 with `bit_count` bits of mantissa, so that the saved state compresses."""
    bits, dropped = values.astype(np.float32).view(np.uint32), 23 - bit_count
    return ((bits + (1 << dropped - 1)) >> dropped << dropped).view(np.float32)


def encode_magnitudes(values: Array) -> Array:
    """Return 16-bit codes, in the order of the `values`, to about 3%. The code of NaN is 0."""
    codes = round_mantissas(np.maximum(values, 1e-37), 4).view(np.uint32) >> 16
    return np.where(np.isnan(values), 0, codes).astype(np.uint16)


def decode_magnitudes(codes: Array, missing: float = np.nan) -> Array:
    return np.where(codes, (codes.astype(np.uint32) << 16).view(np.float32), np.float32(missing))
