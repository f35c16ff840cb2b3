"""Where SINGA's files are kept between jobs: the remembered singa.conf, and /singa on HDFS."""

import contextlib
import hashlib
import os
import posixpath
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from workbench.client.staging.urls import how_to_install
from workbench.formats.locations import state_home
from workbench.formats.text.sanitize import plain
from workbench.formats.text.textfile import MAX_TEXT_BYTES
from workbench.model.cluster import Cluster
from workbench.model.errors import Refused, Unavailable

T = TypeVar("T")

HDFS_SINGA_CONF = "/singa/singa.conf"
HDFS_TIMEOUT_S = 60
_RETRIES = {"dfs.client.failover.max.attempts": "1"}
"""By default the library tries a closed port for minutes."""


def remembered_path(cluster: Cluster) -> str:
    """In the user's own state folder, since the cluster's may belong to someone else."""
    key = hashlib.sha256(os.fsencode(os.path.realpath(cluster.state_dir))).hexdigest()[:16]
    return os.path.join(state_home(), "workbench", f"singa-{key}.conf")


def remember(cluster: Cluster, data: bytes) -> None:
    path = remembered_path(cluster)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as folder:
        draft = os.path.join(folder, "singa.conf")
        with open(draft, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)


class Hdfs:
    """Nothing is contacted until the first read or write."""

    def __init__(self, namenode: str) -> None:
        try:
            import hdfs_native
        except ImportError:
            raise Refused(
                f"scheduler.conf names a namenode, and HDFS needs the `hdfs` extra. {how_to_install('hdfs')}. "
                "Without `namenode`, the files reach the hosts over SSH alone."
            ) from None
        self.url = f"hdfs://{namenode}"
        self._connect = partial(hdfs_native.Client, self.url, _RETRIES)
        self._given_up = threading.Event()

    def read(self, path: str) -> bytes | None:
        """None if there is no such file."""

        def fetch() -> bytes | None:
            try:
                reader = self._connect().read(path)
            except FileNotFoundError:
                return None
            if reader.size > MAX_TEXT_BYTES:
                raise OSError(f"it is larger than {MAX_TEXT_BYTES // 2**20} MiB")
            return bytes(reader.read()) if reader.size else b""

        return self._attempt(fetch, f"read {self.url}{path}")

    def write(self, files: Mapping[str, bytes]) -> None:
        """No file is replaced until all are uploaded, and readers never see part of one."""
        try:
            self._attempt(lambda: self._upload(files), f"write {' and '.join(self.url + path for path in files)}")
        except BaseException:
            self._given_up.set()  # The upload may still be under way.
            raise

    def _upload(self, files: Mapping[str, bytes]) -> None:
        client = self._connect()
        drafts = {path: f"{path}.{os.urandom(6).hex()}.part" for path in files}
        undo: list[str] = []
        try:
            for path, data in files.items():
                try:
                    client.get_file_info(posixpath.dirname(path))
                except FileNotFoundError:
                    undo.append(posixpath.dirname(path))
                undo.append(drafts[path])
                with client.create(drafts[path]) as writer:
                    writer.write(data)
            if self._given_up.is_set():
                raise TimeoutError
            for path, draft in drafts.items():
                client.rename(draft, path, overwrite=True)
                undo += [path] * (posixpath.dirname(path) in undo)
        except Exception:
            for path in reversed(undo):
                with contextlib.suppress(Exception):  # The first failure is the one to report.
                    client.delete(path)
            raise

    def _attempt(self, work: Callable[[], T], action: str) -> T:
        """In a thread, because the library has no time limit and does not heed Ctrl-C."""
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        try:
            return outcome.result(HDFS_TIMEOUT_S)
        except Exception as error:
            cause = plain(str(error).strip().partition("\n")[0].rstrip(".")) or "no answer in time"
            raise Unavailable(f"Cannot {action}: {cause}. Check HDFS, and `namenode` in scheduler.conf.") from None
