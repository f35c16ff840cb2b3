import gzip
import io
import json
import socket
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

from workbench.client.staging.archives import unpack
from workbench.client.staging.submission import prepare_submission
from workbench.model.errors import InputError, Refused


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def staged(**flags):
    return {entry["path"]: entry for entry in entries(**flags)}


def entries(**flags):
    submission = prepare_submission("true", None, flags, shared_disk=True)
    submission.close()
    return json.loads(submission.contents[-1].source)


def tar(name, *members, compression=""):
    """Each member is a file's name, or a name, a type and a link's target."""
    with tarfile.open(name, f"w:{compression}") as archive:
        for member in members:
            info = tarfile.TarInfo(member if isinstance(member, str) else member[0])
            if isinstance(member, str):
                info.size = 4
            else:
                info.type, info.linkname = member[1:]
            archive.addfile(info, io.BytesIO(b"data"))
    return Path(name)


def test_a_job_gets_urls_and_archives_and_no_credential_is_kept(make_lab, web):
    web.files = {"a%20b.txt": b"text\n", "set.tgz": tar("set.tgz", "in/x", compression="gz").read_bytes()}
    lab, base = make_lab(), f"http://ada:hunter2@{web.address}"
    flags = ("--stage", f"{base}/a b.txt?key=hunter2%2F", "--unpack", f"{base}/set.tgz", "--", "cat", "a b.txt", "in/x")
    assert lab.client.submit("true", stage=flags[1], dry_run=True).stage == [f"http://{web.address}/a b.txt"]
    assert not web.seen
    assert lab.wb("run", *flags).out == "text\ndata"
    assert web.seen[0] == ("/a%20b.txt?key=hunter2%2F", "Basic YWRhOmh1bnRlcjI=")
    assert not any(b"hunter2" in path.read_bytes() for path in lab.state_dir.rglob("*") if path.is_file())


def test_a_redirect_keeps_its_signature_and_a_passing_failure_is_tried_again(web):
    signed = "/blob?signature=a%2Fb%3D%7E%2B"
    web.files, web.first_answers = {"blob": b"data"}, {"set.csv": [(302, signed), (503, "")]}
    assert staged(stage=f"http://{web.address}/set.csv")["set.csv"]["size"] == 4
    assert [path for path, _ in web.seen] == ["/set.csv", "/set.csv", signed]


@pytest.mark.parametrize("name", ["many.tgz", "many.zip"])
def test_too_many_entries_are_refused_before_they_are_unpacked(monkeypatch, tmp_path, name):
    monkeypatch.setattr("workbench.client.staging.archives.MOST_ENTRIES", 50)
    monkeypatch.setattr("workbench.client.staging.archives._COUNT_AHEAD_AT", 5)
    names = [f"{'long' * 40}{number}" for number in range(51)]
    tar("many.tgz", *names, compression="gz")
    assert sum(pack["items"] for pack in entries(unpack=tar("enough.tar", *names[:50]))) == 50
    with zipfile.ZipFile("many.zip", "w") as archive:
        for each in names:
            archive.writestr(each, "data")
    (tmp_path / "files").mkdir()
    with pytest.raises(InputError, match="more than 50 entries"):
        unpack(name, name, name, str(tmp_path / "files"))
    assert len(list((tmp_path / "files").iterdir())) <= 5


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gone", "no such file"), ("secret", "answered 403"), ("cut", "cut short"), ("stalled", "nothing arrived")],
)
def test_a_failed_fetch_gives_its_cause_and_leaves_nothing(web, monkeypatch, tmp_path, name, cause):
    monkeypatch.setattr("workbench.client.staging.urls.SILENCE_S", 0.3 if name == "stalled" else 60)
    with pytest.raises(Refused, match=cause) as refusal:
        staged(stage=f"http://ada:hunter2@{web.address}/{name}?key=hunter2")
    assert "hunter2" not in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_a_closed_port_and_a_missing_extra_are_named(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(Refused, match="Connect call failed"):
            staged(stage=f"http://127.0.0.1:{closed.getsockname()[1]}/x")
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(Refused, match="pipx inject workbench s3fs"):
        staged(stage="s3://bucket/x")


def test_a_mapping_says_where_and_how_a_file_lands():
    path = Path("fit.sh")
    path.touch(0o644)
    entries = staged(stage=[{"source": path.absolute().as_uri(), "to": "bin/fit", "executable": True}, "fit.sh"])
    assert {name: entry["mode"] for name, entry in entries.items()} == {"bin": 0o755, "bin/fit": 0o755, "fit.sh": 0o644}
    for keys, problem in [({"to": "../x"}, "outside"), ({"unpack": True}, "not an archive"), ({"too": "x"}, "'to'")]:
        with pytest.raises(InputError, match=problem):
            staged(stage={"source": path, **keys})
    with pytest.raises(InputError, match="both be staged"):
        staged(stage=[path, {"source": path, "to": "fit.sh/x"}])


def test_every_format_unpacks():
    suffixes = {"tar": "", "tar.gz": "gz", "TGZ": "gz", "tar.bz2": "bz2", "tbz2": "bz2", "tar.xz": "xz", "txz": "xz"}
    members = "./d/x", ("d/soft", tarfile.SYMTYPE, "../d/x"), ("hard", tarfile.LNKTYPE, "./d/x")
    for suffix, compression in suffixes.items():
        entries = staged(unpack=tar(f"a.{suffix}", *members, compression=compression))
        assert (entries["d/x"]["size"], entries["hard"]["size"], entries["d/soft"]["target"]) == (4, 4, "../d/x")
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("d/x", "data")
    Path("b.csv.gz").write_bytes(gzip.compress(b"data"))
    assert list(staged(unpack=[{"source": "a.zip", "to": "in"}, "b.csv.gz"])) == ["b.csv", "in", "in/d", "in/d/x"]


@pytest.mark.parametrize(
    "members",
    [
        ["../x"],
        ["/x"],
        [("link", tarfile.SYMTYPE, "/x")],
        [("link", tarfile.SYMTYPE, "../x")],
        [("here", tarfile.SYMTYPE, "."), ("link", tarfile.SYMTYPE, "here/..")],
        [("link", tarfile.SYMTYPE, "d"), "link/x"],
        [("link", tarfile.LNKTYPE, "../x")],
        [("device", tarfile.CHRTYPE, "")],
    ],
)
def test_nothing_unpacks_outside_its_folder(members):
    with pytest.raises(InputError, match=r"Cannot unpack .*a\.tar: the (entry|link|hard link) "):
        staged(unpack=tar("a.tar", *members))


def test_cut_and_swelling_archives_are_refused(monkeypatch):
    Path("cut.tar").write_bytes(tar("a.tar", "x", "y").read_bytes()[:1024])
    with pytest.raises(InputError, match="its end is missing"):
        staged(unpack="cut.tar")
    monkeypatch.setattr("workbench.client.staging.archives.ALWAYS_ALLOWED_BYTES", 1000)
    Path("zeros.gz").write_bytes(gzip.compress(bytes(2**21)))
    with pytest.raises(InputError, match="grows past"):
        staged(unpack="zeros.gz")
