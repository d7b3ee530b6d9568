import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

from anomcli.stats.density import Density, Mixture
from anomcli.stats.transform import fit_transform


def test_transformed_density_integrates_to_one():
    x = np.random.default_rng(0).lognormal(size=(2000, 1))
    transform = fit_transform(x)
    y = transform.transform_rows(x)
    density = Density([Mixture.from_gaussian(y.mean(axis=0), y.var(axis=0)[None])], transform)

    def evaluate_density(value):
        return np.exp(density.compute_log_density(np.array([[value]]))[0])

    assert transform.widths[0] > 0
    assert quad(evaluate_density, -50, 900, points=[0, 1, 10])[0] == pytest.approx(1, abs=1e-4)


@given(st.lists(st.floats(-1e100, 1e100), min_size=2))
def test_transform_is_monotone_and_invertible(values):
    transform = fit_transform(np.random.default_rng(0).lognormal(size=(500, 1)))
    x = np.sort(values)[:, None]
    y = transform.transform_rows(x)
    assert (np.diff(y, axis=0) >= 0).all()
    np.testing.assert_allclose(transform.invert_values(y), x, rtol=1e-9, atol=1e-12)


def test_gaussian_column_is_not_transformed():
    assert not fit_transform(np.random.default_rng(0).normal(size=(3000, 4))).widths.any()
