"""A user's own scheduler accepts an offer with tasks. Each becomes a job that starts at once."""

from collections.abc import Sequence

from workbench.core import subscriptions
from workbench.core.calendar.packed_resources import larger
from workbench.core.jobs import admission
from workbench.core.jobs.job_lifecycle import new_lease
from workbench.core.jobs.manual_launch import start_now
from workbench.core.scheduler.offer_log import Offer
from workbench.core.scheduler.quotas import exceeded_quota
from workbench.core.scheduler.segment_plans import wanted_s
from workbench.core.state import State, Subscription
from workbench.model.cluster import Amounts
from workbench.model.errors import InputError, Refused
from workbench.model.job import Job
from workbench.model.lease import Slot
from workbench.model.request import JobRequest


def accept_offer(
    state: State, subscription: Subscription, offer_id: int, requests: Sequence[tuple[JobRequest, str]], filter_s: int
) -> list[Job]:
    """`requests` come with their tokens. All start, or the offer stays open. What is left of it counts as declined."""
    offer, bid = subscriptions.open_offer(state, subscription, offer_id), subscription.bid
    jobs = [admission.admit(state, request, bid.user, token, {}) for request, token in requests]
    _check_fit(state, subscription, offer, jobs)
    subscriptions.close(state, subscription, offer_id, "accepted", None)
    capacity = state.ledger.calendar.capacities[offer.host]
    for job in jobs:
        job.id = offer.job = state.last_job_id + 1
        admission.enter(state, job)
        start_now(state, job, [capacity])
    left = _less(offer.free, subscriptions.total_demand([job.shape for job in jobs]))
    subscriptions.keep_back(state, subscription, offer.host, left, filter_s)
    return jobs


def _less(whole: Amounts, part: Amounts) -> Amounts:
    return Amounts(whole.cpus_milli - part.cpus_milli, whole.mem_mb - part.mem_mb, whole.gpus_milli - part.gpus_milli)


def _check_fit(state: State, subscription: Subscription, offer: Offer, jobs: Sequence[Job]) -> None:
    ledger, calendar = state.ledger, state.ledger.calendar
    capacity, offer_lease = calendar.capacities[offer.host], subscription.open[offer.id][1]
    if not subscriptions.fits_inside(demand := subscriptions.total_demand([job.shape for job in jobs]), offer.free):
        raise Refused(f"The tasks ask for more than offer {offer.id} holds.")
    worst_case = calendar.build_worst_case(capacity, bookings=False, without=(offer_lease.id,))
    planned = calendar.planned_without(capacity, offer_lease)
    held, taken = capacity.held - calendar.holds[offer_lease.id][capacity], 0
    held += calendar.kept.get(capacity, 0)  # A per-host service may have come to wait since the offer was made.
    all_slots: list[Slot] = []
    # A booking of its role may have begun since, too.
    if quota := ledger.shares.excess(offer.role, _less(ledger.shares.held(offer.role), offer.free), demand):
        raise Refused(f"The tasks no longer fit offer {offer.id}: {quota}.")
    for job in jobs:
        request = job.request
        if (
            job.has_separate_tasks
            or job.shape.nodes > 1
            or job.shape.within
            or job.held
            or job.awaiting
            or job.lacks_inputs
            or job.begin_at
        ):
            raise InputError("A task for an offer is a single one that starts now: no array, gang, hold or dependency.")
        if request.rerun_of or request.completes:
            raise InputError("A task for an offer cannot be a rerun.")
        if request.at or request.now or request.deadline or job.role != offer.role:
            raise InputError(f"A task for an offer takes its time from the offer, and its role, {offer.role}, too.")
        if obstacle := calendar.exclusion(job.shape, job.role, capacity):
            raise Refused(f"{job.name} may not run on {capacity.name}: {obstacle}.")
        end = ledger.now + wanted_s(ledger, new_lease(state, job), ledger.now)
        used = larger(worst_case.peak(ledger.now, end), planned.peak(ledger.now, end), capacity.guards)
        used = larger(larger(used, held, capacity.guards), capacity.foreign, capacity.guards)
        if not (slots := capacity.take(job.shape, job.role, used + taken, 1)):
            until = (
                "" if offer.until is None else f" It lasts until {ledger.show_time(offer.until)}; give a time limit."
            )
            raise Refused(f"{job.name} does not fit offer {offer.id}.{until}")
        taken += capacity.vector(slots[0], job.shape, job.role)
        all_slots += slots
        if quota := exceeded_quota(ledger, offer_lease, ledger.now, end, all_slots):
            raise Refused(f"{job.name} would run into a booking of its role, and {quota}. Give a shorter time limit.")
