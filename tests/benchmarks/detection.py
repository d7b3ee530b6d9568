"""Compare detection quality on ADBench with that of scikit-learn's detectors.

Arguments are random seeds, which replace the default three.
"""

import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context

import numpy as np
from sklearn.covariance import EllipticEnvelope
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.metrics import average_precision_score, f1_score, precision_recall_curve, roc_auc_score
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM

import anomcli
from tests.benchmarks.timing import get_data_directory, print_header, print_row

BEST_RIVAL, SEARCH = "best of the five", "`tune --search`"
COMPONENTS_BY_METHOD = {"`fit`": 1, "`fit --components auto`": "auto", SEARCH: 1}


def split_data_set(path, seed, is_contaminated):
    """Return the training rows, and (rows, labels) for validation and for testing."""
    with np.load(path) as arrays:
        x, y = arrays["X"].astype(float), arrays["y"].ravel()
    order = np.random.default_rng(seed).permutation(len(x))[:20_000]
    normal, anomalous = order[y[order] == 0], order[y[order] == 1]
    train, normal = np.split(normal, [len(normal) // 2])
    contaminant_count = min(len(anomalous) // 3, len(train) // 20) * is_contaminated
    contaminants, anomalous = np.split(anomalous, [contaminant_count])
    val, test = (np.concatenate([normal[half::2], anomalous[half::2]]) for half in (0, 1))
    return x[np.sort(np.append(train, contaminants))], (x[val], y[val]), (x[test], y[test])


def compute_metrics(labels, scores, flags):
    """Return F1, average precision and ROC AUC. Higher `scores` are more anomalous."""
    ranks = np.unique(scores, return_inverse=True)[1]  # The scores themselves may be huge.
    ranking_metrics = average_precision_score(labels, ranks), roc_auc_score(labels, ranks)
    return f1_score(labels, flags), *ranking_metrics


def compute_tuned_metrics(val_labels, val_scores, test_labels, test_scores):
    """Return the test metrics at the threshold with the best validation F1."""
    precision, recall, thresholds = precision_recall_curve(val_labels, val_scores)
    best = np.argmax((precision * recall / np.maximum(precision + recall, 1e-12))[:-1])
    threshold = (thresholds[best] + thresholds[max(best - 1, 0)]) / 2
    return compute_metrics(test_labels, test_scores, test_scores >= threshold)


def evaluate_anomcli(train, val, test):
    for name, components in COMPONENTS_BY_METHOD.items():
        model = anomcli.fit(train, features="*", counters="none", components=components)
        options = {"search": True, "train": train} if name == SEARCH else {}
        records = model.tune(*val, **options).score(test[0])
        yield name, compute_metrics(test[1], records["severity"], records["flagged"])


def evaluate_random_forest(train, val, test, seed):
    """Fit on the training rows, as normal, and `val`. Out-of-bag votes set the threshold."""
    x, y = np.vstack([train, val[0]]), np.append(np.zeros(len(train), int), val[1])
    forest = RandomForestClassifier(oob_score=True, random_state=seed).fit(x, y)
    val_scores = forest.oob_decision_function_[len(train) :, 1]
    test_scores = forest.predict_proba(test[0])[:, 1]
    yield "random forest", compute_tuned_metrics(val[1], val_scores, test[1], test_scores)


def fit_rivals(train, seed):
    """Yield each detector's name, and a function that gives anomalous rows high scores."""
    neighbours = NearestNeighbors(n_neighbors=5).fit(train)
    yield "5 nearest neighbours", lambda x: neighbours.kneighbors(x)[0][:, -1]
    # With more columns than rows, EllipticEnvelope is undefined and takes many minutes.
    reduction = PCA(100, random_state=seed) if train.shape[1] > 200 else None
    for name, detector in {
        "IsolationForest": IsolationForest(random_state=seed),
        "LOF": LocalOutlierFactor(novelty=True),
        "one-class SVM": OneClassSVM(),
        "EllipticEnvelope": make_pipeline(reduction, EllipticEnvelope(random_state=seed)),
    }.items():
        detector.fit(train)
        yield name, lambda x, detector=detector: -detector.score_samples(x)


def evaluate_rivals(train, val, test, seed):
    """BEST_RIVAL is selected as the search selects: by average precision on `val`."""
    standardize, candidates = StandardScaler().fit(train).transform, []
    for name, score_rows in fit_rivals(standardize(train), seed):
        val_scores, test_scores = score_rows(standardize(val[0])), score_rows(standardize(test[0]))
        metrics = compute_tuned_metrics(val[1], val_scores, test[1], test_scores)
        candidates.append((average_precision_score(val[1], val_scores), metrics))
        yield name, metrics
    yield BEST_RIVAL, max(candidates, key=lambda candidate: candidate[0])[1]


def run_trial(job):
    warnings.simplefilter("ignore")
    path, seed, is_contaminated = job
    splits = split_data_set(path, seed, is_contaminated)
    metrics = dict(evaluate_rivals(*splits, seed)) | dict(evaluate_anomcli(*splits))
    return metrics | dict(evaluate_random_forest(*splits, seed))


def main():
    paths = sorted((get_data_directory() / "adbench").glob("*.npz"))
    seeds = list(map(int, sys.argv[1:])) or [0, 1, 2]
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        trials = list(pool.map(run_trial, product(paths, seeds, (False, True))))
    # For each method: data sets × (F1, AP and AUC, clean and then contaminated).
    shape = len(paths), len(seeds), 6
    means = {
        name: np.reshape([trial[name] for trial in trials], shape).mean(axis=1)
        for name in trials[0]
    }
    titles = [metric + kind for kind in ("", ", contaminated") for metric in ("F1", "AP", "AUC")]
    print_header("method", *titles)
    for name, metrics in means.items():
        print_row(name, *(f"{value:.3f}" for value in metrics.mean(axis=0)))
    print_header("search − best of the five", *titles)
    gains = means[SEARCH] - means[BEST_RIVAL]
    for index in np.argsort(gains[:, 1]):
        print_row(paths[index].stem.partition("_")[2], *(f"{gain:+.3f}" for gain in gains[index]))
    print_row("mean", *(f"{gain:+.3f}" for gain in gains.mean(axis=0)))


if __name__ == "__main__":
    main()
