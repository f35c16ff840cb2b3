"""A bad script costs its own request and nothing else."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.features.policy.scripts import policy
from tests.lab import is_alive, until
from workbench import Refused


def for_bad_jobs(code):
    return policy(f"if job_desc.name == 'bad' then {code} end")


def test_an_endless_pcall_loop_is_refused_while_jobs_carry_on(lab):
    loop = "slurm.log_info('spinning') while true do pcall(function() while true do end end) end"
    lab.client.policy_apply(text=for_bad_jobs(loop))
    running = lab.until_state(lab.client.submit(lab.gate()), "running")
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(lab.client.submit, "true", name="bad")
        until(lambda: "spinning" in [line.message for line in lab.client.policy_show().log])
        assert not stuck.done()
        queued = pool.submit(lab.client.submit, "true")
        lab.open_gate()
        assert lab.wait(running).state == "succeeded"
        with pytest.raises(Refused, match=":3: it did not finish within 2 seconds"):
            stuck.result()
        assert lab.wait(queued.result()).state == "succeeded"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("local t = {} for i = 1, 1e9 do t[i] = ('x'):rep(2^16) .. i end", ":3: not enough memory"),
        ("string.find(('a'):rep(200), ('a-'):rep(30) .. 'b')", "it did not finish"),
        ("os.exit(0)", ":3: a policy cannot call os.exit"),
        ("error({})", ":3: an error that is a table"),
        ("os.execute('kill -9 $PPID')", ":3: its process ended"),
        ("job_desc.req_nodes = 'n['", "cannot be used: req_nodes"),
    ],
)
def test_a_fault_refuses_only_its_request(lab, code, message):
    lab.client.policy_apply(text=for_bad_jobs(code))
    with pytest.raises(Refused, match=message):
        lab.client.submit("true", name="bad")
    assert lab.client.submit("true", dry_run=True).name == "true"


def hanging_child(lab):
    pids = lab.scratch / "pids"
    lab.client.policy_apply(text=for_bad_jobs(f"io.popen('echo $$ $PPID > {pids}; exec sleep 600'):read()"))
    return lambda: pids.exists() and list(map(int, pids.read_text().split()))


def test_a_hanging_child_is_killed_with_the_worker(lab):
    pids = hanging_child(lab)
    with pytest.raises(Refused, match=":3: it did not finish"):
        lab.client.submit("true", name="bad")
    until(lambda: not any(map(is_alive, pids())))


def test_the_worker_and_its_children_die_with_the_controller(make_lab):
    lab = make_lab()
    pids, controller = hanging_child(lab), lab.client.status().pid
    submitter = lab.spawn("submit", "--name", "bad", "--", "true")
    started = until(pids)
    submitter.kill()
    os.kill(controller, signal.SIGKILL)
    until(lambda: not any(map(is_alive, started)))
