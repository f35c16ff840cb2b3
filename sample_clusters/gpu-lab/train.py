"""Fit a line to noisy points by gradient descent. It needs only Python, so it runs on any host."""

import argparse
import json
import random
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

random.seed(options.seed)
points = [(x / 500, 3 * x / 500 + 1 + random.gauss(0, 0.1)) for x in range(-500, 500)]
slope = intercept = 0.0
for epoch in range(1, options.epochs + 1):
    errors = [(x, slope * x + intercept - y) for x, y in points]
    slope -= sum(x * error for x, error in errors) / len(points)
    intercept -= sum(error for _, error in errors) / len(points)
    print(f"epoch {epoch}: loss {sum(error**2 for _, error in errors) / len(points):.4f}")

Path("out").mkdir(exist_ok=True)
Path("out/model.json").write_text(json.dumps({"slope": slope, "intercept": intercept}))
