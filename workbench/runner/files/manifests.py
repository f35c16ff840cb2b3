"""Reads manifests, on hosts and in the controller. `ManifestEntry` gives the format."""

from __future__ import annotations

import json
from typing import Any, Callable, Iterator

from ..messages import ManifestEntry

PathOf = Callable[[str], Any]
"""From a hash to the file that holds that content."""


def load(path_of: PathOf, manifest: str) -> list[ManifestEntry]:
    """Its entries as they are written, with each pack as one."""
    with open(path_of(manifest), "rb") as file:
        entries: list[ManifestEntry] = json.load(file)
    return entries


def expand(path_of: PathOf, manifest: str) -> list[ManifestEntry]:
    """An entry for each path. Any choice of them, under any paths, is a manifest again."""
    found: list[ManifestEntry] = []
    for entry in load(path_of, manifest):
        if entry.get("kind") != "carried":
            found += unpack(path_of, entry) if entry.get("kind") == "pack" else [entry]
    return found


def pack_index(path_of: PathOf, digest: str) -> tuple[list[tuple[str, str, int, int, str]], int]:
    """The path, kind, mode, size and target of each item, and where the first file's bytes begin."""
    with open(path_of(digest), "rb") as file:
        line = file.readline()
    return json.loads(line), len(line)


def unpack(path_of: PathOf, pack: ManifestEntry) -> Iterator[ManifestEntry]:
    rows, offset = pack_index(path_of, pack["hash"])
    for path, kind, mode, size, target in rows:
        if kind == "file":
            yield {"path": path, "kind": kind, "mode": mode, "hash": pack["hash"], "offset": offset, "size": size}
            offset += size
        elif kind == "link":
            yield {"path": path, "kind": kind, "target": target}
        else:
            yield {"path": path, "kind": "folder", "mode": mode}


def extents(entry: ManifestEntry) -> list[tuple[str, int, int]]:
    """Where a file's bytes are, in order: each is a hash, an offset and a length."""
    if "chunks" in entry:
        return [(digest, 0, size) for digest, size in entry["chunks"]]
    return [(entry["hash"], entry.get("offset", 0), entry["size"])]


def read(path_of: PathOf, entry: ManifestEntry, offset: int, limit: int) -> bytes:
    """A stretch of a file."""
    data = bytearray()
    for digest, start, size in extents(entry):
        if offset < size and len(data) < limit:
            with open(path_of(digest), "rb") as file:
                file.seek(start + offset)
                data += file.read(min(size - offset, limit - len(data)))
        offset = max(0, offset - size)
    return bytes(data)


def hashes(entries: list[ManifestEntry]) -> list[str]:
    """Of all the content that these entries name themselves."""
    found = [entry["hash"] for entry in entries if "hash" in entry]
    return found + [digest for entry in entries for digest, _ in entry.get("chunks", ())]


def datasets(entries: list[ManifestEntry]) -> list[str]:
    """The manifests of the `--data` that these entries name."""
    return [entry["hash"] for entry in entries if entry.get("kind") == "data"]


def carried(entries: list[ManifestEntry]) -> list[str]:
    """The manifests of the tools, recipes and images that these entries name. A host gets them when it asks."""
    return [entry["hash"] for entry in entries if entry.get("kind") == "carried"]


def closure(path_of: PathOf, manifest: str) -> set[str]:
    """The manifest and all that a host needs with it."""
    entries = load(path_of, manifest)
    nested = (digest for each in datasets(entries) + carried(entries) for digest in hashes(load(path_of, each)))
    return {manifest, *hashes(entries), *nested}
