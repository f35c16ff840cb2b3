"""A container outlives a client that was killed, so only its runtime can say that it is gone."""

from __future__ import annotations

import os
import re
import subprocess
import time
from contextlib import suppress
from typing import Mapping

from .. import processes
from ..records import Record
from ..subreaper import leaving_orphans

_TRIES = 4
_ANSWER_S = 30


def remove_container(record: Record, login_env: Mapping[str, str]) -> str | None:
    """Return what went wrong, if anything did."""
    problem = _ask_runtime(record["container_removal"], login_env) if record["container_removal"] else None
    # Apptainer has no such command. Whatever a process has done to its variables, its mounts give it away.
    mount = b" %s " % re.sub(rb"[ \t\n\\]", lambda found: b"\\%03o" % found[0][0], os.fsencode(record["sandbox"]))
    if mount not in processes.read_proc("self/mountinfo"):
        processes.kill_strays(record["sandbox"], lambda pid: mount in processes.read_proc(f"{pid}/mountinfo"))
    return problem


def _ask_runtime(words: list[str], login_env: Mapping[str, str]) -> str | None:
    problem = "it did not answer"
    for tried in range(_TRIES):
        time.sleep(tried / 2)
        with suppress(OSError, subprocess.TimeoutExpired), leaving_orphans():
            done = subprocess.run(
                words, env=login_env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_ANSWER_S
            )
            problem = " ".join(done.stderr.decode(errors="replace").split())[-300:]
            if not done.returncode or "no such container" in problem.lower():
                return None
    return f"its container {words[-1]} could not be removed: {problem}"
