"""A job's parameters and metrics, task by task, and what it takes to run it again."""

from itertools import islice

from msgspec.structs import asdict, replace

from workbench.controller.access.caller import Caller
from workbench.controller.access.earlier_jobs import check_may_rerun
from workbench.controller.access.permissions import owner_of
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import handles
from workbench.controller.policy.gate import written
from workbench.controller.store.policy_records import Submission
from workbench.model.request import JobRequest
from workbench.protocol import calls, views


@handles(calls.Results, owner_of("job", "job"))
async def results(controller: Controller, caller: Caller, call: calls.Results) -> list[views.Result]:
    job = controller.records.job(call.job)
    found = list(islice(controller.records.latest_tasks(job, call.after), call.limit))
    measured = controller.engine.store.metrics.of([task for _, task in found])
    return [
        views.Result(
            index=task.index,
            task=task.id,
            state="held" if job.held and task.state == "waiting" else task.state,
            params=job.request.parameters(task.index),
            metrics=metrics.last,
            ignored_lines=metrics.ignored,
        )
        for (job, task), metrics in zip(found, measured, strict=True)
    ]


@handles(calls.MetricHistory, owner_of("job", "tasks"))
async def metric_history(
    controller: Controller, caller: Caller, call: calls.MetricHistory
) -> list[views.MetricHistory]:
    found = [controller.records.single_task(target) for target in call.tasks]
    histories = controller.engine.store.metrics.of([task for _, task in found], with_history=True)
    return [
        views.MetricHistory(
            task=task.id,
            params=job.request.parameters(task.index),
            axis=metrics.axis or None,
            series={key: curve for key, curve in metrics.history.items() if not call.keys or key in call.keys},
        )
        for (job, task), metrics in zip(found, histories, strict=True)
    ]


@handles(calls.PastJob, owner_of("job", "job"))
async def past_job(controller: Controller, caller: Caller, call: calls.PastJob) -> views.PastJob:
    job, store = controller.records.job(call.job), controller.engine.store
    check_may_rerun(caller, job)
    return views.PastJob(
        id=job.id,
        request=_without_the_policy(job.request, store.submission(job.token)),
        unsuccessful=sorted(job.unsuccessful.ranges + job.skipped.ranges),
        each_host=job.pinned,
        is_live=job.ended_at is None,
        is_cleared=store.retention.cleared_at(job.id) is not None,
    )


def _without_the_policy(request: JobRequest, submission: Submission | None) -> JobRequest:
    """The policy sees a rerun too, and is to decide on what is asked now. What was modified since stays."""
    if submission is None or not submission.writes:
        return request
    asked, admitted = asdict(submission.request), asdict(written(submission.request, submission.writes))
    return replace(request, **{name: asked[name] for name in asked if getattr(request, name) == admitted[name]})
