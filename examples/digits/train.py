"""Fit a ridge classifier to products of pixels: train.py DEGREE ALPHA."""

import json
import os
import sys

import joblib
import numpy as np
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

train, validation = np.load("data/train.npz"), np.load("data/validation.npz")
model = make_pipeline(PolynomialFeatures(int(sys.argv[1])), RidgeClassifier(alpha=float(sys.argv[2])))
model.fit(train["images"], train["labels"])
joblib.dump(model, "model.joblib")
with open(os.environ.get("WORKBENCH_METRICS", "/dev/stdout"), "a") as metrics:
    print(json.dumps({"accuracy": model.score(validation["images"], validation["labels"])}), file=metrics)
