"""The loop's round: take what has happened, decide once, commit once, and only then reply and act."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from weakref import WeakKeyDictionary

import msgspec

from workbench.controller.change_feed import ChangeFeed, Touched
from workbench.controller.host_readdressing import postpone_moves
from workbench.controller.store.database import Store
from workbench.controller.store.database_file import is_disk_trouble
from workbench.core import round
from workbench.core.jobs import holds
from workbench.core.state import Changes, State
from workbench.model.cluster import Cluster
from workbench.model.errors import Unavailable, WorkbenchError
from workbench.model.request import LAST_INSTANT

RECOVERY_PAUSE_S = 2.0
PASS_PAUSE_S = 0.005
"""Between the parts of a long pass. An answer to a client takes several turns of the loop."""
LOG_AGAIN_S = 600.0
LONGEST_SLEEP_S = 60.0
"""The loop's clock stands still while the machine sleeps, and bookings go by the wall clock."""

log = logging.getLogger(__name__)


class Engine:
    def __init__(self, cluster: Cluster, store: Store) -> None:
        self.store = store
        self.change_feed = ChangeFeed()

        self.before_commit: Callable[[Changes], None] = lambda changes: None
        self.on_committed: list[Callable[[Changes], None]] = []
        self.on_reloaded: list[Callable[[], None]] = []
        """Called once rounds can be stored again, after one that could not."""
        self.fault: str | None = None
        """Why the last round could not be stored."""
        self._loop = asyncio.get_running_loop()
        self._state = self._load(cluster)
        store.open_to_write()
        self._cluster = cluster
        self._recovery: asyncio.TimerHandle | None = None
        self._logged: tuple[str | None, float] = None, 0.0
        self._round: asyncio.Handle | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self._changes_open = 0
        self._authors: set[object] = set()
        """The asyncio tasks that have made the changes of this round."""
        self._unheard_failures = WeakKeyDictionary[object, WorkbenchError]()
        """By author. A round may fail before its author has begun to wait for it."""

    @property
    def state(self) -> State:
        """For reading. It shows nothing that is not stored yet, except to a change that is under way."""
        if self._round is not None and not self._changes_open:
            self._run_round()
        return self._state

    @property
    def cluster(self) -> Cluster:
        return self._state.cluster

    @contextmanager
    def changing(self) -> Iterator[State]:
        """Change the state; the round follows by itself. A `WorkbenchError` must come before any change."""
        self._round = self._round or self._loop.call_soon(self._run_round)
        if (author := asyncio.current_task()) is not None:
            self._authors.add(author)
            self._unheard_failures.pop(author, None)
        self._changes_open += 1
        try:
            round.tick(self._state, time.time())
            yield self._state
        except WorkbenchError:
            raise
        except Exception as error:
            raise self._fall_back(error) from None
        finally:
            self._changes_open -= 1

    async def committed(self) -> None:
        """Wait until the changes made so far are on disk. Raises if they had to be dropped."""
        if (failure := self._unheard_failures.pop(asyncio.current_task(), None)) is not None:
            raise failure
        if self._round is not None:
            self._waiters.append(waiter := self._loop.create_future())
            try:
                await waiter
            finally:
                self._unheard_failures.pop(asyncio.current_task(), None)

    def wake(self) -> None:
        with self.changing():
            pass

    def stop(self) -> None:
        if self._round is not None:
            self._run_round()
        for timer in filter(None, (self._timer, self._recovery)):
            timer.cancel()

    def _run_round(self) -> None:
        if self._round is not None:
            self._round.cancel()
            self._round = None
        try:
            changes = round.decide(self._state)
            self.before_commit(changes)
            self.store.commit(self._state, changes)
        except Exception as error:
            self._fall_back(error)
            return
        self._cluster = self._state.cluster
        if changes.jobs or changes.leases or changes.hosts or changes.events:
            self.fault = None
        self._tell_waiters(None)
        _call_each(self.on_committed, changes)
        if (
            changes.jobs
            or changes.tasks
            or changes.leases
            or changes.hosts
            or changes.events
            or changes.services
            or changes.has_offers
        ):
            jobs = {*changes.jobs, *(lease.job for lease in changes.leases.values() if lease.job is not None)}
            self.change_feed.add(
                Touched(jobs, changes.whole_jobs, set(changes.tasks), set(changes.leases), bool(changes.hosts))
            )
        wake_at = round.next_wake(self._state)
        delay_s = None if wake_at is None else min(wake_at - time.time() + 0.001, LONGEST_SLEEP_S)
        self._set_timer(PASS_PAUSE_S if self._state.ledger.carried.is_unfinished else delay_s, self.wake)

    def _set_timer(self, delay_s: float | None, callback: Callable[[], None]) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None if delay_s is None else self._loop.call_later(delay_s, callback)

    def _fall_back(self, error: Exception) -> WorkbenchError:
        """Forget all that is not stored. Hosts send their reports again, and clients hear that nothing was done."""
        self._note_fault(error)
        if self._round is not None:
            self._round.cancel()
            self._round = None
        self._state = self._load(self._cluster)
        failure = Unavailable(f"{self.fault} Nothing was changed.")
        self._tell_waiters(failure)
        self.change_feed.add(Touched(everything=True))
        self._recovery = self._recovery or self._loop.call_later(RECOVERY_PAUSE_S, self._recover)
        return failure

    def _note_fault(self, error: Exception) -> None:
        if not isinstance(error, sqlite3.Error):
            self.fault = f"The controller hit a fault ({error!r}); its log has the details."
        elif is_disk_trouble(error):
            self.fault = (
                f"The controller cannot write to {self.store.path}: {error}. Make room on that disk, and it carries "
                "on by itself. Until then running tasks go on, and nothing new is taken or started."
            )
        else:
            self.fault = (
                f"The controller cannot write to {self.store.path}: {error}. "
                "If this lasts, run `workbench down` and restore the store from a backup."
            )
        if self.fault != self._logged[0] or self._loop.time() > self._logged[1] + LOG_AGAIN_S:
            self._logged = self.fault, self._loop.time()
            trace = None if isinstance(error, sqlite3.Error) else error
            log.error("going back to the stored state: %s", self.fault, exc_info=trace)

    def _recover(self) -> None:
        """Hosts are asked for their reports only once those can be stored."""
        self._recovery = None
        if self.store.has_room():
            _call_each(self.on_reloaded)
        else:
            self._recovery = self._loop.call_later(RECOVERY_PAUSE_S, self._recover)

    def _tell_waiters(self, failure: WorkbenchError | None) -> None:
        if failure is not None:
            self._unheard_failures.update(dict.fromkeys(self._authors, failure))
        waiters, self._waiters, self._authors = self._waiters, [], set()
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None) if failure is None else waiter.set_exception(failure)

    def _load(self, cluster: Cluster) -> State:
        store = self.store
        try:
            hosts, jobs, tasks, leases, services = (
                store.hosts(),
                store.live_jobs(),
                store.live_tasks(),
                store.live_leases(),
                store.services(),
            )
        except (sqlite3.Error, msgspec.DecodeError, UnicodeError) as error:
            raise store.refusal(error) from None
        cluster = postpone_moves(cluster, hosts, tasks)
        state = round.restore(cluster, time.time(), hosts, jobs, tasks, leases, services, store.job)
        state.last_task_id = store.meta("last_task") or 0
        state.last_job_id, state.ledger.last_id = store.meta("last_job") or 0, store.meta("last_lease") or 0
        state.dead_hosts = store.dead_hosts()
        store.restore_recent_use(state)
        store.secrets.erase_all_but({job.token for job in jobs})
        state.ledger.show_time = _local_time
        if (stops := store.meta("restored")) is not None:  # It stays set until this has been stored.
            holds.after_restore(state, stops_forgotten=bool(stops))
        return state


def _call_each(listeners: Iterable[Callable[..., None]], *arguments: object) -> None:
    """What is stored must reach all of them, whichever fails."""
    for listener in listeners:
        try:
            listener(*arguments)
        except Exception:
            log.exception("%s failed", listener)


def _local_time(at: int) -> str:
    """With its offset, so that it can be given back as `--at` from any zone."""
    return datetime.fromtimestamp(min(at, LAST_INSTANT), UTC).astimezone().isoformat()
