"""Tell of bookings that start soon, and of batch jobs that have used the part of their time that they named."""

from collections.abc import Iterator

from workbench.core.state import State
from workbench.model.lease import Lease
from workbench.model.wording import listed, span

SOON = 1
"""A bit of `Lease.reminded`. The others are those of `--mail-type`."""
_PER_CENT_OF_BIT = {128: 50, 64: 80, 32: 90}


def due(state: State, now: float) -> Iterator[tuple[Lease, int]]:
    """Whoever has only just booked needs no reminder."""
    before_s = state.cluster.member_notices.remind_before_s
    for lease in state.ledger.guaranteed.values():
        is_ahead = not lease.has_started and not lease.shape.service and not lease.reminded & SOON
        if is_ahead and (lease.queued_at or 0) < lease.start - before_s <= now:
            yield lease, SOON
    for job in state.jobs.values():
        if job.started_at is None or job.time_s is None or not (bits := int(job.request.slurm.get("mail_type", 0))):
            continue
        for lease in state.job_leases[job.id].values():
            if lease.phase == "run" and not lease.shape.delegated:
                used = 100 * (1 - (max(each.end for each in lease.plan if each.kind == "run") - now) / job.time_s)
                yield from (
                    (lease, bit) for bit, at in _PER_CENT_OF_BIT.items() if bits & ~lease.reminded & bit and used >= at
                )


def remind(state: State) -> None:
    ledger = state.ledger
    for lease, bit in list(due(state, state.clock)):
        lease.reminded |= bit
        ledger.changed[lease.id] = lease
        if bit == SOON:
            kind, what = ("maintenance.soon", "maintenance") if lease.shape.maintenance else ("lease.soon", "booking")
            text = f"the {what} of {listed(lease.hosts)} starts at {ledger.show_time(lease.start)}"
        else:
            limit = span(state.jobs[lease.job or 0].time_s or 0)
            kind, text = "job.time_used", f"{lease.name} has used {_PER_CENT_OF_BIT[bit]}% of its time limit, {limit}"
        state.note(kind, text, lease=lease.id, job=lease.job)
