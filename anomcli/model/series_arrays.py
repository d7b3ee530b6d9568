"""Arrays with an entry for each series, as the model and state files store them."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence, Set
from functools import cached_property
from itertools import compress

import numpy as np

from anomcli.errors import Error, format_list
from anomcli.frozen import Frozen, field
from anomcli.json_file import PackedArray, SchemaError
from anomcli.limits import MAX_MEMORY_BYTES, MAX_SERIES, MAX_UNTRAINED_BYTES, MAX_UNTRAINED_SERIES
from anomcli.model.file_schema import SavedSeries
from anomcli.stats.arrays import Bools, Floats, Ints

Key = tuple[str, ...]
"""A series' value in each `--by` column; for a group, then in each time part."""

Arrays = dict[str, np.ndarray]


def add_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def select_prefix(arrays: Arrays, prefix: str) -> Arrays:
    """Return the arrays whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


class SeriesArrays(Frozen):
    keys: Sequence[Key] = ()
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)  # each (series, ...)

    @cached_property
    def checksum(self) -> int:
        total = zlib.crc32(ascii([list(key) for key in self.keys]).encode())
        for name in sorted(self.arrays):
            total = zlib.crc32(np.ascontiguousarray(self.arrays[name]).reshape(-1).data, total)
        return total


def pack_series(series: SeriesArrays) -> SavedSeries | None:
    arrays = {name: PackedArray.from_array(array) for name, array in series.arrays.items()}
    return SavedSeries(list(series.keys), series.checksum, arrays) if series.keys else None


def unpack_series(packed: SavedSeries | None) -> SeriesArrays:
    """Decode the arrays and verify their checksum, which replaces a check of every number."""
    if packed is None:
        return SeriesArrays()
    arrays = {name: array.to_array() for name, array in packed.arrays.items()}
    series, lengths = SeriesArrays(packed.keys, arrays), {a.shape[:1] for a in arrays.values()}
    if series.checksum != packed.checksum or lengths != {(len(series.keys),)}:
        raise SchemaError("its packed arrays are damaged")
    return series


class SeriesStore:
    """A working copy of such arrays, which grows when a series is first seen."""

    def __init__(
        self,
        create_arrays: Callable[[int], Arrays],
        saved: SeriesArrays | None = None,
        is_limited: bool = True,
    ) -> None:
        """`create_arrays` returns the arrays for a count of series that have had no rows.

        Unless `is_limited`, the count of series has no limit, and the caller evicts them.
        """
        saved = saved or SeriesArrays()
        self._create_arrays = create_arrays
        self.index = {key: index for index, key in enumerate(saved.keys)}
        self.arrays = create_arrays(0)
        series_bytes = sum(
            array.itemsize * math.prod(array.shape[1:]) for array in self.arrays.values()
        )
        self._max_series = (
            min(MAX_SERIES, MAX_MEMORY_BYTES // series_bytes) if is_limited else math.inf
        )
        self.max_untrained = max(min(MAX_UNTRAINED_SERIES, MAX_UNTRAINED_BYTES // series_bytes), 2)
        if saved.keys:
            if _get_layout(saved.arrays) != _get_layout(self.arrays):
                raise Error(
                    f"the saved arrays {format_list(sorted(saved.arrays), 5)} lack the layout "
                    "that the model expects. Run fit again, and delete the --state file."
                )
            self.arrays = {name: array.copy() for name, array in saved.arrays.items()}

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    def get_indices(self, keys: Sequence[Key]) -> Ints:
        """Return each series' index on the arrays' first axis. Unknown series are added."""
        indices = [self.index.setdefault(key, len(self.index)) for key in keys]
        if len(self.index) > self._max_series:
            raise Error(f"there are more than {self._max_series:,} series. Group by fewer values.")
        capacity = len(next(iter(self.arrays.values())))
        if len(self.index) > capacity:
            added = self._create_arrays(max(len(self.index) - capacity, capacity // 4))
            self.arrays = {name: np.concatenate([self[name], added[name]]) for name in added}
        return np.array(indices, np.intp)

    def evict_series(
        self, incoming: Sequence[Key], is_trained: Callable[[Key], bool], last_seen: Floats
    ) -> list[Key]:
        """Make space for `incoming` by removing the untrained series with the least `last_seen`.

        Return their keys. The indices of the other series change.
        """
        new_count = sum(key not in self.index for key in incoming)
        if not new_count or len(self.index) + new_count <= self.max_untrained:
            return []
        untrained = [key for key in self.index | dict.fromkeys(incoming) if not is_trained(key)]
        if len(untrained) <= self.max_untrained:
            return []
        present = set(incoming)
        candidates = [key for key in untrained if key not in present]
        order = np.argsort(np.nan_to_num(last_seen[self.get_indices(candidates)]), kind="stable")
        # A tenth more than is needed, so that the next few batches copy no arrays.
        excess = len(untrained) - self.max_untrained * 9 // 10
        evicted = [candidates[position] for position in order[:excess]]
        for key in evicted:
            del self.index[key]
        retained = np.array(list(self.index.values()), np.intp)
        self.arrays = {name: array[retained] for name, array in self.arrays.items()}
        self.index = {key: index for index, key in enumerate(self.index)}
        return evicted

    def reset_series(self, indices: Ints) -> None:
        for name, initial in self._create_arrays(len(indices)).items():
            self[name][indices] = initial

    def select_keys(self, mask: Bools) -> set[Key]:
        return set(compress(self.index, mask.tolist()))

    def to_saved(self, excluded_keys: Set[Key] = frozenset()) -> SeriesArrays:
        """Return a copy that is sorted by key, so that it does not depend on the input order."""
        keys = sorted(key for key in self.index if key not in excluded_keys)
        indices = np.array([self.index[key] for key in keys], np.intp)
        return SeriesArrays(keys, {name: array[indices] for name, array in self.arrays.items()})


def _get_layout(arrays: Mapping[str, np.ndarray]) -> dict[str, object]:
    return {name: (array.dtype, array.shape[1:]) for name, array in arrays.items()}
