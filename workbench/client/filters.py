"""Which rows of a list are wanted."""

from collections.abc import Sequence
from typing import TypedDict

from workbench.formats.text import hostnames
from workbench.formats.text.located_values import from_python
from workbench.protocol import calls, views

LIVE_STATES = ("waiting", "held", "starting", "running", "suspended", "stopping")
JOB_STATES = (*LIVE_STATES, *sorted(views.ENDED_STATES))
LEASE_STATES = ("queued", "booked", "active", "suspended", "done", "cancelled")

Words = str | Sequence[str] | None
"""Any of them will do. One string may hold several, with commas between."""


class Filters(TypedDict, total=False):
    user: Words
    mine: bool
    state: Words
    name: str | None
    """A pattern in which `*` and `?` stand for any text and any character."""
    host: Words


def read_filters(given: Filters, states: Sequence[str]) -> calls.Filter | None:
    stated = from_python({key: value for key, value in given.items() if value not in (None, False, (), [])})
    keys = stated.fields(Filters.__annotations__, "filter")

    def words(key: str) -> list[str]:
        return [word.strip() for each in keys[key].one_or_more() for word in each.word().split(",")]

    if not keys:
        return None
    hosts = keys["host"].one_or_more() if "host" in keys else []
    return calls.Filter(
        users=words("user") if "user" in keys else [],
        mine="mine" in keys and keys["mine"].boolean(),
        states=[keys["state"]._replace(value=word).choice(*states) for word in words("state")]
        if "state" in keys
        else [],
        name=keys["name"].word() if "name" in keys else None,
        hosts=[name for each in hosts for name in each.parse(hostnames.expand)],
    )
