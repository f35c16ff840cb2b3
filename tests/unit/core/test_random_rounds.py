"""Seeded histories in which reports come late, several things fall in one round, and the cluster file changes."""

import os
from contextlib import suppress

import msgspec
import pytest
from msgspec.structs import replace

from tests.unit.core.harness import START, Sim
from tests.unit.core.invariants import check_jobs
from tests.unit.core.test_random_events import History, check_that_all_work_ends, random_resources
from workbench.core import round
from workbench.core.jobs import admission, host_events
from workbench.model.cluster import Partition, Role
from workbench.model.effects import Launch
from workbench.model.errors import InputError, Refused

SEEDS = range(int(os.environ.get("WORKBENCH_TEST_SEEDS", "20")))
ROUNDS = 60

encode = msgspec.json.encode


class Audited(Sim):
    """It checks what is stored and what is launched. A host that shrinks is overcommitted, so the calendar is not."""

    def __init__(self, **settings):
        self.stored, self.stored_state, self.cancelled = {}, None, set()
        self.given_up = set()
        super().__init__(**settings)

    def check_round(self, changes):
        check_jobs(self.state, self.alive())
        self._check_store(changes)
        for effect in changes.effects:
            if isinstance(effect, Launch) and effect.task.order != "stop":
                self._check_launch(effect.job, effect.task)

    def _check_store(self, changes):
        state = self.state
        tasks = {(task.job, task.index): task for tasks in state.tasks.values() for task in tasks.values()}
        leases = {lease.id: lease for lease in state.ledger.leases.values() if not lease.offered}
        for kind, live in {"jobs": state.jobs, "tasks": tasks, "leases": leases, "services": state.services}.items():
            now = {key: encode(record) for key, record in live.items()}
            if state is self.stored_state:  # Otherwise it has only just been loaded.
                written = {key: now.get(key) for key in getattr(changes, kind)}
                stored = {key: record for key, record in (self.stored[kind] | written).items() if record}
                assert stored == now, f"a restart would find other {kind}"
            self.stored[kind] = now
        self.stored_state = state

    def _check_launch(self, job, task):
        assert job.id not in self.cancelled, f"job {job.id} runs after it was cancelled"
        is_new = (job.id, task.index, task.attempt) not in self.attempts
        assert not is_new or job.held_for != "restore", f"task {task.id} may have run after the backup"
        if job.paired_with is not None:
            assert self.tasks[job.paired_with, task.index].state == "succeeded", f"task {task.id} did not wait"
        before = self.attempts.get((job.id, task.index, task.attempt - 1))
        if before is not None and job.shape.nodes == 1 and before.host not in self.given_up:
            assert before.exit_code != 0, f"task {task.id} runs after it succeeded"

    def declare_dead(self, host):
        self.given_up.add(host)
        super().declare_dead(host)

    def cancel(self, job, index=None):
        if index is None and not self.jobs[job].shape.service:
            self.cancelled.add(job)
        super().cancel(job, index)

    def retry(self, *jobs, indexes=None):
        with self.one_round():
            super().retry(*jobs, indexes=indexes)
            self.cancelled -= set(jobs)


class Rounds(History):
    def __init__(self, seed):
        super().__init__(seed, Audited)
        sim = self.sim
        sim.configure(partitions={"part": Partition(hosts=tuple(sim.state.hosts)[:2])})
        sim.in_flight, self.original = [], sim.cluster
        self.found = {name: host.found for name, host in sim.state.hosts.items()}

    def step(self):
        rng, sim = self.rng, self.sim
        if rng.random() < 0.3:
            with suppress(Refused, InputError):
                rng.choice([self.wait] * 5 + [self.retry] * 3 + [self.book] * 2 + [self.restart])()
            return
        actions = [self.submit, self.submit_more, self.finish, self.deliver] * 3 + [self.meddle, self.modify] * 2
        actions += [self.tick, self.launch, self.deploy, self.change_lease, self.reload, self.fault, sim.obey]
        with sim.one_round():
            for action in rng.choices(actions, k=rng.randint(1, 5)):
                with suppress(Refused, InputError):
                    action()

    def submit_more(self):
        """Small jobs, so that many of them run."""
        rng, sim = self.rng, self.sim
        fields = {"cpus": 0.5, "time_s": rng.choice([None, 20, 100]), "retries": rng.choice([0, 2])}
        fields |= {"preempt": rng.choice([None, "suspend", "checkpoint", "requeue"])}
        fields |= {"partition": rng.choice([None, None, "part"]), "requeue": rng.choice([None, None, True, False])}
        arrays = [job.id for job in sim.state.jobs.values() if job.request.array]
        kinds = [{"array": "0-3"}, {"nodes": rng.choice([2, 3]), "pack": True, "script": rng.choice([None, "true"])}]
        if arrays:
            kinds.append({"array": "0-3", "after": sim.after(rng.choice(arrays), kind="same_index")})
        sim.submit(**fields | rng.choice(kinds))

    def book(self):
        fields = random_resources(self.rng) | {"at": self.sim.now - START + self.rng.choice([5, 20]), "time_s": 30}
        self.rng.choice([self.sim.reserve, self.sim.submit])(**fields, force=True)

    def tick(self):
        self.sim._let_hosts_run(self.sim.now + 1)
        round.tick(self.sim.state, self.sim.now)

    def wait(self):
        if self.rng.random() < 0.7:
            self.sim.deliver()
        super().wait()

    def deliver(self):
        self.sim.deliver(self.rng.choice([None, *self.found]))

    def finish(self):
        rng, sim = self.rng, self.sim
        running = [attempt for attempt in sim.alive() if attempt.state == "running"]
        for attempt in rng.sample(running, min(len(running), rng.randint(1, 3))):
            cause, exit_code = rng.choice([("exited", 0), ("exited", 0), ("exited", 1), ("lost", None)])
            if sim.state.tasks[attempt.job][attempt.index].started_at is None and rng.random() < 0.3:
                cause, exit_code, attempt.started_at = "launch_failed", None, None
                attempt.fault = rng.choice([None, "host", "job"])
            sim.end(attempt, cause, exit_code)

    def meddle(self):
        rng, sim = self.rng, self.sim
        if jobs := [job for job in sim.state.jobs if job in sim.jobs]:
            job, kind = rng.choice(jobs), rng.randrange(4)
            if kind < 2:
                sim.cancel(job, rng.randrange(4) if kind and sim.jobs[job].has_separate_tasks else None)
            else:
                sim.hold(job, kind == 2)

    def retry(self):
        rng, sim = self.rng, self.sim
        if jobs := [job.id for job in sim.jobs.values() if job.unsuccessful or job.skipped]:
            chosen = sorted(set(rng.choices(jobs, k=rng.choice([1, 1, 2]))))
            is_array = all(sim.jobs[job].request.array for job in chosen)
            sim.retry(*chosen, indexes={rng.randrange(4)} if is_array and rng.random() < 0.4 else None)

    def modify(self):
        rng, sim = self.rng, self.sim
        if jobs := [job for job in sim.state.jobs if job in sim.jobs]:
            changes = [{"time_s": 5}, {"time_s": 150}, {"nice": -1}, {"cpus_milli": 2000}, {"begin": sim.now + 30}]
            changes += [{"nodes": rng.randint(1, 3)}, {"after": ()}, {"after": sim.after(rng.choice(jobs))}]
            changes += [{"within": rng.choice([None, *sim.ledger.guaranteed])}, {"partition": "part"}]
            sim.modify(rng.choice(jobs), **rng.choice(changes))

    def launch(self):
        if jobs := [job for job in self.sim.state.jobs if job in self.sim.jobs]:
            self.sim.launch(self.rng.choice(jobs), *self.rng.choices(sorted(self.found), k=3))

    def reload(self):
        rng, whole = self.rng, self.original
        sizes = [{}, {}, {"cpus_milli": 1000}, {"mem_mb": 512}, {"gpus": 0}, {"reserved": {}}]
        hosts = tuple(replace(host, **rng.choice(sizes)) for host in whole.hosts if rng.random() < 0.8)
        part = Partition(hosts=tuple(host.name for host in hosts if rng.random() < 0.6))
        roles = rng.choice([whole.roles, {}, {"capped": Role(max_cpus_milli=1000)}])
        self.configure(hosts=hosts, partitions={"part": part} if part.hosts else {}, roles=roles)

    def configure(self, **changes):
        sim = self.sim
        sim.configure(**changes)
        for name, host in sim.state.hosts.items():
            if host.found is None:
                sim.silent.discard(name)
                host_events.on_connected(sim.state, name, self.found[name])
        sim.decide()

    def restart(self):
        self.sim.in_flight = []
        self.sim.restart(down_s=self.rng.choice([0, 20, 100]))

    def fault(self):
        rng, sim = self.rng, self.sim
        if not sim.state.hosts:
            return
        host, kind = rng.choice(sorted(sim.state.hosts)), rng.randrange(5)
        if kind == 0:
            sim.slow = not sim.slow
        elif kind == 1:
            sim.drain(host, None if sim.state.hosts[host].drain_reason else "maintenance")
        elif host not in sim.silent:
            sim.cut(host)
        else:
            (sim.declare_dead if kind == 2 else sim.reconnect)(host)

    def run_out(self):
        sim, whole = self.sim, self.original
        self.configure(hosts=whole.hosts, partitions={"part": Partition(hosts=tuple(self.found))}, roles=whole.roles)
        while sim.in_flight:
            sim.deliver()
        sim.in_flight = None
        for job in list(sim.state.jobs.values()):
            try:
                for hosts in [(host,) for host in job.pinned] or [job.shape.hosts]:
                    admission.check_can_ever_run(sim.state, replace(job.shape, hosts=hosts), job.role)
            except Refused:  # Only one of the other cluster files had room for it.
                sim.cancel(job.id)
        super().run_out()


# In the last four, a copy or a suspension comes to fit with no room freed, or a reload overcommits a host.
@pytest.mark.parametrize("seed", dict.fromkeys([*SEEDS, 57, 121, 191, 245]))
def test_no_mixture_of_events_in_a_round_loses_repeats_or_strands_work(seed):
    check_that_all_work_ends(Rounds(seed), ROUNDS)


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_that_a_restore_holds_starts_until_it_is_released(seed):
    history = Rounds(seed)
    sim = history.sim
    for _ in range(ROUNDS // 2):
        history.step()
    for task in (task for tasks in sim.state.tasks.values() for task in tasks.values()):
        if task.order and task.started_at is None:  # Its launch never arrived, and it may have run elsewhere.
            sim.attempts.pop((task.job, task.index, task.attempt), None)
    sim.in_flight = []
    sim.restart(down_s=history.rng.choice([0, 20]), from_backup=True)
    sim.reconnect(*sorted(sim.silent & sim.state.hosts.keys()))
    for _ in range(5):
        history.wait()
    check_that_all_work_ends(history, 0)
