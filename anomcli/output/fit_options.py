"""Reconstruct the `fit` command line of a model."""

import shlex

from anomcli.config import DEFAULT_FALSE_ALARM_RATE
from anomcli.model.fitted import FittedModel
from anomcli.readers.columns.schema import Role, Schema
from anomcli.readers.options import READ_OPTION_NAMES, ReadOptions


def format_fit_options(model: FittedModel) -> str:
    """Return the `fit` options that reproduce `model`, including those that `fit` inferred."""
    options = model.config.list_options()
    if model.config.false_alarm_rate != DEFAULT_FALSE_ALARM_RATE:
        options.append(f"--false-alarm-rate {model.config.false_alarm_rate:.15g}")
    arguments = _list_column_arguments(model.schema)
    arguments += _list_read_arguments(model.training.read_options)
    return " ".join([*options, *map(shlex.quote, arguments)])


def _list_column_arguments(schema: Schema) -> list[str]:
    names_by_option = {
        "--by": schema.by + schema.time_parts,
        "--ignore": [column.name for column in schema.columns if column.role == Role.IGNORED],
        "--only-high": schema.only_high,
        "--only-low": schema.only_low,
        "--categorical": schema.categorical,
        "--given": schema.given,
        "--counters": [schema.feature_names[i] for i in schema.counter_indices] or ["none"],
        "--pivot": schema.pivot.columns if schema.pivot else (),
        "--label": [f"{schema.label}{schema.label_rule or ''}"] if schema.label else (),
        "--time": schema.time,
        "--timezone": [schema.timezone] if schema.timezone else (),
    }
    arguments = []
    for option, names in names_by_option.items():
        arguments += [option, ",".join(names)] if names else []
    for tolerance in schema.tolerances:
        if tolerance.absolute:
            arguments += ["--tolerance", f"{tolerance.column}={tolerance.absolute:.15g}"]
        if tolerance.relative:
            arguments += ["--tolerance", f"{tolerance.column}={100 * tolerance.relative:.15g}%"]
    return arguments


def _list_read_arguments(options: ReadOptions) -> list[str]:
    arguments = []
    for name in READ_OPTION_NAMES:
        value, option = getattr(options, name), f"--{name.replace('_', '-')}"
        if value == getattr(ReadOptions(), name):
            continue
        if name == "header":
            arguments.append("--header" if value else "--no-header")
        else:
            for item in value if isinstance(value, tuple) else [value]:
                arguments += [option, {"\t": "tab", " ": "space"}.get(item, str(item))]
    return arguments
