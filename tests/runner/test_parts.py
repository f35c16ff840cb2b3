"""The runner's parts that need no host. tests/hosts drives the whole of it."""

import os
import pwd

import pytest

from workbench.runner import environment, facts, frames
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
