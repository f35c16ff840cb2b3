"""Brings listed files from the hosts, many in each call, and only the parts that the local copies lack."""

import contextlib
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator

from workbench.client.connection.connection import Connection
from workbench.formats.text.sanitize import plain, quoted
from workbench.model.errors import Refused, Unavailable, WorkbenchError
from workbench.protocol import calls
from workbench.protocol.frames import CHUNK_BYTES
from workbench.protocol.views import ResultFile, TaskResults

RECONNECT_S = 60
_LEAST_CALL_BYTES = 64 << 10
_CALL_S = 0.5
"""How long one call should take, so that progress shows on a slow link too."""


def local_name(file: ResultFile) -> str:
    """Its name with the bytes that it has on the host, whatever the locale here."""
    return file.path if file.path.isascii() else os.fsdecode(file.path.encode())


def temporary_name(folder: str) -> str:
    return os.path.join(folder, f".workbench-{os.urandom(8).hex()}")


class Copy:
    """One file on its way. It appears whole, unless it only grows: then whoever has it open sees the rest arrive."""

    __slots__ = ("_descriptor", "_unfinished", "differing", "failure", "file", "had", "path", "results")

    def __init__(self, results: TaskResults, file: ResultFile) -> None:
        self.results, self.file, self.path = results, file, ""
        self.failure: WorkbenchError | None = None
        self.had: os.stat_result | None = None
        """The local file that it replaces."""
        self.differing: list[int] = []
        """The offsets of that file's blocks that are not as on the host."""
        self._descriptor: int | None = None
        self._unfinished: str | None = None

    @property
    def shared(self) -> int:
        return min(self.had.st_size, self.file.size) if self.had and stat.S_ISREG(self.had.st_mode) else 0

    def block(self, offset: int) -> tuple[int, int]:
        return offset, min(CHUNK_BYTES, self.shared - offset)

    def wanted(self) -> list[tuple[int, int]]:
        """The offset and the length of each stretch to fetch."""
        rest = self.file.size - self.shared
        return [*map(self.block, self.differing), *([(self.shared, rest)] if rest else [])]

    def is_current(self) -> bool:
        had = self.had
        is_alike = had is not None and stat.S_ISREG(had.st_mode) and had.st_size == self.file.size
        return is_alike and had is not None and not self.differing and not (had.st_mode ^ self.file.mode) & 0o100

    def write(self, offset: int, data: memoryview) -> None:
        if self._descriptor is None:
            self._descriptor = self._open(is_whole=len(data) == self.file.size)
        while data:
            written = os.pwrite(self._descriptor, data, offset)
            data, offset = data[written:], offset + written

    def _open(self, is_whole: bool) -> int:
        had = self.had
        if had and 0 < self.shared == had.st_size < self.file.size and not self.differing and had.st_nlink == 1:
            with contextlib.suppress(PermissionError):
                return os.open(self.path, os.O_WRONLY | os.O_NOFOLLOW)
        name = self.path if is_whole and had is None else temporary_name(os.path.dirname(self.path))
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, self.file.mode & 0o777 | 0o600)
        self._descriptor, self._unfinished = descriptor, name
        if self.shared > len(self.differing) * CHUNK_BYTES:
            with open(self.path, "rb") as old, open(descriptor, "wb", closefd=False) as new:
                for offset in range(0, self.shared, CHUNK_BYTES):
                    new.write(old.read(self.block(offset)[1]))
        return descriptor

    def finish(self) -> None:
        if self._descriptor is None:
            self.write(0, memoryview(b""))
        descriptor, self._descriptor = self._descriptor, None
        assert descriptor is not None
        os.close(descriptor)
        if self._unfinished not in (None, self.path):
            os.replace(self._unfinished, self.path)  # This replaces a link at `path`, and never writes through it.
        self._unfinished = None

    def abandon(self) -> None:
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(self._descriptor)
        if self._unfinished is not None:
            with contextlib.suppress(OSError):
                os.unlink(self._unfinished)
        self._descriptor = self._unfinished = None


_Part = tuple[Copy, int, int]


class Download:
    def __init__(self, connection: Connection, root: str, progress: Callable[[int, int], None] | None) -> None:
        self._connection = connection
        self._root = root
        self._progress = progress
        self._names: dict[str, set[str]] = {}
        """What each folder held, once it was found to lie inside the root."""
        self._silent: dict[str, str] = {}
        """Why each host that has stopped answering is asked no more."""
        self._call_bytes = CHUNK_BYTES

    def place(self, results: TaskResults, file: ResultFile) -> Copy:
        copy, name = Copy(results, file), f"{results.folder}/" * bool(results.folder) + local_name(file)
        relative = os.path.normpath(name)
        if relative[0] == "/" or file.path[:1] == "/" or relative == "." or "\0" in name or ".." in name.split("/"):
            self._fail(copy, Refused("its name leads outside the folder"))
        copy.path = relative if self._root == "." else os.path.join(self._root, relative)
        return copy

    def run(self, copies: list[Copy]) -> None:
        """Each copy that could not be made gets its `failure`."""
        try:
            for copy in copies:
                self._guarded(self._look, copy)
            self._compare([copy for copy in copies if copy.shared and not copy.failure])
            self._fetch([copy for copy in copies if not copy.failure and not copy.is_current()])
        except BaseException:
            for copy in copies:
                copy.abandon()
            raise

    def _guarded(self, step: Callable[..., object], copy: Copy, *arguments: object) -> None:
        try:
            if not copy.failure:
                step(copy, *arguments)
        except (OSError, Refused) as error:
            self._fail(copy, error)

    def _fail(self, copy: Copy, error: Exception) -> None:
        name = quoted(copy.file.path)
        if isinstance(error, OSError):
            copy.failure = Refused(f"{name} cannot be written in {self._root}: {error.strerror}.")
        elif isinstance(error, Unavailable):
            copy.failure = Unavailable(f"Task {copy.results.task}: {str(error).rstrip('.')}.")
        else:
            copy.failure = Refused(f"{name} was not collected: {str(error).rstrip('.')}.")
        copy.failure.__cause__ = error
        copy.abandon()

    def _look(self, copy: Copy) -> None:
        folder, name = os.path.split(copy.path)
        if folder not in self._names:
            root = os.path.realpath(self._root)
            if os.path.commonpath([root, os.path.realpath(folder)]) != root:
                raise Refused(f"a link on the way to it leads outside {self._root}")
            os.makedirs(folder or ".", exist_ok=True)
            self._names[folder] = set(map(str.casefold, os.listdir(folder or ".")))
        if name.casefold() in self._names[folder]:
            with contextlib.suppress(FileNotFoundError):
                copy.had = os.lstat(copy.path)

    def _compare(self, copies: list[Copy]) -> None:
        def check(copy: Copy, offset: int, length: int, theirs: memoryview) -> None:
            try:
                with open(copy.path, "rb", buffering=0) as file:
                    is_same = hashlib.sha256(os.pread(file.fileno(), length, offset)).digest() == theirs
            except OSError:
                is_same = False
            if not is_same:
                copy.differing.append(offset)

        done, total = 0, sum(copy.shared for copy in copies)
        blocks = ((copy, *copy.block(offset)) for copy in copies for offset in range(0, copy.shared, CHUNK_BYTES))
        for batch in self._batches(blocks, lambda: calls.MOST_HASHED_BYTES, may_cut=False):
            for part, theirs in self._read(batch, as_hashes=True):
                self._guarded(check, *part, theirs)
            done += sum(length for _, _, length in batch)
            if self._progress is not None and total > calls.MOST_HASHED_BYTES:
                self._progress(done, total)

    def _fetch(self, copies: list[Copy]) -> None:
        wanted = {copy: copy.wanted() for copy in copies}
        ends = {copy: sum(stretches[-1]) for copy, stretches in wanted.items() if stretches}

        def write(copy: Copy, offset: int, length: int, data: memoryview) -> None:
            if len(data) < length:
                raise Refused("it shrank while it was being copied")
            copy.write(offset, data)
            if offset + length == ends[copy]:
                copy.finish()

        for copy in wanted.keys() - ends.keys():
            self._guarded(Copy.finish, copy)
        parts = [(copy, *stretch) for copy, stretches in wanted.items() for stretch in stretches]
        done, total = 0, sum(length for _, _, length in parts)
        for batch in self._batches(parts, lambda: self._call_bytes, may_cut=True):
            began, size = time.monotonic(), sum(length for _, _, length in batch)
            arrived = self._read(batch, as_hashes=False)
            fitting = int(size * _CALL_S / max(time.monotonic() - began, 1e-3))
            self._call_bytes = max(_LEAST_CALL_BYTES, min(fitting, calls.MOST_READ_BYTES))
            for part, data in arrived:
                self._guarded(write, *part, data)
            done += size
            if self._progress is not None:
                self._progress(done, total)

    def _batches(self, parts: Iterable[_Part], most_bytes: Callable[[], int], may_cut: bool) -> Iterator[list[_Part]]:
        batch: list[_Part] = []
        room = most_bytes()
        for copy, offset, left in parts:
            while left and not copy.failure:
                if copy.results.host in self._silent:
                    self._fail(copy, Unavailable(self._silent[copy.results.host]))
                elif room < (1 if may_cut else left) or len(batch) == calls.MOST_PARTS:
                    yield batch
                    batch, room = [], most_bytes()
                else:
                    batch.append((copy, offset, length := min(left, room)))
                    offset, left, room = offset + length, left - length, room - length
        if batch:
            yield batch

    def _read(self, batch: list[_Part], as_hashes: bool) -> list[tuple[_Part, memoryview]]:
        by_task: dict[str, list[_Part]] = {}
        for part in batch:
            by_task.setdefault(part[0].results.task, []).append(part)
        asked = [(task, [(copy.file.path, at, size) for copy, at, size in parts]) for task, parts in by_task.items()]
        answers, blob = self._connection.call_for_bytes(calls.ReadResults(asked, as_hashes, RECONNECT_S))
        arrived, data, start = [], memoryview(blob), 0
        for parts, answer in zip(by_task.values(), answers, strict=True):
            if isinstance(answer, str):
                self._silent[parts[0][0].results.host] = plain(answer)
                for copy, _, _ in parts:
                    self._fail(copy, Unavailable(plain(answer)))
                continue
            for part, outcome in zip(parts, answer, strict=True):
                if isinstance(outcome, str):
                    self._fail(part[0], Refused(plain(outcome)))
                else:
                    arrived.append((part, data[start : start + outcome]))
                    start += outcome
        return arrived
