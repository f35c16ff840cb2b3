"""A full disk under the controller, and stores that it must not touch."""

import asyncio
import gc
import os
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from tests.features.faults.disks import SmallDisk
from tests.lab import Lab, until
from workbench.controller.engine import Engine
from workbench.controller.store import database_file
from workbench.controller.store.database import Store
from workbench.model.cluster import Cluster
from workbench.model.errors import Refused, WorkbenchError
from workbench.protocol import paths


def start_on(disk, lab, monkeypatch):
    assert disk.wb(lab, "up").status == 0
    # The client is outside the namespace, so it is shown the way to the socket.
    way_in = disk.folder.with_name("in")
    socket = paths.socket_path(str(lab.state_dir)).replace(str(disk.folder), str(way_in))
    way_in.symlink_to(disk.inside)
    monkeypatch.setattr(paths, "socket_path", lambda _: socket)
    return lab.client


def test_gc_frees_a_full_disk_and_a_refused_upload_does_not_stay(make_lab, tmp_path, monkeypatch):
    lab = make_lab(state_dir=str(tmp_path / "disk" / "state"))
    with SmallDisk(tmp_path / "disk", size="8m") as disk:
        client, free_mb = start_on(disk, lab, monkeypatch), lambda: shutil.disk_usage(disk.inside).free >> 20
        for number in range(12):
            (lab.project / f"{number}.bin").write_bytes(os.urandom(1 << 20))
        with pytest.raises(WorkbenchError, match="space"):
            client.submit(["true"], stage=".")
        assert free_mb() >= 5

        job = lab.wait(client.submit(["true"], stage=["0.bin", "1.bin", "2.bin"]))
        disk.fill()
        assert client.gc(older_than=0).jobs == [job.id] and free_mb() >= 2
        assert lab.wait(client.submit(["true"])).state == "succeeded"


@pytest.mark.slow
@pytest.mark.parametrize("restart", [None, "down", "kill"])
def test_a_full_disk_refuses_new_work_and_loses_nothing(make_lab, tmp_path, monkeypatch, restart):
    lab = make_lab(state_dir=str(tmp_path / "disk" / "state"))
    with SmallDisk(tmp_path / "disk") as disk:
        client = start_on(disk, lab, monkeypatch)
        job = client.submit(f"{lab.gate()}; echo ran >>{lab.scratch}/ran", array="0-2")
        until(lambda: client.show(job.id).counts.get("running") == 2)
        if restart:
            client.down() if restart == "down" else lab.kill_controller()
        disk.fill()
        if restart:
            assert disk.wb(lab, "up").status == 0
            disk.fill()

        refused = disk.wb(lab, "submit", "--", "true")
        assert refused.status == 1 and "Make room on that disk" in refused.err and "Nothing was changed" in refused.err
        lab.open_gate()
        until(lambda: (lab.scratch / "ran").exists() and (lab.scratch / "ran").read_text() == "ran\n" * 2)
        assert [(each.id, each.state) for each in client.jobs()] == [(job.id, "running")]
        assert "cannot write to" in client.status().warnings[0]

        disk.make_room()
        assert lab.wait(job).counts == {"succeeded": 3} and (lab.scratch / "ran").read_text() == "ran\n" * 3
        assert (client.status().warnings, client.submit(["true"], hold=True).id) == ([], job.id + 1)
        assert client.gc(older_than=0).jobs == [job.id]
        assert (disk.inside / "state" / "controller.log").read_text().count("ERROR") <= 2
        query = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute('PRAGMA integrity_check'))"
        checked = lab.wb("-c", query, lab.state_dir / "store.db", program=(*disk.enter, sys.executable))
        assert checked.out == "('ok',)\n"


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """The state folders that a stopped and a killed controller leave."""
    folder = tmp_path_factory.mktemp("stores")
    with Lab(folder / "lab", {"n1": {"transport": "simulated"}}) as lab:
        for _ in range(20):
            lab.client.submit(["true"], hold=True)
        lab.client.down()
        shutil.copytree(lab.state_dir, folder / "stopped")
        lab.client.submit(["true"], hold=True)
        lab.kill_controller()
        shutil.copytree(lab.state_dir, folder / "killed", ignore=shutil.ignore_patterns("*.sock"))
    return folder


def sql(script):
    def change(path):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(script)

    return change


def rewrite(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


def foreign(version):
    return lambda path: (path.unlink(), sql(f"CREATE TABLE notes (text); PRAGMA user_version = {version}")(path))


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("store.db*")}


async def start(path):
    return Engine(Cluster(name="lab", state_dir=str(path.parent)), Store(path))


@pytest.mark.parametrize(
    ("left", "harm", "words"),
    [
        ("stopped", rewrite(lambda data: b"garbage " * 2000), "damaged.*backup"),
        ("stopped", rewrite(lambda data: data[: 4096 * 5]), "damaged.*backup"),
        ("stopped", rewrite(lambda data: data[:-100]), "damaged.*backup"),
        ("stopped", rewrite(lambda data: b""), "it is empty.*backup"),
        ("stopped", rewrite(lambda data: data[:-8192] + b"\xff" * 8192), "damaged.*backup"),
        ("stopped", sql("UPDATE jobs SET record = x'7b' WHERE id = 7"), "damaged.*backup"),
        ("stopped", sql("DROP TABLE leases"), "damaged.*backup"),
        ("stopped", sql("PRAGMA user_version = 999"), "newer Workbench. Upgrade"),
        *(("stopped", foreign(version), "not a Workbench store") for version in (0, 1, 999)),
        ("killed", rewrite(lambda data: b""), "it is empty"),
        ("killed", rewrite(lambda data: data[:4096] + bytes(len(data) - 4096)), "damaged"),
        ("killed", lambda path: path.unlink(), "store.db-wal is still there"),
    ],
)
def test_a_bad_store_is_refused_with_the_fix_and_left_as_it_is(stores, tmp_path, left, harm, words):
    folder = shutil.copytree(stores / left, tmp_path / "a state?")
    harm(folder / "store.db")
    before = files(folder)
    with pytest.raises(Refused, match=words):
        asyncio.run(start(folder / "store.db"))
    gc.collect()  # Closing a connection is what would write.
    assert files(folder) == before


def test_the_command_line_passes_the_refusal_on(make_lab):
    lab = make_lab()
    lab.state_dir.mkdir()
    (lab.state_dir / "store.db").write_text("garbage " * 2000)
    refused = lab.wb("jobs")
    assert refused.status == 1 and "is damaged" in refused.err and "Traceback" not in refused.err


def test_a_large_store_is_not_scanned_and_damage_in_its_history_is_named_when_read(stores, tmp_path, monkeypatch):
    path = shutil.copytree(stores / "stopped", tmp_path / "state") / "store.db"
    sql("INSERT INTO events (job, record) VALUES (99, zeroblob(100000))")(path)
    rewrite(lambda data: data[:-40960] + b"\xff" * 40960)(path)
    with pytest.raises(Refused, match="damaged"):
        Store(path)
    monkeypatch.setattr(database_file, "FULLY_CHECKED_BYTES", 0)
    with closing(asyncio.run(start(path)).store) as store:
        assert len(store.live_jobs()) == 20
        with pytest.raises(Refused, match=r"damaged.*backup"):
            store.events(job=99, after=None, limit=1)
