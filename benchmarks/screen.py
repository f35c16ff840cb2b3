"""From a key to the next paint in a list of tasks, long beside short."""

import asyncio
import statistics
import time
from collections.abc import Iterator

from benchmarks.measuring import Row, lab
from tests.features.tui.driver import open_tui
from tests.lab import Lab


def measure() -> Iterator[Row]:
    figures = []
    for tasks in (100_000, 100):
        with lab(1) as ours:
            ours.client.submit(["true"], array=f"1-{tasks}", hold=True, name="sweep")
            figures.append(asyncio.run(_key_to_paint_ms(ours)))
    yield Row("TUI, key to paint, 100,000 tasks", figures[0], "ms", "100 tasks", figures[1], 2)


async def _key_to_paint_ms(ours: Lab) -> float:
    async with open_tui(ours) as tui:
        await tui.see("sweep")
        await tui.press("enter")
        await tui.see(r"1\.9\b")
        painted, display, times = asyncio.Event(), tui.app._display, []

        def watched(*arguments: object) -> None:
            display(*arguments)
            painted.set()

        tui.app._display = watched
        for key in ["down", "pagedown", "up", "pageup"] * 15:
            await asyncio.sleep(0.1)
            painted.clear()
            began = time.perf_counter()
            tui.burst(key)
            await painted.wait()
            times.append(1000 * (time.perf_counter() - began))
    return statistics.median(times)
