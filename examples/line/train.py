"""Fit a line to data/points.csv by gradient descent. It needs only Python, and shows how to report and checkpoint."""

import argparse
import csv
import json
import os
import signal
import sys
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--steps", type=int, default=200)
options = parser.parse_args()
with open("data/points.csv") as file:
    points = [(float(row["x"]), float(row["y"])) for row in csv.DictReader(file)]

checkpoint = Path(os.environ.get("WORKBENCH_CHECKPOINT_DIR", "."), "state.json")
is_resumed = os.environ.get("WORKBENCH_RESUMED") and checkpoint.exists()
first, slope, offset = json.loads(checkpoint.read_text()) if is_resumed else (0, 0.0, 0.0)
asked_to_save = []
signal.signal(signal.SIGUSR1, lambda *_: asked_to_save.append(True))

for step in range(first, options.steps):
    if asked_to_save:
        checkpoint.write_text(json.dumps([step, slope, offset]))
        sys.exit()
    errors = [(x, slope * x + offset - y) for x, y in points]
    slope -= options.lr * sum(x * error for x, error in errors) / len(points)
    offset -= options.lr * sum(error for _, error in errors) / len(points)
    if step % 100 == 99:
        loss = sum(error * error for _, error in errors) / len(points)
        with open(os.environ.get("WORKBENCH_METRICS", os.devnull), "a") as metrics:
            print(json.dumps({"step": step + 1, "loss": round(loss, 5)}), file=metrics)

Path("out").mkdir(exist_ok=True)
Path("out/model.json").write_text(json.dumps({"slope": slope, "offset": offset}) + "\n")
print(f"y = {slope:.2f} x + {offset:.2f}")
