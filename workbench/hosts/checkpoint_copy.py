"""Carries a checkpoint folder from one host to another, through the controller, a chunk at a time."""

import asyncio
import os
from collections.abc import Callable

from workbench.hosts.link import HostLink


async def copy_checkpoint(
    source: Callable[[], HostLink], target: HostLink, task: str, stamp: str, progress: Callable[[int], None]
) -> None:
    """Return once the target has the copy called `stamp`. If it has that already, the source is not needed."""
    if await target.has_checkpoint(task, stamp):
        return
    link, copy, sent_bytes, first = source(), os.urandom(8).hex(), 0, True
    pieces, blob = await link.read_checkpoint(task, copy, first=True)
    while pieces:
        try:
            async with asyncio.TaskGroup() as both:
                both.create_task(target.write_checkpoint(task, copy, stamp, pieces, blob, first=first))
                following = both.create_task(link.read_checkpoint(task, copy, first=False))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        sent_bytes, first = sent_bytes + len(blob), False
        progress(sent_bytes)
        pieces, blob = following.result()
    await target.write_checkpoint(task, copy, stamp, [], b"", first=first)
