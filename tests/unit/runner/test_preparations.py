"""What a host makes once for all its tasks."""

import os
from pathlib import Path

import pytest

from workbench.runner.files import eviction, preparations
from workbench.runner.files.preparations import Holds, PreparationFailed
from workbench.runner.records import Folder


@pytest.fixture
def folder(tmp_path):
    return Folder(str(tmp_path))


def finish(steps):
    for _ in range(100):
        try:
            next(steps)
        except StopIteration as end:
            return end.value
    raise AssertionError("it is still waiting")


def maker(made, failure=None):
    def make(path):
        made.append(path)
        Path(path, "half").write_text("12345")
        yield
        if failure:
            raise PreparationFailed(failure)
        Path(path, "rest").touch()

    return make


def test_tasks_that_ask_together_share_one_and_never_see_half_of_it(folder):
    made = []
    first, second = (Holds(folder).obtain("k", maker(made)) for _ in range(2))
    next(first)
    assert all(next(second) for _ in range(5))
    assert preparations.keys(folder) == []
    assert finish(first) == finish(second) == made[0]
    assert (len(made), preparations.keys(folder)) == (1, ["k"])


def test_a_waiter_takes_over_from_a_maker_that_was_stopped(folder):
    made = []
    first, second = (Holds(folder).obtain("k", maker(made)) for _ in range(2))
    next(first), next(second)
    first.close()
    assert sorted(os.listdir(finish(second))) == ["half", "rest"]
    assert not os.path.exists(made[0])


def test_a_failure_reaches_those_that_waited_and_a_later_task_tries_again(folder):
    made = []
    first, second = (Holds(folder).obtain("k", maker(made, "no such\npackage")) for _ in range(2))
    next(first), next(second)
    for steps in (first, second):
        with pytest.raises(PreparationFailed, match="no such\npackage"):
            finish(steps)
    assert len(made) == 1
    assert finish(Holds(folder).obtain("k", maker(made))) == made[1]


def test_one_that_is_spoilt_is_made_anew_beside_the_one_in_use(folder):
    made = []
    old = finish(Holds(folder).obtain("k", maker(made)))
    new = finish(Holds(folder).obtain("k", maker(made), lambda path: path != old))
    assert made == [old, new]
    assert os.path.isdir(old)


def test_eviction_takes_the_least_recently_used_and_spares_those_in_use(folder, monkeypatch):
    folder.create()
    holds = {key: Holds(folder) for key in ("held", "old", "new")}
    for age, (key, each) in enumerate(holds.items()):
        finish(each.obtain(key, maker([])))
        if key != "held":
            each.release()
        os.utime(f"{folder.root}/prepared/{key}/use", (age + 1, age + 1))
    monkeypatch.setattr(eviction, "_disk", lambda _: (10 * (3 - len(preparations.keys(folder))), 100))
    eviction.keep_reserve(folder)
    assert preparations.keys(folder) == ["held", "new"]
    eviction.make_room(folder, 50)
    assert os.listdir(f"{folder.root}/prepared") == ["held"]
