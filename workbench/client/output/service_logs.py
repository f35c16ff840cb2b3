"""The output of a service's instances, as one stream with each line's host in front."""

import re
import time
from collections.abc import Callable, Iterator

from workbench.client.output.job_logs import ROUND_S, Lines, read_in_turn
from workbench.client.output.log_cursor import LogCursor, LogSource
from workbench.model.errors import Refused
from workbench.protocol import views

Note = Callable[[str], None]


def names_service(target: int | str) -> bool:
    """A service whose id is a number needs its leading slash."""
    return re.search(r"[A-Za-z/]|[0-9]-", str(target)) is not None


def read_service_log(
    source: LogSource,
    launched: Callable[[], list[views.Task]],
    *,
    follow: bool,
    stderr: bool,
    tail: int | None,
    note: Note,
) -> Iterator[bytes]:
    """`launched` gives the live instances, and after them those that ended lately, the latest first."""
    known = launched()
    tasks = [task for task in known if task.state not in views.ENDED_STATES] or known[:1]
    if not tasks:
        note("No instance has started yet." + " With -f this waits." * (not follow))
    elif tasks[0].state in views.ENDED_STATES:
        note(f"No instance is running. This is the last that ended, {tasks[0].id}: {tasks[0].reason or tasks[0].state}")
    if follow:
        yield from _follow(source, launched, tasks, {task.id for task in known}, stderr, tail, note)
    else:
        yield from read_in_turn(source, {task.id: _lines(task, tasks) for task in tasks}, stderr, None, tail)


def _lines(task: views.Task, among: list[views.Task]) -> Lines:
    shares_host = any(
        other.host == task.host and other.id != task.id and other.state not in views.ENDED_STATES for other in among
    )
    return Lines((f"[{task.host} {task.id}] " if shares_host else f"[{task.host}] ").encode(), bytearray())


def _follow(
    source: LogSource,
    launched: Callable[[], list[views.Task]],
    tasks: list[views.Task],
    seen: set[str],
    stderr: bool,
    tail: int | None,
    note: Note,
) -> Iterator[bytes]:
    """Ends once the service has been removed."""

    def stream(task: views.Task, among: list[views.Task], tail: int | None = None) -> tuple[LogCursor, Lines]:
        cursor = LogCursor(source, task.id, stderr=stderr, attempt=None, onwards=True, tail=tail, note=note)
        return cursor, _lines(task, among)

    streams = [stream(task, tasks, tail) for task in tasks]
    is_quiet, exists, looked_at, changes = False, True, time.monotonic(), None
    while streams or exists:
        if not streams:
            changes = source.changes(changes, kinds=["hosts"], timeout=ROUND_S).cursor
        timeout_s, is_quiet = ROUND_S / max(len(streams), 1) if is_quiet else 0, True
        for cursor, lines in streams:
            if data := lines.format(cursor.read(timeout_s), is_last=cursor.done):
                is_quiet = False
                yield data
        streams = [(cursor, lines) for cursor, lines in streams if not cursor.done]
        if exists and (not streams or time.monotonic() - looked_at >= ROUND_S):
            try:
                known, looked_at = launched(), time.monotonic()
            except Refused:
                known, exists = [], False
            streams += [stream(task, known) for task in known if task.id not in seen]
            seen.update(task.id for task in known)
