"""The calls that clients can make. Each is a function whose annotations say what its arguments must be."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import msgspec

from workbench.controller.access import request_rules
from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import Owners, Permission
from workbench.controller.access.redaction import as_seen_by
from workbench.controller.calls.compatibility import refuse_unknown_fields, too_old
from workbench.controller.calls.context import Controller
from workbench.model.errors import InputError
from workbench.model.request import JobRequest
from workbench.model.service import Definition

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[object]])


class Operation(NamedTuple):
    handler: Callable[..., Awaitable[object]]
    arguments: type[msgspec.Struct]
    permission: Permission


OPERATIONS: dict[str, Operation] = {}


def operation(permission: Permission) -> Callable[[Handler], Handler]:
    """Offer `handler(controller, caller, **arguments)` under its own name, to those whom `permission` lets in."""
    if not isinstance(permission, Permission):
        raise TypeError("Say who may call it: @operation(ANYONE), (ADMIN) or (owner_of(...)), from permissions.py.")

    def declare(handler: Handler) -> Handler:
        fields: list[Any] = [
            (each.name, each.annotation) if each.default is each.empty else (each.name, each.annotation, each.default)
            for each in list(inspect.signature(handler).parameters.values())[2:]
        ]
        arguments = msgspec.defstruct(handler.__name__, fields, kw_only=True)
        OPERATIONS[handler.__name__] = Operation(handler, arguments, permission)
        return handler

    return declare


async def perform(controller: Controller, caller: Caller, name: str, given: dict[str, Any]) -> object:
    if name not in OPERATIONS:
        raise too_old(f"`{name[:60]}`")
    handler, expected, permission = OPERATIONS[name]
    if permission.who == "admin":
        caller.check_admin(f"use `{name.replace('_', ' ')}`")
    try:
        understood = msgspec.convert(given, expected)
    except msgspec.ValidationError as error:
        raise InputError(f"Bad argument for `{name}`: {error}.") from None
    if name != "down":  # It is the way out of every mismatch.
        refuse_unknown_fields(given, understood)
    arguments = msgspec.structs.asdict(understood)
    if "token" in arguments:
        arguments["token"] = caller.own_token(arguments["token"])
    if caller.is_admin:
        return await handler(controller, caller, **arguments)
    await _check_member(controller, caller, permission, arguments)
    return as_seen_by(caller, await handler(controller, caller, **arguments))


async def _check_member(
    controller: Controller, caller: Caller, permission: Permission, arguments: dict[str, Any]
) -> None:
    """Requests are looked for in every call, so that no way of submitting can leave their checks out."""
    for request in _requests_in(list(arguments.values())):
        if request.staged and not arguments.get("dry_run"):
            await asyncio.to_thread(controller.blob_owners.check_sent, caller.user, request.staged.manifest)
        request_rules.check_request(controller.engine.state, caller, request)
    for subject, owner in Owners(controller.engine, controller.records, controller.subscribers.user_of).of(
        permission, arguments
    ):
        caller.check_owns(subject, owner)


def _requests_in(value: object) -> Iterator[JobRequest]:
    if isinstance(value, JobRequest):
        yield value
    elif isinstance(value, Definition):
        yield value.request
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _requests_in(each)
