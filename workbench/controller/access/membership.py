"""Who belongs to the lab, by the system's accounts and groups."""

import asyncio
import os
import time
from functools import cache

from workbench.formats.accounts import is_in_group, user_name
from workbench.model.cluster import Cluster
from workbench.model.errors import Refused

FRESH_S = 2.0
"""An answer about a group is used this long, since it may come from a directory server."""


_name_of = cache(user_name)


def admins_of(cluster: Cluster) -> tuple[str, ...]:
    return tuple(dict.fromkeys((_name_of(os.getuid()), *(cluster.access.admins if cluster.access else ()))))


class Membership:
    def __init__(self) -> None:
        self._answers: dict[tuple[str, str], tuple[float, bool]] = {}

    async def check(self, cluster: Cluster, uid: int, user: str) -> None:
        if uid == os.getuid():
            return
        admins = admins_of(cluster)
        if cluster.access is None:
            raise Refused(f"This controller serves only {admins[0]}.")
        if user not in admins and not await self._is_in_group(user, cluster.access.group):
            raise Refused(
                f"{cluster.name} is for the group {cluster.access.group}, and {user} is not in it. "
                f"Ask {' or '.join(admins)}."
            )

    async def _is_in_group(self, user: str, group: str) -> bool:
        known = self._answers.get((user, group))
        if known is None or time.monotonic() - known[0] > FRESH_S:
            known = self._answers[user, group] = time.monotonic(), await asyncio.to_thread(is_in_group, user, group)
        return known[1]
