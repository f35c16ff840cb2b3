"""`files`, `collect --follow`, and copies over a link that drops."""

import json
import os
from pathlib import Path

import pytest

from tests.lab import until
from tests.slowlink import slowed

MIB = 2**20


def text_of(path):
    return Path(path).read_text() if os.path.exists(path) else None


def test_files_lists_what_each_task_has(common_lab):
    lab = common_lab
    job = lab.wait(lab.client.submit("mkdir out; printf abc > out/m.pt; : > top", array="0-1"))
    assert [(file.task, file.path, file.size) for file in lab.client.files(job.id, "out")] == [
        (f"{job.id}.{index}", "out/m.pt", 3) for index in range(2)
    ]
    assert [row["path"] for row in json.loads(lab.wb("files", f"{job.id}.1", "--json").out)] == ["out/m.pt", "top"]
    absent = lab.wb("files", job.id, "absent")
    assert absent.status == 1 and "No file of job" in absent.err


def test_following_keeps_a_copy_current_and_appends_in_place(common_lab):
    lab = common_lab
    script = f"echo 1 > log; echo a > best; {lab.gate('a')}; echo 2 >> log; echo b > best; {lab.gate('b')}; echo > end"
    job = lab.client.submit(script, hold=True)
    follower = lab.spawn("collect", job.id, "here", "--follow")
    lab.client.release(job.id)
    until(lambda: (text_of("here/log"), text_of("here/best")) == ("1\n", "a\n"))
    with open("here/log") as reader:
        assert reader.read() == "1\n"
        lab.open_gate("a")
        assert until(reader.read) == "2\n"
    until(lambda: text_of("here/best") == "b\n")
    lab.open_gate("b")
    assert follower.communicate(timeout=60) == ("here/best\nhere/end\nhere/log\n", "")
    assert sorted(os.listdir("here")) == ["best", "end", "log"]


def test_collecting_again_fetches_only_the_blocks_that_differ(common_lab):
    lab, fetched = common_lab, []
    job = lab.wait(lab.client.submit(f"head -c {3 * MIB + 5} /dev/urandom > big; echo abc > cut; : > empty"))
    whole = {path: Path(path).read_bytes() for path in lab.client.collect(job.id)}
    with open("big", "r+b") as file:
        file.seek(MIB + 7)
        file.write(b"damaged!")
    Path("cut").write_text("abc\nand more")
    Path("empty").write_text("not")
    lab.client.collect(job.id, progress=lambda done, _: fetched.append(done))
    assert fetched[-1] == MIB and {path: Path(path).read_bytes() for path in whole} == whole


@pytest.mark.slow
def test_copies_go_on_after_a_dropped_link(make_lab):
    lab, data = make_lab(ssh=True), os.urandom(40 * MIB)
    Path("big").write_bytes(data)
    with slowed(lab) as link:
        lab.up()
        link.cut_at = 30 * MIB
        job = lab.wait(lab.client.submit("cp big result", stage="big"))
        assert job.state == "succeeded" and link.cut_at is None and link.carried[0] < 50 * MIB
        link.cut_at = sum(link.carried) + 30 * MIB
        assert lab.client.collect(job.id) == ["result"] and Path("result").read_bytes() == data
        assert link.cut_at is None and link.carried[1] < 52 * MIB
