"""Logging in as ssh would, and saying clearly why not."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

from tests.sshlab import free_port, make_key
from tests.unit.hosts.rig import until
from workbench.hosts.results import Part
from workbench.model.cluster import SshSettings
from workbench.model.errors import Refused, Unavailable


def configure(lab, text):
    """Put settings first, where they win."""
    lab.ssh_config.write_text(f"{text}\nHost *\n{lab.ssh_config.read_text()}")


def certify(lab):
    """Sign the lab's key, and return the authority's public key."""
    authority = make_key(lab.folder / "ca")
    signing = ["ssh-keygen", "-qs", lab.folder / "ca", "-I", "test", "-n", lab.user, f"{lab.identity_file}.pub"]
    subprocess.run(signing, check=True)
    return authority


def test_unknown_keys_along_a_jump_chain_are_approved_one_by_one(lab, make_rig):
    hosts = [lab.add_host(name) for name in ("outer", "inner", "n1")]
    (lab.folder / "more").write_text("Host n1\n ProxyJump outer,inner\n HashKnownHosts yes\n HostKeyAlias node\n")
    configure(lab, f"Include {lab.folder}/more\nStrictHostKeyChecking no")
    lab.known_hosts.write_text(f"@cert-authority *.example {hosts[0].public_key}\nrubbish\n# no newline")
    rig = make_rig("n1", ssh=lab.settings())
    for host in hosts:
        assert "workbench doctor" in rig.failure()
        shown = subprocess.run(["ssh-keygen", "-lf-"], input=host.public_key, text=True, capture_output=True).stdout
        with pytest.raises(Refused):
            rig.call("trust", "SHA256:other")
        rig.call("trust", shown.split()[1])
    assert rig.connect().output("echo $HOME") == f"{hosts[2].home}\n"
    assert lab.known_hosts.read_text().splitlines()[-1].startswith("|1|")
    for name in ("node", f"[127.0.0.1]:{hosts[0].port}"):
        subprocess.run(["ssh-keygen", "-F", name, "-f", lab.known_hosts], check=True, capture_output=True)


def test_changed_and_revoked_keys_are_refused(lab, make_rig):
    host = lab.add_host("n1")
    rig, known = make_rig("n1", ssh=lab.settings()), lab.known_hosts.read_text()
    for text, word in (
        (known.replace(host.public_key, make_key(lab.folder / "other")), "changed"),
        (f"{known}@revoked * {host.public_key}\n", "revoked"),
    ):
        lab.known_hosts.write_text(text)
        rig.order("retry_now")
        reason = rig.failure()
        assert f" {word} " in reason and str(lab.known_hosts) in reason
        assert rig.link.unknown_key is None


def test_host_is_asked_for_the_key_type_that_is_known(lab, make_rig):
    host = lab.add_host("n1")
    host.stop()
    lab.known_hosts.write_text(f"\ufeff[127.0.0.?]:*,!other {make_key(lab.folder / 'ecdsa', 'ecdsa')}\r\n")
    host.sshd_options = [f"HostKey {lab.folder}/ecdsa"]
    host.start()
    make_rig("n1", ssh=lab.settings()).connect()


def test_certificate_logs_in_through_a_proxy_command(lab, make_rig):
    host, gate = lab.add_host("n1"), lab.add_host("gate")
    lab.authorized_keys.write_text(f"cert-authority {certify(lab)}\n")
    configure(lab, f"Host n1\n ProxyCommand ssh -F {lab.ssh_config} -W %h:%p gate")
    gate.stop()
    rig = make_rig("n1", ssh=lab.settings())
    assert "ProxyCommand failed" in rig.failure()
    gate.start()
    rig.order("retry_now")
    assert rig.connect().output("echo $HOME") == f"{host.home}\n"


@pytest.mark.parametrize("certified", [False, True])
def test_key_with_a_passphrase_works_through_the_current_agent(lab, make_rig, monkeypatch, tmp_path_factory, certified):
    lab.add_host("n1")
    if certified:
        lab.authorized_keys.write_text(f"cert-authority {certify(lab)}\n")
    agent_socket = tmp_path_factory.mktemp("a") / "s"
    with subprocess.Popen(["ssh-agent", "-D", "-a", agent_socket], stdout=subprocess.DEVNULL) as agent:
        try:
            until(agent_socket.exists)
            env = {**os.environ, "SSH_AUTH_SOCK": str(agent_socket)}
            subprocess.run(["ssh-add", "-q", lab.identity_file], env=env, check=True)
            lock = ["ssh-keygen", "-qp", "-a1", "-N", "secret", "-f", lab.identity_file]
            subprocess.run(lock, check=True, capture_output=True)
            (lab.folder / "id_ed25519-cert.pub").unlink(missing_ok=True)
            rig = make_rig("n1", ssh=lab.settings())
            assert f"ssh-add {lab.identity_file}" in rig.failure()
            monkeypatch.setenv("SSH_AUTH_SOCK", str(agent_socket))
            rig.order("retry_now")
            rig.connect()
        finally:
            agent.kill()


def test_each_failure_names_its_cause(lab, make_rig, capfd):
    host = lab.add_host("n1")

    def failure(name="n1", ssh=None, **fields):
        rig = make_rig(name, ssh=ssh or lab.settings(), **fields)
        reason = rig.failure()
        with pytest.raises(Unavailable, match="unreachable"):
            rig.call("reports", [])
        rig.close()
        return reason

    assert "refused the connection" in failure(port=free_port())
    assert "work_dir" in failure(work_dir="/proc/none")
    assert "ssh.config" in failure(ssh=SshSettings(config=str(lab.folder / "absent")))
    host.python.unlink()
    host.python.write_text(f'#!/bin/sh\nexec {sys.executable} -IS -c "import sys; sys.version_info = (3, 6); $3"\n')
    host.python.chmod(0o755)
    assert "3.8 or newer first" in failure()
    (host.home / ".bashrc").write_text("PATH=/nowhere\n")
    assert "python3 was not found" in failure()
    lab.authorized_keys.write_text("")
    assert f"as {lab.user} (keys tried: {lab.identity_file})" in failure()
    configure(lab, "Prot 22")
    assert "line 1" in failure()
    assert "Traceback" not in capfd.readouterr().err


def test_name_that_does_not_resolve_is_named(lab, make_rig, monkeypatch):
    def no_such_name(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", no_such_name)  # A real look-up would leave this machine.
    assert "misspelt cannot be resolved" in make_rig("misspelt", ssh=lab.settings()).failure()
    assert "name" in make_rig("-V", ssh=lab.settings()).failure()


def test_silent_host_delays_no_other(lab, make_rig):
    lab.add_host("n1")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        stuck = make_rig("n1", ssh=lab.settings(), port=mute.getsockname()[1])
        stuck.order("start")
        assert make_rig("n1", ssh=lab.settings()).connect().output("echo hi") == "hi\n"
        assert not stuck.reasons
    assert "check the port" in until(lambda: stuck.reasons)[0]


@pytest.mark.slow
def test_link_comes_back_by_itself_and_disks_are_apart(lab, make_rig):
    host = lab.add_host("n1")
    rig = make_rig("n1", ssh=lab.settings()).connect()
    [archive] = host.home.glob("**/*.pyz")
    inode = archive.stat().st_ino
    host.stop()
    host.start()
    until(lambda: len(rig.facts) == 2)
    assert archive.stat().st_ino == inode
    for folder, seen in ((host.home, True), (lab.private_folder, not lab.isolated)):
        (folder / "probe").write_text("text")
        assert rig.call("sees_file", str(folder / "probe"), "text") is seen
    assert not rig.call("sees_file", str(host.home / "probe"), "tex")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shell", "rc_file", "profile", "setting"),
    [
        ("bash", ".bashrc", ".profile", "export FROM_PROFILE=yes"),
        ("tcsh", ".tcshrc", ".login", "setenv FROM_PROFILE yes"),
        (
            "fish",
            ".config/fish/conf.d/a.fish",
            ".config/fish/config.fish",
            "status is-login; and set -x FROM_PROFILE yes",
        ),
    ],
)
def test_noisy_login_shell_gives_its_environment(lab, make_rig, shell, rc_file, profile, setting):
    if not (lab.isolated and shutil.which(shell)):
        pytest.skip(f"needs root and {shell}")
    home = lab.add_host("n1", shell=shutil.which(shell)).home
    (home / rc_file).parent.mkdir(parents=True, exist_ok=True)
    (home / rc_file).write_text("printf welcome\n" + ("export PYTHONHOME=/nowhere\n" if shell == "bash" else ""))
    (home / profile).write_text(f"echo hello\n{setting}\n")
    (home / "json.py").write_text("raise SystemExit('shadowed')")
    rig = make_rig("n1", ssh=lab.settings()).connect()
    assert rig.output(["printenv", "FROM_PROFILE"]) == "yes\n"
    assert rig.output(["printenv", "FROM_PROFILE"], env={"FROM_PROFILE": "mine"}, setup="true").endswith("mine\n")


def test_runner_works_on_python_3_8(lab, make_rig):
    python = os.environ.get("WORKBENCH_TEST_PYTHON38") or shutil.which("python3.8")
    found = python and subprocess.run([python, "-c", "import sys; print(sys.executable)"], capture_output=True)
    if not found or found.returncode:
        pytest.skip("no python3.8 on PATH, and WORKBENCH_TEST_PYTHON38 is not set")
    lab.add_host("n1", python=found.stdout.decode().strip())
    rig = make_rig("n1", ssh=lab.settings()).connect()
    assert rig.facts[0]["attributes"]["python"].startswith("3.8.")
    key = rig.launch("cp in 雪; echo ready; sleep 600", manifest=rig.manifest(rig.file("in", b"x")), mem_mb=100)
    rig.first_line(key)
    rig.together(("suspend", key), ("resume", key), ("stop", key, 5))
    assert rig.ended(key) == ("stopped", 143)
    assert [entry["path"] for entry in rig.call("list_results", [key], [], None)[0]["files"]] == ["雪"]
    assert rig.call("read_results", [Part(key, "雪", 0, 10)], None) == [b"x"]
