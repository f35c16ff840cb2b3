"""Take out of a reply what only a job's owner and the admins may read."""

from msgspec.structs import replace

from workbench.controller.access.caller import Caller
from workbench.protocol import views


def as_seen_by(caller: Caller, reply: object) -> object:
    if isinstance(reply, list):
        return [as_seen_by(caller, each) for each in reply]
    if isinstance(reply, views.Job) and not caller.may_touch(reply.user):
        return replace(reply, env={}, secret=[], setup=None, stage=[], slurm={})  # URLs and options may hold secrets.
    if isinstance(reply, views.Changes):
        return replace(reply, jobs=as_seen_by(caller, reply.jobs))
    if isinstance(reply, views.Policy):
        return replace(reply, log=[])  # A policy may log anything about anyone's request.
    return reply
