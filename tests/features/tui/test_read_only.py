"""Each view's changing actions: in the palette as a rule, and hidden and refused with `--read-only`."""

import re

from tests.features.tui.driver import asynchronous, driving
from workbench.tui import commands
from workbench.tui.app import WorkbenchApp
from workbench.tui.readonly import REFUSAL

CHANGES = [
    # The view, the row to select, what shows once it is, and the changing actions by key.
    ("Hosts", "n1", "▌ n1 +● up", {"d": "drain", "b": "book", "c": "shell"}),
    ("Hosts", "n2", "▌ n2", {"u": "undrain"}),
    ("Offers", None, "Free now.*\n.*\n.*▌ n1", {"l": "launch"}),
    ("Leases", 1, "▌ +1 +mine", {"n": "book", "i": "job in it", "c": "shell", "e": "extend", "x": "cancel"}),
    ("Jobs", 1, "▌ +1 +false", {"r": "retry", "c": "clone", "C": "collect", "n": "new"}),
    ("Jobs", 2, "▌ +2 +true", {"u": "release", "x": "cancel", "m": "modify"}),
    ("Jobs", 3, "▌ +3 +true", {"h": "hold"}),
    ("Services", None, "▌ /?web", {"a": "apply", "c": "scale", "r": "restart", "b": "roll back", "x": "remove"}),
    ("Policy", None, "this is a template", {"e": "edit", "ctrl+r": "try", "ctrl+s": "apply"}),
]


def fill(lab):
    client = lab.client
    client.drain("n2")
    client.reserve(now=True, for_="2h", host="n1", cpus=1, name="mine")
    lab.wait(client.submit(["false"]))
    client.submit(["true"], hold=True)
    client.submit(["true"], host="n2")
    for command in ("sleep 1", "sleep 2"):
        client.service_apply({"id": "web", "cmd": command, "cpus": 0.1, "instances": 0})


def palette_of(tui):
    return {command.name for command in commands.actions(tui.app)}


async def go_to(tui, view, row, shown):
    tui.app.show_row(view, row)
    await tui.see(shown)


@asynchronous
async def test_the_palette_offers_every_change_and_read_only_hides_and_refuses_each(make_lab):
    lab = make_lab(2).up()
    fill(lab)
    async with driving(WorkbenchApp(str(lab.cluster_file)), (80, 24)) as tui:
        tui.burst("3", "t")
        await tui.see("1 +mine")
        for view, row, shown, actions in CHANGES:
            await go_to(tui, view, row, shown)
            assert set(actions.values()) <= palette_of(tui), view
        tui.burst("colon", *"apply")
        await tui.see("action +apply")

    before = list(lab.client.events())
    async with driving(WorkbenchApp(str(lab.cluster_file), read_only=True), (80, 24)) as tui:
        said = []
        tui.app.toast = lambda message, severity: said.append(message)
        tui.burst("3", "t")
        await tui.see("1 +mine")
        for view, row, shown, actions in CHANGES:
            await go_to(tui, view, row, shown)
            offered = palette_of(tui)
            assert "help" in offered and not offered & set(actions.values()), view
            assert not re.search("|".join(actions.values()), tui.lines[-1])
            said.clear()
            tui.burst(*actions)
            await tui.until(lambda actions=actions: said == [REFUSAL] * len(actions), f"refusals in {view}")
            assert len(tui.app.screen_stack) == 1
    assert list(lab.client.events()) == before
