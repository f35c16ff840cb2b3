"""The table of handlers, and the checks that every call passes on its way to one."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import astuple, replace

from workbench.controller.access import request_rules
from workbench.controller.access.bookings import with_reservation_ids
from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import Owners, Permission
from workbench.controller.access.redaction import as_seen_by
from workbench.controller.calls.compatibility import refuse_unknown_fields, too_old
from workbench.controller.calls.context import Controller
from workbench.model.errors import InputError
from workbench.model.request import JobRequest
from workbench.model.service import Definition
from workbench.protocol.calls import Call, Down, Modify, Submit

R = TypeVar("R")
Handler = Callable[[Controller, Caller, Any], Awaitable[R]]


class Operation(NamedTuple):
    handler: Handler[object]
    call: type[Call[Any]]
    permission: Permission


OPERATIONS: dict[str, Operation] = {}
_COMMANDS = {
    "maintain": "drain",
    "offboard": "members offboard",
    "history": "simulate --history",
    "declare_dead": "declare-dead",
    "trust": "doctor --accept-host-keys",
}
"""For the calls that are not named after their command."""


def handles(call: type[Call[R]], permission: Permission) -> Callable[[Handler[R]], Handler[R]]:
    """Answer `call` for those whom `permission` lets in."""

    def register(handler: Handler[R]) -> Handler[R]:
        assert handler.__annotations__["call"] is call and permission.argument in ("", *call.__struct_fields__)
        OPERATIONS[call.operation] = Operation(handler, call, permission)
        return handler

    return register


async def perform(controller: Controller, caller: Caller, name: str, given: dict[str, Any]) -> object:
    if name not in OPERATIONS:
        raise too_old(f"`{name[:60]}`")
    handler, expected, permission = OPERATIONS[name]
    if permission.who == "admin":
        caller.check_admin(f"use `{_COMMANDS.get(name) or name.replace('_', ' ')}`")
    try:
        call = msgspec.convert(given, expected)
    except msgspec.ValidationError as error:
        raise InputError(f"Bad argument for `{name}`: {error}.") from None
    if expected is not Down:  # It is the way out of every mismatch.
        refuse_unknown_fields(given, call)
    if hasattr(call, "token"):
        call = replace(call, token=caller.own_token(call.token))
    if isinstance(call, Submit | Modify):
        call = with_reservation_ids(controller.engine, caller, call)
    if caller.is_admin:
        return await handler(controller, caller, call)
    await _check_member(controller, caller, permission, call)
    return as_seen_by(caller, await handler(controller, caller, call))


async def _check_member(controller: Controller, caller: Caller, permission: Permission, call: Call[Any]) -> None:
    """Requests are looked for in every call, so that no way of submitting can leave their checks out."""
    for request in _requests_in(astuple(call)):
        if request.staged and not getattr(call, "dry_run", False):
            await asyncio.to_thread(controller.blob_owners.check_sent, caller.user, request.staged.manifest)
        request_rules.check_request(controller.engine.state, caller, request)
    owners = Owners(controller.engine, controller.records, controller.subscribers.user_of)
    for subject, owner in owners.of(permission, call):
        caller.check_owns(subject, owner)


def _requests_in(value: object) -> Iterator[JobRequest]:
    if isinstance(value, JobRequest):
        yield value
    elif isinstance(value, Definition):
        yield value.request
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _requests_in(each)
