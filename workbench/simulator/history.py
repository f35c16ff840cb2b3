"""Replay a lab's own past on its own hosts, as it was or with other settings, quotas or hosts."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import mean

from msgspec.structs import replace

from workbench.core.scheduler.overheads import Overrides
from workbench.formats.cluster.file import read_role
from workbench.formats.cluster.scheduling import read_scheduling
from workbench.formats.text.located_values import from_python
from workbench.formats.text.sanitize import quoted
from workbench.formats.traces.site import MOST_HOSTS
from workbench.formats.traces.workload import Request, Skipped
from workbench.model.errors import InputError
from workbench.model.history import Lab, PastRun
from workbench.model.host import Host
from workbench.model.lease import Lease, Segment
from workbench.model.wording import no_such
from workbench.simulator.engine import Engine, Progress
from workbench.simulator.results import Outcome, Reality, Result, Site, replay, summarise

CLOSE_S = 60
_ROLE_KEY = re.compile(r"roles\.(.+)\.(?:weight|max\.(\w+))")
_HOST_KEY = re.compile(r"hosts\.(.+)\.count")


class History:
    """Times count from the first arrival."""

    def __init__(self, lab: Lab, runs: Sequence[PastRun]) -> None:
        self.lab = lab
        self.skipped: list[Skipped] = []
        self.notes = [] if runs else ["Nothing ran in that time."]
        origin = min((run.lease.queued_at or 0 for run in runs), default=0)
        array_arrivals: dict[int | None, int] = {}
        self.requests: list[Request] = []
        self._real_starts: dict[int, int] = {}
        for run in sorted(runs, key=lambda run: (run.lease.order, run.lease.id)):
            arrival = (run.lease.queued_at or 0) - origin
            if run.array_width is not None:
                arrival = array_arrivals.setdefault(run.lease.job, arrival)
            start, real_s = _real_run(run.lease, lab.now)
            self._real_starts[run.lease.id] = start - origin
            self.requests.append(_request(run, arrival, start - origin, real_s))

    def replay(self, set: Mapping[str, object] | None = None, progress: Progress | None = None) -> Result:
        """`set` takes `scheduling` keys, `roles.ROLE.weight`, `roles.ROLE.max.RESOURCE` and `hosts.HOST.count`."""
        return self.prepare(set or {})(progress)

    def prepare(self, changes: Mapping[str, object]) -> Callable[[Progress | None], Result]:
        """Check the changes now, and return what runs with them."""
        lab = self.lab
        for key, value in changes.items():
            lab = self._changed(lab, key, value)
        return partial(self._run, lab)

    def _changed(self, lab: Lab, key: str, value: object) -> Lab:
        if found := _ROLE_KEY.fullmatch(key):
            known = {*lab.roles, *(request.role or "" for request in self.requests)}
            if (role := found[1]) not in known:
                raise InputError(no_such("role", role, sorted(known)))
            stated = from_python({"max": {found[2]: value}} if found[2] else {"weight": value}, f"roles.{role}")
            return replace(lab, roles=lab.roles | {role: read_role(stated, lab.roles.get(role))})
        if found := _HOST_KEY.fullmatch(key):
            return _with_copies(lab, found[1], from_python(value, key).integer(0, MOST_HOSTS))
        if "." in key:
            raise InputError(
                f"{quoted(key)} cannot be set. Write it like roles.vision.weight, roles.vision.max.gpus or "
                "hosts.gpu1.count."
            )
        stated = from_python({key.strip().lower().replace("-", "_"): value})
        return replace(lab, scheduling=read_scheduling(stated, lab.scheduling))

    def _run(self, lab: Lab, progress: Progress | None) -> Result:
        hosts = [Host(host.config, host.found, link="up") for host in lab.hosts if host.is_measured]
        engine = Engine(hosts, lab.scheduling, Overrides())
        engine.ledger.calendar.partitions, engine.ledger.shares.roles = lab.partitions, lab.roles
        leases = replay(engine, self.requests, progress)
        site = Site(len(hosts), engine.ledger.shares.total.cpus_milli / 1000, "the lab")
        summary, real = summarise(leases, site.cpus, 0), self._reality(leases)
        return Result(summary=summary, site=site, skipped=[], notes=self.notes, leases=leases, real=real)

    def _reality(self, leases: Sequence[Outcome]) -> Reality | None:
        waited = [lease for lease in leases if lease.wait_s is not None]
        if not waited:
            return None
        waits = [self._real_starts[lease.id] - lease.submitted for lease in waited]
        errors = [abs(real_s - (lease.wait_s or 0)) for lease, real_s in zip(waited, waits, strict=True)]
        return Reality(
            mean_wait_s=mean(waits),
            max_wait_s=max(waits),
            mean_start_error_s=mean(errors),
            starts_within_a_minute=mean(error <= CLOSE_S for error in errors),
        )


def _real_run(lease: Lease, now: int) -> tuple[int, int]:
    """When the work that counted began, and how long it ran. What still runs is taken to end now."""
    current = [Segment("run", lease.plan[0].start, now)] if lease.phase == "run" else []
    runs = [segment for segment in (*lease.past, *current) if segment.kind == "run"] or [Segment("run", now, now)]
    if lease.preempt == "requeue":
        runs = runs[-1:]
    return runs[0].start, max(1, sum(run.end - run.start for run in runs))


def _request(run: PastRun, arrival: int, start: int, real_s: int) -> Request:
    lease = run.lease
    # An instance of a service takes its room where and when it did, like a booking.
    is_fixed = lease.is_guaranteed or lease.shape.service
    shape = replace(lease.shape, service=False, ports=(), avoid=())
    if lease.shape.service:
        shape = replace(shape, hosts=tuple(lease.hosts), constraints=())
    last = lease.past[-1] if lease.past else None
    return Request(
        id=lease.id,
        arrival=min(arrival, start),
        shape=shape,
        duration_s=real_s if lease.shape.service else lease.duration_s or real_s,
        real_s=real_s,
        kind="reservation" if is_fixed else "best-effort",
        start=start if is_fixed else None,
        preemptible=lease.preempt != "never",
        saves_work=lease.preempt != "requeue",
        image=lease.image,
        user=lease.user,
        role=lease.role,
        nice=lease.nice,
        is_open_ended=lease.duration_s is None and not is_fixed,
        shutdown_s=last.end - last.start if last is not None and last.kind == "shutdown" else 0,
        array=None if run.array_width is None or lease.job is None else (lease.job, run.array_width),
    )


def _with_copies(lab: Lab, name: str, count: int) -> Lab:
    """Copies are in the same partitions."""
    original = next((host for host in lab.hosts if host.name == name), None)
    if original is None:
        raise InputError(no_such("host", name, [host.name for host in lab.hosts]))
    names = [name, *(f"{name}+{number}" for number in range(1, count))][:count]
    copies = [Host(replace(original.config, name=each), original.found) for each in names]
    return replace(
        lab,
        hosts=[each for host in lab.hosts for each in (copies if host is original else [host])],
        partitions={
            key: replace(each, hosts=(*each.hosts, *names)) if name in each.hosts else each
            for key, each in lab.partitions.items()
        },
    )
