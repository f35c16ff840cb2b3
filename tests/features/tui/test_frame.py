"""What spans the views: palette, keys, themes, events, toasts, read-only and the first launch."""

import re
from pathlib import Path

import pytest

from tests.features.tui.driver import asynchronous, driving, open_tui
from workbench.bundled import bundled_folder
from workbench.model.errors import Refused
from workbench.protocol.views import Event
from workbench.tui.alerts import Alerts, summarise
from workbench.tui.app import WorkbenchApp
from workbench.tui.readonly import ReadOnlyClient
from workbench.tui.settings import hints
from workbench.tui.settings.keymap import class_scopes
from workbench.tui.welcome import Welcome, is_first_launch


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "workbench" / "themes").mkdir(parents=True)
    return tmp_path / "workbench"


@pytest.mark.slow
@asynchronous
async def test_own_keys_and_themes_the_palette_and_one_toast_for_a_failing_array(make_lab, config):
    lab = make_lab({"n1": {}, "n2": {}})
    (config / "keys.yaml").write_bytes(
        b"\xef\xbb\xbfapp.events: F5\r\njobs.lgos: L\r\njobs.spec: q\r\napp.theme: zz\r\n"
        b"jobs.why: f2\r\nconfirm.yes: j\r\n"
    )
    (config / "themes" / "mine.yml").write_text((bundled_folder("themes") / "light.yaml").read_text())
    held = lab.client.submit(["false"], name="[/bold]", array="0-3", hold=True)
    async with open_tui(lab, (160, 48)) as tui:
        notes = " ".join(note.message for note in tui.app._notifications)
        assert "Did you mean jobs.logs?" in notes and "app.quit has that key" in notes and "'zz' is not a key" in notes
        tui.app.clear_notifications()
        tui.burst("colon", *"n2", "enter")
        await tui.see(r"▌ +n2")
        tui.burst("colon", *"mine", "enter")
        await tui.until((config / "theme").exists, "the choice")
        tui.burst("colon", *"bold")
        await tui.see(r"job +1 \[/bold\] +held")
        tui.burst("enter")
        await tui.see(r"▌ +1 +\[/bold\]", "Press f2 to see why")
        await tui.click(": go")
        await tui.click("esc close")
        await tui.lose_sight_of("an action, view")
        await tui.click(": go")
        await tui.see("an action, view")
        tui.burst(*"release")
        await tui.see(": release")
        await tui.click("action  release")
        await tui.see("Release 1 job", "j yes +n no")
        tui.burst("j")
        await tui.see(r"✗ failed", r"✗ .*(Task 1|of job 1)")
        assert lab.client.wait(held.id).counts == {"failed": 4}
        tui.burst("question_mark")
        await tui.see("f5 +the event feed")
        tui.burst("escape")
        await tui.lose_sight_of("the event feed")
        tui.burst("f5")
        await tui.see(r"✗ job.failed .*\[/bold\]")
        tui.app._tick()
        assert [note.severity for note in tui.app._notifications].count("error") == 1
    assert WorkbenchApp(str(lab.cluster_file)).theme == "mine"


@asynchronous
async def test_read_only_without_colour_changes_nothing_and_reconnects(make_lab, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    lab = make_lab()
    job = lab.client.submit(["true"], hold=True)
    with ReadOnlyClient(str(lab.cluster_file)) as client:
        for change in (lambda: client.cancel(job.id), lambda: client.submit(["true"]), client.down):
            with pytest.raises(Refused, match="read-only"):
                change()
    async with driving(WorkbenchApp(str(lab.cluster_file), read_only=True)) as tui:
        await tui.see("READ-ONLY", "▌ +1 .*held", "l logs")
        assert "cancel" not in tui.lines[-1] and "new" not in tui.lines[-1]
        strips = tui.app.screen._compositor.render_strips()
        [row] = [strip for strip in strips if "▌ " in strip.text]
        assert any(part.style.reverse for part in row)
        assert all(part.style.color.is_default for part in row if part.style and part.style.color)
        tui.burst("u")
        await tui.see("This is read-only")
        lab.client.down()
        await tui.see("✗ stale", r"Reconnecting\.")
        lab.client.up()
        await tui.see("● live")
    assert [job.state for job in lab.client.jobs()] == ["held"]


@asynchronous
async def test_a_first_launch_offers_the_demo_and_a_sample(config, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(config / "state"))
    assert is_first_launch(None)
    async with driving(Welcome(), (80, 24)) as tui:
        await tui.see("The demo", "200 simulated hosts")
        await tui.press("down", "enter")
    assert tui.app.return_value == "sample"
    (config / "cluster.yaml").touch()
    assert not is_first_launch(None)


def test_every_hint_names_a_binding():
    sources = "".join(path.read_text() for path in Path(hints.__file__).parents[1].rglob("*.py"))
    sentences = " ".join(re.findall(r'(?:with_keys\([\w.]+, |empty=)"(.*)"', sources))
    named = {*re.findall(r"\{(.*?)\}", sentences), *re.findall(r"""key_of\([\w.]+, ["']([\w.]+)""", sources)}
    assert {"submit.new", "confirm.yes"} < named <= {binding.id for scope in class_scopes() for binding in scope}


def test_hosts_lost_together_share_a_toast_and_a_halted_upgrade_has_its_own():
    alerts = Alerts()
    lost = [Event(id=n, at=None, kind="host.unreachable", message="silent", host=f"n{n}") for n in (1, 2, 3)]
    alerts.hear([*lost, Event(id=4, at=None, kind="service.halted", message="/web is halted")], now=0)
    assert summarise(alerts.take()) == [("3 hosts are unreachable: n[1-3]", "error"), ("/web is halted", "error")]
    assert alerts.take() == []
    drains = [(5, "n1", None), (6, "n2", None), (7, "n3", "ann")]
    alerts.hear(
        [Event(id=n, at=None, kind="host.draining", message="full", host=h, user=u) for n, h, u in drains], now=0
    )
    assert summarise(alerts.take()) == [("2 hosts drained themselves: n[1-2]. The latest, full", "error")]
