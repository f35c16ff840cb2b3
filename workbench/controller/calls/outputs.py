"""The output files that a client writes, because the controller may not or cannot."""

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ANYONE, owner_of
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import operation
from workbench.model.request import Count
from workbench.protocol.views import OwedOutput


@operation(ANYONE)
async def owed_output(controller: Controller, caller: Caller, job: int) -> list[OwedOutput]:
    """Only a job's own user gets any: an admin's client must not write where a member chose."""
    found = controller.records.job(job)
    return controller.copyback.left_for_client(found) if found.user == caller.user else []


@operation(owner_of("job", "job"))
async def settle_output(controller: Controller, caller: Caller, job: Count, index: Count, attempt: Count) -> bool:
    controller.engine.store.settle_output(job, index, attempt)
    return True
