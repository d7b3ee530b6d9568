"""The script that a competent user would write with pandas and scikit-learn.

python with_pandas.py fit|score|all|tune DATA MODEL
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.covariance import EmpiricalCovariance

job, data, model_path = sys.argv[1], sys.argv[2], Path(sys.argv[3])
frame = pd.read_csv(data)

if job == "fit":
    columns = list(frame.select_dtypes("number"))
    x = frame[columns].to_numpy()
    estimate = EmpiricalCovariance().fit(x)
    constant = -(len(columns) * np.log(2 * np.pi) + np.linalg.slogdet(estimate.covariance_)[1]) / 2
    threshold = np.quantile(constant - estimate.mahalanobis(x) / 2, 0.001)
    model_path.write_bytes(pickle.dumps((columns, estimate, constant, threshold)))
    sys.exit()

columns, estimate, constant, threshold = pickle.loads(model_path.read_bytes())
frame["log_density"] = constant - estimate.mahalanobis(frame[columns].to_numpy()) / 2
if job == "tune":
    from sklearn.metrics import precision_recall_curve

    precision, recall, thresholds = precision_recall_curve(frame["label"], -frame["log_density"])
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-300)
    print(-thresholds[f1.argmax()], f1.max())
else:
    frame["flagged"] = frame["log_density"] < threshold
    (frame if job == "all" else frame[frame["flagged"]]).to_csv(sys.stdout)
