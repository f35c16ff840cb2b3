"""A script that is requeued finds the files of its last sandbox, as it would on Slurm's shared disk.

Beside the task's checkpoint stands a link to its sandbox, which moves to another host as a checkpoint does.
"""

from __future__ import annotations

import math
import os
import shutil
import stat
from contextlib import suppress
from typing import Iterator

from ..files.removal import remove
from ..records import Folder

SUFFIX = ".kept"


def point_to(folder: Folder, task: str, sandbox: str) -> None:
    link = folder.checkpoint(task + SUFFIX)
    remove(link)
    os.symlink(sandbox, link)


def restore(folder: Folder, tasks: list[str], sandbox: str) -> Iterator[None]:
    """Over the staged files. Of a file that several tasks have, the newest counts. It yields to hear of a stop."""
    changed_at: dict[str, float] = {}
    for task in tasks:
        yield from _lay_over(folder.checkpoint(task + SUFFIX), sandbox, changed_at)


def _lay_over(kept: str, sandbox: str, changed_at: dict[str, float]) -> Iterator[None]:
    for parent, folders, files in os.walk(f"{kept}/"):
        for name in [*folders, *files]:
            source = os.path.join(parent, name)
            target = os.path.join(sandbox, os.path.relpath(source, kept))
            found = os.lstat(source)
            mode = found.st_mode
            if stat.S_ISDIR(mode):
                if os.path.islink(target) or not os.path.isdir(target):
                    remove(target)
                    os.mkdir(target, stat.S_IMODE(mode) | 0o700)
            elif stat.S_ISLNK(mode):
                with suppress(FileExistsError):  # This host's own link to the job's data stays.
                    os.symlink(os.readlink(source), target)
            elif stat.S_ISREG(mode) and found.st_mtime >= changed_at.get(target, -math.inf):
                changed_at[target] = found.st_mtime
                remove(target)
                try:  # A hard link takes no time or room.
                    os.link(source, target)
                except OSError:
                    shutil.copy2(source, target)
        yield
