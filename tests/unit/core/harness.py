"""A cluster for the core's tests: it owns the clock, plays the hosts, and checks the state after every step."""

from collections import Counter
from contextlib import contextmanager
from itertools import count

import msgspec

from tests.unit.core.invariants import check_invariants, check_nothing_queued_fits
from workbench.core import round
from workbench.core.jobs import admission, commands, dead_hosts, gangs, holds, host_events, manual_launch, reservations
from workbench.core.jobs.modify import modify
from workbench.core.jobs.task_reports import on_task_reported
from workbench.core.services import deployment, instances
from workbench.formats.job.arrays import parse_array
from workbench.formats.job.options import CHANGE_RULES
from workbench.model.cluster import Cluster, HostConfig, Scheduling
from workbench.model.effects import Launch, Signal, Stage, TaskReported
from workbench.model.host import Gpu, Host, Inventory
from workbench.model.job import UNSUCCESSFUL, Job, Task
from workbench.model.lease import Lease
from workbench.model.request import Dependency, JobRequest, Staged
from workbench.model.service import Definition, Service
from workbench.model.service_instance import Instance

START = 1_000_000


class Attempt:
    """A process on a host, as a runner would keep it."""

    def __init__(self, launch, now):
        self.job, self.index, self.number, self.host = (
            launch.job.id,
            launch.task.index,
            launch.task.attempt,
            launch.task.host,
        )
        self.resumed = launch.task.checkpoint_on is not None
        self.limit_s = launch.task.time_s
        self.started_at = self.counted_at = now
        self.ran_s, self.fault = 0, None
        self.state, self.exit_code, self.cause = "running", None, None
        if launch.job.shape.delegated:
            self.state, self.started_at = "starting", None
        self.held = False

    def count_to(self, now):
        self.ran_s += (now - self.counted_at) * (self.state == "running")
        self.counted_at = now


class Sim:
    def __init__(self, *, roles=None, partitions=None, **scheduling):
        scheduling = {"shutdown_time_s": 0} | scheduling
        self.cluster = Cluster(
            name="test",
            state_dir="",
            roles=roles or {},
            partitions=partitions or {},
            scheduling=Scheduling(**scheduling),
        )
        self.now = START
        self.state = round.restore(self.cluster, self.now)
        self.jobs, self.tasks, self.leases, self.attempts, self.events = {}, {}, {}, {}, []
        self.silent = set()
        self.prunes = True
        self.slow = False
        """Whether orders to stop wait until `obey` is called."""
        self.unheeded = []
        self.in_flight = None
        """If a list, hosts' reports wait in it until `deliver` is called."""
        self._is_gathering = False
        self._tokens = count()

    @property
    def ledger(self):
        return self.state.ledger

    # Hosts

    def add_host(self, name, cpus=4, mem_mb=8192, gpus=0, **config):
        self.configure(hosts=(*self.cluster.hosts, HostConfig(name=name, **config)))
        devices = tuple(Gpu(f"{name}-gpu{index}", index, 16000) for index in range(gpus))
        host_events.on_connected(self.state, name, Inventory(cpus * 1000, mem_mb, devices))
        self.decide()

    def configure(self, **changes):
        self.cluster = msgspec.structs.replace(self.cluster, **changes)
        host_events.configure(self.state, self.cluster)

    def cut(self, host):
        self.silent.add(host)
        host_events.on_disconnected(self.state, host, "no answer")
        self.decide()

    def reconnect(self, *hosts):
        for host in hosts:
            self.silent.discard(host)
            tasks = self.state.tasks_on(host)
            host_events.on_connected(self.state, host, self.state.hosts[host].found)
            for task in tasks:
                attempt = self.attempts.get((task.job, task.index, task.attempt))
                report = self._report_of(attempt) if attempt else TaskReported(attempt=task.attempt, state="unknown")
                on_task_reported(self.state, task.job, task.index, report, resync=True)
        self.decide()

    def declare_dead(self, host):
        for attempt in self.alive():
            if attempt.host == host:
                attempt.state, attempt.cause = "ended", "lost"
        dead_hosts.declare_dead(self.state, host, "ops", lambda job, task: f"{task.id}.{task.attempt}")
        self.decide()

    def drain(self, host, reason="maintenance"):
        host_events.set_drained(self.state, host, reason, "ops")
        self.decide()

    def restart(self, down_s=0, from_backup=False):
        """As the controller does it: only what the records hold survives."""
        old = self.state

        def stored(records, kind):
            return msgspec.json.decode(msgspec.json.encode(list(records)), type=list[kind])

        tasks = (task for tasks in old.tasks.values() for task in tasks.values())
        records = stored(old.hosts.values(), Host), stored(old.jobs.values(), Job), stored(tasks, Task)
        were_up, self.silent = old.hosts.keys() - self.silent, set(old.hosts)
        self._let_hosts_run(self.now + down_s)
        self.state = round.restore(
            self.cluster,
            self.now,
            *records,
            stored((each for each in old.ledger.leases.values() if not each.offered), Lease),
            stored(old.services.values(), Service),
            self.jobs.get,
        )
        self.state.last_job_id, self.ledger.last_id = old.last_job_id, old.ledger.last_id
        self.ledger.prunes, self.ledger.budget = self.prunes, old.ledger.budget
        if from_backup:
            holds.after_restore(self.state, stops_forgotten=False)
        self.jobs |= self.state.jobs
        self.leases |= self.ledger.leases
        self.tasks |= {(task.job, task.index): task for tasks in self.state.tasks.values() for task in tasks.values()}
        round.tick(self.state, self.now)
        self.decide()
        for host in sorted(self.state.hosts.keys() - were_up):
            self.cut(host)
        self.reconnect(*sorted(were_up & self.state.hosts.keys()))

    # Users

    def request(self, command=("work",), cpus=1, gpus=0, array=None, at=None, deadline=None, **fields):
        return JobRequest(
            command=command,
            cpus_milli=int(cpus * 1000),
            gpus_milli=int(gpus * 1000),
            array=array and parse_array(array),
            at=None if at is None else START + at,
            deadline=None if deadline is None else START + deadline,
            **fields,
        )

    @staticmethod
    def staged(name, size_mb):
        return Staged(name * 64, 1, size_mb * 2**20)

    @staticmethod
    def after(*jobs, kind="ok", delay_s=0):
        return tuple(Dependency(job, kind, delay_s) for job in jobs)

    def submit(self, user="ada", **fields):
        try:
            job = admission.admit(self.state, self.request(**fields), user, self.token(), self.jobs)
            admission.enter(self.state, job, lambda lease: True)
        finally:
            self.decide()
        return job.id

    def reserve(self, user="ada", **fields):
        request = self.request(command=(), **fields)
        try:
            lease = reservations.reserve(
                self.state, request, admission.shape_of(self.state, request), user, lambda _: True
            )
        finally:
            self.decide()
        return lease.id

    def cancel(self, job, index=None):
        commands.cancel(self.state, self.jobs[job], index, "ada")
        self.decide()

    def requeue(self, job):
        task = next(task for task in self.state.tasks[job].values() if task.order)
        commands.requeue(self.state, self.jobs[job], task.index, task.attempt, "ada")
        self.decide()

    def hold(self, job, held=True):
        if held:
            commands.check_can_hold(self.state, self.jobs[job])
        commands.set_held(self.state, self.jobs[job], held, "ada")
        self.decide()

    def retry(self, *jobs, indexes=None):
        commands.retry(self.state, [self._retry_of(job, indexes) for job in jobs], "ada")
        self.decide()

    def _retry_of(self, job, indexes):
        live, tasks = self.state.tasks.get(job, {}), [task for (of, _), task in sorted(self.tasks.items()) if of == job]
        again = [task for task in tasks if task.state in UNSUCCESSFUL and task.index not in live]
        if again and self.jobs[job].shape.nodes > 1:
            again = [task for task in tasks if task.hosts]
        again = [task for task in again if indexes is None or task.index in indexes]
        ended = {number: other for number, other in self.jobs.items() if number not in self.state.jobs}
        return commands.Retry(self.jobs[job], again, indexes, ended)

    def modify(self, job, **changes):
        try:
            request = msgspec.structs.replace(self.jobs[job].request, **changes)
            modify(self.state, self.jobs[job], request, "ada", self.jobs, CHANGE_RULES)
        finally:
            self.decide()

    def launch(self, job, *hosts):
        try:
            manual_launch.launch(self.state, self.jobs[job], hosts, "ops")
        finally:
            self.decide()

    def cancel_lease(self, lease):
        reservations.cancel(self.state, self.ledger.leases[lease], "ada")
        self.decide()

    def extend(self, lease, more_s):
        try:
            reservations.extend(self.state, self.ledger.leases[lease], more_s, "ada")
        finally:
            self.decide()

    # Services

    def apply(self, name="/web", count=1, command=("v1",), instance=None, strategy=None, **fields):
        request = self.request(command=command, instance=Instance(service=name, **instance or {}), **fields)
        deployment.apply(
            self.state, Definition(request=request, instances=count, **strategy or {}), "ada", self.token()
        )
        self.decide()

    def token(self):
        return f"{next(self._tokens):016x}"

    def instances(self, name="/web"):
        """The host and command of each process."""
        return sorted(
            (each.host, self.jobs[each.job].request.command[0])
            for each in self.alive()
            if self.jobs[each.job].name == name
        )

    def check(self, attempt, healthy, failure=None):
        instances.on_checked(
            self.state, attempt.job, attempt.index, attempt.number, healthy=healthy, ready=healthy, failure=failure
        )
        self.decide()

    # Time and tasks

    def alive(self):
        return [attempt for attempt in self.attempts.values() if attempt.state != "ended"]

    def finish(self, job, index=0, exit_code=0):
        attempt = next(each for each in self.alive() if (each.job, each.index) == (job, index))
        self.end(attempt, "exited", exit_code)
        self.decide()

    def end(self, attempt, cause, exit_code):
        attempt.count_to(self.now)
        attempt.state, attempt.cause, attempt.exit_code = "ended", cause, exit_code
        self._report(attempt)

    def obey(self):
        orders, self.unheeded = self.unheeded, []
        for attempt, cause in orders:
            if attempt.state != "ended":
                self.end(attempt, cause, 143)
        self.decide()

    def run_until(self, offset):
        """Move the clock to `offset` seconds after the start, stopping wherever something happens."""
        while self.now < START + offset:
            limits = (
                each.counted_at + each.limit_s - each.ran_s
                for each in self.alive()
                if each.limit_s and each.state == "running"
            )
            stop = min(START + offset, round.next_wake(self.state) or START + offset, *limits)
            self._let_hosts_run(max(stop, self.now))
            round.tick(self.state, self.now)
            self.decide()

    def _let_hosts_run(self, until):
        self.now = until
        for attempt in self.alive():
            attempt.count_to(until)
            if attempt.limit_s is not None and attempt.ran_s >= attempt.limit_s:
                if attempt.host not in self.silent:
                    round.tick(self.state, self.now)
                self.end(attempt, "time_limit", 143)

    @contextmanager
    def one_round(self):
        """All that happens inside is decided on once, at the end."""
        self._is_gathering = True
        try:
            yield
        finally:
            self._is_gathering = False
        self.decide()

    def deliver(self, host=None):
        """Hosts tell how things stand, so an attempt that began and ended meanwhile is reported once."""
        due = [attempt for attempt in dict.fromkeys(self.in_flight) if host in (None, attempt.host)]
        self.in_flight = [attempt for attempt in self.in_flight if attempt not in due]
        for attempt in due:
            self._tell(attempt)
        self.decide()

    def commit(self, changes):
        self.jobs |= changes.jobs
        self.tasks |= changes.tasks
        self.leases |= changes.leases
        self.events += changes.events
        self.check_round(changes)
        if not self.ledger.carried.is_unfinished:
            check_nothing_queued_fits(self.ledger)

    def check_round(self, changes):
        check_invariants(self.state, self.alive())

    def decide(self):
        while not self._is_gathering:
            changes = round.decide(self.state)
            self.commit(changes)
            orders = [each for each in changes.effects if isinstance(each, Launch | Signal) and each.task.order]
            stagings = [
                each.lease
                for each in changes.effects
                if isinstance(each, Stage) and self.silent.isdisjoint(each.lease.hosts)
            ]
            if not orders and not stagings and not self.ledger.carried.is_unfinished:
                return
            for lease in filter(gangs.is_staging, stagings):
                gangs.on_gang_staged(self.state, lease.id, self.state.tasks_under(lease)[0].attempt, 29500)
            for order, task in [(order, msgspec.structs.replace(order.task)) for order in orders]:
                if task.host not in self.silent:
                    self._carry_out(order, task)

    def _carry_out(self, order, task):
        key = (task.job, task.index, task.attempt)
        attempt = self.attempts.get(key)
        if isinstance(order, Launch):
            if attempt is None:
                self.attempts[key] = Attempt(Launch(order.job, task, order.lease), self.now)
                self._report(self.attempts[key])
        elif attempt is None:
            if order.action == "stop":
                attempt = self.attempts[key] = Attempt(Launch(order.job, task, None), self.now)
                attempt.started_at = None
                self.end(attempt, "stopped", None)
        elif attempt.state != "ended":
            attempt.count_to(self.now)
            if order.action == "set_time_limit":
                attempt.limit_s = task.time_s
            elif order.action in ("hold", "release"):
                attempt.held = order.action == "hold"
            elif order.action in ("suspend", "resume"):
                attempt.state = "suspended" if order.action == "suspend" else "running"
                self._report(attempt)
            elif self.slow:
                self.unheeded.append((attempt, "stopped" if order.action == "stop" else "checkpointed"))
            else:
                self.end(attempt, "stopped" if order.action == "stop" else "checkpointed", 143)

    def _report_of(self, attempt):
        ago = None if attempt.started_at is None else self.now - attempt.started_at
        cause = attempt.cause or "exited"
        return TaskReported(
            attempt=attempt.number,
            state=attempt.state,
            started_ago_s=ago,
            ended_ago_s=self.now - attempt.counted_at,
            exit_code=attempt.exit_code,
            cause=cause,
            fault=attempt.fault,
        )

    def _report(self, attempt):
        if self.in_flight is None:
            self._tell(attempt)
        else:
            self.in_flight.append(attempt)

    def _tell(self, attempt):
        if attempt.host not in self.silent:
            on_task_reported(self.state, attempt.job, attempt.index, self._report_of(attempt))

    # Looking

    def state_of(self, job):
        return self.jobs[job].state

    def running(self, job):
        return sorted(each.index for each in self.alive() if each.job == job and each.state == "running")

    def hosts_of(self, job):
        return Counter(each.host for each in self.alive() if each.job == job)

    def lease_of(self, job):
        return max(
            (lease for lease in self.leases.values() if lease.job == job and (lease.past or lease.plan)),
            key=lambda lease: lease.id,
        )

    def segments(self, lease):
        """Those with a length, in seconds from the start."""
        lease = self.leases[lease] if isinstance(lease, int) else lease
        return [
            (each.kind, each.start - START, each.end - START)
            for each in lease.past + lease.plan
            if each.end > each.start
        ]
