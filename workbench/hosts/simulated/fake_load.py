"""What a simulated host makes up: its size, its load, and how long its tasks take."""

import math
import random
import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from workbench.hosts.simulated.fake_metrics import parameters_of
from workbench.model.cluster import HostConfig
from workbench.runner.messages import Facts, GpuDevice, GpuProcess, GpuSurvey, Launch, Sample, TaskSample, Totals

DEFAULT_CPUS = 16
DEFAULT_MEM_MB = 64 * 1024
DEFAULT_GPU_MEM_MB = 24 * 1024
USUAL_S = (20, 60)
GPU_LOAD_VARIABLE = "SIMULATED_GPU_LOAD"
"""In a job's environment: the per cent by which it loads its GPUs."""
_CPU_PART, _PEAK_MEM_PART = 0.865, 0.7

_SLEEP = re.compile(r"(?:\S*/)?sleep\s+(\d+\.?\d*|\.\d+|inf|infinity)([smhd]?)")
_UNIT_S = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass(slots=True)
class FakeLoad:
    """One attempt. Instants are on the event loop's clock."""

    length_s: float
    exit_code: int
    limit_s: float | None
    cpus: float
    mem_mb: int
    gpus: list[str]
    started_at: float
    used_s: float
    """Before `running_since`, which is None while it is suspended."""
    running_since: float | None
    gpu_load: int | None = None
    parameters: Mapping[str, str] | None = None

    @classmethod
    def of(cls, launch: Launch, started_at: float, used_s: float, running_since: float | None) -> "FakeLoad":
        length_s, exit_code = _script(launch)
        cpus = launch.get("cpus", 1)
        mem_mb = launch.get("mem_mb") or int(512 * cpus)
        gpus = list(filter(None, launch["env"].get("CUDA_VISIBLE_DEVICES", "").split(",")))
        stated = launch["env"].get(GPU_LOAD_VARIABLE, "")
        load = min(100, int(stated)) if re.fullmatch(r"[0-9]{1,3}", stated) else None
        limit_s = launch.get("time_s")
        swept = parameters_of(launch["env"])
        return cls(length_s, exit_code, limit_s, cpus, mem_mb, gpus, started_at, used_s, running_since, load, swept)

    def ran_s(self, now: float) -> float:
        return self.used_s + (0 if self.running_since is None else now - self.running_since)

    def totals(self, now: float) -> Totals:
        ran_s = self.ran_s(now)
        return {"cpu_s": round(_CPU_PART * self.cpus * ran_s, 2), "peak_mem_mb": int(_PEAK_MEM_PART * self.mem_mb)}

    def sample(self, key: str, now: float) -> TaskSample:
        cpus = 0 if self.running_since is None else round(self.cpus * (_CPU_PART + random.uniform(-0.1, 0.1)), 2)
        mem_mb = int(self.mem_mb * (_PEAK_MEM_PART - random.uniform(0, 0.1)))
        return {"key": key, "supervisor": id(self) % 2**22, "cpus": cpus, "mem_mb": mem_mb, "totals": self.totals(now)}

    def load(self) -> int:
        if self.running_since is None:
            return 0
        return random.randint(80, 100) if self.gpu_load is None else self.gpu_load

    def set_running(self, running: bool, now: float) -> None:
        if self.running_since is not None:
            self.used_s += now - self.running_since
        self.running_since = now if running else None

    def ending(self) -> tuple[float, str, int]:
        """When it ends if it is left alone, why, and with what exit code."""
        zero = math.inf if self.running_since is None else self.running_since - self.used_s
        if self.limit_s is not None and self.limit_s < self.length_s:
            return zero + self.limit_s, "time_limit", 143
        return zero + self.length_s, "exited", self.exit_code


def _script(launch: Launch) -> tuple[float, int]:
    """How long it runs, and its exit code. The same launch always gives the same answer."""
    line, limit_s = _command_line(launch["command"]), launch.get("time_s") or math.inf
    if launch.get("hold"):
        return math.inf, 0
    if line.rpartition("bin/")[2] in ("true", "false"):
        return 0, int(line.endswith("false"))
    if sleep := _SLEEP.fullmatch(line):
        length_s = float(sleep[1]) * _UNIT_S[sleep[2]]
        # After a checkpoint its limit is what was left, so its earlier work must count too.
        return min(length_s, 0.9 * limit_s) if "WORKBENCH_RESUMED" in launch["env"] else length_s, 0
    if "checks" in launch:
        return math.inf, 0
    seed = launch["key"].partition(".")[0] if "WORKBENCH_RANK" in launch["env"] else launch["key"]
    shortest_s, longest_s = USUAL_S
    length_s = shortest_s + (longest_s - shortest_s) * zlib.crc32(seed.encode()) / 2**32
    return length_s * min(1, 0.8 * limit_s / longest_s), 0


def _command_line(command: Sequence[str] | str) -> str:
    if isinstance(command, str):
        return command.strip()
    is_wrapped = len(command) == 3 and command[0].endswith("sh") and command[1] == "-c"
    return command[2].strip() if is_wrapped else " ".join(command)


def facts_of(config: HostConfig, pid: int) -> Facts:
    return {
        "cpus": math.ceil(config.cpus_milli / 1000) if config.cpus_milli else DEFAULT_CPUS,
        "mem_mb": config.mem_mb or DEFAULT_MEM_MB,
        "attributes": {"hostname": config.name, "simulated": "true"},
        "pid": pid,
        "warnings": [],
        "network": "simulated",
        "ssh_address": None,
        "gpus": gpu_survey(config, ()),
    }


def sample_of(facts: Facts, attempts: Mapping[str, FakeLoad], now: float) -> Sample:
    tasks = [attempt.sample(key, now) for key, attempt in attempts.items()]
    used_cpus = min(facts["cpus"], 0.02 + sum(task["cpus"] for task in tasks))
    mem_mb = min(facts["mem_mb"], facts["mem_mb"] // 50 + sum(task["mem_mb"] for task in tasks))
    return {"used_cpus": round(used_cpus, 2), "used_mem_mb": mem_mb, "tasks": tasks}


def gpu_survey(config: HostConfig, attempts: Collection[FakeLoad]) -> GpuSurvey:
    return {"devices": [_gpu(config, index, attempts) for index in range(config.gpus or 0)], "problem": None}


def _gpu(config: HostConfig, index: int, attempts: Collection[FakeLoad]) -> GpuDevice:
    name, mem_mb = f"GPU-{config.name}-{index}", config.gpu_mem_mb or DEFAULT_GPU_MEM_MB
    users = [attempt for attempt in attempts if name in attempt.gpus or str(index) in attempt.gpus]
    used_mb = int(mem_mb * random.uniform(0.65, 0.75)) if users else 0
    process: GpuProcess = {"pid": None, "user": None, "command": "simulated", "mem_mb": None, "ours": True}
    return {
        "id": name,
        "index": index,
        "model": config.attributes.get("gpu_model", "Simulated GPU"),
        "mem_mb": mem_mb,
        "used_mem_mb": used_mb,
        "utilisation": max((user.load() for user in users), default=0),
        "mig": False,
        "processes": [{**process, "mem_mb": used_mb // len(users), "supervisor": id(user) % 2**22} for user in users],
    }
