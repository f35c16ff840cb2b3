"""What each copy of a step runs, under `--multi-prog`, `--task-prolog` and `--task-epilog`."""

from __future__ import annotations

import os
import re
import shlex

from .slurm_words import Refusal
from .srun_options import Options

# The prolog's lines change the task's variables, or print. The task's status outlasts the epilog.
_AROUND = r"""
prolog=$1 epilog=$2; shift 2
if [ -n "$prolog" ]; then
    said=$("$prolog") || { echo "srun: error: the task prolog $prolog failed" >&2; exit 1; }
    while IFS= read -r line; do
        case $line in
            "export "*=*) export "${line#export }";;
            "unset "*) unset "${line#unset }";;
            "print "*) printf '%s\n' "${line#print }";;
        esac
    done <<END
$said
END
fi
[ -n "$epilog" ] || exec "$@"
trap : TERM INT HUP QUIT USR1 USR2
"$@"; status=$?; "$epilog"; exit $status
"""


def commands(options: Options, command: list[str], tasks: int) -> list[list[str]]:
    """By rank."""
    each = _configured(command, tasks) if "multi-prog" in options else [command] * tasks
    hooks = [hook(options, name) for name in ("task-prolog", "task-epilog")]
    return [["/bin/sh", "-c", _AROUND, "srun", *hooks, *words] for words in each] if any(hooks) else each


def hook(options: Options, name: str) -> str:
    path = options.get(name, "none")
    return "" if path == "none" else os.path.abspath(path) if os.path.isfile(path) else path


def _configured(command: list[str], tasks: int) -> list[list[str]]:
    found: dict[int, list[str]] = {}
    with open(command[0], encoding="utf-8", errors="surrogateescape") as file:
        lines = file.read().replace("\\\n", "").split("\n")
    for number, line in enumerate(lines, 1):
        try:
            listed, *words = shlex.split(line, comments=True) or [""]
        except ValueError as error:
            raise Refusal(f"{command[0]}, line {number}: {error}") from None
        if not listed:
            continue
        if not words or not re.fullmatch(r"\*|[0-9]{1,7}(-[0-9]{1,7})?(,[0-9]{1,7}(-[0-9]{1,7})?)*", listed):
            raise Refusal(f"{command[0]}, line {number}: write ranks, such as 0,2-3 or *, and then a program")
        spans = [range(int(first), int(last or first) + 1) for first, last in re.findall(r"(\d+)-?(\d*)", listed)]
        ranks = [rank for span in spans for rank in span] or [rank for rank in range(tasks) if rank not in found]
        for offset, rank in enumerate(ranks):
            filled = [word.replace("%t", str(rank)).replace("%o", str(offset)) for word in words]
            found.setdefault(rank, filled + command[1:])
    for rank in range(tasks):
        if rank not in found:
            raise Refusal(f"{command[0]} has no program for task {rank}")
    return [found[rank] for rank in range(tasks)]
