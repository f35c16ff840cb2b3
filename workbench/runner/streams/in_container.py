"""A guest in a container outlives the runtime's client that started it, so it is found by a variable of its own."""

from __future__ import annotations

import signal
import time
from typing import Mapping

from .. import processes

GUEST = "WORKBENCH_GUEST"
"""Outside the container, it names the guest."""
_INSIDE = "WORKBENCH_GUEST_INSIDE"


def with_mark(guest: str, variables: Mapping[str, str]) -> list[str]:
    """The words that go before the guest's command."""
    return ["env", f"{_INSIDE}={guest}", *map("=".join, variables.items())]


def hang_up(guest: str, grace_s: float | None) -> None:
    """What is left after `grace_s` is killed. Without one, what ignores the signal stays."""
    processes.send(processes.marked(guest, _INSIDE), signal.SIGHUP)
    if grace_s is not None:
        deadline = time.monotonic() + grace_s
        while (left := processes.marked(guest, _INSIDE)) and time.monotonic() < deadline:
            time.sleep(0.1)
        processes.send(left, signal.SIGKILL)
