"""What a runner is told about an attempt."""

import re
from typing import cast

import msgspec
from msgspec.structs import replace

from workbench.controller.dispatch import launch_spec_sbatch
from workbench.controller.dispatch.launch_spec_service import for_instance
from workbench.controller.dispatch.slurm_partitions import delegation
from workbench.core.state import State
from workbench.formats.job.placeholders import fill_command, fill_text
from workbench.model import sweep
from workbench.model.container import ATTRIBUTE, Container
from workbench.model.effects import Launch
from workbench.model.host import Host
from workbench.model.job import Job, Task
from workbench.model.lease import GpuShare, node_slots
from workbench.model.request import JobRequest
from workbench.runner import messages

NOT_INHERITED = ("WORKBENCH_RESUMED", "WORKBENCH_RANK", "WORKBENCH_NODES", "WORKBENCH_HOSTS", "WORKBENCH_SLURM_BIN")
GANG_VARIABLES = (
    *("NODE_RANK", "MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE", "LOCAL_RANK"),
    *("PET_NNODES", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT"),
)
"""Set only for some tasks, so a job submitted from inside such a task must not pass them on."""


_SLURM_SETTINGS = ("SLURM_CONF", "SLURM_OVERLAP", "SLURM_EXACT", "SLURM_MPI_TYPE")
_OF_THE_LOGIN = re.compile(r"HOME|USER|LOGNAME|PATH|SHELL|MAIL|HOSTNAME|VIRTUAL_ENV.*|_?(XDG|SSH|DBUS|CONDA|CE)_.*")
_OF_THE_MACHINE = re.compile(rf"{_OF_THE_LOGIN.pattern}|TMPDIR|PYTHON(PATH|HOME)|(LD|BASH_FUNC|SSL_CERT)_.*")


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
    inherited, home_env = _inherited(state, launch)
    message: messages.Launch = {
        "key": attempt_key(job, task),
        "task": task_key(job, task.index),
        "env": _environment(state, launch, inherited),
        "manifest": job.staged.manifest if job.staged else None,
        "time_s": task.time_s,
        "cpus": job.shape.cpus_milli / 1000,
        "mem_mb": job.shape.mem_mb or None,
        "grace_s": state.ledger.settings.shutdown_time_s,
    }
    message.update(_run_spec(request))
    if parameters := request.parameters(task.index):
        message["command"] = fill_command(request.command, parameters)
    if request.staged and request.staged.only_carries:
        message["only_carries"] = True
    if request.deps:
        message["deps"] = msgspec.to_builtins(request.deps)
    if request.image and not job.is_idle_rank(task.index):
        message["image"] = _image(state, launch, request.image)
    elif home_env:
        message["home_env"], message["shared_disk"] = home_env, state.cluster.shared_disk
    if request.resume:
        message["checkpoint_s"] = state.ledger.settings.checkpoint_time_s
    if request.array is not None:
        message["is_one_of_many"] = True
    if task.keeps_files:
        own_and_first = dict.fromkeys([task, state.tasks_under(launch.lease)[0]])
        message["files_of"] = [task_key(job, each.index) for each in own_and_first if each.checkpoint_on is not None]
    if request.instance is not None:
        return for_instance(state, launch, request.instance, message)
    if job.shape.delegated:
        message["delegation"] = delegation(job, task)
        if request.script is not None:  # Slurm decides what each node gives, and keeps the script to it.
            message["mem_mb"] = None
    if request.has_own_port:
        message["wants_port"] = True
    if job.is_idle_rank(task.index):
        return message | {"hold": True, "setup": None, "workdir": None}
    if request.terminal:
        message |= {"terminal": True, "keep": request.keep}
    if request.has_output_files or request.script is not None:
        message["batch"] = launch_spec_sbatch.batch_message(state, launch)
    return message


def _image(state: State, launch: Launch, container: Container) -> messages.Image:
    host, runtimes = state.hosts[launch.task.host], container.runtimes(is_service=launch.job.shape.service)
    there = host.inventory().attributes.get(ATTRIBUTE, "")
    image: messages.Image = msgspec.to_builtins(replace(container, mappings=None))
    image["kind"], image["runtimes"] = container.kind, [each for each in runtimes if each in there] or list(runtimes)
    if container.mappings is not None:
        image["published"] = [
            f"{port}:{mapping.container_port or port}/{protocol}"
            for port, mapping in zip(launch.lease.ports, container.mappings, strict=False)
            for protocol in mapping.protocols
        ]
    return image


def _run_spec(request: JobRequest) -> messages.Launch:
    values = ((name, getattr(request, name)) for name in messages.RunSpec.__annotations__)
    return cast(messages.Launch, {name: list(each) if isinstance(each, tuple) else each for name, each in values})


def _inherited(state: State, launch: Launch) -> tuple[dict[str, str], dict[str, str]]:
    """The submitter's variables: those for any host, and those for one that has the same home folder."""
    request, cluster = launch.job.request, state.cluster
    is_local = state.hosts[launch.task.host].config.transport == "local"
    if not request.export and not is_local:
        return {}, {}
    left_out = NOT_INHERITED + (GANG_VARIABLES if "WORKBENCH_RANK" in request.submitter_env else ())
    left_out += ("PET_NPROC_PER_NODE",) if "WORKBENCH_JOB_ID" in request.submitter_env else ()
    left_out += tuple(name for name in request.submitter_env if name.startswith(sweep.variable("")))
    env = {name: value for name, value in request.submitter_env.items() if name not in left_out}
    if request.script is not None:  # A script that submits another must not pass on what describes its own job.
        env = {name: value for name, value in env.items() if not name.startswith("SLURM_") or name in _SLURM_SETTINGS}
    if request.image:  # The image has programs and libraries of its own.
        return {
            name: value for name, value in env.items() if request.export and not _OF_THE_MACHINE.fullmatch(name)
        }, {}
    # The lab's account has a home of its own, but on a shared disk it still finds a member's programs by their PATH.
    if is_local or (cluster.access is not None and cluster.shared_disk and not cluster.runs_as_submitter):
        return env, {}
    home_env = {name: env.pop(name) for name in list(env) if _OF_THE_LOGIN.fullmatch(name)}
    return env, home_env


def _environment(state: State, launch: Launch, inherited: dict[str, str]) -> dict[str, str]:
    job, task, lease, request = launch.job, launch.task, launch.lease, launch.job.request
    gpus = node_slots(lease.slots)[lease.tasks.index(task.index)].gpus
    env = {"PYTHONUNBUFFERED": "1", **inherited, **_torchrun_defaults(launch, len(gpus)), **request.env}
    if parameters := request.parameters(task.index):
        env |= {name: fill_text(value, parameters) for name, value in request.env.items()}
        env |= {sweep.variable(name): value for name, value in parameters.items()}
    if request.script is not None:
        env |= launch_spec_sbatch.slurm_variables(state, launch)
    env |= {
        "WORKBENCH_JOB_ID": str(job.id),
        "WORKBENCH_TASK_INDEX": str(task.index),
        "WORKBENCH_ATTEMPT": str(task.attempt),
        "WORKBENCH_HOST": task.host,
        "CUDA_VISIBLE_DEVICES": _visible_devices(state, gpus, state.hosts[task.host]),
        "WORKBENCH_GPU_UUIDS": ",".join(share.id for share in gpus if not share.id.isdecimal()),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }
    if request.script is not None and not job.shape.delegated:  # For srun, whatever the script does to CUDA's variable.
        env["WORKBENCH_DEVICES"] = env["CUDA_VISIBLE_DEVICES"]
        env["WORKBENCH_GPU_COUNTS"] = ",".join(str(len(slot.gpus)) for slot in node_slots(lease.slots))
    if lease.shape.nodes > 1 and not (job.shape.delegated and request.script is not None):  # There Slurm describes it.
        env |= _gang_variables(launch, len(gpus))
    if task.checkpoint_on is not None:
        env["WORKBENCH_RESUMED"] = "1"
    return env


def _visible_devices(state: State, gpus: tuple[GpuShare, ...], host: Host) -> str:
    """CUDA takes no mixture of indexes and UUIDs. It has no UUID for a GPU that is only stated, nor for a Jetson's."""
    ids = [share.id for share in gpus]
    wants_uuids = state.cluster.gpu_ids == "uuid" or (host.found is not None and host.found.gpu_indexes_in_doubt)
    if ids and not (wants_uuids and all(each.startswith("GPU-") for each in ids)):
        indexes = {gpu.id: str(gpu.index) for gpu in host.inventory().gpus}
        ids = [indexes.get(each, each) for each in ids]
    return ",".join(ids)


def _gpu_count(launch: Launch, held: int) -> int:
    """Another scheduler's GPUs are not in our lease."""
    return launch.job.shape.gpus_milli // 1000 if launch.job.shape.delegated else held


def _torchrun_defaults(launch: Launch, gpus: int) -> dict[str, str]:
    """torchrun takes each of its options from a PET_ variable, unless the option is given."""
    if launch.job.request.script is not None:  # A script says for itself where its torchrun runs.
        return {}
    env = {"PET_NPROC_PER_NODE": str(count)} if (count := _gpu_count(launch, gpus)) > 1 else {}
    if launch.lease.shape.nodes > 1:
        gang = _gang_variables(launch, gpus)
        env |= {f"PET_{name}": gang[name] for name in ("NODE_RANK", "MASTER_ADDR", "MASTER_PORT")}
        env["PET_NNODES"] = gang["WORKBENCH_NODES"]
    return env


def _gang_variables(launch: Launch, gpus: int) -> dict[str, str]:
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
        env |= {"RANK": rank, "WORLD_SIZE": nodes}
        # To Lightning it means that a process has been started for each device, which is so only if there is just one.
        if _gpu_count(launch, gpus) <= 1:
            env["LOCAL_RANK"] = "0"
    return env
