"""A cluster scheduler for small labs. The names in `__all__` are public; everything else is internal."""

from importlib import import_module
from typing import TYPE_CHECKING

from workbench.version import __version__

if TYPE_CHECKING:
    from workbench.client import Client
    from workbench.core.errors import Conflict, InputError, Refused, Unavailable, WorkbenchError

__all__ = ["Client", "Conflict", "InputError", "Refused", "Unavailable", "WorkbenchError", "__version__"]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `workbench --help` and helper processes start quickly.
    if name not in __all__:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    return getattr(import_module("workbench.client" if name == "Client" else "workbench.core.errors"), name)
