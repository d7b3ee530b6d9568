import numpy as np
import pytest

from anomcli.stats.ranking import compute_ranking_metrics
from anomcli.stats.relevance import _compute_log_drops, fit_kernel_widths, select_relevant_columns


@pytest.mark.parametrize("seed", range(3))
def test_each_greedy_step_selects_best_column(seed):
    labels = np.arange(300) % 6 == 0
    shifts = np.outer(labels, [0, 2, 0, 1.5, 0, 2, 0])
    z = np.random.default_rng(seed).normal(size=(300, 7)) + shifts
    log_p = -(z.round(1) ** 2) / 2
    selected = select_relevant_columns(log_p, labels).tolist()
    assert set(selected[:2]) < {1, 3, 5}

    def compute_precision(columns):
        return compute_ranking_metrics(sum(log_p[:, columns].T), labels, np.ones((1, 300)))[0, 0]

    for step, column in enumerate(selected):
        previous = selected[:step]
        expected = max(compute_precision([*previous, j]) for j in range(7) if j not in previous)
        assert compute_precision([*previous, column]) == pytest.approx(expected)


def test_jacobian_matches_finite_differences():
    centres, z = np.random.default_rng(0).normal(size=(2, 30, 3))
    scores, jacobian = _compute_log_drops(centres, z)
    for column, scale in enumerate(np.exp(np.eye(3) * 1e-6 / 2)):
        perturbed = _compute_log_drops(centres * scale, z * scale)[0]
        assert (perturbed - scores) / 1e-6 == pytest.approx(jacobian[:, column], abs=1e-5)


def test_widths_are_narrow_for_columns_whose_correlation_breaks():
    normal_z, z = np.random.default_rng(0).normal(size=(2, 400, 8))
    labels = np.arange(400) < 60
    normal_z[:, 5], z[~labels, 5] = normal_z[:, 2], z[~labels, 2]
    widths = fit_kernel_widths(normal_z, z, labels)
    assert 3 * widths[[2, 5]].max() < np.delete(widths, [2, 5]).min()
