"""Try a script on past submissions, in a worker of its own."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from workbench.controller.access.request_rules import default_role
from workbench.controller.engine import Engine
from workbench.controller.policy.gate import admitted_request, check_fits
from workbench.controller.store.policy_records import Submission
from workbench.controller.views.presenter import instant
from workbench.core.jobs.admission import default_name
from workbench.formats.slurm.job_desc import INFINITE, NICE_OFFSET, describe
from workbench.formats.text.units import format_duration, format_size
from workbench.model.errors import InputError, Refused
from workbench.model.request import JobRequest
from workbench.policy import records
from workbench.policy.messages import Outcome, Script
from workbench.policy.worker_process import WorkerProcess
from workbench.protocol import views

MOST_FAULTS = 2
"""Each may take the whole deadline, so the replay gives up after this many."""
LONGEST_VALUE = 200
_NOT_TRIED = Outcome(error="not tried, since the script kept hanging or running out of memory")


async def replay(engine: Engine, script: Script, limit: int) -> views.PolicyTrial:
    worker, results, faults = WorkerProcess(script, engine.cluster.name), [], 0
    try:
        loaded = await worker.load(lambda which: records.table(engine.state, which))
        for job, past in engine.store.submissions(limit) if loaded.error is None else ():
            outcome = _NOT_TRIED
            if faults < MOST_FAULTS:
                role = default_role(engine.cluster, past.user, past.request.partition)
                call = records.submit_call(engine.state, past.request, past.user, past.kind, past.at, role)
                outcome = await worker.call(call, partial(records.table, engine.state, before=past.at))
            faults += outcome.fatal
            results.append(_result(engine, job, past, outcome))
    finally:
        await worker.close()
    check = views.PolicyCheck(ok=loaded.error is None, error=loaded.error, line=loaded.line)
    return views.PolicyTrial(check=check, results=results[::-1])


def _result(engine: Engine, job: int | None, past: Submission, outcome: Outcome) -> views.PolicyResult:
    request, error = past.request, outcome.error
    changes: list[views.FieldChange] = []
    try:
        admitted = admitted_request(request, outcome, past.at)
        changes = _changes(request, admitted, engine.cluster.gpu_spelling)
        if admitted.within is None:  # Its reservation may be long over.
            check_fits(engine.state, replace(admitted, within=None), past.user)
    except (Refused, InputError) as refusal:
        error = error or str(refusal)
    return views.PolicyResult(
        job=job,
        name=request.name or (default_name(request.command) if request.command else past.kind),
        user=past.user,
        kind=past.kind,
        submitted_at=instant(past.at),
        was_accepted=past.accepted,
        accepted=error is None,
        changes=changes,
        messages=outcome.messages,
        error=error,
        line=outcome.line,
        differs=past.accepted != (error is None) or (error is None and past.writes != outcome.writes),
    )


def _changes(before: JobRequest, after: JobRequest, gpu_spelling: str) -> list[views.FieldChange]:
    old, new = (_flat(describe(request, gpu_spelling=gpu_spelling)) for request in (before, after))
    names = {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
    if "cpus_per_task" in names:
        names -= {"pn_min_cpus", "min_cpus"}  # These only follow from it.
    return [
        views.FieldChange(field=name, before=_shown(name, old.get(name)), after=_shown(name, new.get(name)))
        for name in sorted(names)
    ]


def _flat(fields: dict[str, Any]) -> dict[str, Any]:
    variables = fields.pop("environment", {})
    return fields | {f"environment.{name}": value for name, value in variables.items()}


def _shown(name: str, value: Any) -> str:
    if value is None:
        return "unset"
    if name == "time_limit":
        return "unlimited" if value == INFINITE else format_duration(value * 60)
    if name.startswith("min_mem_per_"):
        return format_size(value)
    text = str(value - NICE_OFFSET if name == "nice" else value)
    return text if len(text) <= LONGEST_VALUE else text[: LONGEST_VALUE - 3] + "..."
