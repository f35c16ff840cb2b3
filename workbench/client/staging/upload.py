"""Sending staged content to the controller, which keeps each piece of it once."""

from collections.abc import Callable, Iterator, Sequence

from workbench.client.connection.connection import Connection
from workbench.client.staging.packing import Content, check_unchanged, read
from workbench.model.errors import InputError, Unavailable
from workbench.protocol.calls import MissingContent, Piece, PutContent
from workbench.protocol.frames import CHUNK_BYTES

HASHES_PER_CALL = 10_000
PIECES_PER_CALL = 500
RESTARTS = 2
"""In a row, with nothing gained."""


def upload(
    connection: Connection, contents: Sequence[Content], progress: Callable[[int, int], None] | None, token: str
) -> None:
    """After a broken connection it goes on with what the controller still lacks."""
    missing = _missing(connection, contents, token)
    total, restarts_left = sum(content.size for content in missing), RESTARTS
    while missing:
        try:
            _send(connection, missing, progress, total)
            return
        except Unavailable:
            if not restarts_left:
                raise
        before, missing = len(missing), _missing(connection, contents, token)
        restarts_left = RESTARTS if len(missing) < before else restarts_left - 1


def _missing(connection: Connection, contents: Sequence[Content], token: str) -> list[Content]:
    wanted: set[str] = set()
    for start in range(0, len(contents), HASHES_PER_CALL):
        hashes = [content.hash for content in contents[start : start + HASHES_PER_CALL]]
        wanted.update(connection.call(MissingContent(hashes, token)))
    return list({content.hash: content for content in contents if content.hash in wanted}.values())


def _send(
    connection: Connection, contents: list[Content], progress: Callable[[int, int], None] | None, total: int
) -> None:
    done = total - sum(content.size for content in contents)
    for pieces, blob, more in _batches(contents):
        try:
            connection.call(PutContent(pieces, more), blob)
        except InputError:  # The controller has checked the hashes, but knows no names.
            sent = {piece.hash for piece in pieces}
            for content in contents:
                if content.hash in sent:
                    check_unchanged(content)
            raise
        done += len(blob)
        if progress is not None:
            progress(done, total)


def _batches(contents: Sequence[Content]) -> Iterator[tuple[list[Piece], bytes, bool]]:
    """Each comes with whether more follow."""
    pieces: list[Piece] = []
    parts: list[bytes] = []
    room = CHUNK_BYTES
    for content in contents:
        offset = 0
        for data in read(content):
            for part in (data[start : start + CHUNK_BYTES] for start in range(0, len(data) or 1, CHUNK_BYTES)):
                if len(part) > room or len(pieces) == PIECES_PER_CALL:
                    yield pieces, b"".join(parts), True
                    pieces, parts, room = [], [], CHUNK_BYTES
                pieces.append(Piece(content.hash, offset, len(part), content.size))
                parts.append(part)
                offset, room = offset + len(part), room - len(part)
    yield pieces, b"".join(parts), False
