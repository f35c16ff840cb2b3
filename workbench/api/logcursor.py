"""Reading a task's log from start to end, across attempts and broken links."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from workbench.api import views
from workbench.api.wire import Gone
from workbench.core.errors import Unavailable

FOLLOW_POLL_S = 30.0
PAUSE_S = 0.5


class LogSource(Protocol):
    """The part of `Client` that this needs."""

    def read_log(
        self, job: int | str, *, stderr: bool, attempt: int | None, offset: int, timeout: float
    ) -> tuple[views.LogPosition, bytes]: ...

    def changes(
        self, cursor: str | None, *, kinds: Iterable[str], tasks_of: int | None = None, timeout: float
    ) -> views.Changes: ...


class LogCursor:
    """Starts at `attempt`, or at the latest if that is None, and with `onwards` goes on to the later ones."""

    def __init__(
        self,
        source: LogSource,
        target: int | str,
        *,
        stderr: bool,
        attempt: int | None,
        onwards: bool,
        note: Callable[[str], None] | None = None,
    ) -> None:
        self.stderr = stderr
        self.done = False
        self._source = source
        self._target = target
        self._attempt = attempt
        self._onwards = onwards
        self._note = note
        self._offset = 0
        self._between_attempts = False
        self._host_silent = self._host_gone = False
        self._changes_cursor: str | None = None

    def read(self, timeout_s: float) -> bytes:
        """The next piece, or nothing if none came in time. Raises `Unavailable` only once the controller is down."""
        try:
            data = self._await_next_attempt(timeout_s) if self._between_attempts else self._read_on(timeout_s)
        except Gone as error:
            if self._note is not None and not self._host_gone:
                self._note(str(error))
            self._host_gone = True
            self._leave_attempt(timeout_s)
            return b""
        except Unavailable as error:
            self._pause(timeout_s)
            if self._note is not None and not self._host_silent:
                self._note(f"{str(error).rstrip('.')}. The output goes on once it answers.")
            self._host_silent = True
            return b""
        self._host_silent = self._host_gone = False
        return data

    def _leave_attempt(self, timeout_s: float) -> None:
        """Its host will not say that it ended, so the controller is asked whether another follows."""
        job, _, index = str(self._target).partition(".")
        tasks = self._source.changes(None, kinds=(), tasks_of=int(job), timeout=0).tasks
        task = next((each for each in tasks if not index or each.index == int(index)), None)
        self._attempt = self._attempt or (task.attempt if task else 1)
        if task is not None and self._onwards and task.attempt > self._attempt:
            self._attempt, self._offset, self._between_attempts = self._attempt + 1, 0, False
        elif task is None or not self._onwards or task.state in views.ENDED_STATES:
            self.done = True
        else:
            self._pause(timeout_s)

    def _read_on(self, timeout_s: float) -> bytes:
        position, data = self._source.read_log(
            self._target, stderr=self.stderr, attempt=self._attempt, offset=self._offset, timeout=timeout_s
        )
        if position.attempt == 0:
            self.done = position.task_ended
            return b""
        self._attempt, self._offset = position.attempt, position.offset + len(data)
        if position.ended and (self._offset >= position.size or not data):
            self.done = position.task_ended or not self._onwards
            self._between_attempts = True
        return data

    def _await_next_attempt(self, timeout_s: float) -> bytes:
        assert self._attempt is not None
        latest, _ = self._source.read_log(self._target, stderr=self.stderr, attempt=None, offset=-1, timeout=0)
        if latest.attempt > self._attempt:
            self._attempt, self._offset, self._between_attempts = self._attempt + 1, 0, False
        elif latest.task_ended:
            self.done = True
        else:
            self._pause(timeout_s)
        return b""

    def _pause(self, timeout_s: float) -> None:
        # Waiting in the controller, unlike sleeping, hears of `down`, so the next read does not start it again.
        changes = self._source.changes(self._changes_cursor, kinds=["hosts"], timeout=min(timeout_s, PAUSE_S))
        self._changes_cursor = changes.cursor


def read_whole_log(
    source: LogSource,
    target: int | str,
    *,
    follow: bool,
    stderr: bool,
    attempt: int | None,
    note: Callable[[str], None] | None = None,
) -> Iterator[bytes]:
    if follow:
        cursor = LogCursor(source, target, stderr=stderr, attempt=attempt, onwards=attempt is None, note=note)
        while not cursor.done:
            if data := cursor.read(FOLLOW_POLL_S):
                yield data
        return
    # Only as far as it reached at first, or a task that writes quickly would never let this end.
    first, data = source.read_log(target, stderr=stderr, attempt=attempt, offset=0, timeout=0)
    if first.attempt == 0 and note is not None:
        note(f"Job {target} never ran." if first.task_ended else f"Job {target} has not started. With -f this waits.")
    position = first
    while data:
        yield data
        offset = position.offset + len(data)  # A rotation may have moved it past what was asked for.
        if offset >= first.size:
            return
        position, data = source.read_log(target, stderr=stderr, attempt=first.attempt, offset=offset, timeout=0)
