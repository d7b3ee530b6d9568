"""Build a training table's schema from the column options and the inferred roles."""

import re
from collections.abc import Sequence

import polars as pl

from anomcli.errors import Error, format_count, format_list
from anomcli.frozen import replace
from anomcli.readers.columns import role_inference
from anomcli.readers.columns.column_types import has_numeric_tail
from anomcli.readers.columns.label_rules import split_label_option
from anomcli.readers.columns.names import (
    deduplicate_names,
    find_missing_names,
    locate_names,
    normalize_name,
    select_columns,
)
from anomcli.readers.columns.schema import TIME_PARTS, Column, ColumnOptions, Role, Schema
from anomcli.readers.table import Table


def assign_roles(table: Table, options: ColumnOptions) -> tuple[Schema, dict[str, Role]]:
    """Return the schema, and the inferred roles of its provisional features by name.

    A provisional feature is read as a feature until later rows confirm or refute its inferred role.
    """
    names, inferred = table.names, role_inference.infer_roles(table)
    unmatched_keys = map(normalize_name, find_missing_names(options.by, names))
    time_parts = tuple(key for key in unmatched_keys if key in TIME_PARTS)
    by = tuple(name for name in options.by if normalize_name(name) not in time_parts)
    label, label_rule = split_label_option(options.label or "", names)
    explicit = _resolve_explicit_roles(table, replace(options, by=by, label=label), inferred)
    given = _resolve_columns(options.given, table)
    explicit |= _resolve_context_roles(table, options, given, explicit, inferred)
    implicit = {index: role for index, role in enumerate(inferred) if index not in explicit}
    provisional = {}
    if options.features:
        implicit |= {i: Role.IGNORED for i, role in implicit.items() if role == Role.FEATURE}
    else:
        implicit |= _choose_fallback_feature(table, implicit)
        provisional = {i: role for i, role in implicit.items() if _is_provisional(table, i, role)}
    assigned = implicit | explicit | dict.fromkeys(provisional, Role.FEATURE)
    roles = [assigned[index] for index in range(len(names))]

    def find_explicit(role: Role) -> list[int]:
        return [index for index in explicit if explicit[index] == role]

    time_indices = find_explicit(Role.TIME) or role_inference.infer_time_columns(table, roles)
    if time_parts and table.head.is_empty():
        raise Error(f"{table.name} has no rows.")
    if time_parts and not time_indices:
        hint = f"Name their column in {table.name} with --time."
        raise Error(f"--by {time_parts[0]} needs times. {hint}")
    label_indices = find_explicit(Role.LABEL) or [i for i, r in enumerate(roles) if r == Role.LABEL]
    schema = Schema(
        tuple(map(Column, names, roles, (column_type.unit for column_type in table.column_types))),
        table.has_names,
        _choose_label(table, label_indices),
        tuple(names[index] for index in time_indices),
        tuple(names[index] for index in find_explicit(Role.GROUP)),
        time_parts,
        decimal=table.number_format.decimal,
        categorical=tuple(names[i] for i in sorted(find_explicit(Role.CATEGORY)) if i not in given),
        given=tuple(names[index] for index in given),
        label_values=label_rule.values if label_rule else (),
        label_is_negated=bool(label_rule and label_rule.is_negated),
    )
    return schema, {names[index]: role for index, role in provisional.items()}


def apply_column_names(table: Table, new_names: tuple[str, ...]) -> Table:
    """Return `table` with `new_names`, from --names, assigned to its unnamed columns."""
    if not new_names:
        return table
    if len(new_names) != len(unnamed := table.unnamed_indices):
        raise Error(
            f"--names gives {format_count(len(new_names), 'name')}, but {table.name} has "
            f"{format_count(len(unnamed), 'unnamed column')}. Name all, or none: use x1, x2, ..."
        )
    renamed = dict(zip(sorted(unnamed), new_names, strict=True))
    names = deduplicate_names([renamed.get(index, name) for index, name in enumerate(table.names)])
    return replace(table, names=names, unnamed_indices=frozenset())


def _resolve_explicit_roles(
    table: Table, options: ColumnOptions, inferred: list[Role]
) -> dict[int, Role]:
    """Return roles by column index. Precedence: --by, --time and --label; --ignore; --features."""
    roles: dict[int, Role] = {}
    names, label = table.names, (options.label,) if options.label else ()
    for role, queries in (Role.GROUP, options.by), (Role.TIME, options.time), (Role.LABEL, label):
        for index in _resolve_columns(queries, table):
            if roles.setdefault(index, role) != role:
                raise Error(f"{names[index]} cannot be both a {roles[index]} and a {role} column.")
    named_features = locate_names(_join_split_names(options.features, names), names)
    ignored, features = dict.fromkeys(_resolve_columns(options.ignore, table), Role.IGNORED), {}
    for index in _resolve_columns(options.features, table):
        if index in named_features and index in roles and index not in ignored:
            raise Error(f"{names[index]} cannot be both a feature and a {roles[index]} column.")
        # The glob in `--features 'cpu*'` must not select the text column `cpu_model`.
        if index in named_features or inferred[index] in (Role.FEATURE, Role.EMPTY):
            features[index] = Role.FEATURE
    return roles | {i: role for i, role in (features | ignored).items() if i not in roles}


def _resolve_context_roles(
    table: Table,
    options: ColumnOptions,
    given: list[int],
    explicit: dict[int, Role],
    inferred: list[Role],
) -> dict[int, Role]:
    """Return the roles of the --given and --categorical columns. For `auto`, of its candidates."""
    categorical = _resolve_columns(options.categorical or (), table)
    for index in (*given, *categorical):
        if (role := explicit.get(index, Role.FEATURE)) not in (Role.FEATURE, Role.IGNORED):
            option = "--given" if index in given else "--categorical"
            raise Error(
                f"{table.names[index]} is a {role} column, so it cannot be in {option} too."
            )
    if options.categorical is None:
        categorical = [
            index
            for index, role in enumerate(inferred)
            if role == Role.TEXT
            and index not in explicit
            and role_inference.may_be_category(table.names[index])
        ]
    is_text = [column_type.kind == "text" for column_type in table.column_types]
    roles = {index: Role.CATEGORY if is_text[index] else Role.FEATURE for index in given}
    return roles | {i: Role.CATEGORY for i in categorical if explicit.get(i) != Role.IGNORED}


def _resolve_columns(queries: Sequence[str], table: Table) -> list[int]:
    if not queries:
        return []
    try:
        return select_columns(_join_split_names(queries, table.names), table.names, table.name)
    except Error as error:
        if table.has_names:
            raise
        raise Error(f"{error} It has no header: name the columns with --names.") from error


def _choose_fallback_feature(table: Table, roles: dict[int, Role]) -> dict[int, Role]:
    """If `roles` has no feature, promote the last numeric column, unless it is an unnamed index."""
    numeric = [i for i in roles if table.column_types[i].kind == "number"]
    index = next((i for i in reversed(numeric) if roles[i] != Role.LABEL), None)
    if index is None or Role.FEATURE in roles.values():
        return {}
    return {} if table.has_names and index in table.unnamed_indices else {index: Role.FEATURE}


def _is_provisional(table: Table, index: int, role: Role) -> bool:
    """Return whether a column is empty so far, sequential, or changes from text to numbers."""
    if role == Role.TEXT and table.head.dtypes[index] == pl.String:
        return has_numeric_tail(table.head.to_series(index))
    if role == Role.INDEX:
        return not role_inference.is_identifier_column(table, index)
    return role == Role.EMPTY and index not in table.unnamed_indices


def _choose_label(table: Table, candidates: list[int]) -> str | None:
    candidates = [table.label_column] if table.label_column in candidates else candidates
    if len(names := [table.names[index] for index in candidates]) > 1:
        problem = f"{table.name} has several columns that look like labels: {format_list(names)}."
        raise Error(f"{problem} Choose one with --label.")
    return names[0] if names else None


def _join_split_names(queries: Sequence[str], names: list[str]) -> list[str]:
    """Restore the `names` that contain commas, which the option parser split into `queries`."""
    comma_names = {re.sub(r",\s*", ",", normalize_name(n)): n for n in names if "," in n}
    joined, remaining = [], list(queries)
    while remaining:
        keys = {
            n: normalize_name(",".join(remaining[:n])) for n in range(2, len(remaining[:6]) + 1)
        }
        part_count = max((n for n in keys if keys[n] in comma_names), default=1)
        joined.append(comma_names[keys[part_count]] if part_count > 1 else remaining[0])
        remaining = remaining[part_count:]
    return list(dict.fromkeys(joined))
