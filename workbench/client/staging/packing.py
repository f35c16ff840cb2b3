"""Turning listed files into content: small ones go into packs, and large ones are cut into chunks.

The cuts fall so that a change moves few of them. `ManifestEntry`, in the runner's messages, gives the format.
"""

import hashlib
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from zlib import crc32

import msgspec

from workbench.formats.text.sanitize import plain
from workbench.model.errors import InputError

UNPACKED_ITEMS = 32
"""So few are listed one by one."""
_MIB = 2**20
_ITEM_BYTES = 1024
"""What an item is taken to cost beside its bytes."""
_WORTH_REMEMBERING_BYTES = _MIB
_KEPT_IN_MEMORY_BYTES = 64 * _MIB
_HASHERS = 4

Entry = dict[str, Any]


class Item(NamedTuple):
    source: str
    kind: str
    mode: int
    size: int
    target: str | None = None
    """Of a link."""
    stamp: tuple[int, int, int] | None = None
    """A file's inode, and when it was last written and changed in any way."""


class Stretch(NamedTuple):
    path: str
    offset: int
    size: int
    fetch: Callable[[], None] | None = None
    """Makes the file, if it is one that is fetched only when it is needed."""


class Pack(NamedTuple):
    listed: bytes
    """Its first line."""
    items: list[Item]


class Content(NamedTuple):
    hash: str
    size: int
    source: str | bytes | Stretch | Pack
    """A whole file's path, the bytes themselves, or where to find them."""

    @classmethod
    def of(cls, data: bytes) -> "Content":
        return cls(hashlib.sha256(data).hexdigest(), len(data), data)


class _Part(NamedTuple):
    """A file or a pack: its entry, which still lacks the hashes, and the content that gives them."""

    entry: Entry
    items: list[Item]
    contents: list[Content]


def capture(
    items: Mapping[str, Item], progress: Callable[[int, int], None] | None = None, more: Sequence[Entry] = ()
) -> list[Content]:
    """Hash the files. Return each distinct content once, and last the manifest, which also gets `more` entries."""
    pack_bytes = _pack_bytes(items)
    parts, group, weight = [], [], 0
    for path in sorted(items):
        size = items[path].size
        if 2 * size >= pack_bytes:
            parts.append(_alone(path, items[path]))
            continue
        group.append(path)
        weight += size + _ITEM_BYTES
        if crc32(path.encode()) % pack_bytes < size + _ITEM_BYTES or weight >= 4 * pack_bytes:
            parts.append(_packed(group, items))
            group, weight = [], 0
    parts += [_packed(group, items)] if group else []
    _hash_all([part for part in parts if part.contents], progress)
    for entry, _, contents in parts:
        if len(contents) == 1:
            entry |= {"hash": contents[0].hash, "size": contents[0].size}
        elif contents:
            entry |= {"chunks": [each[:2] for each in contents], "size": sum(each.size for each in contents)}
    distinct = {content.hash: content for part in parts for content in part.contents}
    return [*distinct.values(), Content.of(msgspec.json.encode([*(part.entry for part in parts), *more]))]


def _pack_bytes(items: Mapping[str, Item]) -> int:
    """Small packs keep a change cheap, and large ones keep their number down."""
    if len(items) <= UNPACKED_ITEMS:
        return 0
    weight = sum(item.size for item in items.values() if item.size < _MIB // 2) + len(items) * _ITEM_BYTES
    return next((size for size in (_MIB // 16, _MIB // 4) if weight <= 64 * size), _MIB)


def _packed(paths: list[str], items: Mapping[str, Item]) -> _Part:
    members = [items[path] for path in paths]
    listed = msgspec.json.encode([(path, *item[1:5]) for path, item in zip(paths, members, strict=True)]) + b"\n"
    size = len(listed) + sum([item.size for item in members])
    return _Part({"kind": "pack", "items": len(paths)}, members, [Content("", size, Pack(listed, members))])


def _alone(path: str, item: Item) -> _Part:
    entry: Entry = {"path": path, "kind": item.kind}
    entry |= {"mode": item.mode} if item.target is None else {"target": item.target}
    chunks = [Content("", size, Stretch(item.source, offset, size)) for offset, size in _cuts(item.size)]
    return _Part(entry, [item], chunks if item.kind == "file" else [])


def _cuts(size: int) -> Iterator[tuple[int, int]]:
    """Chunks grow with their offset, and not with the file's size, so that appending changes only the last."""
    offset = 0
    while offset < size or not offset:
        length = min(8, max(1, offset // (64 * _MIB))) * _MIB
        yield offset, min(length, size - offset)
        offset += length


def _hash_all(parts: list[_Part], progress: Callable[[int, int], None] | None) -> None:
    """Fill in the hash of each content."""
    if sum(content.size for part in parts for content in part.contents) < _WORTH_REMEMBERING_BYTES:
        _hash_afresh(parts, None)
        return
    from workbench.client.staging import hash_cache

    keys = [_identity(part) for part in parts]
    known, began_ns = hash_cache.recall(keys), time.time_ns()
    fresh = {}
    for key, part in zip(keys, parts, strict=True):
        if key in known:
            part.contents[:] = (Content(new, *old[1:]) for new, old in zip(known[key], part.contents, strict=True))
        else:
            fresh[key] = part
    _hash_afresh([part for key, part in zip(keys, parts, strict=True) if key not in known], progress)
    settled = {key: part for key, part in fresh.items() if all(_is_settled(item, began_ns) for item in part.items)}
    if settled:
        hash_cache.remember({key: [content.hash for content in part.contents] for key, part in settled.items()})


def _identity(part: _Part) -> bytes:
    first = part.contents[0].source
    names = first.listed if isinstance(first, Pack) else os.fsencode(part.items[0].source)
    stamps = [item.stamp for item in part.items]
    return hashlib.sha256(names + msgspec.json.encode([os.uname().nodename, part.items[0].size, stamps])).digest()


def _is_settled(item: Item, now_ns: int) -> bool:
    """A file's times move in ticks, so a second change within the same tick would go unseen."""
    if item.stamp is None:
        return item.kind != "file"
    changed_ns = item.stamp[-1]
    return now_ns - changed_ns > (20_000_000 if changed_ns % 10**9 else 2 * 10**9)


def _hash_afresh(parts: list[_Part], progress: Callable[[int, int], None] | None) -> None:
    places = [(part.contents, at) for part in parts for at in range(len(part.contents))]
    unhashed = [contents[at] for contents, at in places]
    done, total = 0, sum(content.size for content in unhashed)
    for (contents, at), content in zip(places, _hashed(unhashed), strict=True):
        contents[at] = content
        done += content.size
        if progress is not None and total > _KEPT_IN_MEMORY_BYTES:
            progress(done, total)


def _hashed(contents: Sequence[Content]) -> Iterator[Content]:
    """Packs are kept while there is room, since opening their files is what takes the time. Chunks gain by threads."""
    room, at = _KEPT_IN_MEMORY_BYTES, 0
    while at < len(contents):
        run = contents[at : at + 64]
        if len(run) > 1 and sum(content.size for content in run if isinstance(content.source, Stretch)) > 8 * _MIB:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(_HASHERS) as pool:
                yield from pool.map(lambda content: content._replace(hash=hash_now(content)), run)
        else:
            for content in run:
                whole = Content.of(b"".join(read(content)))
                is_kept = isinstance(content.source, Pack) and (room := room - content.size) >= 0
                yield whole if is_kept else content._replace(hash=whole.hash)
        at += len(run)


def hash_now(content: Content) -> str:
    digest = hashlib.sha256()
    for data in read(content):
        digest.update(data)
    return digest.hexdigest()


def read(content: Content) -> Iterator[bytes]:
    """No more than was listed, so that a log that keeps growing is staged as it was then."""
    source = content.source
    if isinstance(source, bytes):
        yield source
    elif isinstance(source, Pack):
        yield b"".join([source.listed, *[_read(item.source, 0, item.size) for item in source.items if item.size]])
    else:
        path, start, size, fetch = Stretch(source, 0, content.size) if isinstance(source, str) else source
        if fetch is not None:
            fetch()
        for offset in range(0, size or 1, _MIB):
            yield _read(path, start + offset, min(_MIB, size - offset))


def _read(path: str, offset: int, size: int) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            data = os.pread(descriptor, size, offset)
            while len(data) < size and (more := os.pread(descriptor, size - len(data), offset + len(data))):
                data += more
        finally:
            os.close(descriptor)
    except FileNotFoundError:
        raise _changed(path) from None
    except OSError as error:
        raise unreadable(path, error) from None
    if len(data) < size:
        raise _changed(path)
    return data


def check_unchanged(content: Content) -> None:
    """Raise the error that names the file, if this content no longer has its hash."""
    source = content.source
    if isinstance(source, bytes) or hash_now(content) == content.hash:
        return
    from workbench.client.staging import hash_cache

    hash_cache.forget(content.hash)
    if isinstance(source, Pack):
        raise _changed(max((item.source for item in source.items if item.size), key=os.path.getctime))
    raise _changed(source if isinstance(source, str) else source.path)


def _changed(path: str) -> InputError:
    return InputError(
        f"{plain(path)} changed while it was being staged, so nothing was submitted. "
        "Try again once it is still, or list it in .gitignore."
    )


def unreadable(path: str, error: OSError) -> InputError:
    return InputError(f"{plain(path)} cannot be staged: {error.strerror}. Make it readable, or list it in .gitignore.")
