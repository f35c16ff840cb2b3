"""A scheduler's end of its subscription to offers."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from datetime import timedelta
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from workbench.client.connection.connection import Connection, new_token
from workbench.client.staging.prepared import Submission
from workbench.client.staging.submission import prepare_submission
from workbench.formats.text.located_values import from_python
from workbench.model.cluster import Cluster
from workbench.model.errors import InputError, Refused, Rescinded, Unavailable
from workbench.protocol import calls, views

T = TypeVar("T")
Duration = float | str | timedelta
TaskSpec = Mapping[str, Any] | Sequence[str] | str
"""The keywords of `submit`, with `command` among them, or only a command."""
Update = views.Offer | views.Task

DEFAULT_FILTER_S = 5
FRESH_S = 0.5
"""An update that has waited longer is checked again before it is handed out."""


class Subscription:
    """Offers to one role, and the states of the tasks that they were accepted with. Use it from one thread.

    Iterating gives each `Offer` as it is made, the same again with the state `rescinded` if it is withdrawn, and a
    `Task` for each change of state.
    """

    def __init__(self, connection: Connection, cluster: Cluster, role: str | None, offer_timeout: Duration) -> None:
        self._connection = connection
        self._cluster = cluster
        self._role = None if role is None else from_python(role, "role").word()
        if self._role == "*":
            raise InputError("role: * stands for any role. Name one, or leave it out to use your own.")
        self._timeout_s = _seconds(offer_timeout, "offer_timeout", *views.OFFER_TIMEOUTS_S)
        self._suppressed = self._closed = False
        self._open: dict[int, views.Offer] = {}
        self._tasks: dict[int, tuple[str, int]] = {}
        """The state and attempt last heard of, for each job that has not ended."""
        self._unread: list[Update] = []
        self._asked_at = 0.0
        self._subscribe()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Give back the open offers. Tasks go on."""
        if not self._closed:
            self._closed = True
            with suppress(Unavailable):
                if self._connection.is_running():
                    self._connection.call(calls.Unsubscribe(self._key))

    def __iter__(self) -> Iterator[Update]:
        while not self._closed:
            self._await(lambda update: True, None)
            yield self._unread.pop(0)

    def offers(self, timeout: float | None = None) -> list[views.Offer]:
        """Wait for new open offers. Returns none if `timeout` passes first. Rescinds are passed over."""
        self._await(lambda update: isinstance(update, views.Offer) and update.state == "open", timeout)
        return [offer for offer in self._take(views.Offer) if offer.state == "open"]

    def updates(self, timeout: float | None = 0) -> list[views.Task]:
        """The changes of state since the last call, waiting up to `timeout` for there to be any."""
        self._await(lambda update: isinstance(update, views.Task), timeout)
        return self._take(views.Task)

    def accept(
        self, offer: views.Offer, tasks: Iterable[TaskSpec], *, filter: Duration = DEFAULT_FILTER_S
    ) -> list[views.Job]:
        """Start each task as a job on the offer's host. What is left of the offer is declined, with `filter`.

        All start or none. Raises `Rescinded` if the offer has gone; after any other refusal it is still open.
        """
        if isinstance(tasks, str | Mapping):
            raise InputError("`tasks` is a list of tasks, such as [{'command': ['python', 'fit.py'], 'cpus': 2}].")
        filter_s = _seconds(filter, "filter", 0, views.LONGEST_FILTER_S)
        with ExitStack() as files:
            submissions = [files.enter_context(closing(self._prepare(task))) for task in tasks]
            if not submissions:
                self.decline(offer, filter=filter)
                return []
            submissions = [each.with_packages(self._connection, None) for each in submissions]
            self._check_open(offer)
            requests = [(submission.request, new_token()) for submission in submissions]
            for submission, (_, token) in zip(submissions, requests, strict=True):
                submission.upload(self._connection, token=token)
        try:
            jobs = self._call(calls.AcceptOffer(self._key, offer.id, requests, filter_s))
        except Refused:
            self._ask(wait_s=0)
            self._check_open(offer)
            raise
        self._forget(offer)
        for job, submission in zip(jobs, submissions, strict=True):
            assert job.id is not None
            self._tasks[job.id] = "waiting", 0
            job.notes[:0] = submission.notes
        return jobs

    def decline(self, offer: views.Offer, *, reason: str | None = None, filter: Duration = DEFAULT_FILTER_S) -> None:
        """Hand an offer back. For the duration `filter`, its host is offered again only if it has more to give."""
        filter_s = _seconds(filter, "filter", 0, views.LONGEST_FILTER_S)
        if self._open.get(offer.id) == offer:
            self._call(calls.DeclineOffer(self._key, offer.id, reason, filter_s))
            self._forget(offer)

    def suppress(self) -> None:
        """Get no more offers until `revive`. Those that you have already read stay open."""
        self._suppressed = True
        for offer in [update for update in self._unread if isinstance(update, views.Offer) and update.state == "open"]:
            self._forget(offer)
        self._call(calls.SuppressOffers(self._key, set(self._open)))

    def revive(self) -> None:
        """Get offers again, and drop every filter."""
        self._suppressed = False
        self._call(calls.ReviveOffers(self._key))

    def _prepare(self, spec: TaskSpec) -> Submission:
        flags: dict[str, Any] = dict(spec) if isinstance(spec, Mapping) else {"command": spec}
        command, file, cluster = flags.pop("command", None), flags.pop("file", None), self._cluster
        task = prepare_submission(command, file, flags, shared_disk=cluster.shared_disk, state_dir=cluster.state_dir)
        if task.secrets:
            task.close()
            raise InputError("A task that is started on an offer takes no `secret`. Use `Client.submit` for it.")
        return task

    def _subscribe(self) -> None:
        self._key = self._connection.call(calls.Subscribe(self._role, self._timeout_s, self._suppressed))

    def _await(self, is_wanted: Callable[[Update], bool], timeout_s: float | None) -> None:
        deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
        if time.monotonic() - self._asked_at > FRESH_S or not any(map(is_wanted, self._unread)):
            self._ask(wait_s=0)
        while not any(map(is_wanted, self._unread)) and (left_s := deadline - time.monotonic()) > 0:
            self._ask(min(left_s, 60))

    def _take(self, kind: type[T]) -> list[T]:
        taken: list[T] = [update for update in self._unread if isinstance(update, kind)]
        self._unread = [update for update in self._unread if not isinstance(update, kind)]
        return taken

    def _ask(self, wait_s: float) -> None:
        update = self._call(calls.SchedulerUpdates(self._key, set(self._open), list(self._tasks.items()), wait_s))
        self._asked_at = time.monotonic()
        if update.ended:
            for offer in list(self._open.values()):
                self._note_offer(replace(offer, state="rescinded", reason="the subscription was interrupted"))
            self._subscribe()
            self._ask(wait_s=0)
        for task in update.tasks:
            self._note_task(task)
        for offer in update.offers:
            self._note_offer(offer)

    def _note_offer(self, offer: views.Offer) -> None:
        if offer.state == "open":
            self._open[offer.id] = offer
            self._unread.append(offer)
            return
        was_read = self._open[offer.id] not in self._unread
        self._forget(self._open[offer.id])
        if was_read:
            self._unread.append(offer)

    def _note_task(self, task: views.Task) -> None:
        state, attempt = self._tasks.pop(task.job)
        is_start_unheard = attempt != task.attempt or state == "starting"
        if is_start_unheard and task.started_at is not None and task.state in ("stopping", *views.ENDED_STATES):
            self._unread.append(replace(task, state="running", reason=None, exit_code=None, ended_at=None))
        self._unread.append(task)
        if task.state not in views.ENDED_STATES:
            self._tasks[task.job] = task.state, task.attempt

    def _forget(self, offer: views.Offer) -> None:
        del self._open[offer.id]
        self._unread = [update for update in self._unread if update != offer]

    def _check_open(self, offer: views.Offer) -> None:
        # The whole offer is compared, since a controller that has restarted gives out the same ids again.
        if self._open.get(offer.id) != offer:
            raise Rescinded(f"Offer {offer.id} is no longer open, so nothing was started. Wait for the next one.")

    def _call(self, call: calls.Call[T]) -> T:
        if self._closed:
            raise Unavailable("This subscription has been closed.")
        return self._connection.call(call)


def _seconds(duration: Duration, name: str, shortest_s: int, longest_s: int) -> int:
    seconds = from_python(duration, name).duration() if duration else 0
    if not shortest_s <= seconds <= longest_s:
        raise InputError(f"{name}: give from {shortest_s} to {longest_s:,} seconds.")
    return seconds
