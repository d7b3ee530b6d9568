"""Array types, and row-wise arithmetic whose result for a row is independent of the other rows.

BLAS rounds differently for products of different shapes, so a row scored alone and the same row
in a large block would differ in the last digit. Multiplying tiles of one fixed shape avoids that,
and lets a thousand groups share one call.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]
StackIndex = int | Ints  # An index into a stack: one for all rows, or one for each row (n,).

TILE_ROWS = 192
_GROUP_TILE_ROWS = 24
_PANEL_ROWS = 128
_MAX_GATHER_CELLS = 1 << 18


def select_indices(indices: StackIndex, rows: Ints | Bools | slice) -> StackIndex:
    return indices if isinstance(indices, int) else indices[rows]


def multiply_rows(
    matrices: Floats, indices: StackIndex, x: Floats, is_lower_triangular: bool = False
) -> Floats:
    """Return `matrices[index] @ row` for each row of `x` (n, d). `matrices` is (s, d, d)."""
    if not isinstance(indices, int):
        return _multiply_grouped(matrices, indices, x)
    n, d = x.shape
    columns = np.ascontiguousarray(x.T)
    if padding := -n % TILE_ROWS:
        columns = np.concatenate([columns, np.zeros((d, padding))], axis=1)
    product = np.empty_like(columns)
    tiles, out = (array.reshape(d, -1, TILE_ROWS).swapaxes(0, 1) for array in (columns, product))
    for panel in iter_slices(d, _PANEL_ROWS if is_lower_triangular else d):
        nonzero = slice(panel.stop if is_lower_triangular else d)
        np.matmul(matrices[indices, panel, nonzero], tiles[:, nonzero], out=out[:, panel])
    return product.T[:n]


def _multiply_grouped(matrices: Floats, indices: Ints, x: Floats) -> Floats:
    n, d = x.shape
    counts = np.bincount(indices, minlength=len(matrices))
    tile_counts = -(-counts // _GROUP_TILE_ROWS)
    padding = tile_counts * _GROUP_TILE_ROWS - counts
    slots = np.empty(n, np.intp)
    slots[argsort_groups(indices)] = np.arange(n) + np.repeat(np.cumsum(padding) - padding, counts)
    matrix_indices = np.repeat(np.arange(len(matrices)), tile_counts)

    tiles = np.zeros((len(matrix_indices), _GROUP_TILE_ROWS, d))
    tiles.reshape(-1, d)[slots] = x
    for chunk in iter_slices(len(tiles), _MAX_GATHER_CELLS // (d * d)):
        tiles[chunk] = tiles[chunk] @ matrices[matrix_indices[chunk]].swapaxes(1, 2)
    return tiles.reshape(-1, d).take(slots, axis=0)


def sum_rows(x: Floats) -> Floats:
    """Sum each row of `x` (n, d) from left to right, for any n."""
    if len(x) == 1:  # NumPy would use pairwise summation for a single row.
        return np.cumsum(x, axis=1)[:, -1]
    return (x if x.strides[0] == x.itemsize else np.asfortranarray(x)).sum(axis=1)


def iter_slices(n: int, size: int) -> Iterator[slice]:
    """Split range(n) into slices of length max(`size`, 1)."""
    size = max(size, 1)
    return (slice(start, start + size) for start in range(0, n, size))


def split_by_group(groups: Ints, group_count: int) -> list[Ints]:
    """Return the ascending row indices of each group, for at least `group_count` groups."""
    ends = np.cumsum(np.bincount(groups, minlength=group_count))
    return np.split(argsort_groups(groups), ends[:-1])


def argsort_groups(groups: Ints) -> Ints:
    """Return the stable sort order of `groups`. A narrow type gets NumPy's fast radix sort."""
    return np.argsort(groups.astype(np.min_scalar_type(groups.max(initial=0))), kind="stable")
