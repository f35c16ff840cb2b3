"""A `concurrent.futures.Executor` whose calls run as tasks. Calls that are made together become one array."""

import atexit
import concurrent.futures
import logging
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

import cloudpickle

from workbench.client.connection.connection import Connection
from workbench.client.futures import bundle
from workbench.client.futures.outcomes import outcome_of
from workbench.formats.job.options import OPTIONS
from workbench.formats.job.reading import read_job
from workbench.formats.job.stage import StagePath
from workbench.model.errors import InputError, Unavailable, WorkbenchError
from workbench.protocol import calls, views

T = TypeVar("T")

QUIET_S, LONGEST_GATHERING_S = 0.01, 0.5
MOST_CALLS, MOST_ARGUMENT_BYTES = 1000, 2**20
"""Of one array. Each of its tasks gets a copy of all its calls."""
FETCHERS = 4
PATIENCE_S = 3600
"""For the host that holds a result."""
_POLL_S, _RETRY_S, _EVENTS = 10.0, 1.0, 5000
_NOT_FOR_CALLS = ("array", "grid", "params", "nodes", "each_host", "workdir", "resume")
_ENDS = {f"{subject}.{state}" for subject in ("job", "task") for state in views.ENDED_STATES}

log = logging.getLogger("workbench")


class Future(concurrent.futures.Future[T]):
    task: str | None = None
    """Such as `"12.3"`, once the call has been submitted."""

    def __init__(self) -> None:
        super().__init__()
        self._first = threading.Lock()

    def _begin(self) -> None:
        """Once only: it counts as running, or those who wait for it hear that it was cancelled."""
        with self._condition:
            if self._first.acquire(blocking=False):
                self.set_running_or_notify_cancel()

    def _finish(self, value: Any, error: BaseException | None) -> None:
        self._begin()
        if not self.done():
            self.set_result(value) if error is None else self.set_exception(error)


def _as_stated(path: StagePath) -> dict[str, object]:
    return {"source": path.source, "to": path.lands_at or ".", "unpack": path.unpack, "executable": path.executable}


class Executor(concurrent.futures.Executor):
    """Made by `Client.executor`. One thread submits, one follows the events, and a few fetch results."""

    def __init__(
        self,
        connection: Connection,
        submit: Callable[..., views.Job],
        shared_disk: bool,
        python: str | None,
        flags: Mapping[str, Any],
    ) -> None:
        flags = {name: value for name, value in flags.items() if value is not None}
        if unfit := [name for name in _NOT_FOR_CALLS if flags.get(name)]:
            raise InputError(f"An executor makes one task for each call, in a sandbox, so it takes no `{unfit[0]}`.")
        request, paths, *_ = read_job("true", None, flags, OPTIONS)
        if unfit := [name for name in _NOT_FOR_CALLS if getattr(request, name) not in (None, False, (), 0)]:
            raise InputError(
                f"An executor makes one task for each call, in a sandbox, so it cannot take the `{unfit[0]}` of "
                "the project's .workbench.yaml. Pass no_defaults=True."
            )
        # Its own `stage` would replace the project's.
        self._stage = [
            _as_stated(each) for each in read_job("true", None, flags | {"unpack": [], "data": []}, OPTIONS).stage
        ]
        self._command = bundle.command(
            python,
            shared_disk=shared_disk,
            has_environment=bool(request.deps or request.image or request.setup),
            has_files=bool(paths or request.inputs),
        )
        self._connection, self._submit, self._flags = connection, submit, flags
        self._changed = threading.Condition()
        """It guards what follows."""
        self._unsent: deque[tuple[Future[Any], str, bytes, bytes]] = deque()
        self._unwanted: list[str] = []
        self._open: set[Future[Any]] = set()
        self._out: dict[int, dict[int, Future[Any]]] = {}
        """By job and index: those whose tasks have not been seen to end."""
        self._is_shut = False
        self._submitting = threading.Lock()
        """Held until a new job is in `_out`, so that none of its events is missed."""
        self._ended: SimpleQueue[tuple[Future[Any], views.Task | None, float] | None] = SimpleQueue()
        self._noted: set[str] = set()
        self._last_event = 0
        works = self._send_all, *[self._fetch_all] * FETCHERS
        self._workers = [threading.Thread(target=work, daemon=True) for work in works]
        """They run the futures' callbacks."""
        for thread in (*self._workers, threading.Thread(target=self._follow_events, daemon=True)):
            thread.start()
        atexit.register(self.shutdown)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """The function and its arguments are pickled now, so later changes to them do not reach the call."""
        return self._queue(fn, cloudpickle.dumps(fn), args, kwargs)

    def map(
        self, fn: Callable[..., T], *iterables: Iterable[Any], timeout: float | None = None, **options: Any
    ) -> Iterator[T]:
        """As the standard one, but the function is pickled once. `chunksize` has no effect."""
        executor, pickled = self, cloudpickle.dumps(fn)

        class PickledOnce(concurrent.futures.Executor):
            def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:  # type: ignore[override]
                return executor._queue(fn, pickled, args, kwargs)

        return PickledOnce().map(fn, *iterables, timeout=timeout, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Ctrl-C during the wait stops every call, running ones too."""
        with self._changed:
            self._is_shut = True
            self._changed.notify_all()
            unfinished = list(self._open)
        for future in unfinished if cancel_futures else ():
            future.cancel()
        if wait and threading.current_thread() not in self._workers:  # Callbacks would wait for each other.
            atexit.unregister(self.shutdown)
            try:
                for worker in self._workers:
                    worker.join()
            except KeyboardInterrupt:
                self._abort()
                raise

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is KeyboardInterrupt:
            atexit.unregister(self.shutdown)
            self._abort()
        else:
            self.shutdown()

    def _abort(self) -> None:
        self.shutdown(wait=False, cancel_futures=True)
        with self._submitting, self._changed:
            targets = [*map(str, self._out), *self._unwanted]
        if targets:
            self._connection.call(calls.Cancel(targets))

    def _queue(self, fn: object, pickled: bytes, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Future[Any]:
        future, arguments = Future[Any](), cloudpickle.dumps((args, kwargs))
        future.add_done_callback(self._on_done)
        with self._changed:
            if self._is_shut:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._open.add(future)
            self._unsent.append((future, str(getattr(fn, "__name__", "call"))[:60], pickled, arguments))
            self._changed.notify_all()
        return future

    def _on_done(self, future: Any) -> None:
        future._begin()
        with self._changed:
            self._open.discard(future)
            if future.cancelled() and future.task is not None:
                self._unwanted.append(future.task)
            if self._unwanted or not self._open:
                self._changed.notify_all()

    # The thread that submits and cancels

    def _send_all(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unsent or self._unwanted or (self._is_shut and not self._open))
                if not self._unsent and not self._unwanted:
                    break
            self._await_quiet()
            if unwanted := self._unwanted[:]:
                try:
                    self._connection.call(calls.Cancel(unwanted))
                except WorkbenchError as error:
                    log.warning("%d calls could not be cancelled, such as %s: %s", len(unwanted), unwanted[0], error)
                del self._unwanted[: len(unwanted)]
            with self._submitting:
                batch = self._next_batch()
                failure = self._send(batch) if batch else None
            for future, *_ in batch if failure else ():
                future._finish(None, failure)
        for _ in range(FETCHERS):
            self._ended.put(None)

    def _await_quiet(self) -> None:
        deadline, seen = time.monotonic() + LONGEST_GATHERING_S, -1
        while seen != (seen := len(self._unsent) + len(self._unwanted)) and seen < MOST_CALLS:
            if time.monotonic() < deadline:
                time.sleep(QUIET_S)
            else:
                return

    def _next_batch(self) -> list[tuple[Future[Any], str, bytes, bytes]]:
        batch: list[tuple[Future[Any], str, bytes, bytes]] = []
        functions: set[bytes] = set()
        room = MOST_ARGUMENT_BYTES
        while self._unsent and len(batch) < MOST_CALLS:
            future, _, function, arguments = self._unsent[0]
            room -= len(arguments) + (len(function) if batch and function not in functions else 0)
            if batch and room < 0:
                break
            call = self._unsent.popleft()
            if not future.cancelled():
                batch.append(call)
                functions.add(function)
        return batch

    def _send(self, batch: list[tuple[Future[Any], str, bytes, bytes]]) -> Exception | None:
        try:
            if not self._out:
                self._last_event = next((event.id for event in self._connection.call(calls.Events(None, 1))), 0)
            with tempfile.TemporaryDirectory(prefix="workbench-calls-") as folder:
                bundle.write(folder, [call[2:] for call in batch])
                stage = [*self._stage, {"source": folder, "to": bundle.FOLDER}]
                flags = {"name": batch[0][1], **self._flags, "array": f"0-{len(batch) - 1}", "stage": stage}
                job = self._submit(self._command, **flags)
        except Exception as error:
            return error
        assert job.id is not None
        for note in set(job.notes) - self._noted:
            log.warning("%s", note)
        self._noted.update(job.notes)
        with self._changed:
            self._out[job.id] = {index: call[0] for index, call in enumerate(batch)}
            for index, future in self._out[job.id].items():
                future.task = f"{job.id}.{index}"
                if future not in self._open:
                    self._unwanted.append(future.task)
            self._changed.notify_all()
        return None

    # The thread that follows the events

    def _follow_events(self) -> None:
        checked_at = time.monotonic()
        while self._has_work_out():
            try:
                events = self._connection.call(calls.Events(None, _EVENTS, self._last_event, _POLL_S))
                with self._submitting:
                    pass
                for event in events:
                    if event.job in self._out:
                        self._hear(event.job, event)
                    self._last_event = event.id
                if time.monotonic() > checked_at + 6 * _POLL_S:  # Events are not kept for ever.
                    for job in list(self._out):
                        self._look_at(job)
                    checked_at = time.monotonic()
            except Unavailable:
                time.sleep(_RETRY_S)
            except Exception as error:  # Nobody must be left waiting for good.
                for job in list(self._out):
                    for future in self._out.pop(job).values():
                        future._finish(None, error)
                time.sleep(_RETRY_S)

    def _has_work_out(self) -> bool:
        """It waits for some. An idle executor asks nothing, which would start a controller that was stopped."""
        with self._changed:
            self._changed.wait_for(lambda: self._out or (self._is_shut and not self._open))
            return not self._is_shut or bool(self._open)

    def _hear(self, job: int, event: views.Event) -> None:
        index = None if event.task is None else int(event.task.partition(".")[2])
        if index is None:
            if event.kind in _ENDS or event.kind == "job.cancelling":
                self._look_at(job)
        elif index in self._out[job]:
            if event.kind == "task.started":
                self._out[job][index]._begin()
            elif event.kind == "task.succeeded":
                self._take_end(job, index, None)
            elif event.kind in _ENDS:
                self._look_at(job, index)

    def _look_at(self, job: int, index: int | None = None) -> None:
        after, limit = f"{job}.{index - 1}" if index else None, MOST_CALLS if index is None else 1
        for task in self._connection.call(calls.Tasks(job, after=after, limit=limit)):
            if task.state in views.ENDED_STATES and task.index in self._out.get(job, ()):
                self._take_end(job, task.index, None if task.state == "succeeded" else task)

    def _take_end(self, job: int, index: int, failed: views.Task | None) -> None:
        with self._changed:
            future = self._out[job].pop(index)
            if not self._out[job]:
                del self._out[job]
        if not future.cancelled():
            self._ended.put((future, failed, time.monotonic() + PATIENCE_S))

    # The threads that fetch

    def _fetch_all(self) -> None:
        while (ended := self._ended.get()) is not None:
            future, failed, deadline = ended
            try:
                outcome = outcome_of(self._connection, future.task or "", failed)
            except BaseException as error:  # Unpickling may raise anything.
                if isinstance(error, Unavailable) and time.monotonic() < deadline:
                    time.sleep(_RETRY_S / 10)
                    self._ended.put(ended)
                    continue
                outcome = None, error
            with suppress(concurrent.futures.InvalidStateError):
                future._finish(*outcome)
