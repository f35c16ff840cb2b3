"""The controller's end of a stream on a link."""

import itertools
from collections.abc import Callable

from workbench.hosts.session import Session
from workbench.runner.frames import Message, reuse_memory

_numbers = itertools.count()


class HostStream:
    """Its parts are those of `protocol.streams.Part`. The runner sends none until it has had one."""

    def __init__(self, session: Session) -> None:
        reuse_memory()
        self._session = session
        self._number = next(_numbers)

    async def open(self, key: str, to: Message) -> Message:
        """The answer has an `obstacle` if there is no stream. Close it in any case."""
        answer: Message = (await self._session.call({"op": "open_stream", "stream": self._number, "key": key, **to}))[0]
        return answer

    def listen(self, heard: Callable[[Message, bytes], None]) -> None:
        """A link that breaks is heard as a part that says `close`."""
        self._session.streams[self._number] = heard
        if self._session.broken.done():
            heard({"close": True}, b"")

    def send(self, part: Message, data: bytes = b"") -> None:
        self._session.send({"op": "stream", "stream": self._number, **part}, data)

    @property
    def makes_way(self) -> bool:
        return self._session.outward.makes_way

    def make_way(self) -> None:
        for window in (self._session.outward, self._session.inward):
            window.make_way()

    def close(self) -> None:
        self._session.streams.pop(self._number, None)
        self.send({"close": True})
