"""`backup` and `restore`, with work that goes on in between."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.lab import until
from workbench import Client, InputError, Refused
from workbench.controller.backups.restore import SKIPPED_IDS
from workbench.model import task_ids


def tally(lab, name, gate=None):
    return f"echo >>{lab.scratch}/{name}.runs; " + (lab.gate(gate) if gate else "true")


def runs(lab, name):
    path = lab.scratch / f"{name}.runs"
    return len(path.read_text()) if path.exists() else 0


@pytest.mark.slow
def test_a_lab_comes_back_on_a_bare_machine_and_runs_nothing_twice(make_lab):
    lab = make_lab(2, ssh=True).up()
    client, folder = lab.client, lab.folder / "backup"
    (lab.project / "input").write_text("staged\n")
    running = lab.until_state(client.submit(tally(lab, "running", "end"), host="n1"), "running")
    blocker = lab.until_state(client.submit(lab.gate("first"), host="n2", cpus=2), "running")
    ran_since = client.submit(tally(lab, "ran_since"), host="n2")
    waiting = client.submit("cat input", after=running.id, stage="input")
    booked = client.submit(tally(lab, "booked"), host="n1", at="+6s", time="10m")
    assert lab.wb("backup", folder).status == 0 and folder.stat().st_mode & 0o777 == 0o700
    lab.open_gate("first")
    lab.wait(ran_since), lab.wait(booked)
    forgotten = lab.until_state(client.submit(lab.gate("forgotten"), host="n2"), "running")
    lab.kill_controller()
    shutil.rmtree(lab.state_dir)
    for path in (lab.cluster_file, lab.ssh.identity_file, lab.ssh.known_hosts, lab.ssh.ssh_config):
        path.unlink()

    outcome = lab.wb("restore", folder, "--json")
    assert json.loads(outcome.out)["held"] == [ran_since.id, waiting.id, booked.id], outcome
    assert client.show(booked.id).lease_kind == "reservation"
    host = until(lambda: (found := lab.host("n2")).state == "drained" and found)
    assert host.reason == f"until the tasks end that began after the backup: {forgotten.id}.0"
    assert lab.wait(blocker).state == "succeeded" and client.show(running.id).state == "running"
    until(lambda: any("it was found running" in each.message for each in client.events(job=running.id)))
    lab.kill_controller()
    fresh = client.submit(["true"], host="n2")
    assert fresh.id > forgotten.id and "may have run after the backup" in client.show(ran_since.id).reason
    lab.open_gate("forgotten"), lab.open_gate("end")
    assert lab.wait(fresh).state == lab.wait(running).state == "succeeded"
    assert [client.show(job.id).state for job in (ran_since, waiting, booked)] == ["held"] * 3
    client.cancel(ran_since.id, booked.id), client.release(waiting.id)
    assert lab.wait(waiting).state == "succeeded" and lab.log(waiting.id) == "staged\n"
    assert [runs(lab, name) for name in ("running", "ran_since", "booked")] == [1, 1, 1]
    assert [each.kind for each in client.events(limit=1000)].count("cluster.restored") == 1
    array = lab.wait(client.sbatch(wrap="echo $SLURM_JOB_ID", array="0-1"))
    assert int(lab.log(f"{array.id}.0")) > task_ids.FIRST + SKIPPED_IDS


@pytest.mark.slow
def test_another_key_is_not_written_over_and_forgotten_tasks_can_be_stopped(make_lab):
    lab = make_lab(ssh=True).up()
    lab.client.backup(folder := lab.folder / "backup")
    lab.until_state(lab.client.submit(["sleep", "603"]), "running")
    lab.client.down()
    lab.ssh.identity_file.write_text("a new machine's own key")
    done = Client.restore(folder, cluster=lab.cluster_file, force=True, stop_forgotten=True)
    assert done.needs_key and f"identity_file: {lab.ssh.identity_file}.restored" in done.notes[0]
    assert lab.ssh.identity_file.read_text() == "a new machine's own key"
    lab.rewrite(ssh={"config": str(lab.ssh.ssh_config), "identity_file": f"{lab.ssh.identity_file}.restored"})
    assert lab.wait(lab.client.submit(["true"])).state == "succeeded"
    assert not any("sleep 603" in each for each in lab.processes().values())


def test_nothing_is_lost_to_a_wrong_folder_or_a_damaged_backup(make_lab):
    lab = make_lab({"n1": {"transport": "simulated"}})
    client, folder = lab.client, lab.folder / "backup"
    client.submit(["true"], hold=True)
    with pytest.raises(Refused, match="holds other files"):
        client.backup(lab.folder)
    with pytest.raises(Refused, match="inside the state folder"):
        client.backup(lab.state_dir / "content/backup")
    client.backup(folder)
    client.submit(["true"], hold=True)
    client.backup(folder)
    assert len(list((folder / "files").iterdir())) == 2  # The store and the cluster file, once each.
    with pytest.raises(InputError, match="is not a backup"):
        Client.restore(lab.project, cluster=lab.cluster_file)
    with pytest.raises(Refused, match="workbench down"):
        Client.restore(folder, cluster=lab.cluster_file, force=True)
    client.down()
    with pytest.raises(Refused, match="add --force"):
        Client.restore(folder, cluster=lab.cluster_file)
    before = (lab.state_dir / "store.db").read_bytes()
    store = folder / "files" / json.loads((folder / "backup.json").read_text())["store"]
    store.write_bytes(store.read_bytes()[:-1])
    with pytest.raises(InputError, match="damaged"):
        Client.restore(folder, cluster=lab.cluster_file, force=True)
    assert (lab.state_dir / "store.db").read_bytes() == before


@pytest.mark.slow
def test_nothing_is_taken_from_a_restore_that_was_cut_off(make_lab):
    lab = make_lab({"n1": {"transport": "simulated"}})
    job = lab.client.submit(["true"], hold=True)
    lab.client.backup(folder := lab.folder / "backup")
    lab.client.down()
    shutil.copy(folder / "files" / json.loads((folder / "backup.json").read_text())["store"], "other.db")
    with closing(sqlite3.connect("other.db")) as db:
        db.executescript("PRAGMA journal_mode = WAL; DELETE FROM jobs")
        shutil.copy("other.db-wal", lab.state_dir / "restoring.db-wal")
    Client.restore(folder, cluster=lab.cluster_file, force=True)
    assert [each.id for each in lab.client.jobs()] == [job.id]


@pytest.mark.slow
def test_forgotten_tasks_can_be_stopped_later_and_do_not_outlast_down_cancel(make_lab):
    lab = make_lab(2).up()
    lab.client.backup(folder := lab.folder / "backup")
    for number in (1, 2):
        lab.until_state(lab.client.submit(["sleep", f"61{number}"], host=f"n{number}"), "running")
    lab.client.down()
    Client.restore(folder, cluster=lab.cluster_file, force=True)

    def sleeping():
        return sorted(each.strip() for each in lab.processes().values() if each.startswith("sleep 61"))

    with Client(lab.cluster_file) as client:
        until(lambda: [each.state for each in client.hosts()] == ["drained"] * 2)
        client.undrain("n1", stop_forgotten=True)
        until(lambda: client.hosts()[0].state == "up")
        assert sleeping() == ["sleep 612"]
        client.down(cancel=True)
    assert sleeping() == []
