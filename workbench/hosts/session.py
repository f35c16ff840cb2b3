"""One connection to one runner: orders, calls and reports, until it breaks."""

import asyncio
import itertools
import queue
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from workbench.hosts.transports.stream import Stream, in_daemon_thread, last_line
from workbench.hosts.window import Window
from workbench.model.errors import Refused, Unavailable
from workbench.runner import frames
from workbench.runner.frames import Message

SILENCE_S = 20.0
CALL_S = 30.0
_SILENCE_CHECKS = 4


class Session:
    def __init__(self, host: str, stream: Stream, heard: Callable[[Message], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self.broken: asyncio.Future[str] = self._loop.create_future()
        """Gets the reason."""
        self._closed = asyncio.Event()
        self._host = host
        self._stream = stream
        self._descriptor = stream.fileno()
        self._heard = heard
        self._decoder = frames.Decoder()
        self._batch: list[bytes] = []
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._call_ids = itertools.count()
        self._calls: dict[int, asyncio.Future[tuple[Any, bytes]]] = {}
        self._called_at = self._loop.time()
        self._round_trip_s = CALL_S
        self.outward, self.inward = Window(lambda: self._round_trip_s), Window(lambda: self._round_trip_s)
        """For content on its way to the host, and for files on their way back."""
        self.streams: dict[int, Callable[[Message, bytes], None]] = {}
        """Who hears the parts of each."""
        self._silent_checks = 0
        self._watchdog = self._loop.call_later(SILENCE_S / _SILENCE_CHECKS, self._check_silence)
        self._loop.add_reader(self._descriptor, self._read)
        in_daemon_thread(self._write_until_closed, f"write to {host}")

    def send(self, message: Message, blob: bytes = b"") -> None:
        if self.broken.done():
            return
        if not self._batch:
            self._loop.call_soon(self._flush)
        self._batch.append(frames.encode(message, blob))

    async def call(self, message: Message, blob: bytes = b"", deadline_s: float = CALL_S) -> tuple[Any, bytes]:
        """Return the reply's value and bytes. Raise Refused if the host says that it cannot do it."""
        if self.broken.done():
            raise Unavailable(f"{self._host} is unreachable: {self.broken.result()}")
        call_id, began = next(self._call_ids), self._loop.time()
        reply: asyncio.Future[tuple[Any, bytes]] = self._loop.create_future()
        self._calls[call_id] = reply
        try:
            self.send({**message, "id": call_id}, blob)
            async with asyncio.timeout(deadline_s):
                answer = await reply
            self._round_trip_s = min(self._round_trip_s, self._loop.time() - began)
            return answer
        except TimeoutError:
            raise Unavailable(f"{self._host} did not answer within {deadline_s:.0f} s: its disk may be stuck") from None
        finally:
            del self._calls[call_id]
            self._called_at = self._loop.time()

    def was_used(self, within_s: float) -> bool:
        return bool(self._calls or self.streams) or self._loop.time() - self._called_at < within_s

    async def close(self) -> None:
        """Hang up, after the orders already given have had a moment to arrive."""
        if not self.broken.done():
            with suppress(Unavailable):
                await self.call({"op": "reports", "keys": []}, deadline_s=1)
        self.abort("the link was closed")
        with suppress(TimeoutError):
            await asyncio.wait_for(self._closed.wait(), 2)

    def abort(self, reason: str) -> None:
        if self.broken.done():
            return
        self.broken.set_result(reason)
        self._watchdog.cancel()
        self._loop.remove_reader(self._descriptor)
        self._stream.interrupt()
        self._outbox.put(None)
        for heard in list(self.streams.values()):
            heard({"close": True}, b"")
        for reply in self._calls.values():
            if not reply.done():
                reply.set_exception(Unavailable(f"{self._host} is unreachable: {reason}"))

    def receive(self, data: bytes) -> None:
        try:
            received = self._decoder.feed(data)
        except ValueError as error:
            self.abort(f"the link carried {error}: check for a shell rc file that prints in the background")
            return
        for message, blob in received:
            if message["op"] == "reply":
                self._settle(message, blob)
                continue
            try:
                if message["op"] != "stream":
                    self._heard(message)
                elif heard := self.streams.get(message["stream"]):
                    heard(message, blob)
            except Exception as error:  # One bad report must not swallow the ends that came with it.
                self._loop.call_exception_handler({"message": f"a report from {self._host} failed", "exception": error})

    def _settle(self, message: Message, blob: bytes) -> None:
        reply = self._calls.get(message["id"])
        if reply is None or reply.done():
            return
        if "error" in message:
            reply.set_exception(Refused(f"{self._host}: {last_line(message['error'])}"))
        else:
            reply.set_result((message["value"], blob))

    def _read(self) -> None:
        data = self._stream.read()
        if data:
            self._silent_checks = 0
            self.receive(data)
        elif data is not None:
            said = last_line(self._stream.complaints())
            self.abort(f"the link broke{f' ({said})' if said else ''}; reconnecting")

    def _check_silence(self) -> None:
        # Counting checks, not seconds, keeps a pause of our own (a laptop's sleep, a long pass) off the host's account.
        self._silent_checks += 1
        if self._silent_checks > _SILENCE_CHECKS:
            self.abort(f"silent for {SILENCE_S:.0f} s: check that the host and its network are up; reconnecting")
        else:
            self._watchdog = self._loop.call_later(SILENCE_S / _SILENCE_CHECKS, self._check_silence)

    def _flush(self) -> None:
        self._outbox.put(b"".join(self._batch))
        self._batch.clear()

    def _write_until_closed(self) -> None:
        while (data := self._outbox.get()) is not None:
            try:
                self._stream.write(data)
            except OSError:
                self._on_loop(lambda: self.abort("the link broke; reconnecting"))
        self._stream.close()
        self._on_loop(self._closed.set)

    def _on_loop(self, action: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(action)
