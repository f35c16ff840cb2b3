"""When a job that follows others may start."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping

from workbench.core.state import State
from workbench.model.errors import Refused
from workbench.model.index_ranges import Indexes
from workbench.model.job import Job
from workbench.model.reasons import Reason
from workbench.model.request import Dependency

_IN_VAIN = {"ok": "did not succeed", "not_ok": "succeeded", "same_index": "did not succeed"}


def verdict(dependency: Dependency, other: Job) -> bool | None:
    """True once it is met, false once it never can be."""
    if dependency.kind == "started" and other.started_at is not None:
        return True
    if other.ended_at is None:
        return None
    return dependency.kind in ("started", "ended") or (other.state == "succeeded") != (dependency.kind == "not_ok")


def in_vain(dependency: Dependency) -> Reason:
    return Reason("dependency_failed", f"job {dependency.job}, which it had to follow, {_IN_VAIN[dependency.kind]}")


def reconsider(job: Job, other: Job) -> Reason | None:
    """Strike off what `other` has settled. Return why the job can now never run, if so."""
    failure = None
    for dependency in [each for each in job.awaiting if each.job == other.id]:
        met = verdict(dependency, other)
        if met is None or dependency not in job.awaiting:
            continue
        job.awaiting.remove(dependency)
        if not met:
            failure = in_vain(dependency)
            continue
        if dependency.delay_s:
            job.begin_at = max(job.begin_at or 0, int(other.started_at or other.ended_at or 0) + dependency.delay_s)
        if job.request.after_any_one:
            job.awaiting.clear()
            return None
    return None if job.request.after_any_one and job.awaiting else failure


def bind(state: State, job: Job, ended: Mapping[int, Job], *, again: bool = False) -> None:
    """Work out what a job that is not live yet has to wait for, or refuse it. `ended` holds the ended jobs it names."""
    request, others = job.request, {}
    for dependency in request.after:
        others[dependency.job] = state.jobs.get(dependency.job) or ended.get(dependency.job)
        if others[dependency.job] is None:
            raise Refused(f"There is no job {dependency.job} to run after.")
    job.awaiting, job.paired_with = list(dict.fromkeys(request.after)), None
    pairings = [each for each in job.awaiting if each.kind == "same_index" and _pairs(job, others[each.job])]
    if pairings and not again:
        if len(pairings) > 1 or (request.after_any_one and len(job.awaiting) > 1):
            raise Refused("A job can follow one array index by index, and not as one of several alternatives.")
        job.awaiting.remove(pairings[0])
        _pair(state, job, state.jobs.get(pairings[0].job) or ended[pairings[0].job])
    for other in others.values():
        if other is not None and (failure := reconsider(job, other)):
            raise Refused(f"This could never run: {failure}.")
    follow_namesake(state, job)


def follow_namesake(state: State, job: Job) -> None:
    """A singleton waits for one earlier namesake at a time, the latest, so that a long line of them costs no more."""
    if job.request.singleton:
        ids = state.namesakes.get((job.user, job.name), [])
        if (at := bisect_left(ids, job.id)) and (dependency := Dependency(ids[at - 1], "ended")) not in job.awaiting:
            job.awaiting.append(dependency)


def _pairs(job: Job, other: Job | None) -> bool:
    return other is not None and job.request.array is not None and other.request.array is not None


def _pair(state: State, job: Job, other: Job) -> None:
    """Sort the job's tasks by how the other array's tasks of the same index have fared so far."""
    theirs, live = other.all_indexes(), state.tasks.get(other.id, {})
    ready, job.paired_with = Indexes(), other.id
    for index in job.pending:
        if index not in theirs:
            raise Refused(f"Job {other.id} has no task {index} for task {index} of this job to follow.")
        if index in live or index in other.pending or index in other.gated:
            job.gated.add(index)
        else:
            (job.skipped if index in other.unsuccessful or index in other.skipped else ready).add(index)
    job.pending = ready
    job.recount("waiting", "cancelled", len(job.skipped))
    if job.skipped:
        job.why = in_vain(Dependency(other.id))


def rebind(job: Job, fresh: Job) -> None:
    """Take on what a modified request waits for. A pairing that it still asks for stays as far as it has got."""
    pairings = [each for each in fresh.request.after if (each.kind, each.job) == ("same_index", job.paired_with)]
    if not pairings:
        job.pending.take_all(job.gated)
        job.paired_with = None
    job.awaiting, job.begin_at = [each for each in fresh.awaiting if each not in pairings], fresh.begin_at


def check_has_succeeded(state: State, job: Job, other: Job, indexes: Iterable[int]) -> None:
    """For tasks of a live job that are to be retried, and follow those of `other` index by index."""
    unfinished = (state.tasks.get(other.id, {}), other.pending, other.gated, other.unsuccessful, other.skipped)
    for index in indexes:
        if any(index in each for each in unfinished):
            raise Refused(
                f"Task {job.id}.{index} has to follow task {other.id}.{index}. Retry it once that has succeeded."
            )


def check_no_cycle(state: State, job: Job) -> None:
    seen: set[int] = set()
    listed: dict[tuple[str, str], int] = {}

    def awaited_by(each: Job, named: list[int]) -> list[int]:
        """With the earlier namesakes that a singleton will come to wait for, unless they were given before."""
        if not each.request.singleton or not each.awaiting:
            return named
        ids, first = state.namesakes.get((each.user, each.name), []), listed.get((each.user, each.name), 0)
        last = listed[each.user, each.name] = max(first, bisect_left(ids, each.id))
        return named + ids[first:last]

    ahead = awaited_by(job, [each.job for each in job.awaiting])
    while ahead:
        other = ahead.pop()
        if other == job.id:
            raise Refused(f"Job {job.id} would then wait for itself.")
        if other not in seen and other in state.jobs:
            seen.add(other)
            ahead += awaited_by(state.jobs[other], state.jobs[other].follows)
            ahead += [each.job for each in state.jobs[other].request.inputs]
