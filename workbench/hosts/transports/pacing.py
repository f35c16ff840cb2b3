"""Paces logins to a server that many links go through. It is called from the threads that connect.

sshd drops connections once ten wait to log in (`MaxStartups`), and holds every refused login against this machine.
"""

import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from workbench.hosts.transports.ssh_config import Hop
from workbench.hosts.transports.stream import LoginRefused

AT_ONCE = 4
TURN_S = 3.0
"""A login that takes longer no longer holds up the others, which it would do for minutes if the server were dead."""
REFUSAL_S = 200.0

_changed = threading.Condition()
_turns: dict[Hashable, list[float]] = {}
"""By server: when each turn that is under way runs out."""
_accepting: set[Hashable] = set()
_refusals: dict[tuple[Hop, ...], tuple[float, str]] = {}
"""By the jump hosts of a route."""


def forget_refusals() -> None:
    with _changed:
        _refusals.clear()


@contextmanager
def turn(server: Hop, jumps: Sequence[Hop]) -> Iterator[None]:
    """For one login to `server`. What a jump host has just answered another link, it is not asked again."""
    key = "proxy" if server.proxy_command else (server.hostname, server.port)  # Most proxies are one jump host.
    with _changed:
        while True:
            now = time.monotonic()
            until, refusal = _refusals.get(tuple(jumps), (0, ""))
            if now < until:
                raise LoginRefused(refusal, by_jump_host=True)
            ends = _turns[key] = [end for end in _turns.get(key, ()) if end > now]
            if len(ends) < (AT_ONCE if key in _accepting else 1):
                ends.append(own_end := now + TURN_S)
                break
            _changed.wait(min(ends) - now)
    try:
        yield
        _accepting.add(key)
    except LoginRefused as failure:
        if failure.by_jump_host:
            _accepting.discard(key)
            _refusals[tuple(jumps)] = time.monotonic() + REFUSAL_S, str(failure)
        raise
    finally:
        with _changed:
            _turns[key] = [end for end in _turns[key] if end != own_end]
            _changed.notify_all()
