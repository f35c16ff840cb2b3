"""Run a lab's work under seeded faults, then check what became of it. `make chaos` is the long run. It needs root."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

from tests.features.chaos import leftovers, oracle
from tests.features.chaos.chaoslab import HOST_CPUS, HOSTS, ChaosLab, Failed
from tests.features.chaos.faults import WEIGHTS, Faults
from tests.features.chaos.sabotage import SABOTAGES
from tests.features.chaos.workload import SERVICES, Workload
from tests.lab import until

SETTLING_S = 240
FAULTS_BEFORE_UPGRADE = 0.1
"""As a share of all."""
ALONE = """
mount -t tmpfs none /mnt; cp -a /etc /mnt; mount --bind /mnt/etc /etc; umount /mnt
CHAOS_IS_ALONE=1 "$@"; exit
"""
"""It has a copy of /etc, since a `useradd` on the machine would undo the mounts that give the lab its accounts."""


def run(folder, arguments):
    """Yield each broken guarantee, and print the figures."""
    sabotages = [SABOTAGES[name] for name in arguments.sabotage]
    edits = {each.edit for each in sabotages}
    lab = ChaosLab(folder, from_release=arguments.upgrade and not sabotages, edits=edits)
    try:
        until(lambda: all(host.state == "up" for host in lab.operator.hosts()))
        began, workload = time.monotonic(), Workload(lab, arguments.seed)
        only = {kind for each in sabotages for kind in each.faults} or arguments.only
        long_silences = arguments.faults >= 200 and not sabotages
        totals = range(10, max(each.most_faults for each in sabotages) + 1, 10) if sabotages else [arguments.faults]
        injector = Faults(lab, Random(f"faults {arguments.seed}"), long_silences=long_silences, only=only)
        workload.begin()
        with _storm(lab, workload, injector, arguments.faults * FAULTS_BEFORE_UPGRADE):
            for total in totals:
                injector.inject(total)
                yield from workload.problems
                yield from oracle.violations(oracle.History(lab.marks.read_text()), HOST_CPUS) if sabotages else ()
        print(f"{injector.counts.total()} faults in {time.monotonic() - began:.0f} s: {dict(injector.counts)}")
        yield from workload.problems
        yield from _settle(lab, workload)
        jobs, tasks = ([vars(row) for row in rows(all=True)] for rows in (lab.operator.jobs, lab.operator.tasks))
        events = Counter(event.kind for event in lab.operator.events(limit=100_000))
        history = oracle.History(lab.marks.read_text())
        yield from oracle.unaccounted(history, workload.acknowledged, jobs, tasks)
        lab.keep_evidence()
        yield from _clear_up(lab)
    except Failed as error:
        yield f"a call failed with no fault to excuse it: {error}"
        yield from leftovers.tracebacks(lab)
        return
    yield from leftovers.tracebacks(lab)
    history = oracle.History(lab.marks.read_text())
    yield from oracle.violations(history, HOST_CPUS)
    figures = {
        f"{len(workload.acknowledged)} jobs": Counter(kind for kind, _ in workload.acknowledged.values()),
        f"{len(history.attempts)} attempts": Counter(attempt.kind for attempt in history.attempts),
        "ends": Counter(job["state"] for job in jobs),
        "checks": workload.checks + Counter(bookings=len(workload.bookings)),
        "refused calls": workload.refusals,
        "events": events,
    }
    for name, figure in figures.items():
        print(f"{name}: {dict(figure)}")


@contextmanager
def _storm(lab, workload, injector, faults_before_upgrade):
    with ThreadPoolExecutor(8) as pool:
        threads = [pool.submit(loop) for loop in workload.loops()]
        try:
            if not lab.is_upgraded:
                injector.inject(faults_before_upgrade)
                threads.append(pool.submit(lab.upgrade))
            yield
        finally:
            workload.is_over.set()
            injector.mend_all()
    for each in threads:
        each.result()


def _comes_true(condition, timeout_s):
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        with suppress(Failed):
            if condition():
                return True
        time.sleep(0.3)
    return False


def _settle(lab, workload):
    client = lab.operator

    def tend():
        """A host may drain itself for faults that it reports only now."""
        if drained := [host.name for host in client.hosts() if host.state in ("drained", "draining")]:
            client.undrain(*drained)

    _comes_true(client.reload, 30)
    if not _comes_true(lambda: tend() or not workload.live_jobs(), SETTLING_S):
        yield from (f"job {job.id} ({job.name}) is stuck {job.state}: {job.reason}" for job in workload.live_jobs())
    wanted = {"/counted": 2, "/everywhere": HOSTS}
    if not _comes_true(lambda: tend() or {each.id: each.running for each in client.services()} == wanted, 60):
        yield f"the services did not recover: { ({each.id: each.running for each in client.services()}) } run"
    known = {lease.id for lease in client.leases(all=True)}
    yield from (f"booking {each} was acknowledged, and is gone" for each in workload.bookings if each not in known)


def _clear_up(lab):
    client, machines = lab.operator, (lab.machine, *lab.hosts)
    for machine in machines:
        yield from leftovers.listeners(machine)
        yield from leftovers.crossings(machine)
    for host in lab.hosts:
        yield from leftovers.containers(host)
    if not _comes_true(lambda: not leftovers.slurm_jobs(lab.login), 20):
        yield from leftovers.slurm_jobs(lab.login)
    for name in SERVICES:
        client.service_remove(f"/{name}")
    _comes_true(lambda: not client.services(), 30)
    client.down()  # Until then, gc spares for a day what a refused submission has sent.
    if not _comes_true(lambda: client.gc(older_than=0) and not list(leftovers.files(lab)), 20):
        yield from leftovers.files(lab)
    client.down(cancel=True)
    lab.close_clients()
    if not _comes_true(lambda: not any(list(leftovers.processes(machine)) for machine in machines), 30):
        yield from (each for machine in machines for each in leftovers.processes(machine))


def _uncaught(names, violations):
    left = list(names)
    for violation in violations:
        for name in [each for each in left if SABOTAGES[each].complaint in violation]:
            print(f"Caught {name}: {violation}")
            left.remove(name)
        if not left:
            break
    return left


def _arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=WEIGHTS, default=(), metavar="FAULT", help="these kinds alone")
    parser.add_argument("--no-upgrade", dest="upgrade", action="store_false", help="do not begin under release 0.1")
    parser.add_argument("--sabotage", nargs="+", choices=SABOTAGES, default=(), help="pass if these are caught")
    return parser.parse_args()


def main():
    arguments = _arguments()
    if "CHAOS_IS_ALONE" not in os.environ:
        # In namespaces of its own, the run reaches no other process or address, and whatever it starts ends with it.
        alone = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec", ALONE, "sh"]
        os.execvp("unshare", [*alone, sys.executable, "-u", "-m", __spec__.name, *sys.argv[1:]])
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"Running with seed {arguments.seed}, in {folder}")
    if arguments.sabotage:
        if missed := _uncaught(arguments.sabotage, run(folder, arguments)):
            sys.exit(f"FAILED to catch {', '.join(missed)}. The marks, stores and logs are kept in {folder}.")
    elif violations := dict.fromkeys(run(folder, arguments)):
        sys.exit("\n".join([*violations, f"FAILED. The marks, stores and logs are kept in {folder}."]))
    else:
        print("No guarantee was broken.")
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
