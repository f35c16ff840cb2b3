"""The lab's status, hosts, offers and events, and the details of one job."""

import os

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ANYONE
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import handles
from workbench.controller.change_feed import deadline_in
from workbench.controller.views import rivals
from workbench.controller.views.presenter import event_view, fields_of, instant, resources
from workbench.core.scheduler import explain
from workbench.model.cluster import Amounts
from workbench.protocol import calls, views
from workbench.version import __version__

OFFERS_LATELY = 50


@handles(calls.Status, ANYONE)
async def status(controller: Controller, caller: Caller, call: calls.Status) -> views.Status:
    await controller.links.first_contact(wait_s=1)
    await controller.gate.loader.refresh()
    return status_now(controller, caller)


def status_now(controller: Controller, caller: Caller) -> views.Status:
    state = controller.engine.state
    up = [capacity for capacity in state.ledger.calendar.capacities.values() if capacity.host.link == "up"]
    waiting = sum(job.counts.get("waiting", 0) for job in state.jobs.values() if not job.held and not job.shape.service)
    return views.Status(
        pid=os.getpid(),
        version=__version__,
        state_dir=state.cluster.state_dir,
        socket=controller.socket_path,
        cluster=state.cluster.name,
        cluster_file=state.cluster.path,
        started_at=controller.started_at,
        hosts=len(state.hosts),
        hosts_up=len(up),
        total=_summed([capacity.free(0) for capacity in up]),
        free=_summed([capacity.free(capacity.in_use) for capacity in up]),
        tasks_running=sum(task.order is not None for tasks in state.tasks.values() for task in tasks.values()),
        tasks_waiting=waiting,
        simulated=sum(host.config.transport == "simulated" for host in state.hosts.values()),
        warnings=list(
            filter(None, [controller.engine.fault, controller.sharing_fault, controller.gate.loader.warning])
        ),
        user=caller.user,
        is_admin=caller.is_admin,
        admins=list(caller.admins),
    )


def _summed(parts: list[Amounts]) -> views.Resources:
    cpus, mem, gpus = (sum(getattr(part, name) for part in parts) for name in Amounts.__struct_fields__)
    return resources(Amounts(cpus, mem, gpus))


@handles(calls.Hosts, ANYONE)
async def hosts(controller: Controller, caller: Caller, call: calls.Hosts) -> list[views.Host]:
    await controller.links.first_contact(wait_s=2)
    return controller.present().hosts()


@handles(calls.Offers, ANYONE)
async def offers(controller: Controller, caller: Caller, call: calls.Offers) -> list[views.Offer]:
    await controller.links.first_contact(wait_s=2)
    found = controller.present().offers()
    decided = [offer for offer in found if offer.state != "open"]
    return found if call.all else [offer for offer in found if offer.state == "open"] + decided[-OFFERS_LATELY:]


@handles(calls.Show, ANYONE)
async def show(controller: Controller, caller: Caller, call: calls.Show) -> views.Job:
    """Waits up to `wait_s` for the job to end."""
    deadline = deadline_in(call.wait_s)
    engine, returns = controller.engine, controller.copyback
    while (call.job in engine.state.jobs or returns.is_busy(call.job)) and await engine.change_feed.wait(deadline):
        pass
    return controller.present().job(controller.records.job(call.job))


@handles(calls.Why, ANYONE)
async def why(controller: Controller, caller: Caller, call: calls.Why) -> views.Why:
    controller.engine.wake()  # So that the answer is for this second, not for that of the last event.
    found, present = controller.records.job(call.job), controller.present()
    is_live = found.id in present.state.jobs
    lease = present.waiting_lease(found) if is_live else None
    ledger, waits = present.state.ledger, is_live and "waiting" in found.counts
    queued = lease if lease is not None and not lease.is_guaranteed else None
    obstacles = explain.obstacles(ledger, queued) if queued else {}
    return views.Why(
        job=found.id,
        state=found.state,
        **fields_of(present.waiting_reason(found) if waits else present.job_reason(found)),
        obstacles=[
            views.Obstacle(reason=text, reason_code=code, hosts=names) for (code, text), names in obstacles.items()
        ],
        expected_start=instant(start)
        if lease and (start := explain.expected_start(ledger, lease)) is not None
        else present.resumption(found),
        in_the_way=rivals.in_the_way(ledger, queued) if queued else [],
        standing=rivals.standing(ledger, queued) if queued else None,
    )


@handles(calls.Events, ANYONE)
async def events(controller: Controller, caller: Caller, call: calls.Events) -> list[views.Event]:
    engine, deadline = controller.engine, deadline_in(call.wait_s)
    if call.job is not None:
        controller.records.job(call.job)
    while not (
        found := engine.store.events(job=call.job, after=call.after, limit=call.limit)
    ) and await engine.change_feed.wait(deadline):
        pass
    return [event_view(number, event) for number, event in found]
