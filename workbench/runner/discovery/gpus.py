"""Asks nvidia-smi which GPUs the host has and who uses them. It may be slow, fail or hang."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress
from typing import Callable

from ..loop import in_background
from ..messages import GpuDevice, GpuProcess, GpuSurvey
from ..processes import environment_of, look_at, read_proc, uid_of, user_name

DEADLINE_S = 10.0
_FIELDS = "index,uuid,memory.total,memory.used,utilization.gpu"
_CSV = "--format=csv,noheader,nounits"
_LISTED = re.compile(r"^GPU ([0-9]+): (.*) \(UUID: ([^)\s]+)\)", re.MULTILINE)
_UUID = re.compile(r"GPU-.+|[0-9a-fA-F]+(-[0-9a-fA-F]+)+")  # A Jetson's has no prefix.
_WSL_FOLDER = "/usr/lib/wsl/lib"  # It is not on the PATH of an SSH login.


class Probe:
    """One survey at a time, in a thread. `surveyed` is called from that thread."""

    def __init__(self, root: str, env: dict[str, str], surveyed: Callable[[], None]) -> None:
        self._program: str | None = None
        self.find_program(env)
        self.latest: GpuSurvey = {"devices": [], "problem": None}
        if self._program:
            self.latest = {"devices": [], "problem": "nvidia-smi has not answered yet", "is_pending": True}
        # A member's folder is STORE@ACCOUNT/HOST, wherever their home is.
        store, host = (re.escape(os.fsencode(os.path.basename(each))) for each in (os.path.dirname(root), root))
        folders = re.escape(os.fsencode(root)), store, host
        self._supervisor_mark = re.compile(rb"\0supervisor\0(?:%s|[^\0]*/%s@[^/\0]+/%s)\0" % folders)
        self._sandboxes = f"{root}/attempts/"
        self._env = env
        self._surveyed = surveyed
        self._idle = threading.Event()
        self._idle.set()
        self._child: subprocess.Popen[str] | None = None
        self._deadline = 0.0

    def find_program(self, env: dict[str, str]) -> None:
        self._program = shutil.which("nvidia-smi", path=f"{env.get('PATH', os.defpath)}:{_WSL_FOLDER}") or self._program

    def begin(self) -> None:
        if self._program and self._idle.is_set():
            self._idle.clear()
            in_background(self._work)

    def wait(self, wait_s: float) -> GpuSurvey:
        self._idle.wait(wait_s)
        return self.latest

    def _work(self) -> None:
        self._deadline = time.monotonic() + DEADLINE_S
        try:
            self.latest = self._survey()
        except subprocess.TimeoutExpired:
            self.latest = {"devices": [], "problem": f"nvidia-smi did not answer within {DEADLINE_S:.0f} s"}
        except Exception as error:  # Whatever it printed, the last survey must not stand as if it were still true.
            self.latest = {"devices": [], "problem": f"nvidia-smi cannot be used: {error}"}
        self._surveyed()
        if self._child:
            self._child.wait()  # One that is stuck in the driver survives SIGKILL, and more would pile up behind it.
        self._idle.set()

    def _survey(self) -> GpuSurvey:
        devices, problem = self._query()
        if problem:  # One dead GPU fails a query for all of them, so ask for each alone.
            devices = []
            for index, model, uuid in _LISTED.findall(self._run("-L")[0]):
                devices += self._query("-i", uuid)[0] or [_device([index, uuid, "", "", "", "", model])]
        return {"devices": devices, "problem": problem}

    def _query(self, *which: str) -> tuple[list[GpuDevice], str | None]:
        text, problem = self._run(f"--query-gpu={_FIELDS},mig.mode.current,name", _CSV, *which)
        if problem and "mig.mode" in problem:  # A driver from before MIG. The UUID fills the column.
            text, problem = self._run(f"--query-gpu={_FIELDS},uuid,name", _CSV, *which)
        if problem:
            return [], problem
        devices = [_device(row) for row in _rows(text, 7) if row[0].isdecimal() and _UUID.fullmatch(row[1])]
        if len(devices) < len(_rows(text, 7)) or not devices:
            return [], f"nvidia-smi did not identify every GPU: {_first_line(text)}"
        text, problem = self._run("--query-compute-apps=gpu_uuid,pid,used_memory", _CSV, *which)
        for device in devices if problem is None else ():
            # A row that does not say which GPU it is about may be about any.
            rows = [row for row in _rows(text, 3) if row[0] == device["id"] or row[0].startswith("[")]
            if device.get("is_unified"):  # A Jetson answers with one row of [N/A], which stands for no process.
                rows = [row for row in rows if row[1].isdecimal()]
            device["processes"] = [self._process(_number(pid), _number(mem)) for _, pid, mem in rows]
        return devices, problem

    def _run(self, *words: str) -> tuple[str, str | None]:
        """Its output, and what it complained of if it failed."""
        assert self._program
        child = self._child = subprocess.Popen(
            [self._program, *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=self._env,
            errors="replace",
            start_new_session=True,
        )
        try:
            text = child.communicate(timeout=max(0.0, self._deadline - time.monotonic()))[0]
        except subprocess.TimeoutExpired:
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
            raise
        complaint = next((line for line in text.splitlines() if not line[:1].isdecimal()), text)
        return text, f"nvidia-smi failed: {_first_line(complaint)}" if child.returncode else None

    def _process(self, pid: int | None, mem_mb: int | None) -> GpuProcess:
        found: GpuProcess = {"pid": pid, "user": None, "command": None, "mem_mb": mem_mb, "ours": None}
        owner = uid_of(pid) if pid else None
        if pid and owner is not None:
            found["user"] = user_name(owner)
            # Only the program's name: a colleague's arguments may hold secrets.
            found["command"] = read_proc(f"{pid}/comm").decode(errors="replace").strip()
            self._trace(pid, found)
        return found

    def _trace(self, pid: int, found: GpuProcess) -> None:
        process = look_at(pid)
        while process and not self._supervisor_mark.search(read_proc(f"{process.pid}/cmdline")):
            if process.parent <= 1:
                # Docker's containers descend from its daemon.
                found["ours"] = environment_of(pid).get("WORKBENCH_SANDBOX", "").startswith(self._sandboxes)
                return
            process = look_at(process.parent)
        found["ours"] = True if process else False if look_at(pid) else None
        if process:
            found["supervisor"] = process.pid


def _rows(text: str, columns: int) -> list[list[str]]:
    rows = ([cell.strip() for cell in line.split(",", columns - 1)] for line in text.splitlines())
    return [row for row in rows if len(row) == columns]


def _device(row: list[str]) -> GpuDevice:
    index, uuid, mem, used, utilisation, mig, model = row
    return {
        "id": uuid,
        "index": int(index),
        "model": None if model.startswith("[") else model,
        "mem_mb": _number(mem),
        "used_mem_mb": _number(used),
        "utilisation": _number(utilisation),
        "mig": mig == "Enabled",
        "is_unified": mem in ("[N/A]", "[Not Supported]"),
        "processes": None,
    }


def _number(cell: str) -> int | None:
    """None for `[N/A]`, `[Insufficient Permissions]` and their like."""
    return int(cell) if cell.isdecimal() else None


def _first_line(text: str) -> str:
    return (text.strip().splitlines() or ["it printed nothing"])[0][:200]
