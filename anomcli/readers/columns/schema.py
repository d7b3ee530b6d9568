"""The schema of a training table, and the options that control it."""

from collections.abc import Mapping
from enum import StrEnum

from anomcli.frozen import Frozen, replace
from anomcli.readers.columns.label_rules import LabelRule

TIME_PARTS = ("hour", "weekday", "weekend")
FILE_COLUMN = "file"  # the virtual `--by` column that holds the input's name


class Role(StrEnum):
    FEATURE = "feature"
    COUNTER = "counter"  # a feature that is modelled by its rate
    CATEGORY = "category"  # a text column of --categorical or --given
    LABEL = "label"
    TIME = "time"
    GROUP = "group"
    TEXT = "text"
    EMPTY = "empty"
    INDEX = "index"
    IGNORED = "ignored"


class Column(Frozen):
    name: str
    role: Role
    unit: str = ""


class Tolerance(Frozen):
    """A deviation does not count if it is smaller than either amount."""

    column: str  # a pattern in `ColumnOptions`, and a feature's name in `Schema`
    absolute: float = 0.0  # in the feature's units
    relative: float = 0.0  # a fraction of the expected value


class ColumnOptions(Frozen):
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    label: str | None = None  # COL, COL=VALUE or COL!=VALUE
    time: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    counters: tuple[str, ...] | None = None  # None: detect them; likewise for `pivot`
    pivot: tuple[str, ...] | None = None
    only_high: tuple[str, ...] = ()
    only_low: tuple[str, ...] = ()
    timezone: str | None = None
    tolerances: tuple[Tolerance, ...] = ()
    categorical: tuple[str, ...] | None = ()  # None: detect them
    given: tuple[str, ...] = ()


class LabelSet(Frozen):
    """Labels that each of `metrics` had in training, in each of `series`."""

    labels: dict[str, str]  # other than those in `Pivot.columns` and `Schema.by`
    metrics: tuple[str, ...]
    series: tuple[tuple[str, ...], ...]


class Pivot(Frozen):
    """The conversion of a long table to the wide table that the schema describes."""

    columns: tuple[str, ...]  # the columns that identify a row's metric
    value: str
    step: float  # the typical interval between a metric's samples, in seconds
    names: tuple[str, ...] = ()  # the long table's columns
    unit: str = ""  # of the values
    label_sets: tuple[LabelSet, ...] | None = ()  # None if the model file does not record them
    ignored_columns: tuple[str, ...] = ()  # columns that are not labels, such as a row ID
    file_metrics: tuple[str, ...] = ()  # the metrics that are named after their files, in order


class Schema(Frozen):
    columns: tuple[Column, ...]
    named: bool = True  # False if the names are only x1, x2, ...
    label: str | None = None
    time: tuple[str, ...] = ()  # one column, or a date and a time of day
    by: tuple[str, ...] = ()  # the columns that identify a series
    time_parts: tuple[str, ...] = ()
    by_file: bool = False  # whether the `file` among `by` is the input's name, not a column
    decimal: str | None = None  # the training data's decimal mark, if it had one
    timezone: str | None = None
    pivot: Pivot | None = None
    only_high: tuple[str, ...] = ()
    only_low: tuple[str, ...] = ()
    tolerances: tuple[Tolerance, ...] = ()  # at most one for each feature
    categorical: tuple[str, ...] = ()  # the columns whose frequencies count
    given: tuple[str, ...] = ()  # the conditions: features, or columns of categories
    label_values: tuple[str, ...] = ()  # of `label_rule`
    label_is_negated: bool = False

    @property
    def label_rule(self) -> LabelRule | None:
        return LabelRule(self.label_values, self.label_is_negated) if self.label_values else None

    @property
    def category_names(self) -> list[str]:
        return [column.name for column in self.columns if column.role == Role.CATEGORY]

    @property
    def response_indices(self) -> list[int]:
        """The indices of the features that are no conditions."""
        return [index for index, name in enumerate(self.feature_names) if name not in self.given]

    @property
    def feature_names(self) -> list[str]:
        """The names of the feature and counter columns, in order."""
        return [c.name for c in self.columns if c.role in (Role.FEATURE, Role.COUNTER)]

    @property
    def counter_indices(self) -> list[int]:
        """The indices of the counters in `feature_names`."""
        counters = {column.name for column in self.columns if column.role == Role.COUNTER}
        return [index for index, name in enumerate(self.feature_names) if name in counters]

    def with_roles(self, roles: Mapping[str, Role]) -> Schema:
        columns = tuple(replace(c, role=roles.get(c.name, c.role)) for c in self.columns)
        return replace(self, columns=columns)
