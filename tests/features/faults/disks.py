"""A small real disk, in a mount namespace that only the test's own processes enter."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.sshlab import _can_isolate


class SmallDisk:
    def __init__(self, folder, size="4m"):
        if not _can_isolate():
            pytest.skip("mounting a small disk needs root")
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        script = f'mount -t tmpfs -o size={size} none "$0" && echo ready && read -r _'
        self._holder = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", script, self.folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._holder.stdout.readline() == b"ready\n"
        self.inside = Path(f"/proc/{self._holder.pid}/root{self.folder}")
        """The disk as the test sees it."""
        self.enter = ("nsenter", "--mount", "--wd=.", "--target", str(self._holder.pid))

    def wb(self, lab, *words):
        return lab.wb(*words, program=(*self.enter, sys.executable, "-m", "workbench"))

    def fill(self):
        with suppress(OSError), open(self.inside / "filler", "ab", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        assert os.statvfs(self.inside).f_bavail == 0

    def make_room(self):
        (self.inside / "filler").unlink()

    def remount(self, options):
        subprocess.run([*self.enter, "mount", "-o", f"remount,{options}", self.folder], check=True)

    @contextmanager
    def hung(self, folder):
        """Whatever touches `folder` in the namespace waits, for a FUSE server that never speaks."""
        if not os.path.exists("/dev/fuse"):
            pytest.skip("a hung mount needs /dev/fuse")
        with open("/dev/fuse", "r+b", buffering=0) as device:
            options = f"fd={device.fileno()},rootmode=40000,user_id=0,group_id=0"
            command = [*self.enter, "mount", "-i", "-t", "fuse", "-o", options, "none", folder]
            subprocess.run(command, pass_fds=[device.fileno()], check=True)
            yield

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate()
