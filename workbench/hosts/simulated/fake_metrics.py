"""The learning curves that a simulated host makes up for the tasks of a sweep."""

import math
import random
from collections.abc import Mapping
from typing import Any

from workbench.runner.tasks.metrics import Digest

STEPS = 60


def parameters_of(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name.startswith("WORKBENCH_PARAM_")}


def made_up_metrics(parameters: Mapping[str, str], done: float) -> dict[str, Any]:
    """After the fraction `done` of the task. Each value has an effect of its own, so a sweep shows a pattern."""
    effects = [random.Random(f"{name}={value}").random() for name, value in parameters.items()]
    quality, noise, digest = sum(effects) / len(effects), random.Random(str(sorted(parameters.items()))), Digest()
    floor, rate = 0.1 + 0.6 * (1 - quality), 3 + 4 * effects[0]
    for step in range(1, int(STEPS * min(1, done)) + 1):
        loss = (floor + (2.3 - floor) * math.exp(-rate * step / STEPS)) * noise.uniform(0.96, 1.04)
        digest.add({"step": step, "loss": round(loss, 4), "accuracy": round(max(0.1, 1 - 0.38 * loss), 4)})
    return digest.summary()
