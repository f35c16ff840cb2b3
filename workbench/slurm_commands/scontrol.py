"""`scontrol`: the commands that change something. `scontrol_show` has the rest."""

import re
from collections.abc import Callable, Sequence

from workbench.formats.slurm import job_desc, syntax
from workbench.formats.text import hostnames
from workbench.formats.text.units import parse_integer
from workbench.model.errors import Refused
from workbench.model.request import JobRequest
from workbench.protocol import calls, slurm
from workbench.slurm_commands import rows
from workbench.slurm_commands.invocation import Failure, Invocation
from workbench.slurm_commands.rows import Row
from workbench.slurm_commands.scontrol_show import show

_OPTIONS = "a:all M:clusters+ d:details hide local o:oneliner Q:quiet v:verbose"
_UPDATES: dict[str, tuple[str, str, Callable[[str], object]]] = {
    "account": ("role", "account", str),
    "comment": ("comment", "comment", str),
    "dependency": ("after after_any_one singleton", "dependency", str),
    "eligibletime": ("begin", "begin_time", syntax.parse_instant),
    "excnodelist": ("exclude", "exc_nodes", str),
    "features": ("constraints", "features", str),
    "jobname": ("name", "name", str),
    "minmemorynode": ("mem_mb", "min_mem_per_node", syntax.parse_memory),
    "name": ("name", "name", str),
    "nice": ("nice", "nice", lambda text: job_desc.NICE_OFFSET + parse_integer(text, -(2**30), 2**30)),
    "partition": ("partition", "partition", str),
    "reqnodelist": ("hosts", "req_nodes", str),
    "requeue": ("requeue", "requeue", lambda text: parse_integer(text, 0, 1)),
    "reservationname": ("within", "reservation", str),
    "starttime": ("begin", "begin_time", syntax.parse_instant),
    "timelimit": ("time_s", "time_limit", syntax.parse_minutes),
}
"""By keyword: the attributes of a request that it sets, its field of `job_desc`, and how its value is read."""


def scontrol(run: Invocation, words: Sequence[str]) -> int:
    options, rest = run.read_options(words, _OPTIONS)
    if not rest:
        raise run.error("give a command: show, hold, release, requeue, requeuehold, update or ping")
    verb, *arguments = rest
    match verb.lower():
        case "show":
            return show(run, options, arguments)
        case "ping":
            run.print(f"Slurmctld(primary) at {run.site.controller_host} is UP")
            return 0
        case "update":
            return _update(run, arguments)
        case "hold" | "uhold" | "release" | "requeue" | "requeuehold" as verb:
            if not arguments:
                raise Failure(f"too few arguments for keyword:{verb}")
            return _for_each(run, ",".join(arguments), lambda found: _ACTIONS[verb](run, found))
    raise Failure(f"invalid keyword: {verb}")


def _for_each(run: Invocation, text: str, act: Callable[[list[Row]], None]) -> int:
    if not (ids := rows.read_ids(re.sub("(?i)job(id)?=", "", text))):
        raise Failure(f"Invalid job id specified for job {text}")
    status = 0
    for job_id, index in ids:
        found = rows.fetch(run, [(job_id, index)], 0).rows
        try:
            if not found:
                raise Refused("Invalid job id specified")
            act(found)
        except Refused as error:
            run.warn(*f"{str(error).rstrip('.')} for job {job_id}{f'_{index}' * (index is not None)}".splitlines())
            status = 1
    return status


def _live(found: list[Row]) -> list[Row]:
    if not (live := [row for row in found if not row.has_ended]):
        raise Refused("Job has already finished")
    return live


def _whole(found: list[Row]) -> list[str]:
    """The tasks of an array share their settings, so one that is named alone is refused by its call."""
    if not (row := found[0]).is_task:
        return [each.target for each in found if not each.has_ended]
    is_one = len(found) == 1 and row.part.index is not None and sum(len(range(*each)) for each in row.job.indexes) > 1
    return [row.target if is_one else str(row.job.id)]


def _hold(run: Invocation, found: list[Row]) -> None:
    if waiting := [row for row in _live(found) if row.state == "PENDING" or row.part.fate == "waiting"]:
        run.call(calls.Hold(_whole(found if found[0].is_task else waiting)))


def _release(run: Invocation, found: list[Row]) -> None:
    _live(found)
    run.warn(*(note for job in run.call(calls.Release(_whole(found))) for note in job.notes))


def _requeue(run: Invocation, found: list[Row], *, hold: bool = False) -> None:
    # The last task of an array has the array's id. When it gives its own, it means itself.
    job, index = run.own_task or (0, 0)
    found = [row for row in found if row.target in (f"{job}", f"{job}.{index}") and not row.part.ranges] or found
    running = [row for row in found if row.state != "PENDING" and not row.has_ended]
    failed = [row for row in found if row.has_ended and row.state != "COMPLETED" and not row.part.ranges]
    if not found[0].job.requeue:
        raise Refused("Requested operation is presently disabled")
    if hold and (failed or found[0].is_task):
        raise Refused("Only a running job that is no array can be requeued and held")
    if not running and not failed:
        raise Refused("Job has already finished" if found[0].has_ended else "Job is pending execution")
    for row in running:
        run.call(slurm.Requeue(row.target, row.part.restarts + 1, hold))
    if failed:
        run.call(calls.Retry([row.target for row in failed]))


_ACTIONS: dict[str, Callable[[Invocation, list[Row]], None]] = {
    "hold": _hold,
    "uhold": _hold,
    "release": _release,
    "requeue": _requeue,
    "requeuehold": lambda run, found: _requeue(run, found, hold=True),
}


def _update(run: Invocation, words: list[str]) -> int:
    if len(words) > 1 and words[0].lower() in ("job", "jobid", "node", "nodename"):
        words = [f"{words[0]}={words[1]}", *words[2:]]
    pairs = {
        key.lower(): value
        for key, _, value in (re.sub(r"(?<=\w)([+-])=", r"=\1", each).partition("=") for each in words)
    }
    if names := pairs.pop("nodename", None) or pairs.pop("node", None):
        return _update_nodes(run, hostnames.expand(names), pairs)
    if not (ids := pairs.pop("jobid", None) or pairs.pop("job", None)):
        raise Failure("No valid entity in update command", "Give JobId= or NodeName=")
    settings = {}
    for key, value in pairs.items():
        matches = [name for name in _UPDATES if name.startswith(key)]
        if len(matches) != 1:
            raise Failure(f"Update of this parameter is not supported: {key}={value}", "Request aborted")
        settings[matches[0]] = value
    if not settings:
        raise Failure("No changes specified")

    def modify(found: list[Row]) -> None:
        changed = run.call(calls.Modify(_whole(found), _changes(_live(found)[0], settings)))
        run.warn(*(note for job in changed for note in job.notes))

    return _for_each(run, ids, modify)


def _changes(row: Row, settings: dict[str, str]) -> dict[str, object]:
    changes: dict[str, object] = {}
    for key, value in settings.items():
        attributes, field, read = _UPDATES[key]
        if key == "timelimit" and value[:1] in ("+", "-") and value != "-1":
            minutes = (row.limit_s or 0) // 60 + int(f"{value[0]}1") * syntax.parse_minutes(value[1:])
            if row.limit_s is None or minutes <= 0:
                raise Refused(f"The time limit cannot change by {value}")
            value = str(minutes)
        request = job_desc.amend(JobRequest(command=""), {field: read(value)})
        changes |= {name: getattr(request, name) for name in attributes.split()}
    return changes


def _update_nodes(run: Invocation, hosts: list[str], pairs: dict[str, str]) -> int:
    state, reason = pairs.pop("state", "").lower(), pairs.pop("reason", None)
    if pairs or state not in ("drain", "resume", "undrain", "idle"):
        named = next((f"{key}={value}" for key, value in pairs.items()), f"state={state}")
        raise Failure(f"Update of this parameter is not supported: {named}", "Request aborted")
    run.call(calls.Drain(hosts, reason) if state == "drain" else calls.Undrain(hosts))
    return 0
