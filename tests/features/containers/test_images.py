"""`--image`, with real runtimes."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.features.containers.image import NAME, require, write_archive
from tests.features.sharing.machine import uid_of
from tests.features.sharing.sharedlab import ACCESS
from tests.lab import is_alive, until
from tests.sshlab import free_port
from workbench import Refused

pytestmark = pytest.mark.containers


def submit(lab, host, command, **flags):
    return lab.ada.submit(command, **{"image": "tiny.tar", "host": host, **flags})


def output(lab, job):
    ended = lab.ada.finish(job)
    assert ended.state == "succeeded", (ended.reason, b"".join(lab.ada.logs(job.id, stderr=True)))
    return lab.ada.log(job.id)


def sleepers(lab):
    """The processes that run `sleep 654`, wherever they are."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_ours = os.fsencode(lab.folder) in (entry / "environ").read_bytes()
            found += [int(entry.name)] * (is_ours and (entry / "cmdline").read_bytes() == b"sleep\x00654\0")
    return found


def containers(lab, host):
    if host == "apptainer":
        return ""
    return output(lab, lab.ada.submit([host, "ps", "--all", "--quiet"], host=host))


def test_a_task_finds_all_that_it_would_outside(lab, host):
    lab.ada.write("input.txt", "staged")
    lab.ada.write("set.txt", "data")
    lab.ada.write(
        "look.sh",
        'cat /tiny; echo "$(cat input.txt set.txt) $FLAVOUR ${PATH%%:*} $(id -u) $WORKBENCH_HOST"; echo "$ODD|$KEY"\n'
        "touch made $WORKBENCH_CHECKPOINT_DIR/saved ~/cached; echo '{\"loss\": 1}' > $WORKBENCH_METRICS; exit 7",
    )
    flags = "--image", "tiny.tar", "--host", host, "--data", "set.txt", "--env", "ODD=a,$b 'c'\nd", "--secret", "KEY"
    outcome = lab.ada.wb("run", *flags, "--collect", "made", "--", "sh", "look.sh", env={"KEY": "hush-hush"})
    assert outcome.status == 7, outcome.err
    assert outcome.out == f"inside\nstageddata tiny /opt {uid_of('ada')} {host}\na,$b 'c'\nd|hush-hush\n"
    assert "tiny.tar" not in lab.ada.wb("files", lab.ada.jobs(all=True)[-1].id).out
    assert (lab.home_on(host, "ada") / "cached").stat().st_uid == uid_of("ada")
    (lab.ada.project / "made").unlink()


def test_a_cancel_gives_one_term_and_leaves_nothing(lab, host):
    job = submit(lab, host, "trap 'echo term' TERM; setsid sleep 654 & echo ready; while :; do sleep 0.1; done")
    until(lambda: sleepers(lab) and "ready" in lab.ada.log(job.id))
    lab.ada.cancel(job.id)
    assert lab.ada.finish(job).state == "cancelled"
    assert lab.ada.log(job.id).split() == ["ready", "term"]
    assert not sleepers(lab) and not containers(lab, host)


@pytest.mark.parametrize(
    ("command", "flags", "code"),
    [
        ("trap '' TERM; sleep 654", {"time": "3s"}, "time_limit"),
        ("sleep 654 & head -c 300000000 /dev/zero | tr '\\0' x | sort", {"mem": "64M"}, "memory_limit"),
        ("sleep 654 & exit 3", {}, "exit"),
    ],
)
def test_no_end_leaves_a_container(lab, host, command, flags, code):
    assert lab.ada.finish(submit(lab, host, command, **flags)).reason_code == code
    assert not sleepers(lab) and not containers(lab, host)


def test_a_container_is_removed_after_its_supervisor_and_client_were_killed(lab, host):
    job = submit(lab, host, ["env", "-i", f"PLACE={lab.folder}", "sleep", "654"])
    [pid] = until(lambda: sleepers(lab))
    for each in lab.processes_on(host, "ada", b"\0supervisor\0") + lab.processes_on(host, "ada", b"\0--interactive\0"):
        os.kill(each, signal.SIGKILL)
    assert lab.ada.finish(job).reason_code == "lost"
    assert not is_alive(pid) and not containers(lab, host)


def test_the_signal_for_a_checkpoint_arrives_and_the_folder_is_kept(lab, host):
    saved = "$WORKBENCH_CHECKPOINT_DIR/saved"
    line = f"cat {saved} && exit; trap 'echo step > {saved}; exit 1' USR1; while :; do sleep 0.1; done"
    assert output(lab, submit(lab, host, line, time="6s", resume=1)).split() == ["step"]


def test_shells_land_inside(lab, host):
    port = free_port()
    job = submit(lab, host, f"httpd -p 127.0.0.1:{port} -h /; sleep 654", env={"OWN": "x"})
    until(lambda: sleepers(lab))
    line = f"echo $OWN $(wget -qO- http://127.0.0.1:{port}/tiny); test $PWD = $WORKBENCH_SANDBOX"
    assert lab.ada.wb("shell", "--job", job.id, "--", "sh", "-c", line) == (0, "x inside\n", "")
    config = lab.ada.write("ssh_config", lab.ada.wb("ssh-config").out)
    assert lab.ada.sh("ssh", "-F", config, f"{job.id}.workbench", line) == (0, "x inside\n", "")
    assert lab.ada.wb("shell", "--image", "tiny.tar", "--host", host, stdin="cat /tiny").out == "inside\n"


def test_ports_and_files_come_out_and_guests_end_with_their_clients(lab, host):
    job = submit(lab, host, "echo saved >file; exec httpd -f -p 127.0.0.1:$PORT -h /", port="auto")
    with lab.ada.spawn(sys.executable, "-m", "workbench", "forward", job.id, stdout=subprocess.PIPE) as forward:
        try:
            url = forward.stdout.readline().decode().strip()
            assert lab.ada.sh("busybox", "wget", "-qO-", f"{url}tiny").out == "inside\n"
        finally:
            forward.terminate()
    config = lab.ada.write("ssh_config", lab.ada.wb("ssh-config").out)
    assert lab.ada.sh("scp", "-F", config, f"{job.id}.workbench:file", "copy").status == 0
    assert (lab.ada.project / "copy").read_text() == "saved\n"
    shell = sys.executable, "-m", "workbench", "shell", "--job", job.id, "--"
    for way in (shell, ("ssh", "-F", config, f"{job.id}.workbench")):
        with lab.ada.spawn(*way, "sleep", "654", stdin=subprocess.DEVNULL) as client:
            try:
                until(lambda: sleepers(lab), 20)
            finally:
                client.terminate()
        until(lambda: not sleepers(lab), 15)
    assert lab.ada.show(job.id).state == "running"


def test_the_ranks_of_a_gang_reach_each_other(lab, host):
    serve = "httpd -p 127.0.0.1:$MASTER_PORT -h /; until [ -e ~/met ]; do sleep 0.1; done"
    ask = "until wget -qO- http://127.0.0.1:$MASTER_PORT/tiny; do sleep 0.1; done; touch ~/met"
    job = submit(lab, host, f"if [ $RANK = 0 ]; then {serve}; else {ask}; fi", nodes=2, pack=True)
    assert "inside" in output(lab, job)


def test_a_sif_goes_only_to_apptainer(lab):
    require("apptainer")
    built = lab.ada.submit("apptainer build -F t.sif docker-archive:tiny.tar", stage="tiny.tar", host="apptainer")
    output(lab, built)
    lab.ada.collect(built.id)
    with pytest.raises(Refused, match="has no apptainer to run the image"):
        submit(lab, "podman", ["true"], image="t.sif")
    job = submit(lab, None, ["cat", "/tiny"], image="t.sif", array="0-2")
    assert output(lab, job).count("inside") == 3
    assert {task.host for task in lab.ada.tasks(job.id)} == {"apptainer"}


@pytest.mark.parametrize("host", ["podman", "apptainer"], indirect=True)
def test_an_oci_archive_runs(lab, host):
    write_archive(lab.ada.project / "oci.tar", "oci")
    assert output(lab, submit(lab, host, ["cat", "/tiny"], image="oci.tar")) == "inside\n"


def test_an_image_that_cannot_be_pulled_fails_the_job_once(lab, host):
    job = lab.ada.finish(submit(lab, host, ["true"], image=f"127.0.0.1:{free_port()}/none:1", array="0-49", cpus=4))
    assert job.reason_code == "preparation_failed"
    assert "connection refused" in job.reason
    assert sum(task.attempt for task in lab.ada.tasks(job.id)) == 1


def test_a_marathon_app_runs_its_entry_point_with_volumes_and_checks(lab, host):
    output(lab, submit(lab, host, ["true"]))
    (place := lab.scratch / f"volume-{host}").mkdir()
    place.chmod(0o777)
    line = "touch /kept/made; touch /fixed/no || echo read-only; echo $MESOS_SANDBOX; sleep 654"
    volumes = [
        {"hostPath": str(place), "containerPath": "/kept", "mode": "RW"},
        {"hostPath": str(place), "containerPath": "/fixed", "mode": "RO"},
    ]
    app = {
        "id": f"/{host}",
        "instances": "*",
        "host": host,
        "args": ["sh", "-c", line],
        "container": {"docker": {"image": "./tiny.tar" if host == "apptainer" else NAME}, "volumes": volumes},
        "healthChecks": [{"command": "test -e /tiny -a -n $PORT0", "intervalSeconds": 1}],
    }
    lab.configure(access=ACCESS | {"admins": ["ada"]})
    lab.ada.service_apply(app)
    until(lambda: lab.ada.services()[0].healthy)
    until(lambda: sleepers(lab))
    until(lambda: "sandbox" in lab.ada.log(f"/{host}"))
    assert set(lab.ada.log(f"/{host}").split()) >= {"entered", "read-only", "/mnt/mesos/sandbox"}
    assert (place / "made").stat().st_uid == uid_of("ada")
    lab.ada.service_remove(f"/{host}")
    until(lambda: not sleepers(lab))


def test_a_task_ends_well_though_its_runners_zipapp_was_removed(lab, host):
    job = submit(lab, host, "until [ -e ~/go ]; do sleep 0.1; done; rm ~/go")
    lab.ada.until_state(job, "running")
    for zipapp in lab.home_on(host, "ada").glob(".local/state/workbench/hosts/*/*/*.pyz"):
        zipapp.unlink()
    (lab.home_on(host, "ada") / "go").touch()
    assert lab.ada.finish(job).state == "succeeded"
    assert not containers(lab, host)
