"""`modify`, `release` and `lease extend` as `slurm_job_modify` sees them, and what its writes do to them."""

from typing import Any

import msgspec
from msgspec.structs import replace

from workbench.controller.policy.gate import written
from workbench.formats.slurm import gang_arrays
from workbench.formats.slurm.job_desc import INFINITE, MEMORY_VIEWS, STRING_FIELDS, check_kept, describe
from workbench.model.errors import InputError, Refused
from workbench.model.job import Job
from workbench.model.request import JobRequest
from workbench.policy.messages import Fields, Writes
from workbench.policy.records import minutes

RELEASE: Fields = {"priority": INFINITE}
"""What `scontrol release` asks for."""
_BLANK = JobRequest(command="")


def changed_request(request: JobRequest, changes: dict[str, Any]) -> JobRequest:
    """`changes` are by attribute. Variables add to those that the job has."""
    try:
        given = msgspec.convert(changes | {"command": ""}, JobRequest)
    except msgspec.ValidationError as error:
        raise InputError(f"Bad change for `modify`: {error}.") from None
    if unknown := changes.keys() - set(JobRequest.__struct_fields__):
        raise InputError(f"Bad change for `modify`: a job has no {min(unknown)[:60]!r}.")
    check_kept(given.slurm)
    values = {name: getattr(given, name) for name in changes}
    if given.env:
        values["env"] = request.env | given.env
    return gang_arrays.in_place_of(request, replace(request, **values))


def changed_fields(job: Job, changes: dict[str, Any], gpu_spelling: str) -> Fields:
    """Only what is being changed, even if it is to the value that the job already has."""
    old, new, blank, alone = (
        describe(request, gpu_spelling=gpu_spelling)
        for request in (job.request, changed_request(job.request, changes), _BLANK, changed_request(_BLANK, changes))
    )
    fields: Fields = dict.fromkeys((old.keys() - new.keys()) & STRING_FIELDS, "")
    fields |= {
        name: value for name, value in new.items() if value != old.get(name) or alone.get(name) != blank.get(name)
    }
    if changes.get("time_s", 1) is None:
        fields["time_limit"] = INFINITE
    return fields


def with_writes(job: Job, request: JobRequest, writes: Writes) -> JobRequest:
    """In a change, unset means unchanged, so a field that the script clears goes back to what the job has."""
    if not writes:
        return request
    former = describe(job.request)
    sets_memory = any(writes.get(view) is not None for view in MEMORY_VIEWS)
    kept = {
        name: former.get(name) if value is None and not (sets_memory and name in MEMORY_VIEWS) else value
        for name, value in writes.items()
        if not (name == "priority" and value in (0, INFINITE))
    }
    return replace(written(request, kept), hold=job.request.hold)


def holds(writes: Writes) -> bool:
    return writes.get("priority") == 0


def allowed_extension_s(duration_s: int, more_s: int, writes: Writes) -> int:
    """What is left of an extension once the script has written its own `time_limit`."""
    limit = writes.get("time_limit", INFINITE)
    if limit in (0, INFINITE, minutes(duration_s + more_s)):
        return more_s
    if not isinstance(limit, int) or limit * 60 <= duration_s:
        raise Refused("The policy allows no more time than this lease already has.")
    return limit * 60 - duration_s
