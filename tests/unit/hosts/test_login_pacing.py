"""Logging in no oftener, and no more at once, than servers put up with."""

import os
import signal
import socket
import threading

import paramiko
import pytest

from tests.sshlab import make_key
from tests.unit.hosts.rig import until
from tests.unit.hosts.test_ssh import configure
from workbench.hosts import link
from workbench.hosts.transports import pacing


@pytest.fixture(autouse=True)
def no_refusals():
    yield
    pacing.forget_refusals()


def sshd_log(lab, name):
    return (lab.folder / "servers" / name / "sshd.log").read_text()


@pytest.mark.parametrize("transport", ["ssh", "openssh"])
def test_a_refused_login_waits_for_minutes_or_until_it_is_asked_for(lab, make_rig, monkeypatch, transport):
    pauses, pause = [], link.HostLink._pause
    monkeypatch.setattr(link.HostLink, "_pause", lambda self, wait_s: pauses.append(wait_s) or pause(self, wait_s))
    lab.add_host("n1")
    keys = lab.authorized_keys.read_text()
    lab.authorized_keys.write_text(make_key(lab.folder / "other"))
    rig = make_rig("n1", ssh=lab.settings(), transport=transport)
    assert "workbench doctor" in rig.failure()
    assert until(lambda: pauses)[0] >= 120
    lab.authorized_keys.write_text(keys)
    rig.order("retry_now")
    rig.connect()


@pytest.mark.parametrize("mishap", ["cut", "silence"])
def test_a_login_that_breaks_off_is_no_refusal(lab, make_rig, monkeypatch, mishap):
    host, offer = lab.add_host("n1"), paramiko.Transport.auth_publickey

    def offer_in_vain(transport, *arguments):
        monkeypatch.undo()
        transport.auth_timeout = 0.1
        for pid in host.link_pids():
            os.kill(pid, signal.SIGSTOP)
        if mishap == "cut":
            threading.Timer(0.02, transport.sock.shutdown, [socket.SHUT_RDWR]).start()
        return offer(transport, *arguments)

    monkeypatch.setattr(paramiko.Transport, "auth_publickey", offer_in_vain)
    rig = make_rig("n1", ssh=lab.settings())
    assert "during the login" in rig.failure()
    rig.connect()


def test_a_server_that_hangs_up_at_the_first_wrong_key_has_refused(lab, make_rig):
    host = lab.add_host("n1")
    host.stop()
    host.sshd_options = ["MaxAuthTries 1"]
    host.start()
    lab.authorized_keys.write_text(make_key(lab.folder / "other"))
    assert "refused the login" in make_rig("n1", ssh=lab.settings()).failure()


def behind_a_gate(lab, make_rig, count):
    lab.add_host("n1")
    gate = lab.add_host("gate")
    gate.stop()
    gate._config = lambda config=gate._config: config().replace("MaxStartups 100", "MaxStartups 5")
    gate.start()
    configure(lab, "Host n1\n ProxyJump gate")
    return [make_rig(f"alias{number}", address="n1", ssh=lab.settings()) for number in range(count)]


def test_many_hosts_behind_a_jump_host_stay_under_its_maxstartups(lab, make_rig, monkeypatch):
    monkeypatch.setattr("workbench.hosts.transports.pacing.TURN_S", 60)  # On a busy machine, turns would run out.
    rigs = behind_a_gate(lab, make_rig, 10)
    for attempt in [rig.begin("attempt") for rig in rigs]:
        attempt.result(120)
    assert [rig.reasons for rig in rigs] == [[]] * 10 and "MaxStartups" not in sshd_log(lab, "gate")


def test_a_jump_host_that_refuses_is_asked_once_for_all_behind_it(lab, make_rig):
    rigs = behind_a_gate(lab, make_rig, 6)
    lab.authorized_keys.write_text(make_key(lab.folder / "other"))
    for attempt in [rig.begin("attempt") for rig in rigs]:
        attempt.result(120)
    assert all("refused the login" in rig.reasons[-1] for rig in rigs)
    assert until(lambda: sshd_log(lab, "gate").count("authenticating user")) == 1


def test_a_server_whose_algorithms_we_lack_points_to_openssh(lab, make_rig):
    host = lab.add_host("n1")
    host.stop()
    host.sshd_options = ["KexAlgorithms sntrup761x25519-sha512@openssh.com"]
    host.start()
    assert "transport: openssh" in make_rig("n1", ssh=lab.settings()).failure()
    make_rig("n1", ssh=lab.settings(), transport="openssh").connect()
