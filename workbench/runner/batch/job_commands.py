"""Slurm's commands inside a batch job. The controller runs them as the job's owner, and this carries their words."""

from __future__ import annotations

import base64
import json
import os
import shlex
import signal
import sys
import time

from .. import limits
from ..frames import Message
from . import host_lists, relay

RELAYED = ("sacct", "sacctmgr", "salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue")
_PATIENCE_S = {"sbatch": 600.0, "scancel": 600.0, "scontrol": 600.0}
"""For a controller that is away. A job's successor is worth a longer wait than its closing report."""
_USUAL_PATIENCE_S = 30.0
_LARGEST_FILE_BYTES = 4 << 20
_OF_THE_JOB = ("JOB_ID", "JOB_NAME", "JOB_USER", "JOB_NODELIST", "JOB_CPUS_PER_NODE", "CPUS_ON_NODE")


def install(place: str, way: str, env: dict[str, str], *, has_srun: bool) -> None:
    """Write the programs, and tell `env` of them. `way` is the runner's socket and the attempt's key."""
    os.makedirs(f"{place}/bin", exist_ok=True)
    runner = [sys.executable, "-IS", os.path.abspath(sys.argv[0])]
    programs = {name: [*runner, "slurm", way, name] for name in RELAYED}
    if has_srun:
        programs["srun"] = [*runner, "srun", place]
    for name, words in programs.items():
        with open(f"{place}/bin/{name}", "x", encoding="utf-8", errors="surrogateescape") as file:
            file.write(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
            os.fchmod(file.fileno(), 0o700)
    env.update(WORKBENCH_RELAY=way, WORKBENCH_SLURM_BIN=f"{place}/bin")
    kept = [*(f"SLURM_{name}" for name in _OF_THE_JOB), "SLURMD_NODENAME"]
    with open(f"{place}/job.json", "x") as file:
        json.dump({name: value for name, value in env.items() if name in kept or name.startswith("WORKBENCH_")}, file)


def recall_job(place: str) -> None:
    """Snakemake, for one, removes most of Slurm's variables before it calls `srun`."""
    with open(f"{place}/job.json") as file:
        for name, value in json.load(file).items():
            os.environ.setdefault(name, value)


def run(way: str, name: str, words: list[str]) -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    own_list = os.environ.get("SLURM_JOB_NODELIST", "")
    if name == "scontrol" and words[:1] == ["show"] and (shown := host_lists.scontrol_show(words[1:], own_list)):
        sys.stdout.write(shown.out)
        sys.stderr.write(shown.err)
        return shown.status
    if name == "scontrol":  # The job that it requeues is stopped before the answer is here.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    runner, key = way.split()
    call: Message = {"key": key, "command": name, "words": words, "token": os.urandom(12).hex(), "files": {}}
    try:
        call.update(env=dict(os.environ), folder=os.getcwd(), umask=limits.own_umask(), limits=limits.own_limits())
        while True:
            answer, out = _ask(runner, call)
            sys.stderr.write(answer.get("err", ""))
            sys.stdout.buffer.write(out)
            sys.stdout.flush()
            if "needs" in answer:
                call["files"][answer["needs"]] = _read(answer["needs"])
            elif "awaits" in answer:
                call["awaits"] = answer["awaits"]
            else:
                return int(answer["status"])
    except OSError as error:
        problem = f"Unable to open file {error.filename}: {error.strerror}" if error.filename else error
        print(f"{name}: error: {problem}", file=sys.stderr)
        return 1


def _ask(runner: str, call: Message) -> relay.Answer:
    patience_s = float("inf") if "awaits" in call else _PATIENCE_S.get(call["command"], _USUAL_PATIENCE_S)
    pause_s, began = 0.02, time.monotonic()
    while True:
        answer, blob = relay.ask(runner, call, 5 * relay.POLL_S)
        if "gone" in answer:
            raise OSError(f"Access/permission denied: {answer['gone']}")
        if "retry" not in answer:
            return answer, blob
        if time.monotonic() - began > patience_s:
            raise OSError(f"Unable to contact slurm controller ({answer['retry']})")
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 1.0)


def _read(path: str) -> str:
    """An empty path is standard input."""
    with open(path or 0, "rb", closefd=bool(path)) as file:
        data = b"" if file.isatty() else file.read(_LARGEST_FILE_BYTES + 1)
    if len(data) > _LARGEST_FILE_BYTES:
        raise OSError(f"{path or 'standard input'} is larger than {_LARGEST_FILE_BYTES >> 20} MiB")
    return base64.b64encode(data).decode()
