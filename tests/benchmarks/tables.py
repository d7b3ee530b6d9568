"""Measure --rank, --categorical and --given, beside IsolationForest and ECOD where they apply.

Arguments select parts to run: intrusions, ranking, conditions, false_alarms.
"""

import sys
from functools import partial

import numpy as np
import polars as pl
from scipy.stats import rankdata, skew
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score

import anomcli
from tests.benchmarks.timing import get_data_directory, print_header, print_row

SEEDS, MAX_ROWS = range(3), 10_000


def score_ecod(x):
    """Li et al. (2022): the largest sum of the columns' left, right or skew-side tail surprises."""
    left, right = (-np.log(rankdata(side, "max", axis=0) / len(x)) for side in (x, -x))
    by_skew = np.where(
        np.nan_to_num(skew(x + 1e-9 * np.random.default_rng(0).random(x.shape))) < 0, left, right
    )
    return np.max([side.sum(axis=1) for side in (left, right, by_skew)], axis=0)


def score_isolation_forest(x):
    return -IsolationForest(random_state=0).fit(x).score_samples(x)


def score_anomcli(data, **options):
    return rankdata(anomcli.fit(data, counters="none", **options).score(data)["severity"])


RIVALS = {"IsolationForest": score_isolation_forest, "ECOD": score_ecod}


def measure_intrusions():
    """Fit and score all normal connections, with attacks sampled to 5%. Rivals get one-hot text."""
    frame = pl.read_csv(get_data_directory() / "exports/nsl-kdd.csv.gz", infer_schema_length=None)
    is_attack, results = pl.col("class") != "normal", {}
    normal, attacks = frame.filter(~is_attack), frame.filter(is_attack)
    for seed in SEEDS:
        rows = pl.concat([normal, attacks.sample(normal.height // 19, seed=seed)])
        rows = rows.sample(fraction=1, shuffle=True, seed=seed)
        labels, rows = rows["class"] != "normal", rows.drop("class")
        x = rows.to_dummies(pl.selectors.string()).to_numpy().astype(float)
        scores = {name: score_rows(x) for name, score_rows in RIVALS.items()}
        scores["`fit`"] = score_anomcli(rows)
        scores["`--rank`"] = score_anomcli(rows, rank=True)
        scores["`--rank --categorical auto`"] = score_anomcli(rows, rank=True, categorical="auto")
        for name, values in scores.items():
            results.setdefault(name, []).append(average_precision_score(labels, values))
    print_header("NSL-KDD", "average precision")
    for name, values in results.items():
        print_row(name, f"{np.mean(values):.3f}")


def measure_ranking():
    """Fit and score each ADBench set, with no labels."""
    options = {"": {}, "--robust": {"robust": True}, "--rank": {"rank": True}}
    options["--rank --covariance full"] = {"rank": True, "covariance": "full"}
    options["--robust --transform"] = {"robust": True, "transform": True}
    methods = RIVALS | {
        f"`fit {name}`": partial(score_anomcli, features="*", **kwargs)
        for name, kwargs in options.items()
    }
    results = {name: [] for name in methods}
    for path in sorted((get_data_directory() / "adbench").glob("*.npz")):
        with np.load(path) as arrays:
            rows = np.random.default_rng(0).permutation(len(arrays["y"]))[:MAX_ROWS]
            x, labels = arrays["X"][rows].astype(float), arrays["y"].ravel()[rows]
        for name, score_rows in methods.items():
            scores = score_rows(x)
            results[name].append(
                [f(labels, scores) for f in (average_precision_score, roc_auc_score)]
            )
    print_header("ADBench, no labels", "average precision", "ROC AUC")
    for name, values in results.items():
        print_row(name, *(f"{mean:.3f}" for mean in np.mean(values, axis=0)))


def generate_engine_rows(random, row_count, low=0, high=50, power=1):
    setting = random.uniform(low, high, row_count)
    temperature = 20 + 100 * (setting / 50) ** power + random.normal(size=row_count)
    pressure = 5 + 0.5 * setting + random.normal(size=row_count)
    return pl.DataFrame({"setting": setting, "temperature": temperature, "pressure": pressure})


def generate_sales_rows(random, row_count):
    weights = 1 / np.arange(1, 41) ** 2
    return pl.DataFrame(
        {
            "country": random.choice(
                [f"c{i}" for i in range(40)], row_count, p=weights / weights.sum()
            ),
            "amount": random.lognormal(3, 1, row_count),
            "refund": random.exponential(20, row_count) * (random.random(row_count) < 0.05),
            "seconds": random.normal(60, 10, row_count),
        }
    )


def measure_conditions():
    """Train on settings from 0 to 50, and score settings from 80 to 100."""
    print_header(
        "effect of the setting", "plain: healthy rows flagged", "`--given`", "8σ faults caught"
    )
    for name, power in {"linear": 1, "quadratic": 2, "power of 1.5": 1.5}.items():
        rates = []
        for random in map(np.random.default_rng, range(10)):
            train = generate_engine_rows(random, 2_000, power=power)
            healthy = generate_engine_rows(random, 2_000, 80, 100, power)
            faulty = healthy.with_columns(pl.col("temperature") + 8)
            plain, given = anomcli.fit(train), anomcli.fit(train, given="setting")
            pairs = (plain, healthy), (given, healthy), (given, faulty)
            rates.append([model.score(rows)["flagged"].mean() for model, rows in pairs])
        print_row(name, *(f"{rate:.2%}" for rate in np.median(rates, axis=0)))


def measure_false_alarms():
    print_header("3,000 training rows, 20 seeds", "median false alarms", "worst")
    for generate_rows, options in (
        (generate_sales_rows, {"rank": True}),
        (generate_sales_rows, {"categorical": "auto", "features": "seconds"}),
        (generate_sales_rows, {"rank": True, "categorical": "auto"}),
        (generate_engine_rows, {"given": "setting"}),
    ):
        rates = []
        for random in map(np.random.default_rng, range(20)):
            model = anomcli.fit(generate_rows(random, 3_000), **options)
            rates.append(model.score(generate_rows(random, 20_000))["flagged"].mean())
        print_row(", ".join(options), f"{np.median(rates):.3%}", f"{max(rates):.3%}")


PARTS = {
    "intrusions": measure_intrusions,
    "ranking": measure_ranking,
    "conditions": measure_conditions,
    "false_alarms": measure_false_alarms,
}

if __name__ == "__main__":
    for part_name in sys.argv[1:] or PARTS:
        PARTS[part_name]()
