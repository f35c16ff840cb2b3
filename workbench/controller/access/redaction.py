"""Take out of a reply what only a job's owner and the admins may read."""

from msgspec.structs import replace

from workbench.controller.access.caller import Caller
from workbench.formats.job.options import OPTIONS
from workbench.protocol import views

_STATUS = """id user state reason reason_code command batch shell counts exit_code failed_task submitted_at started_at
    ended_at begin priority submit_dir starts_in stage_bytes returning_output lease lease_kind expected_start fits_now
    notes on_hosts ends_at"""
_PUBLIC_FIELDS = (*_STATUS.split(), *(each.json for each in OPTIONS if each.public and each.json))
"""Any other field of a job is private, so a new one is until it is listed."""
_PUBLIC_OPTIONS = frozenset(each.name for each in OPTIONS if each.public)


def as_seen_by(caller: Caller, reply: object) -> object:
    if isinstance(reply, list):
        return [as_seen_by(caller, each) for each in reply]
    if isinstance(reply, views.Job) and not caller.may_touch(reply.user):
        options = {name: value for name, value in reply.options.items() if name in _PUBLIC_OPTIONS}
        return views.Job(**{name: getattr(reply, name) for name in _PUBLIC_FIELDS}, options=options)
    if isinstance(reply, views.Task) and reply.params and not caller.may_touch(reply.user or ""):
        return replace(reply, params={})
    if isinstance(reply, views.Changes):
        return replace(reply, jobs=as_seen_by(caller, reply.jobs), tasks=as_seen_by(caller, reply.tasks))
    if isinstance(reply, views.SchedulerUpdates):
        return replace(reply, tasks=as_seen_by(caller, reply.tasks))
    if isinstance(reply, views.Policy):
        return replace(reply, log=[])  # A policy may log anything about anyone's request.
    return reply
