import shutil

import pytest

from tests.lab import is_alive, until
from tests.sshlab import free_port
from workbench.model.errors import InputError, Refused


def reload(lab, hosts):
    lab.rewrite(hosts)
    lab.client.reload()


def test_added_and_enlarged_hosts_take_the_waiting_tasks(make_lab):
    lab = make_lab({"n1": {"cpus": 1}})
    job = lab.until_state(lab.client.submit(lab.gate(), array="0-2"), "running")
    runner = lab.host("n1").runner_pid
    reload(lab, {"n1": {"cpus": 2}, "n2": {"cpus": 1}})
    until(lambda: lab.client.show(job.id).counts == {"running": 3})
    assert lab.host("n1").runner_pid == runner

    reload(lab, {"n1": {"cpus": 1}, "n2": {"cpus": 1}})
    assert (lab.host("n1").tasks, lab.host("n1").free.cpus) == (2, 0)
    with pytest.raises(InputError, match="lots"):
        reload(lab, {"n1": {"cpus": "lots"}})
    assert len(lab.client.hosts()) == 2
    lab.open_gate()
    assert lab.wait(job).counts == {"succeeded": 3}


def test_a_removed_host_leaves_once_its_task_has_ended_even_across_a_kill(make_lab):
    lab = make_lab(2)
    job = lab.until_state(lab.client.submit(f"{lab.gate()}; exit 6", host="n2"), "running")
    reload(lab, 1)
    assert lab.host("n2").state == "draining"
    lab.kill_controller()
    runner = lab.up().host("n2").runner_pid
    lab.open_gate()
    assert lab.wait(job).exit_code == 6
    until(lambda: [host.name for host in lab.client.hosts()] == ["n1"])
    until(lambda: not is_alive(runner))


def test_a_busy_host_may_change_its_key_but_not_its_address(make_lab):
    lab = make_lab(ssh=True)
    job = lab.until_state(lab.client.submit(f"{lab.gate()}; echo once"), "running")
    runner = lab.host("n1").runner_pid
    with pytest.raises(Refused, match="address or port of n1"):
        reload(lab, {"n1": {"address": "127.0.0.1", "port": free_port()}})
    reload(lab, {"n1": {"ssh": {"identity_file": str(lab.ssh.identity_file)}}})
    until(lambda: lab.host("n1").runner_pid not in (None, runner))
    lab.open_gate()
    assert (lab.wait(job).state, lab.log(job.id)) == ("succeeded", "once\n")


def test_a_new_work_dir_waits_for_the_task_that_runs_in_the_old_one(make_lab):
    lab = make_lab()
    job = lab.until_state(lab.client.submit(f"{lab.gate()}; exit 6"), "running")
    with pytest.raises(Refused, match="work_dir of n1"):
        reload(lab, {"n1": {"work_dir": str(lab.folder / "moved")}})
    lab.kill_controller()
    lab.open_gate()
    assert lab.wait(job).exit_code == 6

    lab.client.reload()
    later = lab.wait(lab.client.submit("echo $WORKBENCH_SANDBOX"))
    assert lab.log(later.id).startswith(str(lab.folder / "moved"))


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("apptainer", path="/usr/local/bin:/usr/bin"), reason="the host has it already")
def test_the_first_job_after_a_start_is_not_refused_for_what_a_host_lacked_before(make_lab):
    lab = make_lab(ssh=True).up()
    with pytest.raises(Refused, match="has no apptainer"):
        lab.client.submit(["true"], image="library://tiny", dry_run=True)
    lab.client.down()
    (lab.ssh.hosts["n1"].home / "bin/apptainer").symlink_to("/bin/false")
    assert lab.client.submit(["true"], image="library://tiny", hold=True).state == "held"
