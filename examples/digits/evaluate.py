"""Score a model on the digits that it has never seen."""

import joblib
import numpy as np

test = np.load("data/test.npz")
print(f"Test accuracy: {joblib.load('model.joblib').score(test['images'], test['labels']):.3f}")
