"""Stream changes to clients, as a call that waits until there are some."""

from collections.abc import Collection

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ANYONE
from workbench.controller.calls import lists, queries
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import handles
from workbench.controller.calls.services import service_views
from workbench.controller.change_feed import Touched, deadline_in
from workbench.protocol import calls, views

FIRST_EVENTS = 200


@handles(calls.Changes, ANYONE)
async def changes(controller: Controller, caller: Caller, call: calls.Changes) -> views.Changes:
    change_feed, deadline = controller.engine.change_feed, deadline_in(call.wait_s)
    run, *numbers = (call.cursor or "").split(":")
    touched, last_event = Touched(everything=True), None
    if (
        run == change_feed.run
        and len(numbers) == 2
        and all(number.isdecimal() and len(number) < 19 for number in numbers)
    ):
        revision, last_event = map(int, numbers)
        while change_feed.revision == revision and await change_feed.wait(deadline):
            pass
        _ = controller.engine.state  # Finishes a round in progress, which may add to the change feed.
        touched = change_feed.since(revision)
    reply = await _rows(controller, caller, call.kinds, call.tasks_of, touched)
    if "events" in call.kinds:
        after = None if reply.complete else last_event
        recent = calls.Events(after=after, limit=FIRST_EVENTS if reply.complete else 100_000)
        reply.events = await queries.events(controller, caller, recent)
    reply.cursor = f"{change_feed.run}:{change_feed.revision}:{controller.engine.store.last_event_id()}"
    return reply


async def _rows(
    controller: Controller, caller: Caller, kinds: Collection[calls.RowKind], tasks_of: int | None, touched: Touched
) -> views.Changes:
    """Nothing here really waits, so the rows are all of one moment."""
    records, present = controller.records, controller.present()
    leases = [records.lease(lease_id) for lease_id in sorted(touched.leases)] if "leases" in kinds else []
    complete = touched.everything or None in leases  # A lease that never held anything leaves no record.
    reply = views.Changes(cursor="", complete=complete, status=queries.status_now(controller, caller))
    if "hosts" in kinds:
        reply.hosts = present.hosts()
    if "services" in kinds:
        reply.services = service_views(controller)
    if "offers" in kinds:
        reply.offers = present.offers()
    if "leases" in kinds:
        reply.leases = (
            await lists.leases(controller, caller, calls.Leases())
            if complete
            else [present.lease(each) for each in leases if each and not each.shape.delegated]
        )
    if "jobs" in kinds and complete:
        reply.jobs = await lists.jobs(controller, caller, calls.Jobs())
    elif "jobs" in kinds:
        reply.jobs = [present.job(job) for job in map(records.job, sorted(touched.jobs)) if not job.shape.service]
    if tasks_of is not None:
        job = records.job(tasks_of)
        indexes = sorted(index for job_id, index in touched.tasks if job_id == tasks_of)
        tasks = records.all_tasks(job) if complete or tasks_of in touched.whole_jobs else records.tasks(job, indexes)
        reply.tasks = [present.task(job, task) for task in tasks]
    return reply
