"""A job's parameters and metrics, task by task."""

from itertools import islice

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import owner_of
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import handles
from workbench.protocol import calls, views


@handles(calls.Results, owner_of("job", "job"))
async def results(controller: Controller, caller: Caller, call: calls.Results) -> list[views.Result]:
    job = controller.records.job(call.job)
    tasks = list(islice(controller.records.all_tasks(job, call.after), call.limit))
    return [
        views.Result(
            index=task.index,
            task=task.id,
            state="held" if job.held and task.state == "waiting" else task.state,
            params=job.request.parameters(task.index),
            metrics=metrics.last,
            ignored_lines=metrics.ignored,
        )
        for task, metrics in zip(tasks, controller.engine.store.metrics.of(tasks), strict=True)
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
