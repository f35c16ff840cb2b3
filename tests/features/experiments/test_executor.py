"""Python functions as tasks, on hosts that have neither cloudpickle nor the submitter's files."""

import os
import sys
import threading
from concurrent.futures import CancelledError, Executor, as_completed, wait
from pathlib import Path

import pytest

from tests.lab import until
from workbench import InputError, TaskFailed

SCRIPT = """
import dataclasses, time
from helpers.maths import double
from workbench import Client

@dataclasses.dataclass
class Box:
    value: int

def work(number):
    return Box(double(number))

executor = Client().executor()
print(list(executor.map(work, range(3))) == [Box(0), Box(2), Box(4)])
executor.submit(work, 4).add_done_callback(lambda future: time.sleep(0.3) or print(future.result()))
"""


def test_a_script_sends_its_own_functions_classes_and_modules_and_waits_at_exit(common_lab):
    lab = common_lab
    (lab.project / "helpers").mkdir()
    (lab.project / "helpers" / "maths.py").write_text("def double(x):\n    return 2 * x\n")
    (lab.project / "main.py").write_text(SCRIPT)
    assert lab.wb("main.py", program=[sys.executable]) == (0, "True\nBox(value=8)\n", "")


def test_values_exceptions_and_deaths_come_back(common_lab):
    def divide(number):
        return 1 / number

    with common_lab.client.executor(env={"WHO": "me"}) as executor:
        assert isinstance(executor, Executor)
        large = executor.submit(lambda data, *, times: data * times + os.environb[b"WHO"], b"x" * 2**20, times=3)
        raising, dying = executor.submit(divide, 0), executor.submit(os._exit, 7)
        unpicklable = executor.submit(lambda: (each for each in "ab"))
        assert len(list(as_completed([large, raising, dying, unpicklable], timeout=60))) == 4
    assert large.result() == b"x" * 3 * 2**20 + b"me"
    assert isinstance(raising.exception(), ZeroDivisionError) and "in divide" in str(raising.exception().__cause__)
    assert isinstance(dying.exception(), TaskFailed) and "exit 7" in str(dying.exception())
    assert "cannot pickle" in str(unpicklable.exception())
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(divide, 1)
    with pytest.raises(InputError, match="takes no `nodes`"):
        common_lab.client.executor(nodes=2)


def test_a_waiting_call_is_cancelled_in_the_queue_too(common_lab):
    lab = common_lab
    with lab.client.executor(host="n1", cpus=2) as executor:
        first, second, third = (executor.submit(os.system, lab.gate()) for _ in range(3))
        until(lambda: first.running() and third.task)
        assert not first.cancel() and second.cancel()
        assert wait([second], timeout=60).done == {second}
        job, index = map(int, second.task.split("."))
        until(lambda: lab.client.tasks(job)[index].state == "cancelled")
        lab.client.cancel(third.task)
        assert "cancelled" in str(third.exception(timeout=60))
        lab.open_gate()
    assert first.result() == 0
    with pytest.raises(CancelledError):
        second.result()


def test_calls_get_what_the_projects_defaults_stage(make_lab):
    lab = make_lab()
    (lab.project / "conf").mkdir()
    (lab.project / "conf/a").write_text("staged")
    (lab.project / "rows").write_text("data")
    (lab.project / ".workbench.yaml").write_text("stage: [conf]\ndata: ['rows:in']\n")
    with lab.client.executor() as executor:
        assert list(executor.map(lambda name: Path(name).read_text(), ("conf/a", "in"))) == ["staged", "data"]
    (lab.project / ".workbench.yaml").write_text("workdir: /tmp\n")
    with pytest.raises(InputError, match=r"`workdir` of the project's \.workbench\.yaml"):
        lab.client.executor()


def test_another_version_of_python_is_named(common_lab):
    if not (python := os.environ.get("WORKBENCH_TEST_PYTHON38")):
        pytest.skip("WORKBENCH_TEST_PYTHON38 names no Python 3.8")
    with common_lab.client.executor(python=python) as executor:
        future = executor.submit(int)
    with pytest.raises(TaskFailed, match=rf"made with Python 3\.{sys.version_info.minor}, and .* is 3\.8\."):
        future.result()


@pytest.mark.slow
def test_calls_outlive_a_crash_of_the_controller_and_a_broken_link(make_lab):
    lab = make_lab(ssh=True)
    with lab.client.executor() as executor:
        futures = [executor.submit(lambda n, gate: os.system(gate) + n, n, lab.gate()) for n in range(6)]
        until(futures[0].running)
        lab.kill_controller()
        lab.open_gate()
        futures[0].result(timeout=60)
        lab.ssh.hosts["n1"].cut_links()
    assert [future.result() for future in futures] == list(range(6))


@pytest.mark.slow
def test_callbacks_that_shut_the_executor_down_do_not_wait_for_each_other(common_lab):
    executor, both, returned = common_lab.client.executor(), threading.Barrier(2, timeout=30), []

    def shut_down(future):
        both.wait()
        executor.shutdown()
        returned.append(future.result())

    for number in (-1, -2):
        executor.submit(abs, number).add_done_callback(shut_down)
    until(lambda: sorted(returned) == [1, 2], 30)
    executor.shutdown()
