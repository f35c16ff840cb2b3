"""A cluster scheduler for small labs. The names in `__all__` are public; everything else is internal."""

from importlib import import_module
from typing import TYPE_CHECKING

from workbench.version import __version__

if TYPE_CHECKING:
    from workbench.client.client import Client
    from workbench.client.subscription import Subscription
    from workbench.model.errors import Conflict, InputError, Refused, Rescinded, TaskFailed, Unavailable, WorkbenchError
    from workbench.protocol.views import (
        Changes,
        Clearing,
        DeadHost,
        Event,
        FieldChange,
        Finding,
        Gpu,
        GpuDevice,
        GpuHolder,
        Host,
        HostClearing,
        HostKey,
        HostResult,
        Job,
        Lease,
        LogPosition,
        MetricHistory,
        Obstacle,
        Offer,
        OutsideProcess,
        Policy,
        PolicyCheck,
        PolicyLogLine,
        PolicyResult,
        PolicyTrial,
        PolicyVersion,
        Replica,
        Resources,
        Result,
        Sample,
        Segment,
        Service,
        ServiceChange,
        SparedJob,
        Status,
        Task,
        TaskFile,
        Usage,
        Used,
        Why,
    )

__all__ = [
    "Changes",
    "Clearing",
    "Client",
    "Conflict",
    "DeadHost",
    "Event",
    "FieldChange",
    "Finding",
    "Gpu",
    "GpuDevice",
    "GpuHolder",
    "Host",
    "HostClearing",
    "HostKey",
    "HostResult",
    "InputError",
    "Job",
    "Lease",
    "LogPosition",
    "MetricHistory",
    "Obstacle",
    "Offer",
    "OutsideProcess",
    "Policy",
    "PolicyCheck",
    "PolicyLogLine",
    "PolicyResult",
    "PolicyTrial",
    "PolicyVersion",
    "Refused",
    "Replica",
    "Rescinded",
    "Resources",
    "Result",
    "Sample",
    "Segment",
    "Service",
    "ServiceChange",
    "SparedJob",
    "Status",
    "Subscription",
    "Task",
    "TaskFailed",
    "TaskFile",
    "Unavailable",
    "Usage",
    "Used",
    "Why",
    "WorkbenchError",
    "__version__",
]

_MODULES = {"Client": "client.client", "Subscription": "client.subscription"}


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `workbench --help` and helper processes start quickly.
    if name not in __all__:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    if name in _MODULES:
        return getattr(import_module(f"workbench.{_MODULES[name]}"), name)
    return getattr(import_module("workbench.model.errors"), name, None) or getattr(
        import_module("workbench.protocol.views"), name
    )
