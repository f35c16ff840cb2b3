"""`workbench demo`."""

import sys

from workbench.model.errors import InputError


def demo() -> None:
    """Open the TUI on a throw-away lab where small real jobs keep arriving. Quitting removes it all."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("The demo needs a terminal. Run it without a pipe or a redirection.")

    from workbench.demo.director import arriving_work
    from workbench.demo.lab import throwaway_lab
    from workbench.tui.app import run_tui

    with throwaway_lab() as cluster_file, arriving_work(cluster_file):
        run_tui(str(cluster_file), demo=True)
