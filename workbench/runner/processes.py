"""Finds, signals and measures process trees through /proc."""

from __future__ import annotations

import os
import pwd
import re
import signal
import time
from contextlib import suppress
from typing import Callable, Iterable, NamedTuple

CONTAINER_ENTRY = "WORKBENCH_CONTAINER_ENTRY"
"""Outside a task's container: as JSON, the words that start a further program inside it."""

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")


class Process(NamedTuple):
    pid: int
    parent: int
    started_ticks: int
    rss_bytes: int
    cpu_s: float
    """With that of the children which it has waited for."""


def read_proc(path: str) -> bytes:
    """A file under /proc, or nothing if its process has gone or is not ours."""
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def boot_id() -> str:
    return read_proc("sys/kernel/random/boot_id").decode().strip()


def look_at(pid: int) -> Process | None:
    fields = read_proc(f"{pid}/stat").rpartition(b") ")[2].split()
    # A zombie with more than one thread has only lost its first thread, and still runs.
    if not fields or (fields[0] == b"Z" and int(fields[17]) <= 1):
        return None
    cpu_s = sum(map(int, fields[11:15])) / _TICKS_A_SECOND
    return Process(pid, int(fields[1]), int(fields[19]), int(fields[21]) * _PAGE_BYTES, cpu_s)


def uid_of(pid: int) -> int | None:
    words = read_proc(f"{pid}/status").partition(b"\nUid:")[2].split()
    return int(words[0]) if words else None


def environment_of(pid: int) -> dict[str, str]:
    """As it was when the process started its program."""
    pairs = (os.fsdecode(each).partition("=") for each in read_proc(f"{pid}/environ").split(b"\0"))
    return {name: value for name, equals, value in pairs if name and equals}


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def runs_nothing(account: str) -> bool:
    """False if in doubt: /proc may hide others' processes, and a uid with no name may be a deleted account's."""
    if look_at(1) is None:
        return False
    uids = {uid_of(pid) for pid in _all_pids() if look_at(pid)}
    try:
        return pwd.getpwnam(account).pw_uid not in uids
    except KeyError:
        return all(uid is None or user_name(uid) != str(uid) for uid in uids)


def _all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def descendants(roots: Iterable[int]) -> list[Process]:
    """Parents come before their children. It scans, because some kernels do not list a process's children."""
    children: dict[int, list[Process]] = {}
    for process in filter(None, map(look_at, _all_pids())):
        children.setdefault(process.parent, []).append(process)
    found = [child for root in roots for child in children.pop(root, ())]
    for process in found:
        found.extend(children.pop(process.pid, ()))
    return found


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _own_descendants() -> list[Process]:
    return descendants([os.getpid()])


_of_the_task = _own_descendants


def of_the_task() -> list[Process]:
    """For a supervisor: the processes that are signalled and measured."""
    return _of_the_task()


def find_the_task_with(finder: Callable[[], list[Process]] | None) -> None:
    """None means every descendant again."""
    global _of_the_task
    _of_the_task = finder or _own_descendants


def signal_descendants(*numbers: int) -> None:
    is_all = signal.SIGKILL in numbers and _of_the_task is not _own_descendants
    pids = [process.pid for process in of_the_task() + (_own_descendants() if is_all else [])]
    for number in numbers:
        send(pids, number)


def freeze_descendants() -> None:
    """Stop every descendant, including those born while their parents were being stopped."""
    stopped: set[int] = set()
    for _ in range(100):
        fresh = [process.pid for process in of_the_task() if process.pid not in stopped]
        if not fresh:
            return
        send(fresh, signal.SIGSTOP)
        stopped.update(fresh)


def memory_over(limit_bytes: int) -> int | None:
    """The descendants' anonymous and shared memory, if it is over the limit. The kernel can drop mapped files.

    Each measure is dearer than the one before, and never larger.
    """
    tree = of_the_task()
    used = 0
    for measure in (lambda process: process.rss_bytes, _resident_bytes, _proportional_bytes):
        used = sum(map(measure, tree))
        if used <= limit_bytes:
            return None
    return used


def memory_of(tree: list[Process]) -> tuple[int, int]:
    """The anonymous and shared memory of all of them, and the most that one has of mapped files."""
    resident = list(map(_resident_bytes, tree))
    mapped = max((process.rss_bytes - own for process, own in zip(tree, resident)), default=0)
    may_share_much = sum(resident) > 1.05 * max(resident, default=0)
    return sum(map(_proportional_bytes, tree) if may_share_much else resident), mapped


def _resident_bytes(process: Process) -> int:
    return _sum_of(read_proc(f"{process.pid}/status"), b"RssAnon:", b"RssShmem:")


def _proportional_bytes(process: Process) -> int:
    """With the pages that several processes share divided among them."""
    maps = read_proc(f"{process.pid}/smaps_rollup") or read_proc(f"{process.pid}/smaps")
    if b"Pss_Anon:" in maps:
        return _sum_of(maps, b"Pss_Anon:", b"Pss_Shmem:")
    resident = _resident_bytes(process)
    return min(resident, _sum_of(maps, b"Pss:")) if maps else resident  # Before Linux 5.3, or with no leave to look.


def _sum_of(text: bytes, *labels: bytes) -> int:
    return sum(int(line.split()[1]) << 10 for line in text.splitlines() if line.startswith(labels))


def in_role(role: str, root: str) -> dict[int, str]:
    """This account's runners or supervisors for the folder `root`, each with its last argument."""
    mark = re.compile(rb"\.pyz\0%s\0%s\0([^\0]*)\0\Z" % (role.encode(), re.escape(os.fsencode(root))))
    found = ((pid, mark.search(read_proc(f"{pid}/cmdline"))) for pid in _all_pids())
    return {pid: os.fsdecode(match[1]) for pid, match in found if match and uid_of(pid) == os.getuid()}


def sandboxes_in_use() -> set[str]:
    """Those that the environment of some process of this account names."""
    mark = re.compile(rb"(?:\A|\0)WORKBENCH_SANDBOX=([^\0]*)")
    ours = (pid for pid in _all_pids() if uid_of(pid) == os.getuid())
    return {os.fsdecode(path) for pid in ours for path in mark.findall(read_proc(f"{pid}/environ"))}


def _is_ours(pid: int) -> bool:
    return uid_of(pid) == os.getuid()


def marked(value: str, variable: str = "WORKBENCH_SANDBOX") -> list[int]:
    """The processes whose environment has this value."""
    marker = os.fsencode(f"{variable}={value}")
    return [pid for pid in _all_pids() if marker in read_proc(f"{pid}/environ").split(b"\0")]


def kill_strays(sandbox: str, is_one: Callable[[int], bool] | None = None) -> None:
    """Kill what is left of an attempt whose supervisor died, and return once all of it is gone."""
    doomed: set[tuple[int, int]] = set()
    pause_s = 0.005
    while True:
        roots = marked(sandbox) + [
            pid for pid in (_all_pids() if is_one else ()) if _is_ours(pid) and is_one and is_one(pid)
        ]
        # A dying process loses its environment before it lets go of its devices, so those once seen are remembered.
        family = [*filter(None, map(look_at, roots)), *descendants(roots)]
        doomed.update((process.pid, process.started_ticks) for process in family)
        doomed = {(pid, ticks) for pid, ticks in doomed if is_alive(pid, ticks)}
        if not doomed and not roots:
            return
        send([pid for pid, _ in doomed], signal.SIGKILL)
        time.sleep(pause_s)
        pause_s = min(pause_s * 2, 2)


def is_alive(pid: int, started_ticks: int) -> bool:
    """The start time tells a process from a later one with the same pid."""
    process = look_at(pid)
    return process is not None and process.started_ticks == started_ticks
