"""Hand the terminal to `workbench shell`, and take it back when the user leaves."""

import contextlib
import signal
import subprocess
import sys

from textual.app import SuspendNotSupported

from workbench.client.client import Client
from workbench.protocol.views import Status
from workbench.tui.context import AppContext


def open_shell(app: AppContext, *flags: str) -> None:
    def hand_over(status: Status) -> None:
        cluster = ["-c", status.cluster_file] if status.cluster_file else []
        try:
            with app.suspend():
                trouble = _run_shell([sys.executable, "-P", "-m", "workbench", *cluster, "shell", *flags])
        except SuspendNotSupported:
            trouble = f"This terminal cannot be handed to a shell. Run `workbench shell {' '.join(flags)}`."
        if trouble:
            app.complain(trouble)

    app.background.call(app, Client.status, hand_over, app.complain)


def _run_shell(command: list[str]) -> str:
    """Return any trouble, since Textual does not take the terminal back after an exception."""
    before = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is meant for the shell.
    try:
        status = subprocess.call(command)
        if status and sys.stdin.isatty():  # The TUI would cover the reason at once.
            with contextlib.suppress(EOFError):
                input(f"The shell ended with status {status}. Press Enter to go back. ")
    except OSError as error:
        return f"The shell did not start: {error}"
    finally:
        signal.signal(signal.SIGINT, before)
    return ""
