"""What the core asks the controller to do, and what it hears back from hosts. Every order may be sent twice."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from workbench.model.job import Job, Task
from workbench.model.lease import Lease
from workbench.model.samples import Used


class Launch(Struct, frozen=True):
    job: Job
    task: Task
    lease: Lease
    attempt: int = 0
    """Filled in from the task."""

    def __post_init__(self) -> None:
        force_setattr(self, "attempt", self.task.attempt)


class Signal(Struct, frozen=True):
    job: Job
    task: Task
    action: Literal["stop", "suspend", "resume", "checkpoint", "set_time_limit", "hold", "release"]
    """The last two are for tasks that wait in another scheduler's queue."""
    attempt: int = 0
    """Filled in from the task."""

    def __post_init__(self) -> None:
        force_setattr(self, "attempt", self.task.attempt)


class Prepare(Struct, frozen=True):
    """Copy a booked lease's files and checkpoints ahead of its launch."""

    job: Job | None
    """None for a reservation."""
    lease: Lease


class Stage(Struct, frozen=True):
    """Get every host of a gang ready and find a free port on the first. Answer with `gangs.on_gang_staged`."""

    job: Job
    lease: Lease


Effect = Launch | Signal | Prepare | Stage


def is_outdated(effect: Effect) -> bool:
    """A task can end and start again within one round, and its next attempt must not get the last one's orders."""
    return isinstance(effect, Launch | Signal) and (effect.task.order is None or effect.task.attempt != effect.attempt)


class TaskReported(Struct, frozen=True, kw_only=True):
    attempt: int
    state: Literal["unknown", "starting", "running", "suspended", "ended"]
    workdir: str | None = None
    sandbox: str | None = None
    started_ago_s: float | None = None
    ended_ago_s: float = 0
    exit_code: int | None = None
    cause: str = "exited"
    detail: str | None = None
    signalled: bool = False
    used: Used | None = None
    fault: str | None = None
    """For a failed launch, whom the trouble touches there: host, account or job. `program` if that cannot be run."""


class Event(Struct, frozen=True, omit_defaults=True, gc=False):
    """A line of the cluster's history."""

    at: float
    kind: str
    message: str
    user: str | None = None
    job: int | None = None
    task: str | None = None
    host: str | None = None
    lease: int | None = None
    service: str | None = None
