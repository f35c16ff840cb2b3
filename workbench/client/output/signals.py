"""Taking signals over for a while."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any


@contextmanager
def handling(handlers: dict[signal.Signals, Callable[[int, Any], None]]) -> Iterator[None]:
    """Outside the main thread it does nothing."""
    with ExitStack() as stack:
        for number, handler in handlers.items() if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def handling_interrupts(handler: Callable[[int, Any], None]) -> AbstractContextManager[None]:
    """SIGINT and SIGTERM, unless ignored: a script's Ctrl-C is not meant for its background commands."""
    heeded = (each for each in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(each) not in (signal.SIG_IGN, None))
    return handling(dict.fromkeys(heeded, handler))
