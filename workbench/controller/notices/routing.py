"""Who is told of which event."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from workbench.controller.access.membership import admins_of
from workbench.controller.store.outbox import Notice, Recipient
from workbench.core.state import Changes, State
from workbench.formats.slurm.passed_on import MAIL_BITS
from workbench.formats.text.sanitize import plain
from workbench.model.cluster import Cluster
from workbench.model.errors import WorkbenchError
from workbench.model.job import Job
from workbench.model.notices import ADMIN_ACTION, ENDS, OF_THE_LAB, OF_WORK, WARNINGS, Route, kinds_of, without_secrets
from workbench.model.wording import listed

REPEAT_S = 3600
"""For this long, the other tasks of an array do not repeat what was said of one."""
LONGEST_TEXT = 500
_MAIL_TYPES = {
    "job.started": ("begin",),
    "job.succeeded": ("end",),
    "job.failed": ("end", "fail"),
    "job.timed_out": ("end", "fail", "time_limit"),
    "job.cancelled": ("end", "fail"),
    **dict.fromkeys(("task.requeued", "job.requeued", "job.restarting"), ("requeue",)),
}
_KINDS = frozenset((*OF_WORK, *OF_THE_LAB, *_MAIL_TYPES, "job.time_used"))


class _Item(NamedTuple):
    kinds: set[str]
    text: str
    owner: str | None = None
    job: Job | None = None


def route_of(cluster: Cluster, chosen: Mapping[str, Route], user: str) -> Route | None:
    """Where the lab sends mail, a member who has made no choice gets the warnings."""
    route = chosen.get(user)
    if route is None and cluster.member_notices.mail is not None:
        with suppress(WorkbenchError):
            return Route(to=cluster.member_notices.mailbox(user), events=WARNINGS)
    return route


def mail_address(cluster: Cluster, chosen: Mapping[str, Route], job: Job) -> str | None:
    """For `--mail-type`: that of `--mail-user` if the lab allows it, else the member's own."""
    if "mail_user" in job.request.slurm:
        with suppress(WorkbenchError):
            return cluster.member_notices.mailbox(str(job.request.slurm["mail_user"]))
    if (route := route_of(cluster, chosen, job.user)) is not None and route.to is not None:
        return route.to
    route = route_of(cluster, {}, job.user)
    return route.to if route else None


def mail_notes(cluster: Cluster, chosen: Mapping[str, Route], job: Job) -> list[str]:
    if not (bits := int(job.request.slurm.get("mail_type", 0))) or job.shape.delegated:
        return []
    if (to := mail_address(cluster, chosen, job)) is None:
        return ["--mail-type has no effect, since you have no address: no mail is sent. See `workbench notices`."]
    notes = ["ARRAY_TASKS has no effect: an array sends one notice."] * bool(bits & MAIL_BITS["array_tasks"])
    try:
        if "mail_user" in job.request.slurm:
            cluster.member_notices.mailbox(str(job.request.slurm["mail_user"]))
    except WorkbenchError as error:
        notes.append(f"--mail-user: {error} This job's notices go to {without_secrets(to)}.")
    return notes


class Router:
    def __init__(self, chosen: Mapping[str, Route]) -> None:
        self._chosen = chosen
        self._said: dict[tuple[int, frozenset[str]], float] = {}

    def notices(self, state: State, changes: Changes) -> list[Notice]:
        cluster = state.cluster
        if not (cluster.notices or self._chosen or cluster.member_notices.mail):
            return []
        return [
            Notice(recipient, state.clock, plain(item.text)[:LONGEST_TEXT])
            for item in _items(state, changes)
            if not self._is_repeat(item, state.clock)
            for recipient in self._recipients(cluster, item)
        ]

    def _is_repeat(self, item: _Item, now: float) -> bool:
        job = item.job
        if job is None or not job.has_separate_tasks or not item.kinds.isdisjoint(ENDS):
            return False
        while self._said and self._said[oldest := next(iter(self._said))] < now - REPEAT_S:
            del self._said[oldest]
        is_repeat = (key := (job.id, frozenset(item.kinds))) in self._said
        self._said.setdefault(key, now)
        return is_repeat

    def _recipients(self, cluster: Cluster, item: _Item) -> list[Recipient]:
        routes = [("", each) for each in cluster.notices]
        if item.owner is None:
            routes += self._chosen.items() if not item.kinds.isdisjoint(OF_THE_LAB) else ()
        elif own := route_of(cluster, self._chosen, item.owner):
            routes.append((item.owner, own))
        found = {each.to: user for user, each in routes if each.to and not item.kinds.isdisjoint(kinds_of(each.events))}
        if item.job and _asks_for_mail(item.job, item.kinds) and (to := mail_address(cluster, self._chosen, item.job)):
            found[to] = item.job.user
        return [Recipient(user, address) for address, user in found.items()]


def _asks_for_mail(job: Job, kinds: set[str]) -> bool:
    if not (bits := int(job.request.slurm.get("mail_type", 0))) or job.shape.delegated:  # Slurm sends its own.
        return False
    types = [each for kind in kinds for each in _MAIL_TYPES.get(kind, ())]
    types += ["invalid_depend"] * ("job.cancelled" in kinds and job.reason_code == "dependency_failed")
    return "job.time_used" in kinds or any(bits & MAIL_BITS[each] for each in types)


def _items(state: State, changes: Changes) -> Iterator[_Item]:
    for started, lease in changes.first_starts:
        if not started.shape.service and not started.shape.needs_no_resources:
            text = f"{_subject(started)} started on {listed(lease.hosts)}"
            yield _Item({"job.started"}, text, started.user, started)
    for event in changes.events:
        if event.kind not in _KINDS and event.user is None:
            continue
        job = changes.jobs.get(event.job or 0) or state.jobs.get(event.job or 0)
        held = changes.leases.get(event.lease or 0) or state.ledger.leases.get(event.lease or 0)
        if job is not None and job.shape.needs_no_resources:  # Whoever runs `exec` is watching it.
            continue
        kinds, owner, text = {event.kind}, None, event.message
        if job is not None:
            owner, text = job.user, _of_job(job, event.kind, text)
        elif held is not None and held.shape.maintenance:
            kinds = {event.kind.replace("lease.", "maintenance.")}
        elif held is not None:
            owner, text = held.user, f"Reservation {held.id} ({held.name}) of {held.user}: {text}"
        if owner is not None and event.user != owner and event.user in admins_of(state.cluster):
            kinds.add(ADMIN_ACTION)
        if not kinds.isdisjoint(_KINDS):
            yield _Item(kinds, text, owner, job)


def _subject(job: Job) -> str:
    return f"Service {job.name} of {job.user}" if job.shape.service else f"Job {job.id} ({job.name}) of {job.user}"


def _of_job(job: Job, kind: str, message: str) -> str:
    if kind not in ENDS:
        return f"{_subject(job)}: {message.removeprefix(job.name).lstrip(': ')}"
    tasks = ", ".join(f"{count:,} {state}" for state, count in job.counts.items()) if job.has_separate_tasks else ""
    return (
        f"{_subject(job)} {job.state.replace('_', ' ')}"
        + f": {job.reason}" * bool(job.reason)
        + f" ({tasks})" * bool(tasks)
    )
