import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from anomcli.stats.ranking import compare_rankings
from anomcli.stats.sweep import LabelledScores, sweep_thresholds

LABELLED_ROWS = st.lists(st.tuples(st.integers(-12, -1), st.booleans()), min_size=2).filter(
    lambda rows: len({label for _, label in rows}) == 2
)


def split_columns(rows):
    scores, labels = zip(*rows, strict=True)
    return np.array(scores, dtype=float), np.array(labels)


def compute_f_score(flags, labels, beta=1):
    return round((1 + beta**2) * (flags & labels).sum() / (beta**2 * labels.sum() + flags.sum()), 9)


def find_best_threshold(scores, labels, **options):
    data = LabelledScores.from_unsorted(scores, labels, np.zeros(len(scores)), -99)
    sweep = sweep_thresholds(data, **options)
    return sweep.thresholds[sweep.best_index]


@given(LABELLED_ROWS, st.sampled_from([0.5, 1, 2]))
def test_exact_sweep_matches_brute_force(rows, beta):
    scores, labels = split_columns(rows)
    masks = [scores <= threshold for threshold in np.unique(scores)]
    expected = max(masks, key=lambda flags: (compute_f_score(flags, labels, beta), -flags.sum()))
    assert ((scores < find_best_threshold(scores, labels, beta=beta)) == expected).all()


@given(LABELLED_ROWS, st.integers(1, 30))
def test_equal_steps_match_textbook_loop(rows, steps):
    scores, labels = split_columns(rows)
    p = np.exp(scores)
    candidates = np.linspace(p.min(), p.max(), steps + 1)
    expected = max(candidates, key=lambda epsilon: compute_f_score(p < epsilon, labels))
    assert np.exp(find_best_threshold(scores, labels, steps=steps)) == pytest.approx(expected)


@given(LABELLED_ROWS)
def test_ranking_metrics_match_scikit_learn(rows):
    scores, labels = split_columns(rows)
    expected = average_precision_score(labels, -scores), roc_auc_score(labels, -scores)
    assert compare_rankings([scores], labels)[0][0] == pytest.approx(expected)


def test_first_ranking_wins_unless_significantly_worse():
    labels = np.arange(400) % 10 == 0
    scores = np.random.default_rng(0).normal(size=400) - 2 * labels
    assert compare_rankings([scores, scores - 1e-3 * labels], labels)[1] == 0
    assert compare_rankings([scores, scores - labels], labels)[1] == 1
