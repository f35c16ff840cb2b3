"""Who may submit into a reservation, and which one a name means."""

from typing import Any

from msgspec.structs import replace

from workbench.controller.access.caller import Caller
from workbench.controller.access.request_rules import is_open_to
from workbench.controller.engine import Engine
from workbench.core.state import State
from workbench.formats.accounts import is_in_group
from workbench.model.cluster import Cluster
from workbench.model.errors import Refused
from workbench.model.lease import Lease
from workbench.model.wording import listed, no_such
from workbench.protocol import calls


def check_open_to(cluster: Cluster, role: str | None) -> None:
    if role is None or role == "*" or role in cluster.roles:
        return
    if cluster.access is None or not is_in_group(role, cluster.access.group):
        raise Refused(f"--open-to: {no_such('role', role, cluster.roles)} A member's name, or '*' for all, also works.")


def named(state: State, caller: Caller, name: str) -> Lease:
    """The one that is active or starts next. The caller's own come first, so that nobody can capture their jobs."""
    live = [
        each
        for each in state.ledger.guaranteed.values()
        if each.is_reservation and not each.shape.maintenance and each.phase != "shutdown"
    ]
    namesakes = [each for each in live if each.name == name]
    if not namesakes:
        raise Refused(no_such("reservation", name, dict.fromkeys(each.name for each in live)))
    usable = (
        [each for each in namesakes if each.user == caller.user]
        or [each for each in namesakes if is_open_to(state.cluster, each, caller.user)]
        or namesakes
    )
    first = min(usable, key=lambda each: (each.start, each.id))
    rivals = [each for each in usable if each.user != first.user or each.start < first.plan[-1].end]
    if len(rivals) > 1:
        ids = listed(f"{each.id} of {each.user}" for each in rivals)
        raise Refused(f"Several reservations are called {name!r}: {ids}. Give --in the id of one.")
    return first


def with_reservation_ids(engine: Engine, caller: Caller, call: calls.Submit | calls.Modify) -> calls.Call[Any]:
    if isinstance(call, calls.Modify):
        changes = dict(call.changes)
        if (name := changes.pop("within_name", None)) is not None:
            changes["within"] = named(engine.state, caller, str(name)).id
        return replace(call, changes=changes)
    if call.request.within_name is None:
        return call
    within = named(engine.state, caller, call.request.within_name).id
    return replace(call, request=replace(call.request, within=within, within_name=None))
