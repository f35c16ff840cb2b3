"""Carries content to a host, once for each hash, in chunks that leave room for everything else on the link."""

import asyncio
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from workbench.hosts.session import Session

_CHUNK_BYTES = 256 << 10
_CHUNK_FILES = 128
_WINDOW_CHUNKS = 6
_HASHES_A_QUESTION = 5000
_PUT_S = 600.0  # A dead link is noticed by its silence. This only has to catch a stuck disk.

Piece = tuple[str, int, int, bool]
"""A hash, an offset, a length and whether it is the file's last."""


class Uploader:
    def __init__(self, session: Session, content_path: Callable[[str], Path]) -> None:
        self._session = session
        self._content_path = content_path
        self._window = asyncio.Semaphore(_WINDOW_CHUNKS)
        self._claims: dict[str, asyncio.Event] = {}
        """Content that some upload is seeing to. The event is set when it arrives or that upload gives up."""

    async def upload(self, manifest: str, progress: Callable[[int, int], None]) -> None:
        """Return once the host has the manifest and all that it names."""
        wanted = await asyncio.to_thread(self._sizes, manifest)
        while wanted:
            theirs = {digest: self._claims[digest] for digest in wanted if digest in self._claims}
            mine = {digest: asyncio.Event() for digest in wanted if digest not in theirs}
            self._claims.update(mine)
            try:
                await self._send_missing({digest: wanted[digest] for digest in mine}, progress)
            finally:
                self._release([digest for digest, claim in mine.items() if not claim.is_set()])
            for claim in theirs.values():
                await claim.wait()
            wanted = {digest: wanted[digest] for digest in theirs}

    def _release(self, digests: list[str]) -> None:
        for digest in digests:
            self._claims.pop(digest).set()

    def _sizes(self, manifest: str) -> dict[str, int]:
        text = self._content_path(manifest).read_bytes()
        sizes = {manifest: len(text)}
        for entry in json.loads(text):
            if entry.get("kind", "file") == "file":
                digest = entry["hash"]
                sizes[digest] = entry["size"] if "size" in entry else self._content_path(digest).stat().st_size
        return sizes

    async def _send_missing(self, sizes: dict[str, int], progress: Callable[[int, int], None]) -> None:
        digests = sorted(sizes, key=sizes.__getitem__)  # Small first: another launch may be waiting for one of them.
        missing: list[str] = []
        for start in range(0, len(digests), _HASHES_A_QUESTION):
            asked = {digest: sizes[digest] for digest in digests[start : start + _HASHES_A_QUESTION]}
            missing += (await self._session.call({"op": "missing", "sizes": asked}, deadline_s=_PUT_S))[0]
        self._release(list(sizes.keys() - missing))
        if missing:
            try:
                await self._send(missing, sum(sizes[digest] for digest in missing), progress)
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None

    async def _send(self, digests: list[str], total: int, progress: Callable[[int, int], None]) -> None:
        sent = 0

        async def put(pieces: list[Piece], blob: bytes) -> None:
            nonlocal sent
            await self._session.call({"op": "put", "pieces": pieces}, blob, _PUT_S)
            self._release([digest for digest, _, _, last in pieces if last])
            sent += len(blob)
            progress(sent, total)

        progress(0, total)
        chunks = self._chunks(digests)
        async with asyncio.TaskGroup() as puts:
            while chunk := await asyncio.to_thread(next, chunks, None):
                await self._window.acquire()
                puts.create_task(put(*chunk)).add_done_callback(lambda _: self._window.release())

    def _chunks(self, digests: list[str]) -> Iterator[tuple[list[Piece], bytes]]:
        """Small files share a chunk, and a large one spans many."""
        pieces: list[Piece] = []
        blob = bytearray()
        for digest in digests:
            with self._content_path(digest).open("rb") as file:
                last = False
                while not last:
                    offset, room = file.tell(), _CHUNK_BYTES - len(blob)
                    data = file.read(room)
                    last = len(data) < room
                    pieces.append((digest, offset, len(data), last))
                    blob += data
                    if len(blob) == _CHUNK_BYTES or len(pieces) == _CHUNK_FILES:
                        yield pieces, bytes(blob)
                        pieces, blob = [], bytearray()
        if pieces:
            yield pieces, bytes(blob)
