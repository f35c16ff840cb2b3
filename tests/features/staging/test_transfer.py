import os
import re
from pathlib import Path

from tests.lab import until

MEGABYTES = int(os.environ.get("WORKBENCH_TEST_STAGE_MB", "48"))


def figure(pid, file, name):
    return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text())[1])


def test_content_streams_through_the_controller_and_crosses_once(make_lab):
    lab = make_lab(ssh=True).up()
    with open("big", "wb") as file:
        for _ in range(MEGABYTES):
            file.write(os.urandom(2**20))
    pid, runner = lab.client.status().pid, lab.host("n1").runner_pid
    before_kb = figure(pid, "status", "VmRSS")
    first = lab.wait(lab.client.submit("wc -c < big", stage="big"))
    growth_mb = (figure(pid, "status", "VmHWM") - before_kb) / 1024
    read, uploaded = figure(runner, "io", "rchar"), []
    renamed = {"source": "big", "to": "other"}
    second = lab.wait(lab.client.submit("wc -c < other", stage=renamed, progress=lambda *done: uploaded.append(done)))
    resent = figure(runner, "io", "rchar") - read
    print(f"{MEGABYTES} MiB: controller grew {growth_mb:.1f} MiB; second job sent {uploaded[-1][1]} and {resent} bytes")

    assert int(lab.log(first.id)) == int(lab.log(second.id)) == MEGABYTES * 2**20
    assert growth_mb < min(100, MEGABYTES * 0.75)
    assert read > MEGABYTES * 2**20 and resent < 2**20 and uploaded[-1][1] < 100 * MEGABYTES
    lab.client.gc(older_than=0)
    os.unlink("big")


def test_copying_is_booked_and_done_ahead_of_a_reservation(make_lab):
    lab = make_lab(scheduling={"transfer": "unicast", "transfer_bandwidth": 8}).up()
    Path("data").write_text("early")
    job = lab.client.submit("cat data", stage="data", at="+1h", time="1m")
    transfer, run = next(lease for lease in lab.client.leases() if lease.job == job.id).segments[:2]
    assert (transfer.kind, transfer.end, (transfer.end - transfer.start).seconds) == ("transfer", run.start, 1)

    lease = lab.client.reserve(at="+3s", for_="1m", stage="data")
    assert [segment.kind for segment in lease.segments[:2]] == ["transfer", "run"]
    until(lambda: any(path.read_bytes() == b"early" for path in lab.folder.glob("work/*/*/content/" + "?" * 64)))
    assert lab.client.show(job.id).started_at is None
