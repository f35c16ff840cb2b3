"""Changing jobs that are in the queue, with the policy's leave."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from workbench.controller.access import member_limits, request_rules
from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import owner_of
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import handles
from workbench.controller.policy import modify_hook as policy_changes
from workbench.controller.policy.gate import Permitted
from workbench.core.jobs import commands
from workbench.core.jobs.modify import modify as modify_job
from workbench.core.state import State
from workbench.formats.job.options import CHANGE_RULES
from workbench.model.errors import InputError, Refused
from workbench.model.job import Job
from workbench.model.request import JobRequest
from workbench.protocol import calls, views


@handles(calls.Modify, owner_of("job", "targets"))
async def modify(controller: Controller, caller: Caller, call: calls.Modify) -> list[views.Job]:
    """The jobs change in turn. A refusal stops there, and names those that have changed."""
    notes: dict[int, list[str]] = {}
    for job in _live_jobs(controller, call.targets, "Modifying"):
        try:
            asked = policy_changes.changed_request(job.request, call.changes)
            request_rules.check_account(controller.engine.cluster, caller, job)
            request_rules.check_request(controller.engine.state, caller, asked, before=job.request)
            fields = partial(policy_changes.changed_fields, job, call.changes, controller.engine.cluster.gpu_spelling)
            permit = await controller.gate.permit(fields, job, caller.user)
            if "time_s" in call.changes:
                member_limits.check_longer(controller.engine.state, caller, job.id, asked.time_s or 0)
            _change(controller, job.id, call.changes, permit, caller.user)
        except (Refused, InputError) as error:
            await controller.engine.committed()
            if notes:
                error.args = (f"{error}\nThat was job {job.id}. Already changed: {', '.join(map(str, notes))}.",)
            raise
        notes[job.id] = permit.notes
    return await _replies(controller, notes)


@handles(calls.Release, owner_of("job", "targets"))
async def release(controller: Controller, caller: Caller, call: calls.Release) -> list[views.Job]:
    permits = {
        job.id: await controller.gate.permit(policy_changes.RELEASE.copy, job, caller.user)
        for job in _live_jobs(controller, call.targets, "Holding")
    }
    for job in map(controller.records.job, permits):
        if job.held_by_admin:
            caller.check_admin(f"release job {job.id}, which an admin has held")
    for job_id, permit in permits.items():
        if permit.writes:
            _change(controller, job_id, {}, permit, caller.user)
    jobs = [controller.records.job(job_id) for job_id in permits]
    with controller.engine.changing() as state:
        for job in jobs:
            if policy_changes.holds(permits[job.id].writes):
                permits[job.id].notes.append(f"The policy keeps job {job.id} held.")
            else:
                commands.set_held(state, job, False, caller.user)
    return await _replies(controller, {job_id: permit.notes for job_id, permit in permits.items()})


async def ask_to_release(controller: Controller, caller: Caller, job_id: int) -> list[str]:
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


def _live_jobs(controller: Controller, targets: list[str], action: str) -> list[Job]:
    found = [controller.records.target(target) for target in targets]
    for job, index in found:
        if index is not None and job.request.array is not None:
            raise Refused(f"{action} applies to a whole job. Give {job.id}, not {job.id}.{index}.")
        if job.ended_at is not None:
            raise Refused(f"Job {job.id} has ended as {job.state}.")
    return list({job.id: job for job, _ in found}.values())


def _change(controller: Controller, job_id: int, changes: dict[str, Any], permit: Permitted, user: str) -> None:
    job = controller.records.job(job_id)
    try:
        request = policy_changes.with_writes(job, policy_changes.changed_request(job.request, changes), permit.writes)
        if request.role != job.request.role:
            request = request_rules.with_default_role(controller.engine.cluster, job.user, request)
        ended = controller.records.ended_dependencies(request)
        with controller.engine.changing() as state:
            sets_time = "time_s" in changes or request.time_s != job.request.time_s
            if changes or request != job.request:
                _modify(state, job, request, user, ended, sets_time=sets_time)
            if policy_changes.holds(permit.writes) and job.state == "waiting":
                commands.set_held(state, job, True, user)
    except Refused as error:
        error.args = ("\n".join([*permit.notes, str(error)]),)
        raise


def _modify(state: State, job: Job, request: JobRequest, user: str, ended: dict[int, Job], *, sets_time: bool) -> None:
    asked = job.request
    if sets_time:
        is_placed = any(lease.tasks or lease.is_guaranteed for lease in state.job_leases.get(job.id, {}).values())
        if request.time_s is None and job.time_s is not None and is_placed:
            raise Refused(f"Job {job.id} has started or is booked, so it needs a time limit. Give a longer one.")
        job.request = replace(asked, time_s=job.time_s)  # `lease extend` moves the limit and leaves the request.
    try:
        modify_job(state, job, request, user, ended, CHANGE_RULES)
    except (Refused, InputError):
        job.request = asked
        raise


async def _replies(controller: Controller, notes: dict[int, list[str]]) -> list[views.Job]:
    await controller.engine.committed()
    present = controller.present()
    return [replace(present.job(controller.records.job(job_id)), notes=told) for job_id, told in notes.items()]
