import hashlib
import json
import os

import pytest

from tests.lab import until
from workbench.client.staging.submission import prepare_submission
from workbench.model.errors import Refused
from workbench.runner.records import Folder


def copies(lab, text):
    return len(list(lab.folder.rglob(f"content/{hashlib.sha256(text.encode()).hexdigest()}")))


def submit(lab, command, text, **flags):
    (lab.project / "data").write_text(text)
    return lab.client.submit(command, stage="data", **flags)


def test_gc_clears_old_jobs_and_spares_what_is_still_wanted(make_lab):
    lab = make_lab()
    (lab.scratch / "precious").touch()
    old = lab.wait(submit(lab, f"ln -s {lab.scratch} link; mkdir -p a/b; chmod 500 a; false", "old"))
    wanted = lab.wait(submit(lab, "cp data out", "wanted", collect="out"))
    live, held = submit(lab, f"{lab.gate()}; cat data", "live"), submit(lab, "cat data", "held", hold=True)
    lab.until_state(live, "running")
    (lab.project / "data").write_text("uploading")
    prepare_submission("true", None, {"stage": "data"}, shared_disk=True).upload(lab.client._connection, token="ab" * 8)
    record = next(lab.folder.rglob(f"{old.id}-*.record"))
    old_runner = record.parent.parent / "workbench-0.pyz"
    old_runner.touch()

    assert lab.client.gc().jobs == []
    assert lab.client.gc(older_than=0, dry_run=True).jobs == [old.id]
    assert copies(lab, "old") == 2
    report = json.loads(lab.wb("gc", "--older-than", "0s", "--json").out)

    assert (report["jobs"], [each["job"] for each in report["spared"]]) == ([old.id], [wanted.id])
    assert [copies(lab, text) for text in ("old", "wanted", "live", "held", "uploading")] == [0, 2, 2, 1, 1]
    assert not list(lab.folder.rglob(f"{old.id}-*.0*"))
    assert (lab.scratch / "precious").exists() and not old_runner.exists()
    assert len(list(old_runner.parent.glob("*.pyz"))) == 1
    with pytest.raises(FileExistsError):
        Folder(str(old_runner.parent)).claim({"key": record.stem})
    for call in (lab.log, lab.client.collect, lab.client.retry):
        with pytest.raises(Refused, match="cleared by gc"):
            call(old.id)

    lab.client.collect(wanted.id, collect="data")
    assert lab.client.gc(older_than=0).jobs == []
    lab.client.collect(wanted.id)
    assert lab.client.gc(older_than=0).jobs == [wanted.id]
    lab.open_gate()
    lab.client.release(held.id)
    again = submit(lab, "cat data", "old")
    assert [lab.log(lab.wait(job).id) for job in (live, held, again)] == ["live", "held", "old"]


def test_a_silent_host_is_named_and_retention_sweeps_it_later(make_lab):
    lab = make_lab(retention="off")
    job = lab.wait(submit(lab, "true", "old"))
    lab.client.down()
    lab.rewrite({"n1": {"work_dir": f"{os.devnull}/work"}})
    (host,) = lab.client.gc(older_than=0).hosts
    assert "n1 is unreachable" in host.error and copies(lab, "old") == 1
    lab.client.down()
    lab.rewrite(1, retention="1s")
    lab.client.up()
    until(lambda: not copies(lab, "old") and not list(lab.folder.rglob(f"attempts/{job.id}-*")))
