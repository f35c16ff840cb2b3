"""How much of the calendar and the queue one member may take. Admins have no limits."""

from collections.abc import Sequence
from typing import NoReturn

from workbench.controller.access.caller import Caller
from workbench.core.state import State
from workbench.formats.text.units import format_bytes
from workbench.model.cluster import Cluster
from workbench.model.errors import Refused
from workbench.model.job import Job
from workbench.model.lease import Lease
from workbench.model.wording import counted, listed, size, span

KEYS = {
    "booking_horizon": ("booking_horizon_s", "book any time in the future"),
    "max_booked": ("max_booked_s", "book every host, one booking after another"),
    "max_waiting": ("max_waiting", "queue any number of jobs"),
    "max_staged": ("max_staged_mb", "fill the controller's disk with staged files"),
}
"""Each with its field, and what a member can do without it."""


def refuse(caller: Caller, key: str, limit: str, why: str, fix: str) -> NoReturn:
    raise Refused(f"`access.{key}` is {limit}, and {why}. {fix}, or ask {' or '.join(caller.admins)}.")


def check_bookings(state: State, caller: Caller, starts: Sequence[int], host_s: int) -> None:
    """For bookings that would begin at `starts` and take `host_s` together. Call it in the change that books them."""
    access, now = state.cluster.access, state.ledger.now
    if access is None or caller.is_admin:
        return
    if access.booking_horizon_s is not None and (last := max(starts, default=now)) > now + access.booking_horizon_s:
        why, latest = f"this would start in {span(last - now)}", state.ledger.show_time(now + access.booking_horizon_s)
        refuse(caller, "booking_horizon", span(access.booking_horizon_s), why, f"Start by {latest}")
    if access.max_booked_s is None:
        return
    booked = {
        each.id: left_s
        for each in state.ledger.guaranteed.values()
        if each.user == caller.user and (left_s := _host_s_left(each, now))
    }
    if sum(booked.values()) + host_s > access.max_booked_s:
        why, fix = f"this would take {span(host_s)}", "Book less"
        if booked:
            leases = listed(f"lease {lease} with {span(left_s)}" for lease, left_s in booked.items())
            why += f" on top of the {span(sum(booked.values()))} that {caller.user} has booked ({leases})"
            fix = "Cancel one with `workbench lease cancel`, book less"
        refuse(caller, "max_booked", f"{span(access.max_booked_s)} of host time", why, fix)


def check_longer(state: State, caller: Caller, job_id: int, time_s: int) -> None:
    """For a new time limit, which lengthens the job's booking if it has one."""
    for lease in state.job_leases.get(job_id, {}).values():
        if lease.is_guaranteed and (more_s := time_s - (lease.duration_s or 0)) > 0:
            check_bookings(state, caller, [], lease.shape.nodes * more_s)


def _host_s_left(lease: Lease, now: int) -> int:
    """A node counts as a host however little it takes, since it keeps out all work that needs the whole."""
    if not lease.plan or lease.shape.within is not None:
        return 0
    # A job's shutdown comes on top of its time, and a reservation's out of it.
    kinds = ("run", "shutdown") if lease.is_reservation else ("run",)
    return lease.shape.nodes * sum(max(0, each.end - max(each.start, now)) for each in lease.plan if each.kind in kinds)


def check_queue(state: State, caller: Caller, joining: int = 1) -> None:
    """An array counts as one job."""
    most = state.cluster.access.max_waiting if state.cluster.access else None
    if caller.is_admin or most is None or not joining or len(state.jobs) + joining <= most:
        return
    waiting = [job.id for job in state.jobs.values() if job.user == caller.user and is_waiting(job)]
    if len(waiting) + joining > most:
        why = f"{caller.user} has {len(waiting):,} that wait or are held" + f" ({listed(waiting)})" * bool(waiting)
        why += f", to which this would add {joining:,}" * (joining > 1)
        refuse(caller, "max_waiting", counted(most, "job"), why, "Let some start, use an array, which counts as one")


def is_waiting(job: Job) -> bool:
    return "waiting" in job.counts and not job.shape.service


def check_staged(cluster: Cluster, caller: Caller, more_bytes: int, held_bytes: int = 0) -> None:
    most_mb = cluster.access.max_staged_mb if cluster.access else None
    if caller.is_admin or most_mb is None or held_bytes + more_bytes <= most_mb * 2**20:
        return
    if not held_bytes:
        refuse(caller, "max_staged", size(most_mb), f"this would stage {format_bytes(more_bytes)}", "Stage less")
    kept = "until an admin runs `gc`" if cluster.retention_s is None else f"for {span(cluster.retention_s)} after"
    why = (
        f"this would take {caller.user} over it. The files of their jobs count, this one's too, "
        f"while the jobs live and {kept}"
    )
    refuse(caller, "max_staged", size(most_mb), why, "Stage less")


def unbounded(cluster: Cluster) -> list[str]:
    """For `doctor`."""
    if cluster.access is None:
        return []
    off = "`off` says that this is meant."
    found = [
        f"`access.{key}` is not set, so a member may {risk}. {off}"
        for key, (field, risk) in KEYS.items()
        if getattr(cluster.access, field) is None and key not in cluster.turned_off
    ]
    if "*" not in cluster.roles:
        found.append(
            '`roles` has no entry "*", so a member whose role has no entry may hold the whole lab at once. '
            'Add one such as `"*": {max: {gpus: 4}}`, or `"*": {}` if this is meant.'
        )
    if cluster.history_s is None and "history" not in cluster.turned_off:
        found.append(f"`history` is not set, so the store keeps every job for ever. {off}")
    return found
