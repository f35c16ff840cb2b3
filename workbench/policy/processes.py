"""End a worker together with the programs that its script started."""

import os
import signal
from contextlib import suppress


def kill_session(leader: int) -> None:
    """Programs such as `timeout` leave the process group, but not the session. The caller may be the leader."""
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if os.getsid(int(name)) == leader and os.getpgid(int(name)) != leader:
                os.kill(int(name), signal.SIGKILL)
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
