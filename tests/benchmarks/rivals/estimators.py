"""Fit one of scikit-learn's estimators: python estimators.py robust|mixture DATA.npy"""

import pickle
import sys
from pathlib import Path

import numpy as np
from sklearn.covariance import MinCovDet
from sklearn.mixture import GaussianMixture

job, data = sys.argv[1:]
estimator = MinCovDet(random_state=0) if job == "robust" else GaussianMixture(8, random_state=0)
Path("estimate.pickle").write_bytes(pickle.dumps(estimator.fit(np.load(data))))
