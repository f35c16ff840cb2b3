"""Weigh what hosts see of their GPUs against the ledger: which exist, and which cannot be offered."""

import math
import time
from typing import NamedTuple

from msgspec.structs import replace

from workbench.core.calendar.host_capacity import HostCapacity
from workbench.core.state import State
from workbench.formats.text.sanitize import plain
from workbench.hosts.gang_address import own_address
from workbench.model.cluster import OutsideGpuUse
from workbench.model.host import Gpu, Host, Inventory
from workbench.model.job import Task
from workbench.model.lease import WHOLE_GPU, GpuShare, node_slots
from workbench.protocol import views
from workbench.runner.messages import Facts, GpuDevice, GpuSurvey

LEAVING_S = 15.0
"""For this long after a task has left a GPU, use that cannot be traced is still taken for that task's."""
IDLE_MEM_MB = 1024
"""A driver and a desktop use up to this much, or a tenth of the memory, with no job on the GPU."""


COMMAND_CHARACTERS = 15
"""The kernel keeps no more of a program's name."""


class Verdict(NamedTuple):
    state: str | None = None
    """Why it is not offered: outside, unknown or mig. None if the ledger alone decides."""
    device: GpuDevice | None = None
    outside: tuple[views.OutsideProcess, ...] = ()


def inventory(state: State, host: Host, facts: Facts, survey: GpuSurvey) -> Inventory:
    """A GPU leaves only when a sound survey misses it and no lease names it."""
    leases = state.ledger.calendar.capacities[host.name].leases.values()
    leased = {share.id for lease in leases for slot in lease.slots if slot.host == host.name for share in slot.gpus}
    known = {gpu.id: gpu for gpu in (host.found.gpus if host.found else ())}
    gpus = {name: gpu for name, gpu in known.items() if survey["problem"] or name in leased}
    for device in survey["devices"]:
        number = str(device["index"])
        name = number if number in leased else device["id"]  # It was leased while it was only stated.
        gpus.pop(number, None)
        before = known.get(name, Gpu(name, 0))
        mem_mb = facts["mem_mb"] if device.get("is_unified") else device["mem_mb"] or before.mem_mb
        gpus[name] = Gpu(name, device["index"], mem_mb, device["model"] or before.model)
    ordered = tuple(sorted(gpus.values(), key=lambda gpu: (gpu.index, gpu.id)))
    # CUDA skips a GPU that is dead, and counts in another way where one is split by MIG.
    whole = [device["index"] for device in survey["devices"] if not device["mig"]]
    found = Inventory(
        facts["cpus"] * 1000,
        facts["mem_mb"],
        ordered,
        facts["attributes"],
        address=own_address(host.config, facts),
        gpus_pending=survey.get("is_pending", False) and not ordered,
        gpu_indexes_in_doubt=bool(ordered) and (bool(survey["problem"]) or sorted(whole) != list(range(len(ordered)))),
    )
    models = ", ".join(dict.fromkeys(plain(gpu.model) for gpu in ordered if gpu.model))
    return replace(found, attributes=found.attributes | {"gpu_model": models}) if models else found


def shares_of(state: State, task: Task) -> tuple[GpuShare, ...]:
    """What a task holds now."""
    lease = None if task.order is None or task.lease is None else state.ledger.leases.get(task.lease)
    if lease is None or not (lease.shape.gpus_milli or lease.shape.exclusive):
        return ()
    return node_slots(lease.slots)[lease.tasks.index(task.index)].gpus


def device_of(survey: GpuSurvey, gpu_id: str) -> GpuDevice | None:
    return next((each for each in survey["devices"] if gpu_id in (each["id"], str(each["index"]))), None)


class GpuMonitor:
    def __init__(self) -> None:
        self.surveys: dict[str, GpuSurvey] = {}
        self._verdicts: dict[str, dict[str, Verdict]] = {}
        self._held_at: dict[tuple[str, str], float] = {}

    def note_held(self, state: State, task: Task) -> None:
        for share in shares_of(state, task):
            self._held_at[task.host, share.id] = time.monotonic()

    def judge(self, state: State, host: Host, survey: GpuSurvey) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Take a survey in. Return the GPUs that must not be offered, and those of them that nobody is seen to use."""
        for task in state.tasks_on(host.name):
            self.note_held(state, task)
        self.surveys[host.name] = survey
        verdicts = self._verdicts[host.name] = {
            gpu.id: self._verdict(host, gpu, survey, state.cluster.outside_gpu_use) for gpu in host.inventory().gpus
        }
        barred = tuple(name for name, verdict in verdicts.items() if verdict.state)
        return barred, tuple(name for name in barred if verdicts[name].state != "outside")

    def _verdict(self, host: Host, gpu: Gpu, survey: GpuSurvey, allowed: OutsideGpuUse) -> Verdict:
        device = device_of(survey, gpu.id)
        if device is None:
            return Verdict(None if gpu.id.isdecimal() and not survey["problem"] else "unknown")
        if device["mig"]:
            return Verdict("mig", device)
        processes, used_mb = device["processes"], device["used_mem_mb"]
        is_held = time.monotonic() - self._held_at.get((host.name, gpu.id), -LEAVING_S) < LEAVING_S
        outside = [
            views.OutsideProcess(pid=each["pid"], user=each["user"], command=each["command"], mem_mb=each["mem_mb"])
            for each in processes or ()
            if each["ours"] is False or (each["ours"] is None and not is_held)
        ]
        # In a container nvidia-smi may list no process at all.
        if not processes and not is_held and (used_mb or 0) > max(IDLE_MEM_MB, gpu.mem_mb // 10):
            outside.append(views.OutsideProcess(mem_mb=used_mb))
        if _is_in_the_way(outside, allowed):
            return Verdict("outside", device, tuple(outside))
        needs_no_figure = device.get("is_unified") or host.config.gpu_mem_mb is not None
        is_unknown = processes is None or (used_mb is None and not needs_no_figure)
        return Verdict("unknown" if is_unknown else None, device, tuple(outside))

    def devices(self, state: State, capacity: HostCapacity) -> list[views.GpuDevice]:
        if not capacity.inventory.gpus:
            return []
        reserved = dict.fromkeys(capacity.gpu_lanes, 0)
        for lease in (lease for lease in capacity.leases.values() if lease.has_started):
            for share in (
                share for slot in node_slots(lease.slots) if slot.host == capacity.name for share in slot.gpus
            ):
                reserved[share.id] = reserved.get(share.id, 0) + share.milli
        holders: dict[str, dict[int, views.GpuHolder]] = {}
        for task in state.tasks_on(capacity.name):
            holder = views.GpuHolder(job=task.job, user=state.jobs[task.job].user, name=state.jobs[task.job].name)
            for share in shares_of(state, task):
                holders.setdefault(share.id, {})[task.job] = holder
        is_up = capacity.host.link == "up"
        verdicts = self._verdicts.get(capacity.name, {}) if is_up else {}
        return [
            _view(
                gpu,
                verdicts.get(gpu.id, Verdict(None if is_up else "unknown")),
                reserved[gpu.id],
                list(holders.get(gpu.id, {}).values()),
            )
            for gpu in capacity.inventory.gpus
        ]

    def warnings(self, state: State, capacity: HostCapacity) -> list[str]:
        survey = self.surveys.get(capacity.name)
        found = [f"{plain(survey['problem'])}; try it on the host"] if survey and survey["problem"] else []
        for gpu in self.devices(state, capacity):
            why = {
                "outside": f"is used outside Workbench, by {', '.join(map(str, gpu.outside))}",
                "unknown": "does not tell nvidia-smi whether it is in use",
                "mig": "is split by MIG, which Workbench does not schedule",
            }
            if gpu.state in why:
                found.append(f"GPU {gpu.index} is not offered: it {plain(why[gpu.state])}")
        return found


def _is_in_the_way(outside: list[views.OutsideProcess], allowed: OutsideGpuUse) -> bool:
    """A process whose memory is not told may have any amount."""
    ignored = {name[:COMMAND_CHARACTERS] for name in allowed.ignore}
    sizes = [math.inf if each.mem_mb is None else each.mem_mb for each in outside if each.command not in ignored]
    return bool(sizes) and sum(sizes) >= allowed.ignore_below_mb


def _view(gpu: Gpu, verdict: Verdict, reserved_milli: int, holders: list[views.GpuHolder]) -> views.GpuDevice:
    return views.GpuDevice(
        index=gpu.index,
        id=gpu.id,
        model=gpu.model,
        mem_mb=gpu.mem_mb or None,
        used_mem_mb=verdict.device["used_mem_mb"] if verdict.device else None,
        utilisation=verdict.device["utilisation"] if verdict.device else None,
        reserved=min(reserved_milli, WHOLE_GPU) / WHOLE_GPU,
        holders=holders,
        outside=list(verdict.outside),
        state=verdict.state or ("reserved" if reserved_milli else "free"),
    )
