"""How much room the runner's disk has."""

from __future__ import annotations

import os
import threading

from ..loop import in_background


class FreeDisk:
    """It is measured in a thread, since a dead mount would stop the runner's heartbeat."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._is_measuring = threading.Lock()
        self._mb: int | None = None
        self.latest_mb()

    def latest_mb(self) -> int | None:
        """It also begins the next measurement."""
        if self._is_measuring.acquire(blocking=False):
            in_background(self._measure)
        return self._mb

    def _measure(self) -> None:
        try:
            disk = os.statvfs(self._root)
            self._mb = disk.f_bavail * disk.f_frsize >> 20 if disk.f_blocks else None
        except OSError:
            self._mb = None
        finally:
            self._is_measuring.release()
