"""What jobs and tasks use now, and when waiting jobs may start. Both change with no event to say so."""

from collections.abc import Iterable, Iterator
from itertools import islice
from statistics import fmean

from workbench.controller.views.presenter import Presenter, instant
from workbench.core.scheduler import explain
from workbench.model.job import Job
from workbench.protocol import views

MOST_ESTIMATES = 20
"""Each is a search of the calendar."""
MOST_TASKS = 200
"""Of one job, for its means."""


def activity_views(present: Presenter, targets: Iterable[tuple[Job, int | None]]) -> Iterator[views.Activity]:
    estimates = 0
    for job, index in targets:
        tasks = present.state.tasks.get(job.id, {})
        wanted = tasks.values() if index is None else [tasks[index]] if index in tasks else []
        running = islice((task for task in wanted if task.state == "running"), MOST_TASKS)
        points = list(filter(None, map(present.reports.meters.latest, running)))
        start = None
        if index is None and job.state == "waiting" and estimates < MOST_ESTIMATES:
            lease = present.waiting_lease(job)
            start, estimates = explain.expected_start(present.state.ledger, lease) if lease else None, estimates + 1
        yield views.Activity(
            id=str(job.id) if index is None else f"{job.id}.{index}",
            cpus=_mean(point.cpus for point in points),
            mem_mb=_mean(point.mem_mb for point in points),
            gpu_utilisation=_mean(point.gpu_utilisation for point in points),
            expected_start=instant(start),
        )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(fmean(known), 2) if known else None
