"""Derive the series keys of `--by file` from the shortest distinguishing path suffixes."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from anomcli.errors import format_list
from anomcli.frozen import replace
from anomcli.listener import Listener
from anomcli.model.fitted import FittedModel
from anomcli.readers.columns.names import normalize_name
from anomcli.readers.options import Source

_ROTATION_SUFFIX = re.compile(r"(?<=[a-z])([.-]\d[\d-]*|\.(gz|bz2|xz|zst|zip))+$")
"""Matches what log rotation appends, as in `web.csv.2.gz`, `web.csv-20260101`."""


def list_path_suffixes(source: Source) -> tuple[str, ...]:
    """Return `web.csv`, `log/web.csv`, `/log/web.csv`: shortest first, with no rotation suffix."""
    path = Path(os.path.abspath(str(source).encode(errors="replace").decode()))  # noqa: PTH100
    base_name = _ROTATION_SUFFIX.sub("", path.name)
    parts = [*path.parent.parts, base_name if "." in base_name else path.name]
    return tuple(Path(*parts[start:]).as_posix() for start in reversed(range(len(parts))))


def assign_file_keys(sources: Sequence[Source]) -> list[Source]:
    """Give each of `sources` the shortest suffix of its path that no other path has."""
    suffix_lists = list(map(list_path_suffixes, sources))
    paths_by_suffix = defaultdict[str, set[str]](set)
    for suffixes in suffix_lists:
        for suffix in suffixes:
            paths_by_suffix[suffix].add(suffixes[-1])
    return [
        replace(source, file_key=next(key for key in suffixes if len(paths_by_suffix[key]) == 1))
        for source, suffixes in zip(sources, suffix_lists, strict=True)
    ]


def match_file_keys(
    model: FittedModel, sources: Sequence[Source], listener: Listener
) -> list[Source]:
    """Give each of `sources` the longest trained key that its path ends with, or else a new one.

    Where several paths end with a key and one of them is the training file, only that one gets it.
    """
    trained_keys = {normalize_name(key[0]) for key in model.groups}
    training_paths = {list_path_suffixes(source)[-1] for source in model.training.sources}
    keyed_sources, matches = assign_file_keys(sources), defaultdict[str, dict[int, str]](dict)
    for index, suffixes in enumerate(map(list_path_suffixes, sources)):
        if keys := [suffix for suffix in suffixes if normalize_name(suffix) in trained_keys]:
            matches[keys[-1]][index] = suffixes[-1]
    for key, paths in matches.items():
        paths = {index: path for index, path in paths.items() if path in training_paths} or paths
        for index in paths:
            keyed_sources[index] = replace(keyed_sources[index], file_key=key)
        if len(set(paths.values())) > 1:
            listener.warning(
                f"{format_list(str(sources[index]) for index in paths)} all match the model's file "
                f"{key}, so they are scored as one series. If they are not one, fit on them all."
            )
    return keyed_sources
