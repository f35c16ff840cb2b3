"""The tasks whose files `--from` names, and whether they have succeeded."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workbench.controller.engine import Engine
from workbench.controller.lookup import Records
from workbench.model.errors import InputError, Refused
from workbench.model.job import ENDED, Job, Task
from workbench.model.reasons import Reason
from workbench.model.request import Input

MOST_TASKS = 10_000


class Source(NamedTuple):
    job: Job
    task: Task
    path: str
    folder: str
    """What comes before `path` in the sandbox: empty, or an index and a slash."""


class Sources:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._records = Records(engine)

    def of(self, wanted: Input) -> Iterator[Source]:
        """Of a gang, rank 0 unless another is named."""
        job = self._records.job(wanted.job)
        if wanted.index is None and job.has_separate_tasks:
            for owner, task in self._records.latest_tasks(job):
                yield Source(owner, task, wanted.path, f"{task.index}/")
            return
        index = wanted.index or 0
        for owner in self._records.lineage(job):
            if index in owner.all_indexes():
                yield Source(owner, self._records.tasks(owner, [index])[0], wanted.path, "")
                return
        raise Refused(f"Job {job.id} has no task {index}. `workbench tasks {job.id}` lists them.")

    def verdict(self, wanted: Input) -> Reason | None:
        """None once its files can be fetched. Otherwise why not yet, or with `dependency_failed`, why never."""
        waiting = Reason("dependency", f"waiting for job {wanted.job}")
        if wanted.index is None and wanted.job in self._engine.state.jobs:
            return waiting
        for job, task, _, _ in self.of(wanted):
            state = task.state if job.has_separate_tasks else job.state
            if state not in ENDED or task.index in self._engine.state.tasks.get(job.id, ()):
                return waiting
            if state != "succeeded":
                subject = f"task {task.id}" if job.has_separate_tasks else f"job {job.id}"
                return Reason("dependency_failed", f"{subject}, whose files it needs, did not succeed")
        return None

    def check(self, inputs: Sequence[Input]) -> None:
        """Refuse what is already known to lead nowhere."""
        places: dict[tuple[str, ...], Input] = {}
        for wanted in inputs:
            lineage = self._records.lineage(self._records.job(wanted.job))
            if lineage[0].shape.service:
                raise Refused(f"Job {wanted.job} is a version of a service, which never succeeds.")
            if wanted.index is None and (lost := lineage[-1].request.completes) is not None:
                raise Refused(f"Job {wanted.job} ran only the failures of job {lost}, which is no longer kept.")
            if wanted.index is None and sum(lineage[-1].counts.values()) > MOST_TASKS:
                raise Refused(f"--from takes the files of up to {MOST_TASKS:,} tasks, and job {wanted.job} has more.")
            if not {"", ".", ".."}.isdisjoint(wanted.path.split("/")) or "\0" in wanted.path:
                raise InputError(f"--from {wanted} names nothing inside the task's folder.")
            owners = set()
            for source in self.of(wanted):
                owners.add(source.job.id)
                if (other := places.setdefault(tuple((source.folder + source.path).split("/")), wanted)) != wanted:
                    raise _overlap(other, wanted)
            for owner in owners:
                self._engine.store.retention.check_kept(owner, f"--from {wanted} cannot be had")
            if (verdict := self.verdict(wanted)) is not None and verdict.code == "dependency_failed":
                raise Refused(f"This could never run: {verdict}.")
        for place, wanted in places.items():
            if outer := next((places[place[:cut]] for cut in range(1, len(place)) if place[:cut] in places), None):
                raise _overlap(outer, wanted)


def _overlap(first: Input, second: Input) -> InputError:
    return InputError(
        f"--from {first} and --from {second} would land on each other. Drop one. "
        "A whole array's files land in a folder for each task."
    )
