"""What a transport gives: a byte stream to a Python that runs the first line it reads."""

import threading
from collections.abc import Callable
from typing import Protocol

FIRST_WORDS = "import sys;exec(sys.stdin.buffer.readline())"
REMOTE_COMMAND = f"exec python3 -IS -c '{FIRST_WORDS}'"
"""It means the same to sh, csh and fish. -I keeps the user's folder and PYTHON* variables out."""


class LinkFailure(Exception):
    """Why a host cannot be used, in one line with the fix."""


class Unwritable(LinkFailure):
    def __init__(self, folder: str, cause: str, *, is_denied: bool) -> None:
        self.problem, self.is_denied = f"cannot write to {folder} ({cause})", is_denied
        super().__init__(f"{self.problem}: set work_dir for this host to a writable folder")


class Rejected(LinkFailure):
    """The server answered, and trying again will not help until someone acts. Servers ban those who keep trying."""


class LoginRefused(Rejected):
    def __init__(self, message: str, *, by_jump_host: bool = False) -> None:
        super().__init__(message)
        self.by_jump_host = by_jump_host


DIALLED: dict[str, str | None] = {}
"""By host, as its route was last resolved. None behind a jump host or a proxy, for which the name is meant."""


class Stream(Protocol):
    def fileno(self) -> int:
        """A descriptor that is readable when `read` has something to say."""

    def read(self) -> bytes | None:
        """Never blocks. None means nothing yet, and empty means the end."""

    def write(self, data: bytes) -> None:
        """Blocks until all is sent. Raises OSError once the stream is broken."""

    def complaints(self) -> str:
        """The tail of the far side's standard error."""

    def interrupt(self) -> None:
        """Make a `write` in another thread fail, without blocking."""

    def close(self) -> None:
        """May block briefly."""


def last_line(output: str, limit: int = 300) -> str:
    """The last thing that a program said, made safe to show."""
    lines = output.strip().splitlines() or [""]
    return "".join(letter if letter.isprintable() else " " for letter in lines[-1]).strip()[:limit]


def in_daemon_thread(action: Callable[[], None], name: str) -> None:
    """Unlike a pool's threads, one that is stuck holds up neither another host nor the exit of the process."""
    threading.Thread(target=action, name=name, daemon=True).start()
