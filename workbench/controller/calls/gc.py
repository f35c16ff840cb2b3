"""Clearing old files, and noting the results that need not be kept any longer."""

from contextlib import suppress

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ADMIN, owner_of
from workbench.controller.calls.context import Controller
from workbench.controller.calls.jobs import FIRST_CONTACT_S
from workbench.controller.calls.registry import handles
from workbench.model.errors import InputError, Unavailable
from workbench.model.wording import span
from workbench.protocol import calls, views


@handles(calls.Gc, ADMIN)
async def gc(controller: Controller, caller: Caller, call: calls.Gc) -> views.Clearing:
    older_than_s = call.older_than_s
    if older_than_s is None:
        older_than_s = controller.engine.cluster.retention_s
    if older_than_s is None:
        raise InputError("The cluster file says `retention: off`. Say what is old, such as --older-than 30d.")
    await controller.links.first_contact(FIRST_CONTACT_S)
    if not call.dry_run:
        with suppress(Unavailable):  # On a full disk, clearing matters more than its record.
            with controller.engine.changing() as state:
                state.note("cluster.cleared", f"files older than {span(older_than_s)} are cleared", user=caller.user)
            await controller.engine.committed()
    clearing = await controller.collector.remove_unused(older_than_s, dry_run=call.dry_run, every_host=True)
    if not call.dry_run:
        await controller.collector.thin_history()
    return clearing


@handles(calls.MarkCollected, owner_of("job", "attempts"))
async def mark_collected(controller: Controller, caller: Caller, call: calls.MarkCollected) -> bool:
    controller.engine.store.retention.mark_collected(call.attempts)
    return True
