"""Someone who types numbered lines into a kept shell, closes the terminal halfway, and attaches again."""

import os
import re
import select
import time
from contextlib import suppress

from tests.features.chaos.chaoslab import Failed

LINES = [*map(str, range(40)), "end"]
PATIENCE_S = 100


class Typist:
    def __init__(self, lab, account, name, is_over):
        self.has_finished = False
        """False if a fault ended the shell first."""
        self.complaint = None
        self._lab = lab
        self._account = account
        self._name = name
        self._is_over = is_over
        self._keys = lab.folder / "shared/keys" / name
        self._keys.parent.mkdir(exist_ok=True)
        self._keys.parent.chmod(0o1777)

    def work(self, command, client):
        flags = ["--keep", "--cpus=0.5", "--time=3m", f"--name={self._name}"]
        try:
            if self._converse(["shell", *flags, "--", *command], 0, len(LINES) // 2):
                self.has_finished = self._converse(["attach", self._job(client).id], len(LINES) // 2, len(LINES))
        finally:
            with suppress(Failed, AttributeError):  # It ends by itself in any case.
                if not (self.has_finished or self._job(client).ended_at):
                    client.cancel(self._job(client).id)
        taken = self._keys.read_text().split() if self._keys.exists() else []
        if taken != LINES[: len(taken)]:
            self.has_finished, self.complaint = True, f"{self._name} lost or repeated keys: it got {taken}"

    def _job(self, client):
        return next(iter(client.jobs(name=self._name)), None)

    def _converse(self, words, first, end):
        """Say whether all these lines were answered. The answers to earlier ones are shown again."""
        output, unsent, deadline = b"", LINES[first:end], time.monotonic() + PATIENCE_S
        with self._lab.spawn(self._account, "-m", "workbench", *words) as terminal:
            while f"got {LINES[end - 1]}\r".encode() not in output and time.monotonic() < deadline:
                if self._is_over.wait(0.1):
                    break
                if unsent and self._keys.exists():
                    with suppress(BrokenPipeError):
                        os.write(terminal.stdin.fileno(), f"{unsent.pop(0)}\n".encode())
                if select.select([terminal.stdout], [], [], 0)[0]:
                    if not (more := os.read(terminal.stdout.fileno(), 1 << 16)):
                        break
                    output += more
            terminal.terminate()
        for screen in output.decode().split("This was its last screen."):
            answers = re.findall(r"got (\w+)\r", screen)
            if answers != LINES[: len(answers)]:
                self.complaint = f"{self._name} lost or repeated output: it showed {answers}"
        return bool(self.complaint) or len(answers) == end
