"""Sends a session's orders, holding back those for an attempt whose content is still on its way."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from workbench.hosts.session import Session
from workbench.hosts.staging import Uploader
from workbench.model.errors import Refused, Unavailable, WorkbenchError
from workbench.runner.frames import Message
from workbench.runner.messages import Launch
from workbench.runner.records import explain

_PROGRESS_S = 0.1
_TRUST_S = 60.0
_UPLOAD_ERRORS = (WorkbenchError, OSError, ValueError, LookupError, TypeError, AttributeError)


class Orders:
    def __init__(
        self, session: Session, content_path: Callable[[str], Path], progress: Callable[[str, int, int], None]
    ) -> None:
        self.staging: dict[str, str] = {}
        """The manifest that each held attempt waits for."""
        self._session = session
        self._uploader = Uploader(session, content_path)
        self._progress = progress
        self._held: dict[str, dict[str, list[Message]]] = {}
        """By manifest, then by key: the launch, and the orders that came after it."""
        self._uploads: dict[str, asyncio.Task[None]] = {}
        self._prefetches: dict[str, asyncio.Task[None]] = {}
        self._resends: dict[str, asyncio.Task[None]] = {}
        self._arrived_at: dict[str, float] = {}
        """An array's tasks need not each ask again. The answer expires because users clear out their disks."""

    def launch(self, launch: Launch) -> None:
        key, manifest = launch["key"], launch.get("manifest")
        order = {"op": "launch", "launch": launch}
        if key in self.staging:
            return
        if not manifest or time.monotonic() < self._arrived_at.get(manifest, -_TRUST_S) + _TRUST_S:
            self._session.send(order)
            return
        self.staging[key] = manifest
        self._held.setdefault(manifest, {})[key] = [order]
        if manifest not in self._uploads:
            self._uploads[manifest] = asyncio.create_task(self._stage(manifest))

    def prefetch(self, manifest: str) -> None:
        if manifest not in self._prefetches:
            self._prefetches[manifest] = asyncio.create_task(self._prefetch(manifest))

    def resend(self, key: str, manifest: str, lacking: str) -> None:
        """For an attempt that waits on its host, because content was evicted or a dataset was spoilt."""
        if key not in self._resends:
            self._resends[key] = asyncio.create_task(self._resend(key, manifest, lacking))

    async def upload(self, manifest: str, progress: Callable[[int, int], None], lacking: str | None = None) -> None:
        """Return once the host has the content. Raises Refused with the reason that a task would be given."""
        try:
            await self._upload(manifest, progress, lacking)
        except _UPLOAD_ERRORS as error:
            kind = Unavailable if self._session.broken.done() else Refused
            raise kind(f"cannot stage the task's files: {explain(error)}") from None

    def give(self, order: Message) -> None:
        key = order["key"]
        manifest = self.staging.get(key)
        if order["op"] in ("stop", "checkpoint") and key in self._resends:
            self._resends.pop(key).cancel()
        if manifest and order["op"] not in ("stop", "checkpoint"):
            self._held[manifest][key].append(order)
            return
        if manifest:
            del self.staging[key], self._held[manifest][key]
            if not self._held[manifest]:
                del self._held[manifest]
                self._uploads.pop(manifest).cancel()
        self._session.send(order)

    def forget_arrivals(self) -> None:
        self._arrived_at.clear()

    def abandon(self) -> None:
        for upload in (*self._uploads.values(), *self._prefetches.values(), *self._resends.values()):
            upload.cancel()

    async def _prefetch(self, manifest: str) -> None:
        with suppress(*_UPLOAD_ERRORS):  # The launch tries again, and has a task to report the failure on.
            await self._uploader.upload(manifest, lambda sent, total: None)
        del self._prefetches[manifest]

    async def _resend(self, key: str, manifest: str, lacking: str) -> None:
        failure = None
        try:
            await self.upload(manifest, lambda sent, total: self._progress(key, sent, total), lacking)
        except WorkbenchError as error:
            failure = str(error)
        self._resends.pop(key, None)
        self._session.send({"op": "resent", "key": key, "failure": failure})

    async def _upload(self, manifest: str, progress: Callable[[int, int], None], lacking: str | None) -> None:
        told_at = 0.0

        def now_and_then(sent: int, total: int) -> None:
            nonlocal told_at
            if sent == total or time.monotonic() - told_at >= _PROGRESS_S:
                told_at = time.monotonic()
                progress(sent, total)

        await self._uploader.upload(manifest, now_and_then, lacking)
        now = time.monotonic()
        self._arrived_at = {digest: at for digest, at in self._arrived_at.items() if now < at + _TRUST_S}
        self._arrived_at[manifest] = now

    async def _stage(self, manifest: str) -> None:
        def progress(sent: int, total: int) -> None:
            for key in list(self._held.get(manifest, ())):
                self._progress(key, sent, total)

        failure = None
        try:
            await self.upload(manifest, progress)
        except WorkbenchError as error:
            failure = str(error)
        if self._uploads.get(manifest) is not asyncio.current_task():
            return  # It was cancelled, and failed in the same moment.
        del self._uploads[manifest]
        for key, orders in self._held.pop(manifest).items():
            del self.staging[key]
            for order in [{"op": "fail", "key": key, "detail": failure}] if failure else orders:
                self._session.send(order)
