"""The calls that clients can make. Each is a function whose annotations say what its arguments must be."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

import msgspec

from workbench.controller.content import Content
from workbench.controller.engine import Engine
from workbench.controller.links import Links
from workbench.controller.permissions import Permission
from workbench.controller.policy.gate import Gate
from workbench.controller.presenter import Presenter
from workbench.controller.records import Records
from workbench.controller.sweeper import Sweeper
from workbench.core.errors import InputError, Refused


@dataclass
class Controller:
    engine: Engine
    links: Links
    content: Content
    records: Records
    gate: Gate
    socket_path: str
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    stop_wanted: asyncio.Event = field(default_factory=asyncio.Event)
    stopped: asyncio.Event = field(default_factory=asyncio.Event)
    closing: bool = False
    """Set by `down --cancel`, so that no new job slips in behind it."""
    shell_timers: dict[int, asyncio.TimerHandle] = field(default_factory=dict)
    """By job: each cancels a shell whose client has gone silent."""
    sweeper: Sweeper = field(init=False)

    def __post_init__(self) -> None:
        self.sweeper = Sweeper(self.engine, self.links, self.content)

    def present(self) -> Presenter:
        return Presenter(self.engine.state, self.links)


@dataclass
class Caller:
    user: str
    connection: int
    blob: bytes = b""
    """The bytes that came with the call."""
    reply_blob: bytes = b""
    is_admin: bool = False
    admins: tuple[str, ...] = ()
    """Whom to ask."""

    def may_touch(self, owner: str) -> bool:
        return self.is_admin or owner == self.user

    def check_owns(self, subject: str, owner: str) -> None:
        if not self.may_touch(owner):
            raise Refused(f"{subject} belongs to {owner}. Ask them, or an admin: {', '.join(self.admins)}.")

    def check_admin(self, action: str) -> None:
        if not self.is_admin:
            raise Refused(f"Only an admin may {action}. Ask {' or '.join(self.admins)}.")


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
        arguments = msgspec.defstruct(handler.__name__, fields, kw_only=True, forbid_unknown_fields=True)
        OPERATIONS[handler.__name__] = Operation(handler, arguments, permission)
        return handler

    return declare


async def perform(controller: Controller, caller: Caller, name: str, given: dict[str, Any]) -> object:
    if name not in OPERATIONS:
        raise Refused(
            f"This controller is older than your client and has no `{name}`. Run `workbench down` and try again."
        )
    handler, expected, permission = OPERATIONS[name]
    if permission.who == "admin":
        caller.check_admin(f"use `{name.replace('_', ' ')}`")
    try:
        arguments = msgspec.structs.asdict(msgspec.convert(given, expected))
    except msgspec.ValidationError as error:
        raise InputError(f"Bad argument for `{name}`: {error}.") from None
    if not caller.is_admin:
        for subject, owner in permission.owners(controller, arguments):
            caller.check_owns(subject, owner)
    return await handler(controller, caller, **arguments)
