"""The in-memory script that a competent user would write with Polars and NumPy.

python with_polars.py fit|score|all DATA MODEL.npz
"""

import sys

import numpy as np
import polars as pl

job, data, model_path = sys.argv[1:]
frame = pl.read_csv(data)


def compute_log_density(x, mean, covariance):
    factor = np.linalg.cholesky(covariance)
    whitened = (x - mean) @ np.linalg.inv(factor).T
    constant = -len(mean) * np.log(2 * np.pi) / 2 - np.log(np.diag(factor)).sum()
    return constant - np.einsum("ij,ij->i", whitened, whitened) / 2


if job == "fit":
    numeric = frame.select(pl.selectors.numeric())
    x = numeric.to_numpy()
    mean, covariance = x.mean(axis=0), np.cov(x.T, bias=True)
    threshold = np.quantile(compute_log_density(x, mean, covariance), 0.001)
    np.savez(
        model_path, columns=numeric.columns, mean=mean, covariance=covariance, threshold=threshold
    )
else:
    model = np.load(model_path)
    x = frame.select(model["columns"].tolist()).to_numpy()
    scores = compute_log_density(x, model["mean"], model["covariance"])
    frame = frame.with_row_index().with_columns(
        log_density=scores, flagged=scores < model["threshold"]
    )
    (frame if job == "all" else frame.filter("flagged")).write_csv(sys.stdout.buffer)
