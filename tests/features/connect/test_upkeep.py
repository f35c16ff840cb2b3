"""Notifications, and starting at boot."""

import json
import shutil
import subprocess

import pytest

from tests.lab import is_alive, until
from workbench import WorkbenchError
from workbench.client.connection.systemd_unit import Unit
from workbench.model.cluster import Cluster

SYSTEMCTL = """#!/bin/sh
echo "$2" >> "$HOME/asked"
case $2 in start|restart)
  unit="$HOME/.config/systemd/user/$3"
  eval "exec setsid $(sed -n 's/^ExecStart=//p' "$unit")" </dev/null >/dev/null 2>&1 &
esac
"""


def test_notify_hears_of_failures_and_bookings_as_json(make_lab):
    lab = make_lab(notify="cat >> heard").up()
    lab.wait(lab.client.submit(["true"]))
    lab.wait(lab.client.submit(["false"], name="$(touch made)"))
    lab.client.reserve(now=True, until="+1h")
    heard = lab.folder / "heard"
    until(lambda: heard.exists() and heard.read_text().count("\n") == 2)
    events = {event["kind"]: event for event in map(json.loads, heard.read_text().splitlines())}
    assert set(events) == {"job.failed", "lease.started"}
    assert events["job.failed"]["name"] == "$(touch made)"
    assert not (lab.folder / "made").exists()


def test_a_hanging_notify_command_is_killed_and_shown_by_doctor(make_lab):
    lab = make_lab(notify={"command": ["sh", "-c", "sleep 600 & echo $! > pid; wait"], "timeout": "1s"})
    lab.wait(lab.client.submit(["false"]))
    until(lambda: any("took longer than 1 s" in finding.message for finding in lab.client.doctor()))
    until(lambda: not is_alive(int((lab.folder / "pid").read_text())))


def stand_in(lab, monkeypatch, script):
    for name, text in {"systemctl": script, "loginctl": "#!/bin/sh\necho Linger=no\n"}.items():
        (lab.scratch / name).write_text(text)
        (lab.scratch / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{lab.scratch}:/usr/bin:/bin")
    monkeypatch.setenv("HOME", str(lab.home))


def test_install_hands_a_running_job_over_to_the_unit(make_lab, monkeypatch):
    lab, notes = make_lab(), []
    stand_in(lab, monkeypatch, SYSTEMCTL)
    job = lab.until_state(lab.client.submit(lab.gate()), "running")
    before = lab.client.status().pid
    assert lab.client.up(install=True, note=notes.append).pid != before
    assert "enable-linger" in notes[0]
    assert (lab.home / "asked").read_text().split()[:4] == ["show-environment", "daemon-reload", "enable", "restart"]
    lab.open_gate()
    assert lab.wait(job).state == "succeeded"
    lab.client.up(uninstall=True)
    assert not list(lab.home.glob(".config/systemd/user/*"))


def test_without_systemd_it_gives_the_cron_line(make_lab, monkeypatch):
    lab = make_lab()
    stand_in(lab, monkeypatch, "#!/bin/sh\necho Failed to connect to bus >&2; exit 1\n")
    with pytest.raises(WorkbenchError, match=r"@reboot .*cluster\.yaml up"):
        lab.client.up(install=True)
    assert not (lab.home / ".config").exists()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_unit_of_an_awkward_path(tmp_path):
    unit = Unit(Cluster(name="a lab", state_dir=str(tmp_path), path='/a b/"%z" $HOME\n\\é.yaml'))
    (tmp_path / unit.name).write_text(unit.text())
    checked = subprocess.run(["systemd-analyze", "verify", tmp_path / unit.name], capture_output=True, text=True)
    assert (checked.returncode, unit.name in checked.stderr) == (0, False), checked.stderr
    assert r'"/a b/\x22%%z\x22 $$HOME\x0a\x5c\xc3\xa9.yaml"' in unit.text()
