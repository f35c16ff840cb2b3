"""Starting a job on chosen hosts."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from workbench.api import views
from workbench.controller.calls.jobs import FIRST_CONTACT_S
from workbench.controller.calls.modify import _change
from workbench.controller.operations import Caller, Controller, operation
from workbench.controller.permissions import ADMIN
from workbench.controller.policy import changes as policy_changes
from workbench.core import launching
from workbench.core.errors import Refused


@operation(ADMIN)
async def launch(
    controller: Controller, caller: Caller, job: int, hosts: Annotated[list[str], Meta(min_length=1)]
) -> views.Job:
    engine, records = controller.engine, controller.records

    def have_answered() -> bool:
        return all(engine.state.hosts[name].link != "connecting" for name in hosts if name in engine.state.hosts)

    await controller.links.first_contact(FIRST_CONTACT_S, until=have_answered)
    notes = await _ask_to_release(controller, caller, job)
    found = records.job(job)
    try:
        with engine.changing() as state:
            launching.launch(state, found, hosts, caller.user)
    except Refused as error:
        error.args = ("\n".join([*notes, str(error)]),)
        raise
    await engine.committed()
    return replace(controller.present().job(records.job(job)), notes=notes)


async def _ask_to_release(controller: Controller, caller: Caller, job_id: int) -> list[str]:
    """Launching lifts a hold, so the policy has the same say as in `release`. Return its messages."""
    job = controller.records.job(job_id)
    if not job.held or job.ended_at is not None:
        return []
    permit = await controller.gate.permit(policy_changes.RELEASE.copy, job, caller.user)
    if policy_changes.holds(permit.writes):
        raise Refused("\n".join([*permit.notes, f"The policy keeps job {job_id} held."]))
    if permit.writes:
        _change(controller, job_id, {}, permit, caller.user)
    return permit.notes
