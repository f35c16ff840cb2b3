"""All that the core knows, and what has changed in it since the controller last looked."""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable
from heapq import heappush

from msgspec import Struct

from workbench.core.scheduler.ledger import Executor, Ledger
from workbench.core.scheduler.offer_log import Offer
from workbench.model.cluster import Amounts, Cluster, Scheduling
from workbench.model.effects import Effect, Event
from workbench.model.host import Host, StaleAttempt
from workbench.model.job import Job, Task, TaskState
from workbench.model.lease import Lease
from workbench.model.service import Service


class Subscription(Struct):
    """A user's own scheduler, and the offers that it has yet to answer."""

    bid: Lease
    timeout_s: int
    open: dict[int, tuple[Offer, Lease]] = {}
    filters: dict[str, tuple[int, Amounts]] = {}
    """For each host, until when offers that fit inside the declined one are kept back."""

    @property
    def id(self) -> int:
        return self.bid.id


class Changes:
    """To be stored in one transaction. Only then may the effects be carried out."""

    def __init__(self) -> None:
        self.new_jobs: dict[int, Job] = {}
        """Those whose request has to be stored."""
        self.jobs: dict[int, Job] = {}
        self.whole_jobs: set[int] = set()
        """Those whose tasks have changed without having a record."""
        self.tasks: dict[tuple[int, int], Task] = {}
        self.leases: dict[int, Lease] = {}
        self.services: dict[str, Service | None] = {}
        self.has_offers = False
        """Whether offers to subscriptions were made or closed."""
        self.hosts: dict[str, Host | None] = {}
        self.has_dead_hosts = False
        """Whether `State.dead_hosts` has changed."""
        self.receipts: dict[str, int] = {}
        """The lease that a client's call booked or extended, by the call's token."""
        self.first_starts: list[tuple[Job, Lease]] = []
        """The jobs that have begun, each with the lease that it began under."""
        self.events: list[Event] = []
        self.effects: list[Effect] = []


class State:
    """Only live work is here. What has ended is in the store."""

    def __init__(self, make_executor: Callable[["State"], Executor]) -> None:
        self.cluster = Cluster(name="", state_dir="")
        self.ledger = Ledger(Scheduling(), make_executor(self))
        self.clock = 0.0
        """The time of the event in hand. The calendar counts its whole seconds."""
        self.hosts: dict[str, Host] = {}
        self.leaving: list[str] = []
        """The hosts that are no longer in the cluster file."""
        self.dead_hosts: dict[str, list[StaleAttempt]] = {}
        """Those declared dead. An entry outlives its host, which may be put back in the cluster file."""
        self.jobs: dict[int, Job] = {}
        self.last_job_id = 0
        self.last_task_id = 0
        """The last of `task_ids` that an array was given."""
        self.tasks: dict[int, dict[int, Task]] = {}
        """By job and index."""
        self.job_leases: dict[int, dict[int, Lease]] = {}
        self.dependents: dict[int, set[int]] = {}
        self.pairs: dict[int, set[int]] = {}
        """Of an array's dependents, those that follow it index by index."""
        self.untold: deque[tuple[int, Job]] = deque()
        """The followers that have yet to hear that a job has started or ended, each with that job."""
        self.is_telling = False
        self.namesakes: dict[tuple[str, str], list[int]] = {}
        """The live jobs of each user and name, in order."""
        self.begins: list[tuple[int, int]] = []
        """A heap of the times at which jobs may join the queue. Job 0 just asks for a pass."""
        self.ledger.calendar.siblings = lambda lease: self.job_leases.get(lease.job or 0, {}).values()
        self.subscriptions: dict[int, Subscription] = {}
        self.services: dict[str, Service] = {}
        self.service_jobs: dict[str, set[int]] = {}
        """The live jobs of each service's versions."""
        self.service_alarms: dict[str, int] = {}
        self.services_layout = -1
        self.failed_instances: list[tuple[Job, Task]] = []
        """Those that ended unasked since their services were last looked at."""
        self.is_closing = False
        """All work is being stopped, so services start nothing."""
        self.may_overflow: set[int] = set()
        """The jobs that have a fallback."""
        self.proven_hosts: dict[int, set[str]] = {}
        """By job: the hosts that have run one of its tasks well. A restart forgets them, and they are proven again."""
        self.jobs_to_steer: set[int] = set()
        """Those that may have to avoid other hosts than they do."""
        self.has_leases_at_risk = False
        self.changes = Changes()

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        changed, self.ledger.changed = self.ledger.changed, {}
        changes.leases = {lease.id: lease for lease in changed.values() if not lease.offered}
        changes.has_offers = len(changes.leases) < len(changed)
        return changes

    def adopt_job(self, job: Job) -> None:
        self.jobs[job.id] = self.changes.jobs[job.id] = job
        self.tasks[job.id], self.job_leases[job.id] = {}, {}
        self.list_name(job)
        self.watch_dependencies(job)
        if job.fallback is not None:
            self.may_overflow.add(job.id)
        if job.shape.service:
            self.service_jobs.setdefault(job.name, set()).add(job.id)

    def list_name(self, job: Job) -> None:
        insort(self.namesakes.setdefault((job.user, job.name), []), job.id)

    def unlist_name(self, job: Job) -> None:
        ids = self.namesakes[job.user, job.name]
        del ids[bisect_left(ids, job.id)]
        if not ids:
            del self.namesakes[job.user, job.name]

    def watch_dependencies(self, job: Job) -> None:
        for other in job.follows:
            self.dependents.setdefault(other, set()).add(job.id)
            if other == job.paired_with:
                self.pairs.setdefault(other, set()).add(job.id)
        if job.begin_at is not None:
            heappush(self.begins, (job.begin_at, job.id))

    def adopt_lease(self, lease: Lease) -> None:
        if lease.job is not None:
            self.job_leases[lease.job][lease.id] = lease
        self.ledger.adopt(lease)

    def tasks_under(self, lease: Lease) -> list[Task]:
        return [] if lease.job is None else [self.tasks[lease.job][index] for index in lease.tasks]

    def tasks_on(self, host: str) -> list[Task]:
        """Those with an attempt that may be alive there."""
        calendar = self.ledger.calendar
        capacities = (
            capacities[host] for capacities in (calendar.capacities, *calendar.inner.values()) if host in capacities
        )
        leases = (lease for capacity in capacities for lease in capacity.leases.values() if lease.has_started)
        return [task for lease in leases for task in self.tasks_under(lease) if task.order and task.host == host]

    def move(self, task: Task, new: TaskState) -> None:
        job = self.changes.jobs[task.job] = self.jobs[task.job]
        job.recount(task.state, new)
        task.state = new
        self.touch(task)

    def touch(self, task: Task) -> None:
        self.changes.tasks[task.job, task.index] = task

    def note(
        self,
        kind: str,
        message: str,
        *,
        user: str | None = None,
        job: int | None = None,
        task: Task | None = None,
        host: str | None = None,
        lease: int | None = None,
        service: str | None = None,
    ) -> None:
        if task is not None:
            job, host = task.job, task.host if task.hosts else None
        if job in self.jobs and (instance := self.jobs[job].request.instance) is not None:
            service = instance.service
        if user and self.cluster.access and kind != "lease.started" and not message.endswith(f" by {user}"):
            message += f", by {user}"  # In a shared lab, every line says who did it. Nobody starts a lease.
        task_id = task.id if task else None
        self.changes.events.append(Event(self.clock, kind, message, user, job, task_id, host, lease, service))
