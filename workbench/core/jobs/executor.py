"""Run tasks under their leases: turn each step of a lease into orders for hosts."""

from workbench.core import subscriptions
from workbench.core.calendar.ports import assign_ports
from workbench.core.jobs import gangs
from workbench.core.jobs.job_lifecycle import drop_waiting_tasks, forget_lease, reconcile_job, release_if_vacated
from workbench.core.scheduler.explain import yield_warning
from workbench.core.scheduler.lease_lifecycle import begin_shutdown
from workbench.core.state import State
from workbench.model.effects import Launch, Prepare, Signal, Stage
from workbench.model.job import Fate, Job, Task
from workbench.model.lease import Lease, node_slots
from workbench.model.reasons import Reason


class JobExecutor:
    """It runs every lease on real hosts."""

    def __init__(self, state: State) -> None:
        self.state = state

    def prepare(self, lease: Lease) -> None:
        if lease.job is not None:
            self.state.changes.effects.append(Prepare(self.state.jobs[lease.job], lease))
        elif lease.image is not None:
            self.state.changes.effects.append(Prepare(None, lease))

    def start(self, lease: Lease) -> None:
        state = self.state
        if lease.job is None:
            if not lease.shape.maintenance:
                state.note("lease.started", f"reservation {lease.id} started", lease=lease.id, user=lease.user)
            return
        job = state.jobs[lease.job]
        if lease.kind == "reservation":
            state.note("lease.started", f"the booking of {job.name} started", lease=lease.id, job=job.id)
        job.fallback = None
        if job.next_lease == lease.id:
            job.next_lease = None
            lease.tasks = [job.pending.pop_lowest() for _ in range(lease.shape.nodes)]
        if job.request.instance is not None:
            lease.ports = assign_ports(state.ledger.calendar, lease, job.request.instance, job.token)
        for index, slot in zip(lease.tasks, node_slots(lease.slots), strict=True):
            _launch(state, job, state.tasks[job.id].setdefault(index, Task(job.id, index)), lease, slot.host)
        lease.port = lease.culprit = None
        if gangs.is_staging(lease):
            state.changes.effects.append(Stage(job, lease))
        if warning := yield_warning(state.ledger, lease):
            state.note("job.warned", f"{job.name} {warning}", job=job.id, lease=lease.id)
        reconcile_job(state, job)

    def suspend(self, lease: Lease) -> None:
        if lease.shape.nodes > 1 and lease.port is None:
            gangs.unstage(self.state, lease, Reason("unstaged", "a booking needed its hosts before they were staged"))
            return
        for task in _on_hosts(self.state, lease):
            if lease.preempt == "suspend":
                task.order = "suspend"
            elif task.state == "starting":  # It has nothing to save, and may not yet handle the signal.
                task.order, task.fate = "stop", "waiting"
            else:
                task.order = "checkpoint"
                self.state.move(task, "stopping")
            task.why = Reason("yielding", "making room for a booking")
            send_order(self.state, task)

    def resume(self, lease: Lease) -> None:
        for task in _on_hosts(self.state, lease):
            task.order, task.why = "run", None
            send_order(self.state, task)

    def stop(self, lease: Lease) -> None:
        if lease.offered:
            subscriptions.expire(self.state, lease)
        elif lease.job is None:
            vacate(self.state, lease, "timed_out", Reason("lease_ended", f"reservation {lease.id} ended"))
        elif lease.cut == "requeue":
            stop_tasks(self.state, lease, "waiting", Reason("requeued", "requeued to make room for a booking"))
        elif lease.cut == "window" and lease.shape.within is not None:
            stop_tasks(self.state, lease, "timed_out", Reason("lease_ended", f"reservation {lease.shape.within} ended"))
        elif lease.cut == "window":
            never_ran = all(task.state == "starting" for task in self.state.tasks_under(lease))
            fate: Fate = "waiting" if never_ran and not lease.is_guaranteed else "timed_out"
            stop_tasks(
                self.state, lease, fate, Reason("preempted", "it started late, and a booking needed its resources")
            )
        elif any(task.state == "starting" for task in self.state.tasks_under(lease)):
            stop_tasks(self.state, lease, "timed_out", Reason("lease_ended", "its lease ended before it had started"))
        # Otherwise the runner ends it at its limit, by the clock that began with the process.

    def miss(self, lease: Lease) -> None:
        state = self.state
        lease.why = missed = Reason("missed", f"missed: {lease.reason or 'its time passed before it could start'}")
        state.note("lease.missed", f"lease {lease.id} was {lease.reason}", lease=lease.id, job=lease.job)
        if lease.job is None:
            vacate(state, lease, "cancelled", missed.after(f"reservation {lease.id} was "))
            return
        job = state.jobs[lease.job]
        forget_lease(state, lease)
        drop_waiting_tasks(state, job, missed.after("its booking was "))
        reconcile_job(state, job)


def _launch(state: State, job: Job, task: Task, lease: Lease, host: str) -> None:
    task.hosts = [*task.hosts, host]
    if task.checkpoint_on is None:
        task.fresh_attempt = task.attempt
    task.lease, task.order, task.fate, task.unstarted = lease.id, "run", None, None
    task.journal = task.why = task.exit_code = task.started_at = task.ended_at = task.used = None
    if host not in job.ran_on:
        job.ran_on = [*job.ran_on, host]
    task.time_s = job.time_s if lease.shape.delegated else attempt_limit_s(lease)
    state.move(task, "waiting" if lease.shape.delegated else "starting")
    if lease.shape.nodes == 1 or lease.shape.delegated:
        state.changes.effects.append(Launch(job, task, lease))


def attempt_limit_s(lease: Lease) -> int | None:
    """What is left of the time limit. Loading a checkpoint does not count against it."""
    if lease.duration_s is None or lease.shape.service:
        return None
    resuming_s = sum(segment.end - segment.start for segment in lease.plan[:1] if segment.kind == "resume")
    return max(1, lease.duration_s - lease.done_s) + resuming_s


def _on_hosts(state: State, lease: Lease) -> list[Task]:
    return [task for task in state.tasks_under(lease) if task.order not in (None, "stop")]


def send_order(state: State, task: Task) -> None:
    assert task.order is not None
    state.touch(task)
    state.changes.effects.append(Signal(state.jobs[task.job], task, "resume" if task.order == "run" else task.order))


def stop_tasks(state: State, lease: Lease, fate: Fate, reason: Reason) -> None:
    """Shut a started lease down. A cancellation overrides any earlier cause."""
    begin_shutdown(state.ledger, lease)
    for task in state.tasks_under(lease):
        if task.order is None or (task.order == "stop" and fate != "cancelled"):
            continue
        task.order, task.fate, task.why = "stop", fate, reason
        state.move(task, "stopping")
        send_order(state, task)


def stop_job(state: State, job: Job, fate: Fate, reason: Reason) -> None:
    drop_waiting_tasks(state, job, reason)
    for lease in list(state.job_leases[job.id].values()):
        stop_tasks(state, lease, fate, reason)
    reconcile_job(state, job)


def vacate(state: State, reservation: Lease, fate: Fate, reason: Reason) -> None:
    """The jobs in a reservation end with it."""
    for job in [job for job in state.jobs.values() if job.shape.within == reservation.id]:
        if job.id in state.jobs:
            stop_job(state, job, fate, reason)
    if reservation.id in state.ledger.leases:
        release_if_vacated(state, reservation)
