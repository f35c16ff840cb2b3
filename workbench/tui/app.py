"""The TUI's frame: it holds the views, feeds the visible one, and says when the data is stale."""

import asyncio
import contextlib
import os
import shlex
import signal
import sys
import time
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from textual.app import ComposeResult
from textual.binding import Binding
from textual.filter import LineFilter, Monochrome, NoColor
from textual.notifications import SeverityLevel
from textual.widgets import Static

from workbench.bundled import bundled_folder
from workbench.client.client import Client
from workbench.model.errors import Refused
from workbench.protocol.views import Changes, Concern, Event, Job, Status
from workbench.tui import commands
from workbench.tui.alerts import Alerts, messages_for
from workbench.tui.background import Background
from workbench.tui.cells import Line, to_content
from workbench.tui.context import AppContext
from workbench.tui.dialogs.confirm import Confirm, Question
from workbench.tui.dialogs.events import KEPT_EVENTS, EventFeed
from workbench.tui.dialogs.help import Help
from workbench.tui.dialogs.palette import Command, Palette
from workbench.tui.dialogs.submit import SubmitForm
from workbench.tui.feed import Feed
from workbench.tui.frame import Footer, Header, ViewTabs, Warnings
from workbench.tui.hangup import surviving_hang_up
from workbench.tui.places import go_to
from workbench.tui.policy.outside import save_draft
from workbench.tui.polling import Poll
from workbench.tui.readonly import ReadOnlyClient
from workbench.tui.settings.keymap import class_scopes, load_keymap, own_bindings
from workbench.tui.settings.monochrome import WithoutColour
from workbench.tui.settings.themes import config_folder, dress, remember_theme
from workbench.tui.view import TableView, View
from workbench.tui.views import OPENING_VIEW, VIEWS
from workbench.tui.views.attention import LOOKS, AttentionView
from workbench.tui.views.jobs import JobsView
from workbench.tui.welcome import Welcome, is_first_launch
from workbench.tui.widgets.pane import Pane
from workbench.tui.widgets.table import Table

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
COUNT_CONCERNS_S = 20


class WorkbenchApp(AppContext, inherit_bindings=False):
    TITLE = "Workbench"
    CSS_PATH = Path(__file__).with_name("app.tcss")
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
        Binding("E", "events", "events", tooltip="the event feed", id="app.events"),
        Binding("colon", "palette", "go", tooltip="find an action, host, job or service", id="app.palette"),
        Binding("q", "quit", "quit", tooltip="quit; jobs go on", id="app.quit"),
        Binding("ctrl+c,ctrl+q", "quit", "quit from anywhere", show=False, priority=True, id="app.interrupt"),
        Binding("question_mark", "help", "help", tooltip="list the keys", id="app.help"),
    ]

    def __init__(self, cluster: str | None, *, demo: bool = False, read_only: bool = False) -> None:
        super().__init__()
        self.read_only = read_only
        # Watching must not undo a `workbench down`, so the controller starts only at launch and on request.
        self._client = ReadOnlyClient(cluster) if read_only else Client(cluster, start=False)
        self._tunnel = self._client._connection.tunnel
        self.animation_level = "none"
        self._header = Header(demo=demo, read_only=read_only)
        self._tabs = ViewTabs()
        self._banner = Static(id="banner")
        self._views = [view() for view in VIEWS]
        self.view: View = self._views[VIEWS.index(OPENING_VIEW)]
        self._feed: Feed | None = None
        self._starting = True
        self._trouble = ""
        self._barrier = ""
        """What keeps us from a controller that may well be running."""
        self._warnings = Warnings()
        self._asking_to_quit = False
        self._events: deque[Event] = deque(maxlen=KEPT_EVENTS)
        self._heard_events = False
        self._alerts = Alerts()
        self._concerns = Poll(self, COUNT_CONCERNS_S, Client.attention, self.show_concerns)
        self._badge: Line = []
        self._wanted_row: Hashable = None
        self._theme_names, self._notes = dress(self)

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
        everywhere = [binding for kind in (WorkbenchApp, TableView, Pane, Table) for binding in own_bindings(kind)]
        parts = ([part for part in view.KEYS_OF_PARTS if isinstance(part, Binding)] for view in VIEWS)
        views = [[*everywhere, *own_bindings(view), *own] for view, own in zip(VIEWS, parts, strict=True)]
        keymap, notes = load_keymap(config_folder() / "keys.yaml", [*views, *class_scopes()])
        self.set_keymap(keymap)
        self.remapped_keys = keymap
        self.show_tabs()
        for note in self._notes + notes:
            self.toast(note, "warning")

    def on_unmount(self) -> None:
        self.background.close()

    # Live data

    def resubscribe(self) -> None:
        if self._feed:
            self._feed.stop()
        wanted = self.view.subscription()
        self._feed = Feed(
            self.background, self, replace(wanted, kinds=(*wanted.kinds, "events")), self._receive, self._lose
        )
        self._feed.start()

    def _receive(self, changes: Changes) -> None:
        before, self.status = self.status, changes.status
        if before is None or before.is_admin != self.status.is_admin:
            self.refresh_bindings()
        self._header.hear(changes.status)
        self.view.receive(changes)
        if self._wanted_row is not None:
            row_id, self._wanted_row = self._wanted_row, None
            self.view.reveal(row_id)
        self._hear_events(changes.events)
        self._show_freshness()
        self._warnings.hear([*self._client.warnings, *changes.status.warnings])

    def _hear_events(self, events: list[Event]) -> None:
        """Each fresh subscription repeats the latest events. Those from before the launch raise no toast."""
        last = self._events[-1].id if self._events else 0
        notice = [event for event in events if event.id > last]
        self._events.extend(notice)
        if notice and self._heard_events:
            self._alerts.hear(notice, time.monotonic())
            if self._alerts.has_news or any(event.kind.startswith("host.") for event in notice):
                self._concerns.soon()
        self._heard_events = True
        if notice and isinstance(self.screen, EventFeed):
            self.screen.show(self._events)

    def _lose(self, error: Exception) -> None:
        if not self._starting:
            barred = isinstance(error, Refused) or (self._tunnel is not None and self._tunnel.is_broken)
            self._header.lost, self._barrier = True, str(error) if barred else ""
            self._show_freshness()

    def _tick(self) -> None:
        self._show_freshness()
        self.view.tick()
        if self.status is None:
            return
        if not isinstance(self.view, AttentionView):
            self._concerns.tick()
        if groups := self._alerts.take():
            self.background.call(self, partial(messages_for, self.status, groups), self._alert, lambda _: None)

    def _alert(self, messages: list[tuple[str, SeverityLevel]]) -> None:
        for message, severity in messages:
            self.toast(f"{LOOKS[severity][0]} {message}", severity)

    def show_concerns(self, concerns: Sequence[Concern]) -> None:
        """They come with the gravest first. Notes do not count."""
        levels = [concern.level for concern in concerns if concern.level in ("error", "warning")]
        badge = [(f"{LOOKS[levels[0]][0]}{len(levels)}", LOOKS[levels[0]][1])] if levels else []
        if badge != self._badge:
            self._badge = badge
            self.show_tabs()

    def _show_freshness(self) -> None:
        self._header.redraw()
        if (trouble := self._why_stale()) != self._trouble:
            self._trouble = trouble
            self._banner.update(to_content([(trouble, "background")]))
            self.screen_stack[0].set_class(bool(trouble), "stale")
            self.refresh_bindings()

    def _why_stale(self) -> str:
        controller = f"The controller on {self._tunnel.shown}" if self._tunnel else "The controller"
        if self._header.lost and self._barrier:
            return f"{self._barrier} This data is stale. Reconnecting."
        if self._header.lost:
            start = next(binding for binding in own_bindings(WorkbenchApp) if binding.id == "controller.start")
            hint = f"; {self.keys_of(start)[0]} starts it" if self.permits(start) else ""
            return f"{controller} is gone, so this data is stale. Reconnecting{hint}."
        if self._header.silent:
            who = f"{controller}, or the link to it," if self._tunnel else controller
            return f"{who} does not answer, so this data is stale. Still waiting for it."
        return ""

    # Actions

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return action != "start_controller" or (self._header.lost and not self._barrier)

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
        self.view, self._wanted_row = self._views[index], None
        self.view.set_active(True)
        self.show_tabs()
        self.resubscribe()

    def show_tabs(self) -> None:
        keys = {binding.description: self.keys_of(binding)[0] for binding in own_bindings(WorkbenchApp)}
        tabs = [(keys[view.TITLE], view.TITLE + ("" if view.unsaved is None else " ●")) for view in self._views]
        self._tabs.choose(tabs, self._views.index(self.view), self._badge)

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

    def show_row(self, title: str, row_id: Hashable) -> None:
        self.action_show_view([view.TITLE for view in VIEWS].index(title))
        self._wanted_row = row_id  # The view has its rows only once the feed answers.

    def get_line_filters(self) -> Sequence[LineFilter]:
        """Textual's own answer to NO_COLOR is shades of grey, which are still colours to the terminal."""
        kept = [each for each in super().get_line_filters() if not isinstance(each, Monochrome | NoColor)]
        return [*kept, self._without_colour] if os.environ.get("NO_COLOR") else kept

    @cached_property
    def _without_colour(self) -> LineFilter:
        return WithoutColour(lambda: self.current_theme)

    def action_events(self) -> None:
        def chosen(event: Event | None) -> None:
            if event is not None:
                go_to(self, event)

        self.push_screen(EventFeed(self._events), chosen)

    def action_palette(self) -> None:
        def chosen(command: Command | None) -> None:
            if command:
                self.call_later(command.run)

        themes = (
            Command("theme", name, "in use" * (name == self.theme), partial(self._choose_theme, name))
            for name in self._theme_names
        )
        palette = Palette([*commands.actions(self), *themes])
        self.push_screen(palette, chosen)
        self.background.call(
            self, partial(commands.fetch_places, self), palette.complete, lambda _: palette.complete([])
        )

    def action_next_theme(self) -> None:
        self._choose_theme(self._theme_names[(self._theme_names.index(self.theme) + 1) % len(self._theme_names)])

    def _choose_theme(self, name: str) -> None:
        self.theme = name
        try:
            remember_theme(name)
        except OSError as error:
            self.toast(f"The theme will not be remembered: {error}", "warning")

    def action_help(self) -> None:
        own = [*vars(type(self.view)).get("BINDINGS", []), *self.view.KEYS_OF_PARTS]
        taken = [self.keys_of(binding) for binding in own_bindings(type(self.view))]
        everywhere = [binding for binding in own_bindings(WorkbenchApp) if self.keys_of(binding) not in taken]
        shared = own_bindings(TableView) if isinstance(self.view, TableView) else []
        shared = [binding for binding in shared if self.keys_of(binding) not in taken]
        self.push_screen(
            Help(
                [(self.view.TITLE, own), ("Panes", [*shared, _NEXT_PANE])],
                [("Everywhere", everywhere), ("Tables", [*Pane.BINDINGS, *Table.BINDINGS])],
            )
        )


_NEXT_PANE = Binding("tab", "app.focus_next", "next pane")
"""Textual binds this itself; it is here for the list of keys."""


def _welcome() -> None:
    choice = Welcome().run()
    if choice == "demo":
        os.execv(sys.executable, [sys.executable, "-P", "-m", "workbench", "demo"])
    elif choice == "sample":
        sample = str(bundled_folder("sample_clusters") / "simulated" / "cluster.yaml")
        run_tui(sample)
        print(f"The sample's controller goes on. To stop it: workbench -c {shlex.quote(sample)} down", file=sys.stderr)
    elif choice == "local":
        _run(WorkbenchApp(None))


def run_tui(cluster: str | None, *, demo: bool = False, read_only: bool = False) -> None:
    """Show the cluster until the user quits or a signal says to. Nothing in the cluster changes by that."""
    if is_first_launch(cluster) and not read_only:
        _welcome()
    else:
        _run(WorkbenchApp(cluster, demo=demo, read_only=read_only))


def _run(app: WorkbenchApp) -> None:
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
        with surviving_hang_up():
            asyncio.run(run())
    finally:
        for path in map(save_draft, app.unsaved):
            with contextlib.suppress(OSError):  # The terminal may be gone.
                print(f"Your edits were not applied. They are in {path}", file=sys.stderr)
    if app.return_code:
        raise SystemExit(app.return_code)
