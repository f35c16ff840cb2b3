"""Seeded random histories. `Sim` checks the invariants after every step; the guarantees over time are checked here."""

import os
import random
from contextlib import suppress

import pytest

from tests.unit.core.harness import START, Sim
from workbench.core import subscriptions
from workbench.core.jobs import host_events
from workbench.core.jobs.accept_offer import accept_offer
from workbench.core.services import deployment
from workbench.model.cluster import Amounts, Role
from workbench.model.constraints import Constraint
from workbench.model.errors import InputError, Refused
from workbench.model.service_instance import Port

SEEDS = range(int(os.environ.get("WORKBENCH_TEST_SEEDS", "60")))
STEPS = 70


def random_cluster(rng, kind=Sim):
    sim = kind(
        roles={"capped": Role(max_cpus_milli=4000), "heavy": Role(weight=2)},
        order=rng.choice(["fair", "fifo"]),
        backfilling=rng.choice([0, 1, 1, 3, None]),
        assumed_time_s=rng.choice([40, 300]),
        preemption=rng.random() < 0.85,
        suspension=rng.choice(["all", "all", "serial-only", "none"]),
        suspend_rate=rng.choice([200, 1000]),
        suspendresume_exclusion=rng.choice(["local", "global"]),
        threshold_factor=rng.choice([0, 1]),
        checkpoint_time_s=rng.choice([0, 5]),
        migration=rng.random() < 0.7,
        shutdown_time_s=rng.choice([0, 3]),
        enactment_overhead_s=rng.choice([0, 0, 1]),
        transfer=rng.choice(["none", "none", "unicast", "multicast"]),
        transfer_cache_mb=rng.choice([0, 1000]),
    )
    for number in range(rng.randint(1, 4)):
        reserved = {"heavy": Amounts(1000, 512)} if rng.random() < 0.2 else {}
        sim.add_host(f"n{number}", cpus=rng.choice([2, 4]), mem_mb=4096, gpus=rng.choice([0, 2]), reserved=reserved)
    return sim


def random_resources(rng):
    return {
        "cpus": rng.choice([0.5, 1, 1, 2, 2, 4]),
        "mem_mb": rng.choice([None, None, 512, 2048]),
        "gpus": rng.choice([0, 0, 0, 0, 0.5, 1]),
        "exclusive": rng.random() < 0.1,
        "role": rng.choice([None, None, "capped", "heavy"]),
        "user": rng.choice(["ada", "bo"]),
        "nodes": rng.choice([1, 1, 1, 2, 3]),
        "pack": rng.random() < 0.4,
    }


class History:
    def __init__(self, seed, kind=Sim):
        self.rng = random.Random(seed)
        self.sim = random_cluster(self.rng, kind)
        self.guaranteed = {}

    def step(self):
        actions = [self.submit] * 6 + [self.wait] * 5 + [self.finish] * 2 + [self.book] * 3
        action = self.rng.choice(
            [
                *actions,
                self.meddle,
                self.meddle,
                self.modify,
                self.launch,
                self.take_offers,
                self.deploy,
                self.deploy,
                self.change_lease,
                self.fault,
            ]
        )
        with suppress(Refused, InputError):
            action()
        for lease_id, start in self.guaranteed.items():
            lease = self.sim.leases[lease_id]
            runs = [segment for segment in lease.past + lease.plan if segment.kind == "run"]
            # It may begin late only if it could not begin on time, and then it is still never moved ahead.
            assert not runs or runs[0].start == start or (start < self.sim.now and runs[0].start <= self.sim.now), lease

    def submit(self):
        rng, sim = self.rng, self.sim
        fields = random_resources(rng) | {
            "time_s": rng.choice([None, 10, 30, 100, 200]),
            "preempt": rng.choice([None, "suspend", "checkpoint", "requeue"]),
            "retries": rng.choice([0, 1]),
            "nice": rng.choice([0, 0, 5]),
            "staged": rng.choice([None, None, sim.staged("a", 300), sim.staged("b", 800)]),
        }
        if fields["time_s"] == 10:
            fields["resume"] = 2
        if fields["nodes"] == 1 and rng.random() < 0.3:
            fields |= rng.choice([{"array": "0-3"}, {"array": "0-5%2"}, {"each_host": True}])
        if sim.jobs and rng.random() < 0.25:
            kind = rng.choice(["ok", "not_ok", "ended", "started", "same_index", "same_index"])
            others = rng.choices(list(sim.jobs)[-5:], k=rng.choice([1, 1, 2]))
            fields |= {
                "after": sim.after(*others, kind=kind, delay_s=rng.choice([0, 9])),
                "after_any_one": rng.random() < 0.3,
            }
        if rng.random() < 0.1:
            fields["constraints"] = (
                Constraint("hostname", *rng.choice([("UNIQUE",), ("CLUSTER",), ("MAX_PER", "2")])),
            )
        reservations = [lease.id for lease in sim.ledger.guaranteed.values() if lease.is_reservation]
        if reservations and rng.random() < 0.3:
            fields |= {"within": rng.choice(reservations), "cpus": 0.5, "mem_mb": None, "gpus": 0}
        sim.submit(**fields)

    def book(self):
        rng, sim = self.rng, self.sim
        at = sim.now - START + rng.choice([0, 5, 20, 60, 150])
        when = rng.choice([{"at": at}, {"at": at}, {"at": at}, {"now": True}])
        fields = random_resources(rng) | {"time_s": rng.choice([10, 40, 90]), "force": rng.random() < 0.4}
        for subscription in list(sim.state.subscriptions.values()):  # Rescinded offers would let other work start.
            subscriptions.unsubscribe(sim.state, subscription)
        sim.decide()
        before = self.calendar()
        try:
            if rng.random() < 0.5:
                lease = sim.leases[sim.reserve(**fields, **when)]
            else:
                when = rng.choice([when, {"at": at, "deadline": at + rng.choice([60, 300])}])
                lease = sim.lease_of(sim.submit(**fields, **when, staged=rng.choice([None, sim.staged("a", 300)])))
        except Refused:
            assert self.calendar() == before
        else:
            if lease.kind == "reservation":
                self.guaranteed[lease.id] = lease.not_before

    def calendar(self):
        return {
            lease.id: (lease.slots, lease.plan, lease.yield_at)
            for lease in self.sim.ledger.leases.values()
            if not lease.offered
        }

    def wait(self):
        self.sim.run_until(self.sim.now - START + self.rng.choice([1, 3, 10, 30, 60]))
        if self.rng.random() < 0.7:
            self.sim.obey()

    def finish(self):
        if running := [attempt for attempt in self.sim.alive() if attempt.state == "running"]:
            self.sim.end(self.rng.choice(running), "exited", self.rng.choice([0, 0, 1]))
            self.sim.decide()

    def meddle(self):
        rng, sim = self.rng, self.sim
        if sim.jobs:
            job = rng.choice(list(sim.jobs)[-8:])
            if job % 3 == 0 and any(task.order for task in sim.state.tasks.get(job, {}).values()):
                sim.requeue(job)
                return
            rng.choice(
                [sim.cancel, lambda job: sim.cancel(job, 0), sim.hold, lambda job: sim.hold(job, False), sim.retry]
            )(job)

    def modify(self):
        if jobs := list(self.sim.state.jobs):
            changes = [{"time_s": 5}, {"time_s": 150}, {"nice": -1}, {"cpus_milli": 2000}, {"begin": self.sim.now + 30}]
            self.sim.modify(self.rng.choice(jobs), **self.rng.choice(changes))

    def launch(self):
        if jobs := list(self.sim.state.jobs):
            self.sim.launch(self.rng.choice(jobs), *self.rng.choices(sorted(self.sim.state.hosts), k=3))

    def take_offers(self):
        rng, state = self.rng, self.sim.state
        subscription = next(iter(state.subscriptions.values()), None)
        if subscription is None:
            subscriptions.subscribe(state, rng.choice(["capped", "heavy"]), "cy", "own", timeout_s=20)
        elif not subscription.open:
            subscriptions.unsubscribe(state, subscription)
        elif rng.random() < 0.3:
            subscriptions.decline(state, subscription, next(iter(subscription.open)), None, 5)
        else:
            task = self.sim.request(cpus=0.5, time_s=rng.choice([None, 20]), role=subscription.bid.role)
            jobs = accept_offer(state, subscription, next(iter(subscription.open)), [(task, "a"), (task, "b")], 5)
            assert [job.state for job in jobs] == ["starting", "starting"]
        self.sim.decide()

    def deploy(self):
        rng, sim, name = self.rng, self.sim, self.rng.choice(["/a", "/b"])
        if name in sim.state.services and rng.random() < 0.4:
            change = rng.choice([deployment.restart, deployment.rollback, lambda *given: deployment.remove(*given[:3])])
            change(sim.state, sim.state.services[name], "ada", sim.token())
            sim.decide()
            return
        sim.apply(
            name,
            count=rng.choice([None, None, 0, 1, 3]),
            command=(rng.choice(["v1", "v2"]),),
            cpus=rng.choice([0.1, 0.5]),
            role=rng.choice([None, None, "heavy"]),
            instance=rng.choice([{}, {"ports": (Port(80), Port()), "require_ports": True}]),
            strategy={"min_health": rng.choice([0, 0.5, 1]), "max_over": rng.choice([0, 1])},
        )

    def change_lease(self):
        if leases := [lease.id for lease in self.sim.ledger.leases.values() if not lease.offered]:
            self.rng.choice([self.sim.cancel_lease, lambda lease: self.sim.extend(lease, 25)])(self.rng.choice(leases))

    def fault(self):
        rng, sim = self.rng, self.sim
        host, kind = rng.choice(sorted(sim.state.hosts)), rng.randrange(6)
        if kind == 0:
            sim.restart(down_s=rng.choice([0, 20, 100]))
        elif kind == 1:
            sim.slow = not sim.slow
        elif kind == 5:
            host_events.on_gpus_seen(sim.state, host, () if sim.state.hosts[host].foreign_gpus else (f"{host}-gpu0",))
            sim.decide()
        elif kind == 2:
            sim.drain(host, None if sim.state.hosts[host].drain_reason else "maintenance")
        else:
            (sim.reconnect if host in sim.silent else sim.cut)(host)

    def run_out(self):
        """With every host back and every hold released, all work ends."""
        sim = self.sim
        sim.slow = False
        for service in sim.state.services.values():
            deployment.remove(sim.state, service, "ada")
        for subscription in list(sim.state.subscriptions.values()):
            subscriptions.unsubscribe(sim.state, subscription)
        sim.reconnect(*sorted(sim.silent))
        sim.obey()
        for host in sim.state.hosts:
            host_events.on_gpus_seen(sim.state, host, ())
            sim.drain(host, None)
        for job in list(sim.state.jobs):
            sim.hold(job, False)
        for _ in range(600):
            if not sim.ledger.leases and not sim.state.jobs:
                return
            sim.run_until(sim.now - START + 50)
            for attempt in sim.alive():
                if attempt.limit_s is None and attempt.state == "running":
                    sim.end(attempt, "exited", 0)
            sim.decide()


def check_that_all_work_ends(history, steps):
    for _ in range(steps):
        history.step()
    history.run_out()
    sim = history.sim
    assert not sim.ledger.leases and not sim.alive() and not sim.state.services
    assert all(job.ended_at is not None for job in sim.jobs.values())


@pytest.mark.parametrize("seed", SEEDS)
def test_no_history_overcommits_a_host_breaks_a_guarantee_or_leaves_work_behind(seed):
    check_that_all_work_ends(History(seed), STEPS)


@pytest.mark.parametrize("seed", SEEDS[::5])
def test_the_pass_is_right_without_its_shortcuts(seed):
    history = History(seed)
    history.sim.prunes = history.sim.ledger.prunes = False
    check_that_all_work_ends(history, STEPS)


@pytest.mark.parametrize("seed", range(20))
def test_no_stream_of_work_keeps_a_wide_job_past_its_first_booking(seed):
    rng = random.Random(seed)
    sim = Sim(
        order=rng.choice(["fair", "fifo"]), backfilling=rng.choice([1, 3, None]), shutdown_time_s=rng.choice([0, 3])
    )
    for number in range(3):
        sim.add_host(f"n{number}")

    def small_job():
        mode = rng.choice([None, "suspend", "checkpoint", "requeue"])
        sim.submit(user=f"user{rng.randrange(50)}", cpus=rng.choice([1, 2]), time_s=rng.randint(5, 90), preempt=mode)

    for _ in range(5):
        small_job()
    wide = sim.submit(user="wide", cpus=4, nodes=3, time_s=10)
    guaranteed = sim.lease_of(wide).start
    while sim.now < guaranteed:
        small_job()
        if sim.alive() and rng.random() < 0.3:
            sim.end(rng.choice(sim.alive()), "exited", 0)
        sim.run_until(min(guaranteed, sim.now + rng.randint(1, 9)) - START)
    assert sim.jobs[wide].started_at <= guaranteed
