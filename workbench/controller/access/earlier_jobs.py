"""What a request may take from earlier jobs."""

from workbench.controller.access.caller import Caller
from workbench.controller.engine import Engine
from workbench.controller.lookup import Records
from workbench.controller.sources import Sources
from workbench.model.errors import Refused
from workbench.model.job import Job
from workbench.model.request import JobRequest


def check_may_rerun(caller: Caller, job: Job) -> None:
    """Not even an admin: it would run a member's code, and read the paths that a member chose, under their name."""
    if job.user != caller.user:
        raise Refused(f"Job {job.id} belongs to {job.user}, and only they can run it again.")


def check_earlier_jobs(engine: Engine, caller: Caller, request: JobRequest, *, is_uploaded: bool) -> None:
    """Nothing may be awaited between this and the job's entry, or gc could clear what it counts on."""
    records, retention = Records(engine), engine.store.retention
    completes = None if request.completes and records.is_thinned(request.completes) else request.completes
    for old in map(records.job, filter(None, (request.rerun_of, completes))):
        check_may_rerun(caller, old)
        if request.staged and request.staged == old.request.staged and not is_uploaded:
            retention.check_kept(old.id, "they cannot run again. Add --restage to take today's")
    for each in request.inputs:
        source = records.job(each.job)
        caller.check_owns(f"Job {source.id}", source.user)
    Sources(engine).check(request.inputs)
