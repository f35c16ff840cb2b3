"""Fetching a URL into a file of this machine, with the rights of the user who asks."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO
from urllib.parse import quote, unquote, urlsplit

from workbench.formats.job.stage import public_url
from workbench.formats.text.sanitize import plain
from workbench.model.backoff import pauses
from workbench.model.errors import Refused
from workbench.protocol.frames import CHUNK_BYTES

SILENCE_S = 60.0
RETRIES = 3
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_REDRAW_S = 0.1
_VERSION_S = 15.0
_AS_SERVED = {"Accept-Encoding": "identity"}
_LIBRARIES = {"s3": "s3fs", "hdfs": "hdfs-native"}


def how_to_install(scheme: str) -> str:
    """It names the library, since `workbench[s3]` would fetch whatever a package index has under our name."""
    library = _LIBRARIES.get(scheme, "aiohttp")
    return f"Run `pipx inject workbench {library}`, or `pip install {library}` in Workbench's environment"


def fetch(url: str, path: str, progress: Callable[[int, int], None] | None = None) -> None:
    """Write all of an http, https, s3 or hdfs `url` to `path`, or raise `Refused` with the cause and no credentials.

    It may take any time, but gives up once no byte has come for `SILENCE_S`.
    """
    transfer = _Transfer(url, path)
    # A thread of its own, because not every store's library can be given a deadline or be interrupted.
    thread = threading.Thread(target=transfer.run, daemon=True)
    thread.start()
    try:
        while thread.is_alive():
            thread.join(_REDRAW_S)
            if progress is not None and transfer.done:
                progress(transfer.done, max(transfer.done, transfer.total or 0))
            if thread.is_alive() and time.monotonic() - transfer.heard_at > SILENCE_S:
                raise _refusal(url, f"nothing arrived for {SILENCE_S:g} seconds")
    finally:
        transfer.abandoned = True
    if transfer.failure is not None:
        raise _refusal(url, transfer.failure)


def version_of(url: str) -> str | None:
    """What the store calls the file as it is now. None if it does not say, or not soon: `fetch` tells of any fault."""
    transfer, versions = _Transfer(url, os.devnull), []

    def ask() -> None:
        with suppress(Exception):  # Each store's library has errors of its own.
            found = transfer.describe()
            tag = str(found.get("ETag") or found.get("modification_time") or "")
            versions.append(f"{tag} {found.get('size')}" if tag and not tag.startswith("W/") else None)

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(_VERSION_S)
    return versions[0] if versions else None


def _refusal(url: str, cause: str) -> Refused:
    return Refused(f"Cannot fetch {plain(public_url(url))}: {plain(cause).rstrip('.')}.")


class _Transfer:
    def __init__(self, url: str, path: str) -> None:
        self.done = 0
        self.total: int | None = None
        self.heard_at = time.monotonic()
        self.failure: str | None = None
        self.abandoned = False
        self._url = url
        self._parts = urlsplit(url)
        self._path = path

    def run(self) -> None:
        try:
            with open(self._path, "wb") as file:
                if self._parts.scheme in ("http", "https"):
                    self._from_web(file)
                else:
                    self._from_store(file)
            if self.total is not None and self.done != self.total:
                self.failure = self._cut_short()
        except ImportError as error:
            self.failure = f"{error.name or 'a library'} is not installed. {how_to_install(self._parts.scheme)}"
        except Exception as error:  # Each store's library has errors of its own.
            self.failure = self._explain(error)

    def _advance(self, size: int) -> None:
        if self.abandoned:
            raise InterruptedError
        self.done += size
        self.heard_at = time.monotonic()

    def describe(self) -> Any:
        if self._parts.scheme in ("http", "https"):
            web, url = self._open_web()
            return web.info(url, headers=_AS_SERVED)
        store, path = self._open_store()
        return store.info(path)

    def _open_web(self) -> tuple[Any, str]:
        import aiohttp
        from fsspec.implementations.http import HTTPFileSystem

        timeout = aiohttp.ClientTimeout(total=None, sock_connect=SILENCE_S + 1, sock_read=SILENCE_S + 1)
        # The bytes are kept as served: some servers call a .tar.gz "gzip-encoded", and it must stay an archive.
        session = {"timeout": timeout, "trust_env": True, "auto_decompress": False, "requote_redirect_url": False}
        web = HTTPFileSystem(client_kwargs=session, encoded=True, skip_instance_cache=True)
        # A signed URL must reach the server as it was written, so only what cannot be sent is encoded.
        return web, quote(self._url, safe="%/:?#[]@!$&'()*+,;=")

    def _from_web(self, file: BinaryIO) -> None:
        import aiohttp
        from fsspec.callbacks import Callback

        counter = Callback()
        counter.set_size = lambda size: setattr(self, "total", size)
        counter.relative_update = self._advance
        web, url = self._open_web()
        for pause_s in (*islice(pauses(1, 4), RETRIES), None):
            try:
                web.get_file(url, file, chunk_size=CHUNK_BYTES, callback=counter, headers=_AS_SERVED)
                return
            except aiohttp.ClientResponseError as error:
                if pause_s is None or error.status not in _PASSING_STATUSES:
                    raise
                time.sleep(pause_s)
                self._advance(0)

    def _from_store(self, file: BinaryIO) -> None:
        store, path = self._open_store()
        found = store.info(path)
        if found["type"] == "directory":
            raise OSError("it is a folder. Name its files, or an archive of it")
        self.total = found["size"]
        with store.open(path, "rb") as remote:
            while self.done < found["size"] and (chunk := remote.read(min(CHUNK_BYTES, found["size"] - self.done))):
                self._advance(file.write(chunk))

    def _open_store(self) -> tuple[Any, str]:
        parts = self._parts
        if parts.scheme == "hdfs":
            from hdfs_native.fsspec import HdfsFileSystem

            return HdfsFileSystem(parts.hostname, parts.port, skip_instance_cache=True), unquote(parts.path)
        from s3fs import S3FileSystem

        keys = {"key": unquote(parts.username or ""), "secret": unquote(parts.password)} if parts.password else {}
        return S3FileSystem(**keys, skip_instance_cache=True), f"{parts.hostname}{unquote(parts.path)}"

    def _cut_short(self) -> str:
        return f"it was cut short after {self.done:,}{f' of {self.total:,}' if self.total else ''} bytes"

    def _explain(self, error: Exception) -> str:
        if isinstance(error, FileNotFoundError):
            return "there is no such file"
        if type(error).__name__ == "ClientPayloadError":
            return self._cut_short()
        if type(error).__name__ == "TooManyRedirects":
            return "it redirects without end"
        if status := getattr(error, "status", None):
            return f"the server answered {status} {getattr(error, 'message', '')}".strip()
        if isinstance(error, OSError) and error.errno and error.strerror:
            return self._without_secrets(error.strerror)
        return self._without_secrets(str(error) or type(error).__name__)

    def _without_secrets(self, text: str) -> str:
        parts = self._parts
        text = " ".join(public_url(word) if "://" in word else word for word in text.split())
        for secret in filter(None, (parts.query, parts.password)):
            text = text.replace(secret, "***").replace(unquote(secret), "***")
        return text[:500]
