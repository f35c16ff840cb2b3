import os

import pytest

from workbench.runner import processes
from workbench.runner.streams import ports, sshd
from workbench.runner.streams.backlog import Backlog


def backlog_of(*pieces, history_bytes):
    backlog = Backlog(history_bytes)
    for piece in pieces:
        backlog.add(1, piece)
    backlog.confirm(backlog.end)
    return backlog


def test_replay_is_bounded_starts_on_a_line_and_keeps_older_modes():
    backlog = backlog_of(b"\x1b[?1049h\x1b[?25l", *[b"cut\nline "] * 1000, history_bytes=1000)
    assert backlog.replay().startswith(b"\x1b[?1049h\x1b[?25lline cut\n") and len(backlog.replay()) < 1000
    assert backlog.is_full_screen()
    backlog.add(1, b"\x1b[?1049l")
    assert not backlog.is_full_screen()


@pytest.mark.parametrize("question", [b"\x1b[6n", b"\x1b[c", b"\x1b[>c", b"\x1b]11;?\x07", b"\x1bP+q4d73\x1b\\"])
def test_replay_asks_the_new_terminal_nothing(question):
    assert backlog_of(b"a\x1b[31m", question, b"b", history_bytes=1000).replay() == b"a\x1b[31mb"


def test_reserved_port_is_kept_from_others_before_anything_listens(monkeypatch):
    with ports.reserved() as port:
        monkeypatch.setattr(ports, "_AUTO_PORTS", range(port, port + 1))
        with pytest.raises(OSError, match="no TCP port"), ports.reserved():
            pass
    with ports.reserved() as again:
        assert again == port


def test_host_without_openssh_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(sshd, "_PLACES", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match=r"cannot run an SSH server for you: OpenSSH's .* is not installed"):
        sshd.serve_ssh(str(tmp_path), processes.user_name(os.getuid()), "ssh-ed25519 AAAA")
