"""Reading a task's log from start to end, across attempts and broken links."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Protocol

from workbench.model.errors import Unavailable
from workbench.protocol import views
from workbench.protocol.frames import Gone

FOLLOW_POLL_S = 30.0
PAUSE_S = 0.5
TAIL_STEP_BYTES = 2**16


class LogSource(Protocol):
    """The part of `Client` that this needs."""

    def read_log(
        self, job: int | str, *, stderr: bool, attempt: int | None, offset: int, limit: int = ..., timeout: float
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
        tail: int | None = None,
        note: Callable[[str], None] | None = None,
    ) -> None:
        self.stderr = stderr
        self.done = False
        self._source = source
        self._target = target
        self._attempt = attempt
        self._onwards = onwards
        self._note = note
        self._tail = tail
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
        if self._tail is not None:
            self._attempt, self._offset = find_tail(self._source, self._target, self._tail, self.stderr, self._attempt)
            self._tail = None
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


def find_tail(
    source: LogSource, target: int | str, lines: int, stderr: bool, attempt: int | None
) -> tuple[int | None, int]:
    """The attempt, and the offset at which its last lines start."""
    read = partial(source.read_log, target, stderr=stderr, timeout=0)
    position, data = read(attempt=attempt, offset=-TAIL_STEP_BYTES, limit=TAIL_STEP_BYTES)
    if position.attempt == 0:
        return attempt, 0
    if lines == 0:
        return position.attempt, position.offset + len(data)
    attempt, start, data = position.attempt, position.offset, data.removesuffix(b"\n")
    while (breaks := data.count(b"\n")) < lines:
        lines, end = lines - breaks, start
        if end > 0:
            position, data = read(attempt=attempt, offset=max(0, end - TAIL_STEP_BYTES), limit=TAIL_STEP_BYTES)
        if end == 0 or position.offset >= end:  # What came before was rotated away.
            return attempt, end
        start, data = position.offset, data[: end - position.offset]
    return attempt, start + len(data.rsplit(b"\n", lines)[0]) + 1


def read_whole_log(
    source: LogSource,
    target: int | str,
    *,
    follow: bool,
    stderr: bool,
    attempt: int | None,
    tail: int | None = None,
    note: Callable[[str], None] | None = None,
) -> Iterator[bytes]:
    if follow:
        cursor = LogCursor(
            source, target, stderr=stderr, attempt=attempt, onwards=attempt is None, tail=tail, note=note
        )
        while not cursor.done:
            if data := cursor.read(FOLLOW_POLL_S):
                yield data
        return
    # Only as far as it reached at first, or a task that writes quickly would never let this end.
    attempt, offset = (attempt, 0) if tail is None else find_tail(source, target, tail, stderr, attempt)
    first, data = source.read_log(target, stderr=stderr, attempt=attempt, offset=offset, timeout=0)
    if first.attempt == 0 and note is not None:
        note(f"Job {target} never ran." if first.task_ended else f"Job {target} has not started. With -f this waits.")
    position = first
    while data:
        yield data
        offset = position.offset + len(data)  # A rotation may have moved it past what was asked for.
        if offset >= first.size:
            return
        position, data = source.read_log(target, stderr=stderr, attempt=first.attempt, offset=offset, timeout=0)
