"""`srun`'s options, from its command line and from the variables that stand for them."""

from __future__ import annotations

import os
import re
from typing import Dict

from .slurm_words import Refusal, limit_minutes, pop_options, takes_of

Options = Dict[str, str]

_HONOURED = (
    "chdir= cpus-per-gpu= cpus-per-task= distribution= epilog= error= exact exclude= exclusive? export= gpu-bind= "
    "gpus= gpus-per-node= gpus-per-socket= gpus-per-task= gres= help immediate? input= jobid= kill-on-bad-exit? label "
    "mpi= multi-prog nodefile= nodelist= nodes= ntasks= ntasks-per-gpu= ntasks-per-node= open-mode= output= "
    "overcommit overlap preserve-env prolog= quiet relative= task-epilog= task-prolog= time= tres-per-task= usage "
    "pty version wait= whole"
)
_ALREADY_SO = "disable-status external-launcher job-name= quit-on-interrupt unbuffered verbose"
_WITHOUT_EFFECT = (
    "accel-bind= account= acctg-freq= bb= bbf= bcast? bcast-exclude= begin= cluster-constraint= clusters= comment= "
    "compress? constraint= contiguous core-spec= cores-per-socket= cpu-bind= cpu-freq= deadline= delay-boot= "
    "dependency= extra= extra-node-info= gpu-freq= gres-flags= hint= hold licenses= mail-type= mail-user= mcs-label= "
    "mem= mem-bind= mem-per-cpu= mem-per-gpu= mincpus= msg-timeout= network= nice? no-kill? ntasks-per-core= "
    "ntasks-per-socket= oom-kill-step? oversubscribe partition= power= prefer= priority= profile= propagate? qos= "
    "reboot reservation= resv-ports? segment= send-libs? signal= slurmd-debug= sockets-per-node= spread-job switches= "
    "thread-spec= threads= threads-per-core= time-min= tmp= tres-bind= use-min-nodes wait-for-children wckey= x11?"
)
_REFUSED = "container= container-id= gid= het-group= no-allocate test-only uid="
"""To pass over one of these would run something else than was meant."""
_TAKES = takes_of(f"{_HONOURED} {_ALREADY_SO} {_WITHOUT_EFFECT} {_REFUSED}")
_LETTERS = (
    "A:account B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir d:dependency E:preserve-env e:error "
    "F:nodefile G:gpus H:hold h:help I:immediate i:input J:job-name K:kill-on-bad-exit k:no-kill L:licenses l:label "
    "M:clusters m:distribution N:nodes n:ntasks O:overcommit o:output p:partition Q:quiet q:qos r:relative S:core-spec "
    "s:oversubscribe T:threads t:time u:unbuffered V:version v:verbose W:wait w:nodelist X:disable-status x:exclude "
    "Z:no-allocate"
)
_SHORT = {pair[0]: pair[2:] for pair in _LETTERS.split()}
_OLD_NAMES = {"tasks-per-node": "ntasks-per-node", "cpu_bind": "cpu-bind", "mem_bind": "mem-bind"}
_VARIABLES = {
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_DISTRIBUTION": "distribution",
    "SLURM_EXACT": "exact",
    "SLURM_GPU_BIND": "gpu-bind",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_MPI_TYPE": "mpi",
    "SLURM_OVERLAP": "overlap",
}


def parse(words: list[str]) -> tuple[Options, list[str]]:
    """The options by their long names, and the command."""
    options = {name: os.environ[each] for each, name in _VARIABLES.items() if os.environ.get(each, "0") != "0"}
    rest = list(words)
    for name, value in pop_options(rest, _TAKES, _full_name):
        if name in takes_of(_REFUSED):
            raise Refusal(f"--{name} cannot be honoured here. Leave it out")
        options[name] = value or ""
    return _with_tres(options), rest


def _full_name(word: str) -> str:
    if not word.startswith("--"):
        if word[1] not in _SHORT:
            raise Refusal(f"option {word} not recognized")
        return _SHORT[word[1]]
    written = word[2:]
    if written in _TAKES or written in _OLD_NAMES:
        return _OLD_NAMES.get(written, written)
    matches = sorted(name for name in _TAKES if name.startswith(written))
    if len(matches) > 1:
        raise Refusal(f"--{written} could mean --{' or --'.join(matches[:6])}. Write it in full")
    if not matches:
        raise Refusal(f"option --{written} not recognized")
    return matches[0]


def _with_tres(options: Options) -> Options:
    for entry in filter(None, options.get("tres-per-task", "").split(",")):
        found = re.fullmatch(r"(cpu|gres[:/]gpu)(?::[^:=]+)??[:=]([0-9]+)", entry)
        if found is None:
            raise Refusal(f"--tres-per-task takes cpu=N and gres/gpu=N, not {entry!r}")
        options["cpus-per-task" if found[1] == "cpu" else "gpus-per-task"] = found[2]
    return options


def without_effect(options: Options) -> list[str]:
    names = [name for name in takes_of(_WITHOUT_EFFECT) if options.get(name, "none") not in ("none", "no")]
    if options.get("distribution", "").partition(":")[0].partition(",")[0] not in ("", "*", "block", "cyclic"):
        names.append("distribution")
    return [f"--{name}" for name in names]


def number(options: Options, name: str, default: int, lowest: int = 1) -> int:
    text = options.get(name, str(default))
    if name in options and not (re.fullmatch("[0-9]{1,9}", text) and int(text) >= lowest):
        raise Refusal(f"--{name} takes a whole number of {lowest} or more, not {options[name]!r}")
    return int(text)


def of_job(name: str, default: int) -> int:
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else default


def limit_s(text: str) -> int | None:
    if (minutes := limit_minutes(text)) is None:
        raise Refusal(f"--time takes minutes, M:S, H:M:S or D-H:M:S, not {text!r}")
    return 60 * minutes or None
