"""Run work on several sshd hosts under seeded faults, then check what became of it. `make chaos` is the long run."""

import argparse
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, suppress
from random import Random
from typing import NamedTuple

import msgspec

from tests.features.chaos import oracle
from tests.features.chaos.faults import Faults
from tests.features.chaos.workload import Workload
from tests.lab import Lab, until

HOSTS = 4
HOST_CPUS = 4
SETTLING_S = 120


class Result(NamedTuple):
    violations: list
    figures: dict


def run(folder, *, seed, faults):
    hosts = {f"n{number}": {"cpus": HOST_CPUS} for number in range(1, HOSTS + 1)}
    with Lab(folder, hosts, ssh=True, scheduling={"checkpoint_time": "1s"}) as lab, chdir(lab.project):
        marks, began = lab.scratch / "marks", time.monotonic()
        marks.touch()
        workload = Workload(lab.up(), marks, Random(f"work {seed}"))
        injector = Faults(lab, marks, Random(f"faults {seed}"), long_freezes=faults >= 200)
        workload.begin()
        _storm(workload, injector, faults)
        storm_s = time.monotonic() - began
        problems = list(_settle(lab, workload))
        jobs, tasks = (msgspec.to_builtins(rows(all=True)) for rows in (lab.client.jobs, lab.client.tasks))
        events = Counter(event.kind for event in lab.client.events(limit=100_000))
        problems += _shut_down(lab)
        history = oracle.History(marks.read_text())
    problems += oracle.violations(history, HOST_CPUS)
    problems += oracle.unaccounted(history, workload.acknowledged, jobs, tasks)
    figures = {
        "faults": dict(injector.counts),
        "seconds of faults": round(storm_s),
        "acknowledged jobs": dict(Counter(kind for kind, _ in workload.acknowledged.values())),
        "acknowledged bookings": len(workload.bookings),
        "refused calls": dict(workload.refusals),
        "attempts": dict(Counter(attempt.kind for attempt in history.attempts)),
        "events": dict(events),
    }
    return Result(problems, figures)


def _storm(workload, injector, faults):
    is_over = threading.Event()
    with ThreadPoolExecutor() as pool:
        submitting = pool.submit(workload.keep_submitting, is_over)
        try:
            injector.inject(faults)
        finally:
            is_over.set()
            injector.mend_all()
        submitting.result()


def _comes_true(condition, timeout_s):
    with suppress(AssertionError):
        return until(lambda: condition() or time.sleep(0.2), timeout_s)
    return False


def _settle(lab, workload):
    client = lab.client
    client.reload()
    if not _comes_true(lambda: not workload.live_jobs(), SETTLING_S):
        yield from (f"job {job.id} is stuck {job.state}: {job.reason}" for job in workload.live_jobs())
    wanted = {"/counted": 2, "/everywhere": HOSTS}
    if not _comes_true(lambda: {each.id: each.running for each in client.services()} == wanted, 40):
        yield f"the services did not recover: {client.services()}"
    known = {lease.id for lease in client.leases(all=True)}
    yield from (f"booking {each} was acknowledged, and is gone" for each in workload.bookings if each not in known)


def _shut_down(lab):
    lab.client.down(cancel=True)
    if not _comes_true(lambda: not lab.processes(), 20):
        yield f"processes are left: {lab.processes()}"
    if "Traceback" in (lab.state_dir / "controller.log").read_text():
        yield f"{lab.state_dir}/controller.log holds a traceback"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the lab is closed, frozen processes and all.
    folder = tempfile.mkdtemp(prefix="chaos-")
    print(f"Injecting {arguments.faults} faults with seed {arguments.seed}, in {folder}", flush=True)
    result = run(folder, seed=arguments.seed, faults=arguments.faults)
    for name, figure in result.figures.items():
        print(f"{name}: {figure}")
    if result.violations:
        sys.exit("\n".join([*result.violations, f"FAILED. The marks, store and logs are kept in {folder}."]))
    shutil.rmtree(folder)
    print("No guarantee was broken.")


if __name__ == "__main__":
    main()
