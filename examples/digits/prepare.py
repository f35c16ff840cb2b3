"""Split scikit-learn's handwritten digits into sets for training, validation and testing."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

images, labels = load_digits(return_X_y=True)
shuffled = np.random.RandomState(0).permutation(len(labels))
Path("data").mkdir(exist_ok=True)
for name, rows in zip(("train", "validation", "test"), np.split(shuffled, [1000, 1400]), strict=True):
    np.savez(f"data/{name}.npz", images=images[rows] / 16, labels=labels[rows])
