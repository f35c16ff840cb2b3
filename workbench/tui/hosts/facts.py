"""A host in detail: its meters and history, its GPUs, and the work that holds it."""

from workbench.formats.text.units import format_size
from workbench.protocol.views import GpuDevice, Lease
from workbench.tui import cells
from workbench.tui.cells import Line, is_endless
from workbench.tui.details.pane import Facts
from workbench.tui.hosts import gauges
from workbench.tui.hosts.census import HostRow, Use

MAX_LEASES = 200
_KINDS = {
    "simulated": "simulated: nothing really runs here",
    "slurm": "Slurm's: it cannot be drained, booked or launched on from here",
}
_GPU_STATES = {"unknown": "use unknown, so not offered", "mig": "split by MIG, so not offered"}


def _resource(reserved: Use, used: Use, history: list[float | None], *, memory: bool = False) -> Line | None:
    if not reserved.whole:
        return None
    line = [("reserved ", "muted"), *cells.padded(gauges.reserved(reserved, 8, memory=memory), 19)]
    if used.amount is None:
        return line
    return [*line, (" used ", "muted"), *gauges.measured(used, 8), (" ", "text"), *gauges.sparkline(history, 15)]


def _contact(row: HostRow) -> Line:
    host = row.host
    how = f", transport {host.transport}" + (f", runner pid {host.runner_pid}" if host.runner_pid else "")
    if host.last_contact is None:
        return [("never", "text"), (how, "muted")]
    return [*gauges.data_age(row), (f" ago, at {cells.clock(host.last_contact)}{how}", "muted")]


def describe_host(row: HostRow) -> Facts:
    host = row.host
    has = (
        "size unknown until it answers"
        if host.cpus is None
        else cells.resources(host.cpus, host.mem_mb, host.gpus or 0)
    )
    has = "the login node" if row.is_login else has
    until = f" until {cells.clock(host.free_until)}" if host.free_until and host.free.cpus else ""
    cpu_history, mem_history = [it and it.cpu for it in row.history], [it and it.mem for it in row.history]
    return [
        ("Host", [(f"{host.name}  ", "text"), *cells.state(host.state), (f"  {has}", "muted")]),
        ("Kind", [(_KINDS[host.transport], "warning")] if host.transport in _KINDS else None),
        ("Reason" if row.answers else "Last error", host.reason and cells.reason(host.state, host.reason)),
        ("Free", [*gauges.free(row), (until, "text")] if host.state == "up" and not row.is_login else None),
        ("CPU", _resource(row.cpus, Use(host.used_cpus, host.cpus), cpu_history)),
        ("Memory", _resource(row.mem, Use(host.used_mem_mb, host.mem_mb), mem_history, memory=True)),
        ("Disk", None if host.disk_free_mb is None else [(f"{format_size(host.disk_free_mb)} free", "text")]),
        ("Held by", gauges.holders(row)),
        ("GPUs", [*gauges.gpu_cells(row, 6), (f"  {gauges.models(row)}", "muted")] if host.gpu_devices else None),
        *(("Outside", _outside(gpu)) for gpu in host.gpu_devices if gpu.outside),
        ("Seen", _contact(row)),
        ("Attributes", row.attributes),
        ("Partitions", ", ".join(host.partitions)),
    ]


def _outside(gpu: GpuDevice) -> Line:
    return [(f"GPU {gpu.index}: " + ", ".join(map(str, gpu.outside)), "bad")]


def _gpu_holders(row: HostRow, gpu: GpuDevice) -> Line:
    jobs = ", ".join(f"{holder.user} (job {holder.job})" for holder in gpu.holders)
    owner = jobs or ", ".join(gauges.gpu_owners(row, gpu)) or ("reserved" if gpu.reserved else "")
    part = f", {gpu.reserved:.0%} reserved" if 0 < gpu.reserved < 1 else ""
    uses: Line = [(owner + part, "accent")] if owner else []
    if gpu.state == "outside":
        uses.append(("outside: " + (", ".join(map(str, gpu.outside)) or "an unknown owner"), "bad"))
    elif gpu.state in _GPU_STATES:
        uses.append((_GPU_STATES[gpu.state], "warning"))
    return [span for use in uses for span in (("  ", "text"), use)][1:] or [("free", "good")]


def _gpu(row: HostRow, gpu: GpuDevice) -> list[Line]:
    return [
        gauges.measured(Use(gpu.utilisation, 100), 5),
        gauges.figures(Use(gpu.used_mem_mb, gpu.mem_mb), memory=True) if gpu.mem_mb else cells.NOTHING,
        cells.muted(gpu.model or "-"),
        _gpu_holders(row, gpu),
    ]


def describe_gpus(row: HostRow) -> Facts:
    devices = row.host.gpu_devices
    if not devices:
        return [("", cells.muted(f"No GPUs are known on {row.name}."))]
    table = [list(map(cells.muted, ("USED", "MEMORY", "MODEL", "HELD BY"))), *(_gpu(row, gpu) for gpu in devices)]
    widths = [max(map(cells.width_of, column)) + 2 for column in zip(*table, strict=True)]
    widths[-1] = 0  # Spaces at the end of a line would wrap.
    lines = [[span for cell in map(cells.padded, line, widths) for span in cell] for line in table]
    return list(zip(["", *(f"GPU {gpu.index}" for gpu in devices)], lines, strict=True))


def _lease(lease: Lease) -> Line:
    amount = "the whole host" if lease.exclusive else cells.resources(lease.cpus, lease.mem_mb, lease.gpus)
    end = "no time limit" if lease.open_ended else f"until {cells.clock(lease.end)}"
    when = f"from {cells.clock(lease.start)}, {end}" if lease.state == "booked" else end
    tasks = f"{'task' if len(lease.tasks) == 1 else 'tasks'} {', '.join(lease.tasks)}, " if lease.tasks else ""
    return [
        *cells.state(lease.state),
        (f"  {lease.name}  ", "text"),
        (f"{tasks}{lease.user}, {amount}, {'a service' if is_endless(lease) else when}", "muted"),
    ]


def describe_work(row: HostRow) -> Facts:
    leases = [*row.holding, *row.booked]
    if row.is_slurms:
        return [("", cells.muted("Slurm places the work here. Jobs lists what was sent to it."))]
    if not leases:
        return [("", cells.muted(f"Workbench runs nothing on {row.name}, and has nothing booked there."))]
    return [
        *((f"Lease {lease.id}", _lease(lease)) for lease in leases[:MAX_LEASES]),
        ("", f"and {len(leases) - MAX_LEASES:,} more" if leases[MAX_LEASES:] else None),
    ]
