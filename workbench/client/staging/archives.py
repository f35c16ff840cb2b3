"""Unpacking archives. Their names and links never reach the disk: each file's bytes go to a numbered file."""

import bz2
import gzip
import lzma
import os
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any, cast

from workbench.client.staging.snapshot import Item
from workbench.formats.text.located_values import is_utf8
from workbench.formats.text.sanitize import plain, quoted
from workbench.formats.text.units import format_bytes
from workbench.model.errors import InputError
from workbench.protocol.frames import CHUNK_BYTES

MOST_ENTRIES = 500_000
_COUNT_AHEAD_AT = 10_000
ALWAYS_ALLOWED_BYTES = 2**30
MOST_GROWTH = 200
_LONGEST_PATH = 4096
_MOST_LINKS_FOLLOWED = 40
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
# zipfile raises RuntimeError for a password and for a method that it lacks.
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError, ValueError, RuntimeError)


def unpack(archive: str, name: str, shown: str, folder: str) -> dict[str, Item]:
    """What the file `archive` holds, by path. `name` gives its format, and the empty `folder` takes its files."""
    try:
        contents = _Contents(folder, max(ALWAYS_ALLOWED_BYTES, MOST_GROWTH * os.path.getsize(archive)))
        if name.lower().endswith(".zip"):
            _read_zip(archive, contents)
        elif name.lower().endswith(".gz") and not name.lower().endswith(".tar.gz"):
            with gzip.open(archive) as file:
                contents.add_file(name[:-3], 0o644, cast(IO[bytes], file))
        else:
            _read_tar(archive, contents)
        contents.check_links()
        return contents.items
    except InputError as error:
        cause = str(error)
    except _DAMAGE as error:
        cause = f"it is damaged, locked or not what its name says ({error})"
    except OSError as error:
        cause = error.strerror or f"it is damaged or not what its name says ({error})"
    raise InputError(f"Cannot unpack {plain(shown)}: {plain(cause)}.")


class _Contents:
    def __init__(self, folder: str, limit_bytes: int) -> None:
        self.items: dict[str, Item] = {}
        self._limit_bytes = limit_bytes
        self._folder = folder
        self._entries = self._bytes = 0

    def add_file(self, name: str, mode: int, reader: IO[bytes]) -> None:
        path, size = self._place(name, "file"), 0
        source = os.path.join(self._folder, str(self._entries))
        with open(source, "xb") as writer:
            while chunk := reader.read(CHUNK_BYTES):
                self._spend(len(chunk))
                size += writer.write(chunk)
        self.items[path] = Item(source, "file", mode & 0o777 | 0o400, size)

    def add_folder(self, name: str, mode: int) -> None:
        if path := self._place(name, "folder"):
            self.items[path] = Item(self._folder, "folder", mode & 0o777, 0)

    def add_link(self, name: str, target: str) -> None:
        if not target or "\0" in target or not is_utf8(target) or len(target) >= _LONGEST_PATH:
            raise InputError(f"the link {quoted(name)} has no valid target")
        self.items[self._place(name, "link")] = Item(self._folder, "link", 0o777, 0, target)

    def add_hard_link(self, name: str, target: str) -> None:
        original = None if target.startswith("/") else self.items.get(os.path.normpath(target))
        if original is None or original.kind != "file":
            raise InputError(f"the hard link {quoted(name)} points to no file of the archive")
        self._spend(original.size)  # It becomes a copy on the host.
        self.items[self._place(name, "file")] = original

    def check_links(self) -> None:
        for path, item in self.items.items():
            if item.kind == "link" and not self._stays_inside(path):
                raise InputError(f"the link {quoted(path)} leads outside its folder, or in a circle")

    def _stays_inside(self, path: str) -> bool:
        """Follow it as the kernel would: after a link, `..` counts from where that link led."""
        reached: list[str] = []
        ahead, followed = path.split("/")[::-1], 0
        while ahead:
            part = ahead.pop()
            if part == "..":
                if not reached:
                    return False
                reached.pop()
            elif part not in ("", "."):
                item = self.items.get("/".join([*reached, part]))
                if item is None or item.target is None:
                    reached.append(part)
                elif item.target.startswith("/") or (followed := followed + 1) > _MOST_LINKS_FOLLOWED:
                    return False
                else:
                    ahead += item.target.split("/")[::-1]
        return True

    def _place(self, name: str, kind: str) -> str:
        """Check a name and make its parents. A later entry replaces an earlier one of its kind, as with `tar -r`."""
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if name.startswith("/") or ".." in parts or not (parts or kind == "folder"):
            raise InputError(f"the entry {quoted(name)} lies outside its folder")
        if not is_utf8(name) or "\0" in name or len(name) >= _LONGEST_PATH:
            raise InputError(f"the name {quoted(name)} is too long or not valid UTF-8")
        for depth in range(1, len(parts)):
            parent = self.items.setdefault("/".join(parts[:depth]), Item(self._folder, "folder", 0o755, 0))
            if parent.kind != "folder":
                raise InputError(f"the entry {quoted(name)} lies under a {parent.kind}")
        path = "/".join(parts)
        if path in self.items and self.items[path].kind != kind:
            raise InputError(f"{quoted(name)} is both a {self.items[path].kind} and a {kind}")
        self._entries += 1
        _check_count(max(self._entries, len(self.items)))
        return path

    def _spend(self, size: int) -> None:
        self._bytes += size
        if self._bytes > self._limit_bytes:
            raise InputError(
                f"it grows past {format_bytes(self._limit_bytes)}, the limit for an archive of its size. "
                "If you trust it, unpack it yourself and stage the folder"
            )


def _check_count(entries: int) -> None:
    if entries > MOST_ENTRIES:
        raise InputError(f"it has more than {MOST_ENTRIES:,} entries. Stage it as it is, and unpack it in the job")


def _count_tar_entries(file: IO[bytes]) -> None:
    """tarfile takes half a minute to come to the limit. A header that this cannot read is left to it."""
    entries = 0
    while (header := file.read(tarfile.BLOCKSIZE)).strip(b"\0") and (size := re.match(rb" *[0-7]+", header[124:136])):
        entries += header[156:157] not in b"xgLK"  # Those describe the entry that follows.
        _check_count(entries)
        if blocks := -(-int(size[0], 8) // tarfile.BLOCKSIZE):
            file.seek(blocks * tarfile.BLOCKSIZE, os.SEEK_CUR)


class _TarStream:
    """tarfile reads a header of any stated length into memory, and takes a cut between entries for the end."""

    def __init__(self, file: IO[bytes]) -> None:
        self.last_read = b""
        self.seek, self.tell = file.seek, file.tell
        self._file = file

    def read(self, size: int) -> bytes:
        if not 0 <= size <= 16 * CHUNK_BYTES:
            raise tarfile.ReadError("a header is too long")
        self.last_read = self._file.read(size)
        return self.last_read


def _read_tar(archive: str, contents: _Contents) -> None:
    with open(archive, "rb") as file:
        start = file.read(6)
    opener = next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), open)
    with opener(archive, "rb") as file:
        stream = _TarStream(file)
        with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r:") as tar:
            for place, member in enumerate(tar):
                if place == _COUNT_AHEAD_AT:
                    with opener(archive, "rb") as again:
                        _count_tar_entries(again)
                _add_tar_member(tar, member, contents)
        if stream.last_read != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("its end is missing")
        file.read(16 * CHUNK_BYTES)  # The checksum comes after the padding.


def _add_tar_member(tar: tarfile.TarFile, member: tarfile.TarInfo, contents: _Contents) -> None:
    if member.isdir():
        contents.add_folder(member.name, member.mode)
    elif member.issym():
        contents.add_link(member.name, member.linkname)
    elif member.islnk():
        contents.add_hard_link(member.name, member.linkname)
    elif member.isreg() and (reader := tar.extractfile(member)):
        contents.add_file(member.name, member.mode, reader)
    else:
        raise InputError(f"the entry {quoted(member.name)} is a device or a pipe")


def _read_zip(archive: str, contents: _Contents) -> None:
    with zipfile.ZipFile(archive) as zipped:
        _check_count(len(zipped.infolist()))
        for member in zipped.infolist():
            mode, name = member.external_attr >> 16, member.filename
            if member.create_system == 0:  # Some Windows programs write backslashes.
                name = name.replace("\\", "/")
            if name.endswith("/"):
                contents.add_folder(name, mode & 0o777 or 0o755)
                continue
            if stat.S_IFMT(mode) not in (0, stat.S_IFREG, stat.S_IFLNK):
                raise InputError(f"the entry {quoted(name)} is a device or a pipe")
            with zipped.open(member) as reader:
                if stat.S_ISLNK(mode):
                    contents.add_link(name, os.fsdecode(reader.read(_LONGEST_PATH)))
                else:
                    contents.add_file(name, mode & 0o777 or 0o644, reader)
