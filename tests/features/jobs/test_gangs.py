"""Jobs that span hosts, over real SSH."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from tests.lab import Lab, is_alive, until
from workbench.runner.batch.srun import Refusal, _layout

HOSTS = {f"n{number}": {"cpus": 1} for number in range(1, 5)}


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("gangs"), HOSTS, ssh=True, scheduling={"checkpoint_time": "1s"}) as lab:
        yield lab.up()


@pytest.fixture
def lab(shared_lab, monkeypatch):
    monkeypatch.chdir(shared_lab.project)
    return shared_lab.up()


def pids_in(lab, job, count):
    until(lambda: "starting" not in lab.client.show(job.id).counts)  # Such a rank is requeued, not preempted.
    return until(lambda: len(found := lab.log(job.id).splitlines()) == count and [int(x.split()[1]) for x in found])


def test_two_wide_gangs_both_finish_and_their_ranks_meet(lab):
    Path("meet.py").write_text(
        "import os, socket, time\n"
        "env = os.environ; place = env['MASTER_ADDR'], int(env['MASTER_PORT'])\n"
        "if env['RANK'] == '0':\n"
        "    server = socket.create_server(place)\n"
        "    print(sorted(server.accept()[0].recv(9) for _ in range(int(env['WORLD_SIZE']) - 1)))\n"
        "else:\n"
        "    while (peer := socket.socket()).connect_ex(place): time.sleep(0.02)\n"
        "    peer.send(env['NODE_RANK'].encode())\n"
        "open('who', 'w').write(env['WORKBENCH_HOST'] + ' ' + env['WORKBENCH_HOSTS'])\n"
    )
    jobs = [lab.client.submit(["python3", "meet.py"], nodes=3, collect="who") for _ in range(2)]
    assert [lab.wait(job).state for job in jobs] == ["succeeded"] * 2
    assert lab.log(jobs[1].id) == lab.log(jobs[1].id, follow=True) == "[0] [b'1', b'2']\n"
    hosts = [task.host for task in lab.client.tasks(jobs[1].id)]
    results = sorted(lab.client.collect(jobs[1].id, "results"))
    assert [Path(path).read_text() for path in results] == [f"{host} {','.join(hosts)}" for host in hosts]


def test_killing_a_rank_ends_the_whole_gang_and_a_retry_restarts_it(lab):
    script = "[ $WORKBENCH_ATTEMPT = 2 ] && exec echo again; setsid sleep 600 & echo $!; echo $$; wait"
    job = lab.client.submit(script, nodes=3, retries=1)
    pids = pids_in(lab, job, 6)
    os.kill(pids[3], signal.SIGKILL)
    assert lab.wait(job).state == "succeeded"
    assert not any(map(is_alive, pids))
    assert lab.log(job.id) == "[0] again\n[1] again\n[2] again\n"


def test_ranks_that_fail_in_one_round_do_not_stop_their_own_retry(make_lab):
    lab = make_lab(2).up()  # Local hosts, whose reports need no thread to arrive.
    script = f'[ "$WORKBENCH_ATTEMPT" = 2 ] || {{ {lab.gate("crash")}; exit 1; }}'
    job = lab.client.submit(script, nodes=2, retries=1)
    until(lambda: lab.client.show(job.id).counts == {"running": 2})
    controller = lab.client.status().pid
    os.kill(controller, signal.SIGSTOP)
    try:
        lab.open_gate("crash")
        records = list(lab.folder.rglob("*.record"))
        until(lambda: sum('"ended"' in record.read_text() for record in records) == 2)
        time.sleep(0.2)  # For both reports to be sent. If they are late, the test merely shows less.
    finally:
        os.kill(controller, signal.SIGCONT)
    assert lab.wait(job).state == "succeeded"


@pytest.mark.parametrize("cancel", [False, True])
def test_no_rank_starts_until_every_host_is_staged(lab, cancel):
    Path("data").write_bytes(os.urandom(100))
    mark, slow = lab.scratch / f"started-{cancel}", lab.host("n2").runner_pid
    os.kill(slow, signal.SIGSTOP)
    try:
        job = lab.client.submit(f"touch {mark}", nodes=2, host="n1,n2", stage="data", cpus=0.5)
        # The same files reach n1 for a later job, which then runs to its end.
        assert lab.wait(lab.client.submit(["cat", "data"], host="n1", stage="data", cpus=0.5)).state == "succeeded"
        assert lab.client.show(job.id).state == "starting"
        if cancel:
            lab.client.cancel(job.id)
        assert not mark.exists()
    finally:
        os.kill(slow, signal.SIGCONT)
    assert (lab.wait(job).state, mark.exists()) == (("cancelled", False) if cancel else ("succeeded", True))


def test_a_gang_fails_whole_if_its_files_are_lost(lab):
    Path("lost").write_bytes(content := os.urandom(100))
    job = lab.client.submit(["true"], nodes=2, stage="lost", hold=True)
    next(
        path
        for path in lab.state_dir.rglob("*")
        if path.is_file() and path.stat().st_size == 100 and path.read_bytes() == content
    ).unlink()
    lab.client.release(job.id)
    ended = lab.wait(job)
    assert (ended.state, ended.started_at) == ("failed", None)
    assert "cannot stage" in ended.reason


def test_a_checkpointed_gang_resumes_whole_on_other_hosts(lab):
    script = """cd $WORKBENCH_CHECKPOINT_DIR; [ "$WORKBENCH_RESUMED" ] && exec cat saved
        trap 'echo rank $RANK >saved; exit' USR1; echo $$; while :; do sleep 0.03; done"""
    job = lab.client.submit(script, nodes=2, time="1h", preempt="checkpoint")
    pids_in(lab, job, 2)
    before = [task.host for task in lab.client.tasks(job.id)]
    booking = lab.client.reserve(now=True, force=True, for_="1h", nodes=2, host=before)
    assert lab.wait(job).state == "succeeded"
    lab.client.lease_cancel(booking.id)
    assert lab.log(job.id) == "[0] rank 0\n[1] rank 1\n"
    assert {task.host for task in lab.client.tasks(job.id)}.isdisjoint(before)


def test_a_gang_is_suspended_and_resumed_whole(lab):
    job = lab.client.submit(f"echo $$; {lab.gate('woken')}", nodes=2, host="n1,n2", time="1h", preempt="suspend")
    pids = pids_in(lab, job, 2)
    booking = lab.client.reserve(at="+2s", for_="1h", host="n2")
    until(lambda: all(") T " in Path(f"/proc/{pid}/stat").read_text() for pid in pids))
    lab.open_gate("woken")
    lab.client.lease_cancel(booking.id)
    assert lab.wait(job).state == "succeeded"
    assert [task.attempt for task in lab.client.tasks(job.id)] == [1, 1]


def test_srun_spans_hosts_and_outlives_the_controller(lab):
    lines = [
        "srun -l sh -c 'echo $SLURM_NODEID $SLURMD_NODENAME; exit $((SLURM_PROCID * 7))' 2>/dev/null | sort",
        "srun -K sh -c '[ $SLURM_PROCID = 0 ] && exit 5; sleep 600' 2>/dev/null; echo $?",
        f"""srun -w ${{WORKBENCH_HOSTS#*,}} sh -c "echo waiting; {lab.gate("back")}; echo after; exit 3" """,
    ]
    job = lab.client.sbatch(wrap="\n".join(lines), nodes=2)
    until(lambda: "waiting" in lab.log(job.id))
    lab.kill_controller()
    lab.open_gate("back")
    assert lab.wait(job).exit_code == 3
    first, second = (task.host for task in lab.client.tasks(job.id))
    assert lab.log(job.id).splitlines()[:5] == [f"0: 0 {first}", f"1: 1 {second}", "5", "waiting", "after"]


def test_srun_lays_copies_out_in_blocks():
    hosts = ["a01", "a02", "a03"]
    assert _layout({"ntasks": "4"}, hosts) == {0: 2, 1: 1, 2: 1}
    assert _layout({"nodelist": "a[02-03]"}, hosts) == _layout({"relative": "1"}, hosts) == {1: 1, 2: 1}
    with pytest.raises(Refusal, match="b is not one of"):
        _layout({"nodelist": "b"}, hosts)


def test_exec_runs_on_full_and_drained_hosts_and_names_silent_ones(make_lab):
    hosts = {"n1": {}, "n2": {}, "off": {"transport": "ssh", "address": "127.0.0.1", "port": 1}}
    lab = make_lab(hosts, partitions={"small": {"hosts": ["n1"], "default": True}})
    lab.until_state(lab.client.submit(lab.gate(), host="n1", exclusive=True), "running")
    lab.client.drain("n2")
    until(lambda: lab.host("off").state == "unreachable")
    status, out, err = lab.wb("exec", "--", "sh", "-c", "echo here; [ $WORKBENCH_HOST = n1 ]")
    assert (status, sorted(out.splitlines())) == (1, ["[n1] here", "[n2] here"])
    assert "n2 failed: exit 1" in err
    assert "off skipped: unreachable" in err
    assert lab.wb("exec", "--hosts", "n2", "--", "true") == (0, "", "")
    status, out, _ = lab.wb("exec", "--json", "--hosts", "n2", "--", "echo", "$HOME")
    assert (status, [(each["host"], each["stdout"]) for each in json.loads(out)]) == (0, [("n2", "$HOME\n")])
