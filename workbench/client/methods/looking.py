"""Lists, single jobs and events."""

from collections.abc import Iterable, Iterator

from workbench.client.methods.base import LONG_POLL_S, PAGE_ROWS, Base
from workbench.protocol import views


class LookingMethods(Base):
    def hosts(self) -> list[views.Host]:
        return self._call("hosts", list[views.Host])

    def offers(self, *, all: bool = False) -> list[views.Offer]:
        return self._call("offers", list[views.Offer], all=all)

    def leases(self, *, all: bool = False) -> list[views.Lease]:
        return self._pages("leases", list[views.Lease], all=all)

    def jobs(self, *, all: bool = False) -> list[views.Job]:
        return self._pages("jobs", list[views.Job], all=all)

    def tasks(self, job: int | None = None, *, all: bool = False) -> list[views.Task]:
        return self._pages("tasks", list[views.Task], job=job, all=all)

    def show(self, job: int) -> views.Job:
        found = self._call("show", views.Job, job=job)
        if self._writes_output and found.state in views.ENDED_STATES:
            found.returning_output |= self._output_files(found).are_owed()
        return found

    def why(self, job: int) -> views.Why:
        return self._call("why", views.Why, job=job)

    def events(self, *, follow: bool = False, job: int | None = None, limit: int = 100) -> Iterator[views.Event]:
        """The last `limit` events, oldest first, and with `follow` each one after them."""
        batch = self._call("events", list[views.Event], job=job, limit=limit)
        last = batch[-1].id if batch else 0
        yield from batch
        while follow:
            batch = self._call("events", list[views.Event], job=job, limit=PAGE_ROWS, after=last, wait_s=LONG_POLL_S)
            last = batch[-1].id if batch else last
            yield from batch

    def changes(
        self,
        cursor: str | None = None,
        *,
        kinds: Iterable[str] = ("hosts", "jobs"),
        tasks_of: int | None = None,
        timeout: float = LONG_POLL_S,
    ) -> views.Changes:
        """Wait for rows to change after `cursor`; without one, return them all at once.

        `kinds` holds any of hosts, jobs, leases, offers and events. Start without a cursor when you change it.
        """
        return self._call("changes", views.Changes, cursor=cursor, kinds=list(kinds), tasks_of=tasks_of, wait_s=timeout)
