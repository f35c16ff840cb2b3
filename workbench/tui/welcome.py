"""The first launch, when there is no cluster file: offer something to look at."""

import os

from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.widgets import OptionList, Static
from textual.widgets.option_list import Option

from workbench.formats.cluster.file import built_in_cluster
from workbench.formats.locations import cluster_path
from workbench.protocol import signposts
from workbench.tui.cells import in_a_row, key_hint, to_content
from workbench.tui.settings.themes import dress

CHOICES = {
    "demo": ("The demo", "real jobs in a throw-away lab; quitting removes it"),
    "sample": ("A sample cluster", "200 simulated hosts, which run nothing"),
    "local": ("This machine", "a real queue with one host"),
}


def is_first_launch(cluster: str | None) -> bool:
    """Whoever has used the built-in cluster has made their choice."""
    if cluster is not None or os.environ.get("WORKBENCH_CLUSTER") or os.environ.get("WORKBENCH_CONNECT"):
        return False
    return not os.path.lexists(cluster_path(None)) and not os.path.exists(built_in_cluster().state_dir)


class Welcome(App[str]):
    """Exits with a key of `CHOICES`, or with None."""

    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS = [Binding("q,escape,ctrl+c", "quit", "quit")]

    def __init__(self) -> None:
        super().__init__()
        dress(self)

    def compose(self) -> ComposeResult:
        self.screen.add_class("welcome")
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = to_content([("Welcome to Workbench", "accent")])
            dialog.border_subtitle = in_a_row(key_hint("enter", "open"), key_hint("q", "quit"))
            yield Static("There is no cluster file yet. What would you like to open?")
            if (warning := signposts.forgotten_lab()) is not None:
                yield Static(to_content([(warning, "busy")]))
            options = (
                Option(to_content([(f"{name:<18}", "text"), (about, "muted")]), id=choice)
                for choice, (name, about) in CHOICES.items()
            )
            yield OptionList(*options, compact=True)
            yield Static(
                to_content([("For your own hosts, quit and run ", "muted"), ("workbench init HOST...", "busy")])
            )

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.exit(event.option.id)
