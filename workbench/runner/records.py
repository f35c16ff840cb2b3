"""What a host's disk holds about each attempt.

Whoever creates an attempt's record owns the attempt, which is what makes it start once. The record's first line is
never rewritten. Its second is blank padding until the end is written there, so that needs no new space on a full disk.
"""

from __future__ import annotations

import errno
import json
import os
import re
import time
from contextlib import suppress
from typing import Any, Dict

from .messages import Report

Record = Dict[str, Any]

_SUBFOLDERS = ("attempts", "checkpoints", "cleared", "content/incoming", "supervisors")
_END_BYTES = 2048
_SUMMARY_BYTES = 1 << 20
_DETAIL_BYTES = 1600
_NAME = re.compile(r"(?!\.\.?\Z)[A-Za-z0-9._-]{1,200}")


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name!r} cannot name a file: use letters, digits, dots, dashes and underscores")
    return name


def job_of(key: str) -> str:
    return key.partition(".")[0]


def explain(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{os.fsdecode(error.filename)}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


def folder_fault(error: OSError) -> str:
    """Whom an error in the host's folder touches. A quota, a permission or a limit may be one account's alone."""
    return "host" if error.errno in (errno.ENOSPC, errno.EROFS, errno.EIO) else "account"


def ending(cause: str, exit_code: int | None = None, detail: str | None = None) -> Record:
    if detail:
        detail = detail.encode(errors="replace")[:_DETAIL_BYTES].decode(errors="ignore")
        while len(json.dumps(detail)) > _DETAIL_BYTES:
            detail = detail[: len(detail) * 3 // 4]
    return {"state": "ended", "cause": cause, "exit_code": exit_code, "detail": detail, "ended": time.time()}


def to_report(record: Record) -> Report:
    report: Report = {"key": record["key"], "state": record["state"]}
    now = time.time()
    if "workdir" in record:
        report["workdir"], report["sandbox"] = record["workdir"], record["sandbox"]
    if record.get("started"):
        report["started_ago_s"] = max(0.0, now - record["started"])
    if "lacks" in record:
        report["lacks"] = record["lacks"]
    if "preparing" in record:
        report["preparing"] = record["preparing"]
    if "metrics" in record:
        report["metrics"] = record["metrics"]
    if record["state"] == "ended":
        report["ended_ago_s"] = max(0.0, now - record["ended"])
        report["exit_code"], report["cause"], report["detail"] = record["exit_code"], record["cause"], record["detail"]
        if record["cause"] == "launch_failed" or record.get("fault") == "program":
            report["fault"] = record.get("fault", "job")
        if "used" in record:
            report["used"] = record["used"]
        if record.get("signalled"):
            report["signalled"] = True
    return report


class Folder:
    """The layout of one host's folder."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.contents = f"{root}/content"
        self.supervisors = f"{root}/supervisors"

    def create(self) -> None:
        for name in _SUBFOLDERS:
            os.makedirs(f"{self.root}/{name}", exist_ok=True)

    def is_whole(self) -> bool:
        return all(os.path.isdir(f"{self.root}/{name}") for name in _SUBFOLDERS)

    def check_room(self, size: int) -> None:
        """Content that cannot fit is refused before it fills the disk for every other task."""
        disk = os.statvfs(self.root)
        free = (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize
        if disk.f_blocks and size > free:
            raise ValueError(f"they need {-(-size >> 20)} MiB, and the disk of {self.root} has {free >> 20} MiB free")

    def trouble(self) -> str | None:
        """Why no account could write here, as on a full disk."""
        path = f"{self.root}/probe"
        try:
            self.check_room(_END_BYTES)
            with open(path, "wb", buffering=0) as file:
                file.write(bytes(_END_BYTES))
        except ValueError:
            return f"{self.root}: {os.strerror(errno.ENOSPC)}"
        except OSError as error:
            return explain(error) if folder_fault(error) == "host" else None
        finally:
            with suppress(OSError):
                os.unlink(path)
        return None

    def attempt(self, key: str, part: str) -> str:
        """The path of an attempt's record, stdout, stderr or sandbox."""
        return f"{self.root}/attempts/{checked_name(key)}.{part}"

    def checkpoint(self, task: str) -> str:
        return f"{self.root}/checkpoints/{checked_name(task)}"

    def content(self, digest: str) -> str:
        return f"{self.contents}/{checked_name(digest)}"

    def mark_cleared(self, job: str) -> None:
        """Leave a mark that stands for all of a job's records, so that none of its attempts can start again."""
        os.close(os.open(f"{self.root}/cleared/{checked_name(job)}", os.O_WRONLY | os.O_CREAT, 0o600))

    def _is_cleared(self, key: str) -> bool:
        return os.path.isfile(f"{self.root}/cleared/{job_of(key)}")

    def claim(self, record: Record) -> None:
        """Create the record. Raise FileExistsError if the attempt has an owner already."""
        data = json.dumps(record).encode() + b"\n" + b" " * _END_BYTES
        descriptor = os.open(self.attempt(record["key"], "record"), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            if self._is_cleared(record["key"]):  # Asked only now, because the mark is made before the records go.
                os.unlink(self.attempt(record["key"], "record"))
                raise FileExistsError
            while data:
                data = data[os.write(descriptor, data) :]
        finally:
            os.close(descriptor)

    def flush(self, key: str) -> None:
        """Make the record outlast a power cut. Some file systems cannot, which is no reason to fail the task."""
        for path in (self.attempt(key, "record"), f"{self.root}/attempts"):
            with suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def write_end(self, key: str, end: Record) -> bool:
        """Add the end to a record, and say whether the disk took it."""
        try:
            with open(self.attempt(key, "record"), "r+b") as file:
                first_line = file.readline()
                file.seek(len(first_line))
                gap = b"" if first_line.endswith(b"\n") else b"\n"
                file.write(gap + json.dumps(end).encode().ljust(_END_BYTES))
        except OSError:
            return False
        return True

    def read(self, key: str) -> Record | None:
        """An attempt's record, or None if it was never launched. A torn line counts as not written."""
        try:
            with open(self.attempt(key, "record"), "rb") as file:
                lines = file.read().split(b"\n")
        except FileNotFoundError:
            return {"key": key, **ending("lost", detail="gc cleared its record")} if self._is_cleared(key) else None
        record: Record = {"key": key, "state": "starting"}
        for line in lines:
            try:
                record.update(json.loads(line))
            except (ValueError, TypeError):
                continue
        with suppress(OSError, ValueError), open(self.attempt(key, "metrics_summary"), "rb") as file:
            record["metrics"] = json.loads(file.read(_SUMMARY_BYTES))
        return record
