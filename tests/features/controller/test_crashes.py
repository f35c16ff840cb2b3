import os
import signal

import pytest

from tests.lab import is_alive, until

TASKS = 200


def kill_controller(lab):
    lab.kill_controller()


def cut_links(lab):
    for host in lab.ssh.hosts.values():
        assert host.link_pids()
        host.cut_links()


def kill_runners(lab):
    for host in lab.client.hosts():
        os.kill(host.runner_pid, signal.SIGKILL)


@pytest.mark.parametrize("fault", [kill_controller, cut_links, kill_runners])
def test_every_task_of_an_array_runs_exactly_once_through_a_fault(make_lab, fault):
    lab = make_lab({"n1": {"cpus": 4}, "n2": {"cpus": 4}}, ssh=True).up()
    tally = lab.scratch / "tally"
    tally.touch()
    # The fault meets tasks in every phase, and task 0 ends only after it.
    script = f"i=$WORKBENCH_TASK_INDEX; echo $i >> {tally}; [ $i != 0 ] || {lab.gate()}; echo log $i; exit $((i % 5))"
    job = lab.client.submit(script, array=f"0-{TASKS - 1}")
    until(lambda: len(tally.read_text().split()) >= TASKS // 4)
    fault(lab)
    lab.open_gate()

    lab.wait(job)
    assert sorted(map(int, tally.read_text().split())) == list(range(TASKS))
    tasks = lab.client.tasks(job.id, all=True)
    assert [(task.index, task.attempt, task.exit_code) for task in tasks] == [(i, 1, i % 5) for i in range(TASKS)]
    lab.up()
    assert [lab.log(task.id) for task in tasks] == [f"log {i}\n" for i in range(TASKS)]
    assert [host.free.cpus for host in lab.client.hosts()] == [4, 4]


def test_run_keeps_streaming_through_a_killed_controller(make_lab):
    lab = make_lab()
    run = lab.spawn("run", "--", "sh", "-c", f"echo before; {lab.gate()}; echo after; exit 4")
    assert run.stdout.readline() == "before\n"
    lab.kill_controller()
    lab.open_gate()
    assert (run.communicate()[0], run.returncode) == ("after\n", 4)


def test_ids_are_neither_lost_nor_reused_after_a_kill(make_lab):
    lab = make_lab()
    ended = lab.wait(lab.client.submit(["true"])).id
    held = lab.client.submit(["true"], hold=True).id
    lab.kill_controller()
    later = lab.client.submit(["true"]).id
    assert ended < held < later
    assert sorted(job.id for job in lab.client.jobs(all=True)) == [ended, held, later]


def test_a_cancel_given_while_the_host_is_away_is_carried_out_after_a_kill(make_lab):
    lab = make_lab(ssh=True)
    job = lab.client.submit("echo $$; exec sleep 600")
    pid = int(until(lambda: lab.log(job.id)))
    lab.ssh.hosts["n1"].stop()
    until(lambda: lab.host("n1").state == "unreachable")
    lab.client.cancel(job.id)
    assert is_alive(pid) and lab.client.show(job.id).ended_at is None
    lab.kill_controller()
    lab.ssh.hosts["n1"].start()
    assert lab.wait(job).state == "cancelled"
    assert not is_alive(pid)
