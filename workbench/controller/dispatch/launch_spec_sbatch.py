"""What Slurm would give a batch script: its variables and the names of its output files."""

import re
from itertools import groupby

from workbench.core.state import State
from workbench.formats.slurm import file_patterns, gang_arrays, passed_on, task_layout
from workbench.model import task_ids
from workbench.model.effects import Launch
from workbench.model.job import Job
from workbench.model.lease import Lease, node_slots
from workbench.model.request import WHOLE_CLUSTER, Array
from workbench.runner import limits, messages
from workbench.runner.batch import host_lists


def slurm_job_id(job: Job, index: int) -> int:
    """Scripts name scratch files by it, so each task of an array needs one of its own, as it has in Slurm."""
    return task_ids.id_of(job.id, job.first_task_id, job.all_indexes().ranges, index) if job.request.array else job.id


def output_files(job: Job, index: int, host: str) -> dict[str, str]:
    """By stream. Without one for stderr, it goes where stdout does."""
    request = job.request
    if request.terminal:
        return {}
    default = None if request.script is None else "slurm-%A_%a.out" if _array_task(job, index) else "slurm-%j.out"
    patterns = {"stdout": request.slurm.get("std_out", default), "stderr": request.slurm.get("std_err")}
    files = {stream: _file_name(str(each), job, index, host) for stream, each in patterns.items() if each}
    if files.get("stderr") == files.get("stdout"):
        files.pop("stderr", None)
    return files


def appends(job: Job, attempt: int) -> bool:
    """A later attempt keeps what the earlier ones wrote."""
    return attempt > 1 or job.request.slurm.get("open_mode") == "append"


def _file_name(pattern: str, job: Job, index: int, host: str) -> str:
    array_job, place, _ = _array_task(job, index) or (job.id, None, None)
    rank = 0 if job.request.array else index
    owner = file_patterns.Owner(array_job, slurm_job_id(job, index), place, job.name, job.user, host, rank)
    return file_patterns.fill(pattern, owner)


def _array_task(job: Job, index: int) -> tuple[int, int, Array] | None:
    """The array's id, the index in it, and the array."""
    if place := gang_arrays.place_of(job.request):
        return place.array_job, place.array_index, place.array
    return (job.id, index, job.request.array) if job.request.array else None


def umask_of(state: State, job: Job) -> int | None:
    """None under the lab's account, where a member's strict one would hide the job's files from that member."""
    access, text = state.cluster.access, str(job.request.slurm.get("umask"))
    is_own = access is None or job.account is not None or job.user == access.owner
    return int(text, 8) if is_own and re.fullmatch("0[0-7]{3}", text) else None


def batch_message(state: State, launch: Launch) -> messages.Batch:
    job, task, slurm = launch.job, launch.task, launch.job.request.slurm
    batch: messages.Batch = {
        "script": job.request.script,
        "files": output_files(job, task.index, task.host),
        "append": appends(job, task.attempt),
        "shared_disk": state.cluster.shared_disk,
    }
    if slurm.get("encoding") == "latin-1":
        batch["is_latin1"] = True
    if (umask := umask_of(state, job)) is not None:
        batch["umask"] = umask
    stated = re.findall(r"([A-Z]+)=(-1|[0-9]{1,18})\b", str(slurm.get("limits", "")))
    batch["limits"] = {name: int(soft) for name, soft in stated if name in limits.NAMES}
    if "std_in" in slurm:
        batch["stdin"] = _file_name(str(slurm["std_in"]), job, task.index, task.host)
    if warning := passed_on.early_signal(job.request):
        batch["warning"] = {"to_script": warning[0], "signal": warning[1], "before_s": warning[2]}
    return batch


def slurm_variables(state: State, launch: Launch) -> dict[str, str]:
    job, task, request = launch.job, launch.task, launch.job.request
    slots, fields = node_slots(launch.lease.slots), task_layout.stated_fields(request)
    nodes, gpus = len(slots), slots[launch.lease.tasks.index(task.index)].gpus
    gpu_indexes = {gpu.id: str(gpu.index) for gpu in state.hosts[task.host].inventory().gpus}
    tasks = task_layout.task_count(fields, nodes)
    cpus = [
        -(-(state.hosts[slot.host].inventory() if job.shape.exclusive else job.shape).cpus_milli // 1000)
        for slot in slots
    ]
    typed, partition = passed_on.typed_options(request), state.cluster.partition_named(job.shape.partition)
    counts_tasks = not fields.keys().isdisjoint(("num_tasks", "ntasks_per_node", "ntasks_per_tres"))
    values = {
        "JOB_ID JOBID": slurm_job_id(job, task.index),
        "JOB_NAME": job.name,
        "JOB_PARTITION": job.shape.partition or WHOLE_CLUSTER,
        "JOB_USER": job.user,
        "JOB_ACCOUNT": request.role,
        "JOB_QOS": request.slurm.get("qos", partition.default_qos),
        "JOB_RESERVATION": request.within,
        "JOB_NODELIST NODELIST": host_lists.compress(_names_to_dial(state, launch.lease)),
        "JOB_NUM_NODES NNODES": nodes,
        "CPUS_ON_NODE": cpus[0],
        "JOB_CPUS_PER_NODE": _runs(cpus),
        "TASKS_PER_NODE": _runs([tasks // nodes + (rank < tasks % nodes) for rank in range(nodes)]),
        "NTASKS NPROCS": tasks if counts_tasks else None,
        "NTASKS_PER_NODE": fields.get("ntasks_per_node"),
        "NTASKS_PER_GPU": fields.get("ntasks_per_tres"),
        "GPU_BIND": typed.get("gpu-bind"),
        "DISTRIBUTION": typed.get("distribution"),
        "CPUS_PER_TASK": fields.get("cpus_per_task"),
        "MEM_PER_NODE": fields.get("min_mem_per_node"),
        "MEM_PER_CPU": fields.get(
            "min_mem_per_cpu", partition.default_mem_per_cpu_mb if job.shape.mem_mb and not request.mem_mb else None
        ),
        "JOB_GPUS": ",".join(gpu_indexes.get(share.id, share.id) for share in gpus) or None,
        "GPUS_ON_NODE": len(gpus) or None,
        "SUBMIT_DIR": request.submit_dir,
        "SUBMIT_HOST": request.slurm.get("submit_host"),
        "CLUSTER_NAME": state.cluster.name,
        "PROCID LOCALID NODEID": 0,
        "RESTART_COUNT": task.attempt - 1 or None,
        **_gpu_values(fields),
        **_array_values(job, task.index),
    }
    env = {f"SLURM_{name}": str(each) for names, each in values.items() if each is not None for name in names.split()}
    return env | {"SLURMD_NODENAME": task.host}


def _names_to_dial(state: State, lease: Lease) -> list[str]:
    """Programs meet at the first name of the list, where an alias of the controller's ssh_config would lead nowhere."""
    hosts, names = [state.hosts[slot.host] for slot in node_slots(lease.slots)], []
    is_local = all(host.config.transport == "local" for host in hosts)
    for host in hosts:
        address = host.found.address if host.found and not is_local else None
        if address and lease.address == "127.0.0.1":  # They share one network, and still need a name each.
            place = [each.name for each in hosts].index(host.name)
            address = f"127.0.{place // 254}.{place % 254 + 1}"
        names.append(host.config.attributes.get("gang_address") or address or host.name)
    return names


def _gpu_values(fields: task_layout.Fields) -> dict[str, object]:
    names = {"GPUS": "tres_per_job", "GPUS_PER_NODE": "tres_per_node", "GPUS_PER_TASK": "tres_per_task"}
    return {name: task_layout.parse_gpus(fields.get(field, "")).number or None for name, field in names.items()}


def _array_values(job: Job, index: int) -> dict[str, object]:
    if (found := _array_task(job, index)) is None:
        return {}
    array_job, index, array = found
    spans = [range(*each) for each in array.ranges if each[0] < each[1]]
    return {
        "ARRAY_JOB_ID": array_job,
        "ARRAY_TASK_ID": index,
        "ARRAY_TASK_COUNT": sum(map(len, spans)),
        "ARRAY_TASK_MIN": spans[0][0],
        "ARRAY_TASK_MAX": spans[-1][-1],
        "ARRAY_TASK_STEP": spans[0].step if len(spans) == 1 else 1,
    }


def _runs(counts: list[int]) -> str:
    """Such as `4(x2),3`."""
    runs = [(count, len(list(same))) for count, same in groupby(counts)]
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)
