"""The model file's schema, and its migrations. docs/files.md describes it.

Field names here are the file's keys; file_conversion.py maps them to the runtime classes. A new
key needs a default; any other change needs a new version and a migration.
"""

from typing import Annotated, Any, Final, Literal

from msgspec import Meta

from anomcli.json_file import Count, Migration, PackedArray, Saved
from anomcli.readers.columns.schema import Role
from anomcli.stats.arrays import Floats

FORMAT: Final = "anomcli-model"
VERSION: Final = 3

Positive = Annotated[float, Meta(gt=0, lt=1e100)]
NonNegative = Annotated[float, Meta(ge=0, lt=1e100)]
HalfLife = Annotated[float, Meta(ge=1, le=1e6)]
Names = tuple[str, ...]


class SavedFeatureSelection(Saved):
    columns: tuple[Count, ...]
    transform: bool
    widths: tuple[Positive, ...]


class SavedConfig(Saved):
    covariance: Literal["full", "diag"]
    robust: bool
    components: Count | Literal["auto", "kernel"]
    transform: bool
    false_alarm_rate: Positive
    adaptive: bool = False
    smooth: HalfLife | None = None
    focus: SavedFeatureSelection | None = None
    rank: bool = False


class SavedColumn(Saved):
    name: str
    role: Role
    unit: str


class SavedLabelSet(Saved):
    labels: dict[str, str]
    metrics: Names
    series: tuple[Names, ...]


class SavedPivot(Saved):
    columns: Names
    value: str
    step: NonNegative
    names: Names = ()
    unit: str = ""
    label_sets: tuple[SavedLabelSet, ...] | None = None
    ignored_columns: Names = ()
    file_metrics: Names = ()


class SavedTolerance(Saved):
    column: str
    absolute: NonNegative
    relative: NonNegative


class SavedSchema(Saved):
    columns: tuple[SavedColumn, ...]
    named: bool
    label: str | None
    time: Names
    by: Names
    time_parts: tuple[Literal["hour", "weekday", "weekend"], ...]
    by_file: bool = False
    decimal: Literal[".", ","] | None = None
    timezone: str | None = None
    pivot: SavedPivot | None = None
    only_high: Names = ()
    only_low: Names = ()
    tolerances: tuple[SavedTolerance, ...] = ()
    categorical: Names = ()
    given: Names = ()
    label_values: Names = ()
    label_is_negated: bool = False


class SavedTransform(Saved):
    centres: Floats
    widths: Floats
    mean_log_slopes: Floats


class SavedRanks(Saved):
    knots: Floats
    scores: Floats
    tail_widths: Floats


class SavedFrequencies(Saved):
    column: str
    counts: Annotated[dict[str, Annotated[int, Meta(ge=1)]], Meta(min_length=1)]


class SavedTerm(Saved):
    columns: Annotated[Names, Meta(min_length=1)]
    centres: tuple[float, ...]
    scales: tuple[Positive, ...]
    knots: tuple[float, ...]
    level: str | None


class SavedRegression(Saved):
    terms: tuple[SavedTerm, ...]
    levels: dict[str, Names]
    term_means: Floats
    term_covariance: Floats
    coefficients: Floats
    residual_covariance: Floats
    row_count: Annotated[int, Meta(ge=1)]


class SavedContext(Saved):
    frequencies: tuple[SavedFrequencies, ...]
    regression: SavedRegression | None


class SavedMixture(Saved):
    weights: Floats
    means: Floats
    covariances: Floats


class SavedBaseline(Saved):
    key: Names
    rows: Count
    log_cut: Annotated[float, Meta(gt=-1e205, lt=1e100)]
    log_peak: Annotated[float, Meta(gt=-1e100, lt=1e100)]
    mixture: SavedMixture | None  # None where it is the Gaussian of `mu` and `sigma`


class SavedView(Saved):
    transform: SavedTransform | None
    pooled: SavedBaseline
    groups: list[SavedBaseline]
    columns: tuple[Count, ...] | None = None
    half_life: HalfLife | None = None
    guard: bool = False
    ranks: SavedRanks | None = None


class SavedSource(Saved):
    path: str
    variable: str | None


class SavedOptions(Saved):
    delimiter: str | None
    decimal: str | None
    header: bool | None
    skip_rows: Count
    na: Names
    encoding: str
    time_format: str | None


class SavedProfile(Saved):
    skew: float
    low: float
    high: float
    shares: Floats


class SavedCalibration(Saved):
    rows: Count
    beyond: Annotated[float, Meta(ge=0, le=1)]
    drift: float


class SavedTraining(Saved):
    sources: Annotated[tuple[SavedSource, ...], Meta(min_length=1)]
    options: SavedOptions
    anomalies: Count
    trimmed: Annotated[float, Meta(ge=0, le=1)]
    empty_cells: tuple[Count, ...]
    profiles: tuple[SavedProfile, ...]
    calibration: SavedCalibration | None = None
    step: Positive | None = None


class SavedConfusion(Saved):
    true_positives: Count
    false_positives: Count
    false_negatives: Count
    true_negatives: Count
    true_positive_weight: NonNegative | None = None


class SavedTuning(Saved):
    source: str
    beta: Positive
    steps: Count | None
    confusion: SavedConfusion
    cross_validated: SavedConfusion
    log_cuts: Floats
    flagged: tuple[Count, ...]
    hits: tuple[Count, ...]
    best: Count
    profiles: tuple[SavedProfile, ...]


class SavedAlertTuning(Saved):
    source: str
    log_epsilon: float
    incidents: Count
    caught: Count
    false_alerts: Count
    days: Annotated[float, Meta(ge=0)]


class SavedPriors(Saved):
    levels: Floats
    scales: Floats
    stds: Floats
    resolutions: Floats


class SavedSeries(Saved):
    """Arrays with an entry for each series."""

    keys: list[Names]
    checksum: int
    arrays: dict[str, PackedArray]


class SavedModel(Saved, kw_only=True):
    format: Literal["anomcli-model"]
    version: Literal[3]
    features: list[str]
    mu: Floats
    sigma: Floats
    epsilon: float | None
    log_epsilon: Annotated[float, Meta(gt=-1e240, lt=1e100)] | None
    recipe: SavedConfig
    schema: SavedSchema
    views: Annotated[list[SavedView], Meta(min_length=1)]
    training: SavedTraining
    priors: SavedPriors | None = None
    context: SavedContext | None = None
    memory: SavedSeries | None = None
    habits: SavedSeries | None = None
    alert_tuning: SavedAlertTuning | None = None
    tuning: SavedTuning | None = None


def _migrate_version_1(document: dict[str, Any]) -> None:
    """Version 1 had one view, at the top."""
    document["views"] = [{key: document.pop(key) for key in ("transform", "pooled", "groups")}]


def _migrate_version_2(document: dict[str, Any]) -> None:
    """Version 2 did not record the label sets of a long table.

    Its `adaptation` held the step and the false-alarm rate, which other keys have too, and two
    constants of an earlier detector.
    """
    document.pop("adaptation", None)
    if pivot := document["schema"].get("pivot"):
        pivot["label_sets"] = None


MIGRATIONS: dict[int, Migration] = {1: _migrate_version_1, 2: _migrate_version_2}
