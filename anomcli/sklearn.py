"""A scikit-learn outlier detector over `anomcli.fit` and `Model.score`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any, Literal, Self

import numpy as np

from anomcli import api
from anomcli.arguments import ColumnNames, Data, ToleranceArgument, parse_names
from anomcli.errors import Error
from anomcli.readers.columns.names import normalize_name
from anomcli.stats.arrays import Floats, Ints

try:
    from sklearn.base import BaseEstimator, OutlierMixin
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"anomcli.sklearn needs the 'sklearn' extra ({error.name} is missing). "
        "In anomcli's source directory, run: pip install '.[sklearn]'",
        name=error.name,
    ) from error


class GaussianDetector(OutlierMixin, BaseEstimator):  # type: ignore[misc]
    """An outlier detector whose parameters are the options of `anomcli.fit`.

    `pivot` is not a parameter, and `counters` are not detected by default, because scikit-learn
    expects one result for each row, regardless of the other rows. `transform` is named
    `power_transform`, because an estimator with a `transform` attribute is a transformer.

    After `fit`, `model_` is the `anomcli.Model`, and `offset_` is the threshold of `score_samples`.
    """

    def __init__(
        self,
        *,
        covariance: Literal["full", "diag"] | None = None,
        false_alarm_rate: float = 0.05,  # scikit-learn's checks require outliers among 300 rows.
        robust: bool = False,
        components: int | Literal["auto", "kernel"] = 1,
        power_transform: bool = False,
        rank: bool = False,
        categorical: ColumnNames = (),
        given: ColumnNames = (),
        adaptive: bool = False,
        smooth: float | None = None,
        features: ColumnNames = (),
        ignore: ColumnNames = (),
        names: ColumnNames = (),
        label: str | None = None,
        time: ColumnNames = (),
        by: ColumnNames = (),
        counters: ColumnNames = "none",
        only_high: ColumnNames = (),
        only_low: ColumnNames = (),
        tolerance: ToleranceArgument = (),
        timezone: str | None = None,
    ) -> None:
        self.covariance = covariance
        self.false_alarm_rate = false_alarm_rate
        self.robust = robust
        self.components = components
        self.power_transform = power_transform
        self.rank = rank
        self.categorical = categorical
        self.given = given
        self.adaptive = adaptive
        self.smooth = smooth
        self.features = features
        self.ignore = ignore
        self.names = names
        self.label = label
        self.time = time
        self.by = by
        self.counters = counters
        self.only_high = only_high
        self.only_low = only_low
        self.tolerance = tolerance
        self.timezone = timezone

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Data, y: object = None) -> Self:
        """Fit a model to the rows of `X`. `y` is ignored."""
        data = self._validate_rows(X, is_training=True)
        options = self.get_params()
        options["transform"] = options.pop("power_transform")
        if isinstance(data, np.ndarray) and not parse_names(self.features):
            options["features"] = self._list_array_features()
        with _convert_errors():
            self.model_ = api.fit(data, pivot="none", **options)
        self.offset_ = -1.0
        return self

    def score_samples(self, X: Data) -> Floats:
        """Return each row's negated severity: lower is more anomalous. An unscored row has 0."""
        return -self._score_column(X, "severity")

    def decision_function(self, X: Data) -> Floats:
        """Return 1 minus each row's severity, which is negative for an anomaly."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Data) -> Ints:
        """Return -1 for each flagged row, and 1 for any other."""
        return np.where(self._score_column(X, "flagged"), -1, 1)

    def _score_column(self, X: Data, name: str) -> Floats:
        """Return the column `name` of `Model.score`, with 0 for each row that was not scored."""
        check_is_fitted(self, "model_")
        data = self._validate_rows(X, is_training=False)
        with _convert_errors():
            scores = self.model_.score(data)
        values = np.zeros(len(data))
        values[scores["row"].to_numpy() - 1] = scores[name].cast(float).fill_null(0).to_numpy()
        return values

    def _validate_rows(self, X: Data, is_training: bool) -> Data:
        """Return a frame with column names unchanged, and convert any other `X` to an array."""
        data = X
        if not any(isinstance(name, str) for name in getattr(X, "columns", ())) or not (
            is_training or hasattr(self, "feature_names_in_")
        ):
            data = check_array(
                X,
                dtype=None if self._list_role_patterns() else "numeric",
                ensure_all_finite="allow-nan",
                ensure_min_samples=2 if is_training else 1,
                estimator=self,
            )
        validate_data(self, X, reset=is_training, skip_check_array=True)
        return data

    def _list_role_patterns(self) -> list[str]:
        """Return the column names and patterns that the parameters give another role."""
        label_column = re.split("!?=", self.label or "")[0]
        arguments = self.by, self.time, self.categorical, self.given, label_column
        return [normalize_name(name) for argument in arguments for name in parse_names(argument)]

    def _list_array_features(self) -> list[str]:
        """Return the array's columns that have no other role, so that no role is inferred."""
        names = parse_names(self.names) or [f"x{i + 1}" for i in range(self.n_features_in_)]
        patterns = [pattern.replace("[", "[[]") for pattern in self._list_role_patterns()]
        return [n for n in names if not any(fnmatchcase(normalize_name(n), p) for p in patterns)]


@contextmanager
def _convert_errors() -> Iterator[None]:
    """Convert `Error` to `ValueError`, which scikit-learn raises for bad data and parameters."""
    try:
        yield
    except Error as error:
        raise ValueError(str(error)) from error
