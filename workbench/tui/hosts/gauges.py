"""The small pictures of a host: meters, sparklines, GPU cells, and who holds it."""

import math
import re
from collections.abc import Sequence
from datetime import datetime

from rich.cells import cell_len, set_cell_size

from workbench.formats.text.sanitize import plain
from workbench.protocol.views import GpuDevice, Lease
from workbench.tui import cells
from workbench.tui.cells import NOTHING, Line, Span, is_endless
from workbench.tui.hosts.census import FRESH_S, GAP_S, HostRow, Use
from workbench.tui.owners import owner, tone_of

LEVELS = "▁▂▃▄▅▆▇█"
NOT_OFFERED: dict[str, Span] = {"outside": ("!", "bad"), "unknown": ("?", "warning"), "mig": ("÷", "muted")}


def _heat(share: float) -> str:
    return "warning" if share > 0.9 else "busy"


def figures(use: Use, *, memory: bool = False) -> Line:
    part, total = (
        _short_size(int(value)) if memory else cells.number(round(value, 1))
        for value in (use.amount or 0, use.whole or 0)
    )
    return [("-" if use.amount is None else part, "text"), (f"/{total}", "muted")]


def _short_size(mem_mb: int) -> str:
    return f"{mem_mb / 1024:.0f}G" if 10 * 1024 <= mem_mb < 1000 * 1024 else cells.size(mem_mb)


def reserved(use: Use, width: int, *, memory: bool = False) -> Line:
    if not use.whole:
        return NOTHING
    return [*cells.meter(use.amount or 0, use.whole, width), (" ", "text"), *figures(use, memory=memory)]


def measured(use: Use, width: int) -> Line:
    if use.amount is None or not use.whole:
        return NOTHING
    return [*cells.meter(use.amount, use.whole, width, _heat(use.share)), (f"{use.share:>5.0%}", "text")]


def sparkline(shares: Sequence[float | None], width: int) -> Line:
    """The newest is on the right. The scale is fixed, so that hosts can be compared."""
    return [
        ("·", "border") if share is None else (LEVELS[max(0, min(7, int(share * 8)))], _heat(share))
        for share in [*[None] * width, *shares][-width:]
    ]


def load_glyph(per_cent: float) -> str:
    """Only no load at all gets the lowest. The full block is left out, since it would merge with the line above."""
    return LEVELS[min(6, math.ceil(per_cent * 6 / 100))]


def short_model(model: str | None) -> str:
    return re.sub(r"\b(NVIDIA|GeForce|Tesla) | Generation", "", model or "")


def models(row: HostRow) -> str:
    return ", ".join(dict.fromkeys(short_model(gpu.model) for gpu in row.host.gpu_devices if gpu.model))


def cpu_load(row: HostRow, width: int) -> Line:
    use = Use(row.host.used_cpus, row.host.cpus)
    if use.amount is None or not use.whole:
        return NOTHING
    return [*sparkline([it and it.cpu for it in row.history], width), (f"{use.share:>5.0%}", "text")]


def data_age(row: HostRow) -> Line:
    """A host that reports on time shows no count of seconds, which would repaint every row every second."""
    if row.is_fresh:
        return cells.muted(f"<{FRESH_S}s")
    contact = row.host.last_contact
    return [(text, "warning" if cells.seconds_between(contact) > GAP_S else tone) for text, tone in cells.age(contact)]


def gpu_owners(row: HostRow, gpu: GpuDevice) -> list[str]:
    """A GPU that is reserved but runs no task is its booker's, if only one user has booked any here."""
    if gpu.holders or not gpu.reserved:
        return list(dict.fromkeys(holder.user for holder in gpu.holders))
    takers = [lease for lease in row.holding if (lease.gpus or lease.exclusive) and lease.kind != "maintenance"]
    users = {lease.user for lease in takers if lease.job is None or lease.exclusive} or {it.user for it in takers}
    return list(users) if len(users) == 1 else []


def gpu_cell(row: HostRow, gpu: GpuDevice, width: int) -> Line:
    """Its owner, then its load. In a single cell, only the colour tells the owner."""
    if gpu.state in NOT_OFFERED or not gpu.reserved or gpu.utilisation is None:
        return [_gpu_owner(row, gpu, width)]
    name, tone = _gpu_owner(row, gpu, width - 1)
    return [(name, tone), (load_glyph(gpu.utilisation), tone) if gpu.utilisation else ("0", "warning")]


def _gpu_owner(row: HostRow, gpu: GpuDevice, width: int) -> Span:
    """The start of its owner's name: a capital for all of it, a small letter for a part."""
    if gpu.state in NOT_OFFERED:
        glyph, tone = NOT_OFFERED[gpu.state]
        user = next((process.user for process in gpu.outside if process.user), "")
        return set_cell_size(glyph + plain(user), width), tone
    if not gpu.reserved:
        return "·" * width, "muted"
    owners = gpu_owners(row, gpu)
    name = plain(owners[0]) if len(owners) == 1 else ""
    tone = tone_of(owners[0]) if name else "accent"
    if not name or cell_len(name[0]) > width:
        return "■" * width, tone
    return set_cell_size(name.capitalize() if gpu.reserved >= 1 else name.lower(), width), tone


def gpu_cells(row: HostRow, width: int) -> Line:
    host = row.host
    if not host.gpu_devices:
        return figures(row.gpus) if host.gpus and row.answers else NOTHING
    gap = (" " * (width > 1), "text")
    return [span for gpu in host.gpu_devices for span in (gap, *gpu_cell(row, gpu, width))][1:]


def short_clock(instant: datetime) -> str:
    local, ahead_s = instant.astimezone(), -cells.seconds_between(instant)
    if local.date() == datetime.now().date():
        return local.strftime("%H:%M")
    return local.strftime("%a %H:%M" if 0 < ahead_s < 6 * 86400 else "%b %d")


def _until(leases: Sequence[Lease]) -> str:
    ends = [lease.end for lease in leases if lease.end and not lease.open_ended]
    return f"→{short_clock(max(ends))}" if len(ends) == len(leases) else "→∞"


def _booker(lease: Lease) -> str:
    return "maintenance" if lease.kind == "maintenance" else lease.user


def holders(row: HostRow) -> Line:
    """Each user and when their last lease there ends. Services and outside processes follow."""
    by_user: dict[str, list[Lease]] = {}
    for lease in row.holding:
        if lease.within is None and not is_endless(lease) and lease.kind != "maintenance":
            by_user.setdefault(lease.user, []).append(lease)
    parts: list[Line] = [[owner(user), (_until(leases), "muted")] for user, leases in by_user.items()]
    outsiders = {process.user or "?" for gpu in row.host.gpu_devices for process in gpu.outside}
    parts += [[(f"!{user}", "bad")] for user in sorted(outsiders)]
    if row.booked and (start := row.booked[0].start):
        parts.append([(f"◇{_booker(row.booked[0])} {short_clock(start)}", "accent")])
    parts += [cells.muted(name) for name in dict.fromkeys(it.name for it in row.holding if is_endless(it))]
    return [span for part in parts for span in ((" ", "text"), *part)][1:]


def standing(row: HostRow) -> Line:
    """Who holds it, and any reason that it takes no work."""
    if row.is_slurms:
        return cells.reason(row.host.state, row.host.reason or ("Slurm's login node" if row.is_login else "Slurm's"))
    held = holders(row)
    if not row.host.reason:
        return held or cells.muted("nobody" if row.answers else "-")
    reason = cells.reason(row.host.state, row.host.reason)
    return [*held, (" ", "text"), *reason] if held else reason


def free(row: HostRow) -> Line:
    left = row.host.free
    if not row.answers or row.host.state != "up" or row.is_login:
        return NOTHING
    if not left.cpus:
        return cells.muted("full")
    if row.is_slurms:
        return [(cells.resources(left.cpus, None), "good")]
    return [(cells.resources(round(left.cpus, 1), None) + f" {_short_size(left.mem_mb)}" + _gpus(left.gpus), "good")]


def _gpus(amount: float) -> str:
    return f" {cells.number(amount)} gpu" if amount else ""
