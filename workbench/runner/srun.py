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
}
_HONOURED = (
    "chdir= cpus-per-task= error= export= help input= kill-on-bad-exit= label nodelist= nodes= ntasks= "
    "ntasks-per-node= tasks-per-node= open-mode= output= overcommit relative= time= wait="
)
_WITHOUT_EFFECT = (
    "account= accel-bind= constraint= cpu-bind= cpu_bind= cpu-freq= cpus-per-gpu= distribution= exact exclude= "
    "exclusive= gpu-bind= gpus= gpus-per-node= gpus-per-task= gres= gres-flags= hint= job-name= mem= mem-bind= "
    "mem-per-cpu= mem-per-gpu= mpi= ntasks-per-core= ntasks-per-socket= overlap oversubscribe partition= preserve-env "
    "propagate= pty qos= quiet threads-per-core= unbuffered verbose whole"
)
_VALUE_OPTIONAL = ("kill-on-bad-exit", "exclusive", "propagate")
_USAGE = "usage: srun [-n TASKS] [-N 1] [-c CPUS] [-l] [-K] [-W SECONDS] [-o FILE] [-e FILE] PROGRAM [ARGUMENT...]"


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
    job_nodes, here = _of_job("JOB_NUM_NODES", 1), os.environ.get("SLURMD_NODENAME")
    is_here = options.get("nodelist") == here
    nodes = _number(options, "nodes", 1 if is_here else job_nodes)
    each = _number(options, "ntasks-per-node", _number(options, "tasks-per-node", 0))
    inherited = _of_job("NTASKS", nodes) if nodes == job_nodes else _of_job("NTASKS_PER_NODE", 1) * nodes
    tasks = _number(options, "ntasks", each * nodes or inherited)
    if nodes > job_nodes:
        raise Refusal(f"it asks for {nodes} nodes, and the job has {job_nodes}")
    if min(nodes, tasks) > 1 or ("nodelist" in options and not is_here) or _number(options, "relative", 0, 0):
        raise Refusal(f"srun can only start copies on this host, {here}. Give it -N 1")
    cpus, held = _number(options, "cpus-per-task", 1), _of_job("CPUS_ON_NODE", 1)
    if tasks * cpus > held and "overcommit" not in options:
        raise Refusal(f"more processors requested than permitted: it needs {tasks * cpus}, and the job has {held} here")
    env = _exported(options.get("export", "ALL"))
    env.update({f"SLURM_{name}": str(tasks) for name in ("NTASKS", "NPROCS", "STEP_NUM_TASKS", "STEP_TASKS_PER_NODE")})
    env.update(SLURM_STEP_NUM_NODES="1", SLURM_STEP_NODELIST=here or "")
    if "cpus-per-task" in options:
        env["SLURM_CPUS_PER_TASK"] = str(cpus)
    return [
        Copy(
            rank,
            {**env, "SLURM_PROCID": str(rank), "SLURM_LOCALID": str(rank), "SLURM_NODEID": "0"},
            {name: _file_name(options[name], rank) for name in ("input", "output", "error") if name in options},
        )
        for rank in range(tasks)
    ]


def _exported(text: str) -> dict[str, str]:
    entries, env = text.split(","), dict(os.environ)
    if "ALL" not in map(str.upper, entries):
        needed = ("SLURM", "WORKBENCH_", "CUDA_VISIBLE_DEVICES")
        env = {name: value for name, value in env.items() if name.startswith(needed) or name in (*entries, "PATH")}
    env.update(entry.partition("=")[::2] for entry in entries if "=" in entry[1:])
    return env


def _file_name(pattern: str, rank: int) -> str:
    names = {"j": "JOB_ID", "J": "JOB_ID", "A": "ARRAY_JOB_ID", "a": "ARRAY_TASK_ID", "x": "JOB_NAME", "u": "JOB_USER"}
    values = {letter: os.environ.get(f"SLURM_{name}", "") for letter, name in names.items()}
    values.update({"t": str(rank), "n": "0", "N": os.environ.get("SLURMD_NODENAME", ""), "%": "%"})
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
