"""Drive the TUI as a user does: by keys and clicks, reading only what is on the screen."""

import asyncio
import functools
import gc
import re
import time
from contextlib import asynccontextmanager

from textual._context import visible_screen_stack
from textual.events import Key, Paste

from workbench.tui.app import WorkbenchApp

DEADLINE_S = 30


def asynchronous(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return run


def _character_of(key):
    return key if len(key) == 1 else {"space": " ", "minus": "-"}.get(key)


class Driver:
    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app

    @property
    def lines(self):
        # Without this, a dialog's backdrop is drawn blank, and stays so in the cache.
        visible_screen_stack.set(self.app._background_screens)
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def text(self):
        return "\n".join(self.lines)

    async def press(self, *keys):
        """One by one. Pilot's own `press` waits twice as long after each."""
        for key in keys:
            self.app.post_message(Key(key, _character_of(key)))
            await self.pilot.pause()

    def burst(self, *keys):
        """All at once, as keys arrive over a slow link."""
        for key in keys:
            self.app.post_message(Key(key, key if len(key) == 1 else None))

    async def type(self, text):
        """As a paste, since Pilot takes a while over each key."""
        self.app.post_message(Paste(text))
        await self.pilot.pause()

    async def click(self, text, **options):
        await self.see(re.escape(text))
        y, line = next((y, line) for y, line in enumerate(self.lines) if text in line)
        await self.pilot.click(offset=(line.index(text), y), **options)

    async def until(self, condition, what):
        deadline, pause_s = time.monotonic() + DEADLINE_S, 0.05
        while not condition():
            assert self.app.is_running and time.monotonic() < deadline, f"Never saw {what}:\n{self.text}"
            await asyncio.sleep(pause_s)
            pause_s = min(1.3 * pause_s, 0.25)

    async def see(self, *patterns):
        def are_shown():
            text = self.text
            return all(re.search(pattern, text) for pattern in patterns)

        await self.until(are_shown, patterns)

    async def lose_sight_of(self, pattern):
        await self.until(lambda: not re.search(pattern, self.text), f"the last of {pattern}")


@asynccontextmanager
async def driving(app, size=(120, 36)):
    gc.freeze()  # Drawing sets off collections, which would each go through all that earlier tests left.
    try:
        async with app.run_test(size=size, notifications=True) as pilot:
            yield Driver(pilot)
    finally:
        gc.unfreeze()


@asynccontextmanager
async def open_tui(lab, size=(120, 36)):
    async with driving(WorkbenchApp(str(lab.cluster_file)), size) as tui:
        await tui.see("● live")
        yield tui
