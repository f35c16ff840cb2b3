"""Who may make a call. Every operation names one of these when it is declared."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from workbench.core.services import deployment

if TYPE_CHECKING:
    from workbench.controller.operations import Controller

Subject = Literal["job", "lease", "service", "subscription"]


@dataclass(frozen=True)
class Permission:
    who: Literal["anyone", "owner", "admin"]
    subject: Subject | None = None
    argument: str = ""
    """The one that names the subject, or a list of them. Of a tuple, the first part does."""

    def owners(self, controller: "Controller", arguments: dict[str, Any]) -> Iterable[tuple[str, str]]:
        """Each subject in words, with its owner. What does not exist is left for the operation to refuse."""
        if self.subject is None:
            return
        named = arguments[self.argument]
        for name in named if isinstance(named, list) else [named]:
            if (found := _LOOK_UP[self.subject](controller, name[0] if isinstance(name, tuple) else name)) is not None:
                yield found


ANYONE = Permission("anyone")
"""Any member of the lab."""
ADMIN = Permission("admin")


def owner_of(subject: Subject, argument: str) -> Permission:
    """The user whose job, lease, service or subscription `argument` names, or an admin."""
    return Permission("owner", subject, argument)


def _job(controller: "Controller", name: int | str) -> tuple[str, str]:
    job = controller.records.job(name) if isinstance(name, int) else controller.records.target(name)[0]
    return f"Job {job.id}", job.user


def _lease(controller: "Controller", number: int) -> tuple[str, str] | None:
    lease = controller.records.lease(number)
    return None if lease is None else (f"Lease {lease.id}", lease.user)


def _service(controller: "Controller", name: str) -> tuple[str, str]:
    service = deployment.find(controller.engine.state, name)
    return f"The service {service.id}", service.user


def _subscription(controller: "Controller", key: str) -> tuple[str, str] | None:
    user = controller.engine.subscribers.user_of(key)
    return None if user is None else ("That subscription", user)


_LOOK_UP: dict[Subject, Callable[["Controller", Any], tuple[str, str] | None]] = {
    "job": _job,
    "lease": _lease,
    "service": _service,
    "subscription": _subscription,
}
