"""`srun` and `salloc` outside a job. Each makes a batch script that runs on the caller's terminal or pipes."""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from workbench.formats.slurm.sbatch_options import TAKES, Option, read_options
from workbench.model.errors import InputError, Refused
from workbench.runner.batch import srun_options
from workbench.runner.batch.slurm_words import Refusal
from workbench.slurm_commands import rows
from workbench.slurm_commands.invocation import VERSION, Failure, Invocation

_OF_THE_STEP = ("output", "error", "input", "open-mode", "wait", "chdir", "help", "usage", "version")
"""sbatch has these too, with another meaning."""
_OF_BOTH = ("cpus-per-task", "ntasks-per-node", "distribution", "gpu-bind", "overcommit", "quiet")
_NOT_SALLOCS = ("array", "output", "error", "input", "open-mode", "wrap", "wait", "parsable", "requeue", "json")
_FROM_VARIABLES = ("ACCOUNT", "CONSTRAINT", "PARTITION", "QOS", "RESERVATION", "TIMELIMIT")
_GRANTED = 'echo "salloc: Granted job allocation $SLURM_JOB_ID" >&2\n'


class Allocation(NamedTuple):
    options: list[Option]
    script: str
    command: list[str]
    """The script's arguments."""
    variables: dict[str, str]
    """What stands for the `SBATCH_*` ones."""
    is_immediate: bool
    has_terminal: bool = True


class Guest(NamedTuple):
    """A step in a job that runs."""

    target: str
    command: list[str]


def read_srun(run: Invocation, words: Sequence[str]) -> Allocation | Guest:
    try:
        options, command = srun_options.parse(list(words))
    except Refusal as refusal:
        raise run.error(str(refusal), 255) from None
    answer_at_once(run, set(options))
    if not command:
        raise Failure("srun: fatal: No command given to execute.")
    if "jobid" in options:
        return _guest(run, options, command)
    is_immediate = options.pop("immediate", None) is not None
    of_job = {name: value for name, value in options.items() if name in TAKES and name not in _OF_THE_STEP}
    of_job = {"job-name": os.path.basename(command[0]) or "srun"} | of_job
    step = {name: value for name, value in options.items() if name not in of_job or name in _OF_BOTH}
    script = f'#!/bin/sh\nexec srun {shlex.join(_words(step))} -- "$@"\n'
    given = [Option(name, value or None, "") for name, value in of_job.items()]
    return Allocation(given, script, command, _variables(run.env, "SLURM_"), is_immediate)


def read_salloc(run: Invocation, words: Sequence[str]) -> Allocation:
    options, command = read_options(words, is_salloc=True)
    names = {option.name for option in options}
    answer_at_once(run, names)
    if unknown := names.intersection(_NOT_SALLOCS):
        raise InputError(f"unrecognized option '--{min(unknown)}'")
    given = [Option("job-name", os.path.basename(command[0]) if command else "interactive", "")]
    given += [option for option in options if option.name in TAKES]
    variables, is_immediate = _variables(run.env, "SALLOC_"), "immediate" in names
    if "no-shell" in names:
        script = "#!/bin/sh\n#SBATCH --output=none --no-requeue\nwhile :; do sleep 86400; done\n"
        return Allocation(given, script, [], variables, is_immediate, has_terminal=False)
    start = 'exec "$@"' if command else 'exec "${SHELL:-/bin/sh}"'
    return Allocation(
        given, f"#!/bin/sh\n{_GRANTED * ('quiet' not in names)}{start}\n", command, variables, is_immediate
    )


def answer_at_once(run: Invocation, names: set[str]) -> None:
    if names & {"version", "help", "usage"}:
        usage = f"Usage: {run.name} [OPTIONS] COMMAND [ARGUMENT...]. It takes the options of Slurm {VERSION}."
        run.print(f"slurm {VERSION}" if "version" in names else usage)
        raise Failure(status=0)


def _words(options: Mapping[str, str]) -> list[str]:
    return [f"--{name}" + f"={value}" * bool(value) for name, value in options.items()]


def _variables(env: Mapping[str, str], prefix: str) -> dict[str, str]:
    return {f"SBATCH_{name}": env[prefix + name] for name in _FROM_VARIABLES if prefix + name in env}


def _guest(run: Invocation, options: dict[str, str], command: list[str]) -> Guest:
    named = options.pop("jobid")
    found = rows.fetch(run, ids[:1]).rows if (ids := rows.read_ids(named)) else []
    found = [row for row in found if str(row.part.id) == named and not row.part.ranges] or found
    if len(found) != 1 or not found[0].part.hosts:
        problem = "Job is pending execution" if len(found) == 1 else "Invalid job id specified"
        raise run.error(f"Unable to confirm allocation for job {named}: {problem}")
    [row] = found
    host = options.get("nodelist", row.part.hosts[0])
    is_elsewhere = "pty" in options and host in row.part.hosts[1:]
    if row.job.has_steps and not is_elsewhere:
        return Guest(
            row.target,
            ["/bin/sh", "-c", 'exec "$WORKBENCH_SLURM_BIN/srun" "$@"', "srun", *_words(options), "--", *command],
        )
    single = {"pty": "", "overlap": "", "unbuffered": "", "ntasks": "1", "nodes": "1", "nodelist": host}
    if host not in row.part.hosts:
        raise Refused(f"{host} is not one of the hosts of job {named}, which are {row.nodelist}")
    if extra := [name for name, value in options.items() if single.get(name) != value]:
        where = "on a later host" if row.job.has_steps else "in a job that is no batch script"
        raise Refused(f"--{extra[0]} cannot be honoured {where}, where srun starts one copy with all that the job has")
    return Guest(row.target if row.is_task else f"{row.whole}.{row.part.hosts.index(host)}", command)
