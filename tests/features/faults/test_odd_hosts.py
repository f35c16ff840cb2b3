"""Hosts as labs really have them, from the cluster file to `doctor` and a finished job."""

import os
import select
import shutil
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.lab import until
from tests.sshlab import free_port
from workbench.hosts.transports import ssh
from workbench.model.cluster import HostConfig


def findings(lab, host):
    return " ".join(finding.message for finding in lab.client.doctor() if finding.host == host)


def test_odd_shells_run_staged_jobs_and_doctor_names_each_missing_python(make_lab):
    lab = make_lab({"old": {}, "none": {}}, ssh=True)
    if not (lab.ssh.isolated and shutil.which("tcsh") and shutil.which("fish")):
        pytest.skip("needs root, tcsh and fish")
    for shell, rc_file in (("tcsh", ".tcshrc"), ("fish", ".config/fish/config.fish")):
        home = lab.ssh.add_host(shell, shell=shutil.which(shell)).home
        (home / rc_file).parent.mkdir(parents=True, exist_ok=True)
        (home / rc_file).write_text("printf welcome\n")
        (home / ".profile").write_text('module() { export LOADED="$2"; }\n')
    old = lab.ssh.hosts["old"].python
    old.unlink()
    old.write_text(f'#!/bin/sh\nexec {sys.executable} -IS -c "import sys; sys.version_info = (3, 6); $3"\n')
    old.chmod(0o755)
    (lab.ssh.hosts["none"].home / ".bashrc").write_text("PATH=/nowhere\n")
    lab.rewrite({"old": {}, "none": {}, "tcsh": {}, "fish": {}})

    assert "put Python 3.8 or newer first" in findings(lab, "old")
    assert "python3 was not found: install" in findings(lab, "none")
    (lab.project / "input").write_text("staged ")
    for shell in ("tcsh", "fish"):
        job = lab.client.submit('cat input; echo "$LOADED!"', stage=["input"], setup="module load cuda", host=[shell])
        assert (lab.wait(job).state, lab.log(job.id)) == ("succeeded", "staged cuda!\n")


def test_an_sshd_past_its_max_startups_is_tried_again(make_lab):
    lab = make_lab(ssh=True)
    host = lab.ssh.hosts["n1"]
    host.stop()
    host.sshd_options.append("MaxStartups 1")
    host.start()
    with socket.create_connection(("127.0.0.1", host.port)) as other_login:
        assert other_login.recv(4) == b"SSH-"
        assert "not overloaded" in findings(lab, "n1")
    assert lab.wait(lab.client.submit(["true"])).state == "succeeded"


def test_a_match_block_that_does_not_match_is_not_applied_and_a_hardware_key_is_named(make_lab):
    lab = make_lab(ssh=True)
    config, key = lab.ssh.ssh_config, lab.ssh.identity_file
    config.write_text(f"Match user nobody-here\n  Port {free_port()}\n{config.read_text()}")
    ordinary = key.read_text()
    key.write_text("only the token can use it\n")
    key.with_suffix(".pub").write_text("sk-ssh-ed25519@openssh.com AAAA\n")
    assert "hardware keys" in (finding := findings(lab, "n1")) and "transport: openssh" in finding
    key.write_text(ordinary)
    key.with_suffix(".pub").unlink()
    until(lambda: "2 CPUs" in findings(lab, "n1"))


def test_the_connection_does_not_hold_back_small_messages(make_lab, monkeypatch):
    lab, wires, connect = make_lab(ssh=True), [], socket.create_connection
    monkeypatch.setattr(socket, "create_connection", lambda *a, **k: wires.append(connect(*a, **k)) or wires[-1])
    with closing(ssh.connect(HostConfig(name="n1", ssh=lab.ssh.settings()))):
        assert wires[0].getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_reading_never_waits_for_an_upload_to_a_frozen_host(make_lab):
    """It is done on the controller's loop, and paramiko acknowledges what is read."""
    lab = make_lab(ssh=True)
    with ThreadPoolExecutor() as pool, closing(ssh.connect(HostConfig(name="n1", ssh=lab.ssh.settings()))) as stream:
        stream._wire.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)  # Loopback's would hold the whole upload.
        stream.write(b"sys.stdout.buffer.write(bytes(1 << 20)); sys.stdout.flush(); sys.stdin.read()\n")
        until(lambda: len(stream._channel.in_buffer) == 1 << 20)
        for pid in lab.ssh.hosts["n1"].link_pids():
            os.kill(pid, signal.SIGSTOP)
        pool.submit(stream.write, bytes(2 << 20))
        until(lambda: not select.select([], [stream._wire], [], 0.1)[1])
        assert len(pool.submit(stream.read).result(20)) == 1 << 20
