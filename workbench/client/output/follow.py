"""Staying with a job until it ends, as `run` does.

Threads wait on the controller and hand what they learn to the calling thread, which alone writes.
"""

import contextlib
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

from workbench.client.output.exit_status import standing
from workbench.client.output.job_logs import Lines, last_words, lines_of
from workbench.client.output.log_cursor import LogCursor, LogSource
from workbench.client.output.signals import handling_interrupts
from workbench.client.output.status_line import StatusLine
from workbench.client.output.streams import write_whole
from workbench.formats.text.hostnames import compress
from workbench.model.errors import Refused, WorkbenchError
from workbench.model.wording import listed
from workbench.protocol import views

READERS = 8
POLL_S = 5.0
EXPLAIN_AFTER_S = 1.5
CANCEL_S = 3.0
SCREEN_LINES = 20


class JobSource(LogSource, Protocol):
    """The part of `Client` that this needs."""

    def wait(self, job: int, *, timeout: float | None = None) -> views.Job: ...

    def why(self, job: int) -> views.Why: ...

    def cancel(self, *jobs: int | str) -> list[views.Job]: ...

    def collect(
        self, job: int | str, *, progress: Callable[[int, int], None] | None, note: Callable[[str], None] | None
    ) -> list[str]: ...

    def _new_files(self, task: str) -> list[str]: ...

    def _forwarding(self, job: views.Job, note: Callable[[str], None]) -> contextlib.AbstractContextManager[None]: ...


def follow_job(client: JobSource, job: views.Job, *, cancels: bool = True, collects: bool = True) -> views.Job:
    """Copy the job's output to ours, collect its results and return it ended.

    Ctrl-C or SIGTERM cancels the job, and takes its usual effect once the job has stopped or when it comes again.
    Without `cancels` it takes that effect at once, and the job goes on.
    """
    if job.id is None:
        return job
    with StatusLine() as status:
        follower = _Follower(client, job.id, job, status)
        signals = handling_interrupts(follower.interrupt) if cancels else contextlib.nullcontext()
        with signals, client._forwarding(job, status.say):
            for note in job.notes:
                status.say(note)
            follower.last_said = {f"{job.id}.0": note for note in job.notes[:1]}
            ended = follower.run()
        if follower.signal_number is not None:
            status.say(f"Job {job.id} {'was cancelled' if ended.state == 'cancelled' else 'had ended already'}.")
            raise _exit_for(follower.signal_number)
        if collects and ended.collect and ended.started_at is not None:
            paths = client.collect(job.id, progress=status.transfer("Collecting"), note=status.say)
            if paths:
                status.say(f"Collected {listed(paths, 1)}.")
        elif follower.sandboxed_task is not None and not ended.each_host:
            _point_to_new_files(client, follower.sandboxed_task, status)
        for line in last_words(client, ended) if follower.has_buried_errors else filter(None, [ended.advice]):
            status.say(line)
    return ended


def _point_to_new_files(client: JobSource, task: views.Task, status: StatusLine) -> None:
    with contextlib.suppress(WorkbenchError):
        if paths := client._new_files(task.id):
            files = listed(paths, 1)
            status.say(f"The job left {files} on {task.host}. `workbench collect {task.job}` brings its files here.")


def _exit_for(signal_number: int) -> BaseException:
    return KeyboardInterrupt() if signal_number == signal.SIGINT else SystemExit(128 + signal_number)


class _Stream(NamedTuple):
    cursor: LogCursor
    lines: Lines


class _Follower:
    def __init__(self, client: JobSource, job: int, view: views.Job, status: StatusLine) -> None:
        self.signal_number: int | None = None
        self.last_said: dict[str, str] = {}
        """The latest notice of preemption that was passed on, by task."""
        self.sandboxed_task: views.Task | None = None
        """One that ran in a folder of its own, and not in the submitter's."""
        self._lines_since_error = 0
        self._client = client
        self._job = job
        self._view = view
        self._is_array = view.array is not None or view.nodes > 1 or bool(view.each_host)
        self._status = status
        self._inbox: queue.Queue[Callable[[], None]] = queue.Queue(maxsize=2 * READERS)
        self._unread: queue.SimpleQueue[_Stream | None] = queue.SimpleQueue()
        self._left = threading.Event()
        self._signalled: queue.SimpleQueue[None] = queue.SimpleQueue()
        """Its `put` is safe in a signal handler, where a second signal could cut short the start of a thread."""
        self._readers = 0
        self._open_streams = 0
        self._attempts: dict[str, int] = {}
        self._staging: dict[str, tuple[int, int]] = {}
        self._preparing: dict[str, str] = {}
        self._told_of: set[str] = set()
        self._ended: views.Job | None = None
        self._explained = False
        self._cancelled = threading.Event()

    @property
    def has_buried_errors(self) -> bool:
        """Whether other output may have pushed a failed task's errors out of sight."""
        if self._is_array:
            return not self._view.each_host
        return self._lines_since_error > SCREEN_LINES and sys.stdout.isatty()

    def run(self) -> views.Job:
        try:
            self._spawn(self._cancel)
            self._spawn(self._watch)
            while self._ended is None or self._open_streams:
                self._inbox.get()()
            return self._ended
        except BaseException:
            self._signalled.put(None)  # A second signal may have cut the first one's handler short.
            # Leaving closes the connection, which a cancellation on its way still needs.
            if self._ended is None and (self.signal_number is None or not self._cancelled.wait(CANCEL_S)):
                goes = "goes" if self.signal_number is None else "may go"
                self._status.say(f"Job {self._job} {goes} on. `workbench cancel {self._job}` stops it.")
            raise
        finally:
            self._left.set()
            self._signalled.put(None)
            for _ in range(self._readers):
                self._unread.put(None)

    def interrupt(self, signal_number: int, _frame: object) -> None:
        if self.signal_number is not None or self._ended is not None:
            raise _exit_for(signal_number)
        self.signal_number = signal_number
        self._signalled.put(None)

    # In the calling thread

    def _on_tasks(self, tasks: list[views.Task]) -> None:
        for task in tasks:
            self._staging.pop(task.id, None)
            if task.state == "starting" and task.staging_bytes:
                self._staging[task.id] = task.staged_bytes or 0, task.staging_bytes
            self._preparing.pop(task.id, None)
            if task.reason_code == "preparing" and task.reason:
                self._tell_of_preparing(task.id, task.reason)
            if task.attempt > self._attempts.get(task.id, 0):
                self._on_new_attempt(task)
            self._tell_of_preemption(task)
            if task.started_at is not None and task.sandbox is not None and task.workdir == task.sandbox:
                self.sandboxed_task = task
        if self._staging:
            self._status.transfer("Staging")(*map(sum, zip(*self._staging.values(), strict=True)))
        elif self._preparing:
            self._status.show(next(reversed(self._preparing.values())))
        else:
            self._status.clear()

    def _tell_of_preparing(self, task: str, reason: str) -> None:
        """What a host does is said once. The tool's latest line is only drawn."""
        doing, _, self._preparing[task] = reason.partition(": ")
        if doing not in self._told_of:
            self._told_of.add(doing)
            self._status.say(f"{doing}.")

    def _tell_of_preemption(self, task: views.Task) -> None:
        subject = f"Task {task.id}" if self._is_array else f"Job {task.job}"
        reason, before = task.reason or "", self.last_said.get(task.id)
        suspended = f"{subject} is suspended to make room for a booking."
        if task.state == "running" and task.reason_code == "will_yield":
            notice = f"{subject} {reason}."
        elif task.reason_code in ("checkpointed", "requeued"):
            notice = f"{subject} was {reason}."
        elif task.state == "suspended":
            notice = suspended
        elif task.state == "running" and before == suspended:
            notice = f"{subject} goes on."
        elif task.reason_code == "checkpoint_stuck":
            notice = f"{subject} is {reason}."
        else:
            return
        if notice != before:
            self.last_said[task.id] = notice
            self._status.say(notice)

    def _on_new_attempt(self, task: views.Task) -> None:
        if task.id not in self._attempts:
            if self._explained and not self._attempts:
                self._status.say(f"Job {self._job} starts on {task.host}.")
            self._open(task, stderr=False)
            self._open(task, stderr=True)
        self._attempts[task.id] = task.attempt
        if task.attempt > 1:
            self._status.say(f"Task {task.id} runs again, as attempt {task.attempt}.")

    def _open(self, task: views.Task, stderr: bool) -> None:
        note = None if stderr else self._post_note
        cursor = LogCursor(self._client, task.id, stderr=stderr, attempt=1, onwards=True, note=note)
        self._open_streams += 1
        self._unread.put(_Stream(cursor, lines_of(self._view, task)))
        if self._readers < min(READERS, self._open_streams):
            self._readers += 1
            self._spawn(self._read)

    def _on_output(self, data: bytes, stderr: bool, done: bool) -> None:
        self._open_streams -= done
        if not data:
            return
        self._lines_since_error = 0 if stderr else self._lines_since_error + data.count(b"\n")
        self._status.clear()
        stream = sys.stderr if stderr else sys.stdout
        if hasattr(stream, "buffer"):
            stream.flush()
            write_whole(stream.buffer, data)
        else:  # A notebook's output takes only text.
            stream.write(data.decode(errors="replace"))
        stream.flush()

    def _on_waiting(self, why: views.Why) -> None:
        self._explained = True
        self._status.say(standing(why.job, why.state, why.reason))
        for obstacle in why.obstacles[:5]:
            self._status.say(f"  {compress(obstacle.hosts)}: {obstacle.reason}")

    def _on_end(self, job: views.Job) -> None:
        self._ended = job

    # In other threads

    def _spawn(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._post(partial(_raise, error))

        threading.Thread(target=guarded, daemon=True).start()

    def _post(self, action: Callable[[], None]) -> None:
        while not self._left.is_set():
            with contextlib.suppress(queue.Full):
                return self._inbox.put(action, timeout=1)
        return None

    def _post_note(self, message: str) -> None:
        self._post(partial(self._status.say, message))

    def _watch(self) -> None:
        cursor: str | None = None
        explain_at: float | None = time.monotonic() + EXPLAIN_AFTER_S
        ended: views.Job | None = None
        live: set[str] = set()
        while not self._left.is_set():
            timeout_s = 0 if ended else POLL_S if explain_at is None else max(0, explain_at - time.monotonic())
            changes = self._client.changes(cursor, kinds=(), tasks_of=self._job, timeout=timeout_s)
            cursor = changes.cursor
            self._post(partial(self._on_tasks, changes.tasks))
            if ended is not None:  # Only now, so that the last tasks' logs are open before the end is known.
                return self._post(partial(self._on_end, ended))
            for task in changes.tasks:
                (live.discard if task.state in views.ENDED_STATES else live.add)(task.id)
                explain_at = None if task.attempt else explain_at
            if explain_at is not None and time.monotonic() >= explain_at:
                explain_at = None
                self._post(partial(self._on_waiting, self._client.why(self._job)))
            if not live or not changes.tasks or changes.complete:
                with contextlib.suppress(TimeoutError):
                    ended = self._client.wait(self._job, timeout=0)
        return None

    def _read(self) -> None:
        while (stream := self._unread.get()) is not None:
            # An array's streams share the readers, and each gets a turn about once a second.
            timeout_s = READERS / max(self._open_streams, 2 * READERS) if self._is_array else POLL_S
            data = stream.lines.format(stream.cursor.read(timeout_s), is_last=stream.cursor.done)
            if data or stream.cursor.done:
                self._post(partial(self._on_output, data, stream.cursor.stderr, stream.cursor.done))
            if not stream.cursor.done and not self._left.is_set():
                self._unread.put(stream)

    def _cancel(self) -> None:
        self._signalled.get()
        if self.signal_number is None:
            return
        with contextlib.suppress(Refused):  # It has ended by itself.
            self._client.cancel(self._job)
        self._cancelled.set()
        self._post_note(f"Cancelling job {self._job}. Press Ctrl-C again to leave without waiting.")


def _raise(error: Exception) -> None:
    raise error
