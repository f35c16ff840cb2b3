"""Notices, through Apprise, to real servers on loopback."""

from contextlib import closing

import pytest

from tests.inboxes import MailServer, WebServer
from tests.lab import until
from tests.sshlab import free_port


@pytest.fixture
def web():
    with closing(WebServer()) as server:
        yield server


@pytest.fixture
def mail():
    with closing(MailServer()) as server:
        yield server


@pytest.mark.slow
def test_an_array_sends_one_notice_and_the_lab_hears_of_a_drain(make_lab, web):
    lab = make_lab(notices=[{"to": f"{web.url}/ops", "events": ["host.*", "job.ended"]}])
    lab.wait(lab.client.submit("exit $((WORKBENCH_TASK_INDEX == 2))", array="0-3", name="<b>fit"))
    lab.client.drain("n1", reason="fans")
    until(lambda: "n1: fans" in web.text_for("/ops"))
    ended, _ = web.text_for("/ops").splitlines()
    assert "Job 1 (<b>fit) of " in ended and "3 succeeded" in ended and "1 failed" in ended
    assert web.posts[0][1]["title"].startswith("[lab] Job 1")


@pytest.mark.slow
def test_notices_are_retried_survive_a_kill_and_hold_nothing_up(make_lab, web):
    lab = make_lab(notices={"to": "./url", "events": "job.failed"})
    (lab.cluster_file.parent / "url").write_bytes(f"{web.url}/hush\r\n".encode("utf-8-sig"))
    web.status = 503
    lab.wait(lab.client.submit(["false"]))
    warning = until(lambda: [each.message for each in lab.client.doctor() if "Notices to" in each.message])[0]
    assert "503" in warning and "hush" not in warning
    web.answers.clear()
    until(lambda: web.tries == 2)
    assert lab.wait(lab.client.submit(["false"])).state == "failed"  # While the server keeps the sender waiting.
    lab.kill_controller()
    web.status = 200
    web.answers.set()
    lab.up()
    until(lambda: web.posts)
    assert [line.split()[4] for line in web.text_for("/hush").splitlines()] == ["1", "2"]
    until(lambda: not any("Notices to" in each.message for each in lab.client.doctor()))
    lab.client.down()
    lab.wait(lab.client.submit(["false"]))
    until(lambda: "Job 3" in web.text_for("/hush"))
    assert web.text_for("/hush").count("Job ") == 3


@pytest.mark.slow
def test_mail_type_and_reminders_reach_a_real_mail_server(make_lab, mail):
    lab = make_lab(member_notices={"mail": mail.url, "domains": "example.org", "remind_before": "1h"})
    (lab.project / "a.sh").write_text(f"#!/bin/sh\n#SBATCH -J größe --mail-user=ada\n{lab.gate()}\n")
    assert lab.wb("notices", "set", "me", "--events", "lease.soon").status == 0
    lab.client.reserve(at="+3604s", for_="1h", name="class")
    assert not lab.client.sbatch("a.sh", mail_type="BEGIN,TIME_LIMIT_50,FAIL", hold=True).notes
    lab.client.modify(1, time="8s")
    lab.client.release(1)
    until(lambda: "timed out" in mail.text_for("ada@example.org"))
    started, half, _ = mail.text_for("ada@example.org").strip().replace("\r", "").replace("\n\n", "\n").splitlines()
    assert "(größe)" in started and "started on n1" in started and "50% of its time limit" in half
    assert mail.text_for("me@example.org").count("the booking of n1 starts at") == 1
    lab.open_gate()
    job = lab.client.sbatch("a.sh", mail_type="END", mail_user="ada@example.com")
    assert "only to addresses at example.org" in job.notes[0] and "go to me@example.org" in job.notes[0]
    until(lambda: "succeeded" in mail.text_for("me@example.org"))
    assert {to for recipients, _ in mail.mails for to in recipients} == {"ada@example.org", "me@example.org"}


@pytest.mark.slow
def test_a_bad_address_is_named_without_its_secret(make_lab, web):
    lab = make_lab(notices=["nosuch://hush", f"json://127.0.0.1:{free_port()}/hush", web.url])
    outcome = lab.wb("notices", "test", "--lab")
    assert [line.split()[0] for line in outcome.out.splitlines()] == ["error", "error", "ok"] and outcome.status == 1
    assert "nosuch://... fail: Apprise cannot use this URL" in (doctor := lab.wb("doctor").out)
    assert "hush" not in outcome.out + doctor
    refused = lab.wb("notices", "set", "nosuch://x")
    assert refused.status == 2 and lab.client.notices().to is None
