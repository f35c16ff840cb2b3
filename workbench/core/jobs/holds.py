"""The holds that the controller itself puts on jobs. Unlike a user's, they also keep a booked job from starting."""

from collections.abc import Container

from workbench.core.jobs.commands import set_held
from workbench.core.state import State
from workbench.model.job import Job


def misplaced(state: State, former: Container[str], members: Container[str]) -> list[Job]:
    """The jobs to hold because their user has left the lab, and those to release because their user is back."""
    return [
        job
        for job in state.jobs.values()
        if (job.user in members if job.held_for == "membership" else job.user in former and _can_hold(job))
    ]


def follow_membership(state: State, former: Container[str], members: Container[str]) -> None:
    for job in misplaced(state, former, members):
        if job.held_for == "membership":
            set_held(state, job, False, None)
        else:
            set_held(state, job, True, None, held_for="membership")


def after_restore(state: State, *, stops_forgotten: bool) -> None:
    """Running jobs are held too, since what has become of them may have led to another attempt."""
    state.note("cluster.restored", "the store was restored from a backup, and its live jobs are held")
    for host in state.hosts.values():
        state.changes.hosts[host.name] = host
        if not host.config.delegated and host.config.transport != "simulated":
            host.forgotten_tasks = "stop" if stops_forgotten else "await"
    for job in list(state.jobs.values()):
        if job.held_for == "membership" or (job.held and job.has_separate_tasks and state.job_leases[job.id]):
            job.held_for, state.changes.jobs[job.id] = "restore", job
        elif _can_hold(job):
            set_held(state, job, True, None, held_for="restore")


def on_seen_alive(state: State, job: Job) -> None:
    """The attempt that the backup knew still runs, so there has been no later one. Of an array, that says nothing."""
    if job.held_for == "restore" and not job.has_separate_tasks:
        set_held(state, job, False, None)


def _can_hold(job: Job) -> bool:
    return not job.held and not job.shape.service
