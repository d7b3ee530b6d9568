import numpy as np


def test_stale_note_averages_all_flagged_rows(fit, score):
    x = np.random.default_rng(0).normal(size=(2000, 2))
    fit(x.tolist(), header="a,b")
    x[:200, 0] += 10
    x[200:, 1] += 50
    notes = " ".join(score(x.tolist(), header="a,b").err.split())
    assert "What moved: b (mean 45" in notes and "a (mean" not in notes
