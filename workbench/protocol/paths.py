"""Where a cluster's controller keeps its socket, lock and log."""

import os
import stat
import zlib

from workbench.model.cluster import MAX_SOCKET_PATH_BYTES
from workbench.model.errors import Unavailable


def lock_path(state_dir: str) -> str:
    return os.path.join(state_dir, "controller.lock")


def log_path(state_dir: str) -> str:
    return os.path.join(state_dir, "controller.log")


def socket_path(state_dir: str) -> str:
    """Inside the state folder where the kernel's length limit allows, else in a private folder of /tmp."""
    real = os.path.realpath(state_dir)
    inside = os.path.join(real, "controller.sock")
    encoded = os.fsencode(inside)
    if len(encoded) <= MAX_SOCKET_PATH_BYTES:
        return inside
    # Not $TMPDIR: every login of the user has to arrive at the same path.
    folder = f"/tmp/workbench-{os.getuid()}"
    os.makedirs(folder, mode=0o700, exist_ok=True)
    found = os.lstat(folder)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise Unavailable(f"{folder} is not your private folder. Remove it, or choose a shorter state_dir.")
    return os.path.join(folder, f"{zlib.crc32(encoded):08x}{zlib.adler32(encoded):08x}.sock")
