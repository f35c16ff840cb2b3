"""Shells, ports and SSH into jobs, between members and without root."""

import grp
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

FETCH = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1] + 'page', timeout=30).read().decode())"


def test_the_owner_and_admins_may_enter_and_run_as_the_owner(lab):
    job = lab.ada.until_state(lab.ada.submit(["sleep", "600"], host="n1"), "running")
    for user in (lab.ada, lab.ops):
        assert user.wb("shell", "--job", job.id, "--", "id", "-un")[:2] == (0, "ada\n")
    for words in (("shell", "--job", job.id), ("attach", job.id), ("forward", job.id, 8888)):
        outcome = lab.bob.wb(*words)
        assert outcome.status == 1 and "belongs to ada" in outcome.err and "goes on" not in outcome.err


def test_an_admin_who_attaches_gets_no_file_of_the_members_choosing(lab):
    job = lab.ada.submit("echo said; echo adas > .profile", collect=".profile", stage=[], host="n1")
    own = lab.ops.write(".profile", "own\n")
    assert lab.ops.wb("attach", job.id)[:2] == (0, "said\n") and own.read_text() == "own\n"
    assert lab.ada.wb("attach", job.id).status == 0 and (lab.ada.project / ".profile").read_text() == "adas\n"


def test_another_user_of_this_machine_cannot_use_a_forwarded_port(lab):
    job = lab.ada.submit("echo private >page; exec python3 -m http.server -b 127.0.0.1 $PORT", port="auto", host="n1")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with lab.ada.spawn(sys.executable, "-m", "workbench", "forward", job.id, **pipes) as forward:
        try:
            url = forward.stdout.readline().strip()
            assert lab.ada.sh(sys.executable, "-c", FETCH, url).out == "private\n\n"
            refused = lab.bob.sh(sys.executable, "-c", FETCH, url)
            assert refused.status != 0 and "private" not in refused.out
            assert any("another user made it" in line for line in forward.stderr)
        finally:
            forward.terminate()


def test_ssh_needs_no_root_and_gives_a_terminal(lab):
    job = lab.ada.until_state(lab.ada.submit(["sleep", "600"], host="n1"), "running")
    config = lab.ada.write("ssh_config", lab.ada.wb("ssh-config").out)
    ssh = "ssh", "-F", config, f"{job.id}.workbench"
    assert lab.ada.sh(*ssh, "echo $(id -un) $WORKBENCH_JOB_ID") == (0, f"ada {job.id}\n", "")
    with lab.own_terminals("n1", f"mode=620,gid={grp.getgrnam('tty').gr_gid}"):  # As distributions mount them.
        outcome = lab.ada.sh(*ssh, "-tt", "test -t 0 && echo terminal")
    assert (outcome.status, outcome.out) == (0, "terminal\n"), outcome.err
    assert "the task runs as ada" in lab.ada.sh(*ssh, "-l", "bob", "true").err
    with lab.own_terminals("n1", "mode=600"):
        assert "not mounted for the group tty" in lab.ada.sh(*ssh, "-tt", "true").err
