"""Reads the JSON lines that a task appends to its metrics file, and keeps a summary whose size has a bound."""

from __future__ import annotations

import json
import math
import os
import stat
import time
from contextlib import suppress
from typing import Any, Iterator

MOST_KEYS = 100
LONGEST_KEY = 100
LONGEST_TEXT = 200
LONGEST_LINE_BYTES = 64 << 10
MOST_POINTS_A_KEY = 200
MOST_POINTS = 2000
BACKLOG_BYTES = 16 << 20
"""Of a task that has got further ahead than this, only the newest lines are read."""
STEP_KEYS = ("step", "epoch")

_READ_BYTES = 256 << 10
_MARK_BYTES = 256
_LOOKS_S = 1.0, 30.0
"""The pause between looks is a tenth of the task's age, within these."""


class Curve:
    """Every `stride`th point, and the newest."""

    def __init__(self) -> None:
        self._kept: list[tuple[float, float | None]] = []
        self._newest: list[tuple[float, float | None]] = []
        self._seen, self._stride = 0, 1

    def add(self, x: float, y: float | None, room: int) -> None:
        self._newest = [(x, y)]
        if self._seen % self._stride == 0:
            self._kept += self._newest
            self._newest = []
        self._seen += 1
        if len(self._kept) >= room:
            self._shrink(room)

    def points(self, room: int) -> list[tuple[float, float | None]]:
        self._shrink(room)
        return self._kept + self._newest

    def _shrink(self, room: int) -> None:
        while len(self._kept) >= room:
            if len(self._kept) % 2 == 0:
                self._newest = self._newest or self._kept[-1:]
            self._kept, self._stride = self._kept[::2], self._stride * 2


class Digest:
    """None stands for a value that is null or not finite."""

    def __init__(self) -> None:
        self._last: dict[str, Any] = {}
        self._curves: dict[str, Curve] = {}
        self._lines = 0
        self._axis = ""
        self._step: float | None = None
        self.ignored = 0

    def add_line(self, line: bytes) -> None:
        if not line.strip():
            return
        try:
            found = json.loads(line) if len(line) <= LONGEST_LINE_BYTES else None
            values = dict(_flattened(found, "")) if isinstance(found, dict) else None
        except (ValueError, RecursionError):
            values = None
        if values is None:
            self.ignored += 1
        else:
            self.add(values)

    def add(self, values: dict[str, Any]) -> None:
        if not self._axis:
            self._axis = next((key for key in STEP_KEYS if _is_number(values.get(key))), "")
        if self._axis and _is_number(values.get(self._axis)):
            self._step = values[self._axis]
        x, is_cut = self._lines if self._step is None else self._step, False
        self._lines += 1
        for key, value in values.items():
            if key not in self._last and len(self._last) >= MOST_KEYS:
                is_cut = True
                continue
            self._last[key] = value
            if key != self._axis and (_is_number(value) or value is None):
                if key not in self._curves:
                    self._curves[key] = Curve()
                self._curves[key].add(x, value, self._room())
        self.ignored += is_cut

    def summary(self) -> dict[str, Any]:
        history = {key: curve.points(self._room()) for key, curve in self._curves.items()}
        last = dict(self._last)
        return {"last": last, "history": history, "axis": self._axis, "lines": self._lines, "ignored": self.ignored}

    def _room(self) -> int:
        return min(MOST_POINTS_A_KEY, MOST_POINTS // max(1, len(self._curves)))


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _flattened(found: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """`{"val": {"loss": 1}}` gives `val.loss`. Lists are left out."""
    for name, value in found.items():
        key = _text(prefix + name, LONGEST_KEY)
        if isinstance(value, dict):
            yield from _flattened(value, f"{key}.")
        elif isinstance(value, str):
            yield key, _text(value, LONGEST_TEXT)
        elif isinstance(value, float):
            yield key, value if math.isfinite(value) else None
        elif isinstance(value, int) and abs(value) >= 1 << 63:
            yield key, float(value) if value.bit_length() < 1024 else None
        elif not isinstance(value, list):
            yield key, value


def _text(text: str, longest: int) -> str:
    return text[:longest].encode(errors="replace").decode()


class MetricsFile:
    """Nothing that a task puts at `path` makes it raise or wait. The summary is also kept beside it."""

    def __init__(self, path: str) -> None:
        self.look_at = time.monotonic() + _LOOKS_S[0]
        self._path = path
        self._began = time.monotonic()
        self._digest = Digest()
        self._offset = 0
        self._mark = b""
        """The last bytes read. If the file no longer has them there, it was written anew."""
        self._unfinished = b""
        self._is_new = False
        self._tell_at = 0.0

    def look(self) -> dict[str, Any] | None:
        """Read a little. Return the summary if it is time to pass on a new one."""
        cpu_before, now = time.process_time(), time.monotonic()
        is_behind = self._read()
        pause_s = min(max(_LOOKS_S[0], (now - self._began) / 10), _LOOKS_S[1])
        # A flood gets a tenth of a CPU, and no more.
        self.look_at = time.monotonic() + (10 * (time.process_time() - cpu_before) if is_behind else pause_s)
        if not self._is_new or (is_behind and now < self._tell_at):
            return None
        self._tell_at = now + pause_s
        return self._publish()

    def finish(self) -> dict[str, Any] | None:
        for _ in range(BACKLOG_BYTES // _READ_BYTES + 1):
            if not self._read():
                break
        self._digest.add_line(self._unfinished)
        return self._publish() if self._is_new or self._unfinished else None

    def _read(self) -> bool:
        """Whether more is waiting."""
        try:
            descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError:
            return False
        try:
            found = os.fstat(descriptor)
            if not stat.S_ISREG(found.st_mode):
                return False
            if os.pread(descriptor, len(self._mark), self._offset - len(self._mark)) != self._mark:
                self._offset, self._mark, self._unfinished = 0, b"", b""
            if found.st_size - self._offset > BACKLOG_BYTES:
                self._offset, self._mark, self._unfinished = found.st_size - _READ_BYTES, b"", b"?"
            data = os.pread(descriptor, _READ_BYTES, self._offset)
        except OSError:
            return False
        finally:
            os.close(descriptor)
        self._offset, self._mark = self._offset + len(data), (self._mark + data)[-_MARK_BYTES:]
        *lines, rest = (self._unfinished + data).replace(b"\r", b"\n").split(b"\n")
        self._unfinished = rest[: LONGEST_LINE_BYTES + 1]
        for line in lines:
            self._digest.add_line(line)
        self._is_new |= bool(lines)
        return self._offset < found.st_size

    def _publish(self) -> dict[str, Any]:
        self._is_new, summary = False, self._digest.summary()
        with suppress(OSError):  # On a full disk it still travels with the reports.
            with open(f"{self._path}_draft", "w", encoding="utf-8") as file:
                json.dump(summary, file)
            os.rename(f"{self._path}_draft", f"{self._path}_summary")
        return summary
