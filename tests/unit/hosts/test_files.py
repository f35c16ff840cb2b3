"""Staging files in and bringing results back, over both transports."""

import hashlib
import os

from workbench.hosts.results import Part


def paths(rig, key, *patterns):
    return [entry["path"] for entry in rig.call("list_results", [key], list(patterns), None)[0]["files"]]


def read(rig, *part):
    return rig.call("read_results", [Part(*part)], None)[0]


def test_sandbox_gets_private_copies_with_modes_and_links(rig):
    manifest = rig.manifest(
        rig.file("bin/run me", b"cat link; echo spoilt > link; ls -d empty; wc -c < nothing\n", 0o755),
        rig.file("d/雪", b"snow\n"),
        rig.file("nothing", b""),
        {"path": "link", "kind": "link", "target": "d/雪"},
        {"path": "empty", "kind": "folder", "mode": 0o755},
    )
    for _ in range(2):
        assert rig.output(["bin/run me"], manifest=manifest) == "snow\nempty\n0\n"


def test_shared_content_crosses_once_and_holds_nothing_up(rig):
    data = os.urandom(6 << 20)
    shared = [rig.file("big", data), *(rig.file(f"small/{n}", os.urandom(20)) for n in range(300))]
    command = "sha256sum < big; ls small | wc -l"
    staged = [rig.describe(command, manifest=rig.manifest(*shared, rig.file(name, b"own"))) for name in "ab"]
    rig.together(("launch", staged[0]), ("launch", staged[0]), ("launch", staged[1]))
    assert rig.call("reports", [staged[0]["key"]])[0]["state"] == "starting"
    for launch in staged:
        assert rig.ended(launch["key"]) == ("exited", 0)
        assert rig.log(launch["key"]).split() == [hashlib.sha256(data).hexdigest(), "-", "300"]
    keys = {launch["key"] for launch in staged}
    sent = sum(total for key, sent, total in rig.progress if key in keys and sent == total)
    assert len(data) < sent < len(data) * 1.1


def test_stop_while_staging_spares_a_launch_that_shares_the_content(rig):
    big = rig.file("big", os.urandom(2 << 20))
    first, second = (rig.describe("wc -c < big", manifest=rig.manifest(big, rig.file(name, b""))) for name in "ab")
    rig.together(("launch", first), ("launch", second), ("stop", first["key"], 1))
    assert (rig.ended(first["key"]), rig.ended(second["key"])) == (("stopped", None), ("exited", 0))


def test_manifest_cannot_write_outside_the_sandbox(rig, tmp_path):
    link = {"path": "out", "kind": "link", "target": str(tmp_path)}
    file_link = {"path": "out", "kind": "link", "target": str(tmp_path / "x")}
    for entries in (
        [rig.file("../x", b"x")],
        [rig.file(f"{tmp_path}/x", b"x")],
        [link, rig.file("out/x", b"x")],
        [file_link, rig.file("out", b"x")],
    ):
        assert rig.ended(rig.launch("true", manifest=rig.manifest(*entries))) == ("launch_failed", None)
    assert not list(tmp_path.iterdir())
    assert not (rig.root / "attempts" / "x").exists()


def test_damaged_or_missing_content_fails_the_launch(rig):
    damaged, missing = rig.file("a", b"as captured"), rig.file("b", b"gone")
    (rig.store / damaged["hash"]).write_bytes(b"as corroded")
    (rig.store / missing["hash"]).unlink()
    for entry, why in ((damaged, "does not match its hash"), (missing, "No such file")):
        key = rig.launch("true", manifest=rig.manifest(entry))
        assert rig.ended(key) == ("launch_failed", None)
        assert why in rig.latest[key]["detail"]
    assert not (rig.root / "content" / damaged["hash"]).exists()


def test_results_are_what_the_task_made_or_changed(rig):
    manifest = rig.manifest(rig.file("kept", b"1"), rig.file("changed", b"1"))
    script = "printf 2 > changed; mkdir -p out/deep; echo abc > out/deep/m.pt; : > top.pt; ln -s /etc etc; mkfifo pipe"
    key = rig.launch(script, manifest=manifest)
    rig.ended(key)
    assert paths(rig, key) == ["changed", "out/deep/m.pt", "top.pt"]
    assert paths(rig, key, "**/*.pt") == ["out/deep/m.pt", "top.pt"]
    assert paths(rig, key, "*.pt", "./kept") == ["kept", "top.pt"]
    assert paths(rig, key, "out/") == ["out/deep/m.pt"]
    assert paths(rig, key, "etc", "etc/*", "pipe") == []
    assert read(rig, key, "out/deep/m.pt", 1, 100) == b"bc\n"
    for path in ("etc/hostname", "../x", "/etc/hostname", "pipe", "absent"):
        assert isinstance(read(rig, key, path, 0, 100), str)


def test_task_outside_its_sandbox_has_results_only_by_pattern(rig, tmp_path):
    key = rig.launch("head -c 1500000 /dev/zero > result", workdir=str(tmp_path))
    rig.ended(key)
    assert (paths(rig, key), paths(rig, key, "res*")) == ([], ["result"])
    assert read(rig, key, "result", 0, 4 << 20) == bytes(1500000)
