"""The errors that reach users. Each message is complete: it names the cause and, where there is one, the fix."""


class WorkbenchError(Exception):
    exit_status = 1


class InputError(WorkbenchError):
    """A file, flag or argument is wrong. Nothing was changed."""

    exit_status = 2


class Refused(WorkbenchError):
    """The request was understood and turned down. Nothing was changed."""


class Unavailable(WorkbenchError):
    """The controller or a host cannot be reached at the moment."""
