"""Save a model file, and load and validate one."""

import math
import re
import sys
from pathlib import Path

import numpy as np

from anomcli import json_file
from anomcli.errors import Error
from anomcli.files import open_atomic
from anomcli.frozen import astuple
from anomcli.json_file import SchemaError
from anomcli.limits import MAX_VALUE
from anomcli.model.context import Context
from anomcli.model.file_conversion import from_document, to_document
from anomcli.model.file_schema import FORMAT, MIGRATIONS, SavedModel
from anomcli.model.fitted import FittedModel, Tuning
from anomcli.model.series_arrays import pack_series as pack_series
from anomcli.model.series_arrays import unpack_series as unpack_series
from anomcli.readers.columns.schema import Pivot, Schema
from anomcli.readers.columns.times import check_zone
from anomcli.stats.adaptive.settings import Priors
from anomcli.stats.density import Mixture
from anomcli.stats.profile import BIN_COUNT
from anomcli.stats.rank import RankTransform
from anomcli.stats.transform import Transform


def compute_epsilon(log_epsilon: float) -> float | None:
    """Return ε, or None where a double cannot hold it."""
    is_representable = math.log(sys.float_info.min) < log_epsilon < math.log(1e308)
    return math.exp(log_epsilon) if is_representable else None


def save_model(model: FittedModel, path: Path) -> None:
    with open_atomic(path) as stream:
        stream.write(serialize_model(model))


def serialize_model(model: FittedModel) -> bytes:
    return json_file.serialize_json(to_document(model, compute_epsilon(model.log_epsilon)))


def load_model(path: Path) -> FittedModel:
    try:
        document = json_file.load_document(path, SavedModel, FORMAT, MIGRATIONS)
        model = from_document(document, _get_log_epsilon(document, path))
        _validate_model(model, document.features)
        return model
    except OSError as error:
        raise Error(
            f"cannot read the model {path}: {error.strerror}. "
            "Make one with `anomcli fit DATA`, or name one with -m."
        ) from error
    except SchemaError as error:
        raise Error(f"{path} is not a usable model: {error}. Fit it again.") from error


def check_replaceable(path: Path) -> bool:
    """Raise if `path` holds something other than a model. Return whether it is a tuned model."""
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as stream:  # Not loaded, since a damaged model may be replaced too.
        if re.match(rb'(?s)\W*\{.*"format"\s*:\s*"%s"' % FORMAT.encode(), stream.read(4096)):
            stream.seek(max(path.stat().st_size - (8 << 20), 0))  # Its key is the last.
            return bool(re.search(rb'[_"]tuning"\s*:\s*\{', stream.read()))
    raise Error(f"{path} exists and is not a model. Choose another name with -o, or delete it.")


def _get_log_epsilon(document: SavedModel, path: Path) -> float:
    epsilon, log_epsilon = document.epsilon, document.log_epsilon
    if epsilon is None and log_epsilon is not None:
        return log_epsilon
    if epsilon is None or epsilon <= 0:
        raise SchemaError("epsilon is not a positive number")
    if log_epsilon is not None and abs(math.log(epsilon) - log_epsilon) > 1e-6:
        raise Error(
            f"{path}: epsilon ({epsilon:g}) and log_epsilon ({log_epsilon:g}) disagree. "
            "If you edited one, set the other to null."
        )
    return math.log(epsilon) if log_epsilon is None else log_epsilon


def _validate_model(model: FittedModel, features: list[str]) -> None:
    """Check that the parts agree with each other, which a schema cannot express."""
    d, schema, training, views = len(features), model.schema, model.training, model.views
    names = [column.name for column in schema.columns]
    mixtures = [baseline.mixture for view in views for baseline in view.baselines]
    profiles = training.profiles + (model.tuning.profiles if model.tuning else ())
    transform_arrays = [
        array for view in views if view.transform for array in astuple(view.transform)[:3]
    ]
    key_length, selection = len(schema.by) + len(schema.time_parts), model.config.feature_selection
    responses = tuple(schema.response_indices)
    checks = {
        "mu has the wrong shape": d > 0 and model.mean.shape == (d,),
        "sigma has the wrong shape": model.covariance.shape == (d, d),
        "features and schema.columns differ": schema.feature_names == features,
        "the schema is inconsistent": len(set(names)) == len(names)
        and {*schema.by[schema.by_file :], *schema.time} <= set(names) - set(features)
        and schema.label in (None, *names),
        "a tolerance names no feature": {t.column for t in schema.tolerances} <= set(features),
        "a group's key has the wrong length": all(0 < len(k) == key_length for k in model.groups),
        "the views are inconsistent": not (views[0].half_life or views[0].is_guard)
        and all(list(view.groups) == list(model.groups) for view in views)
        and views[0].columns
        == (selection.columns if selection else responses if schema.given else None)
        and (not selection or len(selection.widths) in (0, len(selection.columns)))
        and all(_is_valid_column_list(view.columns, d) for view in views),
        "a mixture has the wrong shape": all(_is_valid_mixture(mixture, d) for mixture in mixtures),
        "the transform has the wrong shape": all(array.shape == (d,) for array in transform_arrays),
        "a mean or a width is too large": all(
            np.abs(array).max(initial=0) < 100 * MAX_VALUE
            for array in (model.mean, *transform_arrays, *(mixture.means for mixture in mixtures))
        ),
        "the profiles have the wrong shape": len(training.profiles) == d
        and len(training.empty_cell_counts) == d
        and len(profiles) in (d, 2 * d)
        and all(p.fractions.shape == (BIN_COUNT,) and p.fractions.min() >= 0 for p in profiles),
        "the priors are out of range": not model.priors or _is_valid_priors(model.priors, d),
        "the ranks are inconsistent": all(_is_valid_ranks(view.transform) for view in views),
        "the context is inconsistent": _is_valid_context(model.context or Context(), schema),
        "the pivot is inconsistent": not schema.pivot or _is_valid_pivot(schema.pivot, schema.time),
        "the sweep is inconsistent": not model.tuning or _is_valid_sweep(model.tuning),
    }
    for message, is_valid in checks.items():
        if not is_valid:
            raise SchemaError(message)
    if schema.timezone:
        check_zone(schema.timezone)
    for matrices in (model.covariance[None], *(mixture.covariances for mixture in mixtures)):
        if (matrices != matrices.swapaxes(1, 2)).any():
            raise SchemaError("sigma is not symmetric")
    try:
        with np.errstate(all="raise", under="ignore"):
            _ = 1 / model.stds, [view.density.gaussians.log_peaks for view in views]
            if regression := model.context and model.context.regression:
                _ = regression.joint_gaussian.log_peaks
    except (np.linalg.LinAlgError, FloatingPointError) as error:
        raise SchemaError("sigma is not positive definite") from error


def _is_valid_column_list(columns: tuple[int, ...] | None, d: int) -> bool:
    return columns is None or 0 < len(columns) == len(set(columns) & set(range(d)))


def _is_valid_mixture(mixture: Mixture, d: int) -> bool:
    k = len(mixture.weights)
    shapes = mixture.weights.shape, mixture.means.shape, mixture.covariances.shape
    covariances = 1 if mixture.is_kernel and not np.ptp(mixture.weights) else k
    if not k or shapes != ((k,), (k, d), (covariances, d, d)):
        return False
    return bool(mixture.weights.min() > 0 and abs(mixture.weights.sum() - 1) < 1e-6)


def _is_valid_priors(priors: Priors, d: int) -> bool:
    if any(array.shape != (d,) for array in astuple(priors)):
        return False
    return all(
        ((array >= 1e-30) & (array <= 1e26)).all() for array in (priors.scales, priors.resolutions)
    )


def _is_valid_ranks(transform: Transform | None) -> bool:
    if not isinstance(transform, RankTransform):
        return True
    knots, scores, widths = transform.knots, transform.scores, transform.tail_widths
    if (
        knots.ndim != 2
        or not knots.size
        or (scores.shape, widths.shape) != (knots.shape, (len(knots), 2))
    ):
        return False
    return bool((np.diff([knots, scores]) >= 0).all() and widths.min() > 0)


def _is_valid_context(context: Context, schema: Schema) -> bool:
    text_names, regression = set(schema.category_names), context.regression
    if tuple(table.column for table in context.frequencies) != schema.categorical:
        return False
    if regression is None or not set(schema.categorical) <= text_names:
        return not schema.given and set(schema.categorical) <= text_names
    m, k = len(regression.terms), len(schema.response_indices)
    numeric_names = set(schema.given) & set(schema.feature_names)
    shapes = [array.shape for array in astuple(regression)[2:6]]
    return (
        shapes == [(m,), (m, m), (m, k), (k, k)]
        and set(regression.levels) == set(schema.given) - numeric_names <= text_names
        and all(
            set(term.columns) <= numeric_names
            and len(term.columns) == len(term.centres) == len(term.scales)
            and len(term.knots) in (0, 3)
            if term.level is None
            else term.columns[0] in regression.levels
            for term in regression.terms
        )
    )


def _is_valid_pivot(pivot: Pivot, time: tuple[str, ...]) -> bool:
    return bool(time) and {*pivot.columns, pivot.value, *time} <= set(pivot.names)


def _is_valid_sweep(tuning: Tuning) -> bool:
    size = len(tuning.flagged_counts)
    return (
        tuning.log_thresholds.shape == (size,) == (len(tuning.true_positive_counts),)
        and tuning.best_index < size
        and tuning.confusion.anomaly_count > 0
        and all(
            true_positives <= flagged
            for true_positives, flagged in zip(
                tuning.true_positive_counts, tuning.flagged_counts, strict=True
            )
        )
    )
