"""How a member finds a shared lab when its cluster file has a mistake, or was not named.

The controller leaves a file in /tmp. Anyone could leave one, so a signpost counts only as its owner's word.
"""

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import msgspec
from msgspec.structs import replace

from workbench.formats.accounts import is_in_group, user_name
from workbench.formats.cluster.outline import find_outline, outline
from workbench.formats.locations import cluster_path
from workbench.formats.text.sanitize import plain
from workbench.model.cluster import Cluster
from workbench.model.errors import InputError, WorkbenchError
from workbench.protocol.shared_socket import connect_as_guest

FOLDER, PREFIX = "/tmp", "workbench-lab."
LARGEST_BYTES = 2**22


def put_up(cluster: Cluster) -> str | None:
    """Replace this lab's signpost, and return its path. It holds only what a client needs, and stays after `down`."""
    import tempfile

    path, former = None, list(_signposts())
    if cluster.access is not None and cluster.path is not None:
        text = msgspec.json.encode(outline(cluster))
        descriptor, path = tempfile.mkstemp(dir=FOLDER, prefix=PREFIX)
        with open(descriptor, "wb") as file:
            file.write(text)
            os.fchmod(descriptor, 0o644)
    for other, uid, lab in former:
        if uid == os.getuid() and lab.state_dir == cluster.state_dir:
            os.unlink(other)
    return path


def locate(path: str | None) -> tuple[Cluster, str | None]:
    """As `find_outline`, with a warning for the user."""
    try:
        cluster = find_outline(path)
    except InputError as error:
        if (lab := _running_from(cluster_path(path))) is None or lab.access is None:
            raise
        return lab, f"{error} The lab goes on with the last good file, until {lab.access.owner} mends this one."
    return cluster, forgotten_lab() if cluster.path is None else None


def forgotten_lab() -> str | None:
    me = user_name(os.getuid())
    for _, _, lab in _signposts():
        assert lab.access is not None and lab.path is not None
        if os.path.exists(lab.path) and (
            me in (lab.access.owner, *lab.access.admins) or is_in_group(me, lab.access.group)
        ):
            import shlex

            return plain(
                f"No cluster is named, so jobs run on this machine alone, and not on {lab.name!r}, which "
                f"{lab.access.owner} shares with you. For that, `export WORKBENCH_CLUSTER={shlex.quote(lab.path)}`."
            )
    return None


@cache
def warn_once(warning: str) -> None:
    print(f"Warning: {plain(warning)}", file=sys.stderr)


def _running_from(path: str) -> Cluster | None:
    for _, uid, lab in _signposts():
        with suppress(OSError, WorkbenchError):
            if (
                os.path.samefile(lab.path or "", path)
                and _names_as_owner(path, uid)
                and (sock := connect_as_guest(lab))
            ):
                sock.close()
                return replace(lab, path=path)
    return None


def _names_as_owner(path: str, uid: int) -> bool:
    with open(path, errors="replace") as file:
        stated = re.findall(r"""^[^#\n]*\bowner["']?\s*:\s*["']?([\w.@-]+)""", file.read(LARGEST_BYTES), re.MULTILINE)
    return user_name(uid) in stated or os.stat(path).st_uid == uid


def _signposts() -> Iterator[tuple[str, int, Cluster]]:
    names = []
    with suppress(OSError):
        names = sorted(name for name in os.listdir(FOLDER) if name.startswith(PREFIX))
    for path in (f"{FOLDER}/{name}" for name in names):
        try:
            with open(path, "rb", opener=lambda name, _: os.open(name, os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
                if not stat.S_ISREG((found := os.fstat(file.fileno())).st_mode):
                    continue
                lab = msgspec.json.decode(file.read(LARGEST_BYTES), type=Cluster)
        except (OSError, ValueError, RecursionError, msgspec.DecodeError):
            continue
        if lab.access is not None and lab.access.owner == user_name(found.st_uid) and "\0" not in (lab.path or "\0"):
            yield path, found.st_uid, lab
