"""Estimate pi from random points, with the task's index as the seed."""

import os
import random
import sys
from pathlib import Path

points = int(sys.argv[1])
random.seed(int(os.environ.get("WORKBENCH_TASK_INDEX", "0")))
inside = sum(random.random() ** 2 + random.random() ** 2 <= 1 for _ in range(points))
estimate = 4 * inside / points
print(f"pi is about {estimate}")
Path("pi.txt").write_text(f"{estimate}\n")
