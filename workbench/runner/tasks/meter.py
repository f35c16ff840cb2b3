"""Measures the CPU time and memory of a supervisor's descendants."""

from __future__ import annotations

import math
import os
import resource
import time

from .. import processes
from ..messages import TaskSample, Totals

_FIRST_S = 1.0
"""A task that ends sooner is never looked at: the kernel's own account of it is enough."""
_USUAL_S, _LONGEST_S = 5.0, 120.0
_CPU_PART = 0.002
"""On a host with many processes, look less often rather than take more than this much of a CPU."""


def _reaped_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Meter:
    def __init__(self) -> None:
        self._earlier_attempts_s = _reaped_cpu_s()
        self._cpu_s = 0.0
        self._peak_bytes = self._largest_process_bytes = self._mapped_bytes = 0
        self._began = self._looked_at = time.monotonic()
        self.next_at = self._began + _FIRST_S

    def note_reaped(self, usage: resource.struct_rusage) -> None:
        self._largest_process_bytes = max(self._largest_process_bytes, usage.ru_maxrss << 10)

    def sample(self, key: str) -> TaskSample:
        cost_from, now = time.process_time(), time.monotonic()
        tree = processes.of_the_task()
        own_bytes, mapped_bytes = processes.memory_of(tree)
        self._peak_bytes, self._mapped_bytes = max(self._peak_bytes, own_bytes), max(self._mapped_bytes, mapped_bytes)
        cpu_before_s = self._cpu_s
        totals = self.totals(sum(process.cpu_s for process in tree))
        cpus = (self._cpu_s - cpu_before_s) / (now - self._looked_at)
        pause_s = max(min(now - self._began, _USUAL_S), (time.process_time() - cost_from) / _CPU_PART)
        self._looked_at, self.next_at = now, now + min(pause_s, _LONGEST_S)
        return {
            "key": key,
            "supervisor": os.getpid(),
            "cpus": round(cpus, 2),
            "mem_mb": math.ceil(own_bytes / (1 << 20)),
            "totals": totals,
        }

    def totals(self, living_cpu_s: float = 0) -> Totals:
        # A process that nobody waits for takes its time with it, so the sum may fall.
        self._cpu_s = max(self._cpu_s, _reaped_cpu_s() - self._earlier_attempts_s + living_cpu_s)
        # The kernel's high-water mark has the peaks between samples, but also files, which `--mem` does not count.
        peak_bytes = max(self._peak_bytes, self._largest_process_bytes - self._mapped_bytes)
        return {"cpu_s": round(self._cpu_s, 2), "peak_mem_mb": math.ceil(peak_bytes / (1 << 20))}
