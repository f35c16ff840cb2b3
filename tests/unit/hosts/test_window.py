"""The window for bulk data."""

import asyncio

from workbench.hosts.window import Window


def test_it_opens_again_on_a_link_whose_round_trip_has_grown():
    window, sizes = Window(lambda: 0.001), []

    async def steps():
        while len(sizes) < 100 and window.step_bytes < 32 << 10:
            sizes.append(window.step_bytes)
            yield sizes[-1], lambda: asyncio.sleep(0.15)

    asyncio.run(window.run(steps()))
    assert len(sizes) < 100
