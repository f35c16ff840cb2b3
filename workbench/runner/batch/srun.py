"""`srun` inside a batch job: which copies of a program to start, and with what rank."""

from __future__ import annotations

import getopt
import os
import re
import sys

from .step import Copy, Settings, run_step

_SHORT = "A:c:C:D:e:G:i:J:K:lm:N:n:Oo:p:Qq:r:st:uvW:w:x:Eh"
_NAMES = {
    "-c": "cpus-per-task",
    "-D": "chdir",
    "-e": "error",
    "-h": "help",
    "-i": "input",
    "-K": "kill-on-bad-exit",
    "-l": "label",
    "-N": "nodes",
    "-n": "ntasks",
    "-O": "overcommit",
    "-o": "output",
    "-r": "relative",
    "-t": "time",
    "-W": "wait",
    "-w": "nodelist",
    "-x": "exclude",
}
_HONOURED = (
    "chdir= cpus-per-task= error= exclude= export= help input= kill-on-bad-exit= label nodelist= nodes= ntasks= "
    "ntasks-per-node= tasks-per-node= open-mode= output= overcommit relative= time= wait="
)
_WITHOUT_EFFECT = (
    "account= accel-bind= constraint= cpu-bind= cpu_bind= cpu-freq= cpus-per-gpu= distribution= exact "
    "exclusive= gpu-bind= gpus= gpus-per-node= gpus-per-task= gres= gres-flags= hint= job-name= mem= mem-bind= "
    "mem-per-cpu= mem-per-gpu= mpi= ntasks-per-core= ntasks-per-socket= overlap oversubscribe partition= preserve-env "
    "propagate= pty qos= quiet threads-per-core= unbuffered verbose whole"
)
_FILES: tuple[str, ...] = ("input", "output", "error")
_VALUE_OPTIONAL = ("kill-on-bad-exit", "exclusive", "propagate")
_USAGE = "usage: srun [-n TASKS] [-N NODES] [-w HOSTS] [-c CPUS] [-l] [-K] [-o FILE] [-e FILE] PROGRAM [ARGUMENT...]"


class Refusal(Exception):
    pass


def srun(words: list[str]) -> int:
    try:
        options, command = _parse(words)
        if "help" in options:
            print(_USAGE)
            return 0
        if not command:
            raise Refusal(f"name a program to run\n{_USAGE}")
        return run_step(command, _copies(options), _settings(options))
    except (Refusal, getopt.GetoptError, OSError) as error:
        print(f"srun: error: {error}", file=sys.stderr)
        return 1


def _parse(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """One option at a time, because getopt knows no optional values and the program's own words must stay."""
    options, known = {}, f"{_HONOURED} {_WITHOUT_EFFECT}".split()
    while words and words[0].startswith("-") and words[0] != "--":
        word = words[0]
        if word == "-K" or (len(word) > 5 and any(f"--{each}".startswith(word) for each in _VALUE_OPTIONAL)):
            word += "1" if word == "-K" else "=1"
        try:
            found, _ = getopt.getopt([word], _SHORT, known)
            words = words[1:]
        except getopt.GetoptError:
            found, _ = getopt.getopt([word, *words[1:2]], _SHORT, known)
            words = words[2:]
        options.update({_NAMES.get(flag, flag.lstrip("-")): value for flag, value in found})
    return options, words[1:] if words[:1] == ["--"] else words


def _number(options: dict[str, str], name: str, default: int, lowest: int = 1) -> int:
    text = options.get(name, str(default))
    text = text.partition("-")[0] if name == "nodes" else text
    if name in options and not (re.fullmatch("[0-9]{1,9}", text) and int(text) >= lowest):
        raise Refusal(f"--{name} takes a whole number of {lowest} or more, not {options[name]!r}")
    return int(text)


def _of_job(name: str, default: int) -> int:
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else default


def _copies(options: dict[str, str]) -> list[Copy]:
    hosts = _job_hosts()
    counts = _layout(options, hosts)
    tasks, cpus, held = sum(counts.values()), _number(options, "cpus-per-task", 1), _of_job("CPUS_ON_NODE", 1)
    needed = max(counts.values()) * cpus
    if needed > held and "overcommit" not in options:
        raise Refusal(f"more processors requested than permitted: it needs {needed} on a host, and the job has {held}")
    env = _exported(options.get("export", "ALL"))
    env.update({f"SLURM_{name}": str(tasks) for name in ("NTASKS", "NPROCS", "STEP_NUM_TASKS")})
    env["SLURM_STEP_TASKS_PER_NODE"] = ",".join(map(str, counts.values()))
    env.update(SLURM_STEP_NUM_NODES=str(len(counts)), SLURM_STEP_NODELIST=",".join(hosts[node] for node in counts))
    if "cpus-per-task" in options:
        env["SLURM_CPUS_PER_TASK"] = str(cpus)
    copies: list[Copy] = []
    for place, (node, count) in enumerate(counts.items()):
        for local in range(count):
            rank = len(copies)
            ids = {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(local), "SLURM_NODEID": str(place)}
            own = {"t": str(rank), "n": str(place), "N": hosts[node]}
            files = {name: _file_name(options[name], own) for name in _FILES if name in options}
            copies.append(Copy(rank, node, {**env, **ids}, files))
    return copies


def _job_hosts() -> list[str]:
    return (os.environ.get("WORKBENCH_HOSTS") or os.environ.get("SLURMD_NODENAME", "")).split(",")


def _layout(options: dict[str, str], hosts: list[str]) -> dict[int, int]:
    """How many copies go to each host, by its place in `hosts`. Ranks fill the hosts in blocks."""
    named, left_out = (_host_names(options.get(name, "")) for name in ("nodelist", "exclude"))
    for name in named:
        if name not in hosts:
            raise Refusal(f"{name} is not one of the job's hosts, which are {','.join(hosts)}")
    usable = [node for node in range(_number(options, "relative", 0, 0), len(hosts)) if hosts[node] not in left_out]
    usable.sort(key=lambda node: hosts[node] not in named)
    nodes = _number(options, "nodes", len(named) or len(usable))
    if not 0 < nodes <= len(usable):
        raise Refusal(f"it asks for {nodes or 1} nodes, and the job has {len(usable)} for it")
    each = _number(options, "ntasks-per-node", _number(options, "tasks-per-node", 0))
    inherited = _of_job("NTASKS", nodes) if nodes == len(hosts) else _of_job("NTASKS_PER_NODE", 1) * nodes
    tasks = _number(options, "ntasks", each * nodes or inherited)
    chosen = sorted(usable[: min(nodes, tasks)])
    return {node: tasks // len(chosen) + (place < tasks % len(chosen)) for place, node in enumerate(chosen)}


def _host_names(text: str) -> list[str]:
    """Such as `gpu[01-03,7],big`."""
    names = []
    for head, spans, tail in re.findall(r"([^,\[]+)(?:\[([0-9,-]+)\]([^,]*))?", text):
        if not spans:
            names.append(head)
        for first, last in re.findall("([0-9]{1,6})(?:-([0-9]{1,6}))?", spans):
            numbers = range(int(first), int(last or first) + 1)
            names += [f"{head}{number:0{len(first)}}{tail}" for number in numbers]
    return names


def _exported(text: str) -> dict[str, str]:
    entries, env = text.split(","), dict(os.environ)
    if "ALL" not in map(str.upper, entries):
        needed = ("SLURM", "WORKBENCH_", "CUDA_", "MASTER_", "NODE_RANK")
        env = {name: value for name, value in env.items() if name.startswith(needed) or name in (*entries, "PATH")}
    env.update(entry.partition("=")[::2] for entry in entries if "=" in entry[1:])
    return env


def _file_name(pattern: str, own: dict[str, str]) -> str:
    names = {"j": "JOB_ID", "J": "JOB_ID", "A": "ARRAY_JOB_ID", "a": "ARRAY_TASK_ID", "x": "JOB_NAME", "u": "JOB_USER"}
    values = {letter: os.environ.get(f"SLURM_{name}", "") for letter, name in names.items()}
    values.update({**own, "%": "%"})
    filled = re.sub(r"%([0-9]?)(.)", lambda found: values.get(found[2], found[0]).zfill(int(found[1] or 0)), pattern)
    return os.devnull if pattern == "none" else filled


def _settings(options: dict[str, str]) -> Settings:
    return Settings(
        folder=options.get("chdir"),
        label="label" in options,
        kill_on_bad_exit=options.get("kill-on-bad-exit", "0") != "0",
        wait_s=_number(options, "wait", 0, 0) or None,
        time_s=_limit_s(options.get("time", "0")),
        append=options.get("open-mode") == "append",
    )


def _limit_s(text: str) -> int | None:
    if text.lower() in ("-1", "unlimited", "infinite"):
        return None
    found = re.fullmatch(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})", text)
    if found is None:
        raise Refusal(f"--time takes minutes, M:S, H:M:S or D-H:M:S, not {text!r}")
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = int(found[1] or 0) * 86400 + sum(parts[place] * units[place] for place in range(len(parts)))
    return -(-seconds // 60) * 60 or None
