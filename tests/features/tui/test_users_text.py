"""Markup, escape sequences and very long words stay text in every view and dialog."""

import json
import re

import pytest

from tests.features.tui.driver import asynchronous, open_tui
from tests.lab import until

ODD = "[/x][b]\x1b[2J\x9b\u202e\\"
"""Parsed as markup it raises, and left as it is it clears the screen."""
SHOWN = re.escape("[/x][b]\\x1b")
LONG = ODD + "模w" * 90


@pytest.fixture
def lab(make_lab):
    lab = make_lab({"n1": {"gpus": 1, "cpus": 4}, "n2": {}})
    client = lab.client
    (lab.project / "line").write_text("".join(json.dumps({"step": n, ODD: n, "word": LONG}) + "\n" for n in (1, 2)))
    command = ["sh", "-c", 'cat line >> "$WORKBENCH_METRICS"; cat line > "$A"; echo "$0" {a}; exit 1', LONG]
    texts = {"name": LONG, "comment": LONG, "env": {"A": ODD.replace("/", "")}}
    lab.wait(client.submit(command, stage=lab.project / "line", grid={"a": [ODD, LONG]}, **texts))
    lab.wait(client.submit([ODD], **texts))
    lab.until_state(client.submit(["sh", "-c", lab.gate(), LONG], gpus=1, time="1h", **texts), "running")
    client.reserve(at="+5m", for_="1h", name=LONG, host="n2")
    client.drain("n2", reason=LONG)
    client.drain("n1", at="+30m", for_="1h", reason=LONG)
    client.submit(["true"], host="n2", **texts)
    (lab.project / "app.json").write_text(json.dumps({"id": "web", "args": [ODD], "cpus": 1, "labels": {ODD: LONG}}))
    client.service_apply("app.json")
    until(lambda: any(each.kind == "task.failed" and each.service for each in client.events()))
    return lab


async def visit(tui, *keys, shows=SHOWN):
    await tui.press(*keys)
    await tui.see(shows)
    assert not {"\x1b", "\x9b", "\u202e"} & set(tui.text), (keys, tui.text)


async def visit_dialog(tui, key, shows=SHOWN):
    """Only what the dialog itself draws counts."""
    await tui.press(key)
    await tui.until(lambda: len(tui.app.screen_stack) > 1, f"the dialog of {key}")

    def inside():
        regions = (each.region for each in tui.app.screen.children)
        return "\n".join(line for each in regions for line in tui.lines[each.y : each.bottom])

    await tui.until(lambda: re.search(shows, inside()), f"{shows} in the dialog of {key}")
    await visit(tui, shows=shows)
    await tui.press("escape")
    await tui.until(lambda: len(tui.app.screen_stack) == 1, f"the end of the dialog of {key}")


@pytest.mark.slow
@asynchronous
async def test_jobs_with_their_tabs_and_dialogs(lab):
    async with open_tui(lab, size=(140, 40)) as tui:
        await visit(tui, "g")
        await visit(tui, "w", shows="Why")
        for key in "xmc":
            await visit_dialog(tui, key)
        await visit(tui, "slash")
        await tui.type(ODD + "nothing")
        await visit(tui, "escape", "G", "up", shows=r"▌ +\d")
        for job in (2, 1):
            await tui.press("colon")
            await tui.type(f"job {job}")
            await visit(tui, shows=rf"{job} {SHOWN}")
            await visit(tui, "enter", shows=rf"▌ +{job} +{SHOWN}")
            for key, shows in (("w", "failed"), ("y", rf"job.failed +{SHOWN}"), ("i", rf"(?s)Command .*{SHOWN}")):
                await visit(tui, key, shows=shows)
        await visit(tui, "v", shows=rf"(?s)Curves.*{SHOWN}.*{SHOWN}")
        await visit_dialog(tui, "R")
        await visit_dialog(tui, "C", shows="Collect")
        await visit(tui, "enter", shows=rf"1\.1 .*{SHOWN}")
        await visit(tui, "l", shows=re.escape("[/x][b]") + r"\S*模w")
        await visit_dialog(tui, "b", shows=re.escape("[x][b]\\x1b"))
        await visit_dialog(tui, "E")


@pytest.mark.slow
@pytest.mark.parametrize("size", [(80, 24), (160, 45)])
@asynchronous
async def test_the_other_views(lab, size):
    async with open_tui(lab, size=size) as tui:
        await visit(tui, "1", "w", shows=rf"(?s)active.*{SHOWN}")
        await visit(tui, "down", "i")
        await visit(tui, "2", shows="Offers")
        await visit_dialog(tui, "l")
        await visit(tui, "3")
        await visit(tui, "t")
        await visit(tui, "slash", *"risk", "enter", shows="▌ +5 ")
        await visit_dialog(tui, "x")
        await visit(tui, "5", "i")
        await visit(tui, "y")
        await visit(tui, "7", "i")
        await visit(tui, "8", shows="by user")
        await visit(tui, "9")
        await visit(tui, "i")
