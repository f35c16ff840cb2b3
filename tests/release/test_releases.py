"""What was written against a release, or stored by one, still works. A release's folder never changes."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.release import specimen
from tests.release.surface import surface
from workbench.controller.store.database import SCHEMA_VERSION
from workbench.formats.cluster.file import find_cluster

pytestmark = pytest.mark.parametrize(
    "release", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name
)


def test_no_command_flag_field_or_argument_is_gone(release):
    assert set((release / "surface.txt").read_text().splitlines()) - set(surface()) == set()


def test_a_cluster_file_with_every_key_is_read(release):
    cluster = find_cluster(str(release / "cluster.yaml"))
    assert [host.name for host in cluster.hosts] == ["gpu1", "gpu2", "big", "campus"]
    assert (cluster.access.max_booking_s, cluster.scheduling.transfer_cache_mb) == (3 * 24 * 3600, 2048)


def test_its_store_opens_whole_and_its_waiting_work_runs(release, make_lab):
    lab = make_lab(specimen.HOSTS, **specimen.KEYS)
    lab.state_dir.mkdir(mode=0o700)
    shutil.copytree(release / "content", lab.state_dir / "content")
    with closing(sqlite3.connect(lab.state_dir / "store.db")) as db:
        db.executescript((release / "store.sql").read_text())
    facts, recorded = specimen.facts(specimen.started(lab)), json.loads((release / "facts.json").read_text())
    assert {kind: facts[kind] for kind in recorded} == recorded
    with closing(sqlite3.connect(lab.state_dir / "store.db")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (SCHEMA_VERSION,)

    jobs = {job.name: job for job in lab.client.jobs(all=True)}
    lab.client.release(jobs["held"].id)
    assert lab.wait(jobs["after"]).state == "succeeded"
    newest = lab.client.submit(["true"])
    assert (newest.id > max(job.id for job in jobs.values()), newest.comment) == (True, "admitted")
