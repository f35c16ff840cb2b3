"""Services and their replicas as rows of a table."""

from collections import Counter

from workbench.protocol.views import Replica, Service
from workbench.tui import cells
from workbench.tui.cells import NOTHING, Line
from workbench.tui.details.service import next_retry, replica_note, replica_order
from workbench.tui.widgets.rows import Column, Listing, natural

GLYPHS = 10
"""The width of the column with a glyph for each replica."""


def _glyphs(service: Service) -> Line:
    """Too many to draw one by one become a bar, in which a single sick replica still shows."""
    looks = [cells.state_look(replica.state) for replica in sorted(service.replicas, key=replica_order)]
    if len(looks) <= GLYPHS:
        return looks or NOTHING
    return cells.bar([(amount, *look) for look, amount in Counter(looks).most_common()], len(looks), GLYPHS)


def _ready(service: Service) -> Line:
    tone = "text" if service.healthy >= service.desired else "warning"
    return [(f"{service.healthy}/{service.desired}", tone), (" *" * (service.instances == "*"), "accent")]


def _ports(replica: Replica) -> str:
    return ", ".join(map(str, replica.ports))


SERVICES = Listing[Service](
    title="Services",
    columns=[
        Column("SERVICE", 13, lambda it: it.id, lambda it: natural(it.id), grow=1),
        Column("STATE", 11, lambda it: cells.state(it.state), lambda it: it.state),
        Column("READY", 7, _ready, lambda it: it.healthy - it.desired),
        Column("REPLICAS", GLYPHS, _glyphs, lambda it: len(it.replicas)),
        Column("VER", 4, lambda it: f"v{it.version}", lambda it: it.version, minor=2),
        Column("RESTARTS", 8, lambda it: str(it.restarts), lambda it: it.restarts, minor=3, right=True),
        Column(
            "RETRY", 8, lambda it: next_retry(it.next_retry), lambda it: cells.instant_order(it.next_retry), minor=4
        ),
        Column("NOTE", 24, lambda it: cells.reason(it.state, it.reason), grow=5),
    ],
    identify=lambda it: it.id,
    name=lambda it: it.id,
    words=lambda it: (it.id, it.state, it.reason, it.user, it.role, *(each.host for each in it.replicas)),
    order=lambda it: natural(it.id),
    empty="No services yet. Press {services.apply} to apply a Marathon app definition.",
)

REPLICAS = Listing[Replica](
    title="Replicas",
    columns=[
        Column("HOST", 8, lambda it: it.host or NOTHING, replica_order, grow=1),
        Column("STATE", 13, lambda it: cells.state(it.state), lambda it: it.state),
        Column("TASK", 6, lambda it: it.task, lambda it: natural(it.task), minor=3, is_id=True),
        Column(
            "VERSION",
            7,
            lambda it: cells.muted("current") if it.is_current else [("earlier", "warning")],
            lambda it: it.is_current,
            minor=1,
        ),
        Column("PORTS", 6, lambda it: _ports(it) or NOTHING, lambda it: it.ports, grow=1),
        Column("UP", 5, lambda it: cells.age(it.started_at), lambda it: cells.instant_order(it.started_at), minor=2),
        Column("NOTE", 40, replica_note, grow=6),
    ],
    identify=lambda it: it.task,
    name=lambda it: f"replica {it.task}",
    words=lambda it: (it.host, it.state.replace("_", " "), it.task, it.reason, *it.ports),
    order=replica_order,
    empty="This service has no replicas. Press {view.back} to go back.",
)
