"""Partitions that another scheduler runs.

Such a partition is one host that is marked as delegated. Its tasks are handed over at once, under leases that take
nothing, and wait there until that host reports them running. Dependencies, retries and holds work as anywhere else.
"""

from workbench.core.jobs.job_lifecycle import reconcile_job, withdraw
from workbench.core.state import State


def overflow(state: State) -> bool:
    """Hand over the jobs that could not start at once in the partition that they prefer. Return whether any were."""
    moved = False
    for job in [state.jobs.get(job_id) for job_id in sorted(state.may_overflow)]:
        if job is None or job.fallback is None or job.next_lease is None:
            continue
        if job.fallback.shape.partition not in state.cluster.partitions:
            continue
        eligible = state.ledger.calendar.eligible(job.shape, job.role)
        if any(capacity.host.link == "connecting" for capacity in eligible):
            continue
        withdraw(state, job)
        job.shape, job.time_s, job.fallback = job.fallback.shape, job.fallback.time_s, None
        state.note("job.overflowed", f"{job.name} could not start now, so it goes to {job.shape.partition}", job=job.id)
        reconcile_job(state, job)
        moved = True
    state.may_overflow = {
        number for number in state.may_overflow if number in state.jobs and state.jobs[number].fallback
    }
    return moved
