"""Bring a call's result or exception back from its host. Nothing but this unpickles what a task wrote."""

import pickle
from contextlib import suppress
from typing import Any

from workbench.client.connection.connection import Connection
from workbench.client.futures.bundle import OUTCOME
from workbench.model.errors import Refused, TaskFailed, WorkbenchError
from workbench.protocol import calls, views
from workbench.protocol.frames import CHUNK_BYTES

_LAST_BYTES = 2000


class RemoteTraceback(Exception):
    """It is the `__cause__` of an exception from a host, so that Python prints both."""


def outcome_of(connection: Connection, task: str, failed: views.Task | None) -> tuple[Any, BaseException | None]:
    """The value or the exception of an ended task. Raises Unavailable while its host is out of reach."""
    if failed is not None and (failed.reason_code != "exit" or failed.started_at is None):
        return None, _failure(connection, failed)
    try:
        data, trace = pickle.loads(_read(connection, task))
    except Refused as error:
        return None, _failure(connection, failed) if failed else TaskFailed(f"Task {task} left no result: {error}")
    if not trace:
        return pickle.loads(data), None
    try:
        raised: BaseException = pickle.loads(data)
    except Exception:  # Its class is not installed here, or cannot be made from its arguments.
        raised = TaskFailed(f"Task {task} raised {trace.rstrip().splitlines()[-1]}")
    raised.__cause__ = RemoteTraceback(f"in task {task}\n{trace.rstrip()}")
    return None, raised


def _read(connection: Connection, task: str) -> bytearray:
    data = bytearray()
    while True:
        data += (piece := connection.call_for_bytes(calls.ReadResult(task, OUTCOME, len(data), CHUNK_BYTES))[1])
        if len(piece) < CHUNK_BYTES:
            return data


def _failure(connection: Connection, task: views.Task) -> TaskFailed:
    reason, words = task.reason if task.attempt else connection.call(calls.Show(task.job)).reason, ""
    with suppress(WorkbenchError):
        log = connection.call_for_bytes(calls.ReadLog(task.id, True, None, -_LAST_BYTES, _LAST_BYTES, 0))[1]
        words = log.decode(errors="replace").strip()
    ending = f" Its standard error ends with:\n{words}" if words else ""
    return TaskFailed(f"Task {task.id} did not finish its call: {(reason or task.state).rstrip('.')}.{ending}")
