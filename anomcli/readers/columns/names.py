"""Deduplicate column names, and look up columns by name or glob pattern."""

import unicodedata
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from anomcli.errors import Error, format_list
from anomcli.limits import MAX_COLUMNS


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def check_column_count(source: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise Error(
            f"{source} has {column_count:,} columns; the limit is {MAX_COLUMNS:,}. "
            "Each row must be one observation: is the table transposed?"
        )


def deduplicate_names(names: Sequence[str], reserved: Iterable[str] = ()) -> list[str]:
    """Add suffixes to duplicates (`cpu`, `cpu_2`), and replace empty names by x1, x2, ..."""
    used_names, original_names = set(reserved), set(names)
    last_suffixes: dict[str, int] = {}
    unique_names = []
    for position, name in enumerate(names, 1):
        base = candidate = name or f"x{position}"
        while candidate in used_names or (candidate != name and candidate in original_names):
            last_suffixes[base] = last_suffixes.get(base, 1) + 1
            candidate = f"{base}_{last_suffixes[base]}"
        used_names.add(candidate)
        unique_names.append(candidate)
    return unique_names


def locate_names(queries: Iterable[str], names: Sequence[str]) -> list[int | None]:
    """Return each query's index in `names`: an exact match, else the only normalized one."""
    queries = list(queries)
    query_set = set(queries)
    exact = {name: index for index, name in enumerate(names)}
    normalized: dict[str, int | None] = {}
    for index, name in enumerate(names):
        if name not in query_set:
            key = normalize_name(name)
            normalized[key] = None if key in normalized else index
    return [exact[q] if q in exact else normalized.pop(normalize_name(q), None) for q in queries]


def find_missing_names(queries: Collection[str], names: Sequence[str]) -> list[str]:
    indices = locate_names(queries, names)
    return [query for query, index in zip(queries, indices, strict=True) if index is None]


def select_columns(queries: Sequence[str], names: Sequence[str], source: str) -> list[int]:
    """Return the indices that `queries` (names, or globs such as `*_total`) match. Each must."""
    matches = [
        _match_glob(query, names) if index is None else [index]
        for query, index in zip(queries, locate_names(queries, names), strict=True)
    ]
    if unmatched := [query for query, indices in zip(queries, matches, strict=True) if not indices]:
        problem = f"{source} has no column named {format_list(unmatched)}."
        raise Error(f"{problem} Its columns are: {format_list(names, 60)}.")
    return list(dict.fromkeys(index for indices in matches for index in indices))


def _match_glob(pattern: str, names: Sequence[str]) -> list[int]:
    """Only `*` and `?` are wildcards, since brackets are common in names: `disk[*]`."""
    pattern = normalize_name(pattern).replace("[", "[[]")
    if not {"*", "?"} & set(pattern):
        return []
    return [index for index, name in enumerate(names) if fnmatchcase(normalize_name(name), pattern)]
