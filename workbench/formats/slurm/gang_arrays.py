"""A batch array whose tasks have several hosts each. As in Slurm, each task is a job, and the last has the array's id.

The jobs have consecutive ids, and note their place in `JobRequest.slurm`.
"""

from typing import NamedTuple

from msgspec.structs import replace

from workbench.formats.job.arrays import parse_array
from workbench.model.errors import Refused
from workbench.model.index_ranges import Indexes
from workbench.model.request import Array, Dependency, JobRequest

MOST_TASKS = 1001
"""Slurm's usual limit for any array."""
FIELDS = ("array_first", "array_job", "array_index", "array_text")


class Place(NamedTuple):
    jobs: range
    array_index: int
    array: Array

    @property
    def array_job(self) -> int:
        return self.jobs[-1]

    def job_at(self, index: int) -> int | None:
        return dict(zip(Indexes(list(self.array.ranges)), self.jobs, strict=False)).get(index)


def is_gang_array(request: JobRequest) -> bool:
    return (
        request.script is not None
        and request.array is not None
        and (request.nodes or 1) > 1
        and not request.parameter_names
    )


def place_of(request: JobRequest) -> Place | None:
    if "array_job" not in (slurm := request.slurm):
        return None
    jobs = range(int(slurm["array_first"]), int(slurm["array_job"]) + 1)
    return Place(jobs, int(slurm["array_index"]), parse_array(str(slurm["array_text"])))


def on_its_own(request: JobRequest) -> JobRequest:
    """Only the controller gives a job a place."""
    if request.slurm.keys().isdisjoint(FIELDS):
        return request
    return replace(request, slurm={name: value for name, value in request.slurm.items() if name not in FIELDS})


def in_place_of(old: JobRequest, new: JobRequest) -> JobRequest:
    """No change moves a job into another's array, or out of its own."""
    return replace(new, slurm=on_its_own(new).slurm | {name: old.slurm[name] for name in FIELDS if name in old.slurm})


def split(request: JobRequest, first_id: int) -> list[JobRequest]:
    """Under a throttle of N, each task waits for the one that is N before it."""
    assert request.array is not None
    array, indexes = request.array, Indexes(list(request.array.ranges))
    if not 0 < len(indexes) <= MOST_TASKS:
        raise Refused(f"An array whose tasks have several hosts has {MOST_TASKS:,} tasks at most. Split it.")
    if request.at or request.now or request.deadline or (array.throttle and request.after_any_one):
        raise Refused("An array whose tasks have several hosts takes no deadline, nor a throttle beside '?' in -d.")
    requests, shared = [], {"array_first": first_id, "array_job": first_id + len(indexes) - 1}
    for place, index in enumerate(indexes):
        earlier = place - (array.throttle or len(indexes))
        after = (*request.after, *[Dependency(first_id + earlier, "ended")] * (earlier >= 0))
        slurm = request.slurm | shared | {"array_index": index, "array_text": array.text}
        requests.append(replace(request, array=None, after=after, slurm=slurm))
    return requests
