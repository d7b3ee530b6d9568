"""Checks that `tune` and `report` apply to the data on which they evaluate a model."""

from collections.abc import Sequence
from pathlib import Path

from anomcli.errors import Error
from anomcli.frozen import replace
from anomcli.pipeline.column_mapping import ColumnMapping
from anomcli.pipeline.feature_batch import MappedInput
from anomcli.readers.columns.label_rules import split_label_option
from anomcli.readers.columns.names import select_columns
from anomcli.readers.formats import convention
from anomcli.readers.options import Source
from anomcli.readers.table import Table


def attach_labels(source: MappedInput, column_index: int | None, label: str | None) -> MappedInput:
    """Return `source` set to parse a label column, by the rule in `label` or else training's."""
    if column_index is None:
        return source
    mapping, rule = source.column_mapping, split_label_option(label or "", source.table.names)[1]
    expected = rule.values if rule else ()
    if rule is None and column_index == mapping.column_indices.get(mapping.schema.label or ""):
        rule = mapping.schema.label_rule
        expected = rule.values if rule and rule.is_negated else ()  # Anomalies may be absent.
    return replace(source, label_column=column_index, label_rule=rule, expected_labels=expected)


def resolve_label_column(mapping: ColumnMapping, label: str | None) -> int | None:
    """Return the index of the column in the option `label`, or infer it if `label` is None."""
    if label is None:
        return mapping.find_label_column()
    name = split_label_option(label, mapping.table.names)[0]
    column_index = select_columns([name], mapping.table.names, mapping.table.name)[0]
    if column_index in mapping.request.units:
        raise Error(
            f"the model has {name} as a feature, so it cannot be the label. "
            f"Fit again with --label {label}."
        )
    return column_index


def is_training_data(source: Source, table: Table, training_sources: Sequence[Source]) -> bool:
    """Return whether each file and variable that `table` was read from is a training source."""

    def is_same_table(part: Source, training: Source) -> bool:
        if not (part.is_file and training.is_file and Path(part.path).samefile(training.path)):
            return False
        variable = part.variable or ""
        if part is source:  # The name of an unjoined table includes a variable chosen by default.
            variable = table.name.removeprefix(part.path).removeprefix(":")
        if training.variable:
            return variable == training.variable
        return not convention.is_validation(variable)

    return all(
        any(is_same_table(part, training) for training in training_sources) for part in source.parts
    )
