"""The output files that a client writes, because the controller may not or cannot."""

from workbench.api.outputfiles import OwedOutput
from workbench.controller.caller import Caller
from workbench.controller.context import Controller
from workbench.controller.operations import operation
from workbench.controller.permissions import ANYONE, owner_of
from workbench.core.request import Count


@operation(ANYONE)
async def owed_output(controller: Controller, caller: Caller, job: int) -> list[OwedOutput]:
    """Only a job's own user gets any: an admin's client must not write where a member chose."""
    found = controller.records.job(job)
    return controller.copyback.left_for_client(found) if found.user == caller.user else []


@operation(owner_of("job", "job"))
async def settle_output(controller: Controller, caller: Caller, job: Count, index: Count, attempt: Count) -> bool:
    controller.engine.store.settle_output(job, index, attempt)
    return True
