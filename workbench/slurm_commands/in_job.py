"""A command that a batch job runs. It is carried out on another machine, so it asks the job for the files it needs."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple, TextIO

from msgspec import Struct
from msgspec.structs import replace

from workbench.formats.job.variables import holds_a_secret
from workbench.formats.slurm.sbatch import LIMITS, read_batch
from workbench.formats.slurm.sbatch_options import read_options
from workbench.formats.slurm.script import decode_script
from workbench.formats.text.located_values import is_utf8
from workbench.model.errors import InputError, Refused
from workbench.model.job import Job, Task
from workbench.model.request import JobRequest
from workbench.protocol import calls
from workbench.slurm_commands import commands, sbatch
from workbench.slurm_commands.invocation import VERSION, Calling, Invocation

_HOST_LISTS = ("nodelist", "exclude")
_OF_THE_PARENT = ("WORKBENCH_", "CUDA_VISIBLE_DEVICES", "SLURMD_", "PMI_", "BASH_FUNC_s", "MASTER_", "NODE_RANK")


class Asked(Struct):
    command: str
    words: list[str]
    token: calls.Token
    env: dict[str, str]
    folder: str
    umask: int
    limits: dict[str, int]
    files: dict[str, bytes]
    """By path. An empty one is standard input."""
    awaits: int | None = None
    """The job that `sbatch --wait` has submitted."""


class Parent(NamedTuple):
    job: Job
    task: Task
    shared_disk: bool


class _FileNeeded(Exception):
    pass


def execute(asked: Asked, parent: Parent, call: Calling, out: TextIO, err: TextIO) -> dict[str, Any]:
    """Return its `status`, or the file that it `needs`, or the job that it `awaits`."""
    job, task, answer = parent.job, parent.task, dict[str, Any]()
    run = Invocation(asked.command, call, asked.env, out, err, (job.id, task.index))

    def own_command(run: Invocation, words: Sequence[str]) -> int:
        if asked.command != "sbatch":
            raise run.error("a job cannot hold a second allocation. Use srun for a step, or sbatch")
        try:
            answer.update(_sbatch(run, asked, parent))
        except (InputError, Refused) as error:
            raise sbatch.refusal(run, error) from None
        return 0

    try:
        status = commands.execute(run, asked.words, None if asked.command in commands.OF_CALLS else own_command)
    except _FileNeeded as needed:
        return {"needs": needed.args[0]}
    return answer or {"status": status}


def _sbatch(run: Invocation, asked: Asked, parent: Parent) -> dict[str, Any]:
    def read(path: str) -> str:
        if path not in asked.files:
            raise _FileNeeded(path)
        return decode_script(asked.files[path], path or "standard input")

    sandbox = parent.task.sandbox or asked.env.get("WORKBENCH_SANDBOX") or "\0"
    options, words = read_options([word.replace(sandbox, ".") for word in asked.words])
    options = [
        each._replace(value=",".join(run.own_names(each.value))) if each.value and each.name in _HOST_LISTS else each
        for each in options
    ]
    names = {option.name for option in options}
    if names & {"help", "usage", "version"}:
        run.print(f"slurm {VERSION}" if "version" in names else "Usage: sbatch [OPTIONS] [SCRIPT [ARGUMENT...]]")
        return {}
    text = None if "wrap" in names else read(asked.words[-len(words)] if words else "")
    secrets = {name: asked.env[name] for name in parent.job.request.secret if name in asked.env}
    base, notes = _base(asked, parent, sandbox, secrets)
    batch = read_batch(words[0] if words else None, words[1:], options, base, text, read_file=read)
    wanted = str(batch.request.slurm.get("propagate", "ALL")).split(",")
    softs = [f"{name}={soft}" for name, soft in asked.limits.items() if name in LIMITS and {name, "ALL"} & {*wanted}]
    inherited = {"umask": f"{asked.umask:04o}", "limits": ",".join(softs), "submit_host": parent.task.host}
    request = replace(batch.request, slurm=batch.request.slurm | inherited, secret=tuple(secrets))
    job = run.call(calls.Submit(request, asked.token, dry_run="test-only" in batch.switches, secrets=secrets))
    job.notes[:0] = batch.notes + notes
    sbatch.announce(run, job, batch.switches)
    return {"awaits": job.id} if "wait" in batch.switches and job.id is not None else {}


def _base(asked: Asked, parent: Parent, sandbox: str, secrets: dict[str, str]) -> tuple[JobRequest, list[str]]:
    """Where the new job starts, and with what. Its parent's sandbox is on one host, and goes when that job does."""
    own_bin, before = asked.env.get("WORKBENCH_SLURM_BIN"), parent.job.request
    folders = [each for each in asked.env.get("PATH", os.defpath).split(":") if each != own_bin and sandbox not in each]
    env = {
        name: value
        for name, value in (asked.env | {"PATH": ":".join(folders)}).items()
        if is_utf8(name + value) and not name.startswith(_OF_THE_PARENT) and sandbox not in value
        if name not in secrets and not holds_a_secret(value, secrets.values())
    }
    base = JobRequest(command=(), submitter_env=env, submit_dir=before.submit_dir)
    is_outside = os.path.basename(sandbox) not in asked.folder.split("/")
    if before.deps or not is_outside:  # The parent's environment is on the parent's host alone.
        base = replace(base, deps=before.deps, staged=before.staged, data=before.data)
    if is_outside:
        has_files = base.staged is not None and not base.staged.only_carries
        base = replace(base, submit_dir=asked.folder) if parent.shared_disk else base
        return replace(base, workdir=asked.folder) if has_files or not parent.shared_disk else base, []
    note = (
        f"The new job starts at the top of what was staged for job {parent.job.id}, without the files made since. "
        "`scontrol requeue` keeps a job's files."
    )
    return replace(base, inputs=before.inputs), [note]
