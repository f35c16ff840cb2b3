"""The output of a job whose tasks run side by side, as one stream with each line's origin in front."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple, Protocol

from workbench.client.output.log_cursor import LogCursor, LogSource, read_whole_log
from workbench.formats.text.sanitize import plain
from workbench.model.errors import Unavailable, WorkbenchError
from workbench.model.sweep import spelt_out
from workbench.protocol import views

LONGEST_LINE_BYTES = 2**16
ROUND_S = 1.0
LONGEST_LABEL = 60
LAST_LINES = 10
LAST_BYTES = 4096
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


class JobLogSource(LogSource, Protocol):
    def show(self, job: int) -> views.Job: ...

    def tasks(self, job: int, *, all: bool) -> list[views.Task]: ...


class Lines(NamedTuple):
    prefix: bytes
    unfinished: bytearray

    def format(self, data: bytes, *, is_last: bool) -> bytes:
        """With a prefix, only whole lines pass, so that tasks do not write into each other's."""
        if not self.prefix:
            return data
        *lines, rest = (bytes(self.unfinished) + data).split(b"\n")
        if rest and (is_last or len(rest) > LONGEST_LINE_BYTES):
            lines.append(rest)
            rest = b""
        self.unfinished[:] = rest
        return b"".join(self.prefix + line + b"\n" for line in lines)


def lines_of(job: views.Job, task: views.Task) -> Lines:
    index = task.index
    if task.params:
        label = plain(spelt_out(task.params))
        return Lines(f"[{index} {label[:LONGEST_LABEL]}{'...' * (len(label) > LONGEST_LABEL)}] ".encode(), bytearray())
    if job.each_host:
        return Lines(f"[{job.each_host[index]}] ".encode(), bytearray())
    return Lines(b"[%d] " % index if job.array is not None or (job.nodes > 1 and not job.batch) else b"", bytearray())


def read_job_log(
    source: JobLogSource,
    target: int | str,
    *,
    follow: bool,
    stderr: bool,
    attempt: int | None,
    tail: int | None,
    note: Callable[[str], None] | None,
) -> Iterator[bytes]:
    job = source.show(int(target)) if str(target).isdecimal() and len(str(target)) < 20 else None
    started = source.tasks(int(target), all=True) if job is not None and _has_several_logs(job) else []
    target = started[0].id if started else f"{job.id}.0" if job is not None and job.nodes > 1 else target
    started = [task for task in started if task.attempt >= (attempt or 1)]
    if job is not None and _has_several_logs(job) and follow and (started or job.state not in views.ENDED_STATES):
        pieces = _follow_tasks(source, job, stderr, attempt, {task.id: tail for task in started}, note)
    elif job is not None and started:
        pieces = read_in_turn(source, {task.id: lines_of(job, task) for task in started}, stderr, attempt, tail)
    else:
        pieces = read_whole_log(source, target, follow=follow, stderr=stderr, attempt=attempt, tail=tail, note=note)
    is_empty = tail != 0
    for piece in pieces:
        is_empty &= not piece
        yield piece
    if note is not None:
        with suppress(WorkbenchError):
            _point_to_other_stream(source, str(target), job is not None, stderr, attempt, is_empty, note)


def _has_several_logs(job: views.Job) -> bool:
    if job.array is not None and not job.each_host:
        return sum(job.counts.values()) > 1
    return bool(job.each_host) or (job.nodes > 1 and not job.batch)


def read_in_turn(
    source: LogSource, tasks: dict[str, Lines], stderr: bool, attempt: int | None, tail: int | None
) -> Iterator[bytes]:
    silent = []
    for task, lines in tasks.items():
        try:
            for data in read_whole_log(source, task, follow=False, stderr=stderr, attempt=attempt, tail=tail):
                yield lines.format(data, is_last=False)
        except Unavailable as error:  # One silent host should not hide the others' output.
            silent.append(str(error))
        yield lines.format(b"", is_last=True)
    if silent:
        raise Unavailable(" ".join(list(dict.fromkeys(silent))[:3]))


def _follow_tasks(
    source: JobLogSource,
    job: views.Job,
    stderr: bool,
    attempt: int | None,
    tails: dict[str, int | None],
    note: Callable[[str], None] | None,
) -> Iterator[bytes]:
    """A task's log is opened once it has started, so those that wait cost nothing."""
    assert job.id is not None
    streams: list[tuple[LogCursor, Lines]] = []
    seen: set[str] = set()
    since, has_ended, is_quiet = None, False, False
    while streams or not has_ended:
        has_ended = not streams and source.show(job.id).state in views.ENDED_STATES
        changes = source.changes(since, kinds=(), tasks_of=job.id, timeout=0 if streams or has_ended else ROUND_S)
        since = changes.cursor
        for task in changes.tasks:
            if task.attempt >= (attempt or 1) and task.id not in seen:
                seen.add(task.id)
                cursor = LogCursor(
                    source,
                    task.id,
                    stderr=stderr,
                    attempt=attempt,
                    onwards=not attempt,
                    tail=tails.get(task.id),
                    note=note,
                )
                streams.append((cursor, lines_of(job, task)))
        timeout_s, is_quiet = ROUND_S / len(streams) if is_quiet and streams else 0, True
        for cursor, lines in streams:
            if data := lines.format(cursor.read(timeout_s), is_last=cursor.done):
                is_quiet = False
                yield data
        streams = [(cursor, lines) for cursor, lines in streams if not cursor.done]


def _point_to_other_stream(
    source: JobLogSource,
    task: str,
    is_whole_job: bool,
    stderr: bool,
    attempt: int | None,
    is_empty: bool,
    note: Callable[[str], None],
) -> None:
    job = task.partition(".")[0]
    failed = None if stderr else source.show(int(job)).failed_task
    has_failed = failed is not None and (is_whole_job or failed == task)
    if not is_empty and not has_failed:
        return
    if failed is not None and has_failed:
        task = failed
    if source.read_log(task, stderr=not stderr, attempt=attempt, offset=-1, limit=1, timeout=0)[0].size:
        command = f"workbench logs {job if is_whole_job else task}{' --stderr' * (not stderr)}"
        lead = "It failed, and wrote to" if has_failed else "It wrote only to"
        note(f"{lead} its standard {'output' if stderr else 'error'}: see `{command}`.")


def last_words(source: LogSource, job: views.Job) -> list[str]:
    """Lines to show for a job that did not succeed."""
    return [*_end_of_log(source, job), *filter(None, [job.advice])]


def _end_of_log(source: LogSource, job: views.Job) -> list[str]:
    """A heading, and the end of what the job's first failed task wrote. None if that is out of reach."""
    if job.failed_task is None:
        return []
    # A batch script's errors go to its output unless it says otherwise.
    for stderr in (True, False)[: 1 + job.batch]:
        try:
            position, data = source.read_log(
                job.failed_task, stderr=stderr, attempt=None, offset=-LAST_BYTES, timeout=0
            )
        except WorkbenchError:
            return []
        # A progress bar redraws one line, of which the last state counts.
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in data.decode(errors="replace").rstrip().split("\n")]
        if any(lines):
            whole = lines[1:] if position.offset and lines[1:] else lines
            heading = f"The standard {'error' if stderr else 'output'} of task {job.failed_task} ends with:"
            return [heading, *(f"  {_COLOUR.sub('', line).expandtabs()}" for line in whole[-LAST_LINES:])]
    return []
