"""What a runner is told about an attempt."""

from workbench.controller import batch
from workbench.controller.delegates import delegation
from workbench.controller.instance_launches import for_instance
from workbench.core.effects import Launch
from workbench.core.host import Host
from workbench.core.job import Job, Task
from workbench.core.lease import node_slots
from workbench.core.state import State
from workbench.runner import messages

NOT_INHERITED = ("WORKBENCH_RESUMED", "WORKBENCH_RANK", "WORKBENCH_NODES", "WORKBENCH_HOSTS")
GANG_VARIABLES = ("NODE_RANK", "MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE", "LOCAL_RANK")
"""Set only for some tasks, so a job submitted from inside such a task must not pass them on."""


def job_key(job: Job) -> str:
    """The token keeps apart jobs that got one id, as after a store was restored from a backup."""
    return f"{job.id}-{job.token[:8]}"


def task_key(job: Job, index: int) -> str:
    return f"{job_key(job)}.{index}"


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
        "cpus": job.shape.cpus_milli / 1000,
        "mem_mb": job.shape.mem_mb or None,
        "grace_s": state.ledger.settings.shutdown_time_s,
    }
    if request.instance is not None:
        return for_instance(state, launch, request.instance, message)
    if job.shape.delegated:
        message["delegation"] = delegation(job, task)
    if request.terminal:
        message["terminal"] = True
    elif batch.is_holder(job, task.index):
        message |= {"hold": True, "setup": None, "workdir": None}
    elif batch.has_output_files(request):
        message["batch"] = batch.batch_message(state, launch)
    return message


def _environment(state: State, launch: Launch) -> dict[str, str]:
    job, task, lease, request = launch.job, launch.task, launch.lease, launch.job.request
    env: dict[str, str] = {}
    if request.export or state.hosts[task.host].config.transport == "local":
        left_out = NOT_INHERITED + (GANG_VARIABLES if "WORKBENCH_RANK" in request.submitter_env else ())
        env = {name: value for name, value in request.submitter_env.items() if name not in left_out}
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
        "CUDA_VISIBLE_DEVICES": _visible_devices([share.id for share in slot.gpus], state.hosts[task.host]),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }
    if lease.shape.nodes > 1:
        env |= _gang_variables(launch)
    if task.checkpoint_on is not None:
        env["WORKBENCH_RESUMED"] = "1"
    return env


def _visible_devices(ids: list[str], host: Host) -> str:
    """A GPU that is only stated has its index for an id, and CUDA takes no mixture of indexes and UUIDs."""
    if any(each.isdecimal() for each in ids):
        indexes = {gpu.id: str(gpu.index) for gpu in host.inventory().gpus}
        ids = [indexes.get(each, each) for each in ids]
    return ",".join(ids)


def _gang_variables(launch: Launch) -> dict[str, str]:
    lease = launch.lease
    rank, nodes = str(lease.tasks.index(launch.task.index)), str(lease.shape.nodes)
    hosts = [slot.host for slot in node_slots(lease.slots)]
    env = {
        "WORKBENCH_RANK": rank,
        "WORKBENCH_NODES": nodes,
        "WORKBENCH_HOSTS": ",".join(hosts),
        "NODE_RANK": rank,
        "MASTER_ADDR": lease.address or hosts[0],
        "MASTER_PORT": str(lease.port),
    }
    if launch.job.request.script is None:  # A script's processes are srun's copies, which these would misdescribe.
        # Programs take LOCAL_RANK for their device's number, and each rank sees only its own GPUs.
        env |= {"RANK": rank, "WORLD_SIZE": nodes, "LOCAL_RANK": "0"}
    return env
