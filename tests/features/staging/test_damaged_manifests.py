"""A manifest that no client of ours would write fails its own job, and harms nothing else."""

import hashlib
import json

import pytest

from workbench import WorkbenchError
from workbench.model.request import JobRequest, Staged
from workbench.protocol import calls


@pytest.mark.slow
def test_a_damaged_manifest_or_pack_ends_only_its_job(make_lab):
    lab = make_lab()
    client = lab.client

    def put(data):
        digest = hashlib.sha256(data).hexdigest()
        client._connection.call(calls.PutContent([calls.Piece(digest, 0, len(data), len(data))]), data)
        return digest

    def pack(*rows):
        return [{"kind": "pack", "hash": put(json.dumps(rows).encode() + b"\nx")}]

    file = {"kind": "file", "path": "a", "hash": put(b"x"), "size": 1}
    manifests = [
        *(None, [1], [{}], [file | {"size": "1"}], [file | {"size": 9}], [file | {"hash": "0" * 64}]),
        *([file | {"path": "../../outside"}], [file | {"kind": "pack"}], [file | {"kind": "data"}]),
        *(pack(["a"]), pack([str(lab.scratch / "outside"), "file", 0o644, 1, ""])),
        pack(["a", "link", 0, 0, str(lab.scratch)], ["a/outside", "file", 0o644, 1, ""]),
    ]
    for number, manifest in enumerate(manifests):
        request = JobRequest(command="true", staged=Staged(put(json.dumps(manifest).encode()), 1, 1))
        try:
            job = client._call(calls.Submit(request, f"{number:032}"))
        except WorkbenchError as error:
            assert "damaged" in str(error) or "did not reach" in str(error), manifest
        else:
            assert client.wait(job.id, timeout=20).state == "failed", manifest
    assert not list(lab.folder.rglob("outside"))
    assert lab.wb("gc").status == 0
    assert lab.wait(client.submit("true")).state == "succeeded"
