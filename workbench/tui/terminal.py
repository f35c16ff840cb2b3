"""Hand the terminal to `workbench shell` or `attach`, and take it back when the user leaves."""

import contextlib
import signal
import subprocess
import sys

from textual.app import SuspendNotSupported

from workbench.client.client import Client
from workbench.protocol.views import Status
from workbench.tui.context import AppContext

_INTERRUPTED = 128 + signal.SIGINT


def open_shell(app: AppContext, *flags: str) -> None:
    hand_terminal_to(app, "shell", *flags)


def hand_terminal_to(app: AppContext, *words: str) -> None:
    def hand_over(status: Status) -> None:
        cluster = ["-c", status.cluster_file] if status.cluster_file else []
        try:
            with app.suspend():
                trouble = _run_shell([sys.executable, "-P", "-m", "workbench", *cluster, *words], words[0])
        except SuspendNotSupported:
            trouble = f"This terminal cannot be handed over. Run `workbench {' '.join(words)}`."
        if trouble:
            app.complain(trouble)

    app.background.call(app, Client.status, hand_over, app.complain)


def _run_shell(command: list[str], name: str) -> str:
    """Return any trouble, since Textual does not take the terminal back after an exception."""
    before = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is meant for the shell.
    try:
        status = subprocess.call(command)
        if status not in (0, _INTERRUPTED) and sys.stdin.isatty():  # The TUI would cover the reason at once.
            with contextlib.suppress(EOFError):
                input(f"`workbench {name}` ended with status {status}. Press Enter to go back. ")
    except OSError as error:
        return f"`workbench {name}` did not start: {error}"
    finally:
        signal.signal(signal.SIGINT, before)
    return ""
