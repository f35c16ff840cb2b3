"""What the controller looks after from time to time: reminders, members who have left, and its signpost."""

import asyncio
import logging
import os
import time

from workbench.controller.access import accounts
from workbench.controller.access.membership import admins_of
from workbench.controller.dispatch.blocking_io import in_own_thread
from workbench.controller.engine import Engine
from workbench.core.jobs import holds, reminders
from workbench.formats.accounts import is_in_group
from workbench.model.cluster import Cluster
from workbench.protocol import signposts

EVERY_S = 3.0

log = logging.getLogger(__name__)


class Caretaker:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._signpost: str | None = None
        self._posted: Cluster | None = None
        self._is_open_to_all = False
        """Whether the last look found a lab without members, and so left no job held for its user."""

    async def keep_looking(self) -> None:
        while True:
            try:
                self.keep_signpost()
                self._remind()
                await self._follow_membership()
            except Exception as error:  # The next look may well work.
                log.warning("cannot look after the lab: %r", error)
            await asyncio.sleep(EVERY_S)

    async def warnings(self) -> list[str]:
        cluster = self._engine.cluster
        return await in_own_thread(lambda: accounts.unknown_names(cluster)) if cluster.access else []

    def keep_signpost(self) -> None:
        """A cleaner of /tmp may take it."""
        cluster = self._engine.cluster
        if cluster is not self._posted or (self._signpost and not os.path.exists(self._signpost)):
            self._posted, self._signpost = cluster, None
            try:
                self._signpost = signposts.put_up(cluster)
            except (OSError, UnicodeError) as error:
                log.warning("cannot leave a signpost in %s: %s", signposts.FOLDER, error)

    def _remind(self) -> None:
        if next(reminders.due(self._engine.state, time.time()), None):
            with self._engine.changing() as state:
                reminders.remind(state)

    async def _follow_membership(self) -> None:
        """A hold, since a directory server that fails makes everyone look removed for a while."""
        cluster = self._engine.cluster
        was_open, self._is_open_to_all = self._is_open_to_all, cluster.access is None
        if was_open and cluster.access is None:
            return
        members = users = {job.user for job in self._engine.state.jobs.values()}
        if (access := cluster.access) is not None and users:
            admins = admins_of(cluster)
            members = await in_own_thread(lambda: {x for x in users if x in admins or is_in_group(x, access.group)})
        if holds.misplaced(self._engine.state, users - members, members):
            with self._engine.changing() as state:
                holds.follow_membership(state, users - members, members)
