"""Fills a sandbox from a manifest."""

from __future__ import annotations

import json
import os
from typing import Iterator

from ..messages import ManifestEntry
from ..records import Folder

_STEP_BYTES = 4 << 20


def read_manifest(folder: Folder, digest: str) -> list[ManifestEntry]:
    with open(folder.content(digest), "rb") as file:
        entries: list[ManifestEntry] = json.load(file)
    return entries


def split_inside(path: str) -> list[str]:
    """The parts of a relative path that cannot lead out of its folder."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or ".." in parts or not parts:
        raise ValueError(f"the path {path!r} does not lie inside the task's folder")
    return parts


def fill(folder: Folder, digest: str, sandbox: str, mtime: int) -> Iterator[None]:
    """Copy in small steps, so that the caller can hear orders between them.

    Every file gets the same `mtime`, by which the files that the task changes are told apart afterwards.
    """
    made = {sandbox}
    folder_modes = []
    entries = read_manifest(folder, digest)
    folder.check_room(sum(entry.get("size", 0) for entry in entries))
    for entry in entries:
        kind = entry.get("kind", "file")
        *parents, name = split_inside(entry["path"])
        place = sandbox
        for part in [*parents, name] if kind == "folder" else parents:
            place = f"{place}/{part}"
            # mkdir refuses a name that a staged link has taken, so nothing is ever written through a link.
            if place not in made:
                os.mkdir(place)
                made.add(place)
        if kind == "folder":
            folder_modes.append((place, entry.get("mode", 0o755)))
        elif kind == "link":
            os.symlink(entry["target"], f"{place}/{name}")
        else:
            yield from _copy(folder.content(entry["hash"]), f"{place}/{name}", entry.get("mode", 0o644), mtime)
        yield
    for place, mode in folder_modes:
        os.chmod(place, mode & 0o777 | 0o700)


def _copy(source: str, target: str, mode: int, mtime: int) -> Iterator[None]:
    with open(source, "rb") as reader, open(target, "xb") as writer:
        while chunk := reader.read(_STEP_BYTES):
            writer.write(chunk)
            if len(chunk) == _STEP_BYTES:
                yield
    os.chmod(target, mode & 0o777)
    os.utime(target, (mtime, mtime))
