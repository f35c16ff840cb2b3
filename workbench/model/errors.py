"""The errors that reach users. Each message is complete: it names the cause and, where there is one, the fix."""

from datetime import datetime


class WorkbenchError(Exception):
    exit_status = 1


class InputError(WorkbenchError):
    """A file, flag or argument is wrong. Nothing was changed."""

    exit_status = 2


class Refused(WorkbenchError):
    """The request was understood and turned down. Nothing was changed."""


class Conflict(Refused):
    """A booking does not fit. `leases` are those in its way, and `earliest_start` is when it would, if ever."""

    def __init__(self, message: str, leases: list[int], earliest_start: datetime | None) -> None:
        super().__init__(message)
        self.leases = leases
        self.earliest_start = earliest_start


class Rescinded(Refused):
    """A scheduler accepted an offer that is no longer open."""


class Unavailable(WorkbenchError):
    """The controller or a host cannot be reached at the moment."""


class TaskFailed(WorkbenchError):
    """The task of an executor's call ended with neither a result nor an exception that can be raised here."""
