"""The runner's parts that need no host. tests/hosts drives the whole of it."""

import math
import os
import pwd

import pytest

from workbench.runner import frames
from workbench.runner.discovery import cgroups, environment, facts, gpus
from workbench.runner.records import Folder, ending


def test_frames_survive_any_split():
    sent = [({"op": "a", "word": "雪\udcff"}, b""), ({"op": "b"}, bytes(range(256)))]
    data = b"".join(frames.encode(*frame) for frame in sent)
    decoder = frames.Decoder()
    assert [frame for byte in data for frame in decoder.feed(bytes([byte]))] == sent


def test_stray_text_is_no_frame():
    with pytest.raises(ValueError, match="You have mail"):
        frames.Decoder().feed(b"You have mail.\n")


def test_record_has_one_owner_and_its_end_needs_no_more_space(tmp_path):
    folder = Folder(str(tmp_path))
    folder.create()
    folder.claim({"key": "1.0"})
    with pytest.raises(FileExistsError):
        folder.claim({"key": "1.0"})
    size = os.path.getsize(folder.attempt("1.0", "record"))
    assert folder.write_end("1.0", ending("exited", 3, "雪\x01" * 5000))
    assert folder.read("1.0")["exit_code"] == 3
    assert os.path.getsize(folder.attempt("1.0", "record")) == size


@pytest.mark.parametrize("name", ["", "..", "a/b", "a\n"])
def test_name_cannot_leave_the_folder(tmp_path, name):
    with pytest.raises(ValueError, match="cannot name a file"):
        Folder(str(tmp_path)).checkpoint(name)


def test_logind_warning_follows_the_settings_and_lingering(tmp_path):
    def warnings():
        return facts.logout_warnings(str(tmp_path), str(tmp_path))

    (tmp_path / "logind.conf").write_text("[Login]\n#KillUserProcesses=yes\nKillExcludeUsers=\n")
    assert warnings() == []
    (tmp_path / "logind.conf.d").mkdir()
    (tmp_path / "logind.conf.d/site.conf").write_text("[Login]\nKillUserProcesses = yes\n")
    assert "enable-linger" in warnings()[0]
    (tmp_path / pwd.getpwuid(os.geteuid()).pw_name).touch()
    assert warnings() == []


def test_hanging_login_shell_gives_way_to_the_plain_environment(tmp_path, monkeypatch):
    shell = tmp_path / "shell"
    shell.write_text("#!/bin/sh\nexec sleep 600\n")
    shell.chmod(0o755)
    given = f"SHELL={shell}\0PATH=/usr/bin:/bin\0SSH_CLIENT=link\0".encode()
    monkeypatch.setattr(environment, "read_proc", lambda _: given)
    monkeypatch.setattr(environment, "_DEADLINE_S", 0.05)
    env, [warning] = environment.login_environment()
    assert env == {"SHELL": str(shell), "PATH": "/usr/bin:/bin"}
    assert str(shell) in warning


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (b"0::/lab/ada\n", {"lab/cpu.max": "250000 100000", "lab/ada/cpu.max": "max 100000", "memory.max": 2**31}),
        (
            b"3:cpu,cpuacct:/lab\n2:memory:/lab\n",
            {"cpu/lab/cpu.cfs_quota_us": 300, "cpu/lab/cpu.cfs_period_us": 100, "memory/memory.limit_in_bytes": 2**31},
        ),
    ],
)
def test_the_tightest_control_group_limits_a_host(tmp_path, membership, files):
    assert cgroups.limits(str(tmp_path), membership) == (math.inf, math.inf)
    for name, value in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert cgroups.limits(str(tmp_path), membership) == (3, 2048)


def test_nvidia_smi_is_found_where_wsl_keeps_it(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").symlink_to("/bin/true")
    assert not gpus.Probe(str(tmp_path), {"PATH": "/nowhere"}, lambda: None).latest.get("is_pending")
    monkeypatch.setattr(gpus, "_WSL_FOLDER", str(tmp_path))
    assert gpus.Probe(str(tmp_path), {"PATH": "/nowhere"}, lambda: None).latest["is_pending"]
