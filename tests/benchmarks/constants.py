"""Leave-one-corpus-out validation of the adaptive detector's constants.

Each constant is tried at other values, one at a time. For each corpus, the candidate that is best
on the other five is then scored on it. Name constants as arguments to try only those.
"""

import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from anomcli.frozen import replace
from anomcli.stats.adaptive import settings
from tests.benchmarks.streaming import detect_anomcli_alerts
from tests.benchmarks.streaming_corpora import iter_corpora
from tests.benchmarks.timing import print_header, print_row

DEFAULTS = settings.CONSTANTS
ALTERNATIVES = {
    "half_life": [6, 24],
    "history_blocks": [768],
    "scale_quantile": [0.85],
    "std_floor": [0.6, 0.9, 1.6],
    "sum_offset": [0.6, 0.8],
    "history_cap": [4],
    "residual_margin": [1.15, 1.3],
}


def evaluate_candidate(changes):
    settings.CONSTANTS = replace(DEFAULTS, **changes)
    return [
        corpus.evaluate_detector(lambda series: detect_anomcli_alerts(series, adaptive=True))[0]
        for corpus in iter_corpora()
    ]


def print_scores(name, scores):
    print_row(name, *(f"{score:.2f}" for score in scores), f"{np.mean(scores):.3f}")


if __name__ == "__main__":
    names = sys.argv[1:] or ALTERNATIVES
    candidates = [{}, *({name: value} for name in names for value in ALTERNATIVES[name])]
    print_header("constants", *(corpus.name for corpus in iter_corpora()), "mean")
    rows = []
    with ProcessPoolExecutor() as pool:
        for changes, scores in zip(
            candidates, pool.map(evaluate_candidate, candidates), strict=True
        ):
            rows.append(scores)
            print_scores(", ".join(f"{k} = {v}" for k, v in changes.items()) or "defaults", scores)
    table = np.array(rows)
    best = (table.sum(axis=1, keepdims=True) - table).argmax(axis=0)
    print_scores("chosen without each corpus", table[best, np.arange(len(best))])
