"""Put a backup in place. It is checked whole before anything changes, and no file of the user's is written over."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from workbench.controller.backups.folder import Index, SavedFile, copy, digest_of, read_index, tree_files, write
from workbench.controller.lock import AlreadyRunning, Lock
from workbench.controller.store.database import Store
from workbench.controller.store.durable import flush
from workbench.formats.cluster.file import find_cluster, read_cluster
from workbench.formats.locations import cluster_path
from workbench.formats.text.yaml import load_yaml
from workbench.model import task_ids
from workbench.model.cluster import Cluster
from workbench.model.errors import InputError, Refused
from workbench.protocol import shared_socket, views

SKIPPED_IDS = 100_000
"""So that no id that was given after the backup, and no `slurm-ID.out`, is used again."""


class Restored(NamedTuple):
    report: views.Restoration
    cluster: Cluster


def restore(folder: Path, given: str | None, *, force: bool, stop_forgotten: bool) -> Restored:
    index = read_index(folder)
    try:
        _verify(folder, index)
        places = _Places(index, given)
        cluster = _cluster(folder, places, given)
        if shared_socket.is_guest(cluster) and cluster.access is not None:
            raise Refused(f"The lab belongs to {cluster.access.owner}, so restore it as that user.")
        state_dir = Path(cluster.state_dir)
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            lock = Lock(cluster.state_dir, take_over=False)
        except AlreadyRunning as error:
            raise Refused(f"{error} Stop it with `workbench down` first.") from None
        try:
            if any(state_dir.glob("store.db*")) and not force:
                raise Refused(f"{state_dir} has a store. To set it aside and use the backup's, add --force.")
            report = views.Restoration(cluster=cluster.name, cluster_file=cluster.path, made_at=index.made_at)
            for file in index.files:
                _put_back(file, (folder / "files" / file.digest).read_bytes(), places.of(file), report)
            _put_store(folder, index, state_dir, stop_forgotten, report)
        finally:
            lock.release()
    except (OSError, sqlite3.Error) as error:
        raise Refused(f"The restore from {folder} failed: {error}. Mend that, and run it again.") from None
    return Restored(report, cluster)


def _verify(folder: Path, index: Index) -> None:
    named = [folder / "files" / digest for digest in (index.store, *(each.digest for each in index.files))]
    staged = [folder / name for name in tree_files(folder) if name.parent.name == "content" and not name.suffix]
    for path in (*named, *staged):
        if not path.is_file() or digest_of(path) != path.name:
            raise InputError(f"The backup is damaged: {path} is missing or has changed. Nothing was restored.")


class _Places:
    """What lay beside the cluster file follows it, and what lay in the home folder goes to this one."""

    def __init__(self, index: Index, given: str | None) -> None:
        self._home = Path(index.home)
        self.saved = next((each for each in index.files if each.kind == "cluster"), None)
        self.cluster_file = None
        if self.saved is not None:
            is_named = given is not None or os.environ.get("WORKBENCH_CLUSTER")
            self.cluster_file = Path(cluster_path(given)) if is_named else self._at_home(Path(self.saved.path))

    def of(self, file: SavedFile) -> Path:
        path = Path(file.path)
        if self.saved is None or self.cluster_file is None or path.is_relative_to(self._home / ".ssh"):
            return self._at_home(path)
        if file == self.saved:
            return self.cluster_file
        if path.is_relative_to(beside := Path(self.saved.path).parent):
            return self.cluster_file.parent / path.relative_to(beside)
        return self._at_home(path)

    def _at_home(self, path: Path) -> Path:
        return Path.home() / path.relative_to(self._home) if path.is_relative_to(self._home) else path


def _cluster(folder: Path, places: _Places, given: str | None) -> Cluster:
    if places.saved is None or places.cluster_file is None:
        return find_cluster(given)
    if places.cluster_file.exists():
        return find_cluster(str(places.cluster_file))
    return read_cluster(load_yaml(str(folder / "files" / places.saved.digest)), str(places.cluster_file))


def _put_back(file: SavedFile, data: bytes, path: Path, report: views.Restoration) -> None:
    present = path.read_bytes() if path.exists() else None
    if present is None:
        path.parent.mkdir(mode=0o700 if path.parent.name == ".ssh" else 0o777, parents=True, exist_ok=True)
        write(path, data, file.mode)
        report.files.append(str(path))
    elif file.kind == "known_hosts":
        known = set(present.splitlines())
        if missing := [line for line in data.splitlines() if line not in known]:
            with path.open("ab") as known_hosts:
                known_hosts.write(b"\n".join([b"", *missing, b""]))
            report.files.append(str(path))
    elif present != data:
        stem = path.name.removesuffix(".pub").removesuffix("-cert")
        write(aside := path.with_name(f"{stem}.restored{path.name.removeprefix(stem)}"), data, file.mode)
        report.files.append(str(aside))
        if file.kind != "key":
            report.notes.append(f"{path} was kept as it is. The backup's differs, and is in {aside}.")
        elif path.name == stem:
            report.needs_key = True
            report.notes.append(
                f"{path} is another key than the one that the hosts and the members know. Put "
                f"`ssh: {{identity_file: {aside}}}` in the cluster file, and then run `workbench up`."
            )


def _put_store(folder: Path, index: Index, state_dir: Path, stop_forgotten: bool, report: views.Restoration) -> None:
    for name in tree_files(folder) - tree_files(state_dir):
        copy(folder / name, state_dir / name)
    for left in state_dir.glob("restoring.db*"):  # The log of a restore that was cut off would be played into this one.
        left.unlink()
    copy(folder / "files" / index.store, draft := state_dir / "restoring.db")
    store = Store(draft)  # It refuses one of a newer format.
    store.open_to_write()
    store.close()
    with closing(sqlite3.connect(draft)) as db, db:
        for key, least in (("last_job", 0), ("last_lease", 0), ("last_task", task_ids.FIRST)):
            db.execute("INSERT OR IGNORE INTO meta VALUES (?, 0)", (key,))
            db.execute("UPDATE meta SET value = max(value + 0, ?) + ? WHERE key = ?", (least, SKIPPED_IDS, key))
        db.execute("INSERT OR REPLACE INTO meta VALUES ('restored', ?)", (stop_forgotten,))
        db.execute("DELETE FROM outbox")
    if former := list(state_dir.glob("store.db*")):
        aside = Path(tempfile.mkdtemp(prefix="replaced.", dir=state_dir))
        for path in former:
            path.replace(aside / path.name)
        report.notes.append(f"The store that was there is now in {aside}.")
    draft.replace(state_dir / "store.db")
    flush(state_dir)
