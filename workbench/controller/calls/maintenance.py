"""Booking maintenance windows."""

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ADMIN
from workbench.controller.calls.context import Controller
from workbench.controller.calls.hosts import check_known
from workbench.controller.calls.leases import done_before, window_view
from workbench.controller.calls.registry import handles
from workbench.core.jobs import maintenance
from workbench.model.errors import InputError
from workbench.protocol import calls, views


@handles(calls.Maintain, ADMIN)
async def maintain(controller: Controller, caller: Caller, call: calls.Maintain) -> views.Lease:
    if not call.hosts:
        raise InputError("Name at least one host to drain.")
    if (call.duration_s is None) == (call.until is None):
        raise InputError("A maintenance window ends by itself, so it needs either --for DURATION or --until TIME.")
    await controller.links.first_contact(wait_s=2)
    if (earlier := await done_before(controller, call.token)) is not None:
        return earlier
    with controller.engine.changing() as state:
        check_known(state, call.hosts)
        end = call.until if call.until is not None else (call.at or state.ledger.now) + (call.duration_s or 0)
        hosts = list(dict.fromkeys(call.hosts))
        window, overlaps = maintenance.book(state, hosts, call.at, end, call.reason, caller.user, force=call.force)
        state.changes.receipts[call.token] = window.id
    return await window_view(controller, window, overlaps)
