"""The TUI's frame: it holds the views, feeds the visible one, and says when the data is stale."""

import asyncio
import contextlib
import signal
import sys

from textual.app import ComposeResult
from textual.binding import Binding

from workbench.api.views import Changes, Job, Status
from workbench.bundled import bundled_folder
from workbench.client import Client
from workbench.core.errors import InputError
from workbench.tui.background import Background
from workbench.tui.cells import to_content
from workbench.tui.dialogs.confirm import Confirm, Question
from workbench.tui.dialogs.help import Help
from workbench.tui.dialogs.submit import SubmitForm
from workbench.tui.feed import Feed
from workbench.tui.frame import Bar, Footer, Header, ViewTabs, Warnings
from workbench.tui.pane import Pane
from workbench.tui.policy.outside import save_draft
from workbench.tui.shell import Shell
from workbench.tui.table import Table
from workbench.tui.themes import load_themes
from workbench.tui.view import TableView, View
from workbench.tui.views import OPENING_VIEW, VIEWS
from workbench.tui.views.jobs import JobsView

DEFAULT_THEME = "dark"
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class WorkbenchApp(Shell, inherit_bindings=False):
    TITLE = "Workbench"
    CSS_PATH = "app.tcss"
    AUTO_FOCUS = None
    ENABLE_COMMAND_PALETTE = False
    BINDINGS = [
        *(
            Binding(view.KEY, f"show_view({index})", view.TITLE, show=False, id=f"app.{view.TITLE.lower()}")
            for index, view in enumerate(VIEWS)
        ),
        Binding("n", "new_job", "new", tooltip="submit a new job", id="submit.new"),
        Binding("U", "start_controller", "start the controller", id="controller.start"),
        Binding("exclamation_mark", "warnings", "the warnings in full", show=False, id="app.warnings"),
        Binding("T", "next_theme", "next theme", show=False, id="app.theme"),
        Binding("q", "quit", "quit", tooltip="quit; jobs go on", id="app.quit"),
        Binding("ctrl+c,ctrl+q", "quit", "quit from anywhere", show=False, priority=True, id="app.interrupt"),
        Binding("question_mark", "help", "help", tooltip="this list", id="app.help"),
    ]

    def __init__(self, cluster: str | None, *, demo: bool = False) -> None:
        super().__init__()
        # Watching must not undo a `workbench down`, so the controller starts only at launch and on request.
        self._client = Client(cluster, start=False)
        self.animation_level = "none"
        self._header = Header(demo=demo)
        self._tabs = ViewTabs()
        self._banner = Bar(id="banner")
        self._views = [view() for view in VIEWS]
        self.view: View = self._views[VIEWS.index(OPENING_VIEW)]
        self._feed: Feed | None = None
        self._starting = True
        self._trouble = ""
        self._warnings = Warnings()
        self._asking_to_quit = False
        themes, self._theme_notes = load_themes(bundled_folder("themes"))
        self._theme_names = [theme.name for theme in themes]
        if not themes:
            raise InputError(f"There is no usable theme in {bundled_folder('themes')}. Install Workbench again.")
        for theme in themes:
            self.register_theme(theme)
        self.theme = DEFAULT_THEME if DEFAULT_THEME in self._theme_names else self._theme_names[0]

    def compose(self) -> ComposeResult:
        yield self._header
        yield self._tabs
        yield self._banner
        yield self._warnings
        for view in self._views:
            view.display = view is self.view
            yield view
        yield Footer()

    def on_load(self) -> None:
        self.background = Background(self._client)

    def on_mount(self) -> None:
        self.action_show_view(self._views.index(self.view))
        self.action_start_controller()
        self.set_interval(1, self._tick)
        for note in self._theme_notes:
            self.toast(note, "warning")

    def on_unmount(self) -> None:
        self.background.close()

    # Live data

    def resubscribe(self) -> None:
        if self._feed:
            self._feed.stop()
        self._feed = Feed(self.background, self, self.view.subscription(), self._receive, self._lose)
        self._feed.start()

    def _receive(self, changes: Changes) -> None:
        self._header.hear(changes.status)
        self.view.receive(changes)
        self._show_freshness()
        self._warnings.hear(changes.status.warnings)

    def _lose(self, message: str) -> None:
        if not self._starting and not self._header.lost:
            self._header.lost = True
            self._show_freshness()

    def _tick(self) -> None:
        self._show_freshness()
        self.view.tick()

    def _show_freshness(self) -> None:
        self._header.redraw()
        trouble = ""
        if self._header.lost:
            trouble = "The controller is gone, so this data is stale. Reconnecting; U starts it."
        elif self._header.silent:
            trouble = "The controller does not answer, so this data is stale. Still waiting for it."
        if trouble != self._trouble:
            self._trouble = trouble
            self._banner.show(to_content([(trouble, "background")]))
            self.screen_stack[0].set_class(bool(trouble), "stale")
            self.refresh_bindings()

    # Actions

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return action != "start_controller" or self._header.lost

    def action_start_controller(self) -> None:
        def started(_: Status) -> None:
            self._starting = False
            self.resubscribe()

        def failed(message: str) -> None:
            self._starting = False
            self.complain(message)

        self.background.call(self, Client.up, started, failed)

    def action_show_view(self, index: int) -> None:
        if self.view is not self._views[index]:
            self.view.set_active(False)
        self.view = self._views[index]
        self.view.set_active(True)
        self.show_tabs()
        self.resubscribe()

    def show_tabs(self) -> None:
        tabs = [(view.KEY, view.TITLE + ("" if view.unsaved is None else " ●")) for view in self._views]
        self._tabs.choose(tabs, self._views.index(self.view))

    @property
    def unsaved(self) -> list[str]:
        return [text for view in self._views if (text := view.unsaved) is not None]

    async def action_quit(self) -> None:
        def answered(yes: bool | None) -> None:
            self._asking_to_quit = False
            if yes:
                self.exit()

        if not self.unsaved or self._asking_to_quit:
            self.exit()
            return
        self._asking_to_quit = True
        kept = "They will be left in a temporary file, whose name is printed."
        self.push_screen(
            Confirm(Question("Quit?", ["Your edits to the policy are not applied."], kept, "Quit")), answered
        )

    def action_warnings(self) -> None:
        self.toast("\n\n".join(self._warnings.messages) or "The controller has no warnings.", "warning")

    def action_new_job(self) -> None:
        self.push_screen(SubmitForm())

    def show_job(self, job: Job) -> None:
        index = VIEWS.index(JobsView)
        view = self._views[index]
        assert isinstance(view, JobsView)
        self.action_show_view(index)
        view.point_at(job)

    def action_next_theme(self) -> None:
        self.theme = self._theme_names[(self._theme_names.index(self.theme) + 1) % len(self._theme_names)]

    def action_help(self) -> None:
        shared = TableView.BINDINGS if isinstance(self.view, TableView) else []
        own = [*vars(type(self.view)).get("BINDINGS", []), *self.view.KEYS_OF_PARTS]
        taken = {binding.key for binding in own if isinstance(binding, Binding)}
        everywhere = [binding for binding in self.BINDINGS if isinstance(binding, Binding) and binding.key not in taken]
        self.push_screen(
            Help(
                [(self.view.TITLE, own), ("Everywhere", everywhere)],
                [("Tables", [*Pane.BINDINGS, *Table.BINDINGS]), ("Panes", [*shared, _NEXT_PANE])],
            )
        )


_NEXT_PANE = Binding("tab", "app.focus_next", "next pane")
"""Textual binds this itself; it is here for the list of keys."""


def run_tui(cluster: str | None, *, demo: bool = False) -> None:
    """Show the cluster until the user quits or a signal says to. Nothing in the cluster changes by that."""
    app = WorkbenchApp(cluster, demo=demo)

    async def run() -> None:
        loop = asyncio.get_running_loop()
        # Left to their defaults, these would end the process with the terminal still in raw mode.
        before = {
            number: signal.signal(number, lambda *_: loop.call_soon_threadsafe(app.exit)) for number in ENDING_SIGNALS
        }
        try:
            await app.run_async()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    try:
        asyncio.run(run())
    finally:
        for path in map(save_draft, app.unsaved):
            with contextlib.suppress(OSError):  # The terminal may be gone.
                print(f"Your edits were not applied. They are in {path}", file=sys.stderr)
    if app.return_code:
        raise SystemExit(app.return_code)
