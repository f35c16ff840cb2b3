"""The command line."""

import sys
from types import TracebackType

_report = sys.excepthook


def _hush_interrupts(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Ctrl-C may come while the modules are still loading, before `main` can catch it."""
    if not issubclass(kind, KeyboardInterrupt):
        _report(kind, error, trace)


sys.excepthook = _hush_interrupts
