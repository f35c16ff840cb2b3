"""The health check and free disk, over a real sshd."""

import shutil

import pytest

from tests.lab import until


def verdict(lab, name, state):
    return until(lambda: (host := lab.host(name)).state == state and host).reason


@pytest.mark.slow
def test_a_failing_host_is_drained_and_comes_back_but_an_operators_drain_stays(make_lab):
    lab = make_lab(2, ssh=True, health_check={"command": "./check.sh 'disk is bad'", "every": "1s"})
    script = (
        f'#!/bin/sh\necho >>{lab.scratch}/runs-$WORKBENCH_HOST\n[ ! -e {lab.scratch}/$WORKBENCH_HOST ] || ! echo "$1"\n'
    )
    lab.up()
    assert any("check.sh cannot be read" in each.message for each in lab.client.doctor())
    assert lab.host("n1").state == "up"
    (lab.cluster_file.parent / "check.sh").write_bytes(script.replace("\n", "\r\n").encode("utf-8-sig"))
    for name in ("n1", "n2"):
        (lab.scratch / name).touch()
        assert verdict(lab, name, "drained") == "the health check failed: disk is bad (exit 1)"
    job = lab.client.submit(["true"])
    lab.client.drain("n2", reason=lab.host("n2").reason)
    lab.kill_controller()
    for name in ("n1", "n2"):
        (lab.scratch / name).unlink()
    (runs := lab.scratch / "runs-n2").write_text("")
    assert lab.wait(job).state == "succeeded" and lab.client.tasks(job.id)[0].host == "n1"
    until(lambda: len(runs.read_text()) >= 2)
    assert lab.host("n2").state == "drained"
    kinds = [each.kind for each in lab.client.events() if each.host == "n1" and "drain" in each.kind]
    assert kinds == ["host.draining", "host.undrained"]


def test_a_check_that_hangs_is_killed_and_removing_the_check_ends_its_drains(make_lab):
    lab = make_lab(health_check={"command": "sleep 601 & sleep 602", "timeout": "1s"})
    assert verdict(lab, "n1", "drained") == "the health check failed: it took longer than 1 s"
    until(lambda: not any("sleep 60" in each for each in lab.processes().values()))
    lab.rewrite(health_check=None)
    lab.client.reload()
    assert verdict(lab, "n1", "up") is None
    free_mb = until(lambda: lab.host("n1").disk_free_mb)
    assert free_mb == pytest.approx(shutil.disk_usage(lab.folder).free >> 20, rel=0.2)
