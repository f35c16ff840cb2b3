"""The work that a chaos run submits while its faults go on."""

import itertools
import shlex
from collections import Counter
from contextlib import suppress
from pathlib import Path

from workbench import Refused, Unavailable

SCRIPT = Path(__file__).with_name("task.sh")
ENDED = ("succeeded", "failed", "cancelled", "timed_out")
KINDS = ("array", "array", "array", "stubborn", "gang", "suspend", "suspend", "checkpoint", "requeue")
MOST_LIVE_JOBS = 16
SERVICES = {"counted": 2, "everywhere": "*"}


class Workload:
    def __init__(self, lab, marks, random):
        self.acknowledged = {}
        """By job id: its kind, and how many tasks it has."""
        self.bookings = []
        self.refusals = Counter()
        self._client = lab.client
        self._marks = marks
        self._random = random
        self._serials = itertools.count(1)

    def begin(self):
        for kind, instances in SERVICES.items():
            command = "exec " + shlex.join(self._command(kind, 0.5, -1))
            app = {"id": f"/{kind}", "cmd": command, "cpus": 0.5, "instances": instances}
            self._client.service_apply(app | {"backoffSeconds": 0, "taskKillGracePeriodSeconds": 1})
        for kind in reversed(KINDS):
            self._submit(kind)

    def keep_submitting(self, is_over):
        while not is_over.wait(self._random.uniform(0.05, 0.3)):
            try:
                if self._random.random() < 0.35:
                    self._book()
                elif len(self.live_jobs()) < MOST_LIVE_JOBS:
                    self._submit(self._random.choice(KINDS))
                if self._random.random() < 0.1:
                    self._client.reload()  # It also cuts short the pause before a host is tried again.
            except (Refused, Unavailable) as error:
                self.refusals[type(error).__name__] += 1

    def live_jobs(self):
        return [job for job in self._client.jobs() if job.state not in ENDED]

    def _command(self, kind, cpus, beats):
        return ["bash", str(SCRIPT), str(self._marks), kind, str(cpus), str(beats)]

    def _submit(self, kind, **flags):
        size, cpus, beats = 1, self._random.choice((0.5, 1, 1)), self._random.randint(0, 10)
        if kind in ("array", "stubborn"):
            size = self._random.randint(2, 6)
            flags["array"] = f"0-{size - 1}"
        elif kind == "gang":
            size = flags["nodes"] = self._random.randint(2, 3)
        elif kind != "booked":
            flags["preempt"], cpus, beats = kind, 2, self._random.randint(40, 70)
        if kind != "booked":
            flags["time"] = "10m"
        name = f"{kind}-{next(self._serials)}"
        job = self._client.submit(self._command(kind, cpus, beats), cpus=cpus, name=name, retries=1000, **flags)
        self.acknowledged[job.id] = kind, size

    def _book(self):
        """Aim at a host where a job is willing to make room."""
        victims = [each for each in self._client.leases() if each.state == "active" and each.preempt != "never"]
        victims = [each for each in victims if not each.service]
        if not victims:
            return
        victim = self._random.choice(victims)
        notice = "+3s" if victim.preempt == "checkpoint" else "+2s"
        lease = self._client.reserve(at=notice, for_="3s", cpus=2, host=victim.hosts[0])
        self.bookings.append(lease.id)
        with suppress(Refused):  # It is over already.
            self._submit("booked", in_=lease.id)
