"""A monotone transform of each column that reduces skew and heavy tails."""

import numpy as np

from anomcli.frozen import Frozen
from anomcli.limits import MAX_VALUE
from anomcli.stats.arrays import Floats, Ints, sum_rows
from anomcli.stats.covariance import compute_median_and_scale
from anomcli.stats.sampling import subsample_rows

_CENTRE_QUANTILES = (0.01, 0.5, 0.99)  # for right skew, heavy tails and left skew
_RELATIVE_WIDTHS = (0.1, 0.3, 1.0, 3.0)  # of the linear part, in robust σ
_MAX_SAMPLE_ROWS = 5_000


class Transform(Frozen):
    """y = arcsinh((x − centre) / width): linear near the centre and logarithmic far from it."""

    centres: Floats  # (d,)
    widths: Floats  # (d,); 0 leaves a column unchanged
    mean_log_slopes: Floats  # (d,), over the training rows; used for missing values

    def transform_rows(self, x: Floats) -> Floats:
        return np.where(self.widths > 0, np.arcsinh(self._standardize_rows(x)), x)

    def invert_values(self, y: Floats, columns: Ints | slice = slice(None)) -> Floats:
        """Return `y` in input units. `columns` holds the column index of each value."""
        widths = self.widths[columns]
        return np.where(widths > 0, self.centres[columns] + widths * np.sinh(y.clip(-300, 300)), y)

    def compute_log_jacobian(self, x: Floats) -> Floats:
        """Return ln p(x) − ln p(y) for each row (n,)."""
        widths = np.where(self.widths > 0, self.widths, 1)
        slopes = _compute_log_slopes(self._standardize_rows(x), widths)
        return sum_rows(np.where(np.isnan(x) | (self.widths == 0), self.mean_log_slopes, slopes))

    def compute_covariance_factors(self, y: Floats) -> Floats:
        """Return the factors (g, d, d) that map a covariance of x to one of y, near `y` (g, d)."""
        slopes = 1 / np.where(self.widths > 0, self.widths * np.cosh(y.clip(-300, 300)), 1)
        return slopes[:, :, None] * slopes[:, None, :]

    def invert_means_and_stds(self, means: Floats, stds: Floats) -> tuple[Floats, Floats]:
        """Return the mean and σ (d,) in input units of a Gaussian in y."""
        input_means, input_stds = self._integrate_moments(means, stds)
        return input_means, np.where(self.widths > 0, input_stds, stds)

    def embed_in(self, means: Floats, stds: Floats, columns: list[int]) -> Transform:
        """Return a transform that is this one in `columns`, and leaves the others unchanged."""
        arrays = np.zeros((3, len(means)))
        arrays[:, columns] = self.centres, self.widths, self.mean_log_slopes
        return Transform(*arrays)

    def _integrate_moments(self, means: Floats, stds: Floats) -> tuple[Floats, Floats]:
        nodes, weights = np.polynomial.hermite_e.hermegauss(9)
        values, weights = self.invert_values(means + stds * nodes[:, None]), weights / weights.sum()
        input_means = weights @ values
        input_stds = np.hypot.reduce(np.sqrt(weights)[:, None] * (values - input_means))
        return input_means, input_stds

    def select_columns(self, columns: list[int]) -> Transform:
        return Transform(self.centres[columns], self.widths[columns], self.mean_log_slopes[columns])

    def _standardize_rows(self, x: Floats) -> Floats:
        with np.errstate(over="ignore"):
            z = (x - self.centres) / np.where(self.widths > 0, self.widths, 1)
        return z.clip(-MAX_VALUE, MAX_VALUE)


def fit_transform(x: Floats) -> Transform:
    """Return the transform that maximizes the Gaussian likelihood of each column of `x` (n, d)."""
    x = subsample_rows(x, _MAX_SAMPLE_ROWS)
    parameters = list(map(_fit_column, x.T, compute_median_and_scale(x)[1]))
    return Transform(*np.array(parameters).T.copy())


def _fit_column(values: Floats, scale: float) -> tuple[float, float, float]:
    """Return the best centre, width and mean log slope, or zeros for no transform."""
    values = values[~np.isnan(values)]
    if scale == 0 or len(np.unique(values)) <= 2:
        return 0.0, 0.0, 0.0
    centres = np.repeat(np.quantile(values, _CENTRE_QUANTILES), len(_RELATIVE_WIDTHS))[:, None]
    widths = np.tile(_RELATIVE_WIDTHS, len(_CENTRE_QUANTILES))[:, None] * scale
    z = (values - centres) / widths
    slopes = _compute_log_slopes(z, widths).mean(axis=1)
    gains = slopes - np.log(np.arcsinh(z).std(axis=1) / values.std())
    best = int(np.argmax(gains.round(9)))
    # The BIC penalty for two parameters leaves a Gaussian column unchanged.
    if gains[best] <= np.log(len(values)) / len(values):
        return 0.0, 0.0, 0.0
    return centres[best, 0], widths[best, 0], slopes[best]


def _compute_log_slopes(z: Floats, widths: Floats) -> Floats:
    return -np.log1p(z**2) / 2 - np.log(widths)
