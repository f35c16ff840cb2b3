"""`--data`, and what staged files cost a host."""

import json
import os
import time
from pathlib import Path

import pytest

from tests.features.faults.disks import SmallDisk
from tests.lab import until
from workbench.client.staging import packing
from workbench.client.staging.submission import prepare_submission
from workbench.controller.store.blob_owners import BlobOwners
from workbench.controller.store.blobs import Content
from workbench.model.errors import InputError, Refused
from workbench.protocol.calls import Piece

MIB = 2**20


def write(files):
    for path, data in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(data)


def host_folder(lab, name="n1"):
    return next((lab.ssh.hosts[name].home / ".local/state/workbench/hosts").glob("*/*"))


def bytes_in(folder):
    found = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    try:
        return sum(os.lstat(path).st_size for path in found)
    except FileNotFoundError:
        return float("inf")


def output(lab, command, **flags):
    job = lab.wait(lab.client.submit(command, **{"host": "n1"} | flags))
    assert job.state == "succeeded", (job.reason, lab.log(f"{job.id}.0", stderr=True))
    return lab.log(f"{job.id}.0").split()


def received(lab):
    figures = Path(f"/proc/{lab.client.status().pid}/io").read_text().split()
    return int(figures[figures.index("rchar:") + 1])


def test_data_is_kept_once_and_a_task_cannot_spoil_it_for_the_next(common_lab):
    lab, before = common_lab, bytes_in(host_folder(common_lab))
    write({"set/big.npy": os.urandom(6 * MIB), **{f"set/few/{n}": b"%d" % n for n in range(40)}})
    write({".gitignore": b"*.npy\n", "fit.sh": b"wc -c < in/set/big.npy; cat in/set/few/7; echo; ls"})
    assert output(lab, "sh fit.sh", data="set:in/set", array="0-3") == [str(6 * MIB), "7", "fit.sh", "in"]
    assert 6 * MIB < bytes_in(host_folder(lab)) - before < 7 * MIB
    assert output(lab, "stat -Lc %a set set/few set/few/7", data="set") == ["555", "555", "444"]
    for harm in ("printf 8 > set/few/7", "rm set/few/7; printf x >> set/big.npy", "touch set/few/new"):
        output(lab, f"chmod -R u+w set/; {harm}", data="set")
        assert output(lab, "wc -c < set/big.npy; ls set/few | wc -l; cat set/few/7", data="set") == [
            *(str(6 * MIB), "40", "7")
        ]
    assert bytes_in(host_folder(lab)) - before < 7 * MIB
    lab.client.gc(older_than=0)
    assert not list(host_folder(lab).glob("prepared/data-*"))


def test_a_changed_dataset_costs_its_changes_and_its_host_is_preferred(common_lab):
    lab, sent = common_lab, []
    write({"rows.csv": os.urandom(8 * MIB)})
    output(lab, "true", data="rows.csv", host="n2")
    assert output(lab, "echo $WORKBENCH_HOST; basename $(realpath r)", data="rows.csv:r", host=None) == [
        *("n2", "rows.csv")
    ]
    with open("rows.csv", "ab") as file:
        file.write(b"more")
    before = received(lab)
    flags = {"data": "rows.csv", "host": "n2", "progress": lambda done, _: sent.append(done)}
    assert output(lab, "wc -c < rows.csv", **flags) == [str(8 * MIB + 4)]
    assert sent[-1] < MIB and received(lab) - before < MIB
    again = lab.wait(lab.client.rerun(lab.client.jobs(all=True)[-1].id, restage=True))
    assert again.state == "succeeded" and again.options["data"] == [f"{lab.project}/rows.csv:rows.csv"]


def test_unchanged_data_is_not_read_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write({"set/big": os.urandom(2 * MIB), **{f"set/{n}": b"x" for n in range(50)}})
    until(lambda: time.time() - os.stat("set/49").st_ctime > 0.05)
    first = prepare_submission("true", None, {"data": "set"}, shared_disk=False).request.data
    with monkeypatch.context() as patch:
        patch.setattr(packing, "read", None)
        assert prepare_submission("true", None, {"data": "set"}, shared_disk=False).request.data == first
    write({"set/3": b"y"})
    assert prepare_submission("true", None, {"data": "set"}, shared_disk=False).request.data != first


@pytest.mark.slow
def test_a_url_is_fetched_again_only_if_it_has_changed_or_was_cleared(common_lab, web):
    lab, url = common_lab, f"http://{web.address}/a.csv"
    for text, is_cleared, fetches in ((b"one", False, 1), (b"one", False, 1), (b"two", True, 2), (b"two", False, 3)):
        web.files["a.csv"] = text
        assert output(lab, "cat in/b.csv", data=f"{url}:in/b.csv") == [text.decode()]
        assert len(web.seen) == fetches
        if is_cleared:
            lab.client.gc(older_than=0)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"data": "."}, "Give it a name"),
        ({"data": "set:"}, "name after the colon"),
        ({"data": "set:../out"}, "leads outside"),
        ({"data": "absent:x"}, "absent: no such file"),
        ({"data": ["set", "a:b:set/in"]}, "would overlap"),
        ({"data": "set", "stage": "set/x"}, "where the data"),
        ({"data": "set:a:b/c", "stage": "a:b"}, "no such file"),
        ({"data": {"source": "set", "to": "a:b/c"}, "stage": "a:b"}, "where the data"),
    ],
)
def test_data_that_cannot_be_placed_is_refused(tmp_path, monkeypatch, flags, words):
    monkeypatch.chdir(tmp_path)
    write({"set/x": b"", "a:b": b""})
    with pytest.raises(InputError, match=words):
        prepare_submission("true", None, flags, shared_disk=False)


def test_unchanged_staged_files_are_dropped_and_can_still_be_collected(common_lab):
    lab, big = common_lab, os.urandom(3 * MIB)
    small = {f"{folder}/{n}": f"{folder}{n:02}".encode() for folder in "abc" for n in range(20)}
    write({"big": big, **small})
    changes = "cp -p c/1 c/2; mv c/3 c/4; printf new > c/5; rm c/6; mv a x; mv b a; mv x b"
    job = lab.wait(lab.client.submit(changes, stage=".", host="n1"))
    sandbox = Path(lab.client.tasks(job.id, all=True)[0].sandbox)
    until(lambda: sorted(os.listdir(sandbox / "c")) == ["2", "4", "5"] and not (sandbox / "big").exists())
    for content in host_folder(lab).glob("content/" + "?" * 64):  # As eviction would.
        content.unlink()

    expected = {"big": big} | {path: data for path, data in small.items() if path not in ("c/3", "c/6")}
    expected |= {f"{one}/{n}": small[f"{other}/{n}"] for one, other in ("ab", "ba") for n in range(20)}
    expected |= {"c/2": b"c01", "c/4": b"c03", "c/5": b"new"}
    assert {file.path: file.size for file in lab.client.files(job.id)} == {k: len(v) for k, v in expected.items()}
    paths = lab.client.collect(job.id, lab.scratch, collect=["."])
    assert {os.path.relpath(path, lab.scratch): Path(path).read_bytes() for path in paths} == expected
    made = {os.path.relpath(path, "new") for path in lab.client.collect(job.id, "new")}
    assert made == {path for path in expected if path[0] in "ab" and path != "big"} | {"c/2", "c/4", "c/5"}

    assert lab.wait(lab.client.rerun(job.id)).state == "succeeded"  # It has to ask for its content again.


def test_a_task_that_takes_over_the_files_of_an_earlier_one_sees_only_its_own(common_lab):
    lab = common_lab
    write({f"d{n // 100}/{n}": b"%d\n" % n for n in range(900)} | {"gone/deep/file": b"0\n"})
    look = "ls -i d4/400; find . -type f | xargs cat | sort | cksum; find . | wc -l"
    first = output(lab, f"{look}; echo spoilt > d1/100; touch d2/made", stage=".")
    until(lambda: list(host_folder(lab).glob("spares/*/index")))
    os.system("rm -r gone; echo 0 > gone; echo 5 >> d8/800")
    second = output(lab, look, stage=".")
    assert second[0] == first[0] and second[1:] == os.popen(look).read().split()[1:]


@pytest.mark.slow
def test_a_host_evicts_what_is_unused_before_its_disk_fills(make_lab, tmp_path):
    lab = make_lab({"n1": {"work_dir": str(tmp_path / "disk")}})
    with SmallDisk(tmp_path / "disk", "16m") as disk:
        assert disk.wb(lab, "up").status == 0
        write({name: os.urandom(4 * MIB) for name in ("held", "a", "b", "c", "d")})
        holder = lab.until_state(lab.client.submit(f"{lab.gate()}; wc -c < held", data="held"), "running")
        for flag, name in (("data", "a"), ("stage", "b"), ("data", "c"), ("stage", "d"), ("data", "a")):
            assert output(lab, f"cksum < {name}", **{flag: name}) == os.popen(f"cksum < {name}").read().split()
        lab.open_gate()
        assert lab.wait(holder).state == "succeeded" and int(lab.log(holder.id)) == 4 * MIB

        write({"most": os.urandom(10 * MIB)})  # A spoilt copy has to give way to its replacement.
        output(lab, "chmod u+w most; printf x >> most", data="most")
        assert output(lab, "wc -c < most", data="most") == [str(10 * MIB)]


def test_a_members_dataset_may_name_only_what_they_sent(tmp_path):
    owners = BlobOwners(Content(tmp_path / "content"))

    def send(user, data):
        digest = packing.Content.of(data).hash
        owners.put(user, 1, [Piece(digest, 0, len(data), len(data))], data, False)
        return digest

    dataset = send("bo", json.dumps([{"path": "a", "hash": send("ada", b"hers"), "size": 4}]).encode())
    manifest = send("bo", json.dumps([{"path": "set", "kind": "data", "hash": dataset, "target": ""}]).encode())
    with pytest.raises(Refused, match="did not reach"):
        owners.check_sent("bo", manifest)
    send("bo", b"hers")
    owners.check_sent("bo", manifest)
