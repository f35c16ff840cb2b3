"""Run the lab's health check on this host."""

from __future__ import annotations

import os
import subprocess
import tempfile
import threading
from contextlib import suppress

from ..records import explain

# Only the runner can write to the pipe, so whenever it lets go or dies, the watcher ends all that the check started.
_WATCHED = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@" 3<&-'
_DYING_S = 2.0
_TAIL_BYTES = 2000


class HealthCheck:
    def __init__(self, root: str, env: dict[str, str]) -> None:
        self._root = root
        self._env = env
        self._turn = threading.Lock()
        self._last: subprocess.Popen[bytes] | None = None

    def failure(self, command: list[str], script: bytes, host: str, timeout_s: float) -> str | None:
        """The path of `script`, if there is one, is added to the command."""
        with self._turn:
            if self._last is not None and self._last.poll() is None:
                return "its last run hangs, and cannot be killed"
            try:
                return self._run([*command, self._write(script)] if script else command, host, timeout_s)
            except OSError as error:
                return f"it cannot be run: {explain(error)}"

    def _write(self, script: bytes) -> str:
        path = f"{self._root}/health_check"
        # A child writes it. If we did, another thread's fork could hold it open, and it would then not run.
        written = subprocess.run(
            ["/bin/sh", "-c", 'cat >"$0" && chmod 700 "$0"', path], input=script, capture_output=True
        )
        if written.returncode:
            raise OSError(0, written.stderr.decode(errors="replace").strip(), path)
        return path

    def _run(self, command: list[str], host: str, timeout_s: float) -> str | None:
        with tempfile.TemporaryFile(dir=self._root) as output:
            process = self._last = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHED, "sh", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=self._root,
                env={**self._env, "WORKBENCH_HOST": host},
                start_new_session=True,
            )
            assert process.stdin is not None
            try:
                with process.stdin:
                    status = process.wait(timeout_s)
            except subprocess.TimeoutExpired:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_DYING_S)
                return f"it took longer than {timeout_s:g} s"
            output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL_BYTES))
            said = output.read(_TAIL_BYTES).decode(errors="replace").strip().rpartition("\n")[2][-200:]
        return None if status == 0 else f"{said} (exit {status})" if said else f"exit {status}"
