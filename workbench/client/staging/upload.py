"""Sending staged content to the controller, which keeps each piece of it once."""

import hashlib
from collections.abc import Callable, Iterator, Sequence

from workbench.client.connection.connection import Connection
from workbench.client.staging.snapshot import Content, changed, read_chunks
from workbench.model.errors import Unavailable
from workbench.protocol.calls import MissingContent, Piece, PutContent
from workbench.protocol.frames import CHUNK_BYTES

HASHES_PER_CALL = 10_000
PIECES_PER_CALL = 500
RESTARTS = 2


def upload(
    connection: Connection, contents: Sequence[Content], progress: Callable[[int, int], None] | None, token: str
) -> None:
    for restarts_left in range(RESTARTS, -1, -1):
        missing = _missing(connection, contents, token)
        done, total = 0, sum(content.size for content in missing)
        try:
            for pieces, blob in _batches(missing):
                connection.call(PutContent(pieces), blob)
                done += len(blob)
                if progress is not None:
                    progress(done, total)
            return
        except Unavailable:
            if not restarts_left:
                raise


def _missing(connection: Connection, contents: Sequence[Content], token: str) -> list[Content]:
    wanted: set[str] = set()
    for start in range(0, len(contents), HASHES_PER_CALL):
        hashes = [content.hash for content in contents[start : start + HASHES_PER_CALL]]
        wanted.update(connection.call(MissingContent(hashes, token)))
    return list({content.hash: content for content in contents if content.hash in wanted}.values())


def _batches(contents: Sequence[Content]) -> Iterator[tuple[list[Piece], bytes]]:
    pieces: list[Piece] = []
    blob = bytearray()
    for content in contents:
        for offset, chunk in _chunks(content):
            if len(blob) + len(chunk) > CHUNK_BYTES or len(pieces) == PIECES_PER_CALL:
                yield pieces, bytes(blob)
                pieces, blob = [], bytearray()
            pieces.append(Piece(content.hash, offset, len(chunk), content.size))
            blob += chunk
    if pieces:
        yield pieces, bytes(blob)


def _chunks(content: Content) -> Iterator[tuple[int, bytes]]:
    """The last chunk of a file comes only if the file still has its hash."""
    if content.size == 0:
        yield 0, b""
    elif isinstance(content.source, bytes):
        for offset in range(0, content.size, CHUNK_BYTES):
            yield offset, content.source[offset : offset + CHUNK_BYTES]
    else:
        digest, offset = hashlib.sha256(), 0
        for chunk in read_chunks(content.source, content.size):
            digest.update(chunk)
            if offset + len(chunk) == content.size and digest.hexdigest() != content.hash:
                raise changed(content.source)
            yield offset, chunk
            offset += len(chunk)
