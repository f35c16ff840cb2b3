"""Starting a job on chosen hosts."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ADMIN
from workbench.controller.calls.context import Controller
from workbench.controller.calls.jobs import FIRST_CONTACT_S
from workbench.controller.calls.modify import ask_to_release
from workbench.controller.calls.registry import operation
from workbench.core.jobs import manual_launch
from workbench.model.errors import Refused
from workbench.protocol import views


@operation(ADMIN)
async def launch(
    controller: Controller, caller: Caller, job: int, hosts: Annotated[list[str], Meta(min_length=1)]
) -> views.Job:
    engine, records = controller.engine, controller.records

    def have_answered() -> bool:
        return all(engine.state.hosts[name].link != "connecting" for name in hosts if name in engine.state.hosts)

    await controller.links.first_contact(FIRST_CONTACT_S, until=have_answered)
    notes = await ask_to_release(controller, caller, job)
    found = records.job(job)
    try:
        with engine.changing() as state:
            manual_launch.launch(state, found, hosts, caller.user)
    except Refused as error:
        error.args = ("\n".join([*notes, str(error)]),)
        raise
    await engine.committed()
    return replace(controller.present().job(records.job(job)), notes=notes)
