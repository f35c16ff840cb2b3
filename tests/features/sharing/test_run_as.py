"""Under which account a member's work runs, and whose rights its files are read and written with."""

import functools
import http.server
import json
import threading

import pytest

from tests.features.sharing.machine import uid_of
from tests.features.sharing.sharedlab import ACCESS
from tests.lab import until
from workbench import InputError, Refused


def test_a_members_run_stages_runs_and_collects_as_that_member(lab):
    ada = lab.ada
    ada.write("work.sh", 'id -un; echo "$HOME"; stat -c %U work.sh > owner.txt')
    outcome = ada.wb("run", "--host", "n1", "--collect", "owner.txt", "--", "sh", "work.sh")
    assert (outcome.status, outcome.out) == (0, f"ada\n{lab.machine.home('ada')}\n"), outcome.err
    result = ada.project / "owner.txt"
    assert (result.read_text(), result.stat().st_uid) == ("ada\n", uid_of("ada"))
    assert list(lab.home_on("n1", "ada").rglob("work.sh")) and not list(lab.home_on("n1", "keeper").rglob("work.sh"))


def test_each_user_has_their_own_account_on_one_host(lab):
    jobs = {user: user.submit(["id", "-un"], host="n1") for user in (lab.ada, lab.bob, lab.keeper)}
    for user, job in jobs.items():
        assert (user.finish(job).user, user.log(job.id)) == (user.name, f"{user.name}\n")
        assert lab.keeper.log(job.id) == f"{user.name}\n"


def test_a_gang_and_its_srun_run_as_the_member_and_the_member_writes_the_output_file(lab):
    ada = lab.ada
    ada.write("a.sbatch", "#!/bin/sh\n#SBATCH -N 2 -o gang.out\nsrun sh -c 'echo $SLURMD_NODENAME $(id -un)' | sort\n")
    assert ada.finish(ada.sbatch("a.sbatch")).state == "succeeded"
    output = ada.project / "gang.out"
    assert (output.read_text(), output.stat().st_uid) == ("n1 ada\nn2 ada\n", uid_of("ada"))
    job = ada.submit(["id", "-un"], nodes=2)
    assert ada.finish(job).state == "succeeded"
    assert [ada.log(f"{job.id}.{rank}") for rank in (0, 1)] == ["ada\n", "ada\n"]


def test_a_shell_is_the_members_own(lab):
    outcome = lab.ada.wb("shell", "--host", "n1", "--", "sh", "-c", "id -un; cat; exit 3", stdin="typed\n")
    assert (outcome.status, outcome.out) == (3, "ada\ntyped\n"), outcome.err


def test_a_service_and_its_check_stay_the_members_when_an_admin_restarts_it(lab):
    checked = lab.scratch / "checked"
    check = {"protocol": "COMMAND", "command": {"value": f"touch {checked}"}, "delaySeconds": 0}
    app = {"id": "web", "cmd": "id -un; exec sleep 600", "cpus": 0.1, "healthChecks": [check]}
    first = lab.ada.service_apply(app).service.job
    until(lambda: lab.ada.service("web").healthy)
    assert checked.stat().st_uid == uid_of("ada")
    second = lab.keeper.service_restart("web").job
    assert first != second
    for job in (first, second):
        assert until(lambda: lab.ada.log(f"{job}.0")) == "ada\n"  # noqa: B023


def test_tasks_outlive_the_controller_and_run_once_and_no_member_starts_another(lab):
    ada, tally = lab.ada, lab.scratch / "tally"
    ends_meanwhile = ada.submit(f"id -un >> {tally}; {lab.gate('first')}; rm {lab.scratch}/busy; exit 4", host="n1")
    goes_on = ada.submit(f"id -un >> {tally}; {lab.gate('second')}; echo done", host="n1")
    busy = lab.scratch / "busy"
    assert ada.sh("touch", busy).status == 0
    for job in (ends_meanwhile, goes_on):
        ada.until_state(job, "running")
    lab.kill_controller()
    lab.open_gate("first")
    until(lambda: not busy.exists())

    for words in (["jobs"], ["up", "--take-over"], ["up", "--install"], ["serve"]):
        outcome = ada.wb(*words)
        assert outcome.status == 1 and "Only keeper can start the controller" in outcome.err, (words, outcome)
    copy = ada.write("copy.yaml", lab.cluster_file.read_text())
    outcome = ada.wb("-c", copy, "jobs")
    assert outcome.status == 1 and "put `owner: keeper` under `access`" in outcome.err
    assert not list(lab.machine.home("ada").rglob("controller.*"))

    lab.keeper.up()
    assert ada.finish(ends_meanwhile).exit_code == 4
    assert ada.show(goes_on.id).state == "running"
    lab.open_gate("second")
    assert (ada.finish(goes_on).state, ada.log(goes_on.id)) == ("succeeded", "done\n")
    assert tally.read_text() == "ada\nada\n"


def test_gc_waits_only_for_output_that_a_member_could_want(lab):
    discarded, wanted = (lab.ada.sbatch(wrap="true", output=name).id for name in ("none", "kept.out"))
    until(lambda: {lab.keeper.show(job).state for job in (discarded, wanted)} == {"succeeded"})
    until(lambda: discarded in lab.keeper.gc(older_than=0, dry_run=True).jobs)
    assert wanted in [each.job for each in lab.keeper.gc(older_than=0, dry_run=True).spared]


def test_a_member_without_the_key_fails_alone_until_they_follow_doctor(lab):
    dee = lab.dee
    job = dee.finish(dee.submit(["true"], array="0-11", host="n1"))
    assert job.counts == {"failed": 12}
    assert "n1 refused the login as dee; run `workbench members enroll`" in dee.tasks(job.id)[0].reason
    outcome = dee.wb("run", "--host", "n1", "--", "true")
    assert outcome.status == 1 and "n1 refused the login as dee" in outcome.err, outcome
    assert [host.state for host in dee.hosts()] == ["up", "up"]
    assert (lab.folder / "n1.log").read_text().count("authenticating user dee") == 1
    assert lab.ada.finish(lab.ada.submit(["true"], host="n1")).state == "succeeded"

    outcome = dee.wb("doctor", "n1")
    line = outcome.out.partition("authorized_keys there: ")[2]
    assert outcome.status == 1 and line == f"restrict {lab.key} workbench\n", outcome
    (lab.home_on("n1", "dee") / ".ssh/authorized_keys").write_text(line)
    assert [(each.level, each.message) for each in dee.doctor(hosts=["n1"])] == [("ok", "tasks run as dee")]
    job = dee.submit(["id", "-un"], host="n1")
    assert (dee.finish(job).state, dee.log(job.id)) == ("succeeded", "dee\n")


def test_launches_that_fail_in_one_members_home_drain_no_host(lab):
    bob = lab.bob
    assert bob.finish(bob.submit(["true"], host="n1")).state == "succeeded"
    [attempts] = lab.home_on("n1", "bob").rglob("attempts")
    attempts.chmod(0o500)
    try:
        assert bob.finish(bob.submit(["true"], array="0-11", host="n1")).counts == {"failed": 12}
    finally:
        attempts.chmod(0o700)
    assert [host.state for host in bob.hosts()] == ["up", "up"]


def test_members_share_a_work_dir_once_it_is_open_to_all(lab):
    work_dir = lab.scratch / "work"
    lab.configure(hosts=[*lab.keys["hosts"], {"name": "n3", "address": "n1", "work_dir": str(work_dir)}])
    [finding] = lab.ada.doctor(hosts=["n3"])
    assert finding.level == "error" and "chmod 1777" in finding.message, finding
    work_dir.chmod(0o1777)
    assert lab.ada.doctor(hosts=["n3"])[0].level == "ok"
    job = lab.ada.finish(lab.ada.submit(["pwd"], host="n3"))
    sandbox = lab.ada.log(job.id).strip()
    assert sandbox.startswith(f"{work_dir}/") and "Permission denied" in lab.bob.sh("ls", sandbox).err


def test_no_runner_starts_in_a_folder_that_another_user_made(lab):
    [store_id] = [each.parent.name for each in lab.home_on("n1", "keeper").rglob("n1")]
    assert lab.ada.sh("mkdir", "-m", "777", lab.scratch / store_id).status == 0
    lab.configure(hosts=[*lab.keys["hosts"], {"name": "n4", "address": "n1", "work_dir": str(lab.scratch)}])
    [finding] = [each for each in lab.keeper.doctor(hosts=["n4"]) if each.host]
    assert finding.level == "error" and "its parent belongs to another user" in finding.message
    assert not list((lab.scratch / store_id).iterdir())


def test_a_local_host_is_refused_with_run_as_submitter(lab):
    lab.write(hosts=[{"name": "here", "transport": "local"}])
    with pytest.raises(InputError, match=r"`run_as: submitter` logs in to each host, and .here. is `local`"):
        lab.keeper.reload()
    assert [host.name for host in lab.ada.hosts()] == ["n1", "n2"]


def test_with_run_as_controller_work_runs_as_the_lab_and_old_jobs_are_no_way_back_in(lab):
    lab.configure(access=ACCESS | {"run_as": "controller"})
    bob = lab.bob
    job = bob.finish(bob.submit("id -un; false", host="n1"))
    assert (job.user, bob.log(job.id)) == ("bob", "keeper\n")
    assert [each.message for each in bob.doctor(hosts=["n1"])] == ["tasks run under the lab's account"]
    with pytest.raises(Refused, match="belongs to bob"):
        lab.ada.logs(job.id)
    held = bob.submit(["true"], hold=True)

    lab.configure()
    with pytest.raises(Refused, match="from before `run_as: submitter`"):
        bob.retry(job.id)
    with pytest.raises(Refused, match="from before `run_as: submitter`"):
        bob.modify(held.id, setup="id")
    assert bob.log(job.id) == "keeper\n"


def test_the_controller_neither_reads_nor_writes_its_own_files_for_a_member(lab):
    ada, private = lab.ada, lab.keeper.write("private.txt", "the keeper's")
    with pytest.raises(InputError, match=r"private.txt"):
        ada.submit(["cat", "private.txt"], stage=str(private))
    with pytest.raises(InputError, match=r"private.txt"):
        ada.submit(["cat", "private.txt"], stage=f"file://{private}")
    with pytest.raises(InputError, match=r"private.txt"):
        ada.sbatch(str(private))

    request = {"command": "a", "script": "#!/bin/sh\necho mine", "hosts": ["n1"], "slurm": {"std_out": str(private)}}
    job = ada.call("submit", request=request | {"submit_dir": str(private.parent)}, token="a1" * 16)["id"]
    lab.keeper.wait(job, timeout=60)
    assert private.read_text() == "the keeper's"
    relative = request | {"slurm": {"std_out": "private.txt"}, "submit_dir": str(private.parent)}
    job = ada.call("submit", request=relative, token="a2" * 16)["id"]
    assert lab.keeper.wait(job, timeout=60).state == "succeeded"
    assert private.read_text() == "the keeper's" and ada.log(job) == "mine\n"


def test_the_hash_of_another_members_file_gives_nothing(lab):
    lab.bob.write("secret.txt", "bob's")
    lab.bob.submit(["true"], stage="secret.txt", hold=True)
    [manifest] = [path for path in (lab.state_dir / "holdings/bob").iterdir() if _lists(lab, path.name, "secret.txt")]
    assert lab.bob.call("missing_content", hashes=[manifest.name]) == []
    assert lab.ada.call("missing_content", hashes=[manifest.name]) == [manifest.name]
    request = {"command": "cat secret.txt", "staged": {"manifest": manifest.name, "files": 1, "size_bytes": 5}}
    with pytest.raises(Refused, match="did not reach the controller"):
        lab.ada.call("submit", request=request, token="b1" * 16)


def _lists(lab, digest, name):
    content = (lab.state_dir / "content" / digest).read_bytes()
    return content.startswith(b"[") and name in json.dumps(json.loads(content))


def test_a_url_is_fetched_by_the_members_own_process(lab):
    pytest.importorskip("aiohttp")
    fetchers = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            with open("/proc/net/tcp") as table:
                ends = f":{self.client_address[1]:04X}", f":{self.server.server_port:04X}"
                rows = [line.split() for line in table]
            fetchers.extend(int(row[7]) for row in rows if (row[1][-5:], row[2][-5:]) == ends)

    (lab.scratch / "data.txt").write_text("served")
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=lab.scratch)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/data.txt"
            job = lab.ada.finish(lab.ada.submit(["cat", "data.txt"], stage=url, host="n1"))
        finally:
            server.shutdown()
    assert lab.ada.log(job.id) == "served" and set(fetchers) == {uid_of("ada")}


@pytest.mark.slow
def test_slurms_commands_in_a_job_act_as_its_owner_and_never_as_an_admin(lab):
    others = lab.bob.sbatch(wrap="true", hold=True, mail_type="END", mail_user="private").id
    lines = (
        f"scancel {others}; echo $?; scontrol show job {others} | grep -c private; sbatch -HQ --parsable --wrap true"
    )
    for user in (lab.ada, lab.keeper):
        job = user.finish(user.sbatch(wrap=lines, error="none"))
        refused, seen, successor = user.log(job.id).split()
        assert (refused, user.show(int(successor)).user) == ("1", user.name)
        assert seen == "0"
    assert lab.bob.show(others).state == "held"
