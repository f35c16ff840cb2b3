"""The output of a job whose tasks run side by side, as one stream with each line's origin in front."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from workbench.api import views
from workbench.api.logcursor import LogCursor, LogSource, read_whole_log

LONGEST_LINE_BYTES = 2**16
ROUND_S = 1.0


class JobLogSource(LogSource, Protocol):
    def show(self, job: int) -> views.Job: ...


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


def lines_of(job: views.Job, index: int) -> Lines:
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
    note: Callable[[str], None] | None,
) -> Iterator[bytes]:
    job = source.show(int(target)) if str(target).isdecimal() and len(str(target)) < 20 else None
    if job is None or not (job.each_host or (job.nodes > 1 and not job.batch)):
        target = f"{job.id}.0" if job is not None and job.nodes > 1 else target
        yield from read_whole_log(source, target, follow=follow, stderr=stderr, attempt=attempt, note=note)
        return
    tasks = {f"{job.id}.{index}": lines_of(job, index) for index in range(len(job.each_host) or job.nodes)}
    if not follow:
        for task, lines in tasks.items():
            for data in read_whole_log(source, task, follow=False, stderr=stderr, attempt=attempt, note=note):
                yield lines.format(data, is_last=False)
            yield lines.format(b"", is_last=True)
        return
    streams = [
        (LogCursor(source, task, stderr=stderr, attempt=attempt, onwards=attempt is None, note=note), lines)
        for task, lines in tasks.items()
    ]
    is_quiet = False
    while streams := [(cursor, lines) for cursor, lines in streams if not cursor.done]:
        timeout_s, is_quiet = ROUND_S / len(streams) if is_quiet else 0, True
        for cursor, lines in streams:
            if data := lines.format(cursor.read(timeout_s), is_last=cursor.done):
                is_quiet = False
                yield data
