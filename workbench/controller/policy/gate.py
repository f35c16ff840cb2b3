"""Every request passes here before the calendar sees it."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from msgspec.structs import replace

from workbench.controller.access.request_rules import default_role, with_default_role
from workbench.controller.change_feed import deadline_in
from workbench.controller.engine import Engine
from workbench.controller.policy.loader import PolicyLoader
from workbench.controller.policy.spreading import is_open, spread
from workbench.controller.store.policy_records import Submission
from workbench.core.jobs import admission
from workbench.core.state import State
from workbench.formats.slurm.job_desc import amend
from workbench.model.errors import Conflict, InputError, Refused
from workbench.model.job import Job
from workbench.model.lease import Lease
from workbench.model.request import JobRequest
from workbench.policy import records
from workbench.policy.constants import error_text
from workbench.policy.messages import Fields, Outcome, Writes

PREFLIGHTS_KEPT = 256
MEASURING_S = 10


class Admitted(NamedTuple):
    request: JobRequest
    notes: list[str]


class Permitted(NamedTuple):
    writes: Writes
    notes: list[str]


class Gate:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.loader = PolicyLoader(engine)
        self._preflighted: dict[str, tuple[object, Outcome]] = {}
        """By token, so that the call before an upload and the one after it run the hook once between them."""

    @asynccontextmanager
    async def admitting(
        self, request: JobRequest, user: str, token: str, kind: str, *, dry_run: bool = False, preflight: bool = False
    ) -> AsyncIterator[Admitted]:
        """Give the request as the policy admits it, or raise. How the block ends is recorded for the replay.

        A `preflight` is the dry run that comes before a real submission with the same token.
        """
        at, outcome, notes, accepted = time.time(), Outcome(), [], None
        try:
            if self.loader.is_wanted:
                outcome = await self._ask(request, user, token, kind, preflight)
                notes = self._notes(outcome)
            admitted = with_default_role(self._engine.cluster, user, admitted_request(request, outcome, at))
            yield Admitted(await self._spread(admitted, user), notes)
            accepted = None if dry_run else True
        except (Refused, InputError) as error:
            # A full calendar says nothing about the request itself.
            accepted = isinstance(error, Conflict) if preflight or not dry_run else None
            error.args = ("\n".join([*notes, str(error)]),)
            raise
        finally:
            if accepted is not None:
                self._engine.store.add_submission(
                    Submission(
                        token=token,
                        request=request,
                        user=user,
                        kind=kind,
                        at=at,
                        accepted=accepted,
                        writes=outcome.writes,
                    )
                )
                self._engine.wake()

    async def permit(self, changes: Callable[[], Fields], subject: Job | Lease, user: str) -> Permitted:
        """Ask `slurm_job_modify`, or raise. Other calls run meanwhile, so look `subject` up again afterwards."""
        if not self.loader.is_wanted:
            return Permitted({}, [])
        await self.loader.refresh()
        outcome = await self.loader.call(lambda: records.modify_call(self._engine.state, changes(), subject, user))
        if (reason := refusal(outcome)) is not None:
            raise Refused("\n".join([*self._notes(outcome), reason]))
        return Permitted(outcome.writes, self._notes(outcome))

    async def _spread(self, request: JobRequest, user: str) -> JobRequest:
        """The hosts' sizes decide, so just after a start it waits for them."""
        engine, deadline = self._engine, deadline_in(MEASURING_S)
        while is_open(engine.state, request) and deadline_in(0) < deadline:
            if all(host.link != "connecting" or host.found is not None for host in engine.state.hosts.values()):
                break
            await engine.change_feed.wait(deadline)
        return spread(engine.state, request, user)

    async def _ask(self, request: JobRequest, user: str, token: str, kind: str, preflight: bool) -> Outcome:
        await self.loader.refresh()
        question, reads = (request, user, self.loader.current), self.loader.queue_reads
        if (earlier := self._preflighted.pop(token, None)) is not None and earlier[0] == question:
            return earlier[1]
        role = default_role(self._engine.cluster, user, request.partition)
        outcome = await self.loader.call(
            lambda: records.submit_call(self._engine.state, request, user, kind, time.time(), role)
        )
        if preflight and reads == self.loader.queue_reads:  # An answer that rests on the queue goes stale.
            self._preflighted[token] = question, outcome
            if len(self._preflighted) > PREFLIGHTS_KEPT:
                del self._preflighted[next(iter(self._preflighted))]
        return outcome

    def _notes(self, outcome: Outcome) -> list[str]:
        return [*filter(None, [self.loader.warning]), *outcome.messages]


def refusal(outcome: Outcome) -> str | None:
    if outcome.error is not None:
        return f"The policy failed, so the request is refused: {outcome.error}"
    return f"The policy refused the request: {error_text(outcome.code)}." if outcome.code else None


def written(request: JobRequest, writes: Writes) -> JobRequest:
    try:
        return amend(request, writes) if writes else request
    except InputError as error:
        raise Refused(f"The policy set a value that cannot be used: {error}") from None


def admitted_request(request: JobRequest, outcome: Outcome, at: float) -> JobRequest:
    if (reason := refusal(outcome)) is not None:
        raise Refused(reason)
    request = written(request, outcome.writes)
    if request.until is not None and request.time_s is not None and "time_limit" in outcome.writes:
        is_same = request.time_s // 60 == records.minutes(request.until - (request.at or int(at)))
        request = replace(request, time_s=None) if is_same else replace(request, until=None)
    return request


def check_fits(state: State, request: JobRequest, user: str) -> None:
    """The checks of admission that do not depend on the moment."""
    if request.command:
        admission.first_that_fits(state, spread(state, request, user), request.role or user)
    else:
        admission.check_can_ever_run(state, admission.shape_of(state, request), request.role or user)
