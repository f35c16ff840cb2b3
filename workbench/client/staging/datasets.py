"""Capturing `--data`. Each dataset has a manifest of its own, so that jobs share it whatever else they stage."""

import hashlib
import os
from collections.abc import Callable, Container
from functools import cache
from typing import NamedTuple
from urllib.parse import quote_from_bytes, unquote_to_bytes

import msgspec

from workbench.client.staging import hash_cache
from workbench.client.staging.manifest import Scratch
from workbench.client.staging.packing import Content, Entry, Stretch, capture
from workbench.client.staging.snapshot import Item, Listing
from workbench.formats.job.stage import StagePath, is_url
from workbench.model.request import Dataset

Progress = Callable[[int, int], None] | None


class Captured(NamedTuple):
    dataset: Dataset
    entry: Entry
    """What stands for it in the job's manifest."""
    contents: list[Content]
    listing: Listing


def capture_dataset(
    path: StagePath, state_dir: str | None, secret_files: Container[str], scratch: Scratch, progress: Progress
) -> Captured:
    """Nothing in it is left out for `.gitignore`, which commonly lists just what datasets are made of."""
    listing = Listing(None, state_dir, secret_files, heeds_gitignore=False)
    # A file keeps its own name behind the link, since programs that resolve links go by the ending.
    inner = "" if os.path.isdir(path.source) else path.name if path.name not in ("", ".", "..") else "data"
    if is_url(path.source):
        contents, size = _from_url(path.source, inner, os.path.join(scratch.new_folder(), inner), progress)
    else:
        listing.add(StagePath(path.source, inner))
        for link in listing.links_leading_out():  # As in a download cache, whose files are links into a store.
            if os.path.isfile(source := listing.items[link].source):
                listing.add(StagePath(source, link))
        contents, size = capture(listing.items, progress), sum(item.size for item in listing.items.values())
    manifest = contents[-1].hash
    entry = {"path": path.lands_at, "kind": "data", "hash": manifest, "target": inner}
    return Captured(Dataset(path.shown, path.lands_at, manifest, size), entry, contents, listing)


def _from_url(url: str, name: str, file: str, progress: Progress) -> tuple[list[Content], int]:
    """A version that was fetched before is fetched again only if the controller turns out to lack it."""
    from workbench.client.staging import urls

    @cache
    def fetch() -> None:
        urls.fetch(url, file, progress)

    version = urls.version_of(url)
    key = hashlib.sha256(f"{url}\0{version}".encode()).digest()
    if version and (known := hash_cache.recall([key]).get(key)):
        [entry] = msgspec.json.decode(manifest := unquote_to_bytes(known[0]))
        chunks, offset = [], 0
        for digest, size in entry.get("chunks") or [(entry["hash"], entry["size"])]:
            chunks.append(Content(digest, size, Stretch(file, offset, size, fetch)))
            offset += size
        return [*chunks, Content.of(manifest)], offset
    fetch()
    size = os.path.getsize(file)
    contents = capture({name: Item(file, "file", 0o644, size)}, progress)
    if version and isinstance(listed := contents[-1].source, bytes):
        hash_cache.remember({key: [quote_from_bytes(listed)]})
    return contents, size
