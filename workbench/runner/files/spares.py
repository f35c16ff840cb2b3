"""Small files that an ended task left unchanged, kept for the next task that stages most of them.

Making a file costs far more than renaming a folder. A spare is `spares/NAME/`, with the `files` and, written last, an
`index`. Files are moved there one by one, so that nobody who stands in the old sandbox can reach them afterwards.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import Container, NamedTuple

from .. import processes
from ..records import Folder
from . import manifests
from .removal import remove

_KEPT = 2
_FEWEST_FILES = 500


class Spare(NamedTuple):
    path: str
    mtime: int

    def take(self, sandbox: str, wanted: Container[str], folders: set[str]) -> set[str]:
        """Make it the empty sandbox. Return the wanted packs that are there now, and add to `folders` what is."""
        claimed = f"{self.path}.taken"
        try:
            os.rename(self.path, claimed)
        except OSError:  # Another task was quicker.
            return set()
        try:
            with open(f"{claimed}/index", "rb") as file:
                file.readline()
                packs: dict[str, list[str]] = json.load(file)
            kept = {pack: paths for pack, paths in packs.items() if pack in wanted}
            for pack in packs.keys() - kept.keys():
                for path in packs[pack]:
                    os.unlink(f"{claimed}/files/{path}")
            left = folders_of(kept)
            for path in sorted(folders_of(packs) - left, reverse=True):
                os.rmdir(f"{claimed}/files/{path}")
            os.rename(f"{claimed}/files", sandbox)
        except (OSError, ValueError):
            return set()
        finally:
            with suppress(OSError):
                remove(claimed)
        folders |= left
        return set(kept)


def folders_of(packs: dict[str, list[str]]) -> set[str]:
    found = {""}
    for path in {path.rpartition("/")[0] for paths in packs.values() for path in paths}:
        while path not in found:
            found.add(path)
            path = path.rpartition("/")[0]
    return found


def by_age(folder: Folder) -> list[tuple[float, str]]:
    """The time and the path of each, the oldest first."""
    found = []
    with suppress(FileNotFoundError), os.scandir(f"{folder.root}/spares") as listing:
        for entry in listing:
            with suppress(OSError):
                found.append((entry.stat().st_mtime, entry.path))
    return sorted(found)


def manifest_of(path: str) -> str:
    return os.path.basename(path).partition(".")[0]


def closest(folder: Folder, manifest: str) -> Spare | None:
    """The one with the most files of the manifest, if those are most of its files."""
    found = []
    for _, path in by_age(folder):
        with suppress(OSError, ValueError), open(f"{path}/index", "rb") as file:
            boot, mtime, counts = json.loads(file.readline())
            wanted = set(manifests.hashes(manifests.load(folder.content, manifest)))
            shared = sum(count for pack, count in counts.items() if pack in wanted)
            # Its files were never flushed, so a restart may have emptied them.
            if 2 * shared > sum(counts.values()) and boot == processes.boot_id() and path.count(".taken", -6) == 0:
                found.append((shared, Spare(path, mtime)))
    return max(found)[1] if found else None


def discard(path: str, dry_run: bool = False) -> int:
    """It is renamed first, so that nobody takes it or finishes it when half of it is gone."""
    if dry_run:
        return remove(path, dry_run)
    doomed = f"{os.path.dirname(path)}/{os.urandom(8).hex()}.taken"
    try:
        os.rename(path, doomed)
    except FileNotFoundError:
        return 0
    return remove(doomed)


def give(folder: Folder, sandbox: str, manifest: str, mtime: int, packs: dict[str, list[str]]) -> Container[str]:
    """Move these packs' files out of the sandbox, if they are worth keeping. Return the packs that were moved."""
    counts = {pack: len(paths) for pack, paths in packs.items()}
    others = [path for _, path in by_age(folder)]
    if sum(counts.values()) < _FEWEST_FILES or sum(manifest_of(path) == manifest for path in others) >= _KEPT:
        return ()
    home = f"{folder.root}/spares/{manifest}.{os.urandom(4).hex()}"
    try:
        os.makedirs(home)
        for path in sorted(folders_of(packs)):
            os.mkdir(f"{home}/files/{path}")
        for paths in packs.values():
            for path in paths:
                os.rename(f"{sandbox}/{path}", f"{home}/files/{path}")
        with open(f"{home}/index.new", "w") as file:
            file.write(f"{json.dumps([processes.boot_id(), mtime, counts])}\n{json.dumps(packs)}")
        os.rename(f"{home}/index.new", f"{home}/index")
    except OSError:
        discard(home)
        return ()
    for _, path in by_age(folder)[:-_KEPT]:
        with suppress(OSError):
            discard(path)
    return packs
