"""The work that a chaos run submits while its faults go on. What each task should see is marked before it is sent."""

import hashlib
import itertools
import re
import shlex
import shutil
import threading
from collections import Counter, deque
from contextlib import suppress
from random import Random

from tests.features.chaos.chaoslab import Failed
from tests.features.chaos.machines import ACCOUNTS, MEMBERS, OWNER
from tests.features.chaos.project import Project, digest
from tests.features.chaos.typist import Typist
from tests.features.sharing.machine import uid_of

OLD_KINDS = ("array", "array", "array", "stubborn", "gang", "suspend", "suspend", "checkpoint", "requeue")
OLD_KINDS += ("campus", "campus")
KINDS = (*OLD_KINDS, "producer", "producer", "environment", "environment", "container", "overdue", "greedy", "script")
MOST_LIVE_JOBS = 16
SERVICES = {"counted": 2, "everywhere": "*"}
SECRET = "a-secret-of-"


class Workload:
    def __init__(self, lab, seed):
        self.acknowledged = {}
        """By job id: its kind, and how many tasks it has."""
        self.bookings = []
        self.refusals = Counter()
        self.checks = Counter()
        self.problems = []
        self.is_over = threading.Event()
        self._lab = lab
        self._random = Random(f"work {seed}")
        self._serials = itertools.count(1)
        self._clients = {account: lab.member(account) for account in ACCOUNTS}
        self._visitors = {account: lab.member(account) for account in MEMBERS}
        """For calls that take long."""
        self._projects = {account: Project(lab.machine, account, self._random) for account in ACCOUNTS}
        self._editing = threading.Lock()
        self._products = deque()

    def begin(self):
        for kind, instances in SERVICES.items():
            command = "exec " + shlex.join(self._announce(kind, OWNER, 0.5, -1)[1])
            app = {"id": f"/{kind}", "cmd": command, "cpus": 0.5, "instances": instances}
            self._lab.operator.service_apply(app | {"backoffSeconds": 0, "taskKillGracePeriodSeconds": 1})
        for kind in reversed(KINDS if self._lab.is_upgraded else OLD_KINDS):
            self._submit(kind, self._random.choice(MEMBERS))

    def loops(self):
        """Each is for a thread of its own, and returns after `is_over` is set."""
        return [lambda step=step: self._repeat(step) for step in (self._queue, self._visit, self._type)]

    def live_jobs(self):
        return [job for job in self._clients[OWNER].jobs() if job.ended_at is None]

    def _repeat(self, step):
        while not self.is_over.wait(self._random.uniform(0.05, 0.3)):
            try:
                step()
            except Failed as error:
                self.refusals[re.sub(r"\d+|(?<=In the way).*", "_", str(error))[:150]] += 1

    def _queue(self):
        if self._random.random() < 0.25:
            self._book()
        elif len(self.live_jobs()) < MOST_LIVE_JOBS:
            self._submit(self._random.choice(KINDS if self._lab.is_upgraded else OLD_KINDS), self._member())
        if self._random.random() < 0.1:
            self._clients[OWNER].reload()  # It also cuts short the pause before a host is tried again.

    def _member(self):
        return self._random.choice(MEMBERS)

    def _announce(self, kind, account, cpus, beats, files="", gpus=0, has_secret=False):
        name = f"{kind}-{next(self._serials)}"
        secret = f"{SECRET}{account}-{name}" * has_secret
        self._lab.mark("submitted", name, uid=uid_of(account), files=files, secrets=secret, gpus=gpus)
        shared = (self._lab.machine.home(account) if kind == "container" else self._lab.folder) / "shared"
        return name, ["bash", f"{shared}/task.sh", f"{shared}/marks", name, str(cpus), str(beats)], secret

    def _submit(self, kind, account, inputs=None, **flags):
        """Return its id, and the hashes of the files that it was given."""
        random, project, is_new = self._random, self._projects[account], self._lab.is_upgraded
        size, cpus, beats = 1, random.choice((0.5, 1, 1)), random.randint(0, 10)
        gpus = random.choice((0, 0, 0, 0.5, 0.5, 1, 2)) if kind in OLD_KINDS else 0
        if kind in ("array", "stubborn", "environment"):
            size = random.randint(2, 6)
            flags["array"] = f"0-{size - 1}"
        elif kind == "campus":
            size, gpus, flags["partition"] = random.choice((1, 1, 3)), 0, self._lab.login.name
            flags |= {"array": f"0-{size - 1}"} if size > 1 else {}
        elif kind == "script":
            size = random.randint(1, 2)
            flags |= {"file": "job.sbatch", "nodes": size}
        elif kind == "gang":
            size = flags["nodes"] = random.randint(2, 3)
        elif kind in ("suspend", "checkpoint", "requeue"):
            flags["preempt"], cpus, beats = kind, 2, random.randint(40, 70)
        elif kind == "container":
            flags["image"], beats = str(self._lab.folder / "image.tar"), random.randint(10, 40)
        elif kind == "server":
            flags["port"], beats = "auto", 60
        elif kind in ("overdue", "greedy"):
            flags |= {"time": "1s"} if kind == "overdue" else {"mem": "20M", "retries": 0}
            beats = 150
        flags = {"time": None if kind == "booked" else "10m", "retries": 1000} | flags
        with self._editing:
            if random.random() < 0.5:
                project.edit()
            files, version = dict(inputs or {}), ""
            if kind == "environment":
                flags["deps"], version = "requirements.txt", self._package_version(project)
            if kind in ("producer", "server", "environment", "script") or random.random() < 0.6:
                flags["stage"], files = ["in"], files | project.hashes("in")
            if is_new and random.random() < 0.4:
                flags["data"], files = ["set"], files | project.hashes("set")
            if kind == "script":  # It takes its whole folder along.
                files |= project.hashes("set")
            seen = digest(files) + version
            # Slurm counts its own CPUs, and takes no secrets.
            counted_cpus, has_secret = (0, False) if kind == "campus" else (cpus, is_new and size < 4)
            name, command, secret = self._announce(kind, account, counted_cpus, beats, seen, gpus, has_secret)
            if secret:
                flags |= {"secret": [f"TOKEN_{account}"], "environment": {f"TOKEN_{account}": secret}}
            job = self._clients[account].submit(command, cpus=cpus, gpus=gpus or None, name=name, **flags)
        self.acknowledged[job.id] = kind, size
        if kind == "producer":
            made = {f"made/{path[3:]}": each for path, each in files.items() if path.startswith("in/")}
            self._products.append((account, job.id, made))
            self._submit("consumer", account, made, comment=str(job.id), from_=[f"{job.id}:made"])
        return job.id, files

    def _package_version(self, project):
        try:
            return project.requirements(self._lab.folder / "wheels")
        except OSError as error:  # The disk is full.
            raise Failed(error.strerror) from None

    def _book(self):
        """Aim at a host where a job is willing to make room."""
        client = self._clients[OWNER]
        victims = [each for each in client.leases() if each.state == "active" and each.preempt != "never"]
        victims = [each for each in victims if not each.service]
        if not victims:
            return
        victim = self._random.choice(victims)
        notice = "+3s" if victim.preempt == "checkpoint" else "+2s"
        lease = client.reserve(at=notice, for_="3s", cpus=2, host=victim.hosts[0])
        self.bookings.append(lease.id)
        self._submit("booked", OWNER, in_=lease.id)

    def _visit(self):
        """Fetch a file through a forwarded port for as long as its server runs, and collect results meanwhile."""
        if not self._lab.is_upgraded:
            return
        account = self._member()
        job, files = self._submit("server", account)
        while not self.is_over.wait(0.5):
            with suppress(Failed):
                self._collect()
            with suppress(Failed):
                if self._visitors[account].show(job).ended_at:
                    return
                if found := self._visitors[account].fetch(job, "in/large"):
                    self._check("forwarded files", found == files["in/large"], f"job {job}'s port gave other bytes")

    def _collect(self):
        if not self._products or not self._visitors[self._products[0][0]].show(self._products[0][1]).ended_at:
            return
        account, job, made = self._products.popleft()
        (other,) = set(MEMBERS) - {account}
        try:
            taken = self._visitors[other].collect(job, "results", collect=["made"])
        except Failed:
            taken = []
        self._check("refusals to others", not taken, f"{other} was given the results of {account}'s job {job}")
        folder = self._lab.machine.homes / account / "project/results"
        try:
            self._visitors[account].collect(job, "results", collect=["made"])
            found = {f"made/{each.name}": hashlib.sha256(each.read_bytes()).hexdigest() for each in folder.glob("*/*")}
            self._lab.mark("collected", str(job), files=digest(found), wanted=digest(made))
            self.checks["collected results"] += 1
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _type(self):
        if self._lab.is_upgraded:
            account = self._member()
            name, command, _ = self._announce("shell", account, 0.5, 1200)
            typist = Typist(self._lab, account, name, self.is_over)
            typist.work(command, self._visitors[account])
            if typist.has_finished:
                self._check("kept shells", not typist.complaint, typist.complaint)

    def _check(self, what, is_right, complaint):
        self.checks[what] += 1
        if not is_right:
            self.problems.append(complaint)
