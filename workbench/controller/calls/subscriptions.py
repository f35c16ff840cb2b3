"""The calls of a user's own scheduler."""

from contextlib import AsyncExitStack

from msgspec.structs import replace

from workbench.controller.access import request_rules
from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ANYONE, owner_of
from workbench.controller.calls.context import Controller
from workbench.controller.calls.jobs import as_submitted, await_policy_hosts, check_not_closing, submitted_before
from workbench.controller.calls.registry import handles
from workbench.controller.calls.subscribers import Subscriber
from workbench.controller.change_feed import deadline_in
from workbench.core import subscriptions
from workbench.core.jobs import accept_offer as offer_acceptance
from workbench.model.errors import Refused
from workbench.protocol import calls, views

LONGEST_WAIT_S = 2
"""A client's death is noticed only when it is answered."""


@handles(calls.Subscribe, ANYONE)
async def subscribe(controller: Controller, caller: Caller, call: calls.Subscribe) -> str:
    role = call.role
    request_rules.check_role(controller.engine.cluster, caller, role)
    role = role or request_rules.default_role(controller.engine.cluster, caller.user)
    with controller.engine.changing() as state:
        subscription = subscriptions.subscribe(state, role, caller.user, "scheduler", call.timeout_s)
        if call.suppressed:
            subscriptions.suppress(state, subscription, keep=())
    return controller.subscribers.add(subscription, caller.connection)


@handles(calls.Unsubscribe, owner_of("subscription", "key"))
async def unsubscribe(controller: Controller, caller: Caller, call: calls.Unsubscribe) -> bool:
    controller.subscribers.end(call.key)
    await controller.engine.committed()
    return True


@handles(calls.SchedulerUpdates, owner_of("subscription", "key"))
async def scheduler_updates(
    controller: Controller, caller: Caller, call: calls.SchedulerUpdates
) -> views.SchedulerUpdates:
    """Wait until something differs from what the client knows: its open `offers`, and each job's state and attempt."""
    engine, deadline = controller.engine, deadline_in(min(call.wait_s, LONGEST_WAIT_S))
    known = dict(call.tasks)
    doubtful = set(known)
    while (subscriber := controller.subscribers.heard_from(call.key)) is not None:
        revision = engine.change_feed.revision
        update = _offer_updates(controller, subscriber, call.offers)
        records, present = controller.records, controller.present()
        for job in map(records.job, sorted(doubtful)):
            task = present.task(job, records.tasks(job, [0])[0])
            if (task.state, task.attempt) != known[job.id]:
                update.tasks.append(task)
        if update.offers or update.tasks or not await engine.change_feed.wait(deadline):
            return update
        _ = engine.state  # Finishes a round in progress, which may add to the change feed.
        touched = engine.change_feed.since(revision)
        doubtful = set(known) if touched.everything else touched.jobs & known.keys()
    return views.SchedulerUpdates(ended=True)


def _offer_updates(controller: Controller, subscriber: Subscriber, known: set[int]) -> views.SchedulerUpdates:
    present = controller.present()
    still_open = {number: offer for number, (offer, _) in subscriber.subscription.open.items()}
    subscriber.told = {number: offer for number, offer in subscriber.told.items() if number in known} | still_open
    changed = (offer for number, offer in subscriber.told.items() if (number in known) != (number in still_open))
    return views.SchedulerUpdates(offers=[present.offer(offer) for offer in changed])


@handles(calls.AcceptOffer, owner_of("subscription", "key"))
async def accept_offer(controller: Controller, caller: Caller, call: calls.AcceptOffer) -> list[views.Job]:
    tasks = call.tasks
    tasks = [(request, caller.own_token(token)) for request, token in tasks]
    engine = controller.engine
    await await_policy_hosts(controller)
    # The jobs of one acceptance are stored together, so these are all of them or none.
    if earlier := [job for _, token in tasks if (job := submitted_before(controller, token))]:
        return earlier
    role = _subscriber(controller, call.key).subscription.bid.role
    admitted, notes = [], []
    async with AsyncExitStack() as gates:
        for request, token in tasks:
            request = replace(as_submitted(controller, request), role=request.role or role)
            request, told = await gates.enter_async_context(
                controller.gate.admitting(request, caller.user, token, "job")
            )
            admitted.append((request, token))
            notes.append(told)
        check_not_closing(controller)
        subscription = _subscriber(controller, call.key).subscription
        with engine.changing() as state:
            jobs = offer_acceptance.accept_offer(state, subscription, call.offer, admitted, call.filter_s)
    await engine.committed()
    present = controller.present()
    return [replace(present.job(job), notes=told) for job, told in zip(jobs, notes, strict=True)]


def _subscriber(controller: Controller, key: str) -> Subscriber:
    if (subscriber := controller.subscribers.heard_from(key)) is None:
        raise Refused("The subscription has ended, and its offers were rescinded.")
    return subscriber


@handles(calls.DeclineOffer, owner_of("subscription", "key"))
async def decline_offer(controller: Controller, caller: Caller, call: calls.DeclineOffer) -> bool:
    """An offer that has gone needs no answer."""
    if (subscriber := controller.subscribers.heard_from(call.key)) is not None:
        with controller.engine.changing() as state:
            if call.offer in subscriber.subscription.open:
                subscriptions.decline(state, subscriber.subscription, call.offer, call.reason, call.filter_s)
    return True


@handles(calls.SuppressOffers, owner_of("subscription", "key"))
async def suppress_offers(controller: Controller, caller: Caller, call: calls.SuppressOffers) -> bool:
    if (subscriber := controller.subscribers.heard_from(call.key)) is not None:
        with controller.engine.changing() as state:
            subscriptions.suppress(state, subscriber.subscription, call.keep)
    return True


@handles(calls.ReviveOffers, owner_of("subscription", "key"))
async def revive_offers(controller: Controller, caller: Caller, call: calls.ReviveOffers) -> bool:
    if (subscriber := controller.subscribers.heard_from(call.key)) is not None:
        with controller.engine.changing() as state:
            subscriptions.revive(state, subscriber.subscription)
    return True
