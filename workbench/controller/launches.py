"""What a runner is told about an attempt."""

from workbench.controller import batch
from workbench.core.effects import Launch
from workbench.core.job import Job, Task
from workbench.core.lease import node_slots
from workbench.core.state import State
from workbench.runner import messages

NOT_INHERITED = ("WORKBENCH_RESUMED", "WORKBENCH_RANK", "WORKBENCH_NODES", "WORKBENCH_HOSTS")
"""Set only for some tasks, so a job submitted from inside such a task must not pass them on."""
HOLD = ["/bin/sh", "-c", "while sleep 86400; do :; done"]


def task_key(job: Job, index: int) -> str:
    """The token keeps apart jobs that got one id, as after a store was restored from a backup."""
    return f"{job.id}-{job.token[:8]}.{index}"


def attempt_key(job: Job, task: Task, attempt: int | None = None) -> str:
    return f"{task_key(job, task.index)}.{attempt or task.attempt}"


def parse_key(key: str) -> tuple[int, int, int]:
    """The job, index and attempt."""
    job, index, attempt = key.split(".")
    return int(job.partition("-")[0]), int(index), int(attempt)


def launch_message(state: State, launch: Launch) -> messages.Launch:
    job, task, request = launch.job, launch.task, launch.job.request
    message: messages.Launch = {
        "key": attempt_key(job, task),
        "task": task_key(job, task.index),
        "command": request.command if isinstance(request.command, str) else list(request.command),
        "setup": request.setup,
        "env": _environment(state, launch),
        "workdir": request.workdir,
        "submit_dir": request.submit_dir,
        "manifest": request.staged.manifest if request.staged else None,
        "time_s": task.time_s,
        "mem_mb": job.shape.mem_mb or None,
        "grace_s": state.ledger.settings.shutdown_time_s,
    }
    if batch.is_holder(job, task.index):
        message |= {"command": HOLD, "setup": None, "workdir": None}
    elif batch.has_output_files(request):
        message["batch"] = batch.batch_message(state, launch)
    return message


def _environment(state: State, launch: Launch) -> dict[str, str]:
    job, task, lease, request = launch.job, launch.task, launch.lease, launch.job.request
    env: dict[str, str] = {}
    if request.export or state.hosts[task.host].config.transport == "local":
        env = {name: value for name, value in request.submitter_env.items() if name not in NOT_INHERITED}
    if request.script is not None:  # A script that submits another must not pass on what describes its own job.
        env = {name: value for name, value in env.items() if not name.startswith("SLURM_") or name == "SLURM_CONF"}
    env |= request.env
    if request.script is not None:
        env |= batch.slurm_variables(state, launch)
    slot = node_slots(lease.slots)[lease.tasks.index(task.index)]
    env |= {
        "WORKBENCH_JOB_ID": str(job.id),
        "WORKBENCH_TASK_INDEX": str(task.index),
        "WORKBENCH_ATTEMPT": str(task.attempt),
        "WORKBENCH_HOST": task.host,
        "CUDA_VISIBLE_DEVICES": ",".join(share.id for share in slot.gpus),
    }
    if task.checkpoint_on is not None:
        env["WORKBENCH_RESUMED"] = "1"
    return env
