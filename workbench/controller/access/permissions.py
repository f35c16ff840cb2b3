"""Who may make a call. Every handler names one of these."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from workbench.controller.engine import Engine
from workbench.controller.lookup import Records
from workbench.core.services import deployment

Subject = Literal["job", "lease", "service", "subscription"]


@dataclass(frozen=True)
class Permission:
    who: Literal["anyone", "owner", "admin"]
    subject: Subject | None = None
    argument: str = ""
    """The one that names the subject, or a list of them. Of a tuple, the first part does."""


ANYONE = Permission("anyone")
"""Any member of the lab."""
ADMIN = Permission("admin")


def owner_of(subject: Subject, argument: str) -> Permission:
    """The user whose job, lease, service or subscription `argument` names, or an admin."""
    return Permission("owner", subject, argument)


class Owners(NamedTuple):
    engine: Engine
    records: Records
    subscriber_of: Callable[[str], str | None]

    def of(self, permission: Permission, call: object) -> Iterable[tuple[str, str]]:
        """Each subject in words, with its owner. What does not exist is left for the handler to refuse."""
        if permission.subject is None:
            return
        named = getattr(call, permission.argument)
        for name in named if isinstance(named, list) else [named]:
            if found := self._look_up(permission.subject, name[0] if isinstance(name, tuple) else name):
                yield found

    def _look_up(self, subject: Subject, name: Any) -> tuple[str, str] | None:
        match subject:
            case "job":
                job = self.records.job(name) if isinstance(name, int) else self.records.target(name)[0]
                return f"Job {job.id}", job.user
            case "lease":
                lease = self.records.lease(name)
                return None if lease is None else (f"Lease {lease.id}", lease.user)
            case "service":
                service = deployment.find(self.engine.state, name)
                return f"The service {service.id}", service.user
            case "subscription":
                user = self.subscriber_of(name)
                return None if user is None else ("That subscription", user)
