"""A supervisor is used again, but never for two attempts at once."""

from tests.unit.hosts.rig import until


def test_content_that_could_not_be_sent_again_frees_one_supervisor_once(make_rig):
    rig = make_rig().connect()
    entry = rig.file("input", b"evicted")
    manifest = rig.manifest(entry)
    rig.output(["true"], manifest=manifest)
    for folder in (rig.store, rig.root / "content"):
        (folder / entry["hash"]).unlink()
    starved = rig.launch(["true"], manifest=manifest)
    rig.order("resend", starved, manifest, until(lambda: rig.latest.get(starved, {}).get("lacks")))
    assert rig.ended(starved) == ("launch_failed", None)
    rig.call("live_attempts")
    keys = [rig.launch("echo $PPID; exec sleep 600") for _ in range(2)]
    assert len(set(map(rig.first_line, keys))) == 2
