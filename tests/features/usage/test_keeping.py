"""What keeps a year of use from filling a disk, and the limits that `init` writes."""

import grp
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from workbench import InputError, Refused
from workbench.controller.access.member_limits import unbounded
from workbench.controller.log_file import LOG_BYTES
from workbench.formats.cluster.file import load_cluster, read_cluster
from workbench.formats.cluster.template import NewCluster
from workbench.formats.text.yaml import parse_yaml


def test_only_a_lab_that_sets_history_loses_old_records_and_usage_stays(make_lab):
    lab = make_lab({"n1": {"transport": "simulated"}})
    client = lab.client
    old, recent = (lab.wait(client.submit(["sleep", "1"], array="0-1")) for _ in range(2))
    held, booking = client.submit(["true"], hold=True), client.reserve(at="+1d", for_="1h")
    before = client.usage()[0]
    client.down()
    with closing(sqlite3.connect(lab.state_dir / "store.db")) as db, db:
        db.execute("UPDATE jobs SET ended_at = ended_at - 40 * 86400 WHERE id = ?", (old.id,))
        db.execute("UPDATE leases SET ended_at = ended_at - 40 * 86400 WHERE id <= 2")
        assert db.execute("UPDATE receipts SET at = at - 8 * 86400").rowcount == 1
    assert client.gc().jobs == [old.id] and len(client.tasks(all=True)) == 5

    lab.rewrite(history="30d")
    client.reload()
    client.gc()
    assert [job.id for job in client.jobs(all=True)] == [recent.id, held.id]
    assert {lease.job for lease in client.leases(all=True)} >= {recent.id, booking.job}
    assert old.id not in {lease.job for lease in client.leases(all=True)}
    with pytest.raises(Refused, match="longer ago than the lab's `history`"):
        client.show(old.id)
    assert (client.usage()[0].cpu_hours, client.usage()[0].jobs) == (before.cpu_hours, 2)
    assert client.submit(["true"]).id == held.id + 1
    with closing(sqlite3.connect(lab.state_dir / "store.db")) as db:
        assert db.execute("SELECT (SELECT count(*) FROM receipts), min(job) FROM tasks").fetchone() == (0, recent.id)


@pytest.mark.slow
def test_a_job_can_run_again_after_the_one_whose_failures_it_took_was_dropped(make_lab):
    lab = make_lab(history="30d")
    client = lab.client
    first = lab.wait(client.submit(f"test $WORKBENCH_TASK_INDEX = 0 -o -e {lab.scratch}/mended", array="0-1"))
    (lab.scratch / "mended").touch()
    second = lab.wait(client.rerun(first.id, failed=True))
    with closing(sqlite3.connect(lab.state_dir / "store.db")) as db, db:
        db.execute("UPDATE jobs SET ended_at = ended_at - 40 * 86400 WHERE id = ?", (first.id,))
    client.gc()
    assert [job.id for job in client.jobs(all=True)] == [second.id]
    third = lab.wait(client.rerun(second.id))
    assert (third.state, third.array) == ("succeeded", "1")
    with pytest.raises(Refused, match="no longer kept"):
        client.submit("true", from_=f"{third.id}:out")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("history: 12m", "at least 1d"),
        ('roles: {"*": {members: [ada]}}', "takes no `members`"),
        ("access: {group: g, run_as: controller, max_waiting: 0}", "max_waiting"),
        ("access: {group: g, run_as: controller, max_booked: [1d]}", "max_booked"),
    ],
)
def test_a_limit_that_cannot_be_meant_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read_cluster(parse_yaml(f"hosts: [a]\n{text}", "lab.yaml"), "lab.yaml")


def test_init_bounds_a_shared_lab_and_spares_an_earlier_store(tmp_path):
    def written(**settings):
        new = NewCluster(str(tmp_path / "lab.yaml"), ["n[1-3]"], settings, force=True)
        new.note_sizes([8, 8, 8], [8, 4, 8])
        new.write(shared_disk=False)
        return load_cluster(new.path)

    group = grp.getgrgid(os.getgid()).gr_name
    assert (written().access, written().roles, written().history_s) == (None, {}, None)
    cluster = written(group=group)
    assert (unbounded(cluster), cluster.roles["*"].max_gpus_milli, cluster.history_s) == ([], 10_000, 730 * 86400)
    os.makedirs(cluster.state_dir)
    assert written(group=group).history_s is None
    for bad in ({"group": "no-such-group"}, {"run_as": "controller"}):
        with pytest.raises(InputError, match="group"):
            written(**bad)


def test_the_log_rotates_while_it_is_written_and_standard_error_follows(tmp_path):
    script = f"""
import logging, sys
from workbench.controller.log_file import write_output_to
logging.basicConfig()
write_output_to(sys.argv[1])
for number in range(35):
    logging.warning("%d %s", number, "x" * {LOG_BYTES // 10})
sys.exit("last words")
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "log"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log", "log.1"]
    assert all(path.stat().st_size < 1.2 * LOG_BYTES for path in tmp_path.iterdir())
    assert (tmp_path / "log").read_text().endswith("x\nlast words\n")
