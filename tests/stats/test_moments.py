import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from anomcli.stats.moments import Moments
from tests.support import generate_correlated_rows


@given(st.lists(st.integers(0, 200), max_size=6), st.sampled_from([0, 1e9]))
def test_merged_blocks_match_one_pass(boundaries, offset):
    x = generate_correlated_rows(200, 3) + offset
    blocks = np.split(x, sorted(boundaries))
    merged = sum(map(Moments.from_rows, blocks), start=Moments.create_empty(1, 3))
    np.testing.assert_allclose(merged.means[0], x.mean(axis=0), rtol=1e-13)
    np.testing.assert_allclose(merged.covariances[0], np.cov((x - offset).T, bias=True), atol=1e-6)


@given(st.integers(0, 999))
def test_weighted_groups_of_any_size_match_numpy(seed):
    rng, x = np.random.default_rng(seed), generate_correlated_rows(200, 3)
    groups, weights = rng.geometric(0.3, 200), rng.random(200)
    moments = Moments.from_rows(x, groups, groups.max() + 1, weights)
    assert moments.counts[0] == 0
    for group in np.unique(groups):
        rows, row_weights = x[groups == group], weights[groups == group]
        covariance = np.cov(rows.T, aweights=row_weights, bias=True) if len(rows) > 1 else 0
        np.testing.assert_allclose(moments.means[group], np.average(rows, 0, row_weights))
        np.testing.assert_allclose(moments.covariances[group], covariance, atol=1e-12)
