"""`--from`, between hosts that share no disk."""

from pathlib import Path

import pytest

from tests.features.faults.disks import SmallDisk
from tests.lab import until
from workbench import InputError, Refused


def test_files_pass_from_host_to_host_and_replace_staged_ones(common_lab):
    lab, client = common_lab, common_lab.client
    make = """mkdir data; touch data/empty; seq 400000 > data/big; echo hi > 'data/a *'; chmod +x data/big
        ln -s big data/link
        head -c 2097152 /dev/zero > data/even; cat data/big data/even | cksum"""
    first = client.submit(f"{lab.gate()}; {make}", host="n1").id
    sweep = client.submit("mkdir out; echo {x} > out/m", grid="x=a,b", host="n1").id
    (lab.project / "data").mkdir()
    for number in range(40):  # Enough for a pack.
        (lab.project / ("data" if number % 2 else ".") / f"stale{number}").touch()
    check = "cat data/link data/even | cksum; test -x data/big -a -e stale0 && ls data; cat ?/out/m out/m"
    sources = [f"{first}:data/", f"{sweep}:out", f"{sweep}.1:out/m"]
    last = client.submit(check, from_=sources, stage=".", host="n2").id
    assert client.why(last).reason == f"waiting for job {first}"
    lab.open_gate()
    assert lab.wait(last).reason is None
    assert lab.log(last) == lab.log(first) + "a *\nbig\nempty\neven\nlink\na\nb\nb\n"
    passed_on = client.submit("cat data/link data/even | cksum", from_=f"{last}:data", host="n1")
    assert lab.log(lab.wait(passed_on).id) == lab.log(first)


def test_what_cannot_be_had_is_refused_or_fails_with_the_cause(common_lab):
    lab, client = common_lab, common_lab.client
    source = client.submit(f"{lab.gate()}; touch made; exit $WORKBENCH_TASK_INDEX", array="0-1").id
    missing, whole, good = (
        client.submit("true", from_=f"{source}{each}") for each in (".0:absent", ":made", ".0:made")
    )
    lab.open_gate()
    missing, whole = lab.wait(missing), lab.wait(whole)
    assert missing.state == "failed" and "absent of task" in missing.advice and "left no file there" in missing.advice
    assert (whole.state, whole.reason_code) == ("cancelled", "dependency_failed")
    assert lab.wait(good).state == "succeeded"
    client.retry(missing.id)
    assert lab.wait(missing).counts == {"failed": 1}
    for value, error, words in (
        (f"{source}:made", Refused, f"task {source}.1, whose files it needs, did not succeed"),
        (f"{source}.2:made", Refused, "has no task 2"),
        ("999999:made", Refused, "no job 999999"),
        (f"{source}.0:../made", InputError, "names nothing inside"),
        (str(source), InputError, "is not JOB:PATH"),
        ([f"{source}.0:a", f"{good.id}:a/b"], InputError, "would land on each other"),
    ):
        with pytest.raises(error, match=words):
            client.submit("true", from_=value)


@pytest.mark.slow
def test_a_waiting_pipeline_outlives_gc_a_silent_host_and_a_crash(make_lab):
    lab = make_lab(2, ssh=True).up()
    client = lab.client
    first = lab.wait(client.submit("echo 1 > a", host="n1")).id
    second = client.submit(f"{lab.gate()}; echo $WORKBENCH_RANK > b", nodes=2, pack=True, host="n2").id
    gang = client.submit("cat a b", from_=[f"{first}:a", f"{second}.1:b"], nodes=2, hold=True).id
    assert [(each.job, each.reason) for each in client.gc(older_than=0).spared] == [
        (first, f"job {gang} waits for its files")
    ]
    lab.ssh.hosts["n1"].stop()
    lab.open_gate()
    client.release(gang)
    until(lambda: f"still trying to copy the files of task {first}.0" in client.show(gang).reason)
    client.hold(gang)
    lab.kill_controller()
    lab.ssh.hosts["n1"].start()
    until(lambda: first in client.gc(older_than=0).jobs)
    client.release(gang)
    assert lab.wait(gang).state == "succeeded"
    assert [lab.log(f"{gang}.{rank}") for rank in (0, 1)] == ["1\n1\n"] * 2
    with pytest.raises(Refused, match="were cleared by gc"):
        client.submit("true", from_=f"{first}:a")


@pytest.mark.slow
def test_files_on_a_dead_host_fail_the_job_that_waits_for_them(make_lab):
    lab = make_lab(2, ssh=True).up()
    first = lab.wait(lab.client.submit("echo 1 > a", host="n1")).id
    lab.ssh.hosts["n1"].power_off()
    until(lambda: lab.host("n1").state == "unreachable")
    second = lab.client.submit("cat a", from_=f"{first}:a")
    lab.client.declare_dead("n1")
    ended = lab.wait(second)
    assert ended.state == "failed" and ended.advice.endswith("is on n1, which was declared dead.")


def test_on_a_shared_disk_the_script_is_staged_beside_the_files(make_lab):
    lab = make_lab()
    (lab.project / "show.sh").write_text("cat made; pwd")
    first = lab.client.submit(f"{lab.gate()}; echo hi > made").id
    second = lab.client.submit(["sh", "show.sh"], from_=f"{first}:made")
    lab.open_gate()
    lab.wait(second)
    assert lab.log(second.id) == f"hi\n{lab.client.tasks(second.id)[0].sandbox}\n"


@pytest.mark.slow
def test_jobs_that_wait_for_the_same_files_share_one_copy(make_lab):
    lab = make_lab()
    first = lab.client.submit(f"{lab.gate()}; head -c 20000000 /dev/urandom > big").id
    followers = [lab.client.submit("test -s big", from_=f"{first}:big", hold=True).id for _ in range(10)]
    lab.open_gate()
    lab.client.release(*followers)
    assert {lab.wait(each).state for each in followers} == {"succeeded"}
    runner = Path(f"/proc/{lab.host('n1').runner_pid}/io").read_text()
    assert int(runner.split("wchar:")[1].split()[0]) < 4 * 20_000_000


@pytest.mark.slow
def test_a_job_waits_until_the_controllers_disk_has_room_for_its_input(make_lab, tmp_path):
    lab = make_lab(state_dir=str(tmp_path / "disk/state"))
    with SmallDisk(tmp_path / "disk", size="12m") as disk:
        (disk.inside / "filler").write_bytes(bytes(7 << 20))
        assert disk.wb(lab, "submit", "--", "sh", "-c", "head -c 6M /dev/urandom >made").status == 0
        assert disk.wb(lab, "submit", "--from", "1:made", "--", "sh", "-c", "test -s ma*").status == 0
        until(lambda: "waiting for room" in disk.wb(lab, "why", 2).out)
        disk.make_room()
        assert disk.wb(lab, "wait", 2).status == 0
