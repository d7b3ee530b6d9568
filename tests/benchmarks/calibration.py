"""Measure the false-alarm rate and recall of `fit`'s threshold on ADBench.

Arguments are random seeds, which replace the default three.
"""

import sys
from itertools import product

import numpy as np

from anomcli.config import ModelConfig
from anomcli.stats.density import Density
from anomcli.stats.estimate import TrainingStatistics, estimate_baselines
from tests.benchmarks.timing import get_data_directory, print_header, print_row

CONFIGS = [
    ModelConfig(),
    ModelConfig("diag"),
    ModelConfig(transform=True),
    ModelConfig(components="auto"),
    ModelConfig(robust=True),
]


def split_data_set(path, seed):
    """Return half of the normal rows, in file order; the other half; and the anomalies."""
    with np.load(path) as arrays:
        x, y = arrays["X"], arrays["y"].ravel()
    order = np.random.default_rng(seed).permutation(len(x))[:20_000]
    train, held_out = np.array_split(order[y[order] == 0], 2)
    return [x[rows].astype(float) for rows in (np.sort(train), held_out, order[y[order] == 1])]


def compute_flagged_fractions(config, train, *test_sets):
    estimate = estimate_baselines(TrainingStatistics.from_rows(train), config)
    density = Density([estimate.pooled.mixture], estimate.transform)
    threshold = estimate.pooled.log_threshold
    return [np.mean(density.compute_log_density(x) < threshold) for x in test_sets]


def main():
    paths = sorted((get_data_directory() / "adbench").glob("*.npz"))
    seeds = list(map(int, sys.argv[1:])) or [0, 1, 2]
    splits = (split_data_set(path, seed) for path, seed in product(paths, seeds))
    rates = [[compute_flagged_fractions(config, *split) for config in CONFIGS] for split in splits]
    means = np.reshape(rates, (len(paths), len(seeds), len(CONFIGS), 2)).mean(axis=1)
    print_header("model", "false alarms, median", "mean", "worst", "recall, mean")
    for config, (alarms, recall) in zip(CONFIGS, means.transpose(1, 2, 0), strict=True):
        worst = f"{alarms.max():.1%} ({paths[alarms.argmax()].stem.partition('_')[2]})"
        name = " ".join(["fit", *config.list_options()])
        averages = f"{np.median(alarms):.2%}", f"{alarms.mean():.2%}"
        print_row(f"`{name}`", *averages, worst, f"{recall.mean():.1%}")


if __name__ == "__main__":
    main()
