"""Map a model's columns to those of a table."""

import re

from anomcli.errors import Error, format_count, format_list
from anomcli.frozen import Frozen, replace
from anomcli.readers.columns.categories import parse_labels
from anomcli.readers.columns.names import deduplicate_names, locate_names
from anomcli.readers.columns.numbers import get_unit_factors, has_scale
from anomcli.readers.columns.role_inference import (
    infer_label_column,
    infer_roles,
    infer_time_columns,
)
from anomcli.readers.columns.schema import Column, Role, Schema
from anomcli.readers.table import ColumnRequest, Table


class ColumnMapping(Frozen):
    table: Table
    schema: Schema
    column_indices: dict[str, int]  # by model column name, for the columns that the table has
    request: ColumnRequest

    @property
    def feature_names(self) -> list[str]:
        """The table's names for the model's features."""
        return [self.table.names[index] for index in self.request.units]

    def require_columns(self, names: tuple[str, ...], required_by: str) -> list[int]:
        if missing := [name for name in names if name not in self.column_indices]:
            raise _make_missing_columns_error(self.table, missing, required_by)
        return [self.column_indices[name] for name in names]

    def find_label_column(self) -> int | None:
        """Return the index of training's label column, or else of an inferred one."""
        index = self.column_indices.get(self.schema.label or "")
        if index is None and (index := infer_label_column(self.table)) is not None:
            ignored = [column.name for column in self.schema.columns if column.role == Role.IGNORED]
            if index in self.request.units or index in map(self.column_indices.get, ignored):
                return None
        return index

    def find_time_columns(self) -> list[int]:
        """Return the indices of training's time columns, or else of inferred ones."""
        if self.schema.time and all(name in self.column_indices for name in self.schema.time):
            return [self.column_indices[name] for name in self.schema.time]
        roles = infer_roles(self.table, searches_times=bool(self.schema.time))
        inferred = infer_time_columns(self.table, roles)
        return [index for index in inferred if index not in self.request.units]


def match_columns(schema: Schema, table: Table) -> ColumnMapping:
    """Match by name, or by position if the model or the table has no column names."""
    names = [column.name for column in schema.columns]
    matches = zip(names, locate_names(names, table.names), strict=True)
    indices = {name: index for name, index in matches if index is not None}
    missing = [name for name in schema.feature_names if name not in indices]
    if schema.named and table.has_names and missing:
        raise _make_missing_columns_error(table, missing, "the model")
    if names != table.names and (missing or not table.has_names):
        indices = _match_by_position(schema, table)
        if schema.named:
            renames = {i: name for name, i in indices.items() if i in table.unnamed_indices}
            names = [renames.get(index, name) for index, name in enumerate(table.names)]
            table = replace(table, names=deduplicate_names(names))

    feature_names = set(schema.feature_names)
    features = {indices[c.name]: c for c in schema.columns if c.name in feature_names}
    units = {index: _resolve_unit(table, index, column) for index, column in features.items()}
    return ColumnMapping(table, schema, indices, ColumnRequest(units))


def _resolve_unit(table: Table, column_index: int, model_column: Column) -> str:
    """Return the unit to parse a feature in: the model's, unless only one side has a unit."""
    column_type = table.column_types[column_index]
    table_unit, model_unit = column_type.unit, model_column.unit
    # `30 ms` is 30 if training had plain numbers under the name `latency [ms]`.
    name_tokens = re.split(r"[\s_()\[\]]+", model_column.name.casefold())
    if table_unit and not model_unit and table_unit.casefold() in name_tokens:
        return table_unit
    if column_type.kind != "number" or table_unit in get_unit_factors(model_unit):
        return model_unit
    if not table_unit or not (model_unit or has_scale(table_unit)):
        return table_unit  # `30` for `30 ms`, or `12%` for `12`.
    if table.reader and table.reader.options.is_growing:  # A log reports each bad cell instead.
        return model_unit
    expected = f"are in {model_unit}" if model_unit else "had no unit"
    raise Error(
        f"{table.name}, column {table.names[column_index]}: the values are in {table_unit}, but "
        f"the model's {expected}. Convert them, or fit again."
    )


def _match_by_position(schema: Schema, table: Table) -> dict[str, int]:
    features, layout = schema.feature_names, _match_training_layout(schema, table)
    if layout and not table.has_names:
        return layout
    label_column = infer_label_column(table)
    kinds = {i: column.kind for i, column in enumerate(table.column_types) if i != label_column}
    numeric = [index for index, kind in kinds.items() if kind == "number"]
    candidates = [numeric, [index for index, kind in kinds.items() if kind != "text"]]
    if len(numeric) > len(features):
        for searches_times in False, True:
            roles = infer_roles(table, searches_times)
            candidates.append([i for i, role in enumerate(roles) if role == Role.FEATURE])
    if table.head.is_empty():  # With no rows, any mapping is valid.
        candidates.append(list(kinds)[-len(features) :])
    for indices in candidates:
        if len(indices) == len(features):
            return dict(zip(features, indices, strict=True))
    if layout and all(kinds.get(layout[name]) == "number" for name in features):
        return layout
    raise Error(
        f"the model has {format_count(len(features), 'feature')} ({format_list(features)}), but "
        f"{table.name} has {format_count(len(numeric), 'numeric column')} "
        f"({format_list(table.names[index] for index in numeric)}). "
        "Without names on both sides, the counts must agree."
    )


def _match_training_layout(schema: Schema, table: Table) -> dict[str, int] | None:
    """Return training's column indices if `table` is as wide, with or without the label."""
    names = [column.name for column in schema.columns]
    column_count = len(table.names) - (table.label_column is not None)
    if schema.label in names and column_count == len(names):
        label_column = names.index(schema.label)
        cells, na = table.head.to_series(label_column), table.number_format.na
        if parse_labels(cells, label_column, rule=schema.label_rule, na=na)[1]:
            return None
    elif schema.label in names:
        names.remove(schema.label)
    return {name: index for index, name in enumerate(names)} if len(names) == column_count else None


def _make_missing_columns_error(table: Table, missing: list[str], required_by: str) -> Error:
    return Error(
        f"{table.name} has no column named {format_list(missing)}, which {required_by} needs. "
        f"Its columns are: {format_list(table.names, 40)}."
    )
