"""Copy the store, the staged files, the cluster file with the files that it names, and the way into the hosts."""

import fcntl
import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from workbench.controller.backups.folder import (
    FORMAT,
    INDEX,
    Index,
    Kind,
    SavedFile,
    copy,
    digest_of,
    read_index,
    tree_files,
    write,
)
from workbench.controller.store.durable import flush
from workbench.hosts.transports.ssh_config import route
from workbench.hosts.transports.stream import LinkFailure
from workbench.model.cluster import Cluster
from workbench.model.errors import Refused
from workbench.protocol import shared_socket, views

_LOCK = "backup.lock"


def back_up(cluster: Cluster, folder: Path) -> views.Backup:
    if shared_socket.is_guest(cluster) and cluster.access is not None:
        raise Refused(f"Only {cluster.access.owner} can back the lab up, since that reads the controller's keys.")
    state_dir = Path(cluster.state_dir)
    if not (state_dir / "store.db").exists():
        raise Refused(f"There is nothing to back up: {cluster.name} has no store in {state_dir}.")
    if folder.resolve().is_relative_to(state_dir.resolve()):
        raise Refused(f"{folder} lies inside the state folder, and would be lost with it. Name another folder.")
    try:
        with _taken(folder):
            return _back_up(cluster, state_dir, folder)
    except (OSError, sqlite3.Error) as error:
        earlier = " The earlier one there is still whole." * os.path.exists(folder / INDEX)
        raise Refused(f"The backup to {folder} failed: {getattr(error, 'strerror', None) or error}.{earlier}") from None


@contextmanager
def _taken(folder: Path) -> Iterator[None]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if (names := {each.name for each in folder.iterdir()} - {"lost+found"}) and not names & {_LOCK, INDEX}:
        raise Refused(f"{folder} holds other files. Name an empty or new folder, or an earlier backup.")
    folder.chmod(0o700)
    with open(folder / _LOCK, "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(f"Another backup to {folder} is under way.") from None
        yield


def _back_up(cluster: Cluster, state_dir: Path, folder: Path) -> views.Backup:
    files, made_at = folder / "files", datetime.now(UTC)
    files.mkdir(exist_ok=True)
    (draft := files / "store.partial").unlink(missing_ok=True)
    with closing(sqlite3.connect(f"{(state_dir / 'store.db').as_uri()}?mode=rw", uri=True)) as db:
        store_id = str(db.execute("SELECT value FROM meta WHERE key = 'id'").fetchone()[0])
        if (folder / INDEX).exists() and (earlier := read_index(folder)).store_id != store_id:
            raise Refused(
                f"{folder} holds the backup of another store, that of {earlier.cluster}. Name another folder."
            )
        db.execute("VACUUM INTO ?", (str(draft),))
    flush(draft)
    draft.replace(files / (store := digest_of(draft)))
    staged = tree_files(state_dir)  # Listed after the store, so that it holds all that the store needs.
    for name in staged - tree_files(folder):
        with suppress(FileNotFoundError):  # It has just been cleared.
            copy(state_dir / name, folder / name)
    notes: list[str] = []
    saved = []
    for kind, path in dict.fromkeys(_named_files(cluster, notes)):
        try:
            data, mode = Path(path).read_bytes(), os.stat(path).st_mode & 0o777
        except OSError as error:
            notes.append(f"{path} is not in the backup: {error.strerror}.")
            continue
        saved.append(SavedFile(kind, path, hashlib.sha256(data).hexdigest(), mode))
        write(files / saved[-1].digest, data)
    for each in {files, *((folder / name).parent for name in staged)}:
        with suppress(FileNotFoundError):
            flush(each)
    index = Index(
        format=FORMAT,
        cluster=cluster.name,
        store_id=store_id,
        made_at=made_at,
        home=str(Path.home()),
        store=store,
        files=saved,
    )
    write(folder / INDEX, msgspec.json.format(msgspec.json.encode(index)))
    flush(folder)
    kept = {store, *(each.digest for each in saved)}
    for stale in [
        *(x for x in files.iterdir() if x.name not in kept),
        *(folder / x for x in tree_files(folder) - staged),
    ]:
        stale.unlink()
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    paths = [each.path for each in saved]
    return views.Backup(
        folder=str(folder), cluster=cluster.name, made_at=made_at, size_bytes=size, files=paths, notes=notes
    )


def _named_files(cluster: Cluster, notes: list[str]) -> Iterator[tuple[Kind, str]]:
    if cluster.path is not None:
        yield "cluster", cluster.path
    urls = [cluster.member_notices.mail, *(each.to for each in cluster.notices)]
    settings = [cluster.policy, cluster.health_check.script if cluster.health_check else None, *urls]
    if cluster.notify is not None and cluster.path is not None:
        words = (word for each in cluster.notify.command for word in each.split() if word.startswith("./"))
        settings += [str(path) for word in words if (path := Path(cluster.path).parent / word).is_file()]
    yield from (("setting", path) for path in settings if path and path.startswith("/"))
    for host in cluster.hosts:
        if host.transport not in ("ssh", "openssh"):
            continue
        try:
            hops = route(host)
        except LinkFailure as failure:
            notes.append(f"The key for {host.name} is not in the backup: {failure}.")
            continue
        found: list[tuple[Kind, str]] = [("ssh_config", host.ssh.config or str(Path.home() / ".ssh/config"))]
        for hop in hops:
            keys = [path for path in hop.identity_files if os.path.isfile(path)]
            if not keys and not any("ssh-agent" in each for each in notes):
                notes.append(f"The key for {host.name} is only in an ssh-agent, so it is not in the backup.")
            found += [("key", key + suffix) for key in keys for suffix in ("", ".pub", "-cert.pub")]
            found += [("key", path) for path in hop.certificate_files]
            found += [("known_hosts", path) for path in hop.user_known_hosts]
        yield from ((kind, path) for kind, path in found if os.path.isfile(path))
