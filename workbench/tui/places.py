"""Go from a row that is about a service, a job, a lease or a host to that thing's own row."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from workbench.protocol.views import Concern, Event
from workbench.tui.context import AppContext
from workbench.tui.dialogs.palette import Command, Palette


class Place(NamedTuple):
    """The first of these four that is set."""

    service: str | None = None
    job: int | None = None
    lease: int | None = None
    host: str | None = None
    name: str = ""
    user: str = ""


def go_to(context: AppContext, place: Place | Concern | Event) -> None:
    if place.service:
        context.show_row("Services", place.service)
    elif (job := place.job) is not None:
        context.background.call(context, lambda client: client.show(job), context.show_job, context.complain)
    elif place.lease is not None:
        context.show_row("Leases", place.lease)
    elif place.host:
        context.show_row("Hosts", place.host)
    else:
        context.show_row("Policy", None)


def go_to_one_of(context: AppContext, places: Sequence[Place]) -> None:
    """Of several, the user chooses."""

    def chosen(command: Command | None) -> None:
        if command:
            context.call_later(command.run)

    if len(places) == 1:
        go_to(context, places[0])
        return
    palette = Palette((_command(context, place) for place in places), "which of these?")
    context.push_screen(palette, chosen)
    palette.complete([])


def _command(context: AppContext, place: Place) -> Command:
    run = partial(go_to, context, place)
    if place.service:
        return Command("service", place.service, place.user, run)
    kind, number = ("lease", place.lease) if place.job is None else ("job", place.job)
    return Command(kind, f"{number} {place.name}", place.user, run)
