"""Carries content to a host, once for each hash, in steps that leave room for everything else on the link."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from workbench.hosts.session import Session
from workbench.hosts.window import Step
from workbench.runner.files import manifests
from workbench.runner.frames import reuse_memory

_PIECE_BYTES = 100
"""What naming a piece or a hash takes in a message."""
_RECOVERED_AT_ONCE = 100
_PUT_S = 600.0  # A dead link is noticed by its silence. This only has to catch a stuck disk.

EVERYTHING = "*"
"""What a host lacks whose tasks cannot ask for tools, recipes and images."""

Piece = tuple[str, int, int, bool]
"""A hash, an offset, a length and whether it is the content's last."""


class Uploader:
    def __init__(self, session: Session, content_path: Callable[[str], Path]) -> None:
        self._session = session
        self._window = session.outward
        self._content_path = content_path
        self._claims: dict[str, asyncio.Event] = {}
        """Content that some upload is seeing to. The event is set when it arrives or that upload gives up."""
        self._dataset_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def upload(self, manifest: str, progress: Callable[[int, int], None], lacking: str | None = None) -> None:
        """Return once the host has the manifest and all that it names.

        A dataset of which the host has a tree needs no content, unless a task has found it `lacking`.
        """
        began = time.monotonic()
        wanted, datasets = await asyncio.to_thread(self._sizes, manifest)
        if lacking is not None:
            for each in manifests.carried(await asyncio.to_thread(manifests.load, self._content_path, manifest)):
                if lacking in (each, EVERYTHING):
                    wanted |= (await asyncio.to_thread(self._sizes, each))[0]
        async with AsyncExitStack() as turns:
            for dataset in sorted(set(datasets)):
                turn = self._dataset_turns.setdefault(dataset, asyncio.Lock())
                await turn.acquire()
                try:
                    is_needed = dataset == lacking or not await self._has_dataset(dataset)
                except BaseException:
                    turn.release()
                    raise
                if is_needed:
                    turns.callback(turn.release)
                    wanted |= (await asyncio.to_thread(self._sizes, dataset))[0]
                else:
                    turn.release()
            await self._upload(wanted, progress, began)

    async def _has_dataset(self, manifest: str) -> bool:
        return bool((await self._session.call({"op": "has_dataset", "manifest": manifest}, deadline_s=_PUT_S))[0])

    async def _upload(self, wanted: dict[str, int], progress: Callable[[int, int], None], began: float) -> None:
        while wanted:
            theirs = {digest: self._claims[digest] for digest in wanted if digest in self._claims}
            mine = {digest: asyncio.Event() for digest in wanted if digest not in theirs}
            self._claims.update(mine)
            try:
                await self._send_missing({digest: wanted[digest] for digest in mine}, progress, began)
            finally:
                self._release([digest for digest, claim in mine.items() if not claim.is_set()])
            for claim in theirs.values():
                await claim.wait()
            wanted = {digest: wanted[digest] for digest in theirs}

    def _release(self, digests: list[str]) -> None:
        for digest in digests:
            self._claims.pop(digest).set()

    def _sizes(self, manifest: str) -> tuple[dict[str, int], list[str]]:
        """Of the manifest and what it names itself, and its datasets."""
        entries = manifests.load(self._content_path, manifest)
        digests = [manifest, *manifests.hashes(entries)]
        return {digest: self._content_path(digest).stat().st_size for digest in digests}, manifests.datasets(entries)

    async def _send_missing(self, sizes: dict[str, int], progress: Callable[[int, int], None], began: float) -> None:
        missing = await self._missing(sizes)
        self._release(list(sizes.keys() - missing))
        if missing:
            call = {"op": "make_room", "size": sum(map(sizes.__getitem__, missing)), "ago_s": time.monotonic() - began}
            if (await self._session.call(call, deadline_s=_PUT_S))[0]:
                missing = await self._not_recovered(missing)
        if missing:
            missing.sort(key=sizes.__getitem__)  # Small first: another launch may be waiting for one of them.
            await self._send({digest: sizes[digest] for digest in missing}, progress)

    async def _not_recovered(self, digests: list[str]) -> list[str]:
        """The host may find them in the tree of another dataset."""
        recovered: set[str] = set()
        for start in range(0, len(digests), _RECOVERED_AT_ONCE):
            asked = digests[start : start + _RECOVERED_AT_ONCE]
            found, _ = await self._session.call({"op": "recover", "digests": asked}, deadline_s=_PUT_S)
            recovered.update(set(asked).intersection(found))
        self._release(list(recovered))
        return [digest for digest in digests if digest not in recovered]

    async def _missing(self, sizes: dict[str, int]) -> list[str]:
        missing: list[str] = []

        async def ask(asked: dict[str, int]) -> None:
            missing.extend((await self._session.call({"op": "missing", "sizes": asked}, deadline_s=_PUT_S))[0])

        async def questions() -> AsyncIterator[Step]:
            rest = list(sizes.items())
            while asked := dict(rest[-(self._window.step_bytes // _PIECE_BYTES) :]):
                del rest[-len(asked) :]
                yield len(asked) * _PIECE_BYTES, partial(ask, asked)

        await self._window.run(questions())
        return missing

    async def _send(self, sizes: dict[str, int], progress: Callable[[int, int], None]) -> None:
        sent, total, reader = 0, sum(sizes.values()), _Reader(self._content_path, sizes)

        async def put(pieces: list[Piece], blob: bytes) -> None:
            nonlocal sent
            await self._session.call({"op": "put", "pieces": pieces}, blob, _PUT_S)
            self._release([digest for digest, _, _, last in pieces if last])
            sent += len(blob)
            progress(sent, total)

        async def puts() -> AsyncIterator[Step]:
            while reader.rest:
                pieces, blob = await asyncio.to_thread(reader.read, self._window.step_bytes)
                yield len(blob) + len(pieces) * _PIECE_BYTES, partial(put, pieces, blob)

        reuse_memory(8)
        progress(0, total)
        await self._window.run(puts())


class _Reader:
    """Small pieces of content share a step, and a large one spans many."""

    def __init__(self, content_path: Callable[[str], Path], sizes: dict[str, int]) -> None:
        self.rest = list(sizes.items())[::-1]
        self._content_path = content_path
        self._offset = 0

    def read(self, room: int) -> tuple[list[Piece], bytes]:
        pieces: list[Piece] = []
        parts = []
        while self.rest and room > 0:
            digest, size = self.rest[-1]
            wanted = min(room, size - self._offset)
            with self._content_path(digest).open("rb", buffering=0) as file:
                file.seek(self._offset)
                parts.append(data := file.read(wanted))
            last = self._offset + wanted == size
            pieces.append((digest, self._offset, len(data), last))
            self._offset, room = 0 if last else self._offset + wanted, room - wanted - _PIECE_BYTES
            if last:
                self.rest.pop()
        return pieces, b"".join(parts)
