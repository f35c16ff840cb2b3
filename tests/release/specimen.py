"""Make a state folder with something of every kind in it. `python -m tests.release.specimen FOLDER` stores it there."""

import json
import re
import shutil
import sqlite3
import sys
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import msgspec

from tests.lab import Lab, until

HOSTS = {"n[1-2]": {"transport": "simulated", "cpus": 8, "gpus": 2}, "spare": {"transport": "simulated"}}
KEYS = {"retention": "off", "shared_disk": False}
POLICY = """
function slurm_job_submit(job_desc, part_list, submit_uid)
  job_desc.comment = "admitted"
  return slurm.SUCCESS
end
function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
  return slurm.SUCCESS
end
"""


def started(lab):
    until(lambda: all(host.state != "connecting" for host in lab.client.hosts()))
    return lab.client


def fill(lab):
    client = started(lab)
    client.policy_apply(text=POLICY)
    client.drain("spare", reason="its fan rattles")
    lab.wait(client.submit(["true"], name="array", array="1-3", mem="1G", time="1h", env={"SEED": "7"}))
    lab.wait(client.submit(["false"], name="failed", retries=1))
    Path("input.txt").write_text("staged\n")
    held = client.submit(["true"], name="held", hold=True, stage="input.txt", nodes=2)
    client.submit(["true"], name="after", after=held.id)
    Path("batch.sh").write_text("#!/bin/sh\n#SBATCH --hold --export=NONE -J batch -t 10\ntrue\n")
    client.sbatch("batch.sh")
    lab.until_state(client.submit(["sleep", "30000d"], name="running", gpus=1, preempt="checkpoint"), "running")
    booking = client.reserve(at="2090-01-01T12:00+00:00", for_="2h", cpus=2, name="booking")
    client.submit(["true"], name="booked", in_=booking.id)
    client.service_apply({"id": "/everywhere", "cmd": "serve", "instances": "*", "cpus": 0.5})
    until(lambda: client.service("/everywhere").running == 2)

    lab.wait(client.submit(["sleep", "0.3", "{rate}"], name="sweep", grid="rate=0.1,1e-3"))
    Path("table.csv").write_text("a,b\n")
    client.submit(["true"], name="project", hold=True, data="table.csv", time="1h", resume=2)
    client.submit(["true"], name="chained", from_=f"{held.id}:input.txt")
    client.reserve(at="2090-02-01T12:00+00:00", for_="1h", cpus=1, name="seminar", repeat="weekly", count=2)
    client.drain("n2", at="2090-03-01T12:00+00:00", for_="2h", reason="new drivers")


def facts(client):
    """What time and a restart do not change."""

    def picked(rows, names):
        return [{name: getattr(row, name) for name in names.split()} for row in rows]

    found = {
        "jobs": picked(client.jobs(all=True), "id name state counts command env time_s comment after stage_bytes"),
        "tasks": picked(client.tasks(all=True), "id state attempt host exit_code gpus"),
        "bookings": picked([each for each in client.leases() if each.name == "booking"], "id state hosts start end"),
        "services": picked(client.services(), "id instances desired version"),
        "policy": client.policy_show().text,
        "submissions": len(client.policy_test(text=POLICY).results),
        "spare": picked([host for host in client.hosts() if host.name == "spare"], "state reason"),
        "events": picked(client.events(job=2), "id kind message"),
        # Since 0.2
        "options": [job.options for job in client.jobs(all=True) if job.name in ("project", "chained")],
        "results": [
            picked(client.results(job.id), "index state params metrics") for job in client.jobs(all=True, name="sweep")
        ],
        "calendar": picked(
            [each for each in client.leases() if each.start and each.start.year == 2090], "id kind name hosts start end"
        ),
    }
    return msgspec.json.decode(msgspec.json.encode(found))


def main(folder):
    with tempfile.TemporaryDirectory() as place, Lab(place, HOSTS, **KEYS) as lab, chdir(lab.project):
        fill(lab)
        (folder / "facts.json").write_text(json.dumps(facts(lab.client), indent=1).replace(place, "/lab") + "\n")
        lab.client.down()
        with closing(sqlite3.connect(lab.state_dir / "store.db")) as db:
            lines = [*db.iterdump(), f"PRAGMA user_version = {db.execute('PRAGMA user_version').fetchone()[0]};"]
        shutil.copytree(lab.state_dir / "content", folder / "content", dirs_exist_ok=True)
        (folder / "store.sql").write_text("".join(f"{readable(line, place)}\n" for line in lines))


def readable(line, lab_folder):
    """Records as text, so that the file can be searched and compared."""

    def as_text(blob):
        if not blob[1].startswith(("7B", "5B")):  # It is compressed, and not JSON.
            return blob[0]
        text = bytes.fromhex(blob[1]).decode().replace(lab_folder, "/lab").replace("'", "''")
        return f"CAST('{text}' AS BLOB)"

    return re.sub(r"X'([0-9A-F]*)'", as_text, line)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
