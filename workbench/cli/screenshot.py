"""Picture the demo for the README: `python -m workbench.cli.screenshot FILE.svg`."""

import asyncio
import os
import re
import sys
from pathlib import Path

from workbench.demo.director import arriving_work
from workbench.demo.lab import throwaway_lab
from workbench.tui.app import WorkbenchApp

SIZE = (136, 40)
BUSIEST_S = 25
"""By then the booking has suspended a job, the idle holder is warned, and the sweep's curves have parted."""


def self_contained(svg: str) -> str:
    """Without Rich's web fonts and its link, and with the spaces kept."""
    svg = re.sub(r"@font-face\s*\{.*?\}|<!--.*?-->", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code", "DejaVu Sans Mono, Menlo, Consolas").replace(
        "<svg ", '<svg xml:space="preserve" ', 1
    )
    return re.sub(r"terminal-\d+", "terminal", svg)


async def _picture(cluster_file: Path) -> str:
    app = WorkbenchApp(str(cluster_file), demo=True)
    async with app.run_test(size=SIZE) as pilot:
        await pilot.pause(BUSIEST_S)
        await pilot.press("colon", *"lr-sweep", "enter")
        await pilot.pause(1)
        await pilot.press("v")
        await pilot.pause(2)
        return app.export_screenshot(title="workbench demo")


def main(target: str) -> None:
    os.environ.pop("NO_COLOR", None)
    with throwaway_lab() as cluster_file, arriving_work(cluster_file):
        os.environ["XDG_CONFIG_HOME"] = str(cluster_file.parent)  # Not the user's own theme and keys.
        svg = asyncio.run(_picture(cluster_file))
    Path(target).write_text(self_contained(svg), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1])
