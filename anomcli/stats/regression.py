"""Regress columns on operating conditions, with smooth terms that the BIC chooses."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from anomcli.frozen import Frozen, replace
from anomcli.stats.arrays import Floats, Ints
from anomcli.stats.gaussian import Gaussians
from anomcli.stats.gaussian_fit import GaussianFit
from anomcli.stats.missing_values import estimate_moments
from anomcli.stats.sampling import subsample_rows

type Conditions = Mapping[str, np.ndarray]
"""By name: a numeric column (n,), or a categorical one of strings in which "" is missing."""

_SPLINE_SIZES = 5, 9
_MAX_SELECTION_ROWS, _MAX_INTERACTING_COLUMNS = 20_000, 6
_MIN_ROWS_PER_TERM = 10
_RIDGE, MAX_CONDITION_Z = 1e-9, 1e6
_OUTLIER_DEVIATIONS = 7  # median absolute ones, which is 4.7σ


class Term(Frozen):
    """One regressor: a product of standardized columns, a spline of one, or a level's indicator."""

    columns: tuple[str, ...]
    centres: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()
    knots: tuple[float, ...] = ()  # standardized: its own, then the last two of a natural spline
    level: str | None = None

    def evaluate(self, conditions: Conditions) -> Floats:
        if self.level is not None:
            return (conditions[self.columns[0]] == self.level).astype(float)
        parts = zip(self.columns, self.centres, self.scales, strict=True)
        z = [
            ((conditions[name] - centre) / scale).clip(-MAX_CONDITION_Z, MAX_CONDITION_Z)
            for name, centre, scale in parts
        ]
        if not self.knots:
            return np.prod(z, axis=0)
        knot, previous, last = self.knots
        inner = np.minimum(z[0], last)  # The spline is linear beyond its last knot.
        cubes = [np.maximum(inner - k, 0) ** 3 / (last - k) for k in (knot, previous)]
        return cubes[0] - cubes[1] + 3 * (previous - knot) * (z[0] - inner)


class Regression(Frozen):
    """k responses are linear in m terms."""

    terms: tuple[Term, ...]
    levels: dict[str, tuple[str, ...]]  # of each categorical condition; any other is missing
    term_means: Floats  # (m,)
    term_covariance: Floats  # (m, m)
    coefficients: Floats  # (m, k)
    residual_covariance: Floats  # (k, k)
    row_count: int

    @cached_property
    def term_gaussian(self) -> Gaussians:
        return Gaussians(np.zeros((1, len(self.terms))), self.term_covariance[None])

    @cached_property
    def joint_gaussian(self) -> Gaussians:
        """Of the centred terms, then the centred responses."""
        loadings = np.vstack([np.eye(m := len(self.terms)), self.coefficients.T])
        covariance = loadings @ self.term_covariance @ loadings.T
        covariance[m:, m:] += self.residual_covariance + _RIDGE * np.diag(covariance.diagonal()[m:])
        return Gaussians(np.zeros((1, len(covariance))), covariance[None])

    def predict_rows(self, conditions: Conditions, y: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the effects (n, k) on the centred responses `y`, the leverages and the drops (n,).

        A missing condition takes its most likely value given the whole row. Its drop is how far
        that lowers ln p, so that the row's distance is the marginal one.
        """
        terms = evaluate_terms(self.terms, self.levels, conditions) - self.term_means
        drops, gaussian = np.zeros(len(y)), self.term_gaussian
        if len(rows := np.flatnonzero(np.isnan(terms).any(axis=1))):
            prior = gaussian.impute_rows(0, terms[rows])
            joint = self.joint_gaussian.impute_rows(0, np.hstack([terms[rows], y[rows]]))
            terms[rows] = joint[:, : len(self.terms)]
            drops[rows] = gaussian.compute_squared_distances(0, terms[rows] - prior) / 2
        distances = gaussian.compute_squared_distances(0, terms)
        if len(rows):  # An extreme response must not widen its own band.
            distances[rows] = gaussian.compute_squared_distances(0, prior)
        return terms @ self.coefficients, distances / self.row_count, drops


def evaluate_terms(
    terms: Sequence[Term], levels: Mapping[str, Sequence[str]], conditions: Conditions
) -> Floats:
    """Return the regressors (n, m), with NaN where a condition is missing."""
    values = np.array([term.evaluate(conditions) for term in terms]).T
    for name, known in levels.items():
        is_known = np.fromiter(map(set(known).__contains__, conditions[name]), bool, len(values))
        values[np.ix_(~is_known, [term.columns == (name,) for term in terms])] = np.nan
    return values


def fit_regression(conditions: Conditions, y: Floats, groups: Ints, is_robust: bool) -> Regression:
    """Fit `y` (n, k) on complete `conditions`. Each of `groups` (n,) has its own intercept."""
    levels, terms = {}, list[Term]()
    for name, values in conditions.items():
        if values.dtype == object:
            levels[name] = known = tuple(sorted(set(values.tolist())))
            terms += [Term((name,), level=level) for level in known[1:]]
        else:
            terms.append(Term((name,), (float(values.mean()),), (float(values.std()),)))
    rows = subsample_rows(np.arange(len(y)), _MAX_SELECTION_ROWS)
    sample = {name: values[rows] for name, values in conditions.items()}

    def compute_bic(candidate: list[Term]) -> float:
        if len(candidate) > len(terms) and len(rows) < _MIN_ROWS_PER_TERM * len(candidate):
            return np.inf
        x = evaluate_terms(candidate, levels, sample)
        residuals = _solve_within_groups(x, y[rows], groups[rows], is_robust)[1]
        variances = np.nanmean(residuals**2, axis=0) + _RIDGE * np.nanvar(y[rows], axis=0) + 1e-300
        return float(
            np.nansum(len(rows) * np.log(variances) + 2 * len(candidate) * np.log(len(rows)))
        )

    for alternatives in list(
        _iter_extensions([term for term in terms if term.level is None], sample)
    ):
        terms = min([terms, *(terms + extension for extension in alternatives)], key=compute_bic)
    x = evaluate_terms(terms, levels, conditions)
    coefficients, residuals = _solve_within_groups(x, y, groups, is_robust)
    # A curve of unknown form cannot be extrapolated. Powers with no effect give it a vast leverage
    # outside the training range, and almost none inside.
    splines = {term.columns: term for term in terms if term.knots}.values()
    terms += [_multiply_terms(*[term] * degree) for term in splines for degree in range(2, 6)]
    x = evaluate_terms(terms, levels, conditions)
    coefficients = np.pad(coefficients, ((0, len(terms) - len(coefficients)), (0, 0)))
    covariance = np.atleast_2d(np.cov(x.T))
    covariance += _RIDGE * np.diag(covariance.diagonal() + _RIDGE)
    residuals = residuals[~np.isnan(residuals).all(axis=1)]
    moments = estimate_moments(residuals, np.zeros(len(residuals), np.intp), 1)
    residual_covariance = GaussianFit.from_moments(moments, False).gaussians.covariances[0]
    arrays = x.mean(axis=0), covariance, coefficients, residual_covariance
    return Regression(tuple(terms), levels, *arrays, len(y))


def subtract_group_means(values: Floats, groups: Ints) -> Floats:
    """Centre `values` (n, k) in each group, ignoring NaN. A constant column becomes exactly 0."""
    values = values - np.fmin.reduce(values)
    sums, counts = (
        np.array([np.bincount(groups, column) for column in array.T]).T
        for array in (np.nan_to_num(values), ~np.isnan(values))
    )
    return values - (sums / np.maximum(counts, 1))[groups]


def _iter_extensions(linear: list[Term], conditions: Conditions) -> Iterator[list[list[Term]]]:
    """Yield the alternative sets of further terms for each pair of columns, then each column."""
    for pair in combinations(linear[:_MAX_INTERACTING_COLUMNS], 2):
        yield [[_multiply_terms(*pair)]]
    for term in linear:
        alternatives = [[_multiply_terms(term, term)]]
        for size in _SPLINE_SIZES:
            quantiles = np.quantile(term.evaluate(conditions), np.linspace(0.02, 0.98, size))
            *inner, previous, last = [0.0, *np.unique(quantiles).tolist()]
            spline = [replace(term, knots=(knot, previous, last)) for knot in inner[1:]]
            alternatives.append(spline)
        yield alternatives


def _multiply_terms(*factors: Term) -> Term:
    columns, centres = tuple(f.columns[0] for f in factors), tuple(f.centres[0] for f in factors)
    return Term(columns, centres, tuple(f.scales[0] for f in factors))


def _solve_within_groups(
    x: Floats, y: Floats, groups: Ints, is_robust: bool
) -> tuple[Floats, Floats]:
    """Return the coefficients (m, k) and the residuals (n, k), in which outliers are NaN."""
    coefficients = np.zeros((x.shape[1], y.shape[1]))
    for remaining_count in reversed(range(3 if is_robust else 1)):
        is_present = ~np.isnan(y)
        patterns: dict[bytes, list[int]] = {}  # Columns with the same empty cells share a solve.
        for column, mask in enumerate(is_present.T):
            patterns.setdefault(mask.tobytes(), []).append(column)
        for columns in patterns.values():
            if (rows := is_present[:, columns[0]]).any():
                a, b = (subtract_group_means(v[rows], groups[rows]) for v in (x, y[:, columns]))
                products = a.T @ a  # with the ridge that the leverages assume
                products += _RIDGE * np.diag(products.diagonal() + _RIDGE)
                coefficients[:, columns] = np.linalg.solve(products, a.T @ b)
        residuals = subtract_group_means(y - x @ coefficients, groups)
        if remaining_count:
            distances = np.abs(residuals - np.nanmedian(residuals, axis=0))
            limits = _OUTLIER_DEVIATIONS * np.nanmedian(distances, axis=0)
            y = np.where((distances > limits) & (limits > 0), np.nan, y)
    return coefficients, residuals
