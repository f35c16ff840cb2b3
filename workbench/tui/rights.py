"""What a shared lab's controller would refuse this user, known before they are asked to confirm it."""

from collections.abc import Iterable

from workbench.protocol.views import Job, Lease, Service, Status

_CHANGE_POLICY = "try or change the policy"
_FOR_ADMINS = {
    "hosts.drain": "drain a host",
    "hosts.undrain": "undrain a host",
    "hosts.declare_dead": "declare a host dead",
    "offers.launch": "launch a job ahead of the queue",
    "controller.start": "have the controller started",
    **{f"policy.{name}": _CHANGE_POLICY for name in ("edit", "try", "apply", "outside", "fill", "go_back", "load")},
}
"""By binding id."""


def needs_admin(status: Status, binding_id: str | None) -> str | None:
    if status.is_admin or binding_id not in _FOR_ADMINS:
        return None
    return f"Only an admin may {_FOR_ADMINS[binding_id]}. Ask {' or '.join(status.admins)}."


def needs_owner(status: Status, rows: Iterable[object]) -> str | None:
    """One row of another user's refuses them all, as it does in the controller."""
    for row in () if status.is_admin else rows:
        if isinstance(row, Job | Lease | Service) and row.user != status.user:
            subject = "The service" if isinstance(row, Service) else type(row).__name__
            return f"{subject} {row.id} belongs to {row.user}. Ask them, or an admin: {', '.join(status.admins)}."
    return None
