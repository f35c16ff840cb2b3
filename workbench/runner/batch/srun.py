"""`srun` inside a batch job: which copies of a program to start, and with what rank."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress

from . import host_lists, job_commands, open_mpi, step_gpus, step_programs
from .slurm_words import Refusal
from .srun_options import Options, limit_s, number, of_job, parse, without_effect
from .step import Copy, Settings, run_step
from .step_claims import Share, Shares, claim

_FILES: tuple[str, ...] = ("input", "output", "error")
_USAGE = "usage: srun [-n TASKS] [-N NODES] [-w HOSTS] [-c CPUS] [-l] [-K] [-o FILE] [-e FILE] PROGRAM [ARGUMENT...]"
_BUSY = "Requested nodes are busy"


def srun(place: str, words: list[str]) -> int:
    """`place` is the job's folder."""
    try:
        job_commands.recall_job(place)
        options, command = parse(words)
        if "help" in options or "usage" in options:
            print(_USAGE)
        elif "version" in options:
            print("srun of Workbench, after slurm 22.05")
        elif options.get("mpi") == "list":
            print("MPI plugin types are...\n\tnone\n\tpmi2")
        else:
            return _run(place, step_gpus.with_inherited(options), command)
        return 0
    except (Refusal, OSError) as error:
        print(f"srun: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _run(place: str, options: Options, command: list[str]) -> int:
    if not command:
        raise Refusal(f"name a program to run\n{_USAGE}")
    own_id = os.environ.get("SLURM_JOB_ID")
    if options.get("jobid", own_id) != own_id:
        raise Refusal(f"--jobid={options['jobid']}: a step can start only in this job, which is {own_id}")
    if "nodefile" in options:
        with open(options["nodefile"], encoding="utf-8", errors="replace") as file:
            options["nodelist"] = ",".join(file.read().split())
    if ignored := without_effect(options):
        _note(options, f"{', '.join(ignored)} {'has' if len(ignored) == 1 else 'have'} no effect here")
    hosts, settings = _job_hosts(), _settings(options)
    tasks = sum(_layout(options, hosts).values())
    if "pty" in options and 0 not in _layout(options, hosts):
        raise Refusal("--pty reaches only the job's first host from here. Outside the job, srun --jobid reaches any")
    commands = step_programs.commands(options, command, tasks)
    if tasks > 1 and settings.has_pmi and open_mpi.is_linked(command[0]):
        raise Refusal(f"{command[0]}: {open_mpi.ADVICE}")
    step_id, counts, shares = _wait_for_room(place, options, hosts)
    copies = _copies(options, commands, hosts, step_id, counts, shares)
    if (prolog := step_programs.hook(options, "prolog")) and subprocess.call([prolog, *command]):
        _note(options, f"the prolog {prolog} failed")
    status = run_step(copies, settings)
    if epilog := step_programs.hook(options, "epilog"):
        subprocess.call([epilog, *command])
    return status


def _note(options: Options, text: str) -> None:
    if "quiet" not in options:
        print(f"srun: {text}", file=sys.stderr)


def _wait_for_room(place: str, options: Options, hosts: list[str]) -> tuple[int, dict[int, int], Shares]:
    """The step's id, its copies on each host and what it has there."""
    counts = _layout(options, hosts)
    shares = _take(options, counts, {}, is_alone=True) or {}

    def choose(used: Shares) -> Shares | None:
        nonlocal counts, shares
        if "overlap" in options:
            return {}
        counts = _layout(options, hosts, used)
        shares = _take(options, counts, used, is_alone=not used) or {}
        return shares or None

    patience_s = (
        number({"immediate": options["immediate"] or "0"}, "immediate", 0, 0) if "immediate" in options else None
    )
    job, began = os.environ.get("SLURM_JOB_ID"), time.monotonic()
    for early in (signal.SIGUSR1, signal.SIGUSR2):  # The job's early signal is for the steps that run.
        signal.signal(early, lambda *_: None)
    tries = 0
    while (step_id := claim(place, choose)) is None:
        if patience_s is not None and time.monotonic() - began >= patience_s:
            raise Refusal(f"Unable to create step for job {job}: {_BUSY}")
        if not tries:
            _note(options, f"Job {job} step creation temporarily disabled, retrying ({_BUSY})")
        tries += 1
        time.sleep(min(0.02 * tries, 0.5))
    if tries:
        _note(options, f"Step created for job {job}")
    return step_id, counts, shares


def _take(options: Options, counts: dict[int, int], used: Shares, *, is_alone: bool) -> Shares | None:
    """None while other steps are in the way. As in Slurm, a step takes all of a host's CPUs unless it is exact."""
    is_exact = any(name in options for name in ("exact", "exclusive", "cpus-per-task", "cpus-per-gpu"))
    shares = {}
    for place, (node, tasks) in enumerate(counts.items()):
        cpus, gpus = _held(node)
        wanted = step_gpus.wanted(options, tasks, place, len(counts))
        wanted = gpus if wanted is None else wanted
        needed = max(tasks * number(options, "cpus-per-task", 1), wanted * number(options, "cpus-per-gpu", 0))
        needed = min(needed, cpus) if "overcommit" in options else needed
        if is_alone and needed > cpus:
            raise Refusal(
                f"more processors requested than permitted: it needs {needed} on a host, and the job has {cpus}"
            )
        if is_alone and wanted > gpus:
            raise Refusal(f"Invalid generic resource (gres) specification: it needs {wanted} GPUs on a host, of {gpus}")
        needed = needed if is_exact and "whole" not in options else max(needed, cpus)
        others = used.get(node, Share(0, []))
        free = [gpu for gpu in range(gpus) if gpu not in others.gpus]
        if others.cpus + needed > cpus or wanted > len(free):
            return None
        shares[node] = Share(needed, free[:wanted])
    return shares


def _held(node: int) -> tuple[int, int]:
    """The job's CPUs and GPUs on a host."""
    runs = re.findall(r"([0-9]+)(?:\(x([0-9]+)\))?", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    cpus = [int(count) for count, times in runs for _ in range(int(times or 1))]
    gpus = re.findall("[0-9]+", os.environ.get("WORKBENCH_GPU_COUNTS", ""))
    return cpus[node] if node < len(cpus) else of_job("CPUS_ON_NODE", 1), int(gpus[node]) if node < len(gpus) else 0


def _copies(
    options: Options, commands: list[list[str]], hosts: list[str], step_id: int, counts: dict[int, int], shares: Shares
) -> list[Copy]:
    tasks, env = len(commands), _exported(options.get("export", "ALL"))
    listed = _listed_names(hosts)
    totals = ("STEP_NUM_TASKS",) if "preserve-env" in options else ("NTASKS", "NPROCS", "STEP_NUM_TASKS")
    env.update({f"SLURM_{name}": str(tasks) for name in totals}, SLURM_STEP_ID=str(step_id), SLURM_STEPID=str(step_id))
    env["SLURM_STEP_TASKS_PER_NODE"] = ",".join(map(str, counts.values()))
    env.update(SLURM_STEP_NUM_NODES=str(len(counts)), SLURM_STEP_NODELIST=",".join(listed[node] for node in counts))
    if "cpus-per-task" in options:
        env["SLURM_CPUS_PER_TASK"] = options["cpus-per-task"]
    if tasks == 1:  # Open MPI 4 gives up when it sees this, and one task is rightly a world of its own.
        del env["SLURM_STEP_ID"]
    seats = [(place, node, local) for place, (node, count) in enumerate(counts.items()) for local in range(count)]
    if options.get("distribution", "").startswith("cyclic"):
        seats.sort(key=lambda seat: seat[2])
    copies: list[Copy] = []
    for rank, (place, node, local) in enumerate(seats):
        ids = {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(local), "SLURM_NODEID": str(place)}
        own = {"t": str(rank), "n": str(place), "N": hosts[node], "s": str(step_id)}
        files = {name: _file_name(options[name], own) for name in _FILES if name in options}
        gpus = step_gpus.bound(options, shares[node].gpus, local)
        sees_all = len(gpus) == _held(node)[1]
        if not sees_all:
            ids["SLURM_GPUS_ON_NODE"] = str(len(shares[node].gpus))
        copies.append(Copy(rank, node, commands[rank], {**env, **ids}, files, None if sees_all else gpus))
    return copies


def _job_hosts() -> list[str]:
    return (os.environ.get("WORKBENCH_HOSTS") or os.environ.get("SLURMD_NODENAME", "")).split(",")


def _layout(options: Options, hosts: list[str], used: Shares | None = None) -> dict[int, int]:
    """How many copies go to each host, by its place in `hosts`. The hosts that other steps use least come first."""
    named, left_out = (_host_names(options.get(name, ""), hosts) for name in ("nodelist", "exclude"))
    for name in named:
        if name not in hosts:
            raise Refusal(f"{name} is not one of the job's hosts, which are {','.join(hosts)}")
    usable = [node for node in range(number(options, "relative", 0, 0), len(hosts)) if hosts[node] not in left_out]
    loads = {node: (len(share.gpus), share.cpus) for node, share in (used or {}).items() if "relative" not in options}
    usable.sort(key=lambda node: (hosts[node] not in named, loads.get(node, (0, 0))))
    nodes = len(set(named)) or len(usable)
    if "nodes" in options:
        least, _, most = options["nodes"].partition("-")
        bounds = [number({"nodes": text}, "nodes", 1) for text in (least, most or least)]
        nodes = max(bounds[0], min(bounds[1], len(usable)))
    if not 0 < nodes <= len(usable):
        raise Refusal(f"it asks for {nodes or 1} nodes, and the job has {len(usable)} for it")
    each = number(options, "ntasks-per-node", 0)
    inherited = of_job("NTASKS", nodes) if nodes == len(hosts) else of_job("NTASKS_PER_NODE", 1) * nodes
    tasks = number(options, "ntasks", each * nodes or inherited)
    chosen = sorted(usable[: min(nodes, tasks)])
    return {node: tasks // len(chosen) + (place < tasks % len(chosen)) for place, node in enumerate(chosen)}


def _listed_names(hosts: list[str]) -> list[str]:
    """As Slurm's variables spell them, which is how other ranks can dial them."""
    with suppress(ValueError):
        if len(listed := host_lists.expand(os.environ.get("SLURM_JOB_NODELIST", ""))) == len(hosts):
            return listed
    return hosts


def _host_names(text: str, hosts: list[str]) -> list[str]:
    by_listed = {name: hosts[node] for node, name in enumerate(_listed_names(hosts))}
    try:
        return [name if name in hosts else by_listed.get(name, name) for name in host_lists.expand(text)]
    except ValueError:
        raise Refusal(f"{text!r} is not a list of hosts, such as gpu[1-3],big") from None


def _exported(text: str) -> dict[str, str]:
    entries, env = text.split(","), dict(os.environ)
    if "ALL" not in map(str.upper, entries):
        needed = ("SLURM", "WORKBENCH_", "CUDA_", "MASTER_", "NODE_RANK")
        env = {name: value for name, value in env.items() if name.startswith(needed) or name in (*entries, "PATH")}
    env = {name: value for name, value in env.items() if name not in ("PMI_FD", "PMI_RANK", "PMI_SIZE")}
    env.update(entry.partition("=")[::2] for entry in entries if "=" in entry[1:])
    return env


def _file_name(pattern: str, own: dict[str, str]) -> str:
    names = {"j": "JOB_ID", "J": "JOB_ID", "A": "ARRAY_JOB_ID", "a": "ARRAY_TASK_ID", "x": "JOB_NAME", "u": "JOB_USER"}
    values = {letter: os.environ.get(f"SLURM_{name}", "") for letter, name in names.items()}
    values.update({**own, "%": "%"})
    filled = re.sub(r"%([0-9]?)(.)", lambda found: values.get(found[2], found[0]).zfill(int(found[1] or 0)), pattern)
    return os.devnull if pattern == "none" else filled


def _settings(options: Options) -> Settings:
    return Settings(
        folder=options.get("chdir"),
        label="label" in options,
        kill_on_bad_exit=options.get("kill-on-bad-exit", "0") != "0",
        wait_s=number(options, "wait", 0, 0) or None,
        time_s=limit_s(options.get("time", "0")),
        append=options.get("open-mode") == "append",
        has_pmi=options.get("mpi") != "none",
        has_terminal="pty" in options and os.isatty(0),
    )
